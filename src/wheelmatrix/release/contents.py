"""What a wheel holds besides GPU code, and how that differs between two: size, files and dependencies."""

import re
from collections import Counter
from collections.abc import Mapping

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelmatrix.release.model import WheelRecord
from wheelmatrix.vendors import sonames

# A manifest lists hundreds of wheels, and a wheel may hold thousands of headers.
_MOST_LISTED = 300
# This part of a path changes with every release.
_VERSION_IN_FOLDER = re.compile(r"^[^/]*\.(dist-info|data)/")
# Compilers and paths move a size a little, which tells nobody anything.
_NOTABLE_RATIO = 1.1
_NOTABLE_BYTES = 10_000


class FileChange(msgspec.Struct, frozen=True):
    """A file that came, went, or notably changed its size. A size is None where there is no such file."""

    path: str
    old_size: int | None
    size: int | None


class WheelChange(msgspec.Struct, frozen=True, kw_only=True):
    """How a wheel differs from its counterpart in the older release."""

    file: str
    old_file: str
    size: int
    old_size: int
    files: tuple[FileChange, ...] | None
    """The largest changes first. None if a record is too old to list its files."""
    requires_added: tuple[str, ...]
    requires_removed: tuple[str, ...]

    @property
    def has_new_size(self) -> bool:
        return is_notable(self.old_size, self.size)


def listing(sizes: Mapping[str, int]) -> dict[str, int]:
    """A record's ``contents``, from the size of each member. The deepest folders are summed up first."""
    listed = {path: size for path, size in sorted(sizes.items()) if not path.endswith("/")}
    depth = max((path.count("/") for path in listed), default=0)
    while len(listed) > _MOST_LISTED and depth > 0:
        listed = _down_to(depth, listed)
        depth -= 1
    return listed


def compare(old: WheelRecord, new: WheelRecord) -> WheelChange:
    are_requirements_known = old.requires is not None and new.requires is not None
    before, after = (_requirements(wheel) if are_requirements_known else set() for wheel in (old, new))
    return WheelChange(
        file=new.file,
        old_file=old.file,
        size=new.size,
        old_size=old.size,
        files=_file_changes(old.contents, new.contents) if old.contents and new.contents else None,
        requires_added=tuple(sorted(after - before)),
        requires_removed=tuple(sorted(before - after)),
    )


def is_notable(old_size: int, size: int) -> bool:
    smaller, larger = sorted((old_size, size))
    return larger - smaller >= _NOTABLE_BYTES and larger >= smaller * _NOTABLE_RATIO


def _file_changes(old: Mapping[str, int], new: Mapping[str, int]) -> tuple[FileChange, ...]:
    # Where either lists only folders, both are compared at that depth.
    depths = [path.count("/") for path in (*old, *new) if path.endswith("/")]
    if depths:
        old, new = _down_to(min(depths), old), _down_to(min(depths), new)
    before, after = by_lasting_name(old), by_lasting_name(new)

    changes = []
    for path in sorted(before.keys() | after.keys()):
        if path not in before or path not in after or is_notable(before[path], after[path]):
            changes.append(FileChange(path, before.get(path), after.get(path)))
    return tuple(sorted(changes, key=lambda change: -abs((change.size or 0) - (change.old_size or 0))))


def _down_to(depth: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """The listing, with each folder at this depth in the place of all that it holds."""
    summed: Counter[str] = Counter()
    for path, size in sizes.items():
        parts = path.split("/")
        summed["/".join([*parts[:depth], ""]) if len(parts) > depth else path] += size
    return dict(summed)


def by_lasting_name(sizes: Mapping[str, int]) -> dict[str, int]:
    """A listing without the versions and the hashes in its paths."""
    return {
        sonames.without_hash(_VERSION_IN_FOLDER.sub(r"*.\1/", path)): size for path, size in sizes.items()
    }


def _requirements(wheel: WheelRecord) -> set[str]:
    """Its dependencies in one spelling."""
    found = set()
    for line in wheel.requires or ():
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            found.add(line)
        else:
            requirement.name = canonicalize_name(requirement.name)
            found.add(str(requirement))
    return found
