"""A whole build: find out what can be built, keep what is current, and run the rest."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelmatrix.builder import (
    dependencies,
    preparing,
    promises,
    release_sdists,
    scheduler,
    slots,
    wheelhouse,
)
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.earlier import EarlierBuild
from wheelmatrix.builder.inputs.setups import Needs, Setups
from wheelmatrix.builder.job import Task
from wheelmatrix.builder.precompiling import one_share, shares
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import Request, select
from wheelmatrix.builder.workspace import scratch, workspace
from wheelmatrix.planning.cells import Job, Plan
from wheelmatrix.release import diff
from wheelmatrix.release.model import Manifest
from wheelmatrix.util import cache, process
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import plural


class Outcome(NamedTuple):
    """How a build ended."""

    manifest: Manifest
    promises: promises.Promises


def build(plan: Plan, request: Request, progress: Progress) -> Outcome:
    """Build the chosen cells. Failed cells are in the manifest; other faults are raised."""
    chosen = select(plan, request)
    baseline = diff.load(request.baseline) if request.baseline else None
    with _session(progress) as stop_switch:
        setups = Setups(plan, request, progress)
        _warn_of_sources(chosen, setups, progress)
        progress.stage("", "preparing toolchains")
        skipped = preparing.prepare(chosen, setups, request, stop_switch)
        progress.done("", "toolchains are ready")

        with wheelhouse.opened(request.output, plan, progress.note) as house:
            folders = shares.open_shares(request, progress.note)
            context = BuildContext(request, setups, house, progress, stop_switch, folders)
            tasks = _take_stock(plan, chosen, skipped, context)
            release_sdists.add_missing(_runnable(chosen, skipped), context)
            _run_tasks(tasks, plan, context)
            kept = promises.check(house.manifest(), baseline, request.accepted_losses)
            if kept.against_baseline:
                house.record_losses(map(str, kept.against_baseline.lost))
            return Outcome(house.manifest(), kept)


def precompile(plan: Plan, request: Request, progress: Progress) -> one_share.Precompiled:
    """Compile one share of the chosen jobs into the output folder, and make no wheel."""
    chosen = select(plan, request)
    folders = shares.open_shares(request, progress.note)
    with _session(progress) as stop_switch:
        setups = Setups(plan, request, progress)
        progress.stage("", "preparing toolchains")
        skipped = preparing.prepare(chosen, setups, request, stop_switch)
        progress.done("", "toolchains are ready")
        return one_share.run(plan, _runnable(chosen, skipped), setups, request, folders, progress)


def shell(plan: Plan, request: Request, progress: Progress) -> int:
    """Open a shell in the environment of the one cell that the request names. Returns its exit code."""
    jobs = select(plan, request)
    cells = [cell for job in jobs for cell in job.cells]
    if len(cells) != 1:
        example = (cells or plan.cells)[0].id
        raise InputError(f"{request.only[0]} names {len(cells)} cells", f"name one, such as {example}")
    (job,) = jobs
    with _session(progress):
        setup = Setups(plan, request, progress).get(job, Needs.without_observation("it is a shell"))
        with workspace.prepared(job, setup, job.settings.jobs or slots.capacity()) as recipe:
            progress.note(
                f"a copy of the source for {job.id}; `python -m build -wnx` builds it, and exit discards it"
            )
            return setup.engine.shell(recipe)


@contextlib.contextmanager
def _session(progress: Progress) -> Iterator[process.StopSwitch]:
    """Clean up after killed builds, use the cache for the length of the block, and then trim it."""
    limit = cache.limit()
    process.reap_orphans()
    scratch.check_programs_can_run()
    scratch.remove_abandoned()
    stop_switch = process.StopSwitch()
    with cache.in_use() as user:
        with stop_switch.governing():
            yield stop_switch
        cache.trim(limit, user, progress.note)


def _warn_of_sources(jobs: Sequence[Job], setups: Setups, progress: Progress) -> None:
    """Say what each build will not get, once for all the jobs of a source."""
    warnings = [warning for job in jobs for warning in setups.source(job).warnings]
    for warning in dict.fromkeys(warnings):
        progress.note(f"warning: {warning}")


def _runnable(jobs: Sequence[Job], skipped: dict[str, str]) -> list[Job]:
    return [job for job in jobs if not any(cell.id in skipped for cell in job.cells)]


def _take_stock(
    plan: Plan, chosen: Sequence[Job], skipped: dict[str, str], build: BuildContext
) -> list[Task]:
    """Keep the wheels that are current, remove those that are stale, and list the work that is left."""
    runnable = _runnable(chosen, skipped)
    earlier = EarlierBuild(plan, runnable, build.setups, build.wheelhouse)
    wheels = earlier.sort()
    sources = {job.settings.package: build.setups.source(job).release for job in chosen}
    for record in wheels.current:
        if record.provenance:
            sources[record.provenance.package] = record.provenance.source
    build.wheelhouse.start(wheels.current, wheels.of_others, skipped, sources)

    served = build.wheelhouse.served_cells()
    up_to_date = [cell for job in chosen for cell in job.cells if cell.id in served]
    if up_to_date:
        build.progress.note(f"up to date: {plural(len(up_to_date), 'cell')}")

    planned = {job.id: job for job in plan.jobs}
    tasks = []
    for job in runnable:
        unserved = [cell for cell in job.cells if cell.id not in served]
        if unserved:
            # The job keeps all of its archs, so that its wheels are those of a build from nothing.
            rest = job.with_cells(unserved)
            tasks.append(Task(rest, planned[job.id], earlier.reason_for(rest)))
    return tasks


def _run_tasks(tasks: Sequence[Task], plan: Plan, build: BuildContext) -> None:
    try:
        for package in dependencies.package_order([task.job for task in tasks], build.setups):
            own_tasks = [task for task in tasks if task.job.settings.package == package]
            scheduler.run(own_tasks, plan, build)
    except process.Stopped:
        stopped_by_a_failure = build.request.fail_fast and build.wheelhouse.manifest().failed
        if not stopped_by_a_failure:
            raise
