"""What each toolkit's compiler can do, from the table beside this file."""

import functools
import itertools
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from wheelmatrix.vendors.archs import AmdArch, NvidiaArch, parse
from wheelmatrix.vendors.toolkit import Kind, Toolkit, gpu_vendors, vendor_of


class _Release(NamedTuple):
    archs: frozenset[str]
    gcc: int
    ptx: str


@functools.cache
def known(kind: Kind) -> tuple[Toolkit, ...]:
    """The releases in the table, from old to new."""
    return tuple(toolkit for toolkit in _releases() if toolkit.kind == kind)


def is_newer(toolkit: Toolkit) -> bool:
    """Whether this release is newer than the table, so that only its compiler can say what it takes."""
    return toolkit.is_for_gpu and toolkit > known(toolkit.kind)[-1]


def runs_on(toolkit: Toolkit, platform: str) -> bool:
    """Whether its vendor makes this toolkit for a platform."""
    if platform == "x86_64" or not toolkit.is_for_gpu:
        return True
    first_version = _table()[platform].get(toolkit.kind)
    if first_version is None:
        return False
    return toolkit >= Toolkit.from_name(f"{toolkit.kind}-{first_version}")


def archs(toolkit: Toolkit, platform: str = "x86_64") -> frozenset[str] | None:
    """The archs that it compiles, with PTX and without AMD features. None if it is newer than the table."""
    if not runs_on(toolkit, platform):
        return frozenset()
    if is_newer(toolkit):
        return None
    release = _releases().get(toolkit)
    return release.archs if release else frozenset()


def max_gcc(toolkit: Toolkit) -> int:
    """The newest gcc that this nvcc is known to take."""
    nearest = max(release for release in known(toolkit.kind) if release <= toolkit)
    return _releases()[nearest].gcc


def ptx_isa(toolkit: Toolkit) -> str:
    """The version of the PTX that this nvcc writes, such as ``8.7``; empty if it is not in the table."""
    release = _releases().get(toolkit)
    return release.ptx if release else ""


def first_with(arch: str) -> Toolkit | None:
    """The oldest toolkit in the table that compiles this arch."""
    return min(_toolkits_with(arch), default=None)


def last_with(arch: str) -> Toolkit | None:
    """The newest toolkit in the table that compiles this arch."""
    return max(_toolkits_with(arch), default=None)


def why_not(toolkit: Toolkit, arch: str) -> str:
    """Why this toolkit cannot compile this arch; empty if it can, or may."""
    if vendor_of(arch) is not toolkit.vendor:
        return f"{arch} is an {vendor_of(arch).company} arch; this cell has {toolkit.title}"

    newest = known(toolkit.kind)[-1]
    first = first_with(arch)
    last = last_with(arch)
    if first is None or last is None:
        # A toolkit that is newer than the table may have archs that the table lacks.
        return "" if toolkit > newest else f"no toolkit up to {newest.title} has {arch}"
    if toolkit < first:
        return f"{arch} needs {first.title}; this cell has {toolkit.version}"
    was_dropped = last != newest
    if was_dropped and toolkit > last:
        return f"the last toolkit with {arch} is {last.title}; this cell has {toolkit.version}"
    return ""


def takes_feature(processor: str, feature: str) -> bool:
    """Whether an AMD processor has ``xnack`` or ``sramecc``. One that is not in the table may."""
    processors = _table()["features"].get(feature)
    if processors is None:
        return False
    is_listed = processor.removeprefix("gfx") in processors.split()
    return is_listed or not _toolkits_with(processor)


def clash(names: Iterable[str]) -> tuple[str, str] | None:
    """Two of these archs that the compiler refuses to take in one command."""
    forms_by_chip: dict[str, list[NvidiaArch | AmdArch]] = defaultdict(list)
    for arch in map(parse, names):
        chip = arch.processor if isinstance(arch, AmdArch) else f"{arch.kind}_{arch.number}"
        forms_by_chip[chip].append(arch)

    for forms in forms_by_chip.values():
        for one, other in itertools.combinations(forms, 2):
            if _forms_clash(one, other):
                return str(one), str(other)
    return None


def _forms_clash(one: NvidiaArch | AmdArch, other: NvidiaArch | AmdArch) -> bool:
    if isinstance(one, NvidiaArch) and isinstance(other, NvidiaArch):
        # nvcc refuses sm_100 with sm_100f.
        return one.kind == "sm" and {one.suffix, other.suffix} == {"", "f"}
    if isinstance(one, AmdArch) and isinstance(other, AmdArch):
        # clang wants a feature named in all of a processor's targets, or in none.
        return one.modes.keys() != other.modes.keys()
    return False


@functools.lru_cache(maxsize=1024)
def _toolkits_with(arch: str) -> tuple[Toolkit, ...]:
    without_features = arch.partition(":")[0]
    return tuple(toolkit for toolkit, release in _releases().items() if without_features in release.archs)


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@functools.cache
def _releases() -> dict[Toolkit, _Release]:
    releases = {}
    for kind, vendor in gpu_vendors().items():
        # Each row says how it differs from the one before it.
        chips: set[str] = set()
        for version, row in _table()[kind].items():
            chips.update(row.get("adds", "").split())
            chips.difference_update(row.get("drops", "").split())
            names = frozenset(prefix + chip for prefix in vendor.arch_prefixes for chip in chips)
            toolkit = Toolkit.from_name(f"{kind}-{version}")
            releases[toolkit] = _Release(names, gcc=row.get("gcc", 0), ptx=row.get("ptx", ""))
    return releases
