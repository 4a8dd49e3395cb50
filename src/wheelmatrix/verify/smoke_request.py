"""What a run of ``smoke`` asks for, and what that means for each wheel."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from wheelmatrix.engine.protocol import ContainerImage
from wheelmatrix.fit import package_indexes
from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.manifest import releases
from wheelmatrix.manifest.model import LEVELS, Level, Manifest, WheelRecord
from wheelmatrix.matrix import redaction
from wheelmatrix.matrix.cells import Cell, Plan
from wheelmatrix.verify import applicable_cells, command_inputs, interpreters, sibling_wheels
from wheelmatrix.verify.smoke_options import Options, declared_tests, package_folder, without_other_parts
from wheelmatrix.versions import PythonVersion
from wheelmatrix.wheel.model import Inventory


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to test, and how. No command ever comes from the manifest, which may be a stranger's."""

    only: Sequence[str] = ()
    """Globs of the files or cells to test; with none, all are."""
    levels: Sequence[Level] = LEVELS
    required: Sequence[Level] = ()
    """The levels that fail the run if they cannot run."""
    forgotten: Sequence[Level] = ()
    """The levels whose earlier results are dropped."""
    plan: Plan | None = None
    plan_is_named: bool = False
    """Whether the user chose the matrix. One that was merely found may well be another project's."""
    smoke: dict[str, Any] = field(default_factory=dict)
    """Fields of ``Smoke`` that replace the plan's."""
    python: PythonVersion | None = None
    cpu_level: str = ""
    """For wheels that were built by something else."""
    system_site: bool = False
    container: ContainerImage | None = None


class Subject(NamedTuple):
    """A wheel to test."""

    path: Path
    record: WheelRecord
    inventory: Inventory
    cells: Sequence[Cell]
    """Those of the request's matrix that are of the wheel's project."""


def options_for(subject: Subject, request: Request, release: Sequence[WheelRecord]) -> Options:
    """How to test one wheel of a release: as its cell says, and then as the request does."""
    record = subject.record
    python = request.python or interpreters.version_for(record.file, subject.inventory.requires_python)
    project = request.plan.file.parent if request.plan and subject.cells else Path.cwd()
    own_cell = next((cell for cell in subject.cells if cell.id == record.cell), None)
    if own_cell and request.plan:
        options = Options.for_cell(
            own_cell, project, python=python, declared=declared_tests(request.plan, own_cell)
        )
    else:
        options = _options_without_cell(subject, python, project)
    if record.parts:
        # The build has loaded each part's libraries. The wheel as a whole is for no one toolkit.
        smoke = without_other_parts(options.smoke, record, Toolkit("cpu"))
        options = replace(options, smoke=smoke, toolkit=None)

    options = replace(
        options,
        smoke=replace(options.smoke, **request.smoke),
        cpu_level=record.cpu_level,
        archs=record.requested,
        siblings=sibling_wheels.choose(record.file, record.label, python, release, subject.path.parent),
        container=request.container,
    )
    if request.system_site:
        return replace(options, sites=interpreters.site_folders(options))
    return options


def without_outdated_passes(manifest: Manifest, folder: Path, plan: Plan, *, is_named: bool) -> Manifest:
    """The manifest of a folder, without the passes whose test has changed in the matrix or in its files."""
    project = plan.file.parent
    cells_of_project: dict[str, list[Cell]] = {}
    wheels = []
    for record in manifest.wheels:
        if record.project not in cells_of_project:
            found = applicable_cells.find(plan, record, folder, manifest.plan, is_named=is_named)
            cells_of_project[record.project] = found
        cells = cells_of_project[record.project]
        if cells:
            own_cell = next((cell for cell in cells if cell.id == record.cell), None)
            smoke = own_cell.settings.smoke if own_cell else applicable_cells.shared_smoke(cells, record)
            declared = declared_tests(plan, own_cell) if own_cell else (smoke,)
            options = Options.for_cell(own_cell or cells[0], project, smoke=smoke, declared=declared)
            # A flag may give another level its command. But `run` is demanded because the matrix has one.
            demanded: dict[Level, str] = {"run": options.recorded(smoke.run)} if smoke.run else {}
            has_unknown_archs = not own_cell and options.expand(smoke.run) != smoke.run
            record = command_inputs.current(record, options, {} if has_unknown_archs else demanded)
        wheels.append(record)
    return replace(manifest, wheels=tuple(wheels))


def _options_without_cell(subject: Subject, python: PythonVersion, project: Path) -> Options:
    has_runtime_from_pip = any(
        requirement.startswith(("nvidia", "cuda-toolkit")) and "extra" not in requirement
        for requirement in subject.inventory.requires
    )
    secrets = {secret for cell in subject.cells for secret in redaction.secrets_of(cell.settings)}
    smoke = applicable_cells.shared_smoke(subject.cells, subject.record)
    declared = (smoke,) if subject.cells else ()
    package = package_folder(subject.cells[0], project) if subject.cells else None
    return Options(
        python=python,
        smoke=smoke,
        declared=declared,
        project=project,
        package=package,
        toolkit=releases.toolkit_of(subject.record),
        runtime_kernels=subject.record.kernels == "runtime",
        runtime="pip" if has_runtime_from_pip else "system",
        torch_index=package_indexes.torch_index(subject.record),
        runtime_index=package_indexes.runtime_index(subject.record),
        secrets=tuple(secrets),
    )
