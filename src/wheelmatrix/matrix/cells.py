"""The plan: the wheels to make, and the compiles that make them."""

from pathlib import Path

import msgspec

from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.matrix.settings import CpuLevel, Settings


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    """Variant x Python x platform: one wheel."""

    id: str
    label: str
    python: str
    """``3.10`` or ``3.14t``."""
    platform: str
    toolkit: Toolkit
    torch: str = ""
    """As asked for: ``2.9`` or ``2.9.1``."""
    feature: str = ""
    cpu_level: CpuLevel = "v1"
    arch_set: str = ""
    archs: tuple[str, ...] = ()
    settings: Settings
    job: str


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """One compile, serving cells that differ only in arch set."""

    id: str
    """Safe as a file name."""
    family: str
    """Shared by the jobs that differ only in Python, and so share compiled objects."""
    archs: tuple[str, ...]
    cells: tuple[Cell, ...]
    reason: str = ""
    """Why these cells do not share a job with their siblings."""

    @property
    def first(self) -> Cell:
        """A cell that stands for all, in everything but archs and label."""
        return self.cells[0]


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    file: Path
    digest: str
    """Of the cells, their settings and ``supports``; the same on every machine and for every spelling."""
    cells: tuple[Cell, ...]
    jobs: tuple[Job, ...]
    supports: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
