"""A toolkit's identity. What each one can do is in ``toolkit_facts``."""

from typing import Literal, NamedTuple, Self

Kind = Literal["cuda", "rocm", "cpu"]


class Toolkit(NamedTuple):
    """``cuda-12.8``, ``rocm-6.4`` or ``cpu``."""

    kind: Kind
    major: int = 0
    minor: int = 0

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}-{self.version}"

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The inverse of ``str``."""
        if name == "cpu":
            return cls("cpu")
        kind, _, version = name.partition("-")
        if kind not in ("cuda", "rocm"):
            raise ValueError(f"not a toolkit: {name!r}")
        major, minor = version.split(".")
        return cls("cuda" if kind == "cuda" else "rocm", int(major), int(minor))

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def label(self) -> str:
        """Its part of a wheel's label: ``cu128``, ``rocm6.4`` or ``cpu``."""
        return {"cuda": f"cu{self.major}{self.minor}", "rocm": f"rocm{self.version}", "cpu": "cpu"}[self.kind]

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return {"cuda": f"CUDA {self.version}", "rocm": f"ROCm {self.version}", "cpu": "CPU"}[self.kind]
