"""The engine that builds in a container, through cibuildwheel."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.engine import images, steps
from wheelmatrix.engine.containers import SHORT_COMMAND_SECONDS, ContainerRuntime
from wheelmatrix.engine.protocol import (
    BUILD_FLAGS,
    HOME,
    LAUNCHER,
    ContainerImage,
    Log,
    Mount,
    Recipe,
    SharedAccess,
)
from wheelmatrix.source.cibuildwheel_settings import Tests
from wheelmatrix.toolchain import indexes
from wheelmatrix.util import process
from wheelmatrix.util.versions import PythonVersion

# A build's variables enter the container with this in front of their names. Under their own names
# they would act on cibuildwheel and on the docker client too.
_VARIABLE_PREFIX = "WHEELMATRIX_SET_"


class ContainerEngine:
    """Runs each job in a new container of one image. See ``protocol.Engine``."""

    isolates_paths = True

    def __init__(
        self,
        runtime: ContainerRuntime,
        base: images.Image,
        python: PythonVersion,
        make_clean_room: Callable[[str], str],
    ) -> None:
        self._runtime = runtime
        self._base = base
        self._python = python
        self._make_clean_room = make_clean_room

    @property
    def name(self) -> str:
        return self._runtime.name

    @property
    def image(self) -> str:
        return self._base.identity

    def root(self, work: Path) -> str:
        return ""

    def python_home(self, work: Path, python: PythonVersion) -> str:
        return f"/opt/python/{images.python_folder(python)}"

    def network_variables(self, *, offline: bool) -> dict[str, str]:
        return self._runtime.network_variables(offline=offline)

    def inherited_variables(self) -> dict[str, str]:
        return {}

    def host_paths(self, paths: Iterable[str], recipe: Recipe) -> list[str]:
        mounted = [*indexes.local_paths(), *(mount.path for mount in recipe.mounts)]
        prefixes = tuple(f"{path}/" for path in mounted)
        return [path for path in paths if f"{path}/".startswith(prefixes)]

    def shared_access(self, work: Path, *, needs_usual_rights: bool) -> SharedAccess:
        return SharedAccess.READ_ONLY

    def run_in_image(self, argv: process.Argv) -> process.Result:
        return self._runtime.run(self._base.name, argv, timeout=SHORT_COMMAND_SECONDS, split=True)

    def build_image(self) -> ContainerImage:
        return ContainerImage(self._runtime, self._base.name)

    def clean_room(self, glibc: str) -> ContainerImage:
        return ContainerImage(self._runtime, self._make_clean_room(glibc))

    def reclaim(self, work: Path, *shared_folders: Path) -> None:
        self._runtime.reclaim(self._base.name, work, *shared_folders)

    def build(self, recipe: Recipe, log: Log) -> process.Result:
        if recipe.is_pure:  # cibuildwheel refuses such a wheel.
            return self._run_steps(recipe, "build", log)
        # -P keeps the project, which is the working directory, off cibuildwheel's import path.
        argv = [sys.executable, "-P", "-m", "cibuildwheel"]
        argv += [f"--only={recipe.identifier}", f"--output-dir={recipe.work / 'out'}", f"./{recipe.package}"]
        image = images.ready(self._runtime, self._base, self._python)
        prefixed = _prefixed_variables(recipe)

        with self._container_flags(recipe) as flags:
            engine = f"{self.name}; disable_host_mount: true; create_args: {shlex.join(flags)}"
            env = {
                **_environment_without_cibuildwheel_settings(),
                **_cibuildwheel_options(_with_names_restored(recipe)),
                **prefixed,
                "CIBW_ENVIRONMENT_PASS": " ".join(prefixed),
                "CIBW_CONTAINER_ENGINE": engine,
                f"CIBW_MANYLINUX_{os.uname().machine.upper()}_IMAGE": image,
                "TMPDIR": str(recipe.work / "tmp"),
            }
            return _run(argv, recipe, env, log)

    def build_sdist(self, recipe: Recipe, log: Log) -> process.Result:
        return self._run_steps(recipe, "sdist", log)  # cibuildwheel makes wheels only.

    def _run_steps(self, recipe: Recipe, action: steps.Action, log: Log) -> process.Result:
        (recipe.work / "out").mkdir()
        command = steps.install(_with_names_restored(recipe), self.root(recipe.work), action)
        image = images.ready(self._runtime, self._base, self._python)
        prefixed = _prefixed_variables(recipe)

        with self._container_flags(recipe, [Mount(recipe.work, writable=True)]) as flags:
            flags += [*_project_volume(recipe), f"--volume={recipe.work / 'out'}:/out"]
            flags += [f"--env={name}" for name in prefixed]
            argv = [self.name, "run", *flags, image, *command]
            return _run(argv, recipe, os.environ | prefixed, log)

    def shell(self, recipe: Recipe) -> int:
        command = steps.install(_with_names_restored(recipe), self.root(recipe.work), "shell")
        image = images.ready(self._runtime, self._base, self._python)
        prefixed = _prefixed_variables(recipe)

        with self._container_flags(recipe, [Mount(recipe.work, writable=True)]) as flags:
            flags += [*_project_volume(recipe), "--interactive"]
            if sys.stdin.isatty():
                flags.append("--tty")
            flags += [f"--env={name}" for name in prefixed]
            return process.interact([self.name, "run", *flags, image, *command], env=os.environ | prefixed)

    @contextlib.contextmanager
    def _container_flags(self, recipe: Recipe, more: Sequence[Mount] = ()) -> Iterator[list[str]]:
        """The flags of a job's container. When the block ends it is removed, and its files reclaimed."""
        shared = [Mount(path) for path in recipe.shared]
        mounts = [mount for mount in recipe.mounts if mount.path.exists()]
        own_flags = [f"--volume={recipe.work / HOME}:/{HOME}", f"--entrypoint=/{LAUNCHER}"]
        if (recipe.work / "project").is_symlink():
            # The launcher makes the container's /checkout from this, and its /project from the link.
            own_flags.append(f"--volume={recipe.work / 'checkout'}:/{HOME}/checkout:ro")
            (recipe.work / HOME / "project").symlink_to((recipe.work / "project").readlink())
        try:
            with self._runtime.tracked([*shared, *mounts, *more]) as flags:
                yield [*flags, *own_flags]
        finally:
            written = [mount.path for mount in recipe.mounts if mount.writable]
            self.reclaim(recipe.work, *written)


def _run(argv: process.Argv, recipe: Recipe, env: dict[str, str], log: Log) -> process.Result:
    project = recipe.work / "project"
    return process.run(
        argv, cwd=project, env=env, timeout=recipe.timeout, log=log, stop_file=recipe.stop_file
    )


def _project_volume(recipe: Recipe) -> list[str]:
    """The flag from which the launcher makes a container's /project, unless it does so from the checkout."""
    project = recipe.work / "project"
    return [] if project.is_symlink() else [f"--volume={project}:/{HOME}/source:ro"]


def _environment_without_cibuildwheel_settings() -> dict[str, str]:
    """This process's environment. With GitHub's variables, cibuildwheel would overwrite our job summary."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("CIBW_", "GITHUB_"))}


def _prefixed_variables(recipe: Recipe) -> dict[str, str]:
    return {_VARIABLE_PREFIX + name: value for name, value in recipe.variables.items()}


def _with_names_restored(recipe: Recipe) -> Recipe:
    """The recipe, with first assignments that give the prefixed variables their own names back."""
    restoring = [f'{name}="${_VARIABLE_PREFIX}{name}"' for name in recipe.variables]
    return replace(recipe, assignments=(*restoring, *recipe.assignments))


def _cibuildwheel_options(recipe: Recipe) -> dict[str, str]:
    """The recipe as cibuildwheel's variables. Each replaces the project's setting, which the recipe holds."""
    tests = recipe.tests or Tests(command="")
    return {
        "CIBW_ENVIRONMENT": " ".join(recipe.assignments),
        "CIBW_BEFORE_ALL": recipe.before_all,
        "CIBW_BEFORE_BUILD": recipe.before_build,
        "CIBW_BUILD_FRONTEND": f"build; args: {' '.join(BUILD_FLAGS)}",
        "CIBW_CONFIG_SETTINGS": shlex.join(recipe.config_settings),
        "CIBW_REPAIR_WHEEL_COMMAND": recipe.repair,
        "CIBW_TEST_COMMAND": tests.command,
        "CIBW_BEFORE_TEST": tests.before,
        "CIBW_TEST_REQUIRES": shlex.join(tests.requires),
        "CIBW_TEST_EXTRAS": tests.extras.strip("[]"),
        "CIBW_TEST_SOURCES": shlex.join(tests.sources),
        "CIBW_TEST_ENVIRONMENT": " ".join(tests.assignments),
        "CIBW_TEST_GROUPS": "",
        "CIBW_TEST_SKIP": "",
        "CIBW_AUDIT_COMMAND": "",
        "CIBW_LOG_FOLD_MODE": "disabled",
    }
