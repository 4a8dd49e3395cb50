"""Sharing this machine's cores and memory between jobs that run side by side.

A slot is the room for one compiler process.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

from wheelmatrix.machine import resources
from wheelmatrix.util import process

_MEMORY_PER_COMPILER = 3 << 30
_STOP_CHECK_SECONDS = 0.2


class Allocation(NamedTuple):
    """What a job was given."""

    jobs: int
    """How many compilers it may run at once."""
    is_alone: bool


def capacity() -> int:
    """How many compilers fit the cores and the memory that cgroups allow."""
    fit_in_memory = resources.memory() // _MEMORY_PER_COMPILER
    return max(1, min(resources.cores(), fit_in_memory))


def nvcc_threads(compilers: int) -> int:
    """Return for how many archs at once each nvcc may compile, in a job that runs so many compilers.

    Each thread needs as much memory as a compiler, and every slot of the machine may hold an nvcc.
    """
    memory_per_slot = resources.memory() // max(capacity(), compilers)
    return max(1, min(compilers, memory_per_slot // _MEMORY_PER_COMPILER))


class Slots:
    """Hands out slots, first come first served. A claimant is a line of jobs that run one after another."""

    def __init__(self, total: int, claimants: int) -> None:
        self._total = total
        self._free = total
        self._claimants = claimants
        self._queue: list[object] = []
        self._changed = threading.Condition()

    def join(self, claimants: int) -> None:
        """More claimants have come, so the shares shrink."""
        with self._changed:
            self._claimants += claimants

    def leave(self) -> None:
        """One claimant has no more jobs, so the others' shares grow."""
        self.join(-1)

    @contextlib.contextmanager
    def taken(self, jobs: int | None = None, *, alone: bool = False) -> Iterator[Allocation]:
        """Wait for ``jobs`` slots, or without that for a fair share of what is free.

        ``alone`` holds every slot, however few the job uses.
        """
        needed = self._total if alone else min(jobs or 1, self._total)
        with self._changed:
            self._wait_for(needed)
            held = needed if jobs else self._fair_share()
            self._free -= held
        try:
            yield Allocation(jobs or held, is_alone=held == self._total)
        finally:
            with self._changed:
                self._free += held
                self._changed.notify_all()

    def _wait_for(self, needed: int) -> None:
        """Wait in a queue, so that jobs with small needs cannot starve one that needs all."""
        ticket = object()
        self._queue.append(ticket)
        try:
            while self._queue[0] is not ticket or self._free < needed:
                process.check_stopped()
                self._changed.wait(_STOP_CHECK_SECONDS)
        finally:
            self._queue.remove(ticket)
            self._changed.notify_all()

    def _fair_share(self) -> int:
        even_share = math.ceil(self._total / max(1, self._claimants))
        return min(even_share, self._free)
