"""Trying again after a server's transient error."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from wheelmatrix.util.errors import UnavailableError

T = TypeVar("T")

ATTEMPTS = 6
TIMEOUT_SECONDS = 30
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
RUN_AGAIN = "run the same command again once the server is back; it goes on where it stopped"
_FIRST_PAUSE_SECONDS = 0.125
_LONGEST_PAUSE_SECONDS = 4.0


class TransientError(Exception):
    """A fault that may be gone in a moment."""


def with_retries(attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """The result of ``attempt``, which is called again while it raises ``TransientError``."""
    failures = 0
    while True:
        try:
            return attempt()
        except TransientError as error:
            failures += 1
            if failures == attempts:
                raise UnavailableError(f"{error} (tried {attempts} times)", RUN_AGAIN) from None
            pause(failures)


def pause(failures: int) -> None:
    """Wait twice as long after each failure."""
    seconds = min(_FIRST_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS)
    # The jitter keeps clients that failed together from coming back together.
    time.sleep(seconds * random.uniform(0.5, 1))
