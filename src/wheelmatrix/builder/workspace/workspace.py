"""A job's working folder: how it is filled, and its removal."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wheelmatrix.builder.inputs.setups import Setup
from wheelmatrix.builder.workspace import (
    auditwheel,
    compilers,
    gpu_queries,
    hooks,
    scratch,
    search_paths,
    shared,
    shim_config,
    variables,
    venv,
)
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.engine.protocol import HOME, LAUNCHER, Mount, Recipe
from wheelmatrix.planning.cells import Job
from wheelmatrix.source import cibuildwheel_settings, snapshot
from wheelmatrix.toolchain import tools as build_tools
from wheelmatrix.util import store

_PROGRAMS = Path(__file__).with_name("programs")


def has_own_folder(setup: Setup) -> bool:
    """Whether each job of a family has a folder to itself, so that they can run side by side.

    They do where a build sees any folder under one path, as in a container. Elsewhere they share one, since
    an object whose flags or debug information name the folder could not be shared between two.
    """
    return setup.engine.root(Path("/one")) == setup.engine.root(Path("/another"))


@contextlib.contextmanager
def prepared(job: Job, setup: Setup, jobs: int) -> Iterator[Recipe]:
    """Fill a folder for a job that may run ``jobs`` compilers, and give the recipe to run there.

    The folder is gone when the block ends. Jobs that need the same folder take turns in it.
    """
    owner = job.id if has_own_folder(setup) else job.family
    work = scratch.root() / store.digest(owner, setup.source.release)[:12]
    with contextlib.ExitStack() as stack:
        with scratch.naming_a_full_disk(work.parents[1]):
            stack.enter_context(store.locked(work.with_suffix(".lock")))
        if work.exists():  # A killed run left it, perhaps with files of a container's root.
            setup.engine.reclaim(work, shim_config.objects_dir())
        _remove_if_possible(work)
        if work.exists():  # Only an engine that is not at hand could delete it.
            work.rename(tempfile.mkdtemp(prefix="left-", dir=work.parent))
        stack.callback(_remove_if_possible, work)

        installs = shared.install(job, setup)
        with scratch.naming_a_full_disk(work.parents[1]):
            recipe = _fill(work, job, setup, installs, jobs)
        yield recipe


def tools(setup: Setup) -> Path:
    """The prefix that holds ccache, patchelf and the shim's Python."""
    return build_tools.install(setup.tools, setup.pins)


def _fill(work: Path, job: Job, setup: Setup, installs: dict[str, Path], jobs: int) -> Recipe:
    engine = setup.engine
    layout = Layout(
        work=work, root=engine.root(work), python_home=engine.python_home(work, job.python_version)
    )
    for name in ("tmp", f"{HOME}/bin", f"{HOME}/prefix"):
        (work / name).mkdir(parents=True)
    _copy_source(setup.source, work, whole_seconds=bool(engine.image))
    shutil.copytree(_PROGRAMS, layout.folder / "programs", ignore=shutil.ignore_patterns("__pycache__"))
    (work / LAUNCHER).chmod(0o755)

    access = engine.shared_access(work, needs_usual_rights=bool(setup.needs.unobserved))
    shared.provide(layout, installs, access, may_patch=shared.may_patch(job, setup))
    venv.make(layout, job.python_version, installs["python"])
    compilers.install(layout, job, setup, installs.get("torch"))
    if setup.toolchain.mounts:
        shared.list_tools(layout, setup.toolchain)
    gpu_queries.install(layout, job, setup)
    search_paths.install(layout, job, setup)
    auditwheel.install(layout, job, setup)
    config_settings = _config_settings(layout, job, setup)

    # The repair reads these, and a hook on the local engine may fill them.
    library_folders = [Mount(folder) for folder in setup.library_path]
    recipe = Recipe(
        work=work,
        package=setup.source.package_in_project,
        identifier=cibuildwheel_settings.identifier(job.python_version, job.platform),
        variables=engine.network_variables(offline=setup.pins.offline) | setup.variables,
        assignments=tuple(variables.assignments(layout, job, setup, jobs)),
        before_all=hooks.before_all(layout, job, setup),
        before_build=hooks.before_build(layout, job, setup, config_settings),
        config_settings=_as_pairs(config_settings),
        repair=setup.project.repair or auditwheel.DEFAULT_COMMAND,
        tests=setup.project.tests,
        shared=tuple(installs.values()),
        mounts=(*library_folders, Mount(shim_config.objects_dir(), writable=True)),
        shared_access=access,
        timeout=job.settings.timeout,
    )
    return gpu_queries.only_for_the_build(recipe, layout, job)


def _copy_source(source: snapshot.Snapshot, work: Path, *, whole_seconds: bool) -> None:
    """Make ``project``. It is the same folder of the source whether or not the job gets the checkout too."""
    if source.project_folder == ".":
        snapshot.copy(source, work / "project", whole_seconds=whole_seconds)
    else:
        snapshot.copy(source, work / "checkout", whole_seconds=whole_seconds)
        (work / "project").symlink_to(f"checkout/{source.project_folder}")


def _config_settings(layout: Layout, job: Job, setup: Setup) -> dict[str, tuple[str, ...]]:
    """The settings for the build backend: the project's own, overridden by the matrix's."""
    settings = dict(setup.project.config_settings)
    for key, values in job.settings.config_settings.items():
        settings[key] = tuple(variables.expand(value, job, layout) for value in values)
    return settings


def _as_pairs(config_settings: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    pairs = []
    for key, values in config_settings.items():
        pairs += [f"{key}={value}" for value in values]
    return tuple(pairs)


def _remove_if_possible(work: Path) -> None:
    # What cannot be deleted now must not hide the job's own outcome. The next run tries again.
    with contextlib.suppress(OSError):
        store.remove(work)
