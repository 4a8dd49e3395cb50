"""The GPU code in a library, reduced to what decides where it runs."""

import itertools
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.vendors import archs, drivers

Verdict = Literal["native", "jit", "partial", "no", "unknown"]
Compression = Literal["", "lz4", "zstd", "zlib"]
Place = Literal["linked", "relocatable", "data"]

_AMD_MODES = (("", ":sramecc+", ":sramecc-"), ("", ":xnack+", ":xnack-"))

NEWEST_VERSION = 6


class RocmFloor(NamedTuple):
    """The oldest ROCm that will do, and what asks for it."""

    release: str = ""
    cause: str = ""


# The runtime's loader takes versions up to 5 in ROCm 6.1, and version 6 from 6.2 on.
_FOR_VERSION_6 = RocmFloor("6.2", "code object version 6")
_FOR_GENERIC_TARGETS = RocmFloor("6.4", "code for a generic target")

FLOORS = (_FOR_VERSION_6, _FOR_GENERIC_TARGETS)


class Image(msgspec.Struct, frozen=True, omit_defaults=True):
    """One piece of device code in a container."""

    arch: str
    isa: str = ""
    """For PTX, its ISA version, such as ``8.7``."""
    toolkit: str = ""
    """For machine code, the CUDA version that made it, where that is known."""
    compression: Compression = ""
    code_object: int = 0
    """For AMD's code, its code object version, where that is known."""

    def made_with(self, cuda: str) -> "Image":
        """The image with this CUDA version, if it is of the kind that has one."""
        if archs.is_cubin(self.arch):
            return msgspec.structs.replace(self, toolkit=cuda)
        return self


class Shape(msgspec.Struct, frozen=True):
    """All the containers (CUDA fatbins or HIP bundles) of a library that hold the same images."""

    images: tuple[Image, ...]
    count: int = 1
    place: Place = "linked"
    """``.nv_fatbin`` or ``.hip_fatbin``; ``__nv_relfatbin``; or data that the library loads itself."""
    kernels: bool = True
    """False for a link stub or a translation unit with no device code."""
    stand_ins: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    """The archs for which other containers hold these kernels' counterparts, to be picked by GPU."""
    embedded: bool | msgspec.UnsetType = msgspec.UNSET
    """True for a project's own kernels in its data, each of which it needs. Of other data, any will do."""

    @property
    def archs(self) -> frozenset[str]:
        return frozenset(image.arch for image in self.images)


class GpuLibrary(msgspec.Struct, frozen=True, cache_hash=True):
    """A native file that holds GPU code. The three lists are over its linked and embedded containers."""

    path: str
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    amdgpu: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    unread: tuple[str, ...] = ()
    """GPU code that is there but cannot be judged: ``lto``, ``sycl``, ``external``, an unknown kind."""
    bundled: bool | msgspec.UnsetType = msgspec.UNSET
    """True where a build knows that it copied this library in, and did not compile it."""
    lto_arch: str | msgspec.UnsetType = msgspec.UNSET
    """The oldest arch that its LTO IR can be linked for, where that is known."""
    part: str | msgspec.UnsetType = msgspec.UNSET
    """In a wheel that combines several builds, the build that it came of. The package loads one part."""
    driver_function: str | msgspec.UnsetType = msgspec.UNSET
    """The newest function that it imports from NVIDIA's driver. A file may have this, and no GPU code."""

    @property
    def holds_code(self) -> bool:
        """Whether it has GPU code, read or not. A file that only calls the driver has none."""
        return bool(self.shapes or self.unread)

    @property
    def listed_archs(self) -> tuple[str, ...]:
        """The three lists in one."""
        return (*self.sass, *self.ptx, *self.amdgpu)


def held_archs(libraries: Iterable[GpuLibrary]) -> set[str]:
    """The archs of all the containers that hold kernels, wherever they lie."""
    held: set[str] = set()
    for library in libraries:
        for shape in library.shapes:
            if shape.kernels:
                held |= shape.archs
    return held


def archs_in_every_mode(libraries: Iterable[GpuLibrary]) -> list[str]:
    """Each way to set the modes of the AMD processors for which these hold code that depends on a mode."""
    processors = {arch.partition(":")[0] for arch in held_archs(libraries) if ":" in arch}
    spellings = itertools.product(sorted(processors), *_AMD_MODES)
    return ["".join(parts) for parts in spellings]


def rocm_floor(images: Iterable[Image]) -> RocmFloor:
    """The floor of a container, given those of its images that run on a GPU. Any one of them will do."""
    return min(map(_floor_of_image, images), key=_order, default=RocmFloor())


def _floor_of_image(image: Image) -> RocmFloor:
    if "-generic" in image.arch:
        return _FOR_GENERIC_TARGETS
    return _FOR_VERSION_6 if image.code_object >= 6 else RocmFloor()


def _order(floor: RocmFloor) -> drivers.Version:
    return machine_facts.numbers(floor.release)


def highest_rocm_floor(floors: Iterable[RocmFloor]) -> RocmFloor:
    return max(floors, key=_order, default=RocmFloor())
