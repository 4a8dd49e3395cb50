"""Sharing this machine's cores and memory between jobs that run side by side."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from wheelmatrix import process
from wheelmatrix.host import resources

_MEMORY_PER_COMPILER = 3 << 30


class Share(NamedTuple):
    jobs: int
    """How many compilers a job may run at once."""
    is_alone: bool


def capacity() -> int:
    """How many compilers fit the cores and the memory that cgroups allow."""
    return max(1, min(resources.cores(), resources.memory() // _MEMORY_PER_COMPILER))


class Slots:
    def __init__(self, total: int, claimants: int) -> None:
        self._total = self._free = total
        self._claimants = claimants
        self._queue: list[object] = []
        self._changed = threading.Condition()

    def leave(self) -> None:
        """One claimant has no more jobs, so the others' shares grow."""
        with self._changed:
            self._claimants -= 1

    @contextlib.contextmanager
    def taken(self, jobs: int | None = None, *, alone: bool = False) -> Iterator[Share]:
        """Wait in turn for ``jobs`` slots, or a fair share of what is free, or with ``alone`` for all."""
        least = self._total if alone else min(jobs or 1, self._total)
        with self._changed:
            self._queue.append(turn := object())
            try:
                while self._queue[0] is not turn or self._free < least:
                    process.check_stopped()
                    self._changed.wait(0.2)
            finally:
                self._queue.remove(turn)
                self._changed.notify_all()
            fair = -(-self._total // max(1, self._claimants))
            held = least if jobs else min(fair, self._free)
            self._free -= held
        try:
            yield Share(jobs or held, held == self._total)
        finally:
            with self._changed:
                self._free += held
                self._changed.notify_all()
