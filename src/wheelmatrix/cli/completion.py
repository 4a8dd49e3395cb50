"""``wheelmatrix completion``."""

import argparse
import sys
from pathlib import Path

import shtab

from wheelmatrix.cli.main import make_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell to print the script for")


def run(args: argparse.Namespace) -> int:
    parser = make_parser()
    _complete_paths(parser)
    sys.stdout.write(shtab.complete(parser, args.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _complete_paths(command)
        elif action.type is Path or not (action.option_strings or action.choices):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
