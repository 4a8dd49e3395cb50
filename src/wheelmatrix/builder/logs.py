"""A job's log file."""

import threading
from collections.abc import Iterable
from pathlib import Path

from wheelmatrix.release import files
from wheelmatrix.util import text


class JobLog:
    """Appends to one file from any thread, without secrets. Calling it appends a build's own output."""

    def __init__(self, wheelhouse: Path, job: str, secrets: Iterable[str] = ()) -> None:
        self.name = f"{files.LOGS}/{job}.log"
        self.path = wheelhouse / self.name
        self.hide = text.redactor(secrets)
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
