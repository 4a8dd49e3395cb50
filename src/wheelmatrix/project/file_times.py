"""The order of a source's modification times, which tells make and its like what to generate again.

A job's copy keeps the order and not the times, so that it is the same on every machine. But the order in
which git writes the files of a clone means nothing, and depends on when the clock happened to tick. Those
files all count as written at once.
"""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path

_FIRST_TIME = 946_684_800  # The year 2000, which every archive format can hold.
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


def set_rank(path: Path, rank: int) -> None:
    """Give the copy of a file the time for its rank."""
    os.utime(path, (_FIRST_TIME + rank, _FIRST_TIME + rank))
