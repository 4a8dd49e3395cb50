"""``wheelmatrix schema``."""

import argparse
import json

from wheelmatrix.cli import output
from wheelmatrix.config import matrix_file
from wheelmatrix.release import files

_SCHEMAS = {"matrix": matrix_file.json_schema, "manifest": files.json_schema}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", choices=_SCHEMAS, help="the file to describe")


def run(args: argparse.Namespace) -> int:
    output.data(json.dumps(_SCHEMAS[args.file](), indent=2))
    return 0
