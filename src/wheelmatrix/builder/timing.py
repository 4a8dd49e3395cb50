"""Recording how long a job's compiles took, and counting them while it runs."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

from wheelmatrix.builder import command_log, staleness
from wheelmatrix.builder.command_log import Record
from wheelmatrix.builder.progress import FileCount, JobLog
from wheelmatrix.builder.setups import Setup
from wheelmatrix.machine import resources
from wheelmatrix.planning import shards
from wheelmatrix.planning.model import Compile
from wheelmatrix.planning.shards import FileTime, JobTimes
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError

_CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh")


def save(job: Compile, commands: Sequence[Record], log: JobLog, compilers: int, recipe: str = "") -> JobTimes:
    """Write a job's times beside its log. ``recipe`` is given only if the job compiled all of its files."""
    seconds = {}
    files = {}
    alone = _seconds_alone(commands)
    for command, seconds_alone in zip(commands, alone, strict=True):
        if command.made_object:
            seconds[command.unit] = command.seconds
            files[command.unit] = FileTime(
                cache=command.cache,
                duration=round(command.ended - command.started, 1),
                alone=round(seconds_alone, 1),
                needs_python=command.needs_python,
                arch_steps=command.arch_steps,
                reused_arch_steps=command.reused_arch_steps,
                torch_headers=command.torch_headers,
                torch_names=command.torch_names,
            )
    times = JobTimes(
        seconds={shards.timing_key(job): seconds},
        files=files,
        package=log.hide(job.options.package),
        family=job.family,
        python=job.python,
        cores=min(compilers, resources.cores()),
        recipe=recipe,
    )
    if seconds:
        shards.write_times(times, log.path.with_suffix(shards.SUFFIX))
    return times


def _seconds_alone(commands: Sequence[Record]) -> list[float]:
    """For each command, how long no other ran beside it."""
    events = []
    for index, command in enumerate(commands):
        events += [(command.started, index), (command.ended, index)]

    alone = [0.0] * len(commands)
    running: set[int] = set()
    previous = 0.0
    for time, index in sorted(events):
        if len(running) == 1:
            alone[min(running)] += time - previous
        running ^= {index}
        previous = time
    return alone


def recipe_of(job: Compile, setup: Setup) -> str:
    """A digest of what decides which files a job compiles: all but the text of its C, C++ and GPU code."""
    entries = {}
    for name, entry in setup.source.files.items():
        entries[ascii(name)] = "" if name.endswith(_CODE_SUFFIXES) else entry.sha256
    inputs = staleness.inputs_of(job, setup)
    return store.digest(entries, inputs.settings, inputs.variables, inputs.archs)


def expected_units(recipe: str, log: JobLog) -> Collection[str]:
    """What a finished job with this recipe compiled: this job in an earlier build, or else a sibling."""
    own = log.path.with_suffix(shards.SUFFIX)
    for path in (own, *sorted(own.parent.glob(f"*{shards.SUFFIX}"))):
        with contextlib.suppress(OSError, InputError):
            times = shards.read_times(path)
            if times.recipe == recipe:
                return times.files.keys()
    return ()


class FileCounter:
    """Follows the shim's log while a job runs. Each call reads what is new in it."""

    def __init__(self, records_folder: Path, expected: Collection[str]) -> None:
        self._reader = command_log.Reader(records_folder)
        self._expected = set(expected)
        self._done: set[str] = set()

    def __call__(self) -> FileCount:
        with contextlib.suppress(OSError):  # A container's root may keep the log to itself for now.
            self._done.update(record.unit for record in self._reader.read() if record.made_object)
        # One unexpected file shows that the list is not this job's.
        is_known = self._done < self._expected
        return FileCount(len(self._done), len(self._expected - self._done) if is_known else None)
