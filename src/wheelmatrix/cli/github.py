"""GitHub Actions: folded logs, annotations and the step summary."""

import os
import secrets
from pathlib import Path

from wheelmatrix.cli import output
from wheelmatrix.util import text


def is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def fold(title: str, log: Path) -> None:
    """Print a log in a closed group, where none of its lines is taken for a command."""
    token = secrets.token_hex(16)
    output.command(f"::group::{_escaped(title)}\n::stop-commands::{token}")
    with log.open(errors="replace") as file:
        while lines := file.readlines(1 << 20):
            output.note("".join(lines).removesuffix("\n"))
    output.command(f"::{token}::\n::endgroup::")


def annotate(title: str, message: str) -> None:
    """Show an error on the run's page."""
    if is_active():
        name = _escaped(title).replace(":", "%3A").replace(",", "%2C")
        output.command(f"::error title={name}::{_escaped(message)}")


def summary_file() -> str:
    """Where the summary on the run's page is written, or an empty string."""
    return os.environ.get("GITHUB_STEP_SUMMARY", "")


def summarize(markdown: str) -> None:
    """Add to the summary on the run's page."""
    path = summary_file()
    if path:
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text.redact(markdown) + "\n")


def _escaped(value: str) -> str:
    return text.printable(text.redact(value)).replace("%", "%25").replace("\n", "%0A")
