"""What the shim recorded during a job."""

import ast
import contextlib
import re
from collections import Counter
from pathlib import Path

import msgspec

# The lines of ccache's statistics that give no reason why an object was left out of the cache.
_USUAL = re.compile(r"# |(direct_|preprocessed_)?cache_|(local|remote)_storage_|compile_failed")


class Record(msgspec.Struct, frozen=True):
    """One compile or link."""

    argv: tuple[str, ...]
    cwd: str
    code: int
    device: bool
    started: int
    """In nanoseconds, as the times of files are."""
    notes: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    fingerprint: str = ""
    fails: dict[str, bool] = {}
    """For a failed device command: whether each arch fails alone."""


def read(folder: Path) -> list[Record]:
    records = []
    for line in _lines(folder / "commands"):
        with contextlib.suppress(SyntaxError, ValueError):  # A kill may cut the last line short.
            records.append(msgspec.convert(ast.literal_eval(line), Record))
    return records


def cache_use(folder: Path) -> str:
    """How many objects were compiled, and how many came from the cache."""
    counts = Counter(_lines(folder / "cache.log"))
    cached = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    total = sum(count for line, count in counts.items() if line.startswith("# "))
    why = ", ".join(f"{n} not kept: {line}" for line, n in counts.items() if not _USUAL.match(line))
    return f"{total - cached} compiled, {cached} from the cache" + (f" ({why})" if why else "")


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []
