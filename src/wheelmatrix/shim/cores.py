"""Sharing a job's cores between its compilers, so that idle ones can go to a file's other archs.

A job may run ``MAX_JOBS`` compilers at once, which is what its share of the cores and the memory allows.
Each core is a lock file, and a lock is held until its process ends, however it ends. A compile holds one
core throughout. The steps for its archs take turns on that one, or borrow another for the length of a step.
"""

import fcntl
import os
import time

SCRATCH_PREFIX = "scratch-"
"""Each running command has a folder among the job's records, whose name begins with this."""

_POLL_SECONDS = 0.02
# Between one compiler's end and the next one's start, a core only seems idle.
_POLLS_BEFORE_BORROWING = 10


def total() -> int:
    """How many cores the job has. It is 0 if nothing says."""
    setting = os.environ.get("MAX_JOBS", "")
    return int(setting) if setting.isdecimal() else 0


def take(records: str) -> None:
    """Wait for one of the job's cores."""
    while total() and _lock_any_core(records) is None:
        time.sleep(_POLL_SECONDS)


def take_for_step(scratch: str) -> int:
    """Wait for the core of the compile that has this scratch folder, or for one that no command wants.

    Returns the file descriptor that holds it.
    """
    records = os.path.dirname(scratch)
    idle_polls = 0
    while True:
        lock = _lock(f"{scratch}/own-core.lock")
        if lock is None and idle_polls > _POLLS_BEFORE_BORROWING:
            lock = _lock_any_core(records)
        if lock is not None:
            return lock

        time.sleep(_POLL_SECONDS)
        commands = sum(name.startswith(SCRATCH_PREFIX) for name in os.listdir(records))
        idle_polls = idle_polls + 1 if commands < total() else 0


def _lock_any_core(records: str) -> int | None:
    for number in range(total()):
        lock = _lock(f"{records}/core-{number}.lock")
        if lock is not None:
            return lock
    return None


def _lock(path: str) -> int | None:
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
