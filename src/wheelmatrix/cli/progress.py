"""A build's progress: a live display on a terminal, plain lines elsewhere, and folds on GitHub."""

import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from wheelmatrix.builder.progress import Progress
from wheelmatrix.cli import output
from wheelmatrix.release.model import Failure

if TYPE_CHECKING:
    import rich.progress


class Display(Progress):
    """Prints to stderr."""

    def __init__(self) -> None:
        self.contexts: dict[str, Sequence[str]] = {}
        """For each failed cell, the lines of its log that show why."""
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
            self._live.update(self._tasks[job], description=line)
        else:
            self._tasks[job] = self._live.add_task(line, total=None)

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


def _about(job: str, message: str) -> str:
    return f"{job}: {message}" if job else message


def _live_display() -> "rich.progress.Progress":
    from rich import console, progress

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, highlight=False),
        transient=True,
        redirect_stdout=False,
    )
