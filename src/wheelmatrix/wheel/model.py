"""What a wheel holds, as read from its bytes."""

import msgspec

from wheelmatrix.gpu import archs
from wheelmatrix.gpu.code import GpuLibrary


class NativeFile(msgspec.Struct, frozen=True):
    """A host ELF file, with or without GPU code."""

    path: str
    size: int
    machine: str
    """``x86_64``, ``aarch64``, or the ELF machine number."""
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    """The symbol versions that it needs, such as ``GLIBC_2.28``."""
    executable_stack: bool = False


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

    @property
    def archs(self) -> tuple[str, ...]:
        return archs.ordered(a for lib in self.libraries for a in (*lib.sass, *lib.ptx, *lib.amdgpu))
