"""Trying a write again after a server's transient error."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from wheelmatrix.util import net
from wheelmatrix.util.errors import UnavailableError

T = TypeVar("T")

RUN_AGAIN = "run the same command again once the server is back; it goes on where it stopped"
_FIRST_PAUSE_SECONDS = 0.125
_LONGEST_PAUSE_SECONDS = 4.0


class TransientError(Exception):
    """A fault that may be gone in a moment."""


def with_retries(attempt: Callable[[], T]) -> T:
    """The result of ``attempt``, which is called again while it raises ``TransientError``."""
    failures = 0
    while True:
        try:
            return attempt()
        except TransientError as error:
            failures += 1
            if failures == net.ATTEMPTS:
                raise UnavailableError(f"{error} (tried {failures} times)", RUN_AGAIN) from None
            pause(failures)


def pause(failures: int) -> None:
    """Wait twice as long after each failure."""
    seconds = min(_FIRST_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS)
    # The jitter keeps clients that failed together from coming back together.
    time.sleep(seconds * random.uniform(0.5, 1))
