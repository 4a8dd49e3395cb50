"""Choosing the source of a cell's compilers. This is the builder's one way to a toolchain."""

import os

from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import pythons
from wheelmatrix.toolchain.downloaded import DownloadSource
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.preinstalled import ImageSource, SystemSource
from wheelmatrix.toolchain.protocol import Place, RunsIn, Source, Toolchain
from wheelmatrix.util import versions
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import Platform


class Toolchains:
    """The toolchains of one run. Threads may share it."""

    def __init__(self, pins: Pins, *, engine: str | None = None, use_machine: bool = True) -> None:
        """``engine`` is the command line's, which overrides the matrix's.

        Without ``use_machine``, `toolchain: auto` never takes the compilers that are installed here.
        A lock file is written that way, so that it also serves the machines that have none.
        """
        self._pins = pins
        self._engine = engine
        self._use_machine = use_machine
        self._system = SystemSource()
        self._sources: dict[str, Source] = {
            "conda": DownloadSource("conda", pins),
            "pip": DownloadSource("pip", pins),
            "image": ImageSource(),
            "system": self._system,
        }

    def runs_in(self, cell: Target) -> RunsIn:
        """Where the cell's compilers can run, which decides the engines that it may use."""
        runs_in = self._source(cell).runs_in
        if runs_in == "anywhere" and self._pins.is_cross(cell.platform):
            return "machine"  # A cross build needs this machine's qemu.
        return runs_in

    def check_platform(self, cell: Target) -> None:
        """Raise ``UnavailableError`` unless this machine can build for the cell's platform."""
        if cell.platform == versions.build_machine():
            return
        needs = f"needs an {cell.platform} machine, and this one is {os.uname().machine}"
        elsewhere = "build it on one, with --only or --shard"
        if versions.build_machine() != Platform.X86_64:
            raise UnavailableError(needs, elsewhere)
        if self._source(cell).runs_in != "anywhere":
            raise UnavailableError(needs, f"{elsewhere}, or cross-compile with `toolchain: conda` or `pip`")
        if self._needs_container(cell):
            raise UnavailableError(needs, f"{elsewhere}, or cross-compile with the local engine")
        pythons.qemu(cell.platform)

    def pin(self, cell: Target, project: Project) -> None:
        """Choose the exact version of every part, for the lock file."""
        self._source(cell).pin(cell, project)

    def check(self, cell: Target, project: Project, place: Place) -> None:
        """Raise ``UnavailableError`` if it is plain, without a large download, that ``get`` would."""
        self._source(cell).check(cell, project, place)

    def get(self, cell: Target, project: Project, place: Place) -> Toolchain:
        """The cell's toolchain, which is installed into the cache if need be."""
        return self._source(cell).provide(cell, project, place)

    def _source(self, cell: Target) -> Source:
        if cell.options.toolchain == "auto" and self._prefers_machine(cell) and self._system.has(cell):
            return self._system
        return self._sources[toolchain_rules.on_plain_machine(cell, self._engine)]

    def _prefers_machine(self, cell: Target) -> bool:
        is_native = not self._pins.is_cross(cell.platform)
        return self._use_machine and is_native and not self._needs_container(cell)

    def _needs_container(self, cell: Target) -> bool:
        engine = self._engine or cell.run.engine
        return engine in ("docker", "podman") or bool(cell.options.image)
