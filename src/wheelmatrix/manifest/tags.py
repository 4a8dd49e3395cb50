"""The Pythons, platform and glibc that a record's wheel installs on."""

import functools
import re
from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelmatrix.errors import InputError
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.wheel import names
from wheelmatrix.wheel.model import Inventory

_KNOWN_MINORS = range(8, 16)
_FIRST_FREE_THREADED = 13


@functools.lru_cache(maxsize=1 << 14)
def name_of(file: str) -> names.WheelName:
    """The parts of a wheel's name."""
    return names.parse(file)


def proper_name(held: Inventory) -> str:
    """A wheel's file name; for one saved as ``old.whl`` or the like, a name with the tags inside it."""
    try:
        name_of(held.file)
    except InputError:
        columns = zip(*(tag.split("-") for tag in held.tags), strict=False)
        return "-".join(["renamed", "0", *(".".join(sorted(set(column))) for column in columns)]) + ".whl"
    return held.file


def fits(record: WheelRecord, python: str, platform: str = "") -> bool:
    """Whether pip would take the wheel for this Python and, if one is given, this platform."""
    name = name_of(record.file)
    on_platform = not platform or name.platform in (platform, "any")
    return on_platform and _supports(record.file, python) and allows(record.requires_python, python)


@functools.lru_cache(maxsize=1024)
def allows(requires_python: str, python: str) -> bool:
    """Whether ``Requires-Python`` admits some release of this minor version."""
    try:
        wanted = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    return any(wanted.contains(f"{python.removesuffix('t')}.{micro}") for micro in (0, 99))


def pythons(wheels: Iterable[WheelRecord]) -> list[str]:
    """The Pythons worth asking about, in order: the known ones, and any other that a tag names."""
    tagged = (tag.interpreter for wheel in wheels for tag in name_of(wheel.file).tags)
    minors = {int(found[1]) for name in tagged if (found := re.fullmatch(r"cp3(\d\d?)", name))}
    return [
        f"3.{minor}{kind}"
        for minor in sorted(minors.union(_KNOWN_MINORS))
        for kind in (("", "t") if minor >= _FIRST_FREE_THREADED else ("",))
    ]


@functools.lru_cache(maxsize=1 << 16)
def _supports(file: str, python: str) -> bool:
    return name_of(file).supports(python)
