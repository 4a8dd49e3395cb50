"""What an earlier build left in the wheelhouse: which wheels stay, which go, and why a job runs again."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix.builder import results, sharing, verifying
from wheelmatrix.builder.inputs import changes, outside, staleness
from wheelmatrix.builder.inputs.setups import Needs, Setups
from wheelmatrix.builder.inputs.staleness import Cut
from wheelmatrix.builder.wheelhouse import EarlierWheel, Wheelhouse
from wheelmatrix.planning.cells import Cell, Job, Plan
from wheelmatrix.release.model import Provenance, WheelRecord
from wheelmatrix.util.errors import WheelmatrixError


class Sorted(msgspec.Struct):
    """The earlier wheels that are not to be removed."""

    current: list[WheelRecord] = []
    of_others: list[WheelRecord] = []
    """Those of another package or matrix, which this build cannot judge."""


class EarlierBuild:
    """Judges the wheels that were in a wheelhouse when this build opened it."""

    def __init__(self, plan: Plan, jobs: Sequence[Job], setups: Setups, wheelhouse: Wheelhouse) -> None:
        """``jobs`` are those that this build may run."""
        self._plan = plan
        self._setups = setups
        self._wheelhouse = wheelhouse
        self._cells = {cell.id: cell for cell in plan.cells}
        self._planned_jobs = {job.id: job for job in plan.jobs}
        self._chosen_jobs = {cell.id: job for job in jobs for cell in job.cells}

    def sort(self) -> Sorted:
        """Find the wheels to keep. The rest are stale."""
        found = Sorted()
        for wheel in self._wheelhouse.earlier:
            if self._is_current(wheel):
                found.current.append(self._brought_up_to_date(wheel))
            elif not self._is_ours(wheel):
                found.of_others.append(wheel.record)
        return found

    def reason_for(self, job: Job) -> str:
        """Why a job runs, as in ``rebuilding: src/k.cu changed``."""
        earlier = self._earlier_compile(job)
        if earlier is None:
            failed = self._wheelhouse.failed_earlier
            if any(cell.id in failed for cell in job.cells):
                return "rebuilding: it failed last time"
            return "building: it has no wheel yet"

        wheel, made, job_key = earlier
        setup = self._setups.get(job, Needs.of_earlier(made.checkout))
        result = results.describe(job_key)
        observation = result.compiled.observation if result else wheel.observation
        if observation:
            job = job.compile_of(self._cells.get(wheel.record.cell, job.cells[0]), observation.gpu_answers)
        phrases = outside.changes(observation, job, setup.pins) if observation else []
        if result:
            phrases = changes.between(result.inputs, staleness.of_job(job, setup), setup.source) + phrases
        elif not phrases:
            changed = "the source" if made.source != setup.source.release else "an input"
            return f"rebuilding: {changed} changed, or a wheel is missing"
        if phrases:
            return f"rebuilding: {changes.summary(phrases)}"
        return "packaging again: a wheel is missing or out of date, and its job is not"

    def _is_current(self, wheel: EarlierWheel) -> bool:
        cell = self._cells.get(wheel.record.cell)
        made = wheel.record.provenance
        if cell is None or made is None or not self._wheelhouse.is_intact(wheel.record):
            return False
        observation = _observation(wheel, made)
        cells = self._plan.cells_of_wheel(cell)
        try:
            if cell.id not in self._chosen_jobs:
                return staleness.is_of_this_release(made, cells, self._setups, observation)
            # With --only, a job has fewer archs than planned. A wheel of either will do.
            as_planned = [Cut(each, self._planned_jobs[each.job]) for each in cells]
            as_chosen = [Cut(each, self._chosen_jobs[each.id]) for each in cells]
            return any(
                staleness.is_current(made, cuts, self._setups, observation)
                for cuts in (as_planned, as_chosen)
            )
        except WheelmatrixError:  # The source of a cell that is not being built may be out of reach.
            return False

    def _brought_up_to_date(self, wheel: EarlierWheel) -> WheelRecord:
        """A current wheel's record, with only the cells that need no more work."""
        built_for = self._cells[wheel.record.cell]
        record = verifying.current_evidence(wheel.record, built_for, self._plan)
        done = []
        for cell_id in record.cells:
            cell = self._cells.get(cell_id)
            if cell is None or not sharing.serves(record, self._plan.cells_of_wheel(built_for), cell):
                continue
            # A cell whose tests could not run, or have changed, keeps its wheel and is tested again.
            if cell.id not in self._chosen_jobs or _has_passed(record, cell):
                done.append(cell.id)
        record = replace(record, cells=tuple(done))
        if record.provenance and built_for.id in self._chosen_jobs:
            cells = self._plan.cells_of_wheel(built_for)
            confirmed = staleness.confirmed(record.provenance, cells, self._setups)
            record = replace(record, provenance=confirmed)
        return record

    def _is_ours(self, wheel: EarlierWheel) -> bool:
        """Whether a wheel is of a package that this matrix builds, and no other matrix has a claim to it."""
        record = wheel.record
        if wheel.of_this_matrix is False and record.cell not in self._cells:
            return False
        package = record.provenance.package if record.provenance else ""
        for cell in self._one_cell_for_each_package():
            name = self._project_name(cell)
            if name and canonicalize_name(name) == canonicalize_name(record.project):
                return True
            # A setup.py tells its name only when it runs.
            if not name and wheel.of_this_matrix and package == cell.settings.package:
                return True
        return False

    def _one_cell_for_each_package(self) -> Collection[Cell]:
        return {cell.settings.package: cell for cell in self._cells.values()}.values()

    def _project_name(self, cell: Cell) -> str:
        try:
            return self._setups.source(cell).project.name
        except WheelmatrixError:
            return ""

    def _earlier_compile(self, job: Job) -> tuple[EarlierWheel, Provenance, str] | None:
        """An earlier wheel with its job's key: of a cell that is to be built, or of a sibling."""
        for cell in (*job.cells, *self._planned_jobs[job.id].cells):
            for wheel in self._wheelhouse.earlier:
                made = wheel.record.provenance
                if made and (cell.id in made.jobs or cell.id == wheel.record.cell) and self._is_ours(wheel):
                    return wheel, made, made.jobs.get(cell.id, "")
        return None


def _observation(wheel: EarlierWheel, made: Provenance) -> outside.Observation | None:
    """What a wheel's jobs took from outside. For one that `merge` brought, only the cache may know."""
    in_cache = (results.describe(key) for key in made.jobs.values())
    found = wheel.observation or outside.joined(result.compiled.observation for result in in_cache if result)
    if found.key == made.outside:
        return found
    return None if made.outside else outside.Observation()


def _has_passed(record: WheelRecord, cell: Cell) -> bool:
    """Whether a build's tests passed on the cell's Python, and with each of its later torches."""
    own_part = ("", str(cell.toolkit))
    results = [each for each in record.evidence if each.python == cell.python and each.part in own_part]
    for level in ("import", "run") if cell.settings.smoke.run else ("import",):
        torches = {result.torch for result in results if (result.level, result.status) == (level, "passed")}
        if not torches or not torches.issuperset(cell.variant.later_torches):
            return False
    return True
