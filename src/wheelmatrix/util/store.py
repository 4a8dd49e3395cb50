"""The cache folder, digests, locks, and writes that are whole or absent."""

import contextlib
import errno
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from wheelmatrix.util import log, process

PARTIAL = ".wheelmatrix-partial"
"""The end of the name of whatever is still being written."""
_COMPLETE = ".wheelmatrix-complete"
_LOCK_POLL_SECONDS = 0.05


def cache_dir() -> Path:
    """The root of everything that wheelmatrix keeps between runs."""
    chosen = os.environ.get("WHEELMATRIX_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("wheelmatrix").resolve()


def digest(*values: object) -> str:
    """The SHA-256 of JSON-like values, whatever the order of their keys."""
    encoded = msgspec.json.encode(values, order="deterministic", enc_hook=os.fspath)
    return hashlib.sha256(encoded).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_digest(path: Path, sha256: str) -> bool:
    """Whether a file is there, with these bytes."""
    return path.is_file() and file_digest(path) == sha256


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside ``path``, which takes its place if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name starts with the writer's, so that `sweep` can tell whether the writer still runs.
    writer = f"{process.owner()}~{threading.get_ident():x}"
    temporary = path.with_name(f".{writer}-{path.name[:100]}{PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        # A failed write names no file, and the name is what tells which disk is full.
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Delete what killed runs left half written in a folder, and spare what is being written now."""
    for path in folder.glob(f".*{PARTIAL}"):
        writer = path.name.removeprefix(".").partition("~")[0]
        if not process.is_alive(writer):
            remove(path)


def write(path: Path, data: bytes | str) -> None:
    """Write a file whole, or not at all."""
    if isinstance(data, str):
        data = data.encode()
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def copy(source: Path, target: Path) -> None:
    """Copy a file whole, or not at all."""
    with atomic(target) as temporary:
        shutil.copyfile(source, temporary)


@contextlib.contextmanager
def locked(path: Path, waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Hold a lock file against other threads and processes. ``waiting`` is called while another has it."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            process.check_stopped()
            waiting()
            time.sleep(_LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def give_up() -> None:
    """The ``waiting`` for a lock that is wanted only if it is free."""
    raise BlockingIOError


def folder_locked(
    folder: Path, waiting: Callable[[], object] = lambda: None
) -> contextlib.AbstractContextManager[None]:
    """Hold a wheelhouse or an index against every other command that changes it."""
    return locked(folder / ".wheelmatrix.lock", waiting)


def entry_locked(
    entry: Path, waiting: Callable[[], object] = lambda: None
) -> contextlib.AbstractContextManager[None]:
    """Hold an entry of the cache against being filled or dropped by anyone else."""
    return locked(cache_dir() / "locks" / f"{entry.parent.name}-{entry.name}.lock", waiting)


def is_complete(folder: Path) -> bool:
    """Whether a cached folder was filled to the end."""
    return (folder / _COMPLETE).exists()


def mark_used(entry: Path) -> bool:
    """Say that an entry of the cache is in use, so that the budget spares it. Returns whether it is there."""
    with entry_locked(entry):
        if entry.exists():
            os.utime(entry)
        return entry.exists()


def last_used(entry: Path) -> float:
    """When an entry of the cache was last asked for."""
    marker = entry / _COMPLETE if is_complete(entry) else entry
    return marker.lstat().st_mtime


def cached_folder(
    kind: str, name: str, fill: Callable[[Path], object], intact: Callable[[Path], bool] = lambda _: True
) -> Path:
    """The cache's folder of this name, which is filled the first time that it is asked for.

    It is filled in place, as conda and Python environments hold their own path. One that was left
    unfinished, or is not ``intact``, is made again.
    """
    folder = cache_dir() / kind / name
    with entry_locked(folder):
        is_hit = is_complete(folder) and intact(folder)
        log.debug(f"cache {'hit' if is_hit else 'miss'}: {kind}/{name}")
        if not is_hit:
            remove(folder)
            folder.mkdir(parents=True)
            try:
                fill(folder)
            except Exception:
                remove(folder)
                raise
        (folder / _COMPLETE).touch()
    return folder


def remove(path: Path) -> None:
    """Delete a file or a folder if it is there, read-only parts included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    # The marker goes first, so that a folder that is half deleted is not taken for whole.
    (path / _COMPLETE).unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        _make_folders_writable(path)
        shutil.rmtree(path)


def _make_folders_writable(top: Path) -> None:
    for parent, folders, _ in os.walk(top):
        for name in folders:
            folder = Path(parent, name)
            if not folder.is_symlink():
                folder.chmod(0o700)
