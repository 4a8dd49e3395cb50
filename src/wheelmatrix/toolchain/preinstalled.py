"""Toolchains that are there already: ``system`` on this machine, and ``image`` in a container."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import probe
from wheelmatrix.toolchain.protocol import Compilers, Flags, Place, RunsIn, Toolchain
from wheelmatrix.util import store
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.process import Once
from wheelmatrix.vendors import libraries

# Installing or upgrading any package changes one of these. That covers the compilers' many parts,
# such as their headers and the assembler, which we could not list.
_PACKAGE_DATABASES = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm",
    "/usr/lib/sysimage/rpm",
    "/var/lib/pacman/local",
)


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


class SystemSource:
    runs_in: RunsIn = "machine"

    def __init__(self) -> None:
        self._once = Once()

    def pin(self, cell: Target, project: Project) -> None:
        """A lock file cannot pin what a machine has installed."""

    def check(self, cell: Target, project: Project, place: Place) -> None:
        self.provide(cell, project, place)

    def provide(self, cell: Target, project: Project, place: Place) -> Toolchain:
        compilers = self._compilers(cell)
        return PreinstalledToolchain(
            source="system",
            identity=_identity(compilers),
            compilers=compilers,
            policy=cell.options.policy,
        )

    def has(self, cell: Target) -> bool:
        """Whether this machine has the cell's version of its toolkit, with the libraries that it needs."""
        try:
            compilers = self._compilers(cell)
        except UnavailableError:
            return False
        for_torch = libraries.select(cell.toolkit.kind, toolchain_rules.torch_libraries(cell))
        return all(library.header in compilers.headers for library in for_torch.values())

    def _compilers(self, cell: Target) -> Compilers:
        compilers = self._once(cell.toolkit, lambda: probe.on_this_machine(cell.toolkit))
        _check_libraries(cell, compilers, "this machine")
        return compilers


def _identity(compilers: Compilers) -> str:
    programs = (compilers.cc, compilers.cxx, compilers.device, compilers.clang)
    stamps = []
    for name in (*programs, *_PACKAGE_DATABASES):
        if name and Path(name).exists():
            status = Path(name).stat()
            stamps.append((status.st_size, status.st_mtime_ns))
    return store.digest(compilers, stamps)


def _check_libraries(cell: Target, compilers: Compilers, where: str) -> None:
    """Raise ``UnavailableError`` if a library that the cell asks for is not installed with the compilers."""
    if cell.options.before_all or cell.options.before_build:
        return  # A hook may install them.
    wanted = libraries.select(cell.toolkit.kind, cell.options.libraries)
    missing = [name for name, library in wanted.items() if library.header not in compilers.headers]
    if missing:
        raise UnavailableError(
            f"needs {', '.join(missing)} of {cell.toolkit.title}, and {where} lacks the headers",
            "install them there, or take them out of `libraries:`",
        )


class ImageSource:
    runs_in: RunsIn = "image"

    def __init__(self) -> None:
        self._once = Once()

    def pin(self, cell: Target, project: Project) -> None:
        """The image's digest pins its compilers, and the engine pins that."""

    def check(self, cell: Target, project: Project, place: Place) -> None:
        self.provide(cell, project, place)

    def provide(self, cell: Target, project: Project, place: Place) -> Toolchain:
        if not place.image:
            raise UnavailableError("`toolchain: image` needs docker or podman")
        name = cell.options.image or place.image.partition("@")[0]
        key = (place.image, cell.toolkit)
        compilers = self._once(key, lambda: probe.in_image(place.run_in_image, cell.toolkit, name))
        _check_libraries(cell, compilers, f"the image {name}")
        return PreinstalledToolchain(
            source="image",
            identity=place.image,
            compilers=compilers,
            policy=cell.options.policy,
        )
