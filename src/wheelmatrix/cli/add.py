"""``wheelmatrix add``."""

import argparse
import re
from pathlib import Path

from wheelmatrix.cli import output
from wheelmatrix.release import evidence, files
from wheelmatrix.verify import foreign_wheels


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheels", nargs="+", type=Path, metavar="WHEEL", help="a wheel for any OS, or a folder of such wheels"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("wheelhouse"),
        metavar="DIR",
        help="the wheelhouse that they join (default: %(default)s)",
    )
    parser.add_argument(
        "--label", type=_label, help="the variant that they belong to, if their names do not say"
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    added = foreign_wheels.add(args.wheels, args.output, args.label or "")
    if args.json:
        output.json(files.read(args.output))
    else:
        rows = [
            [wheel.file, wheel.label, evidence.status(wheel, "static"), " ".join(wheel.archs)]
            for wheel in added
        ]
        output.table(["wheel", "label", "static", "archs"], rows)

    exit_code = 0
    for wheel in added:
        for failure in evidence.failures(wheel, gpu_arch=""):
            output.error(f"{wheel.file}: {failure.level} failed: {failure.reason}")
            exit_code = 1
    return exit_code


def _label(word: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a label such as cu128 or cu128.hopper")
    return word
