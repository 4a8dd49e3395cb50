"""``wheelmatrix diff``."""

import argparse
from pathlib import Path

from wheelmatrix.cli import output
from wheelmatrix.release import diff
from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a wheel, a manifest, or a folder of either")
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, for the later release")
    parser.add_argument(
        "--index",
        action="store_true",
        help="OLD is a static index, as for `publish --to`: compare with its last release, if it has one",
    )
    add_accept_flag(parser)
    output.add_json_flag(parser)


def add_accept_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accept-loss",
        action="append",
        default=[],
        metavar="NAME",
        help="a loss that is intended: sm_50, Maxwell, driver-525, python-3.9, glibc-2.28 (repeatable)",
    )


def run(args: argparse.Namespace) -> int:
    if args.index:
        new = diff.load(args.new)
        old = _last_release(args.old, new)
    else:
        old, new = diff.load(Path(args.old)), diff.load(args.new)

    changes = diff.compare(old, new, args.accept_loss)
    if args.json:
        output.json(changes)
    else:
        output.result("\n".join(lines(changes)) or "nothing lost, nothing gained")
    advise(changes)
    return 1 if changes.lost else 0


def _last_release(index: str, new: Manifest) -> Manifest:
    from wheelmatrix.publish.index import losses, storage

    if "://" not in index and not Path(index).exists():
        raise InputError(f"there is no index at {index}", "name the folder that `publish --to` wrote")
    old = losses.last_release(storage.open_storage(index), new)
    if old.wheels:
        return old
    output.note("there is no earlier release to compare with")
    return new


def lines(changes: diff.Diff) -> list[str]:
    """A line for each change, the losses first."""
    groups = {
        "lost": changes.lost,
        "accepted": changes.accepted,
        "changed": changes.changed,
        "gained": changes.gained,
    }
    return [f"{title:9}{change}" for title, group in groups.items() for change in group]


def advise(changes: diff.Diff) -> None:
    """Say on stderr how to accept the losses, and which accepted names are idle."""
    for name in changes.unused:
        output.warn(f"--accept-loss {name} matches no loss")
    if changes.lost:
        names = ",".join(change.name for change in changes.lost)
        output.note(f"if that is intended, add: --accept-loss {names}")
