"""The plan: the wheels to make, and the compiles that make them."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from wheelmatrix.config.settings import CpuLevel, Settings
from wheelmatrix.planning import shown_gpus
from wheelmatrix.util.versions import Platform, PythonVersion
from wheelmatrix.vendors.archs import ordered
from wheelmatrix.vendors.toolkit import Toolkit


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    """What sets a wheel apart from the others for the same Python and platform."""

    label: str
    toolkit: Toolkit
    torch: str = ""
    """As asked for: ``2.9``, ``2.9.1`` or ``2.10.0.dev20251101``."""
    torch_build: str = ""
    """The ``cu128`` of ``2.9.1+cu128``. If it is empty, the toolkit decides."""
    later_torches: tuple[str, ...] = ()
    """With ``torch-abi: stable``: the other versions that the wheel is tested with."""
    feature: str = ""
    cpu_level: CpuLevel = "v1"
    arch_set: str = ""
    archs: tuple[str, ...] = ()
    index_folder: str = ""
    """The folder of its index, where the label does not name it."""

    def without_archs(self) -> "Variant":
        """What the variants that can share a compile have in common."""
        return msgspec.structs.replace(
            self, label="", arch_set="", archs=(), index_folder="", later_torches=()
        )


class Combination(msgspec.Struct, frozen=True, kw_only=True):
    """The one wheel that the cells of several toolkits become."""

    id: str
    label: str
    """What its cells' labels have in common. It may be empty."""


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """What cells and jobs have in common: a variant, for one Python on one platform."""

    id: str
    """Safe as a file name."""
    variant: Variant
    python_version: PythonVersion
    platform: Platform
    """Where the wheel will run. ``versions.build_machine`` is where it is built."""
    settings: Settings
    combination: Combination | None = None

    @property
    def python(self) -> str:
        """The Python as the matrix, the manifest and the public interface write it."""
        return str(self.python_version)

    @property
    def label(self) -> str:
        return self.variant.label

    @property
    def toolkit(self) -> Toolkit:
        return self.variant.toolkit

    @property
    def torch(self) -> str:
        return self.variant.torch

    @property
    def feature(self) -> str:
        return self.variant.feature

    @property
    def cpu_level(self) -> CpuLevel:
        return self.variant.cpu_level

    @property
    def arch_set(self) -> str:
        return self.variant.arch_set

    @property
    def archs(self) -> tuple[str, ...]:
        return self.variant.archs

    @property
    def index_folder(self) -> str:
        return self.variant.index_folder


class Cell(Target, frozen=True, kw_only=True):
    """One wheel, or one part of a combined wheel."""

    job: str
    """The id of the job that compiles it."""

    def for_each_torch(self) -> list["Cell"]:
        """This cell, and then this cell with each of its later torches."""
        cells = [self]
        for version in self.variant.later_torches:
            variant = msgspec.structs.replace(self.variant, torch=version, later_torches=())
            cells.append(msgspec.structs.replace(self, variant=variant))
        return cells


class Job(Target, frozen=True, kw_only=True):
    """One compile, for cells that differ only in arch set. Its variant has the archs of them all."""

    family: str
    """Shared by the jobs that differ only in Python, and so share compiled objects."""
    cells: tuple[Cell, ...]
    reason: str = ""
    """Why these cells do not share a job with their siblings."""
    disputed_questions: frozenset[str] = frozenset()
    """The questions about the GPU that its planned cells answer differently. See ``shown_gpus``."""

    @property
    def gpus(self) -> tuple[str, ...]:
        """The GPUs that its build is shown. Any cell's will do, until it asks a disputed question."""
        return shown_gpus.for_archs(self.archs if self.combination else self.cells[0].archs)

    def would_answer(self, answers: Mapping[str, str]) -> bool:
        """Whether all of its cells would give a build these answers."""
        is_agreed = self.disputed_questions.isdisjoint(answers)
        return is_agreed and answers.items() <= shown_gpus.answers(self.gpus).items()

    def for_each_arch_set(self) -> list["Job"]:
        """The compiles that take its place if it asks a disputed question."""
        arch_lists = dict.fromkeys(cell.archs for cell in self.cells)
        return [self.narrowed([cell for cell in self.cells if cell.archs == archs]) for archs in arch_lists]

    def compile_of(self, cell: Cell, questions: Collection[str]) -> "Job":
        """The compile that a cell is cut from, if the build asks these questions."""
        return self if self.disputed_questions.isdisjoint(questions) else self.narrowed([cell])

    def with_cells(self, cells: Sequence[Cell]) -> "Job":
        """The same compile, for only some of its cells."""
        return msgspec.structs.replace(self, cells=tuple(cells))

    def narrowed(self, cells: Sequence[Cell]) -> "Job":
        """A compile of only the archs that some of its cells need.

        Their slices stay safe: the image that a GPU prefers among all archs, it prefers among fewer.
        """
        archs = ordered(arch for cell in cells for arch in cell.archs)
        variant = msgspec.structs.replace(self.variant, archs=archs)
        # Several arch sets keep the disputes of the whole plan, so that they are divided as in a whole build.
        is_one_set = all(cell.archs == archs for cell in cells)
        disputed = frozenset() if is_one_set else self.disputed_questions
        return msgspec.structs.replace(self, variant=variant, cells=tuple(cells), disputed_questions=disputed)


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """A matrix file, expanded and checked."""

    file: Path
    digest: str
    """Of the cells, their settings and ``supports``; the same on every machine and for every spelling."""
    cells: tuple[Cell, ...]
    jobs: tuple[Job, ...]
    supports: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def cells_of_wheel(self, cell: Cell) -> tuple[Cell, ...]:
        """The cells that make one wheel with this one, itself included."""
        if cell.combination is None:
            return (cell,)
        return tuple(other for other in self.cells if other.combination == cell.combination)
