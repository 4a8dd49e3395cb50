"""The one place that starts processes.

Every child carries a tag in its environment, which its own children inherit. Build tools start
new process groups, so the tag is what finds the whole tree again: at a timeout, at an interrupt,
and in the next run when this one was killed.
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
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelmatrix import text
from wheelmatrix.errors import UnavailableError

Argv = Sequence[str | os.PathLike[str]]

_TAG = "WHEELMATRIX_OWNER"
_GRACE_SECONDS = 3.0
_KEPT_CHARACTERS = 16 << 20
_LONGEST_LINE = 1 << 20
_serial = itertools.count()
_stopping = threading.Event()
_cleaning_up = contextvars.ContextVar("cleaning_up", default=False)


class Stopped(KeyboardInterrupt):
    """Raised in every thread that runs a process once ``stop_all`` was called."""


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


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    log: Callable[[str], object] | None = None,
    split: bool = False,
) -> Result:
    """Run a command to its end, and end whatever it left running.

    stderr joins stdout in ``output``, unless ``split``. ``log`` gets the output as it comes, in whole
    lines and without secrets. ``env`` replaces this process's environment.
    """
    check_stopped()
    tag = f"{owner()}/{next(_serial)}"
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**(os.environ if env is None else env), _TAG: tag},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if split else subprocess.STDOUT,
            start_new_session=True,
        )
    except (FileNotFoundError, PermissionError) as error:
        raise _cannot_start(argv, error) from None
    hide = text.redactor(text.secrets_in(env or {}))
    sink = (lambda lines: log(hide(lines))) if log else None
    out, err = _Stream(sink), _Stream(sink)
    with child:
        try:
            finished = _pump(child, out, err, timeout)
        finally:
            _end(lambda found: found == tag, session=child.pid)
            child.kill()
    return Result(child.returncode, out.close(), err.close(), timed_out=not finished)


@contextlib.contextmanager
def serving(argv: Argv) -> Iterator[Callable[[], bool]]:
    """Keep a silent server running for the length of a block, and give a way to ask if it still runs."""
    env = {**os.environ, _TAG: f"{owner()}/{next(_serial)}"}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        argv, env=env, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    ) as child:
        try:
            yield lambda: child.poll() is None
        finally:
            child.terminate()


def interact(argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> int:
    """Run a command on the user's own terminal, and return its exit code."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(argv, cwd=cwd, env=env)
    except (FileNotFoundError, PermissionError) as error:
        raise _cannot_start(argv, error) from None
    finally:
        signal.signal(signal.SIGINT, previous)


def stop_all() -> None:
    """Make ``run`` end its process and raise ``Stopped``, in every thread, until ``resume``."""
    _stopping.set()


def resume() -> None:
    """Allow processes again after ``stop_all``."""
    _stopping.clear()


def check_stopped() -> None:
    """Raise ``Stopped`` if ``stop_all`` was called."""
    if _stopping.is_set() and not _cleaning_up.get():
        raise Stopped


@contextlib.contextmanager
def regardless() -> Iterator[None]:
    """Let this thread run processes even after ``stop_all``, in order to clean up."""
    token = _cleaning_up.set(True)
    try:
        yield
    finally:
        _cleaning_up.reset(token)


def owner() -> str:
    """This process, named so that no later or foreign process can be taken for it."""
    return f"{_space()}.{os.getpid()}.{_started(os.getpid())}"


def is_dead(name: str) -> bool:
    """Whether the process that ``owner`` named is known to be gone."""
    return _runs(name) is False


def is_alive(name: str) -> bool:
    """Whether the process that ``owner`` named is known to run."""
    return _runs(name) is True


def reap_orphans() -> None:
    """End the processes that a killed wheelmatrix of this user left behind."""
    _end(lambda tag: is_dead(tag.partition("/")[0]))


class _Stream:
    """Collects one pipe: keeps its end, and hands whole lines on."""

    def __init__(self, sink: Callable[[str], object] | None) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._sink = sink
        self._kept: list[str] = []
        self._size = 0
        self._partial = ""

    def feed(self, data: bytes) -> None:
        chunk = self._decoder.decode(data)
        self._kept.append(chunk)
        self._size += len(chunk)
        if self._size > 2 * _KEPT_CHARACTERS:
            self._kept, self._size = ["".join(self._kept)[-_KEPT_CHARACTERS:]], _KEPT_CHARACTERS
        if self._sink:
            lines, newline, self._partial = (self._partial + chunk).rpartition("\n")
            if len(self._partial) > _LONGEST_LINE:
                lines, newline, self._partial = lines + newline + self._partial, "\n", ""
            if newline:
                self._sink(lines + newline)

    def close(self) -> str:
        if self._sink and self._partial:
            self._sink(self._partial + "\n")
        return "".join(self._kept)


def _pump(child: subprocess.Popen[bytes], out: _Stream, err: _Stream, timeout: float | None) -> bool:
    """Read the child's pipes until it ends; false if time ran out first."""
    deadline = None if timeout is None else time.monotonic() + timeout
    with selectors.DefaultSelector() as selector:
        for pipe, stream in ((child.stdout, out), (child.stderr, err)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, stream)
        while True:
            check_stopped()
            ended = child.poll() is not None
            if deadline is not None and time.monotonic() > deadline:
                return ended
            ready = selector.select(0 if ended else 0.1 if selector.get_map() else 0.002)
            if ended and not ready:
                return True
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    key.data.feed(data)
                else:
                    selector.unregister(key.fileobj)


def _end(matches: Callable[[str], bool], session: int | None = None) -> None:
    """Ask the tagged processes to end, then make them."""
    deadline = time.monotonic() + _GRACE_SECONDS
    asked: set[int] = set()
    while (pids := _find(matches, session)) and time.monotonic() < deadline + _GRACE_SECONDS:
        late = time.monotonic() > deadline
        for pid in pids if late else pids - asked:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
        asked |= pids
        time.sleep(0.02)


def _find(matches: Callable[[str], bool], session: int | None) -> set[int]:
    marker = f"\0{_TAG}=".encode()
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pid = int(entry.name)
            if entry.stat().st_uid != os.getuid() or pid == os.getpid():
                continue
            environ = b"\0" + (entry / "environ").read_bytes()
            tag = environ.partition(marker)[2].partition(b"\0")[0].decode(errors="replace")
            if (tag and matches(tag)) or (os.getsid(pid) == session and _started(pid)):
                found.add(pid)
    return found


def _runs(name: str) -> bool | None:
    """None for a process of another machine or namespace, which cannot be seen from here."""
    space, _, rest = name.partition(".")
    pid, _, started = rest.partition(".")
    return _started(int(pid)) == started if space == _space() and pid.isdigit() else None


def _started(pid: int) -> str:
    """When a living process started, in clock ticks; empty if there is none."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if fields[0] == b"Z" else fields[19].decode()


@functools.cache
def _space() -> str:
    """The machine and namespace in which our process ids have meaning."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return os.uname().nodename.replace(".", "-")


def _cannot_start(argv: Argv, error: OSError) -> UnavailableError:
    return UnavailableError(
        f"cannot run {os.fspath(argv[0])}: {error.strerror}", "install it, or put it on PATH"
    )
