"""Options that several commands share."""

import argparse
from pathlib import Path


def add_matrix_flag(parser: argparse.ArgumentParser) -> None:
    from wheelmatrix.planning.planner import DEFAULT_FILE  # Slow to import, and `check` takes no matrix.

    parser.add_argument(
        "-f", "--file", type=Path, default=DEFAULT_FILE, help="the matrix (default: %(default)s)"
    )


def add_accept_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accept-loss",
        action="append",
        default=[],
        metavar="NAME",
        help="a loss that is intended: sm_50, Maxwell, driver-525, python-3.9, glibc-2.28 (repeatable)",
    )


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_verbose_flag(parser: argparse.ArgumentParser) -> None:
    """Add ``-v``, unless the command has one of its own that does more."""
    if parser.get_default("verbose") is None:
        parser.add_argument("-v", "--verbose", action="store_true", help="say what is run, and why")


def add_choice_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that choose some of a matrix's cells."""
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="a cell, label or job (repeatable)")
    add(
        "--missing-from",
        metavar="DEST",
        help="only the cells that this version lacks in the index at DEST: a folder, bucket or URL",
    )
    add(
        "--release",
        metavar="VERSION",
        help="with --missing-from: complete this published release, or the `latest`, and not the checkout's",
    )
