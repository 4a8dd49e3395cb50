"""``adopt`` and ``prune``: the commands that look after a static index."""

import argparse
import sys

from wheelmatrix.cli import options, output
from wheelmatrix.publish.index import adopting, pruning, release_pages, storage
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError

_PLACE = "the index: a folder or s3://BUCKET/PREFIX"


def configure_adopt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("place", metavar="DEST", help=_PLACE)
    parser.add_argument(
        "--dry-run", action="store_true", help="show what would be adopted, and write nothing"
    )
    options.add_json_flag(parser)


def run_adopt(args: argparse.Namespace) -> int:
    adoption = adopting.adopt(storage.open_storage(args.place), dry_run=args.dry_run)
    if args.json:
        output.json({"dest": args.place, "dry_run": args.dry_run, **adoption._asdict()})
        return 0

    pages = adoption.pages
    if pages:
        rows = [[page.kind, str(page.links), str(page.new), page.page] for page in pages]
        output.table(["KIND", "LINKS", "NEW", "PAGE"], rows)
    new_links = text.plural(sum(page.new for page in pages), "new link")
    verb = "would adopt" if args.dry_run else "adopted"
    output.result(f"{verb} {new_links} on {text.plural(len(pages), 'page')} at {args.place}")
    for page in adoption.untouched:
        output.note(f"{page} is more than a list of links, so it stays as it is, and will list no new wheels")
    if adoption.mirrors:
        output.note(f"new wheels go into {', '.join(adoption.mirrors)} if an installer can choose among them")
    if release_pages.ROOT_PAGE in (*adoption.untouched, *(page.page for page in pages)):
        output.note(f"the compatibility page will be {release_pages.OTHER_ROOT_PAGE}")
    return 0


def configure_prune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="place", required=True, metavar="DEST", help=_PLACE)
    parser.add_argument(
        "--keep", type=int, metavar="N", help="keep each package's newest N development releases"
    )
    parser.add_argument(
        "--older-than",
        type=float,
        metavar="DAYS",
        help="keep those that were published in the last DAYS days, or whose age is not known",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show what would be deleted, and delete nothing"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask first, on a terminal")
    options.add_json_flag(parser)


def run_prune(args: argparse.Namespace) -> int:
    def confirm(foreseen: pruning.Pruning) -> None:
        if args.yes or not (sys.stdin and sys.stdin.isatty()):
            return
        for release in foreseen.releases:
            output.note(f"  {release.name} {release.version}")
        output.note(f"Delete {_amount(foreseen)} from {args.place}? This cannot be undone. [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise FailedError("nothing was deleted", "answer y, or pass --yes")

    policy = pruning.Policy(args.keep, args.older_than)
    done = pruning.prune(storage.open_storage(args.place), policy, dry_run=args.dry_run, confirm=confirm)
    if args.json:
        output.json({"from": args.place, "dry_run": args.dry_run, **done._asdict()})
    else:
        _print_pruning(done, args.place, args.dry_run)

    if done.adopted:
        output.note(f"left {text.plural(done.adopted, 'development file')}: adopted links are never pruned")
    if done.undated:
        output.note(f"left {', '.join(done.undated)}: of unknown age, which --older-than keeps")
    if done.unsettled:
        output.note(f"left {', '.join(done.unsettled)} for the next prune: its publication had not ended")
    return 0


def _print_pruning(done: pruning.Pruning, place: str, dry_run: bool) -> None:
    rows = []
    for release in done.releases:
        published = f"{release.published:%Y-%m-%d}" if release.published else "unknown"
        rows.append([release.name, release.version, published, str(len(release.files))])
    if rows:
        output.table(["PACKAGE", "VERSION", "PUBLISHED", "FILES"], rows)
    output.result(f"{'would delete' if dry_run else 'deleted'} {_amount(done)} from {place}")
    if done.elsewhere:
        output.result("these files are kept elsewhere, so prune cannot delete them:")
        for url in done.elsewhere:
            output.result(f"  {url}")


def _amount(done: pruning.Pruning) -> str:
    size = text.size(sum(release.size for release in done.releases))
    return f"{text.plural(len(done.releases), 'development release')} ({size})"
