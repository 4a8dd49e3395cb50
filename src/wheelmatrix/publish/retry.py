"""Trying again after a server's passing error."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from wheelmatrix.errors import UnavailableError

T = TypeVar("T")

ATTEMPTS = 6
TIMEOUT_SECONDS = 30
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
RUN_AGAIN = "run the same command again once the server is back; it goes on where it stopped"
_LONGEST_PAUSE_SECONDS = 4.0


class Passing(Exception):
    """A fault that may be gone in a moment."""


def pause(failures: int) -> None:
    """Wait longer after each failure, and out of step with other clients."""
    time.sleep(random.uniform(0.5, 1) * min(0.125 * 2**failures, _LONGEST_PAUSE_SECONDS))


def patiently(attempt: Callable[[], T]) -> T:
    """The result of ``attempt``, which is called again while it raises ``Passing``."""
    failures = 0
    while True:
        try:
            return attempt()
        except Passing as error:
            failures += 1
            if failures == ATTEMPTS:
                raise UnavailableError(f"{error} (tried {ATTEMPTS} times)", RUN_AGAIN) from None
            pause(failures)
