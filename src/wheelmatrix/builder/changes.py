"""Saying in words how a job's inputs differ from those of an earlier run."""

import contextlib
import os
from pathlib import Path

import msgspec

from wheelmatrix.builder.staleness import FILES, ORDER_OF_TIMES, Inputs, Part
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import store

_MOST_NAMED = 3


def remember_files(source: Snapshot) -> None:
    """Keep a source's list of files. It is too long to be stored with each job, so jobs share it."""
    path = _listing_path(source.digest)
    if path.exists():
        path.touch()
    else:
        store.write(path, msgspec.msgpack.encode(_listing(source)))


def between(old: Inputs, new: Inputs, source: Snapshot) -> list[str]:
    """One phrase for each difference, such as ``src/k.cu changed`` or ``torch 2.14.0 → 2.14.1``."""
    phrases = _of_source(old.source, new.source, source)
    if old.archs != new.archs:
        phrases.append(f"archs {' '.join(old.archs)} → {' '.join(new.archs)}")
    phrases += _of_part(old.settings, new.settings)
    phrases += _of_part(old.variables, new.variables)
    phrases += _of_part(old.requirements, new.requirements)
    phrases += _of_part(old.python, new.python)
    phrases += _of_part(old.toolchain, new.toolchain)
    phrases += _of_part(old.engine, new.engine)
    phrases += _of_part(old.code, new.code)
    return phrases


def summary(phrases: list[str]) -> str:
    """The first few phrases, on one line."""
    line = ", ".join(phrases[:_MOST_NAMED])
    if len(phrases) > _MOST_NAMED:
        line += f", and {len(phrases) - _MOST_NAMED:,} more"
    return line


def _of_source(old: Part, new: Part, source: Snapshot) -> list[str]:
    """The files that differ, then git's state. Without the old list of files, only that the source did."""
    if old == new:
        return []
    phrases = _of_part(old, new)
    old_files = _remembered_files(old[FILES].removeprefix("#"))
    if old_files is None:
        return phrases
    new_files = _listing(source)
    of_files = []
    for name in sorted(old_files.keys() | new_files.keys()):
        if old_files.get(name) != new_files.get(name):
            of_files.append(_phrase(os.fsdecode(name), name in old_files, name in new_files))
    if not of_files:
        return phrases
    # An edit also moves its file in the order of times.
    return of_files + [phrase for phrase in phrases if not phrase.startswith((FILES, ORDER_OF_TIMES))]


def _of_part(old: Part, new: Part) -> list[str]:
    phrases = []
    for name in old | new:
        if old.get(name) == new.get(name):
            continue
        old_shown = old.get(name, "").rpartition("#")[0]
        new_shown = new.get(name, "").rpartition("#")[0]
        if old_shown and new_shown and old_shown != new_shown:
            phrases.append(f"{name} {old_shown} → {new_shown}")
        else:
            phrases.append(_phrase(name, name in old, name in new))
    return phrases


def _phrase(name: str, was_there: bool, is_there: bool) -> str:
    if not was_there:
        return f"{name} is new"
    if not is_there:
        return f"{name} is gone"
    return f"{name} changed"


def _listing(source: Snapshot) -> dict[bytes, bytes]:
    """As bytes, since the names of files, and the targets of links, need not be UTF-8."""
    return {os.fsencode(name): os.fsencode(digest) for name, digest in source.files.items()}


def _remembered_files(digest: str) -> dict[bytes, bytes] | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(_listing_path(digest).read_bytes(), type=dict[bytes, bytes])
    return None


def _listing_path(digest: str) -> Path:
    return store.cache_dir() / "jobs" / f"files-{digest[:32]}.msgpack"
