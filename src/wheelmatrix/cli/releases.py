"""``merge``, ``add``, ``diff`` and ``table``: the commands that put a release together and describe it."""

import argparse
import re
from pathlib import Path

from wheelmatrix import api, wheelhouse
from wheelmatrix.cli import options, output
from wheelmatrix.release import diff, diff_report, evidence, files, table
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError


def configure_merge(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument(
        "--allow-pending", action="store_true", help="succeed although cells were not built, as with --only"
    )
    options.add_json_flag(parser)


def run_merge(args: argparse.Namespace) -> int:
    manifest = wheelhouse.merge_folders(args.inputs, args.output)
    if args.json:
        output.json(manifest)
    else:
        output.result(f"merged {text.plural(len(manifest.wheels), 'wheel')} into {args.output}")

    faults = wheelhouse.shortcomings(manifest, allow_pending=args.allow_pending)
    for fault in faults:
        output.error(fault)
    return 1 if faults else 0


def configure_add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheels", nargs="+", type=Path, metavar="WHEEL", help="a wheel for any OS, or a folder of such wheels"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("wheelhouse"),
        metavar="DIR",
        help="the wheelhouse that they join (default: %(default)s)",
    )
    parser.add_argument(
        "--label", type=_label, help="the variant that they belong to, if their names do not say"
    )
    options.add_json_flag(parser)


def run_add(args: argparse.Namespace) -> int:
    from wheelmatrix.verify import foreign_wheels  # Slow to import.

    added = foreign_wheels.add(args.wheels, args.output, args.label or "")
    if args.json:
        output.json(files.read(args.output))
    else:
        rows = [
            [wheel.file, wheel.label, evidence.status(wheel, "static"), " ".join(wheel.archs)]
            for wheel in added
        ]
        output.table(["wheel", "label", "static", "archs"], rows)

    exit_code = 0
    for wheel in added:
        for failure in evidence.failures(wheel, gpu_arch=""):
            output.error(f"{wheel.file}: {failure.level} failed: {failure.reason}")
            exit_code = 1
    return exit_code


def _label(word: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a label such as cu128 or cu128.hopper")
    return word


def configure_diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a wheel, a manifest, or a folder of either")
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, for the later release")
    parser.add_argument(
        "--index",
        action="store_true",
        help="OLD is a static index's folder, bucket or URL: compare with its last release, if it has one",
    )
    parser.add_argument(
        "--format", choices=("text", "markdown"), default="text", help="markdown suits a pull request"
    )
    options.add_accept_flag(parser)
    options.add_json_flag(parser)


def run_diff(args: argparse.Namespace) -> int:
    changes = api.diff(args.old, args.new, args.accept_loss, old_is_index=args.index, note=output.note)
    if args.json:
        output.json(changes)
    elif args.format == "markdown":
        output.data(diff_report.markdown(changes))
    else:
        output.result("\n".join(diff_report.lines(changes)))
    if changes.is_partial:
        output.note(
            f"only some cells are built; {text.plural(len(changes.wheels), 'wheel')} had an earlier one"
        )
    advise_on_losses(changes)
    return 1 if changes.lost else 0


def advise_on_losses(changes: diff.Diff) -> None:
    """Say on stderr how to accept the losses, and which accepted names match nothing."""
    for name in changes.unused:
        output.warn(f"--accept-loss {name} matches no loss")
    if changes.lost:
        names = ",".join(change.name for change in changes.lost)
        output.note(f"if that is intended, add: --accept-loss {names}")


def configure_table(parser: argparse.ArgumentParser) -> None:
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


def run_table(args: argparse.Namespace) -> int:
    path: Path | None = args.update or args.check
    rendered, changes = api.support_table(args.source, path, update=bool(args.update))
    if path is None:
        output.data(rendered.rstrip())
        return 0

    if not changes:
        output.note(f"the table in {path} is up to date")
    elif args.update:
        output.note(f"updated the table in {path}")
    else:
        output.result("\n".join(changes))
        raise FailedError(
            f"the table in {path} does not match the wheels",
            f"run `wheelmatrix table {args.source} --update {path}`",
        )
    return 0
