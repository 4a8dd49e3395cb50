"""``publish`` and ``yank``: the commands that change an index."""

import argparse
from pathlib import Path

from wheelmatrix import api
from wheelmatrix.cli import options, output
from wheelmatrix.publish import publishing
from wheelmatrix.publish.outcome import Publication
from wheelmatrix.publish.upload import repository
from wheelmatrix.release.model import LEVELS
from wheelmatrix.util import net, text


def configure_publish(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("wheelhouse"),
        metavar="DIR",
        help="the wheels and their manifest (default: wheelhouse)",
    )
    parser.add_argument(
        "--to",
        required=True,
        metavar="DEST",
        help="a folder or s3://BUCKET/PREFIX for a static index; pypi, testpypi or an upload URL",
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="publish only the wheels with such a label, cell or file name (repeatable)",
    )
    parser.add_argument(
        "--base-url",
        metavar="URL",
        help="link to the wheels under this URL, and do not copy them; it may hold {label}",
    )
    parser.add_argument(
        "--selector",
        metavar="URL",
        help="also publish an sdist that gets pip the right wheel from the index whose root is served at URL",
    )
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        choices=LEVELS,
        metavar="LEVEL",
        help=f"every wheel must have passed this level ({', '.join(LEVELS)}); may be repeated",
    )
    parser.add_argument(
        "--allow-partial",
        action="store_true",
        help="publish although cells failed, were skipped or are pending",
    )
    parser.add_argument(
        "--allow-untested",
        action="store_true",
        help="publish wheels whose static, import or run level could not run",
    )
    options.add_accept_flag(parser)
    parser.add_argument(
        "-f",
        "--file",
        type=Path,
        help="the matrix whose tests must be unchanged (default: the one that built DIR, or matrix.yaml)",
    )
    parser.add_argument(
        "--size-limit",
        type=int,
        metavar="MIB",
        help="the largest file that an upload's index takes (default: 100, as on PyPI)",
    )
    parser.add_argument("--dry-run", action="store_true", help="check everything and show what would happen")
    options.add_json_flag(parser)


def run_publish(args: argparse.Namespace) -> int:
    request = publishing.Request(
        **{name: getattr(args, name) for name in publishing.Request.__struct_fields__}
    )
    publication = publishing.publish(request, output.note, output.warn)

    is_upload = repository.takes_uploads(args.to)
    destination = net.without_login(args.to) if is_upload else args.to
    if args.json:
        output.json({"to": destination, "dry_run": args.dry_run, **publication._asdict()})
    else:
        _print_table(publication, with_indexes=not is_upload)
        output.result(_summary(publication, destination, args.dry_run))
        if args.base_url and any(wheel.status == "new" for wheel in publication.wheels):
            output.note(f"the wheels were not copied: they must be under {args.base_url}")
    return 0


def _print_table(publication: Publication, with_indexes: bool) -> None:
    header = ["STATUS", "WHEEL", "INDEX"] if with_indexes else ["STATUS", "WHEEL"]
    rows = []
    for file in (*publication.wheels, *publication.sdists):
        row = [file.status, file.file]
        if with_indexes:
            row.append(" ".join(f"{index}/" for index in file.indexes))
        rows.append(row)
    output.table(header, rows)


def _summary(publication: Publication, destination: str, dry_run: bool) -> str:
    new_wheels = sum(wheel.status == "new" for wheel in publication.wheels)
    new_sdists = sum(sdist.status == "new" for sdist in publication.sdists)
    present = len(publication.wheels) + len(publication.sdists) - new_wheels - new_sdists

    what = text.plural(new_wheels, "new wheel")
    if new_sdists:
        what += f" and {text.plural(new_sdists, 'sdist')}"
    summary = f"{'would publish' if dry_run else 'published'} {what} to {destination}"
    if present:
        summary += f"; {present} already there"
    return summary


def configure_yank(parser: argparse.ArgumentParser) -> None:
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
    options.add_json_flag(parser)


def run_yank(args: argparse.Namespace) -> int:
    marked = api.yank(args.place, args.name, args.version, args.variant, reason=args.reason, undo=args.undo)
    if args.json:
        output.json({"yanked": not args.undo, "files": [file.file for file in marked]})
    else:
        verb = "restored" if args.undo else "yanked"
        for file in marked:
            output.result(f"{verb} {file.file}")
    return 0
