"""``wheelmatrix yank``."""

import argparse

from wheelmatrix.cli import output
from wheelmatrix.publish.index import storage, yanking
from wheelmatrix.publish.upload import repository
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the package")
    parser.add_argument("version", metavar="VERSION", help="the release")
    parser.add_argument(
        "--from",
        dest="place",
        required=True,
        metavar="DEST",
        help="the index: a folder or s3://BUCKET/PREFIX",
    )
    parser.add_argument(
        "--variant", default="", metavar="LABEL", help="only this variant, such as cu128.hopper"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--reason", default="", metavar="TEXT", help="what pip and uv tell those who still pin it"
    )
    how.add_argument("--undo", action="store_true", help="offer the release again")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if repository.takes_uploads(args.place):
        raise InputError(
            "only an index in a folder or a bucket can be changed from here",
            "on PyPI, yank in the project's settings",
        )
    index = storage.open_storage(args.place)
    files = yanking.yank(index, args.name, args.version, args.variant, _mark(args))
    if args.json:
        output.json({"yanked": not args.undo, "files": [file.file for file in files]})
    else:
        verb = "restored" if args.undo else "yanked"
        for file in files:
            output.result(f"{verb} {file.file}")
    return 0


def _mark(args: argparse.Namespace) -> bool | str:
    """The reason on one line; True if none is given, and False to undo the yank."""
    if args.undo:
        return False
    reason = text.printable(" ".join(args.reason.split()))
    return reason or True
