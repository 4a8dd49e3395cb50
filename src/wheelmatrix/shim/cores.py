"""Counting a job's running compilers, so that a file with several archs can use the cores that are idle.

A job may run ``MAX_JOBS`` compilers at once, which is what its share of the cores and the memory allows.
Each core is a lock file. A lock is held until this process ends, however it ends.
"""

import fcntl
import os
import time

from wheelmatrix.shim.config import SCRATCH_PREFIX, Config

_POLL_SECONDS = 0.05
# Between one compiler's end and the next one's start, a core only seems idle.
_IDLE_POLLS = 6


def take(config: Config, wanted: int) -> int:
    """Wait for one core, then take idle ones up to ``wanted`` in all. Returns how many are held."""
    setting = os.environ.get("MAX_JOBS", "")
    total = int(setting) if setting.isdecimal() else 0
    if total == 0:
        return 1
    while not _take_one(config, total):
        time.sleep(_POLL_SECONDS)
    held = 1
    unclaimed = _left_by_others(config, wanted, total)
    while held < unclaimed and _take_one(config, total):
        held += 1
    return held


def _left_by_others(config: Config, wanted: int, total: int) -> int:
    """How many cores, up to ``wanted``, remain when each other command has one, or will soon take one.

    Two files finish sooner side by side than in turn on two cores, since host code is compiled on one.
    """
    left = min(wanted, total)
    for _ in range(_IDLE_POLLS):
        if left <= 1:
            break
        time.sleep(_POLL_SECONDS)
        commands = sum(name.startswith(SCRATCH_PREFIX) for name in os.listdir(config.records))
        left = min(left, total - (commands - 1))
    return left


def _take_one(config: Config, total: int) -> bool:
    for number in range(total):
        lock = os.open(f"{config.records}/core-{number}.lock", os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            return True
    return False
