"""``wheelmatrix table``."""

import argparse
from pathlib import Path

from wheelmatrix.cli import output
from wheelmatrix.release import diff, table
from wheelmatrix.util.errors import FailedError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        type=Path,
        default=Path("wheelhouse"),
        metavar="DIR",
        help="a manifest, a wheel, or a folder of either (default: wheelhouse)",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--update", type=Path, metavar="FILE", help=f"put it in FILE, after {table.BEGIN}")
    action.add_argument("--check", type=Path, metavar="FILE", help="fail if the table in FILE is out of date")


def run(args: argparse.Namespace) -> int:
    rendered = table.render(diff.load(args.source))
    path: Path | None = args.update or args.check
    if path is None:
        output.data(rendered.rstrip())
        return 0

    changes = table.drift(path, rendered)
    if not changes:
        output.note(f"the table in {path} is up to date")
    elif args.update:
        table.update(path, rendered)
        output.note(f"updated the table in {path}")
    else:
        output.result("\n".join(changes))
        raise FailedError(
            f"the table in {path} does not match the wheels",
            f"run `wheelmatrix table {args.source} --update {path}`",
        )
    return 0
