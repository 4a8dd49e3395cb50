"""``wheelmatrix doctor``."""

import argparse

from wheelmatrix.builder import doctor
from wheelmatrix.cli import output


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    checks = doctor.examine()
    if args.json:
        output.json({"checks": checks})
    else:
        output.table(
            ("what", "here", "detail"), ((c.name, "yes" if c.available else "no", c.detail) for c in checks)
        )
    return 0
