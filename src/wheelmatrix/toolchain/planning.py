"""Planning a matrix with its lock file, and with the indexes where a range or a nightly needs them."""

from pathlib import Path

from wheelmatrix.planning import planner
from wheelmatrix.planning.model import Plan
from wheelmatrix.planning.ranges import Finder


def plan(file: Path | str, *, locked: bool = False, offline: bool = False) -> Plan:
    """``locked`` and ``offline`` are the flags of ``build``."""

    def get_finder() -> Finder:
        # These are slow to import, and most matrices have no range.
        from wheelmatrix.toolchain import lockfile, torch_releases

        lock = lockfile.read(lockfile.path_for(planner.locate(file)))
        return torch_releases.IndexFinder(lockfile.Pins(lock, strict=locked, offline=offline))

    return planner.plan(file, get_finder)
