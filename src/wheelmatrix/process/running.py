"""Running a command, with a time limit, a log, and nothing left behind."""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelmatrix import text
from wheelmatrix.errors import UnavailableError
from wheelmatrix.process import owners
from wheelmatrix.process.stopping import check_stopped

Argv = Sequence[str | os.PathLike[str]]

_KEPT_CHARACTERS = 16 << 20
_LONGEST_LINE = 1 << 20
_READ_BYTES = 1 << 16
_OUTPUT_WAIT_SECONDS = 0.1
_EXIT_WAIT_SECONDS = 0.002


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
    tag = owners.new_tag()
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**env, owners.TAG_VARIABLE: tag},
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
            owners.end_tree(tag, session=child.pid)
            child.kill()
    return Result(child.returncode, output.close(), errors.close(), timed_out=not ended_in_time)


@contextlib.contextmanager
def serving(argv: Argv) -> Iterator[Callable[[], bool]]:
    """Keep a silent server running for the length of a block. Yields a way to ask if it still runs."""
    with subprocess.Popen(
        argv,
        env={**os.environ, owners.TAG_VARIABLE: owners.new_tag()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as child:
        try:
            yield lambda: child.poll() is None
        finally:
            child.terminate()


def interact(argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> int:
    """Run a command on the user's own terminal, and return its exit code."""
    # Ctrl-C is the command's to handle. A handler that does nothing, unlike SIG_IGN, is not inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call(argv, cwd=cwd, env=env)
    except (FileNotFoundError, PermissionError) as error:
        raise _cannot_start(argv, error) from None
    finally:
        signal.signal(signal.SIGINT, previous)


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


def _cannot_start(argv: Argv, error: OSError) -> UnavailableError:
    program = os.fspath(argv[0])
    return UnavailableError(f"cannot run {program}: {error.strerror}", "install it, or put it on PATH")
