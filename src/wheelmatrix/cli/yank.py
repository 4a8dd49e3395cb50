"""``wheelmatrix yank``."""

import argparse

from wheelmatrix import text
from wheelmatrix.cli import output
from wheelmatrix.errors import InputError
from wheelmatrix.publish import repository, static, storage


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
    mark = False if args.undo else text.printable(" ".join(args.reason.split())) or True
    files = static.yank(storage.open_storage(args.place), args.name, args.version, args.variant, mark)
    if args.json:
        output.json({"yanked": not args.undo, "files": [file.file for file in files]})
    else:
        output.result("\n".join(f"{'restored' if args.undo else 'yanked'} {file.file}" for file in files))
    return 0
