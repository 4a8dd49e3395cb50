"""Holding the compilers that the shim does not stand in front of to the job's CPU level.

cargo and Go are told the level through variables. For the rest, the job's trace shows how each was run.
"""

import json
from pathlib import Path

from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.workspace import shim_config, variables
from wheelmatrix.builder.workspace.programs.read_trace import CompilerRun
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning.model import Compile
from wheelmatrix.shim import arguments, command, rustc_wrapper

_NATIVE = ("-march=native", "-mcpu=native", "-xHost", "-xhost", "-tp=native", "-tp=host")
_MAKES_NO_CODE = command.PREPROCESS_FLAGS | command.DRY_RUN_FLAGS | {"-fsyntax-only", "--help=target"}


def check(work: Path, job: Compile) -> set[str]:
    """Fail a job whose code needs a better CPU than its level. Returns notes of flags that may need one."""
    report = work / HOME / "observer/report.json"
    runs: list[CompilerRun] = json.loads(report.read_bytes())["compilers"] if report.exists() else []
    above_level = tuple(shim_config.flags_above_cpu_level(job))
    notes = set()
    for run in runs:
        if run["program"] == "go":
            _check_go(run["arguments"], job)
            continue
        for written, flag in _cpu_flags(run).items():
            if flag.startswith(_NATIVE):
                raise JobError(
                    "built-for-this-cpu",
                    f"the build ran {run['program']} with {written}, which builds for this very CPU",
                    "remove that flag, with the project's own switch in `env` or `cmake`, or with `patches`. "
                    "For C, C++ and Rust it is enough to call $CC, $CXX or cargo, which follow `cpu-level`",
                )
            if flag.startswith(above_level):
                # As in the shim: a project may choose between versions of a function at run time.
                notes.add(f"left {written}, which is above the CPU level")
    return notes


def _check_go(assignments: list[str], job: Compile) -> None:
    """A Go program checks its level as it starts, and refuses to run below it."""
    for assignment in assignments:
        name, _, level = assignment.partition("=")
        if level > variables.go_levels(job)[name]:
            or_raise = f", or set `cpu-level: {level}`" if name == "GOAMD64" else ""
            raise JobError(
                "cpu-level-too-low",
                f"the build ran Go with {assignment}, which is above the cell's CPU level",
                f"leave {name} as the job sets it{or_raise}",
            )


def _cpu_flags(run: CompilerRun) -> dict[str, str]:
    """A compile's flags, each as written and as gcc spells it. Queries and trial compiles have none."""
    args = run["arguments"]
    inputs = [arg for arg, is_value in arguments.scan(args) if arguments.is_input(arg, is_value)]
    is_probe = any(mark in place for mark in command.PROBE_MARKS for place in (run["folder"], *inputs))
    is_probe |= arguments.values_of(args, ["-o"]) == ["/dev/null"]
    if not inputs or is_probe or not _MAKES_NO_CODE.isdisjoint(args):
        return {}
    if run["program"] == "rustc":
        return _rustc_flags(args)
    # Only the last -march counts.
    marches = [arg for arg in args if arg.startswith("-march=")]
    return {arg: arg for arg in (*marches[-1:], *(arg for arg in args if arg not in marches))}


def _rustc_flags(args: list[str]) -> dict[str, str]:
    is_query = "--print" in " ".join(args) and not any(arg.endswith(".rs") for arg in args)
    if is_query or not rustc_wrapper.is_for_a_cpu(args):
        return {}
    flags = {}
    for option in filter(None, map(rustc_wrapper.CPU_OPTION.fullmatch, args)):
        for value in option["value"].split(","):
            for_gcc = f"-march={value}" if option["kind"] == "cpu" else value.replace("+", "-m")
            flags[f"target-{option['kind']}={value}"] = for_gcc
    return flags
