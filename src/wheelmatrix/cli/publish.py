"""``wheelmatrix publish``."""

import argparse
import re
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from wheelmatrix.builder import ledger
from wheelmatrix.cli import output
from wheelmatrix.cli.diff import add_accept_flag
from wheelmatrix.planning import planner, shared_indexes
from wheelmatrix.planning.model import Plan
from wheelmatrix.publish import gate
from wheelmatrix.publish.index import storage
from wheelmatrix.publish.outcome import Publication
from wheelmatrix.publish.upload import repository
from wheelmatrix.release import evidence, files
from wheelmatrix.release.model import LEVELS, Manifest
from wheelmatrix.util import net, store, text
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import inventory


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
    add_accept_flag(parser)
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
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    is_upload = repository.takes_uploads(args.to)
    _check_options(args, is_upload)
    manifest = files.read(args.folder)
    folder = args.folder if args.folder.is_dir() else args.folder.parent
    manifest = _with_current_evidence(manifest, folder, args.file)
    warnings = gate.check(
        manifest, folder, args.require, allow_partial=args.allow_partial, allow_untested=args.allow_untested
    )
    for warning in warnings:
        output.warn(warning)

    if is_upload:
        publication = _upload(args, manifest, folder)
        destination = net.without_login(args.to)
    else:
        publication = _add_to_index(args, manifest, folder)
        destination = args.to
    for warning in publication.warnings:
        output.warn(warning)

    if args.json:
        output.json({"to": destination, "dry_run": args.dry_run, **publication._asdict()})
    else:
        _print_table(publication, with_indexes=not is_upload)
        output.result(_summary(publication, destination, args.dry_run))
        if args.base_url and any(wheel.status == "new" for wheel in publication.wheels):
            output.note(f"the wheels were not copied: they must be under {args.base_url}")
    return 0


def _with_current_evidence(manifest: Manifest, folder: Path, named: Path | None) -> Manifest:
    """The manifest without the passes that no longer hold: of an older audit, or of an edited test."""
    from wheelmatrix.verify import smoke_run, static_level  # Slow to import.

    wheels = []
    for record in manifest.wheels:
        path = gate.locate(folder, record.file)
        if static_level.is_of_earlier_version(record) and store.has_digest(path, record.sha256):
            audit = static_level.audit(path, inventory.read(path))
            record = evidence.combine(record, [audit] if audit.status == "failed" else [])
        wheels.append(record)
    manifest = replace(manifest, wheels=tuple(wheels))

    plan = _plan(manifest, folder, named)
    if plan is None:
        return manifest
    return smoke_run.without_outdated_passes(manifest, folder, plan, is_named=named is not None)


def _plan(manifest: Manifest, folder: Path, named: Path | None) -> Plan | None:
    """The plan of the wheels' matrix, if that is at hand."""
    if named:
        return planner.plan(named)
    for matrix in filter(Path.is_file, ledger.matrices(folder, manifest)):
        return planner.plan(matrix)
    if not Path(planner.DEFAULT_FILE).is_file():
        return None
    try:
        return planner.plan(planner.DEFAULT_FILE)
    except InputError:
        # The current folder need have nothing to do with wheels that lie elsewhere.
        if folder.resolve().is_relative_to(Path.cwd()):
            raise
        output.warn(f"{planner.DEFAULT_FILE} has faults, so the tests are not compared with it")
        return None


def _check_options(args: argparse.Namespace, is_upload: bool) -> None:
    if args.size_limit is not None and (not is_upload or args.size_limit < 1):
        raise InputError("--size-limit takes a positive number, and only for uploads")
    if args.base_url is not None:
        if is_upload:
            cause = "--base-url is for a static index, and an upload hands over the wheels"
            raise InputError(cause, "leave it out")
        _check_public_url("--base-url", args.base_url)
    if args.selector is not None:
        _check_public_url("--selector", args.selector)


def _check_public_url(option: str, url: str) -> None:
    """Refuse a URL that cannot be written into what is published."""
    parts = urlsplit(net.without_login(url))
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\s?#]", url):
        raise InputError(f"{option} {url} is not the http(s) URL of a folder")
    if urlsplit(url).netloc != parts.netloc:
        raise InputError(f"{option} holds a login, which every user would see", "leave the login out")


def _selector_root(args: argparse.Namespace) -> str:
    """The URL of the index's root, with a slash at its end; empty without ``--selector``."""
    if not args.selector:
        return ""
    root = str(args.selector).removesuffix("index.html").rstrip("/")
    destination = str(args.to).rstrip("/")
    main_index = f"/{shared_indexes.MAIN}"
    # It is easy to give the URL that users install from, and a selector with that could fetch nothing.
    if root.endswith(main_index) and not destination.endswith(main_index):
        root = root.removesuffix(main_index)
        output.warn(f"--selector takes the index's root, so {root}/ is used")
    return root + "/"


def _add_to_index(args: argparse.Namespace, manifest: Manifest, folder: Path) -> Publication:
    # Each destination has slow imports that the other does not need.
    from wheelmatrix.publish.index import additions

    return additions.publish(
        manifest,
        folder,
        storage.open_storage(args.to),
        base_url=args.base_url or "",
        selector_root=_selector_root(args),
        accepted_losses=args.accept_loss,
        dry_run=args.dry_run,
        progress=output.note,
    )


def _upload(args: argparse.Namespace, manifest: Manifest, folder: Path) -> Publication:
    from wheelmatrix.publish.upload import pypi_rules, uploading

    return uploading.publish(
        manifest,
        folder,
        repository.Repository(args.to),
        size_limit_mib=args.size_limit or pypi_rules.SIZE_LIMIT_MIB,
        selector_root=_selector_root(args),
        dry_run=args.dry_run,
        progress=output.note,
    )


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
