"""What a build is asked to do."""

import fnmatch
from collections.abc import Collection
from pathlib import Path

import msgspec

from wheelmatrix.planning import shards
from wheelmatrix.planning.model import Cell, Compile, Plan
from wheelmatrix.util.errors import InputError

ENGINES = ("auto", "docker", "podman", "local")


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """The options of one build."""

    output: Path
    engine: str | None = None
    """Overrides the matrix's."""
    only: tuple[str, ...] = ()
    shard: tuple[int, int] | None = None
    precompile: tuple[int, int] | None = None
    """The share to compile into ``output``, and the number of shares."""
    precompiled: tuple[Path, ...] = ()
    save_precompiled: Path | None = None
    skip_unavailable: bool = False
    fail_fast: bool = False
    locked: bool = False
    offline: bool = False
    baseline: Path | None = None
    accepted_losses: tuple[str, ...] = ()


def select(plan: Plan, request: Request) -> tuple[Compile, ...]:
    """The plan's jobs that this build is to run, each narrowed to its chosen cells."""
    jobs = plan.jobs
    if request.only:
        jobs = _narrowed(jobs, _matching(plan, request.only))
    if request.shard:
        number, count = request.shard
        jobs = shards.assign(jobs, count, shards.times_for_matrix(plan.file))[number - 1]
    return jobs


def _narrowed(jobs: tuple[Compile, ...], chosen: Collection[str]) -> tuple[Compile, ...]:
    narrowed = []
    for job in jobs:
        cells = [cell for cell in job.cells if cell.id in chosen]
        if cells:
            narrowed.append(job.narrowed(cells))
    return tuple(narrowed)


def _matching(plan: Plan, patterns: tuple[str, ...]) -> set[str]:
    """The ids of the cells that any pattern matches. Each pattern must match one."""
    chosen = set()
    for pattern in patterns:
        matched = {cell.id for cell in plan.cells if _matches(cell, pattern)}
        if not matched:
            example = plan.cells[0].id
            raise InputError(
                f"no cell matches {pattern}", f"`wheelmatrix plan` lists the cells, such as {example}"
            )
        chosen |= matched
    # A combined wheel needs all of its parts.
    return {cell for each in chosen for cell in plan.wheel_of[each].cell_ids}


def _matches(cell: Cell, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in (cell.id, cell.label, cell.job))
