"""Precompiling: the placeholders that take the place of the objects of other machines' shares.

A placeholder is a small, valid ELF file, so that ``ar``, ``strip`` and CMake can handle it. It holds a mark
for each compile that it stands for. A link of placeholders gives a placeholder with all of their marks. If
the build runs or loads that one, it reports its marks and fails, and the builder tries again with those
files compiled.
"""

import json
import mmap
import os
import re

from wheelmatrix.shim import arguments, files, object_cache, programs, recording
from wheelmatrix.shim.command import Command
from wheelmatrix.shim.config import Config

NEEDED_LOG_NAME = "needed"
"""Has a line for each placeholder that was run or loaded: ``program`` or ``library``, and then its marks."""

_MARK_PREFIX = "wheelmatrix-placeholder-"
_MARK = re.compile(_MARK_PREFIX.encode() + rb"[0-9a-f]{32}")
_BLANK_MARK = _MARK_PREFIX + "0" * 32
_PARTIAL_LINK_FLAGS = {"-r", "-dlink", "--device-link", "-lib", "--lib", "--emit-static-lib"}
_LARGEST_TRIAL_SOURCE = 4096

_OBJECT = '__attribute__((used)) static const char marks[] = "{marks}";\n'
_RUNNABLE = """
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void report(void) {{
    FILE *log = fopen({log}, "a");
    if (log) {{
        fputs("{kind} {marks}\\n", log);
        fclose(log);
    }}
    fputs("wheelmatrix: this {kind} is a placeholder of --precompile, and cannot run\\n", stderr);
    _exit(1);
}}

int main(void) {{ return 1; }}
"""


def mark_of(unit: str) -> str:
    return _MARK_PREFIX + files.digest(unit)


def is_left_to_others(command: Command) -> bool:
    """Whether a compile gets a placeholder."""
    config = command.config
    if config.share is None or not _writes_inside_the_job(command) or _is_trial(command):
        return False
    return recording.unit_name(command) not in config.share


def write_object(command: Command, scratch: str) -> int:
    """Write a placeholder for a compile. Returns an exit code."""
    template = f"{command.config.records}/placeholder.o"
    if not os.path.exists(template):
        compiled = f"{scratch}/placeholder.o"
        if code := _compile(command.config, _OBJECT.format(marks=_BLANK_MARK), ["-c"], compiled, scratch):
            return code
        os.replace(compiled, template)
    mark = mark_of(recording.unit_name(command))
    files.write(command.output, files.read(template).replace(_BLANK_MARK.encode(), mark.encode()))
    if depfile := object_cache.project_depfile(command):
        files.write(depfile, os.fsencode(f"{command.output}: {command.sources[0]}\n"))
    return 0


def marks_in_link(command: Command) -> list[str]:
    """The marks for a link's output. With none, it is a real link."""
    config = command.config
    if config.share is None or not _writes_inside_the_job(command):
        return []
    marks = set()
    for path in _Link(command).possible_inputs():
        if os.path.isfile(path) and not config.is_installed(os.path.abspath(path)):
            marks |= _marks_in_file(path)
    # Nothing is kept of a GPU library that one command compiles and links, so no share spends time on it.
    if command.is_device and command.sources and _is_library(command) and not command.is_probe:
        marks.add(_BLANK_MARK)
    return sorted(marks)


def write_linked(command: Command, marks: list[str], scratch: str) -> int:
    """Write a placeholder for a link. Returns an exit code."""
    config = command.config
    output = command.output or "a.out"
    if command.has(_PARTIAL_LINK_FLAGS):
        return _compile(config, _OBJECT.format(marks=" ".join(marks)), ["-c"], output, scratch)
    kind, flags = ("library", ["-shared"]) if _is_library(command) else ("program", [])
    log = json.dumps(f"{config.records}/{NEEDED_LOG_NAME}")
    source = _RUNNABLE.format(log=log, kind=kind, marks=" ".join(marks))
    return _compile(config, source, flags, output, scratch)


def _is_library(command: Command) -> bool:
    return command.has({"-shared", "--shared"})


def _writes_inside_the_job(command: Command) -> bool:
    """A file anywhere else would outlast the job, and a later build might take it for real."""
    return command.config.is_own(os.path.realpath(command.output or "a.out"))


def _is_trial(command: Command) -> bool:
    """Whether this looks like a test of the compiler, whose true outcome decides the project's flags."""
    if command.is_device:
        return False
    try:
        source = os.stat(command.sources[0])
    except OSError:
        return True
    is_generated = source.st_ctime_ns > os.stat(command.config.file).st_ctime_ns
    return is_generated and source.st_size <= _LARGEST_TRIAL_SOURCE


def _marks_in_file(path: str) -> set[str]:
    if os.path.getsize(path) == 0:
        return set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return {mark.decode() for mark in _MARK.findall(data)}


def _compile(config: Config, source: str, flags: list[str], output: str, scratch: str) -> int:
    path = f"{scratch}/placeholder.c"
    files.write(path, source.encode())
    argv = [config.compilers["cc"], *config.flags["cc"], "-fPIC", *flags, path, "-o", output]
    return programs.run(argv, dict(os.environ))


class _Link:
    """A link, with the linker's own command line, in which the compiler has spelled out every option."""

    def __init__(self, command: Command) -> None:
        self._command = command
        report = programs.dry_run(command.argv, command.env, is_nvcc=command.role == "nvcc")
        words = []
        for line in report.splitlines():
            # Commands begin with a space, or from nvcc with "#$". Other lines describe the compiler.
            if line.startswith((" ", "#$ ")):
                words += _unwrapped(arguments.words(line))
        self._words = arguments.expand_response_files(words)

    def possible_inputs(self) -> set[str]:
        """The files that the command names, and every place where one of its libraries could lie."""
        paths: set[str] = set()
        for word in self._words:
            _, _, value = word.rpartition("=")
            paths.update(name for name in (word, value) if os.path.isfile(name))
        folders = self._values("-L", "--library-path")
        for name in self._library_file_names():
            paths.update(os.path.join(folder, name) for folder in folders)
        return paths - {self._command.output}

    def _library_file_names(self) -> set[str]:
        names = set()
        for library in self._values("-l", "--library"):
            if library.startswith(":"):
                names.add(library.removeprefix(":"))
            else:
                names.update([f"lib{library}.so", f"lib{library}.a"])
        return names

    def _values(self, short: str, long: str) -> list[str]:
        """The values of a linker's option, in any of its spellings: -Lx, -L x, --long=x and --long x."""
        values = []
        for word, following in zip(self._words, [*self._words[1:], ""], strict=False):
            if word and word in (short, long):
                values.append(following)
            elif word.startswith(f"{long}="):
                values.append(word.removeprefix(f"{long}="))
            elif short and word.startswith(short):
                values.append(word.removeprefix(short))
        return values


def _unwrapped(words: list[str]) -> list[str]:
    """nvcc's dry run ends at the host compiler, so the linker's options are still wrapped in it."""
    unwrapped = []
    for word in words:
        if word.startswith("-Wl,"):
            unwrapped += word.split(",")[1:]
        elif word != "-Xlinker":
            unwrapped.append(word)
    return unwrapped
