"""How a build tells what it does: its progress, and each job's log."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.planning.shards import JobTimes
from wheelmatrix.release import files
from wheelmatrix.release.model import Failure
from wheelmatrix.util import log, text


class FileCount(NamedTuple):
    """How far a job has come."""

    done: int
    left: int | None
    """None if that is not known."""


class Progress:
    """Hears what a build does, from any thread. This one says nothing; the command line's prints."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def stage(self, job: str, stage: str) -> None:
        """A job moved on. An empty ``job`` is the build as a whole."""

    def counting(self, job: str, count: Callable[[], FileCount]) -> None:
        """A job starts to compile. Until its next stage, ``count`` may be asked by one thread at a time."""

    def timed(self, times: JobTimes) -> None:
        """A job's compilers have ended."""

    def done(self, job: str, outcome: str, log: Path | None = None) -> None:
        """A job ended."""

    def failed(self, failures: Sequence[Failure], context: Sequence[str]) -> None:
        """Cells failed for one cause, which these lines of the log show."""


class JobLog:
    """Appends to one file from any thread, without secrets. Calling it appends a build's own output."""

    def __init__(self, wheelhouse: Path, job: str, secrets: Sequence[str] = ()) -> None:
        self.name = f"{files.LOGS}/{job}.log"
        self.path = wheelhouse / self.name
        self.hide = text.redactor(secrets)
        log.hide(secrets)
        self._guard = threading.Lock()
        self.path.parent.mkdir(exist_ok=True)

    def clear(self) -> None:
        self.path.write_bytes(b"")

    def __call__(self, lines: str) -> None:
        with self._guard, self.path.open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(self.hide(lines))

    def note(self, message: str) -> None:
        """Append a line of wheelmatrix's own."""
        self(f"wheelmatrix: {message}\n")
        log.debug(f"{self.path.stem}: {message}")
