"""A toolchain that was there already, on this machine or in an image."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import libraries
from wheelmatrix.matrix.cells import Target
from wheelmatrix.toolchain.protocol import Compilers, Flags


class PreinstalledToolchain(msgspec.Struct, frozen=True, kw_only=True):
    """It lies where its compilers expect, so a build needs nothing mounted and nothing set."""

    source: str
    identity: str
    compilers: Compilers
    policy: str

    @property
    def compiler_identity(self) -> str:
        return self.identity

    @property
    def packages(self) -> tuple[str, ...]:
        return ()

    @property
    def has_stub_runtime(self) -> bool:
        return False

    @property
    def runtime_folders(self) -> tuple[Path, ...]:
        return ()

    @property
    def mounts(self) -> Mapping[str, Path]:
        return {}

    @property
    def has_sysroot(self) -> bool:
        return False

    def seen(self, path: str, home: str) -> str:
        return path

    def programs(self, home: str) -> dict[str, str]:
        return {}

    def flags(self, home: str) -> Flags:
        # clang looks for gcc's headers in /usr. A manylinux image keeps its newer gcc in /opt/rh.
        gcc_root, is_found, _ = self.compilers.gcc_folder.partition("/lib/gcc/")
        if is_found and gcc_root not in ("", "/usr"):
            return Flags(hip=(f"--gcc-toolchain={gcc_root}",))
        return Flags()

    def variables(self, home: str) -> dict[str, str]:
        return {}

    def cmake_files(self, home: str) -> list[str]:
        return []

    def program_path(self, home: str) -> list[str]:
        return []

    def library_path(self, home: str) -> list[str]:
        return []


def check_libraries(cell: Target, compilers: Compilers, where: str) -> None:
    """Raise ``UnavailableError`` if a library that the cell asks for is not installed with the compilers."""
    if cell.settings.before_all or cell.settings.before_build:
        return  # A hook may install them.
    wanted = libraries.select(cell.toolkit.kind, cell.settings.libraries)
    missing = [name for name, library in wanted.items() if library.header not in compilers.headers]
    if missing:
        raise UnavailableError(
            f"needs {', '.join(missing)} of {cell.toolkit.title}, and {where} lacks the headers",
            "install them there, or take them out of `libraries:`",
        )
