"""What the shim recorded during a job."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from wheelmatrix.shim import placeholders, recording

# The lines of ccache's statistics that give no reason why an object was left out of the cache.
_USUAL_STATISTICS = re.compile(
    r"# |(direct_|preprocessed_)?cache_|(local|remote)_storage_|compile_failed|recache"
)


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One compile or link."""

    argv: tuple[str, ...]
    cwd: str
    code: int
    device: bool = False
    """Whether it compiled a source for a GPU."""
    is_probe: bool = False
    """Whether it only tried out the compiler, or only preprocessed. Its failure need not be the build's."""
    notes: tuple[str, ...] = ()
    """What the shim changed or noticed."""
    unit: str = ""
    """For the compile of one source: its name, which is the same on every machine."""
    is_placeholder: bool = False
    """When precompiling: whether it wrote a placeholder in place of its output."""
    cache: Literal["hit", "miss"] | None = None
    """Whether its object came from the object cache. None if it did not go through the cache."""
    seconds: float = 0
    """The processor time that compiling its object took, here or when it went into the cache."""
    is_python_free: bool = False
    """Whether it includes Python's headers, and was compiled without them."""
    needs_python: str = ""
    """If it was compiled with Python's headers: why, as in ``it uses PyObject``."""
    arch_steps: int = 0
    """For a miss of nvcc: how many of its steps belong to one arch."""
    reused_arch_steps: int = 0
    """How many of those came from the cache."""
    fingerprint: str = ""
    """For a link: the digest of the GPU code in its output."""
    fails: dict[str, bool] = {}
    """For a failed device command: whether each arch fails alone."""


class NeededPlaceholder(NamedTuple):
    """A placeholder that the build tried to run, or to load as a library."""

    is_program: bool
    marks: list[str]


def read(folder: Path) -> list[Record]:
    """The commands of a job, in the order in which they ended."""
    records = []
    for line in _lines(folder / recording.LOG_NAME):
        # A kill may cut the last line short. msgspec's own parser would refuse a name that is not UTF-8.
        with contextlib.suppress(json.JSONDecodeError):
            records.append(msgspec.convert(json.loads(line), Record))
    return records


def notes(records: Iterable[Record]) -> tuple[str, ...]:
    """What the shim changed or noticed, each thing once."""
    found: set[str] = set()
    for record in records:
        found.update(record.notes)
    return tuple(sorted(found))


def needed_placeholders(folder: Path) -> list[NeededPlaceholder]:
    needed = []
    for line in _lines(folder / placeholders.NEEDED_LOG_NAME):
        kind, _, marks = line.partition(" ")
        needed.append(NeededPlaceholder(kind == "program", marks.split()))
    return needed


def cache_use(folder: Path) -> str:
    """How many objects were compiled, how many came from the cache, and why any were not kept."""
    records = read(folder)
    outcomes = Counter(record.cache for record in records)
    summary = f"{outcomes['miss']} compiled, {outcomes['hit']} from the cache"
    statistics = Counter(_lines(folder / "cache.log"))
    reasons = [
        f"{count} not kept: {line}" for line, count in statistics.items() if not _USUAL_STATISTICS.match(line)
    ]
    if reasons:
        summary += f" ({', '.join(reasons)})"
    return summary


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []
