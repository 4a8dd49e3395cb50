"""Printing. Results go to stdout and the rest to stderr, without secrets or control codes.

On GitHub Actions, logs are also folded, errors annotated, and a summary written.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import msgspec

from wheelmatrix.util import text
from wheelmatrix.version import __version__

JSON_SCHEMA = 1


def result(message: str = "") -> None:
    _write(sys.stdout, message)


def note(message: str) -> None:
    _write(sys.stderr, message)


def warn(message: str) -> None:
    note(f"warning: {message}")


def error(message: str) -> None:
    note(f"error: {message}")


@contextlib.contextmanager
def debug_log() -> Iterator[None]:
    """Print the debug log for the length of a block."""
    import logging  # Slow to import, and `--help` does not need it.

    from wheelmatrix.util import log

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # A live display replaces sys.stderr, so a StreamHandler would write across it.
            note(f"debug: {record.getMessage()}")

    handler = Handler()
    previous_level = log.LOGGER.level
    log.LOGGER.setLevel(logging.DEBUG)
    log.LOGGER.addHandler(handler)
    try:
        log.debug(f"wheelmatrix {__version__} on {sys.executable}")
        yield
    finally:
        log.LOGGER.removeHandler(handler)
        log.LOGGER.setLevel(previous_level)


def command(line: str) -> None:
    """Print a command of ours for the CI system."""
    print(line, file=sys.stderr, flush=True)


def json(value: object) -> None:
    """Print a struct or a dict as JSON, with ``schema`` first."""
    import json

    # msgspec would refuse a string that holds bytes which are no UTF-8, as a program's output may.
    document = json.dumps({"schema": JSON_SCHEMA, **msgspec.to_builtins(value, enc_hook=str)}, indent=2)
    data(text.hide_logins_in_json(document))


def data(document: str) -> None:
    """Print a result that a program reads, as it is.

    Redaction would break it: with ``CACHE_KEY=x86_64`` in the environment, a platform would become ``***``.
    """
    print(document, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns that are never wrapped or cut, so that they can be copied and searched."""
    lines = [[text.one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    result("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _write(stream: TextIO, message: str) -> None:
    encoding = stream.encoding or "utf-8"
    safe = text.printable(text.redact(message)).encode(encoding, "backslashreplace").decode(encoding)
    if os.environ.get("GITHUB_ACTIONS"):  # Text from logs and wheels must not be taken for its commands.
        safe = re.sub(r"(?m)^(\s*)::", r"\1: :", safe).replace("##[", "## [")
    stream.write(safe + "\n")
    stream.flush()


def is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def fold(title: str, log: Path) -> None:
    """Print a log in a closed group, where none of its lines is taken for a command."""
    token = os.urandom(16).hex()
    command(f"::group::{_escaped(title)}\n::stop-commands::{token}")
    with log.open(errors="replace") as file:
        while lines := file.readlines(1 << 20):
            note("".join(lines).removesuffix("\n"))
    command(f"::{token}::\n::endgroup::")


def annotate(title: str, message: str, level: str = "error") -> None:
    """Show an error or a warning on the run's page."""
    if is_on_github():
        name = _escaped(title).replace(":", "%3A").replace(",", "%2C")
        command(f"::{level} title={name}::{_escaped(message)}")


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
