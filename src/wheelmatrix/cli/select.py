"""``wheelmatrix select``."""

import argparse
import re

from wheelmatrix import machine_facts
from wheelmatrix.cli import output
from wheelmatrix.compat import choose
from wheelmatrix.machine import machine
from wheelmatrix.publish.client import installer, selection
from wheelmatrix.publish.client.selection import Index
from wheelmatrix.util import text
from wheelmatrix.util.errors import UnavailableError

_PYTHON_VERSION = re.compile(r"(?:cp|py)?3\.?\d\d?(?:\.\d+)?t?")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the package, perhaps with versions: saxpy, 'saxpy<2'")
    parser.add_argument(
        "--index", required=True, metavar="URL", help="the index's root, as a URL or a folder"
    )
    parser.add_argument("--gpu", help="choose for this GPU, not this machine's: T4, 'RTX 4090', 8.6, gfx90a")
    parser.add_argument(
        "--driver", metavar="VERSION", help="the NVIDIA driver (550.54.14) or its CUDA (12.4)"
    )
    parser.add_argument(
        "--python",
        default="",
        help="a version, an interpreter or a virtual environment (default: the active one)",
    )
    parser.add_argument(
        "--torch", metavar="VERSION", help="the torch, such as 2.9 or 2.9+cu128 (default: the installed one)"
    )
    parser.add_argument("--glibc", metavar="VERSION", help="the glibc, such as 2.28")
    parser.add_argument("--rocm", metavar="VERSION", help="the ROCm, such as 6.1")
    parser.add_argument("--platform", choices=("x86_64", "aarch64"), help="the kind of CPU")
    parser.add_argument("--cpu-level", choices=("v1", "v2", "v3", "v4"), help="the x86-64 level of the CPU")
    parser.add_argument("--feature", metavar="NAME", help="only a variant that was built with this feature")
    parser.add_argument("--cpu", action="store_true", help="take a CPU wheel, even on a machine with a GPU")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    chosen = select(args, Index(args.index), interpreter(args))
    if args.json:
        output.json(chosen)
    else:
        output.result(summary(chosen))
        for step in chosen.install_first:
            output.result(f"  install first: {step.pip_command()}")
        output.result(f"  url: {chosen.url}#sha256={chosen.sha256}")
    return 0


def interpreter(args: argparse.Namespace) -> installer.Interpreter:
    """The interpreter that ``--python`` names, or the active one if it names a version."""
    if _PYTHON_VERSION.fullmatch(args.python):
        return installer.interpreter()
    return installer.interpreter(args.python)


def select(args: argparse.Namespace, index: Index, python: installer.Interpreter) -> selection.Selection:
    """Choose a wheel, and print the warnings that go with it."""
    wanted = selection.requirement(args.name)
    target = _target_machine(args, python)
    criteria = choose.Criteria(cpu=args.cpu, feature=args.feature)
    _, installed_torch = _installed_torch(python, target)
    chosen = selection.select(wanted, index, target, criteria, installed_torch)
    for warning in chosen.warnings:
        output.warn(warning)
    return chosen


def summary(chosen: selection.Selection) -> str:
    """The wheel, the reason for it, and any advice."""
    lines = [f"{chosen.file} ({text.size(chosen.size)})", f"  why: {chosen.reason}"]
    if chosen.advice:
        lines.append(f"  note: {chosen.advice}")
    return "\n".join(lines)


def _target_machine(args: argparse.Namespace, python: installer.Interpreter) -> machine_facts.Machine:
    """This machine and that Python, with the facts that the options replace."""
    version = args.python if _PYTHON_VERSION.fullmatch(args.python) else python.version
    target = machine.describe(driver=args.driver, python=version, glibc=args.glibc, rocm=args.rocm)
    if args.gpu is not None:
        # This machine's driver and ROCm say nothing about the one that has that GPU.
        named = machine.describe(args.gpu, args.driver, rocm=args.rocm)
        target = target.replace(gpus=named.gpus, driver=named.driver, fault="")
        target = target.replace(rocm=named.rocm, rocm_releases=named.rocm_releases)

    if target.fault and not args.cpu:
        if not target.gpus:
            cause = f"this machine's GPU cannot be read: {target.fault}"
            raise UnavailableError(cause, "mend that, or pass --gpu or --cpu")
        output.warn(target.fault)

    if args.torch is not None:
        torch, torch_toolkit = machine.parse_torch(args.torch)
    else:
        torch, torch_toolkit = _installed_torch(python, target)
    return target.replace(
        torch=torch,
        torch_toolkit=torch_toolkit,
        platform=args.platform or target.platform,
        cpu_level=args.cpu_level or target.cpu_level,
    )


def _installed_torch(python: installer.Interpreter, target: machine_facts.Machine) -> tuple[str, str]:
    """Its version and toolkit. If the wheel is for another Python than this one, nothing is known."""
    return machine_facts.installed_torch(python.path) if target.python == python.version else ("", "")
