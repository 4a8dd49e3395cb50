"""The programs that nvcc runs for a command."""

import os
import re
from typing import NamedTuple

from wheelmatrix.shim import arguments, programs


class Step(NamedTuple):
    """One call of cicc or ptxas."""

    args: list[str]
    scratch: str
    """The folder of nvcc's intermediate files."""

    @property
    def output(self) -> str:
        return self.value("-o")

    def value(self, option: str) -> str:
        return self.args[self.args.index(option) + 1]

    def input(self, suffix: str) -> str:
        (path,) = (arg for arg in self.args if arg.endswith(suffix) and arg != self.output)
        return path


class DryRun:
    """What nvcc says that it would do."""

    def __init__(self, argv: list[str], env: dict[str, str], scratch: str) -> None:
        self.variables: dict[str, str] = {}
        """Those that nvcc sets from its profile, such as the folder of cicc."""
        self.steps: list[tuple[str, Step]] = []
        """Each program's name, and its call."""
        report = programs.dry_run(argv, env, is_nvcc=True)
        for line in re.findall(r"^#\$ (.+)", report, re.MULTILINE):
            if assignment := re.fullmatch(r"(\w+)=(.*)", line):
                self.variables[assignment[1]] = assignment[2]
            else:
                program, *args = arguments.words(line)
                self.steps.append((os.path.basename(program), Step(args, scratch)))
