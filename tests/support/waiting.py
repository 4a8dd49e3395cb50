"""Waiting for a condition, so that no test depends on how fast the machine is."""

import sys
import tempfile
import time
from pathlib import Path


def until(condition, what, seconds=60, pause=0.001):
    """Poll ``condition`` until it gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
    return found


def next_file_tick():
    """Wait until a file that changes gets a time later than the present.

    The kernel stamps files from a clock that lags by some milliseconds, and no program can set a change time.
    """
    now = time.time_ns()
    with tempfile.NamedTemporaryFile() as file:
        probe = Path(file.name)

        def has_ticked():
            probe.touch()
            return probe.stat().st_ctime_ns > now

        until(has_ticked, "the clock of files")


def until_it_calls(thread, function):
    """Wait until a thread is in ``function``, where it blocks, or has ended."""

    def is_there():
        frame = sys._current_frames().get(thread.ident)
        return frame is None or frame.f_code is function.__code__

    until(is_there, f"a call of {function.__qualname__}")
