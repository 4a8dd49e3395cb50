"""The up-to-date check: which wheels of an earlier build stay, which go, and why a job runs again."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix.builder import outside, results, staleness
from wheelmatrix.builder.output_folder import EarlierWheel, OutputFolder
from wheelmatrix.builder.setups import Needs, Setups
from wheelmatrix.builder.staleness import FILES, ORDER_OF_TIMES, InputGroup, Inputs
from wheelmatrix.planning.model import Cell, Compile, Part, Plan, WheelSpec
from wheelmatrix.release.model import Provenance, WheelRecord
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import log, store
from wheelmatrix.util.errors import WheelmatrixError
from wheelmatrix.verify import command_inputs

_MOST_NAMED = 3


class Kept(msgspec.Struct):
    """The earlier wheels that are not to be removed."""

    current: list[WheelRecord] = []
    of_others: list[WheelRecord] = []
    """Those of another package or matrix, which this build cannot judge."""


class UpToDateCheck:
    """Judges the wheels that were in a wheelhouse when this build opened it."""

    def __init__(self, plan: Plan, jobs: Sequence[Compile], setups: Setups, wheelhouse: OutputFolder) -> None:
        """``jobs`` are those that this build may run."""
        self._plan = plan
        self._setups = setups
        self._wheelhouse = wheelhouse
        self._cells = {cell.id: cell for cell in plan.cells}
        self._planned_jobs = {job.id: job for job in plan.jobs}
        compiles = [each for job in plan.jobs for each, _ in setups.graph.compiles(job, job)]
        self._planned_job_of = {cell.id: job for job in compiles for cell in job.cells}
        self._chosen_jobs = {cell.id: job for job in jobs for cell in job.cells}

    def wheels_to_keep(self) -> Kept:
        """Find the wheels to keep. The rest are stale."""
        found = Kept()
        for wheel in sorted(self._wheelhouse.earlier, key=self._position):
            if self._is_current(wheel):
                log.debug(f"up to date: {wheel.record.file}")
                self._provide(wheel.record)
                found.current.append(self._updated_record(wheel))
            elif not self._is_ours(wheel):
                log.debug(f"kept, as another matrix built it: {wheel.record.file}")
                found.of_others.append(wheel.record)
            else:
                log.debug(f"out of date: {wheel.record.file}")
        return found

    def reason_for(self, job: Compile) -> str:
        """Why a job runs, as in ``rebuilding: src/k.cu changed``."""
        earlier = self._earlier_compile(job)
        if earlier is None:
            failed = self._wheelhouse.failed_earlier
            if any(cell.id in failed for cell in job.cells):
                return "rebuilding: it failed last time"
            return "building: it has no wheel yet"

        wheel, made, job_key = earlier
        job, _ = self._setups.graph.compiles(job, self._planned_jobs[job.id])[0]
        setup = self._setups.get(job, Needs.of_earlier(made.checkout))
        result = results.describe(job_key)
        observation = result.output.observation if result else wheel.observation
        if observation:
            job = job.compile_of(self._cells.get(wheel.record.cell, job.cells[0]), observation.gpu_answers)
        phrases = outside.changes(observation, job, setup.pins) if observation else []
        if result:
            inputs = staleness.inputs_of(job, setup)
            if self._setups.siblings.lacking(job):  # What those wheels will require is not known yet.
                inputs = replace(inputs, requirements=result.inputs.requirements | inputs.requirements)
            phrases = _describe_changes(result.inputs, inputs, setup.source) + phrases
        elif not phrases:
            changed = "the source" if made.source != setup.source.release else "an input"
            return f"rebuilding: {changed} changed, or a wheel is missing"
        if phrases:
            return f"rebuilding: {_summarize(phrases)}"
        if made.commit != self._setups.commit(job):
            return "packaging again: the commit has changed, and its source has not"
        return "packaging again: a wheel is missing or out of date, and its job is not"

    def _position(self, wheel: EarlierWheel) -> int:
        """A wheel can be judged only after those that it needs."""
        cell = self._cells.get(wheel.record.cell)
        return self._setups.graph.order.index(cell.options.package) if cell else 0

    def _provide(self, record: WheelRecord) -> None:
        """Offer a current wheel to the packages that need it."""
        specs = [self._plan.wheel_of[cell] for cell in (record.cell, *record.cells) if cell in self._cells]
        cell_ids = [spec.id for spec in specs if self._wheelhouse.serves(record, spec)]
        self._setups.siblings.provide(cell_ids, self._wheelhouse.folder / record.file, record.sha256)

    def _is_current(self, wheel: EarlierWheel) -> bool:
        spec = self._plan.wheel_of.get(wheel.record.cell)
        made = wheel.record.provenance
        files = (wheel.record, *wheel.record.debug_files)
        if spec is None or made is None or not all(map(self._wheelhouse.is_intact, files)):
            return False
        observation = _observation(wheel, made)
        try:
            if spec.id not in self._chosen_jobs:
                return staleness.is_of_this_release(made, spec, self._setups, observation)
            # With --only, a job has fewer archs than planned. A wheel of either will do.
            return any(
                staleness.is_current(made, spec, compile_of, self._setups, observation)
                for compile_of in (self._planned_job_of, self._chosen_jobs)
            )
        except WheelmatrixError:  # The source of a cell that is not being built may be out of reach.
            return False

    def _updated_record(self, wheel: EarlierWheel) -> WheelRecord:
        """A current wheel's record, with only the cells that need no more work."""
        plan = self._plan
        built_for = plan.wheel_of[wheel.record.cell]
        record = command_inputs.current_for_cell(wheel.record, plan, self._cells[wheel.record.cell])

        def is_done(spec: WheelSpec) -> bool:
            was_served = set(spec.cell_ids) <= set(record.cells)
            # A cell whose tests could not run, or have changed, keeps its wheel and is tested again.
            is_tested = spec.id not in self._chosen_jobs or all(
                _has_passed(record, part) for part in spec.parts
            )
            has_siblings = not self._setups.siblings.lacking(spec)
            return was_served and is_tested and has_siblings and self._wheelhouse.serves(record, spec)

        done = [cell for cell in record.cells if cell in plan.wheel_of and is_done(plan.wheel_of[cell])]
        provenance = record.provenance
        if provenance and built_for.id in self._chosen_jobs:
            provenance = staleness.with_current_lock(provenance, built_for, self._setups)
        return replace(record, cells=tuple(done), provenance=provenance)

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
            if not name and wheel.of_this_matrix and package == cell.options.package:
                return True
        return False

    def _one_cell_for_each_package(self) -> Collection[Cell]:
        return {cell.options.package: cell for cell in self._cells.values()}.values()

    def _project_name(self, cell: Cell) -> str:
        try:
            return self._setups.source(cell).project.name
        except WheelmatrixError:
            return ""

    def _earlier_compile(self, job: Compile) -> tuple[EarlierWheel, Provenance, str] | None:
        """An earlier wheel with its job's key: of a cell that is to be built, or of a sibling."""
        for cell in (*job.cells, *self._planned_jobs[job.id].cells):
            for wheel in self._wheelhouse.earlier:
                made = wheel.record.provenance
                if made and (cell.id in made.jobs or cell.id == wheel.record.cell) and self._is_ours(wheel):
                    return wheel, made, made.jobs.get(cell.id, "")
        return None


def _describe_changes(old: Inputs, new: Inputs, source: Snapshot) -> list[str]:
    """One phrase for each difference, such as ``src/k.cu changed`` or ``torch 2.14.0 → 2.14.1``."""
    phrases = _changes_in_source(old.source, new.source, source)
    if old.archs != new.archs:
        phrases.append(f"archs {' '.join(old.archs)} → {' '.join(new.archs)}")
    phrases += _changes_in_group(old.settings, new.settings)
    phrases += _changes_in_group(old.variables, new.variables)
    phrases += _changes_in_group(old.requirements, new.requirements)
    phrases += _changes_in_group(old.python, new.python)
    phrases += _changes_in_group(old.toolchain, new.toolchain)
    phrases += _changes_in_group(old.engine, new.engine)
    phrases += _changes_in_group(old.code, new.code)
    return phrases


def _changes_in_source(old: InputGroup, new: InputGroup, source: Snapshot) -> list[str]:
    """The files that differ, then git's state. Without the old list of files, only that the source did."""
    if old == new:
        return []
    phrases = _changes_in_group(old, new)
    old_files = _remembered_files(old[FILES].removeprefix("#"))
    if old_files is None:
        return phrases
    new_files = _listing(source)
    of_files = []
    for name in sorted(old_files.keys() | new_files.keys()):
        if old_files.get(name) != new_files.get(name):
            of_files.append(_phrase(os.fsdecode(name), name in old_files, name in new_files))
    if not of_files:
        return phrases
    # An edit also moves its file in the order of times.
    return of_files + [phrase for phrase in phrases if not phrase.startswith((FILES, ORDER_OF_TIMES))]


def _changes_in_group(old: InputGroup, new: InputGroup) -> list[str]:
    phrases = []
    for name in old | new:
        if old.get(name) == new.get(name):
            continue
        old_shown = old.get(name, "").rpartition("#")[0]
        new_shown = new.get(name, "").rpartition("#")[0]
        if old_shown and new_shown and old_shown != new_shown:
            phrases.append(f"{name} {old_shown} → {new_shown}")
        else:
            phrases.append(_phrase(name, name in old, name in new))
    return phrases


def _phrase(name: str, was_there: bool, is_there: bool) -> str:
    if not was_there:
        return f"{name} is new"
    if not is_there:
        return f"{name} is gone"
    return f"{name} changed"


def _remembered_files(digest: str) -> dict[bytes, bytes] | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(_listing_path(digest).read_bytes(), type=dict[bytes, bytes])
    return None


def _listing_path(digest: str) -> Path:
    return store.cache_dir() / "jobs" / f"files-{digest[:32]}.msgpack"


def _listing(source: Snapshot) -> dict[bytes, bytes]:
    """As bytes, since the names of files, and the targets of links, need not be UTF-8."""
    return {os.fsencode(name): entry.encode() for name, entry in source.files.items()}


def _summarize(phrases: list[str]) -> str:
    """The first few phrases, on one line."""
    line = ", ".join(phrases[:_MOST_NAMED])
    if len(phrases) > _MOST_NAMED:
        line += f", and {len(phrases) - _MOST_NAMED:,} more"
    return line


def _observation(wheel: EarlierWheel, made: Provenance) -> outside.Observation | None:
    """What a wheel's jobs took from outside. For one that `merge` brought, only the cache may know."""
    in_cache = (results.describe(key) for key in made.jobs.values())
    found = wheel.observation or outside.joined(result.output.observation for result in in_cache if result)
    if found.key == made.outside:
        return found
    return None if made.outside else outside.Observation()


def _has_passed(record: WheelRecord, part: Part) -> bool:
    """Whether a build's tests passed on the part's Python, and with each of its later torches."""
    cell = part.cells[0]
    own_part = ("", str(cell.toolkit))
    results = [each for each in record.evidence if each.python == cell.python and each.part in own_part]
    for level in ("import", "run") if part.smoke.run else ("import",):
        torches = {result.torch for result in results if (result.level, result.status) == (level, "passed")}
        if not torches or not torches.issuperset(cell.variant.later_torches):
            return False
    return True


def remember_files(source: Snapshot) -> None:
    """Keep a source's list of files. It is too long to be stored with each job, so jobs share it."""
    path = _listing_path(source.digest)
    if path.exists():
        path.touch()
    else:
        store.write(path, msgspec.msgpack.encode(_listing(source)))
