"""The first half of a job: getting its compile, from the cache or from the compilers."""

from typing import NamedTuple

from wheelmatrix.builder import compiling, results
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.results import Result
from wheelmatrix.builder.slots import Slots
from wheelmatrix.builder.workspace.gpu_queries import ArchSetsDiffer
from wheelmatrix.planning.cells import Job
from wheelmatrix.util.errors import WheelmatrixError


class Task(NamedTuple):
    """A job that this build has to run."""

    job: Job
    """With the archs to compile, and only those of its cells that still lack a wheel."""
    planned: Job
    """As the plan has it. It has more archs than ``job`` if ``--only`` left some cells out."""
    reason: str


class Built(NamedTuple):
    """A finished compile. The wheels of the job's cells are to be cut from it."""

    job: Job
    result: Result


def compile_or_reuse(task: Task, build: BuildContext, slots: Slots, log: JobLog) -> list[Built]:
    """The task's compiles. Cells that they fail are recorded.

    There is one, unless the build asks about the GPU and the arch sets have different answers. If it fails
    for some archs only, it runs again for the cells that have none of those.
    """
    job = task.job
    while True:
        try:
            return [_reuse(job, task.planned, build, log) or _compile(job, build, slots, log)]
        except ArchSetsDiffer as reason:
            log.note(f"starting again: {reason}")
            build.progress.note(f"{job.id}: {reason}")
            compiles = []
            for alone in job.for_each_arch_set():
                compiles += compile_or_reuse(task._replace(job=alone, planned=alone), build, slots, log)
            return compiles
        except WheelmatrixError as error:
            guilty = set(error.guilty) if isinstance(error, JobError) else set()
            blamed = [cell for cell in job.cells if guilty.intersection(cell.archs)]
            if not blamed:
                blamed = list(job.cells)
            build.fail(blamed, error, log)
        innocent = [cell for cell in job.cells if cell not in blamed]
        if not innocent:
            return []
        log.note(f"building again without {' '.join(sorted(guilty))}")
        job = job.narrowed(innocent)


def _reuse(job: Job, planned: Job, build: BuildContext, log: JobLog) -> Built | None:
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
        if result and not job.would_answer(result.compiled.observation.gpu_answers):
            raise ArchSetsDiffer
    return None


def _compile(job: Job, build: BuildContext, slots: Slots, log: JobLog) -> Built:
    result = compiling.run(job, build, slots, log)
    return Built(job, result)
