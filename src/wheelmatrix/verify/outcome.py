"""From what a test did to its evidence.

A test returns a remark when it passes, raises ``FailedError`` when the wheel is at fault, and raises
``UnavailableError`` when this machine cannot tell.
"""

import datetime
import os
import signal
from collections.abc import Callable, Iterable

from wheelmatrix import process, text
from wheelmatrix.errors import FailedError, UnavailableError, WheelmatrixError
from wheelmatrix.manifest.model import Evidence, Level, Status

_LONGEST_REASON = 4000
_LAST_LINES = 3
_LONGEST_QUOTE = 600


def attempt(level: Level, test: Callable[[], str], *, image: str = "", **facts: str) -> Evidence:
    """Run a test, and record how it went, where and when."""
    status: Status
    try:
        status, reason = "passed", test()
    except FailedError as error:
        status, reason = "failed", error.sentence
    except UnavailableError as error:
        status, reason = "not-run", error.sentence
    host = os.uname().nodename
    return Evidence(
        level=level,
        status=status,
        reason=text.printable(text.redact(reason))[:_LONGEST_REASON],
        where=f"{image} on {host}" if image else host,
        when=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        **facts,
    )


def raise_worst(problems: Iterable[WheelmatrixError]) -> None:
    """Raise the first fault of the wheel or, if there is none, the first thing that this machine lacks."""
    if found := sorted(problems, key=lambda problem: isinstance(problem, UnavailableError)):
        raise found[0]


def ending(result: process.Result, timeout: float) -> str:
    """How a process went wrong, with its last words: ``crashed with SIGILL: ...``."""
    number = -result.code if result.code < 0 else result.code - 128
    if result.timed_out:
        how = f"timed out after {timeout:g} s (smoke.timeout)"
    elif 0 < number < signal.SIGRTMIN and number in set(signal.Signals):
        how = f"crashed with {signal.Signals(number).name} ({signal.strsignal(number)})"
    else:
        how = f"exited with {result.code}"
    words = last_words(result.output)
    return f"{how}: {words}" if words else how


def last_words(output: str) -> str:
    """The end of some output on one line. Secrets go first, so that no cut leaves half of one."""
    lines = [line.strip() for line in text.redact(output).splitlines() if line.strip(" \t^~")]
    return " | ".join(lines[-_LAST_LINES:])[-_LONGEST_QUOTE:]
