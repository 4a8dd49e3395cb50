"""Running a job under observation: setting up ``programs/read_trace.py``, and acting on its report."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wheelmatrix.builder import outside
from wheelmatrix.builder.outside import Observation
from wheelmatrix.builder.progress import JobLog
from wheelmatrix.builder.setups import Needs, Setup, Setups
from wheelmatrix.builder.workspace import gpu_queries, shared, shim_config
from wheelmatrix.builder.workspace.programs import read_trace
from wheelmatrix.engine.protocol import HOME, Log, Recipe
from wheelmatrix.planning.model import Compile
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.toolchain import tools, uv
from wheelmatrix.util import process, store
from wheelmatrix.util.errors import UnavailableError

_T = TypeVar("_T")


class StartAgain(Exception):
    """A job was not given what it turned out to need."""

    def __init__(self, reason: str, needs: Needs) -> None:
        super().__init__(reason)
        self.needs = needs


class _LateRequirements(msgspec.Struct):
    """What ``programs/late_requirements.py`` writes."""

    wanted: list[str]
    installed: list[str]


def until_satisfied(job: Compile, setups: Setups, log: JobLog, attempt: Callable[[Setup], _T]) -> _T:
    """Call ``attempt`` until the job has what it needs. ``attempt`` runs the job through ``run``."""
    needs = setups.expected_needs(job)
    while True:
        try:
            return attempt(setups.get(job, needs))
        except StartAgain as request:
            log.note(f"starting again: {request}")
            needs = request.needs
            if not needs.unobserved:
                setups.remember_needs(job, needs)


def run(
    step: Callable[[Recipe, Log], process.Result], recipe: Recipe, job: Compile, setup: Setup, log: Log
) -> tuple[process.Result, Observation]:
    """Take one of the engine's steps. Returns its outcome, and what it took from outside the job."""
    gpu_queries.answers_given(recipe.work, job)  # A script may have asked by naming a variable.
    folder = recipe.work / HOME / "observer"
    folder.mkdir()
    recipe = replace(recipe, stop_file=folder / "stop")
    unobserved = setup.needs.unobserved
    recipe_to_run = recipe if unobserved else _install(folder, recipe, job, setup)
    started = time.time_ns()
    outcome = step(recipe_to_run, log)
    gpu_answers = gpu_queries.answers_given(recipe.work, job)
    gpu_queries.require_no_use_of_compute_cap(recipe.work, job, outcome)
    if unobserved:
        return outcome, Observation(gpu_answers=gpu_answers, doubt=f"it could not be observed: {unobserved}")

    report_file = folder / "report.json"
    if not report_file.exists():
        if outcome.timed_out:
            return outcome, Observation(doubt="it was stopped")
        is_forbidden = (folder / "stop").exists()
        raise _without_observation("tracing is forbidden here" if is_forbidden else "the trace broke off")

    report: read_trace.Report = json.loads(report_file.read_bytes())
    _check_needs(report, setup, succeeded=outcome.ok)
    ours = setup.engine.host_paths(report["paths"], recipe)
    files = outside.fingerprints({path: report["paths"][path] for path in ours}, started)
    observation = Observation(files=files, gpu_answers=gpu_answers, doubt=report["doubt"])
    return outcome, _with_late_requirements(observation, recipe.work / HOME, job, setup)


def _install(folder: Path, recipe: Recipe, job: Compile, setup: Setup) -> Recipe:
    """Write the observer's files. Returns the recipe for a job that uses them."""
    try:
        strace = tools.install_strace(setup.pins)
    except UnavailableError:
        raise _without_observation("strace could not be installed") from None
    (folder.parent / "strace").symlink_to(strace)

    root = setup.engine.root(recipe.work)
    recipe = replace(recipe, shared=(*recipe.shared, strace))
    settings = _settings(recipe, job, setup, root)
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "calls").write_text(",".join(f"?{call}" for call in read_trace.CALLS))
    if settings["withholds_repository"]:
        _pretend_repository(recipe.work, setup.source)

    # The project's tests come after the repair. They download much, and cannot change the wheel.
    repair = f"(\n{recipe.repair}\n) && ! test -e {root}/{HOME}/observer/pause"
    return replace(recipe, repair=repair)


def _settings(recipe: Recipe, job: Compile, setup: Setup, root: str) -> read_trace.Settings:
    installs = [str(path) for path in recipe.shared]
    own = [str(recipe.work.parent), *(f"{root}/{name}" for name in (HOME, "project", "checkout"))]
    object_caches = [str(shim_config.objects_dir())]
    object_caches += re.findall(r"file:([^| ]+)", shim_config.storages(recipe.work / HOME))

    source = setup.source
    top = PurePosixPath(f"{root}/project" if source.project_folder == "." else f"{root}/checkout")
    is_whole_checkout = source.project_folder == "." and "." in source.work_trees
    work_trees = [top / name for name in source.work_trees]
    outer_folders = () if is_whole_checkout else (top / source.project_folder).parents
    protected = [] if shared.may_patch(job, setup) else installs
    return read_trace.Settings(
        covered=[*own, *installs, *object_caches, str(store.cache_dir() / "toolchains")],
        shared=protected,
        downloads=str(uv.cache_dir()),
        work_trees=list(map(str, work_trees)),
        outer_folders=list(map(str, outer_folders)),
        withholds_repository=_withholds_repository(setup),
    )


def _withholds_repository(setup: Setup) -> bool:
    return setup.source.can_get_repository and setup.needs.repository == "no"


def _pretend_repository(work: Path, source: Snapshot) -> None:
    """Many tools only check that ``.git`` or git exists. They are told the truth, and need no more."""
    for name in source.work_trees:
        (work / "project" / name / ".git").mkdir(parents=True)
    git = work / HOME / "bin/git"
    git.unlink(missing_ok=True)
    git.write_text("#!/bin/sh\nexit 128\n")
    git.chmod(0o755)


def _check_needs(report: read_trace.Report, setup: Setup, *, succeeded: bool) -> None:
    needs = setup.needs
    if report["hindered"]:
        raise _without_observation(report["hindered"])
    if report["asked_git"] and _withholds_repository(setup):
        raise StartAgain("the build asks git, so it gets the repository", replace(needs, repository="yes"))
    if report["wrote_to_shared"]:
        reason = "the build writes to what jobs share, so it gets a copy"
        raise StartAgain(reason, replace(needs, copies=True))
    if needs.repository == "as last time" and succeeded and not report["asked_git"]:
        raise StartAgain("the build has stopped asking git", replace(needs, repository="no"))


def _without_observation(reason: str) -> StartAgain:
    return StartAgain(reason, Needs.without_observation(reason))


def _with_late_requirements(observation: Observation, home: Path, job: Compile, setup: Setup) -> Observation:
    """The packages that the backend asked for as it ran count by their versions, and not as a download."""
    file = home / "late-requirements.json"
    if not file.exists():
        return observation
    late = msgspec.json.decode(file.read_bytes(), type=_LateRequirements)
    wanted = "\n".join(late.wanted)
    newest = outside.newest(wanted, job, setup.pins)
    if not set(late.installed) <= set(newest):
        return replace(observation, doubt=observation.doubt or f"it downloaded {', '.join(late.installed)}")
    return replace(observation, packages={wanted: newest})
