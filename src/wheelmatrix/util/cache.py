"""Managing the cache: measuring it, pruning it on request, and keeping it within its budget.

Over its budget, it drops what was used longest ago. Each running command registers as a user, so that nothing
is deleted under it. Walking the whole cache takes seconds, so its size is measured once a day and estimated
in between.
"""

import contextlib
import fcntl
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError, UnavailableError
from wheelmatrix.util.text import parse_size

PARTS = {
    "toolchains": "compilers, Pythons, torch and build requirements",
    "objects": "compiled objects",
    "jobs": "finished compiles",
    "sources": "unpacked sdists",
    "downloads": "conda packages, wheels and sdists",
}
_CCACHE_OWN_FILES = ("ccache.conf", "stats", "CACHEDIR.TAG")
_SECONDS_IN_A_DAY = 24 * 3600

VARIABLE = "WHEELMATRIX_CACHE_SIZE"
_DEFAULT_BUDGET = "50GiB"
# Which conda packages were chosen. It takes no room, and losing it would change the toolchains.
_ALWAYS_KEPT = "solves"

# New entries show in these parts. Downloads and objects grow with them, in folders that show nothing.
_WATCHED_PARTS = ("toolchains", "sources", "jobs")
# So a new entry counts for this many times its size: for itself, and for what it was made from.
# Sizes noted with each entry could not replace this: downloads share their files with toolchains.
_GROWTH_FACTOR = 4


def entries(part: str) -> list[Path]:
    """The things in a part that can be deleted one by one."""
    folder = store.cache_dir() / part
    if part == "objects":
        paths = map(Path, _files(folder))
        return [path for path in paths if path.name not in _CCACHE_OWN_FILES]
    return sorted(folder.glob("*"))


class Usage(msgspec.Struct, frozen=True):
    """The size of one part of the cache."""

    part: str
    entries: int
    size: int
    """Files that are hard links of each other count once, in the first part that has one."""


class User(NamedTuple):
    """A running command. Whatever it uses was asked for after ``since``."""

    name: str
    since: float


class _Entry(NamedTuple):
    path: Path
    is_download: bool
    last_used: float
    file_sizes: dict[int, int]


class _Tally(msgspec.Struct, frozen=True):
    measured_at: float
    size: int
    """The size as measured, plus the estimated growth since."""
    entries: frozenset[str]
    """The entries that ``size`` accounts for."""


def usage(parts: Sequence[str] = tuple(PARTS)) -> list[Usage]:
    """The size of each of these parts."""
    counted: set[int] = set()
    found = []
    for part in parts:
        sizes = _file_sizes(store.cache_dir() / part)
        size = sum(sizes[inode] for inode in sizes.keys() - counted)
        counted |= sizes.keys()
        found.append(Usage(part, len(entries(part)), size))
    return found


def prune(parts: Sequence[str], days: float | None) -> None:
    """Delete what was last used more than ``days`` ago; with no ``days``, everything."""
    with _users_excluded():
        for part in parts:
            for entry in entries(part):
                if days is None or time.time() - _last_used(entry) > days * _SECONDS_IN_A_DAY:
                    store.remove(entry)


@contextlib.contextmanager
def in_use() -> Iterator[User]:
    """Be a user of the cache for the length of the block."""
    path = _users_folder() / uuid.uuid4().hex
    with _whole_cache_locked(fcntl.LOCK_SH), contextlib.ExitStack() as stack:
        # A user is a file that its process holds locked. The kernel ends the lock when the process is killed.
        with _registry_locked():
            _users_folder().mkdir(exist_ok=True)
            file = stack.enter_context(path.open("w"))
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield User(path.name, os.fstat(file.fileno()).st_mtime)


def limit() -> int:
    """The budget in bytes."""
    try:
        return parse_size(os.environ.get(VARIABLE) or _DEFAULT_BUDGET)
    except InputError as error:
        raise InputError(f"{VARIABLE}: {error.cause}", error.fix) from None


def trim(budget: int, own: User, note: Callable[[str], object]) -> None:
    """Drop entries until the cache fits. What a running command has used stays, also this one's."""
    parts = _own_parts()
    if _estimate_size(parts) <= budget:
        return
    size = _measure_size(parts)
    if size <= budget:
        return
    entries = _droppable_entries(parts)
    with _registry_locked():
        freed = _drop(entries, size - budget, own)
    if freed:
        _forget_size()
        note(f"dropped {text.size(freed)} from the cache, to keep to its budget of {text.size(budget)}")
    if size - freed > budget:
        note(f"the cache keeps {text.size(size - freed)} that is in use, over its budget; raise {VARIABLE}")


def _files(folder: Path) -> Iterator[str]:
    """Yield the path of each file as a string. Making a ``Path`` of several hundred thousand is slow."""
    for parent, _, names in os.walk(folder):
        for name in names:
            yield f"{parent}/{name}"


def _file_sizes(entry: Path) -> dict[int, int]:
    """The size of each file of an entry, by inode."""
    sizes = {}
    for path in _files(entry) if entry.is_dir() else [entry]:
        with contextlib.suppress(OSError):  # Another build may delete a file at any time.
            status = os.lstat(path)
            sizes[status.st_ino] = status.st_size
    return sizes


def _users_excluded() -> contextlib.AbstractContextManager[None]:
    """Lock out all users for the length of a block. Raise if there is one."""
    return _whole_cache_locked(fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def _whole_cache_locked(mode: int) -> Iterator[None]:
    path = store.cache_dir() / "locks" / "cache.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode)
        except BlockingIOError:
            raise UnavailableError("a build is using the cache", "run again when it has ended") from None
        yield


def _last_used(entry: Path) -> float:
    """When an entry was last used, or as near to that as can be known."""
    if store.is_complete(entry) or not entry.is_dir():
        return store.last_used(entry)
    # The caches of uv and conda do not say when they were read. They show when they last grew.
    return max(path.lstat().st_mtime for path in (entry, *entry.glob("*")))


def _users_folder() -> Path:
    return store.cache_dir() / "locks" / "users"


def _registry_locked() -> contextlib.AbstractContextManager[None]:
    """Keep new users waiting for the length of the block."""
    return store.locked(store.cache_dir() / "locks" / "users.lock")


def _own_parts() -> list[str]:
    """The parts that are no links. A linked one may be shared with caches whose users are not known here."""
    folders = [store.cache_dir() / part for part in PARTS]
    return [folder.name for folder in folders if folder.is_dir() and not folder.is_symlink()]


def _estimate_size(parts: Sequence[str]) -> int:
    """The size of these parts, erring on the high side. Only entries that are new get walked."""
    tally = _read_tally()
    if tally is None or time.time() - tally.measured_at > _SECONDS_IN_A_DAY:
        return _measure_size(parts)
    watched = _watched_entries(parts)
    new = watched.keys() - tally.entries
    if not new:
        return tally.size
    growth = sum(sum(_file_sizes(watched[name]).values()) for name in new)
    size = tally.size + growth * _GROWTH_FACTOR
    _write_tally(_Tally(tally.measured_at, size, frozenset(watched)))
    return size


def _read_tally() -> _Tally | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_tally_path().read_bytes(), type=_Tally)
    return None


def _tally_path() -> Path:
    return store.cache_dir() / "locks" / "size.json"


def _measure_size(parts: Sequence[str]) -> int:
    """The true size of these parts. It takes seconds to find."""
    entries = frozenset(_watched_entries(parts))
    size = sum(part.size for part in usage(parts))
    _write_tally(_Tally(time.time(), size, entries))
    return size


def _watched_entries(parts: Sequence[str]) -> dict[str, Path]:
    """The entries, each under a name that changes when the entry is filled or gets another file."""
    found = {}
    for part in parts:
        if part in _WATCHED_PARTS:
            for entry in entries(part):
                children = len(list(entry.glob("*")))
                found[f"{part}/{entry.name}:{children}"] = entry
    return found


def _write_tally(tally: _Tally) -> None:
    store.write(_tally_path(), msgspec.json.encode(tally))


def _droppable_entries(parts: Sequence[str]) -> list[_Entry]:
    found = []
    for part in parts:
        for path in entries(part):
            if path.name != _ALWAYS_KEPT:
                with contextlib.suppress(OSError):
                    used = _last_used(path)
                    found.append(_Entry(path, part == "downloads", used, _file_sizes(path)))
    return found


def _drop(entries: Sequence[_Entry], excess: int, own: User) -> int:
    """Drop entries, and return the bytes freed. A file is freed with the last entry that links to it."""
    running = _active_users()
    in_use_since = min(user.since for user in (own, *running))
    is_alone = all(user.name == own.name for user in running)
    links = Counter(inode for entry in entries for inode in entry.file_sizes)
    freed = 0
    for entry in _oldest_first(entries):
        if freed >= excess:
            break
        if entry.is_download:
            # Nothing shows whether another build is reading a download.
            was_dropped = is_alone and _remove(entry.path)
        else:
            was_dropped = _remove_if_unused_since(entry.path, in_use_since)
        if was_dropped:
            links.subtract(entry.file_sizes.keys())
            freed += sum(size for inode, size in entry.file_sizes.items() if links[inode] == 0)
    return freed


def _active_users() -> list[User]:
    """Every user that still runs. The registry must be locked."""
    found = []
    for path in _users_folder().glob("*"):
        with contextlib.suppress(FileNotFoundError), path.open("r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append(User(path.name, os.fstat(file.fileno()).st_mtime))
            else:
                path.unlink()
    return found


def _oldest_first(entries: Sequence[_Entry]) -> list[_Entry]:
    """The order of dropping.

    An installed folder shares its files with the download that it came from, and dropping it alone would
    free nothing. So a download counts as being as old as the oldest folder that was installed from it.
    """
    installed = [entry for entry in entries if not entry.is_download]

    def age(entry: _Entry) -> tuple[float, bool]:
        used = entry.last_used
        if entry.is_download:
            for other in installed:
                if other.last_used < used and not other.file_sizes.keys().isdisjoint(entry.file_sizes.keys()):
                    used = other.last_used
        return used, entry.is_download

    return sorted(entries, key=age)


def _remove(path: Path) -> bool:
    with contextlib.suppress(OSError):
        store.remove(path)
    return not path.exists()


def _remove_if_unused_since(path: Path, moment: float) -> bool:
    # ccache copes with losing an object at any time, and a lock for each would outnumber them.
    is_object = path.is_relative_to(store.cache_dir() / "objects")
    lock = contextlib.nullcontext() if is_object else store.entry_locked(path, store.give_up)
    with contextlib.suppress(OSError), lock:
        return _last_used(path) < moment and _remove(path)
    return False


def _forget_size() -> None:
    """Have the next estimate measure, as after entries were dropped."""
    _tally_path().unlink(missing_ok=True)
