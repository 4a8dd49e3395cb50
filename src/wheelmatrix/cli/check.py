"""``wheelmatrix check``."""

import argparse
from typing import TYPE_CHECKING

from wheelmatrix import api
from wheelmatrix.cli import output

if TYPE_CHECKING:
    from wheelmatrix.compat.check import CheckResult, EnvironmentResult
    from wheelmatrix.machine_facts import Machine

_MOST_ALTERNATIVES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="FILE",
        help="a wheel, a library, or an installed distribution's name (default: every GPU package installed)",
    )
    parser.add_argument(
        "--gpu",
        help="judge for another machine, with this GPU: T4, 'RTX 4090', MI300X, 8.6, g5.xlarge, gfx1010",
    )
    parser.add_argument(
        "--driver", metavar="VERSION", help="the NVIDIA driver (550.54.14) or its CUDA (12.4)"
    )
    parser.add_argument(
        "--python", metavar="VERSION", help="the Python, such as 3.12, or the path of an environment"
    )
    parser.add_argument("--glibc", metavar="VERSION", help="the glibc, such as 2.28")
    parser.add_argument("--rocm", metavar="VERSION", help="the ROCm, such as 6.1")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    facts = {
        "gpu": args.gpu,
        "driver": args.driver,
        "python": args.python,
        "glibc": args.glibc,
        "rocm": args.rocm,
    }
    result: CheckResult | EnvironmentResult
    if args.target is None:
        result = api.check_environment(**facts)
        if not args.json:
            _show_environment(result)
    else:
        result = api.check(args.target, **facts)
        if not args.json:
            _show(result)
    if args.json:
        output.json(result)

    if result.verdict == "partial":
        output.warn("only part of it will run")
    elif result.verdict == "unknown":
        output.warn("it cannot be told whether it will run")
    return 1 if result.verdict == "no" else 0


def _show(result: "CheckResult") -> None:
    output.result(f"{result.verdict}: {result.reason}")
    output.result(f"  on:  {_describe(result.machine)}")
    alternatives = list(dict.fromkeys(path for gpu in result.gpus for path in gpu.alternatives))
    for path in alternatives[:_MOST_ALTERNATIVES]:
        output.result(f"  via: {path}")
    if len(alternatives) > _MOST_ALTERNATIVES:
        output.result(f"  via: {len(alternatives) - _MOST_ALTERNATIVES} more, which --json lists")
    _show_advice(result)


def _show_environment(result: "EnvironmentResult") -> None:
    output.result(f"{result.environment}\n  on:  {_describe(result.machine)}\n")
    if not result.packages:
        output.result("no installed package holds GPU code, or links torch or a GPU toolkit")
    for package in result.packages:
        output.result(f"{package.verdict}: {package.target}: {package.reason}")
        _show_advice(package)
    if result.unchecked:
        output.result(f"\nnot checked, as they do not list their files: {', '.join(result.unchecked)}")


def _show_advice(result: "CheckResult") -> None:
    if result.fix:
        output.result(f"  fix: {result.fix}")
    for note in result.notes:
        output.result(f"  note: {note}")


def _describe(machine: "Machine") -> str:
    """The facts that are known of a machine, on one line."""
    facts = {
        "driver": machine.driver,
        "ROCm": " and ".join(machine.rocm_releases or map(str, machine.rocm)),
        "Python": machine.python,
        "glibc": machine.glibc,
        "CPU": machine.cpu_level,
        "torch": machine.torch,
    }
    parts = [str(gpu) for gpu in dict.fromkeys(machine.gpus)]
    parts += [f"{name} {value}" for name, value in facts.items() if value]
    return ", ".join(parts)
