"""Options that several commands share."""

import argparse
from pathlib import Path

from wheelmatrix.planning.planner import DEFAULT_FILE


def add_matrix_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f", "--file", type=Path, default=DEFAULT_FILE, help="the matrix (default: %(default)s)"
    )
