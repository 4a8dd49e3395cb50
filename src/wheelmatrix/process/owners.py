"""Which process owns what, and ending all that one of them started.

Every child carries a tag in its environment, which its own children inherit. Build tools start
new process groups, so the tag is what finds the whole tree again: at a timeout, at an interrupt,
and in the next run when this one was killed.
"""

import contextlib
import functools
import itertools
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

TAG_VARIABLE = "WHEELMATRIX_OWNER"
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.02
# Positions in /proc/PID/stat, counted from the field after the program's name.
_STATE_FIELD = 0
_START_TIME_FIELD = 19
_serial = itertools.count()


def owner() -> str:
    """A name for this process that no later process has, nor one on another machine."""
    pid = os.getpid()
    return f"{_namespace()}.{pid}.{start_time(pid)}"


def new_tag() -> str:
    """A tag for one child of this process."""
    return f"{owner()}/{next(_serial)}"


def is_dead(name: str) -> bool:
    """Whether the process that ``owner`` named is known to be gone."""
    return _is_running(name) is False


def is_alive(name: str) -> bool:
    """Whether the process that ``owner`` named is known to run."""
    return _is_running(name) is True


def end_tree(tag: str, session: int) -> None:
    """End the processes that carry a tag, and those of the session that cleared their environment."""
    _end(lambda pid: _tag_of(pid) == tag or _lives_in(session, pid))


def reap_orphans() -> None:
    """End the processes that a killed wheelmatrix of this user left behind."""

    def is_orphan(pid: int) -> bool:
        its_owner = _tag_of(pid).partition("/")[0]
        return is_dead(its_owner)

    _end(is_orphan)


def start_time(pid: int) -> str:
    """When a living process started, in clock ticks. Empty if it is gone, or a zombie."""
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return ""
    # The program's name stands in brackets, and may itself hold spaces and brackets.
    fields = status.rpartition(b")")[2].split()
    if fields[_STATE_FIELD] == b"Z":
        return ""
    return fields[_START_TIME_FIELD].decode()


def _end(is_wanted: Callable[[int], bool]) -> None:
    """Ask some processes to end, and kill those that do not."""
    if not _signal_until_gone(is_wanted, signal.SIGTERM):
        _signal_until_gone(is_wanted, signal.SIGKILL)


def _signal_until_gone(is_wanted: Callable[[int], bool], number: signal.Signals) -> bool:
    """Signal each process once, also those that start meanwhile. Returns whether all ended in time."""
    deadline = time.monotonic() + _GRACE_SECONDS
    signalled: set[int] = set()
    while time.monotonic() < deadline:
        remaining = _find(is_wanted)
        if not remaining:
            return True
        for pid in remaining - signalled:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        signalled |= remaining
        time.sleep(_POLL_SECONDS)
    return False


def _find(is_wanted: Callable[[int], bool]) -> set[int]:
    """The wanted ones among this user's other processes."""
    found = set()
    for name in filter(str.isdecimal, os.listdir("/proc")):
        pid = int(name)
        with contextlib.suppress(OSError):  # A process may end between any two looks at it.
            is_ours = os.stat(f"/proc/{pid}").st_uid == os.getuid()
            if is_ours and pid != os.getpid() and is_wanted(pid):
                found.add(pid)
    return found


def _tag_of(pid: int) -> str:
    prefix = f"{TAG_VARIABLE}=".encode()
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
        environment = file.read()
    for variable in environment.split(b"\0"):
        if variable.startswith(prefix):
            return variable.removeprefix(prefix).decode(errors="replace")
    return ""


def _lives_in(session: int, pid: int) -> bool:
    return os.getsid(pid) == session and bool(start_time(pid))


def _is_running(name: str) -> bool | None:
    """None for a process of another machine or namespace, which cannot be seen from here."""
    namespace, _, rest = name.partition(".")
    pid, _, started = rest.partition(".")
    if namespace != _namespace() or not pid.isdigit():
        return None
    return start_time(int(pid)) == started


@functools.cache
def _namespace() -> str:
    """The machine and the namespace in which our process ids have meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        pid_namespace = Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return os.uname().nodename.replace(".", "-")
    return f"{boot}-{pid_namespace}"
