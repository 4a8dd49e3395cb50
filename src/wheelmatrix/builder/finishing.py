"""The second half of a job: cutting each cell's wheel from the compile, and testing it."""

import io
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.advice import diagnosis, rules
from wheelmatrix.builder import cutting, dependencies, slots, verifying
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.inputs import staleness
from wheelmatrix.builder.inputs.setups import Needs
from wheelmatrix.builder.job import Built
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.compat import variants
from wheelmatrix.planning.cells import Cell
from wheelmatrix.release import evidence, records
from wheelmatrix.release.model import Evidence, WheelRecord
from wheelmatrix.toolchain import requirements
from wheelmatrix.util import process
from wheelmatrix.verify import smoke_options, smoke_run, static_level
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.model import Inventory


def finish(built: Built, build: BuildContext, log: JobLog) -> None:
    """Put each cell's wheel in the wheelhouse, or record why it failed."""
    job = built.job

    def admit(cell: Cell, wheel: Path) -> None:
        with build.failing([cell], log):
            _admit(wheel, cell, built, build, log)

    with build.failing(job.cells, log), build.wheelhouse.staging(job.id) as staging:
        wheels = cutting.slices(built, staging, build.setups.source(job).version)
        with process.ThreadPool(slots.capacity()) as pool:
            list(pool.map(admit, job.cells, wheels))


def share(record: WheelRecord, cell: Cell, build: BuildContext, log: JobLog) -> None:
    """Test a wheel of the wheelhouse on one more cell's Python. If it passes, it serves that cell too."""
    house = build.wheelhouse
    wheel = house.folder / record.file
    log.note(f"{record.file} serves {cell.id}")
    with build.failing([cell], log):
        results = run_tests(wheel, inventory.read(wheel), cell, build, log, record)
        # pip would install it on this Python whatever we say, so a failure stays on its record.
        house.amend(record.file, lambda now: evidence.add_rebuilt(now, results))
        raise_if_failed(results)
        house.amend(record.file, lambda now: replace(now, cells=(*now.cells, cell.id)))


def run_tests(
    wheel: Path, contents: Inventory, cell: Cell, build: BuildContext, log: JobLog, record: WheelRecord
) -> list[Evidence]:
    """Import a wheel and run ``smoke.run`` as one of its cells would, with each of its torches."""
    house = build.wheelhouse
    siblings = smoke_run.sibling_wheels(
        wheel.name, cell.label, cell.python_version, house.wheels(), house.folder
    )
    setup = build.setups.get(cell)
    declared = smoke_options.declared_tests(house.plan, cell)
    results = []
    for each in cell.for_each_torch():
        with_its_torch = replace(setup, torch=requirements.for_torch(each, setup.pins))
        found = verifying.tested(wheel, contents, each, with_its_torch, log, record, siblings, declared)
        for result in found:
            if result.level in ("import", "run") and cell.settings.torch_abi == "stable":
                result = replace(result, torch=each.torch)
            is_of_this_part = result.level == "import" or (result.level == "run" and len(declared) > 1)
            if record.parts and is_of_this_part:
                result = replace(result, part=str(cell.toolkit))
            results.append(result)
    return results


def raise_if_failed(results: Sequence[Evidence]) -> None:
    for result in results:
        if result.status == "failed":
            error = _diagnosed(result)
            error.evidence = (result,)
            raise error


def _admit(wheel: Path, cell: Cell, built: Built, build: BuildContext, log: JobLog) -> None:
    """Let a wheel into the wheelhouse, unless it fails a test."""
    compiled = built.result.compiled
    if cell.settings.naming == "variant":
        wheel = variants.add_metadata(wheel, cell.variant, compiled.own)
    contents = inventory.read(wheel)
    results = [static_level.audit(wheel, contents, cell, compiled.own)]
    raise_if_failed(results)
    record = records.describe(wheel, contents, cell, compiled.own)
    results += run_tests(wheel, contents, cell, build, log, record)
    raise_if_failed(results)

    notes = compiled.notes
    warning = dependencies.torch_warning(contents.requires, cell)
    if warning:
        notes = (*notes, f"warning: {warning}")
        if not cell.torch:  # For a torch that the matrix names, the plan has said it.
            build.progress.note(f"warning: {cell.id}: {warning}")
    cuts = [staleness.Cut(cell, built.job)]
    provenance = staleness.provenance(
        cuts, build.setups, compiled.observation, Needs.of_earlier(compiled.checkout)
    )
    record = replace(record, notes=notes, provenance=provenance)
    build.wheelhouse.add(wheel, evidence.add(record, results), compiled.observation)


def _diagnosed(failed: Evidence) -> JobError:
    """The error for a failed level. An import's own message often has a known cause."""
    with_torch = f" with torch {failed.torch}" if failed.torch else ""
    cause = f"the {failed.level} level failed{with_torch}: {failed.reason}"
    if failed.level == "import":
        for finding in diagnosis.diagnose(io.BytesIO(failed.reason.encode()), in_matrix=True):
            if finding.kind != rules.UNKNOWN:
                return JobError(finding.kind, cause, finding.fix)
    fix = "correct the code, or the test that `smoke.run` names" if failed.level == "run" else ""
    return JobError(f"{failed.level}-failed", cause, fix)
