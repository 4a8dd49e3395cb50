"""A project's own cibuildwheel settings. cibuildwheel itself reads them, so that both engines agree."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import PythonVersion

if TYPE_CHECKING:
    from cibuildwheel.options import BuildOptions


class Tests(msgspec.Struct, frozen=True, kw_only=True):
    """The tests of a project's own cibuildwheel settings."""

    command: str
    before: str = ""
    requires: tuple[str, ...] = ()
    extras: str = ""
    sources: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()


class ProjectSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings for one Python on one platform."""

    variables: dict[str, str] = {}
    """This machine's variables that ``environment-pass`` names."""
    assignments: tuple[str, ...] = ()
    """The assignments of ``environment``, for a shell to evaluate: ``NAME="$OTHER/text"``."""
    before_all: str = ""
    before_build: str = ""
    config_settings: dict[str, tuple[str, ...]] = {}
    repair: str = ""
    tests: Tests | None = None


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """What the project's ``build`` and ``skip`` choose."""

    pythons: tuple[PythonVersion, ...]
    is_explicit: bool
    """Whether ``build`` names versions, and does not just take all that there are."""
    image: str


def identifier(python: PythonVersion, platform: str) -> str:
    """cibuildwheel's name for one build, such as ``cp312-manylinux_x86_64``."""
    return f"{python.abi_tag}-manylinux_{platform}"


def read(package: Path, build: str, overrides: Mapping[str, str]) -> ProjectSettings:
    """The settings for one build identifier. ``overrides`` are ``CIBW_*`` variables."""
    from cibuildwheel.environment import EnvironmentAssignmentRaw

    options = _options(package, build, overrides)

    # cibuildwheel keeps both kinds in one list. Those that are passed on are "raw": no shell evaluates them.
    variables = {}
    assignments = []
    for assignment in options.environment.assignments:
        if isinstance(assignment, EnvironmentAssignmentRaw):
            variables[assignment.name] = assignment.value
        else:
            assignments.append(repr(assignment))

    config_settings = {}
    for key, value in options.config_settings.items():
        config_settings[key] = (value,) if isinstance(value, str) else tuple(value)

    return ProjectSettings(
        variables=variables,
        assignments=tuple(assignments),
        before_all=options.before_all,
        before_build=options.before_build or "",
        config_settings=config_settings,
        repair=options.repair_command,
        tests=_tests(options, build),
    )


def selection(package: Path, pythons: Iterable[PythonVersion], platform: str) -> Selection:
    """Which of these Pythons the project builds for on a platform, and in which image."""
    options = _options(package, None, {})
    selector = options.build_selector
    return Selection(
        pythons=tuple(python for python in pythons if selector(identifier(python, platform))),
        is_explicit=re.search(r"cp3[\d{\[]", selector.build_config) is not None,
        image=(options.manylinux_images or {}).get(platform, ""),
    )


def _options(package: Path, build: str | None, overrides: Mapping[str, str]) -> "BuildOptions":
    # cibuildwheel is slow to import, and most commands never need it.
    from cibuildwheel.errors import FatalError
    from cibuildwheel.options import CommandLineArguments, Options

    arguments = CommandLineArguments.defaults()
    arguments.package_dir = package
    # This machine's CIBW_* variables would change a wheel behind the matrix's back.
    env = {name: value for name, value in os.environ.items() if not name.startswith("CIBW_")}
    env.update(overrides)
    try:
        return Options("linux", arguments, env).build_options(build)
    except (FatalError, Exception) as error:  # FatalError is no Exception, and the readers raise many kinds.
        cause = f"the cibuildwheel settings in {package} are wrong: {error}"
        raise InputError(cause, "correct them in the project") from None


def _tests(options: "BuildOptions", build: str) -> Tests | None:
    if not options.test_command or not options.test_selector(build):
        return None
    return Tests(
        command=_with_failure_message("test-command", options.test_command),
        before=_with_failure_message("before-test", options.before_test or ""),
        requires=tuple(options.test_requires),
        extras=options.test_extras,
        sources=tuple(options.test_sources),
        assignments=tuple(repr(assignment) for assignment in options.test_environment.assignments),
    )


def _with_failure_message(setting: str, command: str) -> str:
    """The command, made to print a line if it fails. The build's report goes by that line."""
    if not command:
        return ""
    return f'(\n{command}\n) || (echo "wheelmatrix: the project\'s {setting} failed" >&2; exit 1)'
