"""The digest of each file of a source. A file is read again only if it may have changed.

A file's *stamp* is its inode, size, mode, modification time and change time. Tools can set the modification
time, but every write also moves the change time, which nothing can set back. So a file with the same stamp
has the same content, with one exception: two writes within one tick of the file system's clock. Against that,
a file that changed only moments ago is not remembered.
"""

import contextlib
import hashlib
import os
import stat
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from wheelmatrix.source import listing
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError

LINK = "->"
"""Starts the entry of a symbolic link, before its target."""
EXECUTABLE = "x"
"""Ends the entry of an executable file, after its SHA-256."""
EMPTY_FOLDER = "folder"

# The coarsest clock of a common file system ticks every two seconds.
_SETTLING_NANOSECONDS = 2_000_000_000
_STAMP = struct.Struct("QQIqq")
_BLOCK_BYTES = 1 << 16
# What reading a file showed is remembered as one letter before its entry.
_PLAIN, _OUR_REPORT = "p", "r"


class Digests(msgspec.Struct):
    """What reading the files of a source showed."""

    entries: dict[str, str] = {}
    """By name, in order."""
    times: dict[str, int] = {}
    """When each file was modified, in nanoseconds."""


def of_files(root: Path, names: Iterable[str]) -> Digests:
    """Digest these names under ``root``. One that is gone, or is a report of ours, gets no entry."""
    reader = _Reader(root)
    for name in sorted(names):
        try:
            reader.add(name)
        except FileNotFoundError:
            continue
        except OSError as error:
            fix = "make it readable, or have git ignore it"
            raise InputError(f"cannot read {root / name}: {error.strerror}", fix) from None
    reader.remember()
    return reader.digests


def of_tree(entries: Mapping[str, str], package: str, commits: Sequence[object] = ()) -> str:
    """One digest for all files. Releases are known by it, so it must stay as it is."""
    lines = "".join(f"{name}\0{entry}\0" for name, entry in entries.items())
    return store.digest(hashlib.sha256(os.fsencode(lines)).hexdigest(), os.fsencode(package), commits)


class _Reader:
    def __init__(self, root: Path) -> None:
        self.digests = Digests()
        self._root = root
        self._prefix = f"{root}/"
        self._settled_before = time.time_ns() - _SETTLING_NANOSECONDS
        self._memory_file = _memory_file(root)
        self._remembered = _load(self._memory_file)
        self._to_remember: dict[bytes, str] = {}
        self._followed: list[Path] = []

    def add(self, name: str) -> None:
        status = os.lstat(self._prefix + name)
        if stat.S_ISREG(status.st_mode):
            self._add_file(name, status)
        elif stat.S_ISLNK(status.st_mode):
            self._add_link(name)
        elif stat.S_ISDIR(status.st_mode):
            self.digests.entries[name] = EMPTY_FOLDER

    def remember(self) -> None:
        if self._to_remember == self._remembered:
            store.mark_used(self._memory_file)
        else:
            store.write(self._memory_file, msgspec.msgpack.encode(self._to_remember))

    def _add_file(self, name: str, status: os.stat_result) -> None:
        # The stamp is taken before the file is read, so a write in between makes the next run read it again.
        numbers = _STAMP.pack(
            status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns
        )
        stamp = numbers + name.encode("utf-8", "surrogateescape")
        memo = self._remembered.get(stamp) or self._read(name, status)
        if status.st_ctime_ns < self._settled_before:
            self._to_remember[stamp] = memo

        kind, entry = memo[0], memo[1:]
        if kind != _OUR_REPORT:
            self.digests.entries[name] = entry
            self.digests.times[name] = status.st_mtime_ns

    def _read(self, name: str, status: os.stat_result) -> str:
        with open(self._prefix + name, "rb") as file:  # noqa: PTH123 (a Path costs more than a small file)
            start = file.read(min(status.st_size, _BLOCK_BYTES))
            sha256 = hashlib.sha256(start)
            while block := file.read(_BLOCK_BYTES):
                sha256.update(block)

        kind = _OUR_REPORT if listing.is_junit_report(start) else _PLAIN
        suffix = EXECUTABLE if status.st_mode & stat.S_IXUSR else ""
        return kind + sha256.hexdigest() + suffix

    def _add_link(self, name: str) -> None:
        """A link within the source stays a link. One that leaves it is followed, so what it names counts."""
        path = self._root / name
        target = Path(os.path.realpath(path))  # Path.resolve raises for a loop.
        if target.is_relative_to(self._root):
            self.digests.entries[name] = LINK + os.path.relpath(target, path.parent.resolve())
        elif target.is_file():
            self._add_file(name, target.stat())
        elif target.is_dir() and not self._would_loop(target):
            self._followed.append(target)
            for child in sorted(listing.of_project(target, target).files):
                self.add(f"{name}/{child}")
            self._followed.pop()

    def _would_loop(self, folder: Path) -> bool:
        return any(entered.is_relative_to(folder) for entered in (self._root, *self._followed))


def _memory_file(root: Path) -> Path:
    # What is remembered depends on how files are judged, so other code starts afresh.
    code = [store.file_digest(Path(module)) for module in (__file__, listing.__file__)]
    key = store.digest(os.fsencode(root), code)
    return store.cache_dir() / "sources" / f"digests-{key[:24]}.msgpack"


def _load(path: Path) -> dict[bytes, str]:
    """A file that is missing or damaged only costs time."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=dict[bytes, str])
    return {}
