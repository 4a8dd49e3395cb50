"""matrix.lock, and ``Pins``, through which every loose requirement becomes an exact version."""

import copy
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from wheelmatrix.toolchain import conda, indexes
from wheelmatrix.toolchain.conda import Package
from wheelmatrix.toolchain.debian import DebianPackage
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.util import store, text, versions
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.process import Once
from wheelmatrix.util.versions import Platform

SCHEMA = 1
_T = TypeVar("_T")


class Lock(msgspec.Struct, kw_only=True):
    """Each table maps what was asked for to what was chosen, by name and hash, so any mirror can serve it."""

    schema: int = SCHEMA
    conda: dict[str, tuple[Package, ...]] = {}
    requirements: dict[str, tuple[str, ...]] = {}
    images: dict[str, str] = {}
    sdists: dict[str, str] = {}
    debian: dict[str, tuple[DebianPackage, ...]] = {}
    commits: dict[str, str] = {}
    ranges: dict[str, tuple[str, ...]] = {}


class _Header(msgspec.Struct):
    """The one field that every format of the file has."""

    schema: int = 0


def path_for(matrix_file: Path) -> Path:
    """The lock file that belongs to a matrix file."""
    return matrix_file.with_suffix(".lock")


def read(path: Path) -> Lock:
    """Read a lock file of this release or an earlier one. Where there is no file, nothing is pinned."""
    if not path.exists():
        return Lock()
    data = path.read_bytes()
    try:
        # The standard library's parser takes every encoding that an editor may save JSON in.
        content = json.loads(data)
        if msgspec.convert(content, _Header).schema > SCHEMA:
            raise InputError(f"{path} was written by a newer wheelmatrix", "upgrade wheelmatrix")
        return msgspec.convert(content, Lock)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged: {error}", "restore it, or write it anew with `wheelmatrix lock --update`"
        ) from None


def write(lock: Lock, path: Path) -> None:
    """Write a lock file with its keys in order, so that it differs only where a version does."""
    compact = msgspec.json.encode(lock, order="deterministic")
    store.write(path, msgspec.json.format(compact) + b"\n")


class Pins:
    """The exact versions of one run. Each comes from the lock if it is there, and is resolved if not.

    With ``strict``, what the lock lacks is an error. With ``fresh``, conda's answers of earlier runs
    are not used again. ``offline`` tells everything that downloads to use nothing but the cache.
    """

    def __init__(
        self, lock: Lock | None = None, *, strict: bool = False, fresh: bool = False, offline: bool = False
    ) -> None:
        self.lock = lock or Lock()
        self.used = Lock()
        """What this run has asked for so far."""
        self.offline = offline or indexes.is_set_offline()
        self.machine = _this_machine()
        """The platform that the compilers and tools will run on."""
        self.strict = strict
        self._fresh = fresh
        self._once = Once()

    def on_machine(self, machine: Platform) -> Self:
        """Pins for a build on another kind of machine. What they choose is added to ``used`` too."""
        other = copy.copy(self)
        other.machine = machine
        return other

    def on_this_machine(self) -> Self:
        """Pins for a program that must run here and now."""
        return self.on_machine(_this_machine())

    def is_cross(self, platform: Platform) -> bool:
        """Whether building for a platform takes a cross compiler."""
        return platform != self.machine

    def locks_conda(self, specs: Sequence[str], platform: str) -> bool:
        """Whether the lock has an entry for exactly these specs."""
        return _conda_key(specs, platform) in self.lock.conda

    def conda(self, specs: Sequence[str], platform: str, *, optional: bool = False) -> tuple[Package, ...]:
        """The conda packages that meet these specs on a platform."""

        def solve() -> tuple[Package, ...]:
            return conda.solve(specs, platform, fresh=self._fresh, offline=self.offline)

        return self._pin("conda", _conda_key(specs, platform), solve, optional=optional)

    def debian(
        self, key: str, choose: Callable[[], tuple[DebianPackage, ...]], *, optional: bool = False
    ) -> tuple[DebianPackage, ...]:
        """Exact packages of Debian's."""
        return self._pin("debian", key, choose, optional=optional)

    def requirements(
        self, key: str, resolve: Callable[[], tuple[Pin, ...]], *, optional: bool = False
    ) -> tuple[Pin, ...]:
        """Exact Python requirements. An ``optional`` entry is one that older lock files do not have."""

        def resolve_lines() -> tuple[str, ...]:
            return tuple(map(str, resolve()))

        lines = self._pin("requirements", key, resolve_lines, optional=optional, clean=_without_logins)
        return tuple(map(Pin.parse, lines))

    def image(self, name: str, resolve: Callable[[], str]) -> str:
        """The digest of an image."""
        return self._pin("images", name, resolve)

    def sdist(self, requirement: str, resolve: Callable[[], str]) -> str:
        """The name and hash of the source that a requirement stands for."""
        return self._pin("sdists", requirement, resolve, clean=text.hide_logins)

    def commit(self, git_source: str, resolve: Callable[[], str]) -> str:
        """The commit that a branch or a tag stands for."""
        return self._pin("commits", git_source, resolve)

    def range(self, key: str, choose: Callable[[], tuple[str, ...]]) -> tuple[str, ...]:
        """The releases that a range of versions, or ``nightly``, stands for."""
        return self._pin("ranges", key, choose)

    def once(self, key: Hashable, look: Callable[[], _T]) -> _T:
        """An answer that holds for this run, and that no lock file can pin."""
        return self._once(("unpinned", key), look)

    def _pin(
        self,
        table: str,
        key: str,
        resolve: Callable[[], _T],
        *,
        optional: bool = False,
        clean: Callable[[_T], _T] = lambda value: value,
    ) -> _T:
        key = text.hide_logins(key)

        def choose() -> _T:
            locked: Mapping[str, _T] = self._locked(table)
            if key in locked:
                chosen = locked[key]
            elif self.strict and not optional:
                raise InputError(
                    f"the lock file is out of date: it has no {table} entry for {key}",
                    "run `wheelmatrix lock`, and commit the result",
                )
            else:
                chosen = resolve()
            chosen = clean(chosen)
            getattr(self.used, table)[key] = chosen
            return chosen

        return self._once((table, key), choose)

    def _locked(self, table: str) -> Mapping[str, _T]:
        """A table of the lock. Older lock files may have a login in a key."""
        return {text.hide_logins(key): value for key, value in getattr(self.lock, table).items()}


def _this_machine() -> Platform:
    return versions.build_machine() or Platform.X86_64


def _conda_key(specs: Sequence[str], platform: str) -> str:
    return f"{platform}: {', '.join(sorted(specs))}"


def _without_logins(requirements: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(text.hide_logins(requirement) for requirement in requirements)
