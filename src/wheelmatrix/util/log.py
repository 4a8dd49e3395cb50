"""The debug log, which says what wheelmatrix runs and why. ``-v`` prints it.

Secrets are hidden as a record is made, so no handler sees one, whoever installed it.
"""

import logging
import os
import shlex
from collections.abc import Iterable, Mapping

from wheelmatrix.util import text

LOGGER = logging.getLogger("wheelmatrix")

_secrets: set[str] = set()


def is_enabled() -> bool:
    return LOGGER.isEnabledFor(logging.DEBUG)


def hide(secrets: Iterable[str]) -> None:
    """Hide these values in all later records, besides this process's secret variables and logins in URLs."""
    if is_enabled():
        _secrets.update(secrets)


def debug(message: str) -> None:
    if is_enabled():
        LOGGER.debug("%s", text.redactor(_secrets.copy())(message), stacklevel=2)


def command(
    argv: Iterable[str | os.PathLike[str]], cwd: os.PathLike[str] | None, env: Mapping[str, str] | None
) -> None:
    """Record a command that is about to run, on one line."""
    if not is_enabled():
        return
    hide(text.secrets_in(env or {}))
    # Quoting or shortening a word could change a secret so that it is no longer found.
    redact = text.redactor(_secrets.copy())
    words = []
    for word in argv:
        first_line, _, more_lines = redact(os.fspath(word)).strip("\n").partition("\n")
        words.append(f"{first_line} ..." if more_lines else first_line)
    place = f" in {os.fspath(cwd)}" if cwd else ""
    debug(f"running{place}: {shlex.join(words)}")
