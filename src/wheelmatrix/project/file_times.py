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

_SECOND = 1_000_000_000
# All in nanoseconds. CMake takes files for the same if their times are less than a second apart.
LONG_PAUSE = _SECOND
_SHORT_PAUSE = 1_000
_LONGEST_PAUSE_OF_GIT = _SECOND // 2
_CLOCK_TICK = 10_000_000  # A file that is written now may get a time that much earlier.


def offsets(times: Mapping[str, int], committed: Mapping[str, str]) -> dict[str, int]:
    """How much newer than the oldest each file is in a copy. Those with 0 are left out.

    ``committed`` has the files that are as git has them, each with the folder of its repository.
    """
    found = {}
    offset = 0
    names = sorted(sorted(times), key=times.__getitem__)
    for earlier, name in itertools.pairwise(names):
        pause = times[name] - times[earlier]
        is_of_one_repository = name in committed and committed[name] == committed.get(earlier)
        # git writes files in the order of their names.
        is_one_checkout = is_of_one_repository and earlier < name and pause < _LONGEST_PAUSE_OF_GIT
        if pause and not is_one_checkout:
            offset += LONG_PAUSE if pause >= LONG_PAUSE else _SHORT_PAUSE
        if offset:
            found[name] = offset
    return found


def apply(offsets: Mapping[str, int], names: Iterable[str], folder: Path, *, whole_seconds: bool) -> None:
    """Give the files of a copy their times. One that travels in a tar archive needs ``whole_seconds``."""
    if whole_seconds:
        seconds = {offset: rank * _SECOND for rank, offset in enumerate(sorted(set(offsets.values())), 1)}
        offsets = {name: seconds[offset] for name, offset in offsets.items()}
    oldest = time.time_ns() - _CLOCK_TICK - max(offsets.values(), default=0)
    for name in names:
        modified = oldest + offsets.get(name, 0)
        os.utime(folder / name, ns=(modified, modified), follow_symlinks=False)
