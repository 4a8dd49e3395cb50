"""A build's progress: a live display on a terminal, plain lines elsewhere, and folds on GitHub."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from wheelmatrix.builder.progress import FileCount, Progress
from wheelmatrix.cli import output
from wheelmatrix.planning.shards import JobTimes
from wheelmatrix.release.model import Failure
from wheelmatrix.util.text import plural

if TYPE_CHECKING:
    import rich.progress


class Display(Progress):
    """Prints to stderr."""

    def __init__(self) -> None:
        self.contexts: dict[str, Sequence[str]] = {}
        """For each failed cell, the lines of its log that show why."""
        self.times: list[JobTimes] = []
        """Of each job that ran."""
        self._started: dict[str, float] = {}
        self._guard = threading.Lock()
        self._live = _live_display() if sys.stderr.isatty() else None
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def note(self, message: str) -> None:
        with self._guard:
            output.note(message)

    def stage(self, job: str, stage: str) -> None:
        self._started.setdefault(job, time.monotonic())
        line = _about(job, stage)
        if self._live is None:
            self.note(line)
        elif job in self._tasks:
            self._live.update(self._tasks[job], description=line, files="")
        else:
            self._tasks[job] = self._live.add_task(line, total=None, files="")

    def counting(self, job: str, count: Callable[[], FileCount]) -> None:
        if self._live:
            self._live.update(self._tasks[job], files=_LiveCount(count))

    def timed(self, times: JobTimes) -> None:
        self.times.append(times)

    def done(self, job: str, outcome: str, log: Path | None = None) -> None:
        if self._live and job in self._tasks:
            self._live.remove_task(self._tasks.pop(job))
        now = time.monotonic()
        seconds = now - self._started.pop(job, now)
        line = _about(job, f"{outcome} ({seconds:.0f} s)")
        with self._guard:
            if log and output.is_on_github():
                output.fold(line, log)
            else:
                output.note(line)

    def failed(self, failures: Sequence[Failure], context: Sequence[str]) -> None:
        self.contexts |= {failure.cell: context for failure in failures}


class _LiveCount:
    """Text that is made anew each time the display is drawn."""

    def __init__(self, count: Callable[[], FileCount]) -> None:
        self._count = count
        self._guard = threading.Lock()

    def __str__(self) -> str:
        with self._guard:
            done, left = self._count()
        if left is not None:
            return f"{plural(done, 'file')} done, {left} left"
        return f"{plural(done, 'file')} done" if done else ""


def _about(job: str, message: str) -> str:
    return f"{job}: {message}" if job else message


def _live_display() -> "rich.progress.Progress":
    from rich import console, progress

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TextColumn("{task.fields[files]}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, highlight=False),
        transient=True,
        redirect_stdout=False,
    )
