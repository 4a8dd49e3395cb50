"""``wheelmatrix times``."""

import argparse
from pathlib import Path

from wheelmatrix import api
from wheelmatrix.cli import options, output
from wheelmatrix.planning import shards
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import plural


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a wheelhouse, or a share of --precompile"
    )
    options.add_matrix_flag(parser)


def run(args: argparse.Namespace) -> int:
    plan = api.plan(args.file)
    recorded: list[shards.CompileTimes] = []
    for folder in args.folders:
        recorded += map(shards.read_times, sorted(folder.glob(f"logs/*{shards.SUFFIX}")))
    newer = shards.join_times(recorded).seconds
    older = shards.times_for_matrix(plan.file).seconds

    # The times of jobs that these folders lack stay, for as long as the matrix has those jobs.
    planned = {shards.timing_key(job) for job in plan.jobs}
    if not planned & newer.keys():
        raise InputError(
            f"there are no compile times for {plan.file.name} in {', '.join(map(str, args.folders))}",
            "name the folder that a build of this matrix wrote, with its logs",
        )
    seconds = {kind: compiles for kind, compiles in (older | newer).items() if kind in planned}

    path = shards.times_path(plan.file)
    shards.write_times(shards.CompileTimes(seconds=seconds), path)
    count = sum(len(compiles) for compiles in seconds.values())
    output.result(f"wrote the times of {plural(count, 'compile')} to {path}; commit it beside the matrix")
    return 0
