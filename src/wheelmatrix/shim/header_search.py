"""Finding what a compile depends on besides the files that it read.

A compiler lists the headers that it opened, but not the places where it looked in vain. A new file in such
a place hides a header, or changes the answer of ``__has_include``. So this module takes every name that
the files could have asked for, and looks for it in every folder that the compiler searches. It ignores
``#if`` and the order of the folders. That finds too much, which at worst costs a compile.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from wheelmatrix.shim import file_io, places
from wheelmatrix.shim.config import Config

# These begin with plain text, which `re` finds quickly in the 30 MB of headers that a torch extension reads.
# The first also matches `__has_include(<a.h>)`, and the second a macro around it, such as FMT_HAS_INCLUDE.
_INCLUDE = re.compile(rb'include(?:_next)?[ \t(]*([<"])([^>"\n]+)[>"]')
_INCLUDE_IN_CAPITALS = re.compile(rb'INCLUDE\w*[ \t]*\([ \t]*([<"])([^>"\n]+)[>"]')
_INCLUDE_OF_MACRO = re.compile(rb"#[ \t]*include(?:_next)?[ \t]+[\w\\]")
_HAS_INCLUDE_OF_MACRO = re.compile(rb"(?:__has_include(?:_next)?|_INCLUDE)[ \t]*\(\s*[\w\\]")
_EMBEDDED = re.compile(rb'\.incbin\s*\\?"([^"\\\n]+)')
_DIRECTIVE = re.compile(rb"^[ \t]*#(?:.*\\\r?\n)*.*", re.MULTILINE)
_LIKE_A_FILE_NAME = re.compile(rb'(?<=[<"])[\w./+-]+(?=\\?[>"])|[\w./+-]+\.[A-Za-z]\w*')


class Search(NamedTuple):
    """Where a command looks for headers."""

    folders: list[str]
    forced: list[str]
    """The names given with ``-include``."""
    defines: list[str]
    """The command's ``-D`` arguments, which may name headers."""


class Findings(NamedTuple):
    read: set[str]
    """The files that the compiler says it read."""
    unread: set[str]
    """Other files that exist under a name that may have been asked for."""
    unlisted: set[str]
    """Files that compilers read without saying so: precompiled headers, and those of ``.incbin``."""
    absent: set[str]
    """For each place that holds no such file, the first part of its path that is missing."""

    @property
    def paths(self) -> set[str]:
        return self.read | self.unread | self.unlisted | self.absent

    def digest(self, config: Config) -> str:
        """Changes whenever a compile that reads the same files could give another object."""
        names = sorted({_portable_name(config, path) for path in self.unread})
        contents = sorted(file_io.digest(file_io.read(path)) for path in self.unlisted)
        return file_io.digest(repr([names, contents]))

    def changed_since(self, config: Config, started: int) -> bool:
        """Whether a file that the object cache does not watch is newer than this time, in nanoseconds."""
        for path in self.unread | self.unlisted:
            try:
                if not places.is_shared(config, path) and os.stat(path).st_ctime_ns >= started:
                    return True
            except OSError:
                return True
        return False


def examine(config: Config, search: Search, files_read: Iterable[str]) -> Findings:
    """Look in every place where a compile that read these files may have looked."""
    cwd = os.getcwd()
    read = {os.path.join(cwd, path) for path in files_read}
    folders = {os.path.join(cwd, folder) for folder in search.folders}
    questions = _Questions(config, folders)
    questions.add_command_line(search, cwd)
    for path in read:
        questions.add_file(path)
    questions.add_computed_names(search.defines, read)

    disk = _Disk()
    for folder, name in questions.places():
        disk.look_for_header(folder, name)
    for name in questions.embedded:
        for folder in (cwd, *folders):
            disk.look_for_embedded_file(folder, name)

    plain_read = {os.path.normpath(path) for path in read}
    unread = {path for path in disk.found - read if os.path.normpath(path) not in plain_read}
    return Findings(read, unread, disk.unlisted, disk.absent)


class _Questions:
    """The names that a compile may have asked for."""

    def __init__(self, config: Config, folders: set[str]) -> None:
        self._config = config
        self._folders = set(folders)
        self._names: set[str] = set()
        # A name in quotes is first looked for beside the file that asks. These are (folder, name).
        self._beside: set[tuple[str, str]] = set()
        self._own_texts: list[bytes] = []
        self._has_computed_names = False
        self.embedded: set[str] = set()

    def add_command_line(self, search: Search, cwd: str) -> None:
        for name in search.forced:
            self._names.add(name)
            self._beside.add((cwd, name))

    def add_file(self, path: str) -> None:
        text = file_io.read(path)
        folder = os.path.dirname(path)
        for opening, spelled in _INCLUDE.findall(text) + _INCLUDE_IN_CAPITALS.findall(text):
            name = os.fsdecode(spelled)
            self._names.add(name)
            if opening == b'"':
                self._beside.add((folder, name))
        self.embedded.update(map(os.fsdecode, _EMBEDDED.findall(text)))

        if places.is_installed(self._config, path):
            return
        self._own_texts.append(text)
        asks_through_macro = _HAS_INCLUDE_OF_MACRO.search(text) is not None
        self._has_computed_names |= asks_through_macro
        if asks_through_macro or _INCLUDE_OF_MACRO.search(text):
            # Any name may be asked for beside this file.
            self._folders.add(folder)

    def add_computed_names(self, defines: list[str], read: set[str]) -> None:
        """Add the names that come from macros, as in ``#include CONFIG`` and ``__has_include(CONFIG)``."""
        # Whatever was read has been asked for, under its path within some folder.
        for folder in self._folders:
            prefix = os.path.join(folder, "")
            self._names.update(path.removeprefix(prefix) for path in read if path.startswith(prefix))
        if self._has_computed_names:
            # A macro gets its value in a directive, or on the command line.
            lines = [os.fsencode(define) for define in defines]
            for text in self._own_texts:
                lines += _DIRECTIVE.findall(text)
            self._names.update(map(os.fsdecode, _LIKE_A_FILE_NAME.findall(b"\n".join(lines))))

    def places(self) -> Iterable[tuple[str, str]]:
        """Each folder and name to try."""
        yield from self._beside
        for folder in self._folders:
            for name in self._names:
                yield folder, name


class _Disk:
    """Looks for files, and remembers the outcome. It lists each folder once, to save system calls."""

    def __init__(self) -> None:
        self.found: set[str] = set()
        self.unlisted: set[str] = set()
        self.absent: set[str] = set()
        self._listings: dict[str, set[str] | None] = {}
        self._has_seen_precompiled = False

    def look_for_header(self, folder: str, name: str) -> None:
        if path := self._find(folder, name):
            self.found.add(path)
        if self._has_seen_precompiled:
            self._look_for_precompiled(folder, name)

    def look_for_embedded_file(self, folder: str, name: str) -> None:
        if path := self._find(folder, name):
            self.unlisted.add(path)

    def _look_for_precompiled(self, folder: str, name: str) -> None:
        # gcc takes NAME.gch in place of NAME. It is a precompiled header, or a folder of them.
        parent, last = os.path.split(os.path.join(folder, name))
        if f"{last}.gch" in (self._listings.get(parent) or ()):
            precompiled = f"{parent}/{last}.gch"
            variants = self._listing(precompiled)
            if variants is None:
                self.unlisted.add(precompiled)
            else:
                self.unlisted.update(f"{precompiled}/{variant}" for variant in variants)

    def _find(self, folder: str, name: str) -> str | None:
        path = "/" if name.startswith("/") else folder.rstrip("/") or "/"
        for part in name.split("/"):
            if not part:
                continue
            listing = self._listing(path)
            if listing is None:
                self.absent.add(path)
                return None
            path = f"{path}/{part}" if path != "/" else f"/{part}"
            if part not in listing and part not in (".", ".."):
                self.absent.add(path)
                return None
        return path if os.path.isfile(path) else None

    def _listing(self, folder: str) -> set[str] | None:
        if folder not in self._listings:
            try:
                names = os.listdir(folder)
            except (OSError, ValueError):
                self._listings[folder] = None
            else:
                self._listings[folder] = set(names)
                self._has_seen_precompiled |= any(name.endswith(".gch") for name in names)
        return self._listings[folder]


def _portable_name(config: Config, path: str) -> str:
    """A name that does not depend on the job's folder, nor on a build folder with a random name."""
    path = os.path.normpath(path)
    if path.startswith(f"{config.root}/tmp/"):
        return os.path.relpath(path)
    return config.without_root(path)
