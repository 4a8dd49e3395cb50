"""Splitting a plan's jobs between machines, in the same way on each of them.

A build writes how long each file took beside the job's log, and ``wheelmatrix times`` joins those times into
one file beside the matrix. Only that file is read here, since every machine must divide the work alike.
"""

import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from wheelmatrix.planning.model import Compile, Plan
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import Platform

SUFFIX = ".times.json"
# A year, which no compile takes. It keeps sums of times finite.
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=365 * 24 * 3600)]

MAX_SHARDS = 10_000
COUNT_VARIABLE = "WHEELMATRIX_SHARDS"

# The estimate of a family's work, in tenths of the time that one arch takes to compile.
_PER_ARCH = 10
_PER_PTX = 2
_HOST_CODE = 10
_PER_JOB = 3
_PER_WHEEL = 1
_TORCH_FACTOR = 2
# What recorded compile times leave out: configuring and repairing a job, and cutting and testing a wheel.
_SECONDS_PER_JOB = 5
_SECONDS_PER_WHEEL = 1


class CompileTimes(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a file of times."""

    seconds: dict[str, dict[str, _Seconds]] = {}
    """For each kind of job, the processor time of each compile."""

    def of(self, job: Compile) -> dict[str, float]:
        """The times of a job's compiles. Empty if none are recorded."""
        return self.seconds.get(timing_key(job), {})


class FileTime(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a job got one object. ``builder.command_log.Record`` explains the fields that it has too."""

    cache: Literal["hit", "miss"] | None = None
    duration: _Seconds = 0
    """By the clock."""
    alone: _Seconds = 0
    """The part of ``duration`` in which the job ran no other compiler."""
    needs_python: str = ""
    arch_steps: int = 0
    reused_arch_steps: int = 0
    torch_headers: tuple[str, ...] = ()
    torch_names: tuple[str, ...] = ()


class JobTimes(CompileTimes, frozen=True, kw_only=True):
    """The file of times beside a job's log. Earlier releases wrote only ``seconds``."""

    files: dict[str, FileTime] = {}
    package: str = ""
    family: str = ""
    python: str = ""
    cores: int = 1
    """How many the job was given."""
    recipe: str = ""
    """If the job ran to its end: a digest of what decided which files it compiled."""


def cost(family: Sequence[Compile]) -> int:
    """An estimate of a family's work, from its archs and the number of its wheels."""
    job = family[0]
    compiling = _HOST_CODE
    for arch in job.archs:
        compiling += _PER_PTX if arch.startswith("compute_") else _PER_ARCH
    if job.torch:
        compiling *= _TORCH_FACTOR
    wheels = sum(len(job.cells) for job in family)
    return compiling + _PER_JOB * len(family) + _PER_WHEEL * wheels


class _Family(NamedTuple):
    """Jobs that share their compiled objects, and so stay on one machine."""

    jobs: list[Compile]
    cost: float


def parse(text: str, env: Mapping[str, str], flag: str = "--shard") -> tuple[int, int]:
    """A number from 1 and a count: from ``I/N``, or with ``auto`` from the scheduler's variables."""
    noun = "shard" if flag == "--shard" else "share"
    if text.strip().lower() == "auto":
        number, count = _from_scheduler(env, flag)
    elif found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text):
        number, count = int(found[1]), int(found[2])
    else:
        raise InputError(f"{text!r} is not a {noun}", "write I/N, such as 2/4, or auto")
    if not 1 <= number <= count <= MAX_SHARDS:
        raise InputError(
            f"there is no {noun} {number}/{count}", f"I runs from 1 to N, and N up to {MAX_SHARDS:,}"
        )
    return number, count


def _from_scheduler(env: Mapping[str, str], flag: str) -> tuple[int, int]:
    if env.get("SLURM_ARRAY_TASK_ID"):
        return _from_slurm(env, flag)
    if env.get("CI_NODE_INDEX"):
        return _number(env, "CI_NODE_INDEX", flag), _number(env, "CI_NODE_TOTAL", flag)
    if env.get("JOB_COMPLETION_INDEX"):
        # Kubernetes counts from 0, and does not tell a pod how many completions its Job has.
        return _number(env, "JOB_COMPLETION_INDEX", flag) + 1, _number(env, COUNT_VARIABLE, flag)
    if env.get("CI_NODE_TOTAL") == "1":  # A GitLab job without `parallel`.
        return 1, 1
    raise InputError(
        f"{flag} auto found no Slurm array, GitLab parallel job or Kubernetes indexed Job", f"pass {flag} I/N"
    )


def _from_slurm(env: Mapping[str, str], flag: str) -> tuple[int, int]:
    """An array may start at any number, and go in steps."""
    task = _number(env, "SLURM_ARRAY_TASK_ID", flag)
    first = _number(env, "SLURM_ARRAY_TASK_MIN", flag)
    step = _number(env, "SLURM_ARRAY_TASK_STEP", flag, default=1) or 1
    position = (task - first) // step + 1
    if not env.get("SLURM_ARRAY_TASK_MAX"):
        return position, _number(env, "SLURM_ARRAY_TASK_COUNT", flag)

    span = (_number(env, "SLURM_ARRAY_TASK_MAX", flag) - first) // step + 1
    if _number(env, "SLURM_ARRAY_TASK_COUNT", flag, default=span) != span:
        raise InputError("this Slurm array has gaps", f"use a range such as --array=1-8, or pass {flag} I/N")
    return position, span


def _number(env: Mapping[str, str], name: str, flag: str, default: int | None = None) -> int:
    value = env.get(name, "")
    if not value and default is not None:
        return default
    if not re.fullmatch(r"\d{1,9}", value):
        raise InputError(f"{flag} auto needs a number in {name}", f"set it, or pass {flag} I/N")
    return int(value)


def assign(
    jobs: Sequence[Compile], count: int, times: CompileTimes | None = None
) -> list[tuple[Compile, ...]]:
    """The jobs of each shard. Given a shard for each platform, no shard holds two. Some may be empty."""
    weighed = _join(_weigh(families(jobs), times or CompileTimes()))
    by_platform = defaultdict(list)
    for family in weighed:
        by_platform[platform_of(family.jobs)].append(family)
    if len(by_platform) == 1 or len(by_platform) > count or not weighed:
        return _balance(weighed, count)
    x86, arm = (by_platform[platform] for platform in sorted(by_platform, reverse=True))
    for_x86 = _shards_for_first(x86, arm, count)
    return _balance(x86, for_x86) + _balance(arm, count - for_x86)


def platform_of(jobs: Iterable[Compile]) -> Platform:
    """The kind of machine for jobs that stay together. Only x86_64 can build for another too."""
    platforms = {job.platform for job in jobs}
    return platforms.pop() if len(platforms) == 1 else Platform.X86_64


def _join(weighed: Sequence[_Family]) -> list[_Family]:
    """Make one of the families that must stay together."""
    joined: dict[object, _Family] = {}
    for family in weighed:
        key = family.jobs[0].shard_group
        so_far = joined.get(key, _Family([], 0))
        joined[key] = _Family(so_far.jobs + family.jobs, so_far.cost + family.cost)
    return sorted(joined.values(), key=lambda family: family.cost, reverse=True)


def _weigh(groups: Sequence[list[Compile]], times: CompileTimes) -> list[_Family]:
    """Each family with its cost, costliest first. Recorded times also scale the estimates of the rest."""
    recorded = {}
    for index, jobs in enumerate(groups):
        if seconds := times.of(jobs[0]):
            wheels = sum(len(job.cells) for job in jobs)
            recorded[index] = (
                sum(seconds.values()) + _SECONDS_PER_JOB * len(jobs) + _SECONDS_PER_WHEEL * wheels
            )
    scale = 1.0
    if recorded:
        scale = sum(recorded.values()) / sum(cost(groups[index]) for index in recorded)
    weighed = [_Family(jobs, recorded.get(index, scale * cost(jobs))) for index, jobs in enumerate(groups)]
    return sorted(weighed, key=lambda family: family.cost, reverse=True)


def _balance(weighed: Iterable[_Family], count: int) -> list[tuple[Compile, ...]]:
    """The costliest family goes to the lightest shard, and so on."""
    shards: list[list[Compile]] = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for family in weighed:
        load, lightest = loads[0]
        shards[lightest].extend(family.jobs)
        heapq.heapreplace(loads, (load + family.cost, lightest))
    return [tuple(shard) for shard in shards]


def _shards_for_first(first: Sequence[_Family], second: Sequence[_Family], count: int) -> int:
    """How many of the shards go to the first platform. None stays empty while the other could use it."""
    most = min(count - 1, len(first))
    fewest = max(1, min(count - len(second), most))
    first_work = sum(family.cost for family in first)
    second_work = sum(family.cost for family in second)

    def heavier_load(shards: int) -> float:
        return max(first_work / shards, second_work / (count - shards))

    return min(range(fewest, most + 1), key=heavier_load)


def timing_key(job: Compile) -> str:
    """A name for the jobs that differ only in Python and torch, and so take about the same times."""
    parts = (job.options.package, job.toolkit, job.platform, job.cpu_level, job.feature, *job.archs)
    return text.hide_logins(" ".join(str(part) for part in parts if part))


def times_path(matrix_file: Path) -> Path:
    """The file of times that belongs to a matrix file."""
    return matrix_file.with_suffix(SUFFIX)


def times_in_logs(folders: Sequence[Path]) -> list[JobTimes]:
    """The times of each job in some wheelhouses or shares."""
    recorded: list[JobTimes] = []
    for folder in folders:
        recorded += map(read_times, sorted(folder.glob(f"logs/*{SUFFIX}")))
    return recorded


def record_times(plan: Plan, recorded: Sequence[JobTimes], folders: Sequence[Path]) -> tuple[Path, int]:
    """Join the times from some folders into the matrix's file. Returns it, and its number of compiles."""
    newer = join_times(recorded).seconds
    older = times_for_matrix(plan.file).seconds

    # The times of jobs that these folders lack stay, for as long as the matrix has those jobs.
    planned = {timing_key(job) for job in plan.jobs}
    if not planned & newer.keys():
        raise InputError(
            f"there are no compile times for {plan.file.name} in {', '.join(map(str, folders))}",
            "name the folder that a build of this matrix wrote, with its logs",
        )
    seconds = {kind: compiles for kind, compiles in (older | newer).items() if kind in planned}

    path = times_path(plan.file)
    write_times(CompileTimes(seconds=seconds), path)
    return path, sum(len(compiles) for compiles in seconds.values())


def times_for_matrix(matrix_file: Path) -> CompileTimes:
    """The times beside a matrix file, or none."""
    path = times_path(matrix_file)
    return read_times(path) if path.exists() else CompileTimes()


def read_times(path: Path) -> JobTimes:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), JobTimes)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is not a file of compile times: {error}",
            "delete it, and `wheelmatrix times WHEELHOUSE` writes a new one",
        ) from None


def write_times(times: CompileTimes, path: Path) -> None:
    store.write(path, json.dumps(msgspec.to_builtins(times), indent=1, sort_keys=True) + "\n")


def join_times(parts: Iterable[CompileTimes]) -> CompileTimes:
    """The times of several jobs or shares. Of two for one compile, the longer counts."""
    seconds: dict[str, dict[str, float]] = {}
    for part in parts:
        for kind, compiles in part.seconds.items():
            joined = seconds.setdefault(kind, {})
            for name, taken in compiles.items():
                joined[name] = max(taken, joined.get(name, 0))
    return CompileTimes(seconds=seconds)


def families(jobs: Iterable[Compile]) -> list[list[Compile]]:
    """The groups of jobs that stay together, costliest first."""
    groups = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.id):
        groups[job.family].append(job)
    return sorted(groups.values(), key=cost, reverse=True)


def most_with_work(jobs: Iterable[Compile]) -> int:
    """The greatest number of shards that leaves none empty."""
    return len({job.shard_group for job in jobs})
