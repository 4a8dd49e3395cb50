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
from typing import Literal

import msgspec

from wheelmatrix.source import listing
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError

# The coarsest clock of a common file system ticks every two seconds.
_SETTLING_NANOSECONDS = 2_000_000_000
_STAMP = struct.Struct("QQIqq")
_BLOCK_BYTES = 1 << 16


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one name of a source stands for."""

    kind: Literal["file", "link", "empty-folder"]
    sha256: str = ""
    is_executable: bool = False
    link_target: str = ""

    def encode(self) -> bytes:
        """The form in which it is digested. Releases are known by those digests, so it must stay as it is."""
        if self.kind == "file":
            return self.sha256.encode() + (b"x" if self.is_executable else b"")
        if self.kind == "link":
            return b"->" + os.fsencode(self.link_target)
        return b"folder"


_Memory = dict[bytes, Entry | None]
"""The entry of each file, by its stamp. It is None for a report that wheelmatrix wrote."""


class Digests(msgspec.Struct):
    """What reading the files of a source showed."""

    entries: dict[str, Entry] = {}
    """Each name's entry, in the order of the names."""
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


def of_tree(entries: Mapping[str, Entry], package: str, commits: Sequence[object] = ()) -> str:
    """One digest for all files. Releases are known by it, so it must stay as it is."""
    lines = b"".join(b"%s\0%s\0" % (os.fsencode(name), entry.encode()) for name, entry in entries.items())
    return store.digest(hashlib.sha256(lines).hexdigest(), os.fsencode(package), commits)


class _Reader:
    def __init__(self, root: Path) -> None:
        self.digests = Digests()
        self._root = root
        self._prefix = f"{root}/"
        self._settled_before = time.time_ns() - _SETTLING_NANOSECONDS
        self._memory_file = _memory_file(root)
        self._remembered = _load(self._memory_file)
        self._to_remember: _Memory = {}
        self._followed: list[Path] = []

    def add(self, name: str) -> None:
        status = os.lstat(self._prefix + name)
        if stat.S_ISREG(status.st_mode):
            self._add_file(name, status)
        elif stat.S_ISLNK(status.st_mode):
            self._add_link(name)
        elif stat.S_ISDIR(status.st_mode):
            self.digests.entries[name] = Entry("empty-folder")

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
        entry = self._remembered[stamp] if stamp in self._remembered else self._read(name, status)
        if status.st_ctime_ns < self._settled_before:
            self._to_remember[stamp] = entry
        if entry is not None:
            self.digests.entries[name] = entry
            self.digests.times[name] = status.st_mtime_ns

    def _read(self, name: str, status: os.stat_result) -> Entry | None:
        with open(self._prefix + name, "rb") as file:  # noqa: PTH123 (a Path costs more than a small file)
            start = file.read(min(status.st_size, _BLOCK_BYTES))
            sha256 = hashlib.sha256(start)
            while block := file.read(_BLOCK_BYTES):
                sha256.update(block)

        if listing.is_junit_report(start):
            return None
        return Entry("file", sha256.hexdigest(), is_executable=bool(status.st_mode & stat.S_IXUSR))

    def _add_link(self, name: str) -> None:
        """A link within the source stays a link. One that leaves it is followed, so what it names counts."""
        path = self._root / name
        target = Path(os.path.realpath(path))  # Path.resolve raises for a loop.
        if target.is_relative_to(self._root):
            relative_target = os.path.relpath(target, path.parent.resolve())
            self.digests.entries[name] = Entry("link", link_target=relative_target)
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


def _load(path: Path) -> _Memory:
    """A file that is missing or damaged only costs time."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=_Memory)
    return {}
