"""Finding what a compile depends on besides the files that it read.

A compiler lists the headers that it opened, but not the places where it looked in vain. A new file in such
a place hides a header, or changes the answer of ``__has_include``. So this module takes every name that
the files could have asked for, and looks for it in every folder that the compiler searches. It ignores
``#if`` and the order of the folders. That finds too much, which at worst costs a compile.

For an object from the cache, these lookups also show the job's observer what the compiler would have read.
"""

import os
import re
import shutil
from collections.abc import Iterable
from typing import NamedTuple

from wheelmatrix.shim import arguments, files, programs, rewriting
from wheelmatrix.shim.command import (
    DEPFILE_FLAGS,
    DEPFILE_OPTIONS,
    LANGUAGE_OPTIONS,
    NO_LINK_FLAGS,
    OUTPUT_OPTIONS,
    THREADS_OPTIONS,
    Command,
)
from wheelmatrix.shim.config import Config

# These begin with plain text, which `re` finds quickly in the 30 MB of headers that a torch extension reads.
# The first also matches `__has_include(<a.h>)`, and the second a macro around it, such as FMT_HAS_INCLUDE.
_INCLUDE = re.compile(rb'include(?:_next)?[ \t(]*([<"])([^>"\n]+)[>"]')
_INCLUDE_IN_CAPITALS = re.compile(rb'INCLUDE\w*[ \t]*\([ \t]*([<"])([^>"\n]+)[>"]')
_INCLUDE_OF_MACRO = re.compile(rb"#[ \t]*include(?:_next)?[ \t]+[\w\\]")
_HAS_INCLUDE_OF_MACRO = re.compile(rb"(?:__has_include(?:_next)?|_INCLUDE)[ \t]*\(\s*[\w\\]")
# The assembler's directives. `.include` counts before a quote or an escape, or where it is no member's name.
_ASSEMBLER_READS = re.compile(
    rb'\.(?:incbin|INCBIN|(?:include|INCLUDE)(?:[ \t]*["\\]|(?<![\w)\]]\.[a-zA-Z]{7})[ \t]+\w))'
)
_DIRECTIVE = re.compile(rb"^[ \t]*#(?:.*\\\r?\n)*.*", re.MULTILINE)
_LIKE_A_FILE_NAME = re.compile(rb'(?<=[<"])[\w./+-]+(?=\\?[>"])|[\w./+-]+\.[A-Za-z]\w*')

FORCED_INCLUDE_OPTIONS = ("-include", "--pre-include", "-imacros", "-include-pch")
_DEPFILE_TARGET_OPTIONS = ("-MT", "-MQ", "--dependency-target-name")
# Besides the flags for outputs, those that would leave the line markers out or write more files.
_DISTURBING_FLAGS = {"-MP", "-MG", "-P", "-dM", "-lib", "--lib", "-run", "--run", "-save-temps", "--keep"}
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "INCLUDES", "SYSTEM_INCLUDES")

# Header names by their folder part, such as `ATen/core/`. Where that is missing, all its names are.
_Names = dict[str, list[str]]


class Search(NamedTuple):
    """Where a command looks for headers."""

    folders: list[str]
    forced: list[str]
    """The names given with ``-include``."""
    defines: list[str]
    """The command's ``-D`` arguments, which may name headers."""


class Lookups(NamedTuple):
    """What was asked of the file system."""

    read: list[str]
    listed: list[str]
    asked: list[str]
    """The paths that may or may not exist."""

    def repeat(self) -> None:
        """Ask the same again, for the job's observer to see."""
        for path in self.read:
            files.read(path)
        for folder in self.listed:
            _names_in(folder)
        for path in self.asked:
            os.path.exists(path)


class Scan(NamedTuple):
    lookups: Lookups
    unread: set[str]
    """Other files that exist under a name that may have been asked for."""
    unlisted: set[str]
    """Precompiled headers, which compilers read without saying so."""
    assembler_reads: bool
    """Whether the assembler may be told to read a file. Macros can name it, and no compiler lists it."""

    def digest(self, config: Config) -> str:
        """Changes whenever a compile that reads the same files could give another object."""
        names = sorted({_portable_name(config, path) for path in self.unread})
        contents = sorted(files.digest(files.read(path)) for path in self.unlisted)
        return files.digest(repr([names, contents]))

    def is_unsure(self, config: Config, started: int) -> bool:
        """Whether the digest may not stand for what a compile saw that started then, in nanoseconds."""
        if self.assembler_reads:
            return True
        # A file that appeared during the compile may or may not have been seen.
        for path in self.unread | self.unlisted:
            try:
                if not config.is_shared(path) and os.stat(path).st_ctime_ns >= started:
                    return True
            except OSError:
                return True
        return False


class Preprocessed(NamedTuple):
    succeeded: bool
    text: bytes

    @property
    def files_read(self) -> list[str]:
        """The files that the text's line markers name."""
        names = dict.fromkeys(re.findall(rb'\n# \d+ "([^<].*)"', b"\n" + self.text))
        # The working directory ends in two slashes.
        return [path_in_line_marker(name) for name in names if not name.endswith(b"//")]


def path_in_line_marker(name: bytes) -> str:
    """It is written as a string of C."""
    return os.fsdecode(name.decode("unicode_escape").encode("latin-1"))


def examine(config: Config, search: Search, files_read: Iterable[str]) -> Scan:
    """Look in every place where a compile that read these files may have looked."""
    cwd = os.getcwd()
    read = {os.path.join(cwd, path) for path in files_read}
    folders = {os.path.join(cwd, folder) for folder in search.folders}
    candidates = _IncludeCandidates(config, folders)
    candidates.add_command_line(search, cwd)
    for path in read:
        candidates.add_file(path)
    candidates.add_computed_names(search.defines, read)

    disk = _Disk(config)
    for folder, names in candidates.places():
        disk.look_for_headers(folder, names)

    plain_read = {os.path.normpath(path) for path in read}
    unread = {path for path in disk.found - read if os.path.normpath(path) not in plain_read}
    lookups = Lookups([*read, *disk.unlisted], disk.listed, [*disk.asked, *unread])
    return Scan(lookups, unread, disk.unlisted, candidates.assembler_reads)


def outside_lookups(config: Config, scans: Iterable[Scan]) -> Lookups:
    """The lookups that went beyond the job's folder and what jobs share."""
    outside = Lookups([], [], [])
    for scan in scans:
        for kept, paths in zip(outside, scan.lookups, strict=True):
            kept.extend(path for path in paths if config.is_outside(path))
    return outside


class _IncludeCandidates:
    """The names that a compile may have asked for."""

    def __init__(self, config: Config, folders: set[str]) -> None:
        self._config = config
        self._folders = set(folders)
        self._names: set[str] = set()
        # A name in quotes is first looked for beside the file that asks. These are (folder, name).
        self._beside: set[tuple[str, str]] = set()
        self._own_texts: list[bytes] = []
        self._has_computed_names = False
        self.assembler_reads = False

    def add_command_line(self, search: Search, cwd: str) -> None:
        self.assembler_reads |= _ASSEMBLER_READS.search(os.fsencode(" ".join(search.defines))) is not None
        for name in search.forced:
            self._names.add(name)
            self._beside.add((cwd, name))

    def add_file(self, path: str) -> None:
        text = files.read(path)
        folder = os.path.dirname(path)
        for opening, spelled in _INCLUDE.findall(text) + _INCLUDE_IN_CAPITALS.findall(text):
            name = os.fsdecode(spelled)
            self._names.add(name)
            if opening == b'"':
                self._beside.add((folder, name))
        self.assembler_reads |= _ASSEMBLER_READS.search(text) is not None

        if self._config.is_installed(path):
            return
        self._own_texts.append(text)
        asks_through_macro = _HAS_INCLUDE_OF_MACRO.search(text) is not None
        self._has_computed_names |= asks_through_macro
        if asks_through_macro or _INCLUDE_OF_MACRO.search(text):
            # Any name may be asked for beside this file.
            self._folders.add(folder)

    def add_computed_names(self, defines: list[str], read: set[str]) -> None:
        """Add the names that come from macros, as in ``#include CONFIG`` and ``__has_include(CONFIG)``."""
        # Whatever was read has been asked for, under its path within some folder. ccache spells a path
        # in another way than the compiler did, so its plain form counts too.
        spellings = _with_plain_forms(read)
        for folder in _with_plain_forms(self._folders):
            prefix = os.path.join(folder, "")
            self._names.update(path.removeprefix(prefix) for path in spellings if path.startswith(prefix))
        if self._has_computed_names:
            # A macro gets its value in a directive, or on the command line.
            lines = [os.fsencode(define) for define in defines]
            for text in self._own_texts:
                lines += _DIRECTIVE.findall(text)
            self._names.update(map(os.fsdecode, _LIKE_A_FILE_NAME.findall(b"\n".join(lines))))

    def places(self) -> Iterable[tuple[str, _Names]]:
        """Each folder, and the names to try there."""
        for folder, name in self._beside:
            yield folder, _by_subfolder([name])
        names = _by_subfolder(self._names)
        for folder in self._folders:
            yield folder, names


class _Disk:
    """Lookups for files, and remembers the outcome.

    It lists each of the job's folders once, to save system calls. In any other it asks for each name, since
    to the job's observer a listing would make every new file there a reason to build again.
    """

    def __init__(self, config: Config) -> None:
        self.found: set[str] = set()
        self.unlisted: set[str] = set()
        self.listed: list[str] = []
        self.asked: dict[str, bool] = {}
        self._config = config
        self._listings: dict[str, set[str] | None] = {}

    def look_for_headers(self, folder: str, names: _Names) -> None:
        for subfolders, file_names in names.items():
            parent = "/" if subfolders.startswith("/") else folder
            for subfolder in filter(None, subfolders.split("/")):
                if not self._holds(parent, subfolder):
                    break
                parent = os.path.join(parent, subfolder)
            else:
                for file_name in file_names:
                    self._look_for_header(parent, file_name)

    def _look_for_header(self, parent: str, last: str) -> None:
        if self._holds(parent, last) and os.path.isfile(path := os.path.join(parent, last)):
            self.found.add(path)
        # gcc takes NAME.gch in place of NAME. It is a precompiled header, or a folder of them.
        if self._holds(parent, f"{last}.gch"):
            precompiled = os.path.join(parent, f"{last}.gch")
            variants = [f"{precompiled}/{variant}" for variant in _names_in(precompiled)]
            self.unlisted.update(variants or [precompiled])

    def _holds(self, folder: str, name: str) -> bool:
        if folder not in self._listings:
            self._listings[folder] = self._listing(folder)
        listing = self._listings[folder]
        if listing is not None:
            return name in listing or name in (".", "..")
        path = os.path.join(folder, name)
        if path not in self.asked:
            self.asked[path] = os.path.lexists(path)
        return self.asked[path]

    def _listing(self, folder: str) -> set[str] | None:
        config = self._config
        is_own = config.is_own(os.path.normpath(folder))
        if not (is_own or config.is_shared(f"{folder}/.")) and os.path.isdir(folder):
            return None
        self.listed.append(folder)
        return _names_in(folder)


def _by_subfolder(names: Iterable[str]) -> _Names:
    grouped: _Names = {}
    for name in names:
        subfolders, slash, file_name = name.rpartition("/")
        grouped.setdefault(subfolders + slash, []).append(file_name)
    return grouped


def _with_plain_forms(paths: set[str]) -> set[str]:
    return paths | set(map(os.path.normpath, paths))


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except (OSError, ValueError):
        return set()


def _portable_name(config: Config, path: str) -> str:
    """A name that does not depend on the job's folder, nor on a build folder with a random name."""
    path = os.path.normpath(path)
    if path.startswith(f"{config.root}/tmp/"):
        return os.path.relpath(path)
    return config.without_root(path)


def preprocess(command: Command, source: str) -> Preprocessed:
    """Preprocess one input of a gcc or clang command. For HIP, the text holds every pass."""
    argv = [*command.compiler, *_options_only(command.args), "-E", source]
    output = programs.ask(argv, command.env)
    return Preprocessed(output.code == 0, output.stdout)


def every_pass(command: Command, scratch: str) -> list[bytes]:
    """The preprocessed text of a command's source, for the host and for each arch. Empty if that fails."""
    (source,) = command.sources
    if command.role != "nvcc":
        succeeded, text = preprocess(command, source)
        passes = re.split(rb"\n// __CLANG_OFFLOAD_BUNDLE____.*", text) if command.is_hip else [text]
        return [each for each in passes if succeeded and each.strip()]

    # nvcc's -E runs only one of its passes, and its -M runs them all.
    options = arguments.without_options(_options_only(command.args), ("--keep-dir", "-keep-dir"))
    if command.has({"-dc", "--device-c"}):
        options.append("-rdc=true")
    if command.config.nvcc_takes_threads:
        options.append("--threads=2")
    folder = f"{scratch}/passes-{os.urandom(4).hex()}"
    os.mkdir(folder)
    argv = [*command.compiler, *options, "-M", "--keep", "--keep-dir", folder, source]
    succeeded = programs.ask(argv, command.env).code == 0
    passes = [files.read(f"{folder}/{name}") for name in sorted(_names_in(folder)) if succeeded]
    shutil.rmtree(folder)
    return passes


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
    kept_answer = f"{command.config.records}/search-{files.digest(repr([argv, variables]))}.json"
    folders: list[str] | None = files.read_json(kept_answer)
    if folders is None:
        folders = _parse_search_list(os.fsdecode(programs.ask(argv, command.env).stderr))
        files.write_json(kept_answer, folders)
    return folders


def _search_query(command: Command, source: str) -> list[str]:
    """A command that preprocesses an empty file verbosely, without the options that differ by file."""
    args = rewriting.with_targets(command, []) if command.role == "nvcc" else command.args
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
        files.write(empty_file, b"")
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
