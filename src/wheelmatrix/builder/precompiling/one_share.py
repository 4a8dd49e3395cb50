"""Precompiling one share of each chosen job."""

import functools
from collections.abc import Sequence

import msgspec

from wheelmatrix.builder import compiling, slots
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.logs import JobLog
from wheelmatrix.builder.precompiling import shares
from wheelmatrix.builder.precompiling.passes import FamilyShare
from wheelmatrix.builder.precompiling.split import Split
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import Request
from wheelmatrix.planning import redaction, shards
from wheelmatrix.planning.cells import Job, Plan
from wheelmatrix.util import process
from wheelmatrix.util.errors import WheelmatrixError


class Precompiled(msgspec.Struct, kw_only=True):
    """How a share ended. Both tables are by job id."""

    share: str
    done: dict[str, str] = {}
    """What was compiled, in words."""
    failed: dict[str, str] = {}
    """The cause and the fix."""


def run(
    plan: Plan,
    jobs: Sequence[Job],
    setups: Setups,
    request: Request,
    folders: shares.Shares,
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
        share = FamilyShare(number, new_split, folders)
        for job in sorted(family, key=lambda job: job.python_version):
            process.check_stopped()
            log = JobLog(request.output, job.id, redaction.secrets_of(job.settings, setups.get(job).project))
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
