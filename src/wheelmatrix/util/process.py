"""The one place that starts processes and threads, and that stops them.

Every child carries a tag in its environment, which its own children inherit. Build tools start new process
groups, so the tag is what finds the whole tree again: at a timeout, at an interrupt, and in the next run when
this one was killed.

A ``CancellationToken`` stops one piece of work, in all of its threads, and no other work of the process.
"""

import codecs
import contextlib
import contextvars
import functools
import itertools
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from wheelmatrix.util import log as debug_log
from wheelmatrix.util import text
from wheelmatrix.util.errors import UnavailableError

Argv = Sequence[str | os.PathLike[str]]

_KEPT_CHARACTERS = 16 << 20
_LONGEST_LINE = 1 << 20
_READ_BYTES = 1 << 16
_OUTPUT_WAIT_SECONDS = 0.1
_EXIT_WAIT_SECONDS = 0.002

TAG_VARIABLE = "WHEELMATRIX_OWNER"
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.02
# Positions in /proc/PID/stat, counted from the field after the program's name.
_STATE_FIELD = 0
_START_TIME_FIELD = 19
_serial = itertools.count()

_P = ParamSpec("_P")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Result:
    """How a process ended. A negative ``code`` is the signal that ended it."""

    code: int
    output: str
    errors: str = ""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out


class Stopped(KeyboardInterrupt):
    """Raised in each thread of a piece of work once its token is cancelled."""


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    log: Callable[[str], object] | None = None,
    split: bool = False,
    whole_output: bool = False,
    stop_file: Path | None = None,
) -> Result:
    """Run a command to its end, and end whatever it left running.

    stderr joins stdout in ``output``, unless ``split``. ``log`` gets the output as it comes, in whole
    lines and without secrets. ``env`` replaces this process's environment. Of a very long output only the
    end is returned, unless ``whole_output``. The command is ended as soon as ``stop_file`` exists.
    """
    check_stopped()
    if env is None:
        env = os.environ
    debug_log.command(argv, cwd, env)
    tag = _new_tag()
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, TAG_VARIABLE: tag},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if split else subprocess.STDOUT,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise _cannot_start(argv, error) from None

    redacted_log = _redacting(log, env) if log else None
    output = _Pipe(redacted_log, keep_all=whole_output)
    errors = _Pipe(redacted_log)
    with child:
        try:
            ended_in_time = _read_until_exit(child, output, errors, timeout, stop_file)
        finally:
            _end_tree(tag, session=child.pid)
            child.kill()
    return Result(child.returncode, output.close(), errors.close(), timed_out=not ended_in_time)


@contextlib.contextmanager
def serving(argv: Argv, errors_file: Path) -> Iterator[Callable[[], bool]]:
    """Keep a server running for the length of a block. Yields a way to ask if it still runs."""
    debug_log.command(argv, None, None)
    with errors_file.open("wb") as errors:
        child = subprocess.Popen(
            argv,
            env={**os.environ, TAG_VARIABLE: _new_tag()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    with child:
        try:
            yield lambda: child.poll() is None
        finally:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
            child.kill()


def interact(argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> int:
    """Run a command on the user's own terminal, and return its exit code."""
    debug_log.command(argv, cwd, env)
    # Ctrl-C is the command's to handle. A handler that does nothing, unlike SIG_IGN, is not inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(argv, cwd=cwd, env=env)
    except (FileNotFoundError, PermissionError) as error:
        raise _cannot_start(argv, error) from None
    finally:
        signal.signal(signal.SIGINT, previous)


class CancellationToken:
    """Stops one piece of work, in all of its threads. Each build has its own."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        """End the work's processes, and raise ``Stopped`` wherever it next waits."""
        self._cancelled.set()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        """Make this the token of the block, and of every task that the block gives to a ``ThreadPool``."""
        previous = _active_token.set(self)
        try:
            yield
        finally:
            _active_token.reset(previous)


def check_stopped() -> None:
    """Raise ``Stopped`` if the token of the calling code was cancelled."""
    token = _active_token.get()
    if token is not None and token.is_cancelled:
        raise Stopped


def cleaning_up() -> contextlib.AbstractContextManager[None]:
    """A block that may run processes although its work was stopped."""
    return CancellationToken().activated()


class ThreadPool(ThreadPoolExecutor):
    """A pool whose tasks obey the cancellation token of the code that submitted them."""

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        context = contextvars.copy_context()
        return super().submit(lambda: context.run(fn, *args, **kwargs))


class Once:
    """Does each key's work once, however many threads ask for it, and remembers its result or its error."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[Any]] = {}
        self._guard = threading.Lock()

    def __call__(self, key: Hashable, work: Callable[[], _T]) -> _T:
        with self._guard:
            is_first = key not in self._results
            result: Future[_T] = self._results.setdefault(key, Future())
        if is_first:
            try:
                result.set_result(work())
            except BaseException as error:  # Even an interrupt must reach the threads that wait.
                result.set_exception(error)
        return result.result()


def owner() -> str:
    """A name for this process that no later process has, nor one on another machine."""
    pid = os.getpid()
    return f"{_namespace()}.{pid}.{start_time(pid)}"


def is_dead(name: str) -> bool:
    """Whether the process that ``owner`` named is known to be gone."""
    return _is_running(name) is False


def is_alive(name: str) -> bool:
    """Whether the process that ``owner`` named is known to run."""
    return _is_running(name) is True


def reap_orphans() -> None:
    """End the processes that a killed wheelmatrix of this user left behind."""

    def is_orphan(pid: int) -> bool:
        its_owner = _tag_of(pid).partition("/")[0]
        return is_dead(its_owner)

    _terminate(is_orphan)


def start_time(pid: int) -> str:
    """When a living process started, in clock ticks. Empty if it is gone, or a zombie."""
    # psutil's start time moves with the wall clock, so after a correction a living owner would look dead.
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return ""
    # The program's name stands in brackets, and may itself hold spaces and brackets.
    fields = status.rpartition(b")")[2].split()
    if fields[_STATE_FIELD] == b"Z":
        return ""
    return fields[_START_TIME_FIELD].decode()


def _new_tag() -> str:
    """A tag for one child of this process."""
    return f"{owner()}/{next(_serial)}"


def _cannot_start(argv: Argv, error: OSError) -> UnavailableError:
    program = os.fspath(argv[0])
    return UnavailableError(f"cannot run {program}: {error.strerror}", "install it, or put it on PATH")


def _redacting(log: Callable[[str], object], env: Mapping[str, str]) -> Callable[[str], object]:
    hide = text.redactor(text.secrets_in(env))
    return lambda lines: log(hide(lines))


class _Pipe:
    """Collects what one pipe carries: it keeps the end, and hands whole lines to a log."""

    def __init__(self, log: Callable[[str], object] | None, *, keep_all: bool = False) -> None:
        self._keep_all = keep_all
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._log = log
        self._kept: list[str] = []
        self._kept_size = 0
        self._unfinished_line = ""

    def feed(self, data: bytes) -> None:
        chunk = self._decoder.decode(data)
        self._keep(chunk)
        if self._log is None:
            return
        # A secret that two reads cut in half would not be recognised, so only whole lines go on.
        lines, newline, self._unfinished_line = (self._unfinished_line + chunk).rpartition("\n")
        if newline:
            self._log(lines + newline)
        if len(self._unfinished_line) > _LONGEST_LINE:
            self._flush()

    def close(self) -> str:
        """Log the last line, and return what was kept."""
        self._flush()
        return "".join(self._kept)

    def _keep(self, chunk: str) -> None:
        self._kept.append(chunk)
        self._kept_size += len(chunk)
        if self._kept_size > 2 * _KEPT_CHARACTERS and not self._keep_all:
            end = "".join(self._kept)[-_KEPT_CHARACTERS:]
            self._kept = [end]
            self._kept_size = len(end)

    def _flush(self) -> None:
        if self._log and self._unfinished_line:
            self._log(self._unfinished_line + "\n")
        self._unfinished_line = ""


def _read_until_exit(
    child: subprocess.Popen[bytes],
    output: _Pipe,
    errors: _Pipe,
    timeout: float | None,
    stop_file: Path | None,
) -> bool:
    """Read the child's pipes until it ends. Returns false if time ran out first.

    The end of a pipe is not waited for, since a daemon that the child started may hold it open.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    with selectors.DefaultSelector() as selector:
        if child.stdout:
            selector.register(child.stdout, selectors.EVENT_READ, output)
        if child.stderr:
            selector.register(child.stderr, selectors.EVENT_READ, errors)
        while True:
            check_stopped()
            has_ended = child.poll() is not None
            if deadline is not None and time.monotonic() > deadline:
                return has_ended
            if stop_file and not has_ended and stop_file.exists():
                return True
            if has_ended:
                wait = 0.0
            elif selector.get_map():
                wait = _OUTPUT_WAIT_SECONDS
            else:
                wait = _EXIT_WAIT_SECONDS
            readable = selector.select(wait)
            if has_ended and not readable:
                return True
            for key, _ in readable:
                data = os.read(key.fd, _READ_BYTES)
                if data:
                    key.data.feed(data)
                else:
                    selector.unregister(key.fileobj)


def _end_tree(tag: str, session: int) -> None:
    """End the processes that carry a tag, and those of the session that cleared their environment."""
    _terminate(lambda pid: _tag_of(pid) == tag or _is_in_session(session, pid))


def _terminate(is_wanted: Callable[[int], bool]) -> None:
    """Ask some processes to end, and kill those that do not."""
    if not _signal_until_gone(is_wanted, signal.SIGTERM):
        _signal_until_gone(is_wanted, signal.SIGKILL)


def _signal_until_gone(is_wanted: Callable[[int], bool], number: signal.Signals) -> bool:
    """Signal each process once, also those that start meanwhile. Returns whether all ended in time."""
    deadline = time.monotonic() + _GRACE_SECONDS
    signalled: set[int] = set()
    while time.monotonic() < deadline:
        remaining = _find_processes(is_wanted)
        if not remaining:
            return True
        for pid in remaining - signalled:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        signalled |= remaining
        time.sleep(_POLL_SECONDS)
    return False


def _find_processes(is_wanted: Callable[[int], bool]) -> set[int]:
    """The ids of this user's other processes for which ``is_wanted`` holds."""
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


def _is_in_session(session: int, pid: int) -> bool:
    return os.getsid(pid) == session and bool(start_time(pid))


# Work waits in many deep places: for a child, a lock or a download. Each finds its token here.
_active_token: contextvars.ContextVar[CancellationToken | None] = contextvars.ContextVar(
    "token", default=None
)


@functools.cache
def _namespace() -> str:
    """The machine and the namespace in which our process ids have meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        pid_namespace = Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return os.uname().nodename.replace(".", "-")
    return f"{boot}-{pid_namespace}"


def _is_running(name: str) -> bool | None:
    """None for a process of another machine or namespace, which cannot be seen from here."""
    namespace, _, rest = name.partition(".")
    pid, _, started = rest.partition(".")
    if namespace != _namespace() or not pid.isdigit():
        return None
    return start_time(int(pid)) == started
