"""Where a build's compile time went, and what would shorten it most."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from wheelmatrix.planning.shards import FileTime, JobTimes
from wheelmatrix.util.text import duration, first_few, one_line, plural

# Advice is given only if it may save this many seconds, and this part of all the time spent compiling.
_LEAST_SECONDS = 15
_LEAST_PART = 0.05
_MOST_NAMED = 2

_UMBRELLA_HEADERS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h")
# The most that one of those adds to a compile. The rest of a longer one goes to the file's own code.
_UMBRELLA_SECONDS = 60
# The common names in torch's namespace for things of ATen's. Any other name may need the whole header.
_ALSO_IN_ATEN = re.compile(
    r"""
    torch::(?:
        Tensor(?:Options|List|Accessor)? | PackedTensorAccessor(?:32|64) | RestrictPtrTraits
      | Scalar(?:Type)? | Half | BFloat16 | Device(?:Type|Guard)? | (?:Int)?ArrayRef | MemoryFormat
      | optional | nullopt | indexing | dtype | device
      | k(?:CPU|CUDA|Strided|Bool|Byte|Char|Short|Int|Long|Half|BFloat16|Float|Double)
      | k(?:UInt8|Int(?:8|16|32|64)|Float(?:16|32|64))
      | (?:empty|zeros|ones|full|rand|randn|randint)(?:_like)? | arange | tensor | from_blob
      | cat | stack | gather | where | sort | argsort | sum | cumsum | min | max | mm | bmm | matmul
    )
    """,
    re.VERBOSE,
)
# A compile whose processor time exceeds its duration by this factor ran on several cores.
_THREADED = 1.3


class FileSummary(msgspec.Struct, kw_only=True):
    """One source file, over all jobs."""

    file: str
    longest: float = 0
    """The processor time of its slowest compile, even if that was in an earlier build."""
    compiled: int = 0
    reused: int = 0
    """How many of its objects came from the cache."""
    spent: float = 0
    saved: float = 0
    """The processor time that its reused objects once took."""


class Report(msgspec.Struct, kw_only=True):
    """The compiles of some jobs."""

    files: list[FileSummary]
    """Those that took the most time come first."""
    arch_steps: int
    reused_arch_steps: int
    advice: list[str]
    """What may save the most comes first."""

    @property
    def spent(self) -> float:
        return sum(file.spent for file in self.files)

    @property
    def summary(self) -> str:
        """A sentence on what was compiled and what was reused. Empty if the times do not say."""
        compiled = sum(file.compiled for file in self.files)
        reused = sum(file.reused for file in self.files)
        parts = []
        if compiled:
            parts.append(f"compiling {plural(compiled, 'object')} took {duration(self.spent)} of CPU time")
        if reused:
            saved = sum(file.saved for file in self.files)
            parts.append(f"{plural(reused, 'object')} came from the cache, which saved {duration(saved)}")
        if self.reused_arch_steps:
            parts.append(f"{self.reused_arch_steps} of nvcc's {self.arch_steps} per-arch steps were reused")
        return "; ".join(parts)


class _Compile(NamedTuple):
    """One object of one job."""

    file: str
    unit: str
    seconds: float
    facts: FileTime
    job: JobTimes


class _Advice(NamedTuple):
    seconds: float
    """A rough figure for what it may save, which only ranks it."""
    text: str


def report(jobs: Sequence[JobTimes]) -> Report:
    """Sum up the times of some jobs."""
    compiles = list(_compiles(jobs))
    files: dict[str, FileSummary] = {}
    for each in compiles:
        summary = files.setdefault(each.file, FileSummary(file=each.file))
        summary.longest = max(summary.longest, each.seconds)
        if each.facts.cache == "miss":
            summary.compiled += 1
            summary.spent = round(summary.spent + each.seconds, 2)
        elif each.facts.cache == "hit":
            summary.reused += 1
            summary.saved = round(summary.saved + each.seconds, 2)

    misses = [each for each in compiles if each.facts.cache == "miss"]
    least = max(_LEAST_SECONDS, _LEAST_PART * sum(each.seconds for each in misses))
    advice = [*_on_headers(misses), *_on_pythons(misses), *_on_idle_cores(misses)]
    return Report(
        files=sorted(files.values(), key=lambda file: (-file.spent, -file.longest, file.file)),
        arch_steps=sum(each.facts.arch_steps for each in misses),
        reused_arch_steps=sum(each.facts.reused_arch_steps for each in misses),
        advice=[each.text for each in sorted(advice, reverse=True) if each.seconds >= least],
    )


def _compiles(jobs: Sequence[JobTimes]) -> Iterator[_Compile]:
    has_several_packages = len({job.package for job in jobs if job.package}) > 1
    for job in jobs:
        for by_unit in job.seconds.values():
            for unit, seconds in by_unit.items():
                file = unit.partition(" -> ")[0]
                if has_several_packages:
                    file += f" of {job.package}"
                yield _Compile(one_line(file), unit, seconds, job.files.get(unit, FileTime()), job)


def _on_headers(misses: Sequence[_Compile]) -> Iterator[_Advice]:
    """The files that include all of torch, and name nothing of it but what ATen has."""
    found = []
    headers: set[str] = set()
    for each in misses:
        umbrellas = set(each.facts.torch_headers).intersection(_UMBRELLA_HEADERS)
        if umbrellas and all(map(_ALSO_IN_ATEN.fullmatch, each.facts.torch_names)):
            found.append(each)
            headers |= umbrellas
    if found:
        yield _Advice(
            sum(min(each.seconds / 2, _UMBRELLA_SECONDS) for each in found),
            f"{_subject(found)}: only ATen is used, but {' or '.join(sorted(headers))} is parsed. "
            "Include ATen/core/Tensor.h and ATen/ops/NAME.h, which parse several times faster, "
            "and use ATen's names, such as at::Tensor and at::kFloat",
        )


def _on_pythons(misses: Sequence[_Compile]) -> Iterator[_Advice]:
    """The files that were compiled for several Pythons, by the reason that the shim gave."""
    by_object = defaultdict(list)
    for each in misses:
        if each.facts.needs_python:
            by_object[each.job.family, *each.job.seconds, each.unit].append(each)

    by_reason: dict[str, list[_Compile]] = defaultdict(list)
    repeated: dict[str, float] = defaultdict(float)
    for compiles in by_object.values():
        if len({each.job.python for each in compiles}) > 1:
            reason = compiles[0].facts.needs_python
            by_reason[reason] += compiles
            repeated[reason] += sum(each.seconds for each in compiles[1:])
    for reason, found in by_reason.items():
        yield _Advice(
            repeated[reason],
            f"{_subject(found)}: compiled once with each Python's headers, since {one_line(reason)}. "
            "Only files that need nothing of Python are shared, so keep the bindings in a small file",
        )


def _on_idle_cores(misses: Sequence[_Compile]) -> Iterator[_Advice]:
    """The compiles that ran alone, on one core, in a job that had more."""
    by_job = defaultdict(list)
    for each in misses:
        if each.job.cores > 1:
            by_job[id(each.job)].append(each)

    in_turn = []
    last = []
    for compiles in by_job.values():
        alone = [each for each in compiles if each.seconds < _THREADED * each.facts.duration]
        longest = max(each.seconds for each in compiles)
        is_serial = all(each.facts.alone >= each.facts.duration for each in compiles)
        # Side by side, a job with one dominant file would take nearly as long.
        if is_serial and sum(each.seconds for each in alone) > 1.5 * longest:
            in_turn += alone
        elif alone:
            slowest = max(alone, key=lambda each: each.facts.alone)
            if slowest.facts.alone >= _LEAST_SECONDS:
                last.append(slowest)

    if in_turn:
        cores = min(each.job.cores for each in in_turn)
        text = f"the build compiles one file at a time, though its job has {cores} cores. "
        if any(each.facts.torch_headers for each in in_turn):
            text += "BuildExtension compiles an extension's files side by side, unless `use_ninja=False`"
        else:
            text += "Have it run $MAX_JOBS compilers at once"
        yield _Advice(sum(each.facts.alone for each in in_turn) * (1 - 1 / cores), text)
    if last:
        idle = sum(each.facts.alone for each in last)
        yield _Advice(
            idle / 2,
            f"{_subject(last)}: compiled alone for {duration(idle)}, while the job's other cores were idle. "
            "Smaller files would compile side by side",
        )


def _subject(compiles: Iterable[_Compile]) -> str:
    """Name the slowest files and give the time of all: ``a.cu, b.cu and 3 more (12 min)``."""
    seconds: dict[str, float] = defaultdict(float)
    for each in compiles:
        seconds[each.file] += each.seconds
    names = sorted(seconds, key=lambda name: (-seconds[name], name))
    return f"{first_few(names, _MOST_NAMED)} ({duration(sum(seconds.values()))})"
