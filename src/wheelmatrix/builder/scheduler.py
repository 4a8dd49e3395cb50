"""The order in which jobs run.

Families run side by side. Within a family the oldest Python goes first. The others find its objects in
the cache, and in containers they run side by side too. A job's wheels are cut and tested while the next
compiles.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import NamedTuple

from wheelmatrix.builder import combining, finishing, sharing, slots
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.job import Built, Task, compile_or_reuse
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.workspace import workspace
from wheelmatrix.planning import redaction
from wheelmatrix.planning.cells import Cell, Job, Plan
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util import process, text


def run(tasks: Iterable[Task], plan: Plan, build: BuildContext) -> None:
    """Run the tasks."""
    capacity = slots.capacity()
    for wave in _waves(tasks):
        families = _families(wave)
        shared_slots = slots.Slots(capacity, claimants=len(families))
        with process.ThreadPool(capacity) as finishers:
            scheduler = _Scheduler(build, plan, shared_slots, finishers)
            runs = [functools.partial(scheduler.run_family, family) for family in families]
            side_by_side(runs, capacity, build.stop_switch)
        scheduler.combine_parts()


def side_by_side(steps: Sequence[Callable[[], object]], threads: int, switch: process.StopSwitch) -> None:
    """Run steps in threads. An interrupt, or an error in one, stops all of them before it is raised."""
    with process.ThreadPool(threads) as pool, _stopping_on_error(switch):
        futures = [pool.submit(_unless_stopped, step) for step in steps]
        _, running = wait(futures, return_when=FIRST_EXCEPTION)
        if running:
            switch.stop()
            wait(running)
    errors = [error for future in futures if (error := future.exception())]
    # The steps that were merely stopped must not hide the one that failed.
    causes = [error for error in errors if not isinstance(error, process.Stopped)]
    if errors:
        raise (causes or errors)[0]


def _unless_stopped(step: Callable[[], object]) -> None:
    process.check_stopped()
    step()


@contextlib.contextmanager
def _stopping_on_error(switch: process.StopSwitch) -> Iterator[None]:
    """A pool waits for its threads when its block ends. After an error, they are told to stop first."""
    try:
        yield
    except BaseException:
        switch.stop()
        raise


def _waves(tasks: Iterable[Task]) -> list[list[Task]]:
    """The groups of tasks that run one after another. There is one, unless wheels are combined.

    A combined wheel exists only when all of its parts do, and the next Python may need no more than it.
    So parts go Python by Python.
    """
    ordinary = []
    parts_by_python = defaultdict(list)
    for task in tasks:
        if task.job.combination:
            parts_by_python[task.job.python_version].append(task)
        else:
            ordinary.append(task)
    waves = [parts_by_python[python] for python in sorted(parts_by_python)] or [[]]
    waves[0] += ordinary
    return waves


def _families(tasks: Iterable[Task]) -> list[list[Task]]:
    """The tasks by family. Those with the most archs take longest, and so start first."""
    by_family = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.job.python_version):
        by_family[task.job.family].append(task)
    return sorted(by_family.values(), key=lambda family: len(family[0].job.archs), reverse=True)


class _Compiled(NamedTuple):
    """A job whose compile is over."""

    job: Job
    log: JobLog
    compiles: list[Built]
    """Empty if it failed, or was not needed."""
    had_wheels: bool
    """Whether other Pythons' wheels served all of its cells."""


class _Scheduler:
    def __init__(
        self, build: BuildContext, plan: Plan, shared_slots: slots.Slots, finishers: process.ThreadPool
    ) -> None:
        self._build = build
        self._plan = plan
        self._cells = {cell.id: cell for cell in plan.cells}
        self._parts: list[tuple[Built, JobLog]] = []
        """The compiles that wait to be combined."""
        self._slots = shared_slots
        self._finishers = finishers

    def run_family(self, family: Sequence[Task]) -> None:
        """Compile the oldest Python alone, and then the others, side by side if they can be."""
        can_overlap = workspace.has_own_folder(self._build.setups.get(family[0].job))
        in_turn = family[:1] if can_overlap else family
        later = family[len(in_turn) :]
        try:
            finishing_jobs = [self._hand_over(self._compile(task)) for task in in_turn]
            self._slots.join(len(later))
        finally:
            self._slots.leave()

        with process.ThreadPool(slots.capacity()) as pool, _stopping_on_error(self._build.stop_switch):
            compiling_jobs = [pool.submit(self._compile_and_leave, task) for task in later]
            # They are handed over in order, so it is always the oldest whose wheel serves the rest.
            for future in compiling_jobs:
                finishing_jobs.append(self._hand_over(future.result()))
        for finishing_job in finishing_jobs:
            finishing_job.result()

    def combine_parts(self) -> None:
        """Make the combined wheels, once every job has ended. Each is logged with its first part."""
        by_combination = defaultdict(list)
        for built, log in sorted(self._parts, key=lambda part: part[0].job.id):
            if built.job.combination:
                by_combination[built.job.combination].append((built, log))
        for combination, parts in by_combination.items():
            process.check_stopped()
            first, log = parts[0]
            cells = self._plan.cells_of_wheel(first.job.cells[0])
            self._build.progress.stage(first.job.id, f"combining {text.plural(len(parts), 'part')}")
            combining.combine(combination, cells, [built for built, _ in parts], self._build, log)
            is_served = cells[0].id in self._build.wheelhouse.served_cells()
            self._build.progress.done(first.job.id, "1 combined wheel" if is_served else "failed", log.path)

    def _compile(self, task: Task) -> _Compiled:
        """Compile a job for those of its cells that no wheel of the wheelhouse serves."""
        process.check_stopped()
        build = self._build
        job = task.job
        secrets = redaction.secrets_of(job.settings, build.setups.get(job).project)
        log = JobLog(build.wheelhouse.folder, job.id, secrets)
        unserved = self._share_wheels(job, log)
        if not unserved:
            return _Compiled(job, log, compiles=[], had_wheels=True)

        log.clear()
        log.note(task.reason)
        build.progress.note(f"{job.id}: {task.reason}")
        task = task._replace(job=job.with_cells(unserved))
        compiles = compile_or_reuse(task, build, self._slots, log)
        doubt = max((built.result.compiled.observation.doubt for built in compiles), default="")
        if doubt and doubt not in task.reason:
            build.progress.note(f"{job.id} will run again at every build: {doubt}")
        return _Compiled(job, log, compiles, had_wheels=False)

    def _compile_and_leave(self, task: Task) -> _Compiled:
        try:
            return self._compile(task)
        finally:
            self._slots.leave()

    def _hand_over(self, compiled: _Compiled) -> Future[None]:
        """Leave the rest of a job to another thread."""
        future = self._finishers.submit(self._finish, compiled)
        if any(map(sharing.may_serve_other_pythons, compiled.compiles)):
            future.result()  # The next Python will look for these wheels.
        return future

    def _share_wheels(self, job: Job, log: JobLog) -> list[Cell]:
        """Give each cell a wheel that is already there, if one fits. Returns the cells that got none."""
        unserved = []
        for cell in job.cells:
            record = self._wheel_that_serves(cell)
            if record:
                finishing.share(record, cell, self._build, log)
            else:
                unserved.append(cell)
        return unserved

    def _wheel_that_serves(self, cell: Cell) -> WheelRecord | None:
        for record in self._build.wheelhouse.wheels():
            built_for = self._plan.cells_of_wheel(self._cells[record.cell])
            if sharing.serves(record, built_for, cell):
                return record
        return None

    def _finish(self, compiled: _Compiled) -> None:
        job, log, compiles, had_wheels = compiled
        build = self._build
        if had_wheels:
            build.progress.done(job.id, "tested the wheels that were there", log.path)
            return
        if compiles and job.combination:
            self._parts += [(built, log) for built in compiles]
            build.progress.done(job.id, "ready to be combined", log.path)
            return

        for built in compiles:
            build.progress.stage(job.id, "slicing and verifying")
            # A project may make an abi3 wheel only from some Python on, and that job ran beside this one.
            unserved = self._share_wheels(built.job, log)
            if unserved:
                finishing.finish(built._replace(job=built.job.with_cells(unserved)), build, log)
        served = build.wheelhouse.served_cells()
        missing = [cell for cell in job.cells if cell.id not in served]
        outcome = text.plural(len(job.cells) - len(missing), "wheel")
        if missing:
            outcome += f", {len(missing)} failed"
        build.progress.done(job.id, outcome, log.path)
