"""Asking a compiler which files it reads, and which folders it searches."""

import os
import re
from typing import NamedTuple

from wheelmatrix.shim import arguments, file_io, gpu_targets, programs
from wheelmatrix.shim.command import (
    DEPFILE_FLAGS,
    DEPFILE_OPTIONS,
    LANGUAGE_OPTIONS,
    NO_LINK_FLAGS,
    OUTPUT_OPTIONS,
    THREADS_OPTIONS,
    Command,
)

FORCED_INCLUDE_OPTIONS = ("-include", "--pre-include", "-imacros", "-include-pch")
_DEPFILE_TARGET_OPTIONS = ("-MT", "-MQ", "--dependency-target-name")
# Besides the flags for outputs, those that would leave the line markers out or write more files.
_DISTURBING_FLAGS = {"-MP", "-MG", "-P", "-dM", "-lib", "--lib", "-run", "--run", "-save-temps", "--keep"}
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "INCLUDES", "SYSTEM_INCLUDES")


class Preprocessed(NamedTuple):
    succeeded: bool
    text: bytes

    @property
    def files_read(self) -> list[str]:
        """The files that the text's line markers name."""
        names = dict.fromkeys(re.findall(rb'\n# \d+ "([^<].*)"', b"\n" + self.text))
        # The name is written as a string of C, and the working directory ends in two slashes.
        unescaped = [name.decode("unicode_escape").encode("latin-1") for name in names]
        return [os.fsdecode(name) for name in unescaped if not name.endswith(b"//")]


def preprocess(command: Command, source: str) -> Preprocessed:
    """Preprocess one input of a gcc or clang command. For HIP, the text holds every pass."""
    argv = [*command.compiler, *_options_only(command.args), "-E", source]
    output = programs.ask(argv, command.env)
    return Preprocessed(output.code == 0, output.stdout)


def read_headers(command: Command, source: str) -> None:
    """Have the compiler read the headers of one of the command's inputs, and compile nothing."""
    if command.role != "nvcc":
        preprocess(command, source)
        return
    # nvcc's -E runs only one of its passes, and its -M runs them all.
    options = _options_only(command.args)
    if command.has({"-dc", "--device-c"}):
        options.append("-rdc=true")
    programs.ask([*command.compiler, *options, "-M", source], command.env)


def prerequisites(rule: bytes) -> list[str]:
    """The files in a rule for make, as ``-M`` and ``-MD`` write it."""
    text = os.fsdecode(rule).replace("\\\n", " ")
    first_line, _, _ = text.partition("\n")
    _, _, listed = first_line.partition(": ")
    escaped_names = re.findall(r"(?:\\ |\S)+", listed)
    return [name.replace("\\ ", " ").replace("\\#", "#").replace("$$", "$") for name in escaped_names]


def search_folders(command: Command, source: str) -> list[str] | None:
    """The folders in which headers are looked for, existing or not. None if the compiler does not say.

    The answer is kept for the job's other commands with the same options.
    """
    argv = _search_query(command, source)
    variables = [command.env.get(name) for name in _SEARCH_VARIABLES]
    kept_answer = f"{command.config.records}/search-{file_io.digest(repr([argv, variables]))}.json"
    folders: list[str] | None = file_io.read_json(kept_answer)
    if folders is None:
        folders = _parse_search_list(os.fsdecode(programs.ask(argv, command.env).stderr))
        file_io.write_json(kept_answer, folders)
    return folders


def _search_query(command: Command, source: str) -> list[str]:
    """A command that preprocesses an empty file verbosely, without the options that differ by file."""
    args = gpu_targets.with_targets(command, []) if command.role == "nvcc" else command.args
    options = arguments.without_options(
        _options_only(args), ("-D", "--frandom-seed", *FORCED_INCLUDE_OPTIONS)
    )
    options = [arg for arg, is_value in arguments.scan(options) if is_value or not arg.startswith("-D")]
    if command.role == "nvcc":
        # As C++ it searches the same folders, and does not read CUDA's headers first.
        options = [*arguments.without_options(options, LANGUAGE_OPTIONS), "-x", "c++", "-Xcompiler"]
    # The suffix tells the compiler the language. One that is plain assembly is never preprocessed.
    _, suffix = os.path.splitext(source)
    empty_file = f"{command.config.records}/empty{'.S' if suffix == '.s' else suffix}"
    if not os.path.exists(empty_file):
        file_io.write(empty_file, b"")
    return [*command.compiler, *options, "-v", "-E", empty_file]


def _parse_search_list(report: str) -> list[str] | None:
    lists = re.findall(r"search starts here:\n(.*?)End of search list", report, re.DOTALL)
    if not lists:
        return None
    folders = re.findall(r'ignoring (?:nonexistent|duplicate) directory "(.*)"', report)
    for text in lists:
        folders += [line.removeprefix(" ") for line in text.splitlines() if line.startswith(" ")]
    return list(dict.fromkeys(folders))


def _options_only(args: list[str]) -> list[str]:
    """The arguments without the inputs, and without all that says what to write."""
    args = arguments.without_options(args, OUTPUT_OPTIONS + DEPFILE_OPTIONS + _DEPFILE_TARGET_OPTIONS)
    args = arguments.without_options(args, THREADS_OPTIONS)
    args = arguments.without_flags(args, NO_LINK_FLAGS | DEPFILE_FLAGS | _DISTURBING_FLAGS)
    options = []
    for arg, is_value in arguments.scan(args):
        names_depfile = not is_value and arg.startswith(("-Wp,-M", "-MF"))
        if not arguments.is_input(arg, is_value) and not names_depfile:
            options.append(arg)
    return options
