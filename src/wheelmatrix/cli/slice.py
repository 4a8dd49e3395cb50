"""``wheelmatrix slice``."""

import argparse
from pathlib import Path

from wheelmatrix import api
from wheelmatrix.cli import output
from wheelmatrix.util import text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheel", type=Path, metavar="WHEEL", help="the wheel to cut down; it is left as it is"
    )
    parser.add_argument(
        "--archs",
        required=True,
        action="append",
        metavar="LIST",
        help="the archs to keep, in any spelling: sm_80,sm_86 or '8.0;9.0+PTX' or gfx90a",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("sliced"), metavar="DIR", help="default: sliced"
    )
    parser.add_argument(
        "--label",
        default="",
        help="add this to the version, as in 1.0+LABEL; for a wheel variant, its new label",
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    path, before, after, warnings = api.slice_wheel(args.wheel, args.archs, args.output, label=args.label)
    for warning in warnings:
        output.warn(warning)
    if args.json:
        output.json({"file": str(path), "size": after.size, "archs": after.archs, "warnings": warnings})
    else:
        output.note(f"{text.size(before.size)} -> {text.size(after.size)}, with {' '.join(after.archs)}")
        output.result(str(path))
    return 0
