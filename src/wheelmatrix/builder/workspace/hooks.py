"""The commands that run before a build: the project's hooks, the matrix's, and steps of our own.

Each is written to a file, since a hook may hold a login, and any user can read a command line.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace import search_paths, variables
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.planning.model import Compile
from wheelmatrix.toolchain import sites


def has_any(job: Compile, setup: Setup) -> bool:
    """Whether the matrix or the project runs commands of its own before the build."""
    settings = job.options
    project = setup.project
    return any((settings.before_all, settings.before_build, project.before_all, project.before_build))


def before_all(layout: Layout, job: Compile, setup: Setup) -> str:
    """The command that starts a job."""
    commands = search_paths.image_commands(layout, job, setup)
    of_project = len(commands) if setup.project.before_all else None
    commands += _hooks(layout, job, setup, setup.project.before_all, job.options.before_all)
    return _in_order(layout, "before-all", commands, of_project)


def before_build(
    layout: Layout, job: Compile, setup: Setup, config_settings: Mapping[str, Sequence[str]]
) -> str:
    """The command that runs next, and leaves the Python environment complete."""
    commands = _install_deferred_requirements(layout)
    of_project = len(commands) if setup.project.before_build else None
    commands += _hooks(layout, job, setup, setup.project.before_build, job.options.before_build)
    commands.append(_install_late_requirements(layout, setup, config_settings))
    return _in_order(layout, "before-build", commands, of_project)


def _hooks(
    layout: Layout, job: Compile, setup: Setup, of_project: str, of_matrix: Sequence[str]
) -> list[str]:
    """The project's hook and then the matrix's, with their placeholders filled."""
    commands = [of_project] if of_project else []
    commands += [variables.expand(command, job, setup, layout) for command in of_matrix]
    if not commands:
        return []
    from cibuildwheel.util.helpers import prepare_command

    package = _package(layout, setup)
    return [prepare_command(command, project=layout.project, package=package) for command in commands]


def _install_deferred_requirements(layout: Layout) -> list[str]:
    """The command, if one is needed, for the build requirements that only the job's compilers can build."""
    listing = layout.folder / "site" / sites.DEFERRED
    if not (listing.exists() and listing.read_text()):
        return []
    home = layout.home
    install = [f"{home}/uv", "pip", "install", f"--python={home}/venv/bin/python", "--no-deps", "--no-cache"]
    return [shlex.join([*install, f"--requirements={home}/site/{sites.DEFERRED}"])]


def _install_late_requirements(
    layout: Layout, setup: Setup, config_settings: Mapping[str, Sequence[str]]
) -> str:
    """The command that installs what the build backend asks for only once it runs."""
    # As a frontend passes them: a setting that is given once is no list.
    settings = {key: values[0] if len(values) == 1 else values for key, values in config_settings.items()}
    layout.write("config-settings.json", json.dumps(settings))
    return shlex.join(
        ["python", f"{layout.programs}/late_requirements.py", _package(layout, setup), layout.home]
    )


def _package(layout: Layout, setup: Setup) -> str:
    return str(PurePosixPath(layout.project, setup.source.package_in_project))


def _in_order(layout: Layout, stage: str, commands: Sequence[str], of_project: int | None) -> str:
    """Write each command to a file, and return the one that runs them all.

    ``of_project`` is the index of the project's own hook. Its file is named so, for a failure's report.
    """
    if not commands:
        return ""
    scripts = []
    for index, command in enumerate(commands):
        suffix = "of-project" if index == of_project else index + 1
        name = f"hooks/{stage}-{suffix}.sh"
        layout.write(name, f"{command}\n")
        scripts.append(f"{layout.home}/{name}")
    return shlex.join(["sh", f"{layout.programs}/run_hooks.sh", *scripts])
