"""Running one test and recording its outcome as evidence.

A test returns a remark when it passes, raises ``FailedError`` when the wheel is at fault, and raises
``UnavailableError`` when this machine cannot tell.
"""

import datetime
import os
import signal
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from wheelmatrix.release.model import Evidence, Level, Status
from wheelmatrix.util import process, text
from wheelmatrix.util.errors import FailedError, UnavailableError, WheelmatrixError

_LONGEST_REASON = 4000
_QUOTED_LINES = 3
_LONGEST_QUOTE = 600
_SHELL_SIGNAL_BASE = 128


def record(
    level: Level,
    test: Callable[[], str],
    *,
    image: str = "",
    hide: Callable[[str], str] = text.redact,
    **facts: str,
) -> Evidence:
    """Run a test, and record how it went, where and when. ``facts`` are further fields of the evidence."""
    status: Status
    try:
        status, reason = "passed", test()
    except FailedError as error:
        status, reason = "failed", error.sentence
    except UnavailableError as error:
        status, reason = "not-run", error.sentence

    host = os.uname().nodename
    evidence = Evidence(
        level=level,
        status=status,
        reason=text.printable(hide(reason))[:_LONGEST_REASON],
        where=f"{image} on {host}" if image else host,
        when=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )
    return replace(evidence, **facts)


def raise_worst(problems: Iterable[WheelmatrixError]) -> None:
    """Raise the first fault of the wheel or, if there is none, the first thing that this machine lacks."""
    found = list(problems)
    for problem in found:
        if not isinstance(problem, UnavailableError):
            raise problem
    if found:
        raise found[0]


def describe_failure(result: process.Result, timeout: float) -> str:
    """Describe how a process failed, with the end of its output: ``crashed with SIGILL (...): ...``."""
    how = describe_exit(result.code)
    if result.timed_out:
        how = f"timed out after {timeout:g} s (smoke.timeout)"
    tail = output_tail(result.output)
    return f"{how}: {tail}" if tail else how


def describe_exit(code: int) -> str:
    """Describe an exit code, as ``exited with 1`` or ``crashed with`` a signal."""
    # Python reports a signal as its negative, and a shell or a container as 128 more than its number.
    number = -code if code < 0 else code - _SHELL_SIGNAL_BASE
    if number in set(signal.Signals) and number < signal.SIGRTMIN:
        return f"crashed with {signal.Signals(number).name} ({signal.strsignal(number)})"
    return f"exited with {code}"


def output_tail(output: str) -> str:
    """The end of some output, on one line. Secrets are hidden first, so that no cut leaves half of one."""
    lines = []
    for line in text.redact(output).splitlines():
        underlines_a_traceback = not line.strip(" \t^~")
        if not underlines_a_traceback:
            lines.append(line.strip())
    return " | ".join(lines[-_QUOTED_LINES:])[-_LONGEST_QUOTE:]
