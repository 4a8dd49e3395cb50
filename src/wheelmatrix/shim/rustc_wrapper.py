"""Holding Rust to the job's CPU level. cargo starts every rustc through this, as its ``RUSTC_WRAPPER``.

Unlike a C project's ``-mavx2``, cargo's flags apply to every function of every crate, so no code is left that
could choose at run time. Code that does choose uses ``#[target_feature]``, which needs no flag.
"""

import os
import re
import sys

from wheelmatrix.shim import arguments, files, programs, recording
from wheelmatrix.shim.config import Config, load

CPU_OPTION = re.compile(r"(?P<start>-C|--codegen=|)target[-_](?P<kind>cpu|feature)=(?P<value>.*)")
_BASELINES = ("generic", "x86-64")


def main(config_file: str) -> int:
    """Run the command in this process's arguments, and return its exit code."""
    config = load(config_file)
    argv = sys.argv[1:]
    notes: list[str] = []
    if is_for_a_cpu(argv):
        argv = [_within_level(argument, config, notes) for argument in argv]
    if not notes:
        os.execvp(argv[0], argv)

    code = programs.run(argv, dict(os.environ))
    record = {"argv": argv, "cwd": os.getcwd(), "code": code, "notes": notes}
    files.append_json(f"{config.records}/{recording.LOG_NAME}", record)
    return code


def is_for_a_cpu(argv: list[str]) -> bool:
    """To rustc, a GPU's arch is a ``target-cpu`` too."""
    targets = arguments.values_of(argv, ["--target"])
    return all(target.startswith(("x86_64", "aarch64")) for target in targets)


def _within_level(argument: str, config: Config, notes: list[str]) -> str:
    option = CPU_OPTION.fullmatch(argument)
    if not option:
        return argument

    if option["kind"] == "cpu":
        level = config.march.removeprefix("-march=").replace("armv8-a", "generic")
        if option["value"] in (level, *_BASELINES):
            return argument
        notes.append(f"replaced target-cpu={option['value']} by target-cpu={level}")
        return f"{option['start']}target-cpu={level}"

    kept = []
    for feature in option["value"].split(","):
        if feature.replace("+", "-m").startswith(tuple(config.above_cpu_level)):
            notes.append(f"removed target-feature={feature}, which is above the CPU level")
        else:
            kept.append(feature)
    return f"{option['start']}target-feature={','.join(kept)}"
