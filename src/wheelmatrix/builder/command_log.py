"""What the shim recorded during a job."""

import contextlib
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from wheelmatrix.shim import placeholders, recording
from wheelmatrix.util import text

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
    started: float = 0
    ended: float = 0
    """These two are the seconds of a clock that all commands of the job share."""
    torch_headers: tuple[str, ...] = ()
    """For a miss: the headers under ``torch/`` that the project's own files include."""
    torch_names: tuple[str, ...] = ()
    """What those files name of torch's namespace and of Python's bindings."""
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
    host_fingerprint: str = ""
    """The same for its host code."""
    archives: tuple[str, ...] = ()
    """For a link: the static archives from outside the project that it took code from."""
    is_unoptimised: bool = False
    """For a device compile: whether its flags turn optimisation off. See ``recording``."""
    fails: dict[str, bool] = {}
    """For a failed device command: whether each arch fails alone."""

    @property
    def source(self) -> str:
        """For the compile of one source: its path in the project. Otherwise the compiler's name."""
        return self.unit.partition(" -> ")[0] or posixpath.basename(self.argv[0])

    @property
    def made_object(self) -> bool:
        """Whether it gave the build one source's object, through the object cache."""
        return self.cache is not None and self.code == 0


class NeededPlaceholder(NamedTuple):
    """A placeholder that the build tried to run, or to load as a library."""

    is_program: bool
    marks: list[str]


class Reader:
    """Reads a job's log of commands, which may still be growing."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / recording.LOG_NAME
        self._position = 0

    def read(self) -> list[Record]:
        """The commands that have ended since the last call, in that order."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._position += len(whole_lines + newline)

        records = []
        for line in whole_lines.decode(errors="replace").splitlines():
            # A kill may cut a line short. msgspec's own parser would refuse a name that is not UTF-8.
            with contextlib.suppress(json.JSONDecodeError):
                records.append(msgspec.convert(json.loads(line), Record))
        return records


def read(folder: Path) -> list[Record]:
    """The commands of a job, in the order in which they ended."""
    return Reader(folder).read()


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
    """How many objects were compiled or reused, why any were not kept, and which needed Python."""
    records = read(folder)
    outcomes = Counter(record.cache for record in records)
    summary = f"{outcomes['miss']} compiled, {outcomes['hit']} from the cache"
    statistics = Counter(_lines(folder / "cache.log"))
    reasons = [
        f"{count} not kept: {line}" for line, count in statistics.items() if not _USUAL_STATISTICS.match(line)
    ]
    if reasons:
        summary += f" ({', '.join(reasons)})"

    parts = [summary]
    if python_free := sum(record.is_python_free for record in records):
        parts.append(f"{python_free} without Python's headers")
    with_python = Counter(record.needs_python for record in records if record.needs_python)
    for reason, count in with_python.most_common():
        parts.append(f"{count} with Python's headers, since {text.one_line(reason)}")
    if reused_steps := sum(record.reused_arch_steps for record in records):
        steps = sum(record.arch_steps for record in records)
        parts.append(f"{reused_steps} of nvcc's {steps} per-arch steps from the cache")
    return "; ".join(parts)


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []
