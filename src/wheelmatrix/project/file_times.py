"""The order of a source's modification times, which tells make and its like what to generate again.

A job's copy keeps the order and not the times, so that it is the same on every machine. It ends at the
present, or an earlier build's files outside the job would pass for current.

The order in which git writes the files of a clone means nothing, and depends on when the clock happened to
tick. Those files all count as written at once.
"""

import itertools
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

FINE_STEP = 10_000
WHOLE_SECONDS = 1_000_000_000
"""The nanoseconds between two ranks: as a rule, and for a copy that will travel in a tar archive."""

_CLOCK_TICK = 10_000_000  # A file that is written now may get a time that much earlier.
_LONGEST_PAUSE_OF_GIT = 500_000_000


def ranks(times: Mapping[str, int], committed: Mapping[str, str]) -> dict[str, int]:
    """Each file's place in the order of these times, in nanoseconds. The oldest have 0, and are left out.

    ``committed`` has the files that are as git has them, each with the folder of its repository.
    """
    found = {}
    rank = 0
    names = sorted(sorted(times), key=times.__getitem__)
    for earlier, name in itertools.pairwise(names):
        pause = times[name] - times[earlier]
        is_of_one_repository = name in committed and committed[name] == committed.get(earlier)
        # git writes files in the order of their names.
        is_one_checkout = is_of_one_repository and earlier < name and pause < _LONGEST_PAUSE_OF_GIT
        if pause and not is_one_checkout:
            rank += 1
        if rank:
            found[name] = rank
    return found


def apply(ranks: Mapping[str, int], names: Iterable[str], folder: Path, step: int) -> None:
    """Give the files of a copy their times."""
    oldest = (time.time_ns() - _CLOCK_TICK) // step - max(ranks.values(), default=0)
    for name in names:
        modified = (oldest + ranks.get(name, 0)) * step
        os.utime(folder / name, ns=(modified, modified), follow_symlinks=False)
