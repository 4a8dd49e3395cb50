"""``wheelmatrix publish``."""

import argparse
import re
from pathlib import Path
from urllib.parse import urlsplit

from wheelmatrix import text
from wheelmatrix.cli import output
from wheelmatrix.errors import InputError
from wheelmatrix.manifest import files
from wheelmatrix.manifest.model import LEVELS, Manifest
from wheelmatrix.publish import gate, repository, storage, web
from wheelmatrix.publish.outcome import Sent


def configure(parser: argparse.ArgumentParser) -> None:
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
        "--base-url", metavar="URL", help="link to the wheels under this URL, and do not copy them"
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
        "--size-limit",
        type=int,
        metavar="MIB",
        help="the largest file that an upload's index takes (default: 100, as on PyPI)",
    )
    parser.add_argument("--dry-run", action="store_true", help="check everything and show what would happen")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    uploading = repository.takes_uploads(args.to)
    _check_options(args, uploading)
    manifest = files.read(args.folder)
    folder = args.folder if args.folder.is_dir() else args.folder.parent
    for warning in gate.check(manifest, folder, args.require, args.allow_partial):
        output.warn(warning)
    sent = (_upload if uploading else _add_to_index)(args, manifest, folder)
    destination = web.without_login(args.to) if uploading else args.to
    if args.json:
        output.json({"to": destination, "dry_run": args.dry_run, "wheels": sent})
        return 0
    columns = 2 if uploading else 3
    rows = [(wheel.status, wheel.file, " ".join(f"{index}/" for index in wheel.indexes)) for wheel in sent]
    output.table(("STATUS", "WHEEL", "INDEX")[:columns], (row[:columns] for row in rows))
    new = sum(wheel.status == "new" for wheel in sent)
    summary = (
        f"{'would publish' if args.dry_run else 'published'} {text.plural(new, 'new wheel')} to {destination}"
    )
    output.result(summary + (f"; {len(sent) - new} already there" if new < len(sent) else ""))
    if args.base_url and new:
        output.note(f"the wheels were not copied: they must be under {args.base_url}")
    return 0


def _check_options(args: argparse.Namespace, uploading: bool) -> None:
    if args.size_limit is not None and (not uploading or args.size_limit < 1):
        raise InputError("--size-limit takes a positive number, and only for uploads")
    if args.base_url is None:
        return
    if uploading:
        raise InputError(
            "--base-url is for a static index, and an upload hands over the wheels", "leave it out"
        )
    parts = urlsplit(web.without_login(args.base_url))
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\s?#]", args.base_url):
        raise InputError(f"--base-url {args.base_url} is not the http(s) URL of a folder")
    if urlsplit(args.base_url).netloc != parts.netloc:
        raise InputError("--base-url holds a login, which every page would show", "leave the login out")


def _add_to_index(args: argparse.Namespace, manifest: Manifest, folder: Path) -> list[Sent]:
    from wheelmatrix.publish import static

    place = storage.open_storage(args.to)
    return static.publish(
        manifest, folder, place, base_url=args.base_url or "", dry_run=args.dry_run, progress=output.note
    )


def _upload(args: argparse.Namespace, manifest: Manifest, folder: Path) -> list[Sent]:
    from wheelmatrix.publish import pypi_rules, upload

    limit = args.size_limit or pypi_rules.SIZE_LIMIT_MIB
    place = repository.Repository(args.to)
    return upload.publish(
        manifest, folder, place, size_limit_mib=limit, dry_run=args.dry_run, progress=output.note
    )
