"""Writing down each command, for ``builder.command_log`` to read when the build has ended."""

import os
import re
import time

from wheelmatrix.shim import arguments, files, headers
from wheelmatrix.shim.command import PREPROCESS_FLAGS, Command

LOG_NAME = "commands"

# What differs between runs or Pythons in the names of build folders: tmpk3_x9a0z, cpython-312 and cp314t.
CHANGING_PARTS = re.compile(r"(?<=tmp)[a-z0-9_]{8}|(?:cpython-|cp|python|py)3\.?\d+t?")

_MAP_OPTION = re.compile(r"-Map(?:=|,|\0-Xlinker\0|\0-Wl,)([^,\0]+)")
_NUMBERS = re.compile(rb"^(?:\s+(?:0x)?[0-9a-f]+(?=\s))*\s*")
_KERNEL = re.compile(rb"__global__|<<<|LaunchKernel")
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
        if self.fields["device"]:
            self.fields["is_unoptimised"] = _is_unoptimised(command)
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

    def add_link(self, link_map: str) -> None:
        """Note how to recognise a link's output, and whose static archives it took code from."""
        command = self._command
        own_maps = _MAP_OPTION.findall("\0".join(command.args))
        # GNU ld starts a line with ARCHIVE(MEMBER). lld and mold put numbers before that.
        lines = files.read([link_map, *own_maps][-1]).splitlines()
        starts = {line.partition(b".a(")[0] for line in lines if b".a(" in line}
        named = {os.fsdecode(_NUMBERS.sub(b"", start)) + ".a" for start in starts}
        paths = {os.path.realpath(path) for path in named if os.path.isfile(path)}
        # Like crt1.o, libc_nonshared.a is the part of a system library that every program gets.
        archives = [path for path in paths if not path.endswith("_nonshared.a")]
        self.fields["archives"] = sorted(path for path in archives if not command.config.is_in_project(path))
        self.fields["fingerprint"] = files.gpu_fingerprint(command.output)
        self.fields["host_fingerprint"] = files.host_fingerprint(command.output)

    def finish(self, code: int) -> None:
        self.fields |= {"code": code, "ended": time.monotonic()}
        files.append_json(f"{self._command.config.records}/{LOG_NAME}", self.fields)


def _is_unoptimised(command: Command) -> bool:
    """Whether a device compile has optimisation off. ``-G`` is not looked for, as its output shows it."""
    return _has_level_0(command) and any(_KERNEL.search(files.read(source)) for source in command.sources)


def _has_level_0(command: Command) -> bool:
    if command.role == "nvcc":
        options = arguments.values_of(command.args, ("-Xptxas", "--ptxas-options", "-Xcicc"))
        return "-O0" in re.split(r"[\s,]", " ".join(options))
    levels = [arg for arg in command.args if re.fullmatch(r"-O\w*", arg)]
    default = "-O3" if command.role == "hipcc" else "-O0"
    return [default, *levels][-1] == "-O0"


def unit_name(command: Command) -> str:
    """Name a compile, in the same way on every machine and for every Python.

    The name has the source and the object, since a project may compile one source several times.
    """
    return f"{_steady_path(command, command.sources[0])} -> {_steady_path(command, command.output)}"


def _steady_path(command: Command, path: str) -> str:
    seen_from_root = command.config.without_root(os.path.abspath(path))
    return CHANGING_PARTS.sub("*", seen_from_root.removeprefix("/project/"))
