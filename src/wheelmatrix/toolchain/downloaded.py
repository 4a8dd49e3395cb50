"""``toolchain: conda`` and ``toolchain: pip``: compilers that are downloaded into the cache."""

import contextlib
from pathlib import Path

import msgspec

from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import conda, gcc, kits, probe, tools
from wheelmatrix.toolchain import prefix as prefixes
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.prefix import Addition, Contents, PrefixToolchain
from wheelmatrix.toolchain.protocol import Compilers, Place, RunsIn, Toolchain
from wheelmatrix.util import store
from wheelmatrix.util.process import Once
from wheelmatrix.vendors import libraries
from wheelmatrix.version import __version__


class _Exact(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that goes into a prefix, pinned."""

    packages: tuple[conda.Package, ...]
    old_runtime: tuple[conda.Package, ...]
    additions: tuple[Addition, ...]
    contents: Contents


def _compiler_identity(exact: _Exact) -> str:
    """Leaves out CUDA's optional libraries, so that adding a missing one does not compile all files again."""
    optional = libraries.optional_conda_packages()
    packages = [package for package in exact.packages if package.parts[0] not in optional]
    additions = [addition.digest for addition in exact.additions]
    return store.digest(packages, exact.old_runtime, additions, __version__)


class DownloadSource:
    """conda-forge's gcc, with a cell's toolkit from conda-forge or from its vendor's wheels."""

    runs_in: RunsIn = "anywhere"

    def __init__(self, name: str, pins: Pins) -> None:
        self._name = name
        self._pins = pins
        self._once = Once()

    def pin(self, cell: Target, project: Project) -> None:
        if self._exact(cell, project).contents.has_stub_runtime:
            with contextlib.suppress(conda.NoSolutionError):  # The stubs can stand in for it.
                tools.hip_runtime(cell.toolkit, self._pins)

    def check(self, cell: Target, project: Project, place: Place) -> None:
        self._exact(cell, project)

    def provide(self, cell: Target, project: Project, place: Place) -> Toolchain:
        exact = self._exact(cell, project)
        digests = tuple(addition.digest for addition in exact.additions)
        prefix, compilers = self._once((exact.packages, digests), lambda: self._install(cell, exact))

        packages = [str(package) for package in exact.packages]
        for addition in exact.additions:
            packages += addition.packages
        return PrefixToolchain(
            source=self._name,
            prefix=prefix,
            compiler_identity=_compiler_identity(exact),
            kit=kits.of(cell.toolkit),
            compilers=compilers,
            packages=tuple(packages),
            policy=gcc.glibc(cell).replace(".", "_"),
            platform=cell.platform,
            is_cross=self._pins.is_cross(cell.platform),
            has_stub_runtime=exact.contents.has_stub_runtime,
            runtime_folders=tuple(prefix / folder for folder in exact.contents.runtime_folders),
            library_roots=self._library_roots(cell, exact.contents),
        )

    def _library_roots(self, cell: Target, contents: Contents) -> tuple[str, ...]:
        roots = []
        if cell.options.libraries or toolchain_rules.torch_libraries(cell):
            roots.append(contents.toolkit_folder)
        if cell.options.conda:
            roots.append("")
        return tuple(dict.fromkeys(roots))

    def _exact(self, cell: Target, project: Project) -> _Exact:
        pins = self._pins
        is_cross = pins.is_cross(cell.platform)
        kit = kits.of(cell.toolkit)
        choose_contents = kit.from_wheels if self._name == "pip" else kit.from_conda
        contents = choose_contents(cell, project, pins)
        additions = list(contents.additions)
        additions += map(prefixes.script_addition, kit.cmake_scripts)
        if is_cross:
            additions.append(prefixes.cross_addition())
        return _Exact(
            packages=pins.conda([*gcc.specs(cell, is_cross=is_cross), *contents.specs], pins.machine),
            old_runtime=pins.conda(gcc.OLD_CROSS_RUNTIME if is_cross else gcc.OLD_RUNTIME, pins.machine),
            additions=tuple(additions),
            contents=contents,
        )

    def _install(self, cell: Target, exact: _Exact) -> tuple[Path, Compilers]:
        offline = self._pins.offline

        def adapt(prefix: Path) -> None:
            old_runtime = conda.install("old-runtime", exact.old_runtime, offline=offline)
            gcc.adapt(prefix, cell.platform, old_runtime)
            for addition in exact.additions:
                addition.install(prefix)

        inputs = (*exact.old_runtime, *(addition.digest for addition in exact.additions))
        prefix = conda.install(str(cell.toolkit), exact.packages, adapt, inputs, offline=offline)
        toolkit_root = prefix / exact.contents.toolkit_folder
        return prefix, probe.in_prefix(prefix, cell.toolkit, gcc.triple(cell.platform), toolkit_root)
