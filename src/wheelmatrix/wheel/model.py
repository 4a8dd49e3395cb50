"""What a wheel holds, as read from its bytes."""

import re
from collections.abc import Iterable

import msgspec

from wheelmatrix.binary.dynamic import Symbols
from wheelmatrix.vendors import archs
from wheelmatrix.vendors.code import GpuLibrary

_DATA_FOLDER = re.compile(r"^[^/]+\.data/")


class NativeFile(msgspec.Struct, frozen=True):
    """An ELF file for the host, or a Windows DLL, with or without GPU code."""

    path: str
    size: int
    machine: str
    """``x86_64``, ``aarch64``, ``win_amd64``, or the ELF machine number."""
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    """The symbol versions that it needs, such as ``GLIBC_2.28``."""
    executable_stack: bool = False
    legacy_rpath: bool = False
    """Whether ``rpaths`` is an RPATH, which comes before ``LD_LIBRARY_PATH``, rather than a RUNPATH."""
    symbols: Symbols | None = None
    """Read only on request."""


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    """What the warnings about a wheel's contents ask of one binary file."""

    path: str
    gpu_bytes: int = 0
    debug_bytes: int = 0
    """The host's debug information. That of kernels counts as GPU code."""
    checksum: int = 0
    """Of its code and data, which renaming and patchelf leave alone; 0 for a file without code."""
    is_unoptimised: bool = False
    """Whether it holds kernels that were compiled without optimisation."""
    exported_kernels: tuple[str, ...] = ()
    """The mangled names of the kernels that it exports as weak symbols."""
    exported_runtimes: tuple[str, ...] = ()
    """The runtimes, such as ``CUDA``, of which it exports an entry point."""
    needs_gil: bool = False
    """Whether it makes a module in the old, single-phase way, and never says that it is free-threaded."""


class SkippedFile(msgspec.Struct, frozen=True):
    """A file that may hold GPU code, and is of a format that cannot be read."""

    path: str
    kind: str
    """A key of ``inventory.SKIPPED_KINDS``."""


class Inventory(msgspec.Struct, frozen=True):
    """A wheel, or a lone library, for which the packaging fields are empty."""

    file: str
    size: int
    name: str = ""
    version: str = ""
    """From METADATA, like ``name``."""
    dist_info: str = ""
    tags: tuple[str, ...] = ()
    """From the WHEEL file, one per combination: ``cp312-cp312-manylinux_2_28_x86_64``."""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    modules: tuple[str, ...] = ()
    """The importable top-level names."""
    native: tuple[NativeFile, ...] = ()
    libraries: tuple[GpuLibrary, ...] = ()
    arch_bytes: dict[str, int] = {}
    """The stored bytes of device code per arch."""
    skipped: tuple[SkippedFile, ...] = ()
    kernel_sources: tuple[str, ...] = ()
    """The files of CUDA or HIP source that it may compile at run time."""
    variants: dict[str, dict[str, dict[str, list[str]]]] = {}
    """For a wheel variant: its label, with the properties that it claims."""
    traits: tuple[Traits, ...] = ()
    """Read only on request."""

    @property
    def is_for_windows(self) -> bool:
        """Whether it is a wheel with a tag for Windows."""
        return any(tag.rpartition("-")[2].startswith("win") for tag in self.tags)

    def libraries_among(self, members: Iterable[str]) -> set[str]:
        """The paths of the GPU libraries that were these members, before a label renamed ``NAME.data``."""
        wanted = {_DATA_FOLDER.sub(".data/", member) for member in members}
        paths = (library.path for library in self.libraries)
        return {path for path in paths if _DATA_FOLDER.sub(".data/", path) in wanted}

    @property
    def archs(self) -> tuple[str, ...]:
        return archs.ordered(arch for library in self.libraries for arch in library.listed_archs)
