"""``toolchain: system``: the compilers that are installed on this machine."""

from pathlib import Path

from wheelmatrix.cache import store
from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import libraries
from wheelmatrix.matrix import toolchain_rules
from wheelmatrix.matrix.cells import Target
from wheelmatrix.process import Once
from wheelmatrix.project.reader import Project
from wheelmatrix.toolchain import probe
from wheelmatrix.toolchain.compiler_sources.preinstalled import PreinstalledToolchain, check_libraries
from wheelmatrix.toolchain.protocol import Compilers, Place, RunsIn, Toolchain

# Installing or upgrading any package changes one of these. That covers the compilers' many parts,
# such as their headers and the assembler, which we could not list.
_PACKAGE_DATABASES = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm",
    "/usr/lib/sysimage/rpm",
    "/var/lib/pacman/local",
)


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
            policy=cell.settings.manylinux,
        )

    def has(self, cell: Target) -> bool:
        """Whether this machine has the cell's version of its toolkit, with the libraries that it needs."""
        try:
            compilers = self._compilers(cell)
        except UnavailableError:
            return False
        for_torch = libraries.select("rocm", toolchain_rules.torch_libraries(cell))
        return all(library.header in compilers.headers for library in for_torch.values())

    def _compilers(self, cell: Target) -> Compilers:
        compilers = self._once(cell.toolkit, lambda: probe.on_this_machine(cell.toolkit))
        check_libraries(cell, compilers, "this machine")
        return compilers


def _identity(compilers: Compilers) -> str:
    programs = (compilers.cc, compilers.cxx, compilers.device, compilers.clang)
    stamps = []
    for name in (*programs, *_PACKAGE_DATABASES):
        if name and Path(name).exists():
            status = Path(name).stat()
            stamps.append((status.st_size, status.st_mtime_ns))
    return store.digest(compilers, stamps)
