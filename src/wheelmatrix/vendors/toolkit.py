"""A toolkit's identity. What each one can do is in ``toolkit_facts``."""

from typing import Literal, NamedTuple, Self, assert_never

Kind = Literal["cuda", "rocm", "cpu"]

TITLES: dict[Kind, str] = {"cuda": "CUDA", "rocm": "ROCm", "cpu": "CPU"}
"""Each kind's name in a sentence."""


class Toolkit(NamedTuple):
    """``cuda-12.8``, ``rocm-6.4`` or ``cpu``."""

    kind: Kind
    major: int = 0
    minor: int = 0

    def __str__(self) -> str:
        if self.kind == "cpu":
            return "cpu"
        return f"{self.kind}-{self.version}"

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The inverse of ``str``."""
        if name == "cpu":
            return cls("cpu")
        kind, _, version = name.partition("-")
        major, _, minor = version.partition(".")
        match kind:
            case "cuda" | "rocm":
                return cls(kind, int(major), int(minor))
            case _:
                raise ValueError(f"not a toolkit: {name!r}")

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def label(self) -> str:
        """Its part of a wheel's label: ``cu128``, ``rocm6.4`` or ``cpu``."""
        match self.kind:
            case "cuda":
                return f"cu{self.major}{self.minor}"
            case "rocm":
                return f"rocm{self.version}"
            case "cpu":
                return "cpu"
            case _:
                assert_never(self.kind)

    @property
    def title(self) -> str:
        """Its name in a sentence: ``CUDA 12.8``, ``ROCm 6.4`` or ``CPU``."""
        if self.kind == "cpu":
            return TITLES["cpu"]
        return f"{TITLES[self.kind]} {self.version}"
