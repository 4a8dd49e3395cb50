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
