"""``combine: toolkits``: making one wheel from the compiles of several jobs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.builder import cutting, finishing
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.inputs import outside, staleness
from wheelmatrix.builder.inputs.setups import Needs
from wheelmatrix.builder.job import Built
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.planning.cells import Cell, Combination
from wheelmatrix.release import evidence, records
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.vendors import archs
from wheelmatrix.verify import static_level
from wheelmatrix.verify.static_level import Part
from wheelmatrix.wheel import inventory, rewrite, union
from wheelmatrix.wheel.model import Inventory

_LABEL_OF_EVERYTHING = "all"
"""Names the index of a combined wheel that has no label of its own."""


def combine(
    combination: Combination, cells: Sequence[Cell], parts: Sequence[Built], build: BuildContext, log: JobLog
) -> None:
    """Put the one wheel of these cells in the wheelhouse. If any of them has no compile, none has a wheel."""
    built_cells = [cell for part in parts for cell in part.job.cells]
    lacking = [cell.id for cell in cells if cell not in built_cells]
    with build.failing(built_cells, log), build.wheelhouse.staging(combination.id) as staging:
        if lacking:
            cause = f"it is one wheel with {', '.join(lacking)}, which was not built"
            raise JobError("part-missing", cause, "mend that cell, or take it out of the matrix")
        parts = sorted(parts, key=lambda part: part.job.id)
        wheels = [_as_part(part, staging, build) for part in parts]
        joined = union.join(wheels, staging / "joined")
        label = rewrite.Output(combination.label, cells[0].settings.naming)
        (wheel,) = rewrite.rewrite(joined.wheel, [label], staging)
        before = [Part(each.name, each.wheel, joined.members[each.name]) for each in wheels]
        _admit(wheel, combination, cells, parts, before, build, log)


def _as_part(built: Built, staging: Path, build: BuildContext) -> union.Part:
    """A job's compile as a wheel of its own, which must pass the static level for what the job asked."""
    job = built.job
    wheel = cutting.whole(built, staging / job.id, build.setups.source(job).version)
    # The label and the size limit are those of the whole.
    unlabelled = replace(job.settings, naming="none", max_size=None)
    as_cell = replace(job.cells[0], variant=job.variant, settings=unlabelled)
    audit = static_level.audit(wheel, inventory.read(wheel), as_cell, built.result.compiled.own)
    finishing.raise_if_failed([audit])
    if audit.status != "passed":
        raise JobError("static-failed", f"{job.label} cannot be combined: {audit.reason}", "remove `combine`")

    preferred = job.settings.combine_prefer
    rank = preferred.index(job.toolkit.label) if job.toolkit.label in preferred else None
    return union.Part(job.label, wheel, rank)


def _admit(
    wheel: Path,
    combination: Combination,
    cells: Sequence[Cell],
    parts: Sequence[Built],
    before: Sequence[Part],
    build: BuildContext,
    log: JobLog,
) -> None:
    contents = inventory.read(wheel)
    own = {path for part in parts for path in part.result.compiled.own}
    files_by_toolkit = _libraries_by_toolkit(contents, parts, {each.label: each.kept for each in before})
    record = _describe(wheel, _with_parts(contents, files_by_toolkit), combination, cells, own)
    record = replace(record, parts=files_by_toolkit)
    results = [static_level.audit(wheel, contents, cells[0], own, before)]
    finishing.raise_if_failed(results)
    # Each part is imported with its own toolkit's runtime, which no other part's libraries can load with.
    imports = []
    for part in parts:
        imports += finishing.run_tests(wheel, contents, part.job.cells[0], build, log, record)
        finishing.raise_if_failed(imports)

    job_of = {cell.id: part.job for part in parts for cell in part.job.cells}
    observation = outside.joined(part.result.compiled.observation for part in parts)
    # If one part asked git, the whole depends on the repository.
    needs = Needs.of_earlier(max(part.result.compiled.checkout for part in parts))
    cuts = [staleness.Cut(cell, job_of[cell.id]) for cell in cells]
    notes = sorted({note for part in parts for note in part.result.compiled.notes})
    record = replace(
        record, notes=tuple(notes), provenance=staleness.provenance(cuts, build.setups, observation, needs)
    )
    build.wheelhouse.add(wheel, evidence.add(record, [*results, *imports]), observation)


def _describe(
    wheel: Path, contents: Inventory, combination: Combination, cells: Sequence[Cell], own: set[str]
) -> WheelRecord:
    """The record of the wheel. It is of no one toolkit, and what it holds is read from its bytes."""
    from_bytes = records.describe(wheel, contents, own=own)
    first = replace(cells[0], variant=replace(cells[0].variant, label=combination.label, arch_set=""))
    uses_only_rocm = all(cell.toolkit.kind == "rocm" for cell in cells)
    requested = archs.ordered(arch for cell in cells for arch in cell.archs)
    return replace(
        records.with_cell(from_bytes, first),
        cells=tuple(cell.id for cell in cells),
        label=combination.label or _LABEL_OF_EVERYTHING,
        toolkit="",
        requested=requested,
        needs_rocm=from_bytes.needs_rocm if uses_only_rocm else 0,
    )


def _with_parts(contents: Inventory, files_by_toolkit: Mapping[str, Sequence[str]]) -> Inventory:
    """Mark each GPU library that only one toolkit's build has. A GPU then needs only one part to run."""
    libraries = []
    for library in contents.libraries:
        toolkits = [toolkit for toolkit, files in files_by_toolkit.items() if library.path in files]
        libraries.append(replace(library, part=toolkits[0]) if len(toolkits) == 1 else library)
    return replace(contents, libraries=tuple(libraries))


def _libraries_by_toolkit(
    contents: Inventory, parts: Sequence[Built], members: Mapping[str, Collection[str]]
) -> dict[str, tuple[str, ...]]:
    native = {file.path for file in contents.native}
    by_toolkit: dict[str, set[str]] = defaultdict(set)
    for part in parts:
        by_toolkit[str(part.job.toolkit)] |= native.intersection(members[part.job.label])
    return {toolkit: tuple(sorted(paths)) for toolkit, paths in by_toolkit.items()}
