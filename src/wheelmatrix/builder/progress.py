"""How a build tells of its progress."""

from collections.abc import Sequence
from pathlib import Path

from wheelmatrix.release.model import Failure


class Progress:
    """Hears what a build does, from any thread. This one says nothing; the command line's prints."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def stage(self, job: str, stage: str) -> None:
        """A job moved on. An empty ``job`` is the build as a whole."""

    def done(self, job: str, outcome: str, log: Path | None = None) -> None:
        """A job ended."""

    def failed(self, failures: Sequence[Failure], context: Sequence[str]) -> None:
        """Cells failed for one cause, which these lines of the log show."""
