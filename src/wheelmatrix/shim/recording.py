"""Writing down each command, for ``builder.command_log`` to read when the build has ended."""

import os
import re
import time

from wheelmatrix.shim import files, headers
from wheelmatrix.shim.command import PREPROCESS_FLAGS, Command

LOG_NAME = "commands"

# What differs between runs or Pythons in the names of build folders: tmpk3_x9a0z, cpython-312 and cp314t.
CHANGING_PARTS = re.compile(r"(?<=tmp)[a-z0-9_]{8}|(?:cpython-|cp|python|py)3\.?\d+t?")

_TORCH_INCLUDE = re.compile(rb'#\s*include\s*[<"](torch/[\w/.]+)')
_TORCH_NAME = re.compile(
    rb"""
    \b(?: (?:torch|py|pybind11) \s*::\s* \w+
        | torch \s* [;{]                        # `using namespace torch;` and the like
        | (?:TORCH_LIBRARY|PYBIND11_|THP|Py[A-Z_]) \w* )
    """,
    re.VERBOSE,
)


class Recording:
    """One line of the log, in the making. Its fields are those of ``builder.command_log.Record``."""

    def __init__(self, command: Command) -> None:
        self._command = command
        is_probe = command.is_probe or command.has(PREPROCESS_FLAGS)
        self.fields: dict[str, object] = {
            "argv": command.argv,
            "cwd": os.getcwd(),
            "started": time.monotonic(),
            "is_probe": is_probe,
            "device": command.is_device and bool(command.sources) and not is_probe,
            "notes": [] if is_probe else command.notes,
        }
        if command.is_cacheable:
            self.fields["unit"] = unit_name(command)

    def add_use_of_torch(self, depfile: str) -> None:
        """Note what the project's own files, among those that a compile read, ask of torch."""
        rule = files.read(depfile)
        if b"/torch/" not in rule:
            return
        config = self._command.config
        cwd = os.getcwd()
        paths = [os.path.normpath(os.path.join(cwd, path)) for path in headers.prerequisites(rule)]
        own = [path for path in paths if config.is_in_project(path)]
        text = b"\n".join(map(files.read, own))
        # An `#if` may have skipped an include.
        included = {name for name in _TORCH_INCLUDE.findall(text) if b"/" + name in rule}
        names = {b"".join(name.split()) for name in _TORCH_NAME.findall(text)}
        self.fields["torch_headers"] = sorted(map(os.fsdecode, included))
        self.fields["torch_names"] = sorted(map(os.fsdecode, names))

    def finish(self, code: int) -> None:
        self.fields |= {"code": code, "ended": time.monotonic()}
        files.append_json(f"{self._command.config.records}/{LOG_NAME}", self.fields)


def unit_name(command: Command) -> str:
    """Name a compile, in the same way on every machine and for every Python.

    The name has the source and the object, since a project may compile one source several times.
    """
    return f"{_steady_path(command, command.sources[0])} -> {_steady_path(command, command.output)}"


def _steady_path(command: Command, path: str) -> str:
    seen_from_root = command.config.without_root(os.path.abspath(path))
    return CHANGING_PARTS.sub("*", seen_from_root.removeprefix("/project/"))
