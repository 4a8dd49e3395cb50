"""``wheelmatrix merge``."""

import argparse
from pathlib import Path

from wheelmatrix.cli import output
from wheelmatrix.publish.page import page
from wheelmatrix.release import folders
from wheelmatrix.util import text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="the folder or manifest of a shard or a GPU runner",
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="where to put the result"
    )
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    manifest = folders.merge_folders(args.inputs, args.output)
    page.write_beside(args.output)
    if args.json:
        output.json(manifest)
    else:
        output.result(f"merged {text.plural(len(manifest.wheels), 'wheel')} into {args.output}")

    faults = folders.shortcomings(manifest)
    for fault in faults:
        output.error(fault)
    return 1 if faults else 0
