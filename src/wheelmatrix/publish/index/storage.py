"""Where a static index lives: what publishing needs of it, and the folder that provides that."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError

_CHUNK = 1 << 20


class Stored(NamedTuple):
    """A file as it was read. ``data`` is None if there was none."""

    data: bytes | None = None
    etag: str = ""


class WriteConflict(Exception):
    """Another publisher wrote a file after it was read."""


class Storage(Protocol):
    """Files by key, which is a relative path. Each appears whole or not at all."""

    @property
    def name(self) -> str:
        """The path or URL, for messages."""

    def writing(self) -> AbstractContextManager[object]:
        """The block in which the methods that change something may be called."""

    def keys_of(self, page: str) -> tuple[str, ...]:
        """The keys under which a page must be stored for its URLs to work."""

    def read(self, key: str) -> Stored: ...

    def keys(self, folder: str = "", *, deep: bool = True) -> Iterator[str]:
        """The keys in a folder such as ``a/b/`` and, if ``deep``, in those below it."""

    def size(self, key: str) -> int | None:
        """The size of a file; None if there is no such file."""

    def add(self, key: str, source: BinaryIO) -> None:
        """Store a file whose key holds its digest, so that it never changes."""

    def copy(self, key: str, new_key: str) -> None:
        """Give a file that was added a second key, without sending it again."""

    def replace(self, key: str, data: bytes, seen: Stored) -> None:
        """Store a file. Raise ``WriteConflict`` if another publisher has changed it since ``seen``."""

    def delete(self, key: str, seen: Stored | None = None) -> None:
        """Delete a file if it is there, unless another publisher has changed it since ``seen``."""

    def tidy(self, folder: str) -> None:
        """Remove the empty folders in and below one, and what killed writers left there."""


class Folder:
    """An index on disk. Publishers take turns under a lock, so their writes never conflict."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is not a folder", "name the folder of an index")
        self.name = str(root)
        self._root = root

    def writing(self) -> AbstractContextManager[object]:
        return store.folder_locked(self._root)

    def keys_of(self, page: str) -> tuple[str, ...]:
        return (page,)

    def read(self, key: str) -> Stored:
        try:
            return Stored((self._root / key).read_bytes())
        except FileNotFoundError:
            return Stored()

    def keys(self, folder: str = "", *, deep: bool = True) -> Iterator[str]:
        for parent, folders, files in os.walk(self._root / folder):
            folders[:] = [name for name in folders if deep and not name.startswith(".")]
            for name in files:
                yield Path(parent, name).relative_to(self._root).as_posix()

    def size(self, key: str) -> int | None:
        try:
            return (self._root / key).stat().st_size
        except FileNotFoundError:
            return None

    def add(self, key: str, source: BinaryIO) -> None:
        with self._staged(key) as staged, staged.open("wb") as target:
            shutil.copyfileobj(source, target, _CHUNK)

    def copy(self, key: str, new_key: str) -> None:
        # A hard link would save room, but GitHub Pages refuses a site that holds one.
        with (self._root / key).open("rb") as source:
            self.add(new_key, source)

    def replace(self, key: str, data: bytes, seen: Stored) -> None:
        with self._staged(key) as staged:
            staged.write_bytes(data)

    def delete(self, key: str, seen: Stored | None = None) -> None:
        (self._root / key).unlink(missing_ok=True)

    def tidy(self, folder: str) -> None:
        for parent, _, _ in os.walk(self._root / folder, topdown=False):
            path = Path(parent)
            store.sweep(path)
            if not path.is_symlink() and not any(path.iterdir()):
                path.rmdir()

    def _staged(self, key: str) -> AbstractContextManager[Path]:
        path = self._root / key
        store.sweep(path.parent)
        return store.atomic(path)


def open_storage(place: str) -> Storage:
    """The storage at a path, a ``file://`` URL or ``s3://bucket/prefix``."""
    scheme = scheme_of(place)
    if scheme == "s3":
        # boto3 is an optional dependency.
        from wheelmatrix.publish.index.bucket import Bucket

        return Bucket(place)
    if not place or scheme not in ("", "file"):
        raise InputError(f"no static index can be kept at {place!r}", "name a folder, or s3://BUCKET/PREFIX")
    return Folder(path_of(place))


def add_bytes(storage: Storage, key: str, data: bytes) -> None:
    """Store a small file whose key holds a digest, unless it is there already."""
    if storage.size(key) != len(data):
        storage.add(key, io.BytesIO(data))


def scheme_of(place: str) -> str:
    """``s3``, ``https`` and so on; empty for a path."""
    scheme, separator, _ = place.partition("://")
    return scheme.lower() if separator else ""


def path_of(place: str) -> Path:
    """The folder that a path or a ``file://`` URL names."""
    if scheme_of(place):
        return Path(unquote(urlsplit(place).path))
    return Path(place).expanduser()
