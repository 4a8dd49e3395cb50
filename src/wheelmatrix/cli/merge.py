"""``wheelmatrix merge``."""

import argparse
from pathlib import Path

from wheelmatrix import wheelhouse
from wheelmatrix.cli import output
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
    manifest = wheelhouse.merge_folders(args.inputs, args.output)
    if args.json:
        output.json(manifest)
    else:
        output.result(f"merged {text.plural(len(manifest.wheels), 'wheel')} into {args.output}")

    faults = wheelhouse.shortcomings(manifest)
    for fault in faults:
        output.error(fault)
    return 1 if faults else 0
