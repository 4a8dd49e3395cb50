"""The recipe that an engine is given, and the interface that every engine implements."""

import enum
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from wheelmatrix.source.cibuildwheel_settings import Tests
from wheelmatrix.util import process
from wheelmatrix.util.versions import PythonVersion

if TYPE_CHECKING:
    from wheelmatrix.engine.containers import ContainerRuntime

Log = Callable[[str], object]

HOME = "wheelmatrix"
"""The folder, beside the project's, that holds everything that wheelmatrix gives a build."""

LAUNCHER = f"{HOME}/programs/launch.sh"
"""The script through which an engine starts a job. It takes the command as its arguments."""

BUILD_FLAGS = ("--no-isolation", "--skip-dependency-check")
"""For ``python -m build``. The build requirements are resolved and installed beforehand."""


class SharedAccess(enum.Enum):
    """What becomes of a build's writes to the installations that jobs share."""

    COPY_ON_WRITE = enum.auto()
    """They succeed, and no other job sees them."""
    READ_ONLY = enum.auto()
    """They fail."""
    WRITABLE = enum.auto()
    """They change what other jobs see."""


class Mount(NamedTuple):
    """A path of this machine that a container sees under the same name."""

    path: Path
    writable: bool = False


class ContainerImage(NamedTuple):
    """An image, and the docker or podman that has it."""

    runtime: "ContainerRuntime"
    name: str


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """How to make one repaired wheel. Commands are shell text, with cibuildwheel's placeholders."""

    work: Path
    """The job's folder. It holds ``project``, ``tmp`` and ``HOME``, and the wheel is written to ``out``.

    If the build gets a checkout of which the project is only a part, ``project`` links into ``checkout``.
    """
    package: str
    """The package's folder, relative to ``project``."""
    identifier: str
    """cibuildwheel's name for the Python and the platform."""
    variables: dict[str, str]
    """Variables that are set as they are. They may hold secrets."""
    assignments: tuple[str, ...]
    """Shell assignments such as ``NAME="$OTHER/text"``, evaluated in order after ``variables``."""
    before_all: str
    before_build: str
    config_settings: tuple[str, ...]
    repair: str
    tests: Tests | None
    shared: tuple[Path, ...]
    """The installations that other jobs use too. The build reads them, and must not change them."""
    mounts: tuple[Mount, ...]
    """What else it needs of this machine. A container gets those that exist."""
    shared_access: SharedAccess
    """What ``Engine.shared_access`` answered for this job."""
    timeout: float | None
    is_pure: bool = False
    """Whether the wheel is meant to hold no compiled code."""
    stop_file: Path | None = None
    """The job is ended as soon as this file exists."""


class Engine(Protocol):
    """A place where a job runs. Callers ask it, and never test which kind it is."""

    @property
    def name(self) -> str:
        """``local``, ``docker`` or ``podman``."""

    @property
    def image(self) -> str:
        """The name and hash of the image that builds run in; empty if there is none."""

    @property
    def isolates_paths(self) -> bool:
        """Whether a build sees any folder under one path, so that similar jobs can run side by side."""

    def root(self, work: Path) -> str:
        """The path under which a build sees ``work``, with no slash at its end."""

    def python_home(self, work: Path, python: PythonVersion) -> str:
        """The path under which a build sees its virtual environment."""

    def network_variables(self, *, offline: bool) -> dict[str, str]:
        """The variables that lead pip, uv, curl and git in a build to this machine's indexes and proxy."""

    def inherited_variables(self) -> dict[str, str]:
        """The other variables of this machine that every build gets, such as ``PATH``."""

    def host_paths(self, paths: Iterable[str], recipe: Recipe) -> list[str]:
        """Of the paths that a build used, those that name this machine's files and not an image's."""

    def shared_access(self, work: Path, *, needs_usual_rights: bool) -> SharedAccess:
        """How well a build in ``work`` is kept from changing the paths in ``Recipe.shared``.

        ``needs_usual_rights`` says that it may run a program such as sudo.
        """

    def run_in_image(self, argv: process.Argv) -> process.Result:
        """Run a short command in the image that builds run in, with its two output streams apart."""

    def build_image(self) -> ContainerImage | None:
        """The image that builds run in, to test a wheel there. None if tests run on this machine."""

    def clean_room(self, glibc: str) -> ContainerImage | None:
        """An image with this glibc and little else, to test a wheel in. None if tests run on this machine."""

    def reclaim(self, work: Path, *shared_folders: Path) -> None:
        """Make the files that a build left in its own folder, and in shared ones, the user's own."""

    def build(self, recipe: Recipe, log: Log) -> process.Result:
        """Run the hooks, make the wheel, repair it and run the project's tests."""

    def build_sdist(self, recipe: Recipe, log: Log) -> process.Result:
        """Run the hooks, and make the project's sdist in ``HOME/sdist``."""

    def shell(self, recipe: Recipe) -> int:
        """Open a shell where the build would start, and return its exit code."""
