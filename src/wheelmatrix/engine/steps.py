"""Handing a recipe to ``steps.sh``, which carries it out where cibuildwheel does not run."""

import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal

from wheelmatrix.engine.protocol import BUILD_FLAGS, HOME, Recipe
from wheelmatrix.source.cibuildwheel_settings import Tests

Action = Literal["build", "sdist", "shell"]

_SCRIPT = Path(__file__).with_name("steps.sh")
# steps.sh passes the wheel as the first argument of the repair and test commands.
_WHEEL = '"$1"'


def install(recipe: Recipe, root: str, action: Action) -> list[str]:
    """Put the script and the recipe into the job's folder, and return the command that runs them.

    The recipe travels in a file, since any user of the machine can read a command line.
    """
    folder = recipe.work / HOME
    shutil.copyfile(_SCRIPT, folder / "steps.sh")
    lines = [f"wm_{name}={shlex.quote(value)}\n" for name, value in _values(recipe, root).items()]
    (folder / "recipe.sh").write_text("".join(lines), errors="surrogateescape")
    return ["/bin/sh", f"{root}/{HOME}/steps.sh", f"{root}/{HOME}/recipe.sh", action]


def _values(recipe: Recipe, root: str) -> dict[str, str]:
    """The variables that the script reads, without their prefix."""
    from cibuildwheel.util.helpers import prepare_command

    project = f"{root}/project"
    package = str(PurePosixPath(project, recipe.package))

    def filled(command: str, **more: str) -> str:
        return prepare_command(command, project=project, package=package, **more)

    config_settings = [f"--config-setting={filled(setting)}" for setting in recipe.config_settings]
    tests = recipe.tests or Tests(command="")
    return {
        "root": root,
        "home": f"{root}/{HOME}",
        "project": project,
        "package": package,
        "identifier": recipe.identifier,
        "exports": _exports(recipe.assignments),
        "before_all": filled(recipe.before_all),
        "before_build": filled(recipe.before_build),
        "build_options": shlex.join([*BUILD_FLAGS, *config_settings]),
        "repair": filled(recipe.repair, wheel=_WHEEL, dest_dir=f"{root}/out"),
        "test_exports": _exports(tests.assignments),
        "before_test": filled(tests.before),
        "test_requires": shlex.join(tests.requires),
        "test_extras": tests.extras,
        "test_sources": shlex.join(tests.sources),
        "test_command": filled(tests.command, wheel=_WHEEL),
    }


def _exports(assignments: Iterable[str]) -> str:
    return "\n".join(f"export {assignment}" for assignment in assignments)
