"""The GPU code in a library, reduced to what decides where it runs."""

from typing import Literal

import msgspec

Verdict = Literal["native", "jit", "partial", "no", "unknown"]


class Image(msgspec.Struct, frozen=True, omit_defaults=True):
    """One piece of device code in a container."""

    arch: str
    isa: str = ""
    """For PTX, its ISA version, such as ``8.7``."""
    toolkit: str = ""
    """For machine code, the CUDA version that made it, where that is known."""
    compression: Literal["", "lz4", "zstd", "zlib"] = ""


class Shape(msgspec.Struct, frozen=True):
    """All the containers (CUDA fatbins or HIP bundles) of a library that hold the same images."""

    images: tuple[Image, ...]
    count: int = 1
    place: Literal["linked", "relocatable", "data"] = "linked"
    """``.nv_fatbin`` or ``.hip_fatbin``; ``__nv_relfatbin``; or data that the library loads itself."""
    kernels: bool = True
    """False for a link stub or a translation unit with no device code."""


class GpuLibrary(msgspec.Struct, frozen=True, cache_hash=True):
    """A native file that holds GPU code. The three lists are the union over its linked containers."""

    path: str
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    amdgpu: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    unread: tuple[str, ...] = ()
    """GPU code that is there but cannot be judged: ``lto``, ``sycl``, ``external``, an unknown kind."""
    bundled: bool | msgspec.UnsetType = msgspec.UNSET
    """True where a build knows that it copied this library in, and did not compile it."""
