"""Canonical arch names. Archs travel as these strings; ``parse`` gives their parts."""

import functools
import re
from collections.abc import Iterable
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
        return f"{self.number // 10}.{self.number % 10}"


class AmdArch(NamedTuple):
    """``gfx90a:xnack+`` is the processor ``gfx90a`` with the feature ``xnack+``."""

    processor: str
    features: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.processor, *self.features))


@functools.lru_cache(maxsize=4096)
def parse(name: str) -> NvidiaArch | AmdArch:
    """The parts of a canonical name. Other spellings belong to ``spellings``."""
    if found := _NVIDIA.fullmatch(name):
        return NvidiaArch("sm" if found[1] == "sm" else "compute", int(found[2]), found[3])
    if found := _AMD.fullmatch(name):
        return AmdArch(found[1], tuple(sorted(found[2].split(":")[1:])))
    raise ValueError(f"not a canonical arch name: {name!r}")


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Without repeats: machine code from old to new, then PTX, then AMD targets."""
    return tuple(sorted(set(names), key=_rank))


def _rank(name: str) -> tuple[int, int, str]:
    if found := _NVIDIA.fullmatch(name):
        return (0 if found[1] == "sm" else 1, int(found[2]), found[3])
    return (2, len(name.partition(":")[0]), name)
