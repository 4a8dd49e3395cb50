"""Running a project's own test command against the installed wheel, and nothing else."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelmatrix import process
from wheelmatrix.errors import UnavailableError
from wheelmatrix.verify import libraries, outcome
from wheelmatrix.verify.install import Installed

_WORD = re.compile(r"""[^\s'"=:;&|<>()]+""")


@dataclass(frozen=True)
class Ran:
    result: process.Result
    imported: frozenset[str]
    """The modules that the environment's Pythons held when they ended."""


def run(installed: Installed, command: str, what: str = "", env: Mapping[str, str] | None = None) -> Ran:
    """Run a shell command in a folder that holds only those files of the project that it names.

    ``what`` is its name in messages.
    """
    room = installed.room
    cwd, witness = room.empty_folder(), room.empty_folder() / "witness"
    witness.touch()
    if project := room.options.project:
        _bring(command, project, cwd, installed)
    hook = {"PYTHONPATH": str(room.probe("sitecustomize").parent), "WHEELMATRIX_WITNESS": str(witness)}
    result = room.run(
        ["/bin/sh", "-c", command], cwd=cwd, env={**hook, "PYTHONNOUSERSITE": "1", **(env or {})}
    )
    what = what or f"`{command}`"
    if not result.ok and (lack := libraries.lack(what, outcome.last_words(result.output), room.options)):
        raise lack
    imported: set[str] = set()
    for line in os.fsdecode(witness.read_bytes()).splitlines():
        prefix, *modules = line.split("\0")
        if Path(prefix) == room.prefix:
            imported.update(modules)
        elif any(
            name in modules or f"named {name!r}" in result.output for name in installed.inventory.modules
        ):
            raise UnavailableError(
                f"{what} ran the Python in {prefix}, not the one that has the wheel",
                "start the tool with `python -m`, and list it in `smoke.requires`",
            )
    return Ran(result, frozenset(imported))


def _bring(command: str, project: Path, cwd: Path, installed: Installed) -> None:
    """Files are copied, as Python would follow a link to a script and import from the folder there."""
    for name in {word.removeprefix("./").partition("/")[0] for word in _WORD.findall(command)}:
        source = project / name
        if name in ("", ".", "..") or name.partition(".")[0] in installed.inventory.modules:
            continue
        if os.path.isdir(source):  # noqa: PTH112 (Path raises for a word that is too long for a name)
            (cwd / name).symlink_to(source.resolve())
        elif os.path.isfile(source):  # noqa: PTH113
            shutil.copy(source, cwd / name)
