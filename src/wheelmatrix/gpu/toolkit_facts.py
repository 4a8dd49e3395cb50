"""What each toolkit's compiler can do, from the table beside this file."""

import functools
import itertools
import pkgutil
import tomllib
from collections.abc import Iterable
from typing import Any, NamedTuple

from wheelmatrix.gpu.archs import AmdArch, NvidiaArch, parse
from wheelmatrix.gpu.toolkit import Kind, Toolkit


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
    return toolkit.kind != "cpu" and toolkit > known(toolkit.kind)[-1]


def runs_on(toolkit: Toolkit, platform: str) -> bool:
    """Whether its vendor makes this toolkit for a platform."""
    if platform == "x86_64" or toolkit.kind == "cpu":
        return True
    first = _table()[platform].get(toolkit.kind)
    return first is not None and toolkit >= Toolkit.from_name(f"{toolkit.kind}-{first}")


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
    return _releases()[max(t for t in known("cuda") if t <= toolkit)].gcc


def ptx_isa(toolkit: Toolkit) -> str:
    """The version of the PTX that this nvcc writes, such as ``8.7``; empty if it is not in the table."""
    release = _releases().get(toolkit)
    return release.ptx if release else ""


def first_with(arch: str) -> Toolkit | None:
    """The oldest toolkit in the table that compiles this arch."""
    return min(_having(arch), default=None)


def last_with(arch: str) -> Toolkit | None:
    """The newest toolkit in the table that compiles this arch."""
    return max(_having(arch), default=None)


def kind_of(arch: str) -> Kind:
    """The kind of toolkit that an arch belongs to."""
    return "rocm" if arch.startswith("gfx") else "cuda"


def why_not(toolkit: Toolkit, arch: str) -> str:
    """Why this toolkit cannot compile this arch; empty if it can, or may."""
    if kind_of(arch) != toolkit.kind:
        vendor = "an AMD" if kind_of(arch) == "rocm" else "an NVIDIA"
        return f"{arch} is {vendor} arch; this cell has {toolkit.title}"
    having = _having(arch)
    if not having:
        newest = known(toolkit.kind)[-1]
        return "" if toolkit > newest else f"no toolkit up to {newest.title} has {arch}"
    if toolkit < having[0]:
        return f"{arch} needs {having[0].title}; this cell has {toolkit.version}"
    if toolkit > having[-1] and having[-1] != known(toolkit.kind)[-1]:
        return f"the last toolkit with {arch} is {having[-1].title}; this cell has {toolkit.version}"
    return ""


def takes_feature(processor: str, feature: str) -> bool:
    """Whether an AMD processor has ``xnack`` or ``sramecc``. One that is not in the table may."""
    takers = _table()["features"].get(feature)
    return takers is not None and (processor.removeprefix("gfx") in takers.split() or not _having(processor))


def clash(names: Iterable[str]) -> tuple[str, str] | None:
    """Two of these archs that the compiler refuses to take in one command."""
    by_chip: dict[object, list[NvidiaArch | AmdArch]] = {}
    for arch in map(parse, names):
        by_chip.setdefault(arch.processor if isinstance(arch, AmdArch) else arch[:2], []).append(arch)
    for forms in by_chip.values():
        for one, other in itertools.combinations(forms, 2):
            if _clashes(one, other):
                return str(one), str(other)
    return None


def _clashes(one: NvidiaArch | AmdArch, other: NvidiaArch | AmdArch) -> bool:
    if isinstance(one, NvidiaArch) and isinstance(other, NvidiaArch):
        return one.kind == "sm" and {one.suffix, other.suffix} == {"", "f"}
    assert isinstance(one, AmdArch)
    assert isinstance(other, AmdArch)
    return [f[:-1] for f in one.features] != [f[:-1] for f in other.features]


@functools.lru_cache(maxsize=1024)
def _having(arch: str) -> tuple[Toolkit, ...]:
    name = arch.partition(":")[0]
    return tuple(toolkit for toolkit, release in _releases().items() if name in release.archs)


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads((pkgutil.get_data(__name__, "toolkit_facts.toml") or b"").decode())


@functools.cache
def _releases() -> dict[Toolkit, _Release]:
    releases = {}
    for kind, prefixes in (("cuda", ("sm_", "compute_")), ("rocm", ("gfx",))):
        chips: set[str] = set()
        for version, row in _table()[kind].items():
            chips = (chips | set(row.get("adds", "").split())) - set(row.get("drops", "").split())
            names = frozenset(prefix + chip for prefix in prefixes for chip in chips)
            releases[Toolkit.from_name(f"{kind}-{version}")] = _Release(
                names, row.get("gcc", 0), row.get("ptx", "")
            )
    return releases
