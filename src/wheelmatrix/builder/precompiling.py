"""Precompiling one machine's share of each job, by running the project's build more than once.

Only the build knows which files it compiles. So the first pass compiles nothing: the shim lists each
compile, and writes a placeholder. The list is then divided, in the same way on every machine, and the next
pass compiles this machine's share. A pass usually ends in an error, when something meets a placeholder.
That is expected, and harms nothing.
"""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wheelmatrix.builder import command_log, compiling, failures, slots, timing
from wheelmatrix.builder.progress import JobLog, Progress
from wheelmatrix.builder.request import Request
from wheelmatrix.builder.setups import Setup, Setups
from wheelmatrix.builder.workspace import (
    auditwheel,
    gpu_queries,
    object_stores,
    observer,
    shim_config,
    workspace,
)
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning import redaction, shards
from wheelmatrix.planning.model import Compile, Plan
from wheelmatrix.shim import placeholders
from wheelmatrix.util import process, store
from wheelmatrix.util.errors import WheelmatrixError
from wheelmatrix.util.text import plural

# A build that names its files at random shows new ones in every pass.
_MOST_PASSES = 12
# A program with more GPU files than this is the project's product or its test, and not a tool of its build.
_MOST_DEVICE_FILES_IN_A_TOOL = 2


class Precompiled(msgspec.Struct, kw_only=True):
    """How a share ended. Both tables are by job id."""

    share: str
    done: dict[str, str] = {}
    """What was compiled, in words."""
    failed: dict[str, str] = {}
    """The cause and the fix."""


class Unit(NamedTuple):
    """One compile of one source."""

    name: str
    is_device: bool


class _Pass(NamedTuple):
    commands: list[command_log.Record]
    left_out: set[Unit]
    """The compiles that got a placeholder."""
    tools: set[str]
    """Those among them that the build needs in order to go on."""


def run(
    plan: Plan,
    jobs: Sequence[Compile],
    setups: Setups,
    request: Request,
    folders: object_stores.Shares,
    progress: Progress,
) -> Precompiled:
    """Fill the request's output folder with its share of these jobs."""
    assert request.precompile
    number, count = request.precompile
    times = shards.times_for_matrix(plan.file)
    all_slots = slots.Slots(slots.capacity(), claimants=1)
    report = Precompiled(share=f"{number}/{count}")

    for family in shards.families(jobs):
        new_split = functools.partial(Split, count, shards.timing_key(family[0]), times.of(family[0]))
        share = FamilyShare(number, new_split, folders, progress)
        for job in sorted(family, key=lambda job: job.python_version):
            process.check_stopped()
            if needed := setups.get(job).built_against:
                report.done[job.id] = f"nothing, since it is built against the wheel of {', '.join(needed)}"
                progress.done(job.id, report.done[job.id])
                continue
            log = JobLog(
                request.output, job.id, redaction.secrets_of_cells(plan, job.cells, setups.get(job).project)
            )
            log.clear()
            attempt = functools.partial(share.precompile, job, setups, log)
            try:
                report.done[job.id] = compiling.within_memory(job, all_slots, log, progress, attempt)
            except WheelmatrixError as error:
                report.failed[job.id] = log.hide(error.sentence)
            progress.done(job.id, report.done.get(job.id, "failed"), log.path)
            if report.failed and request.fail_fast:
                return report
    return report


class Split:
    """Gives each unit to one of ``count`` shares, which are numbered from 1."""

    def __init__(self, count: int, kind_of_job: str, seconds: Mapping[str, float]) -> None:
        self._seconds = seconds
        self._share_of: dict[Unit, int] = {}
        # Each kind of job starts at another share, or the first would always get the odd unit.
        first = int(store.digest(kind_of_job), 16) % count
        self._loads = {(first + step) % count + 1: 0.0 for step in range(count)}

    def add(self, units: Iterable[Unit]) -> None:
        """Divide the units that are new: the longest goes to the share with least work, and so on.

        With no recorded times that deals them out in turn, the GPU compiles first.
        """
        new = set(units) - self._share_of.keys()
        costs = {unit: self._cost(unit, new) for unit in new}
        for unit in sorted(new, key=lambda unit: (-costs[unit], not unit.is_device, unit.name)):
            lightest = min(self._loads, key=self._loads.__getitem__)
            self._loads[lightest] += costs[unit]
            self._share_of[unit] = lightest

    def share(self, number: int) -> set[str]:
        """The names of the units of one share."""
        return {unit.name for unit, share in self._share_of.items() if share == number}

    def __len__(self) -> int:
        return len(self._share_of)

    def _cost(self, unit: Unit, others: Iterable[Unit]) -> float:
        """Its recorded time. A new file is taken to be like the others for the same compiler."""
        if not self._seconds:
            return 1
        if unit.name in self._seconds:
            return self._seconds[unit.name]
        alike = [other.name for other in others if other.is_device == unit.is_device]
        known = [self._seconds[name] for name in alike if name in self._seconds]
        return statistics.fmean(known or self._seconds.values())


class FamilyShare:
    """One share of the jobs that differ only in Python. What the first job lists, the others know."""

    def __init__(
        self, number: int, new_split: Callable[[], Split], folders: object_stores.Shares, progress: Progress
    ) -> None:
        self._number = number
        self._progress = progress
        self._splits: dict[tuple[str, ...], Split] = defaultdict(new_split)
        """By the archs of the compile."""
        self._folders = folders
        self._tools: set[str] = set()

    def precompile(self, job: Compile, setups: Setups, log: JobLog, compilers: int) -> str:
        """Compile this share of a job. Returns what was done, in words."""
        try:
            return self._precompile(job, setups, log, compilers)
        except gpu_queries.ArchSetsDiffer as reason:
            log.note(f"starting again: {reason}")
        return "; ".join(self._precompile(alone, setups, log, compilers) for alone in job.for_each_arch_set())

    def _precompile(self, job: Compile, setups: Setups, log: JobLog, compilers: int) -> str:
        split = self._splits[job.archs]
        for _ in range(_MOST_PASSES):
            compiled = split.share(self._number) | self._tools
            run_pass = functools.partial(self._run_pass, job, log, compilers, compiled)
            finished = observer.until_satisfied(job, setups, log, run_pass)
            if finished.tools:
                # The build stopped early, so its list is not whole yet.
                log.note(f"the build runs what it compiles; every share compiles {sorted(finished.tools)}")
                self._tools |= finished.tools
                continue
            split.add(finished.left_out)
            if split.share(self._number) <= compiled:
                break

        share = split.share(self._number)
        done = [command for command in finished.commands if command.unit in share]
        timing.save(job, finished.commands, log, compilers)
        from_cache = sum(command.cache == "hit" for command in done)
        summary = f"{len(done)} of {plural(len(split), 'object')}"
        return f"{summary}, {from_cache} from the cache" if from_cache else summary

    def _run_pass(self, job: Compile, log: JobLog, compilers: int, compiled: set[str], setup: Setup) -> _Pass:
        log.note(f"a pass of the build that compiles {plural(len(compiled), 'file')}; MAX_JOBS={compilers}")
        log_start = log.path.stat().st_size
        with workspace.prepared(job, setup, compilers) as recipe:
            shim_config.change(recipe.work / HOME, share=sorted(compiled))
            records_folder = recipe.work / HOME / "records"
            self._progress.counting(job.id, timing.FileCounter(records_folder, expected=()))
            # The wheel holds placeholders, and is thrown away. cibuildwheel wants to see it all the same.
            without_wheel = replace(recipe, repair=auditwheel.NO_REPAIR, tests=None)
            with object_stores.with_shares(self._folders, without_wheel, setup.engine) as attached:
                outcome, _ = observer.run(setup.engine.build, attached, job, setup, log)
            commands = command_log.read(records_folder)
            needed = command_log.needed_placeholders(records_folder)
            log.note(f"objects: {command_log.cache_use(records_folder)}")

        if _has_really_failed(outcome, commands, compiled):
            raise failures.explain(job, setup, outcome, log.path, log_start, commands)
        left_out = {Unit(each.unit, each.device) for each in commands if each.is_placeholder and each.unit}
        return _Pass(commands, left_out, _tools_among(left_out, needed, job))


def _has_really_failed(
    outcome: process.Result, commands: Sequence[command_log.Record], compiled: set[str]
) -> bool:
    """Whether a pass failed for a reason that placeholders do not explain."""
    if outcome.ok:
        return False
    if outcome.timed_out or not any(command.is_placeholder for command in commands):
        return True
    return any(command.code != 0 and command.unit in compiled for command in commands)


def _tools_among(
    left_out: set[Unit], needed: Sequence[command_log.NeededPlaceholder], job: Compile
) -> set[str]:
    """The files of the generators that the build ran.

    A build may also load its own extension at the end, to write stubs or to test it. By then it has shown
    all of its compiles, and compiling those everywhere would leave nothing to divide.
    """
    by_mark = {placeholders.mark_of(unit.name): unit for unit in left_out}
    tools: set[str] = set()
    for placeholder in needed:
        if not all(mark in by_mark for mark in placeholder.marks):
            continue
        units = [by_mark[mark] for mark in placeholder.marks]
        device_files = sum(unit.is_device for unit in units)
        if placeholder.is_program:
            is_tool = device_files <= _MOST_DEVICE_FILES_IN_A_TOOL
        else:
            is_tool = bool(job.archs) and device_files == 0
        if is_tool:
            tools.update(unit.name for unit in units)
    return tools
