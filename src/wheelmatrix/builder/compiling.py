"""One compile: from its setup to a repaired wheel in the cache."""

import functools
import shlex
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from msgspec.structs import replace

from wheelmatrix.builder import command_log, failures, other_compilers, results, staleness, timing, up_to_date
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.progress import JobLog, Progress
from wheelmatrix.builder.results import Built, Result
from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.slots import Slots
from wheelmatrix.builder.workspace import gpu_queries, observer, repair
from wheelmatrix.builder.workspace.gpu_queries import ArchSetsDiffer
from wheelmatrix.config.values import NO_POLICY
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning.model import Compile
from wheelmatrix.util import process, text
from wheelmatrix.util.errors import WheelmatrixError
from wheelmatrix.wheel import rewrite

_T = TypeVar("_T")


def compile_or_reuse(
    job: Compile, planned: Compile, build: BuildContext, slots: Slots, log: JobLog
) -> list[Built]:
    """Get a job's compiles from the cache or the compilers. The cells that they fail are recorded.

    There is one, unless the build asks about the GPU and the arch sets have different answers. If it fails
    for some archs only, it runs again for the cells that have none of those.
    """
    while True:
        try:
            return [_reuse(job, planned, build, log) or _compile(job, build, slots, log)]
        except ArchSetsDiffer as reason:
            log.note(f"starting again: {reason}")
            build.progress.note(f"{job.id}: {reason}")
            compiles = []
            for alone in job.for_each_arch_set():
                compiles += compile_or_reuse(alone, alone, build, slots, log)
            return compiles
        except WheelmatrixError as error:
            failing_archs = set(error.failing_archs) if isinstance(error, JobError) else set()
            blamed = [cell for cell in job.cells if failing_archs.intersection(cell.archs)]
            if not blamed:
                blamed = list(job.cells)
            build.fail(blamed, error, log)
        others = [cell for cell in job.cells if cell not in blamed]
        if not others:
            return []
        log.note(f"building again without {' '.join(sorted(failing_archs))}")
        job = job.narrowed(others)


def _reuse(job: Compile, planned: Compile, build: BuildContext, log: JobLog) -> Built | None:
    """A compile from the cache: the planned one, whose slices a whole build would keep, or the job's own.

    No other compile will do, however many archs it has. Only the planner knows which slices are safe.
    """
    setup = build.setups.get(job, build.setups.expected_needs(job))
    for candidate in (planned.with_cells(job.cells), job):
        result = results.load(candidate, setup)
        if result:
            log.note("reused a finished compile from the cache")
            return Built(candidate, result)

    # A current compile of one arch set shows what the build asks, so it need not be started to find out.
    for alone in job.for_each_arch_set() if job.disputed_questions else []:
        result = results.load(alone, setup)
        if result and not job.would_answer(result.output.observation.gpu_answers):
            raise ArchSetsDiffer
    return None


def _compile(job: Compile, build: BuildContext, slots: Slots, log: JobLog) -> Built:
    def attempt(compilers: int) -> Result:
        with_setup = functools.partial(_attempt, job, build, log, compilers)
        return observer.until_satisfied(job, build.setups, log, with_setup)

    return Built(job, within_memory(job, slots, log, build.progress, attempt))


def within_memory(
    job: Compile, slots: Slots, log: JobLog, progress: Progress, attempt: Callable[[int], _T]
) -> _T:
    """Call ``attempt`` with the number of compilers that it may run.

    When memory runs out it is called again, alone and with half the compilers.
    """
    wanted = job.run.jobs
    alone = False
    while True:
        with slots.taken(wanted, alone=alone) as allocation:
            progress.stage(job.id, f"compiling, MAX_JOBS={allocation.jobs}")
            try:
                return attempt(allocation.jobs)
            except JobError as error:
                can_use_less = allocation.jobs > 1 or not allocation.is_alone
                if not (error.kind == failures.OUT_OF_MEMORY and can_use_less):
                    raise
        wanted = max(1, allocation.jobs // 2)
        alone = True
        log.note(f"memory ran short; trying again alone, with MAX_JOBS={wanted}")
        progress.note(f"{job.id} ran out of memory; trying again alone, with MAX_JOBS={wanted}")


def _attempt(job: Compile, build: BuildContext, log: JobLog, compilers: int, setup: Setup) -> Result:
    with build.collaborators.open_workspace(job, setup, compilers, build.shares) as folder:
        # Another build may have made it while this one waited for the folder.
        finished = results.load(job, setup)
        if finished:
            return finished

        log.note(f"{job.id} on {setup.engine.name} with {setup.toolchain.compilers.about}")
        log.note(f"archs: {' '.join(job.archs) or 'none'}; MAX_JOBS={compilers}")
        log_start = log.path.stat().st_size
        records_folder = folder.path / HOME / "records"
        recipe = timing.recipe_of(job, setup)
        build.progress.counting(
            job.id, timing.FileCounter(records_folder, timing.expected_units(recipe, log))
        )
        outcome, observation = folder.build(log)

        commands = command_log.read(records_folder)
        _log_commands(commands, log)
        build.progress.timed(timing.save(job, commands, log, compilers, recipe if outcome.ok else ""))
        log.note(f"objects: {command_log.cache_use(records_folder)}")
        _raise_if_failed(job, setup, outcome, commands, log, log_start)

        notes = other_compilers.check(folder.path, job) | gpu_queries.notes(observation.gpu_answers, job)

        wheels = list((folder.path / "out").glob("*.whl"))
        if len(wheels) != 1:
            raise JobError("unknown", f"the repair made {len(wheels)} wheels", "make its command write one")
        (wheel,) = wheels
        if job.is_pure:
            failures.raise_unless_pure(wheel)
        elif job.options.manylinux == NO_POLICY:
            # It was repaired for a policy like any other, so that it brings the same libraries.
            wheel = rewrite.for_platform(wheel, f"linux_{job.platform}", folder.path / "retagged")
        compiled = repair.finish(wheel, job, setup, commands, records_folder, observation)
        if _lacks_gpu_code(job, commands) and not compiled.borrowed:
            raise failures.no_device_compile(job, setup.source, outcome.output)
        compiled = replace(compiled, notes=tuple(sorted({*compiled.notes, *notes})))
        up_to_date.remember_files(setup.source)
        return results.save(staleness.inputs_of(job, setup), compiled, wheel.parent)


def _log_commands(commands: Sequence[command_log.Record], log: JobLog) -> None:
    for command in commands:
        line = f"ran in {command.cwd}, exit {command.code}: {shlex.join(command.argv)}"
        log.note(line.replace("\n", " "))
        if command.needs_python:
            log.note(text.one_line(f"{command.source} has Python's headers, since {command.needs_python}"))


def _raise_if_failed(
    job: Compile,
    setup: Setup,
    outcome: process.Result,
    commands: Sequence[command_log.Record],
    log: JobLog,
    log_start: int,
) -> None:
    # A project that skips its extension makes a pure wheel, and only the repair then fails.
    made_a_wheel = outcome.ok or failures.made_pure_wheel(outcome.output)
    if _lacks_gpu_code(job, commands) and made_a_wheel and not (outcome.ok and _may_be_bindings(setup)):
        raise failures.no_device_compile(job, setup.source, outcome.output)
    if not outcome.ok:
        raise failures.explain(job, setup, outcome, log.path, log_start, commands)


def _lacks_gpu_code(job: Compile, commands: Sequence[command_log.Record]) -> bool:
    compiled_for_gpu = any(command.device and command.code == 0 for command in commands)
    return bool(job.archs) and job.needs_gpu_code and not compiled_for_gpu


def _may_be_bindings(setup: Setup) -> bool:
    """Whether a package may leave all GPU code to another. One that has kernels has skipped them."""
    package = PurePosixPath(setup.source.package)
    kernels = (PurePosixPath(name) for name in setup.source.files if name.endswith((".cu", ".hip")))
    return bool(setup.build_siblings) and not any(path.is_relative_to(package) for path in kernels)
