"""``wheelmatrix lock``."""

import argparse
from collections.abc import Hashable, Iterable

from wheelmatrix.builder import locking
from wheelmatrix.cli import options, output
from wheelmatrix.planning import planner
from wheelmatrix.toolchain import lockfile
from wheelmatrix.util.text import plural


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_matrix_flag(parser)
    parser.add_argument("--update", action="store_true", help="resolve everything again, even what is pinned")
    output.add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    plan = planner.plan(args.file)
    lock = locking.lock(plan, update=args.update)
    if args.json:
        output.json(lock)
        return 0
    counts = {
        "conda package": _count_distinct(lock.conda.values()),
        "Python package": _count_distinct(lock.requirements.values()),
        "Debian package": _count_distinct(lock.debian.values()),
        "image": len(lock.images),
        "sdist": len(lock.sdists),
        "commit": len(lock.commits),
    }
    pinned = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    output.result(f"{lockfile.path_for(plan.file)} pins {pinned}")
    return 0


def _count_distinct(groups: Iterable[Iterable[Hashable]]) -> int:
    return len(set().union(*groups))
