"""Canonical arch names. Archs travel as these strings; ``parse`` gives their parts."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

_NVIDIA = re.compile(r"(sm|compute)_(\d{2,4})([af]?)")
_AMD = re.compile(r"(gfx[0-9a-z-]*[0-9a-z])((?::[a-z]+[+-])*)")


class NvidiaArch(NamedTuple):
    """``sm_90a`` is machine code, number 90, suffix ``a``; ``compute_90`` is PTX."""

    kind: Literal["sm", "compute"]
    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.kind}_{self.number}{self.suffix}"

    @property
    def capability(self) -> str:
        """``9.0`` for the number 90."""
        major, minor = divmod(self.number, 10)
        return f"{major}.{minor}"


class AmdArch(NamedTuple):
    """``gfx90a:xnack+`` is the processor ``gfx90a`` with the feature ``xnack+``."""

    processor: str
    features: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.processor, *self.features))

    @property
    def modes(self) -> dict[str, str]:
        """The sign of each feature that it names: ``{"xnack": "+"}``."""
        return {feature[:-1]: feature[-1] for feature in self.features}

    def contradicts(self, other: "AmdArch") -> bool:
        """Whether one has a feature on that the other has off."""
        theirs = other.modes
        return any(theirs.get(name, sign) != sign for name, sign in self.modes.items())


@functools.lru_cache(maxsize=4096)
def parse(name: str) -> NvidiaArch | AmdArch:
    """The parts of a canonical name. Other spellings belong to ``spellings``."""
    nvidia = _NVIDIA.fullmatch(name)
    if nvidia:
        kind, number, suffix = nvidia.groups()
        return NvidiaArch("sm" if kind == "sm" else "compute", int(number), suffix)
    amd = _AMD.fullmatch(name)
    if amd:
        processor, features = amd.groups()
        return AmdArch(processor, tuple(sorted(features.split(":")[1:])))
    raise ValueError(f"not a canonical arch name: {name!r}")


def is_ptx(name: str) -> bool:
    return name.startswith("compute_")


def is_cubin(name: str) -> bool:
    """Whether this is NVIDIA's machine code. A GPU's own arch is spelt the same way."""
    return name.startswith("sm_")


def is_amd(name: str) -> bool:
    return name.startswith("gfx")


def is_specific(name: str) -> bool:
    """Whether this is code for one chip or family alone, such as ``sm_90a``."""
    return not is_amd(name) and name.endswith(("a", "f"))


def by_form(names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Sort archs into NVIDIA's machine code, PTX and AMD's machine code."""
    return tuple(filter(is_cubin, names)), tuple(filter(is_ptx, names)), tuple(filter(is_amd, names))


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Without repeats: NVIDIA's machine code from old to new, then PTX, then AMD's targets."""
    return tuple(sorted(set(names), key=_rank))


def _rank(name: str) -> tuple[int, int, str]:
    nvidia = _NVIDIA.fullmatch(name)
    if nvidia:
        kind, number, suffix = nvidia.groups()
        return (0 if kind == "sm" else 1, int(number), suffix)
    # The length comes first, so that gfx90a stands before gfx1030.
    processor = name.partition(":")[0]
    return (2, len(processor), name)
