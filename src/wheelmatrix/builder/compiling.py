"""One job's compile: from its setup to a repaired wheel in the cache."""

import functools
import shlex
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from wheelmatrix.builder import command_log, failures, other_compilers, results
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.inputs import changes, staleness
from wheelmatrix.builder.inputs.setups import Setup
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.precompiling import shares
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.results import Result
from wheelmatrix.builder.slots import Slots
from wheelmatrix.builder.workspace import cache_indexes, gpu_queries, observer, repair, workspace
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning import shards
from wheelmatrix.planning.cells import Job
from wheelmatrix.util import process

_T = TypeVar("_T")


def run(job: Job, build: BuildContext, slots: Slots, log: JobLog) -> Result:
    """Compile a job, and keep the result."""

    def attempt(compilers: int) -> Result:
        with_setup = functools.partial(_attempt, job, build.shares, log, compilers)
        return observer.until_satisfied(job, build.setups, log, with_setup)

    return within_memory(job, slots, log, build.progress, attempt)


def within_memory(
    job: Job, slots: Slots, log: JobLog, progress: Progress, attempt: Callable[[int], _T]
) -> _T:
    """Call ``attempt`` with the number of compilers that it may run.

    When memory runs out it is called again, alone and with half the compilers.
    """
    wanted = job.settings.jobs
    alone = False
    while True:
        with slots.taken(wanted, alone=alone) as share:
            progress.stage(job.id, f"compiling, MAX_JOBS={share.jobs}")
            try:
                return attempt(share.jobs)
            except JobError as error:
                can_use_less = share.jobs > 1 or not share.is_alone
                if not (error.kind == failures.OUT_OF_MEMORY and can_use_less):
                    raise
        wanted = max(1, share.jobs // 2)
        alone = True
        log.note(f"memory ran short; trying again alone, with MAX_JOBS={wanted}")
        progress.note(f"{job.id} ran out of memory; trying again alone, with MAX_JOBS={wanted}")


def save_times(job: Job, commands: Sequence[command_log.Record], log: JobLog) -> None:
    """Write beside a job's log how long each of its compiles took."""
    seconds = {command.unit: command.seconds for command in commands if command.cache and command.code == 0}
    if seconds:
        times = shards.CompileTimes(seconds={shards.timing_key(job): seconds})
        shards.write_times(times, log.path.with_suffix(shards.SUFFIX))


def _attempt(job: Job, folders: shares.Shares, log: JobLog, compilers: int, setup: Setup) -> Result:
    with workspace.prepared(job, setup, compilers) as recipe:
        # Another build may have made it while this one waited for the folder.
        finished = results.load(job, setup)
        if finished:
            return finished

        log.note(f"{job.id} on {setup.engine.name} with {setup.toolchain.compilers.about}")
        log.note(f"archs: {' '.join(job.archs) or 'none'}; MAX_JOBS={compilers}")
        log_start = log.path.stat().st_size
        with (
            cache_indexes.attached(cache_indexes.folder_of(job), recipe.work, setup.engine.root(recipe.work)),
            shares.attached(folders, recipe, setup.engine) as with_shares,
        ):
            outcome, observation = observer.run(setup.engine.build, with_shares, job, setup, log)

        records_folder = recipe.work / HOME / "records"
        commands = command_log.read(records_folder)
        _log_commands(commands, log)
        save_times(job, commands, log)
        log.note(f"objects: {command_log.cache_use(records_folder)}")
        _raise_if_failed(job, setup, outcome, commands, log, log_start)

        notes = other_compilers.check(recipe.work, job) | gpu_queries.notes(observation.gpu_answers, job)

        wheels = list((recipe.work / "out").glob("*.whl"))
        if len(wheels) != 1:
            raise JobError("unknown", f"the repair made {len(wheels)} wheels", "make its command write one")
        (wheel,) = wheels
        compiled = repair.finish(wheel, job, setup, commands, observation)
        compiled = replace(compiled, notes=tuple(sorted({*compiled.notes, *notes})))
        changes.remember_files(setup.source)
        return results.save(staleness.of_job(job, setup), compiled, wheel.parent)


def _log_commands(commands: Sequence[command_log.Record], log: JobLog) -> None:
    for command in commands:
        line = f"ran in {command.cwd}, exit {command.code}: {shlex.join(command.argv)}"
        log.note(line.replace("\n", " "))


def _raise_if_failed(
    job: Job,
    setup: Setup,
    outcome: process.Result,
    commands: Sequence[command_log.Record],
    log: JobLog,
    log_start: int,
) -> None:
    compiled_for_gpu = any(command.device and command.code == 0 for command in commands)
    lacks_gpu_code = bool(job.archs) and job.settings.kernels == "compiled" and not compiled_for_gpu
    # A project that skips its extension makes a pure wheel, and only the repair then fails.
    made_a_wheel = outcome.ok or failures.made_pure_wheel(outcome.output)
    if lacks_gpu_code and made_a_wheel:
        raise failures.no_device_compile(job, setup.source, outcome.output)
    if not outcome.ok:
        raise failures.explain(job, setup, outcome, log.path, log_start, commands)
