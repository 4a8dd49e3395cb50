"""A toolkit's identity, and the table of vendors. What each release can compile is in ``toolkit_facts``."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from wheelmatrix import machine_facts

if TYPE_CHECKING:
    from wheelmatrix.vendors.vendor import Vendor

Kind = str
"""The name of a vendor's toolkit, as a matrix writes it: ``cuda``, ``rocm`` or ``cpu``."""


class Toolkit(NamedTuple):
    """``cuda-12.8``, ``rocm-6.4`` or ``cpu``."""

    kind: Kind
    major: int = 0
    minor: int = 0

    def __str__(self) -> str:
        return f"{self.kind}-{self.version}" if self.is_for_gpu else self.kind

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The inverse of ``str``."""
        if name == CPU.kind:
            return cls(name)
        kind, _, version = name.partition("-")
        major, _, minor = version.partition(".")
        if kind not in gpu_vendors():
            raise ValueError(f"not a toolkit: {name!r}")
        return cls(kind, int(major), int(minor))

    @classmethod
    def named_in(cls, text: str) -> Self | None:
        """The GPU toolkit that a label, a version or an image's name names in full, such as ``cu128``."""
        found = machine_facts.find_toolkit(text)
        return cls(*found) if found else None

    @property
    def vendor(self) -> "Vendor":
        return vendors()[self.kind]

    @property
    def is_for_gpu(self) -> bool:
        return self.kind != CPU.kind

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def label(self) -> str:
        """Its part of a wheel's label: ``cu128``, ``rocm6.4`` or ``cpu``."""
        return self.vendor.label.format(major=self.major, minor=self.minor)

    @property
    def title(self) -> str:
        """Its name in a sentence: ``CUDA 12.8``, ``ROCm 6.4`` or ``CPU``."""
        return f"{self.vendor.title} {self.version}" if self.is_for_gpu else self.vendor.title


CPU = Toolkit("cpu")


@functools.cache
def vendors() -> Mapping[Kind, "Vendor"]:
    """Every vendor. Where a machine could take the wheels of several, the first is preferred."""
    # They are imported late, since each is written in terms of toolkits.
    from wheelmatrix.vendors.cuda import Cuda
    from wheelmatrix.vendors.rocm import Rocm
    from wheelmatrix.vendors.vendor import Vendor

    return {vendor.kind: vendor for vendor in (Cuda(), Rocm(), Vendor())}


def gpu_vendors() -> dict[Kind, "Vendor"]:
    return {kind: vendor for kind, vendor in vendors().items() if kind != CPU.kind}


def vendor_of(arch: str) -> "Vendor":
    """The vendor of a canonical arch name."""
    for vendor in vendors().values():
        if arch.startswith(vendor.arch_prefixes):
            return vendor
    raise ValueError(f"not a canonical arch name: {arch!r}")
