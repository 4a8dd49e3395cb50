"""Dividing a job's compiles between shares, in the same way on every machine."""

import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wheelmatrix.util import store


class Unit(NamedTuple):
    """One compile of one source."""

    name: str
    is_device: bool


class Split:
    """Gives each unit to one of ``count`` shares, which are numbered from 1."""

    def __init__(self, count: int, kind_of_job: str, seconds: Mapping[str, float]) -> None:
        self._seconds = seconds
        self._share_of: dict[Unit, int] = {}
        # Each kind of job starts at another share, or the first would always get the odd unit.
        first = int(store.digest(kind_of_job), 16) % count
        self._loads = {(first + step) % count + 1: 0.0 for step in range(count)}

    def add(self, units: Iterable[Unit]) -> None:
        """Divide the units that are new: the longest goes to the share with least work, and so on.

        With no recorded times that deals them out in turn, the GPU compiles first.
        """
        new = set(units) - self._share_of.keys()
        costs = {unit: self._cost(unit, new) for unit in new}
        for unit in sorted(new, key=lambda unit: (-costs[unit], not unit.is_device, unit.name)):
            lightest = min(self._loads, key=self._loads.__getitem__)
            self._loads[lightest] += costs[unit]
            self._share_of[unit] = lightest

    def share(self, number: int) -> set[str]:
        """The names of the units of one share."""
        return {unit.name for unit, share in self._share_of.items() if share == number}

    def __len__(self) -> int:
        return len(self._share_of)

    def _cost(self, unit: Unit, others: Iterable[Unit]) -> float:
        """Its recorded time. A new file is taken to be like the others for the same compiler."""
        if not self._seconds:
            return 1
        if unit.name in self._seconds:
            return self._seconds[unit.name]
        alike = [other.name for other in others if other.is_device == unit.is_device]
        known = [self._seconds[name] for name in alike if name in self._seconds]
        return statistics.fmean(known or self._seconds.values())
