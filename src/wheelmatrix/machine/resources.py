"""The cores and memory that this process may use, which in a container are less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from wheelmatrix import machine_facts


def cores(root: Path = machine_facts.ROOT) -> int:
    """The cores within this process's affinity and its cgroups' CPU quotas."""
    # macOS has no affinity.
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    for folder in _cgroups(root, "cpu"):
        # Version 2 has both numbers in one file, and version 1 in two. No limit is "max" or -1.
        quota, _, period = machine_facts.read_text(folder / "cpu.max").partition(" ")
        quota = quota or machine_facts.read_text(folder / "cpu.cfs_quota_us")
        period = period or machine_facts.read_text(folder / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal() and int(period):
            count = min(count, math.ceil(int(quota) / int(period)))
    return max(1, count)


def memory(root: Path = machine_facts.ROOT) -> int:
    """The bytes of memory within this process's cgroups' limits."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for folder in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limit = machine_facts.read_text(folder / name)
            if limit.isdecimal():
                size = min(size, int(limit))
    return size


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 1 and 2: a limit on any of them holds."""
    for line in machine_facts.read_text(root / "proc/self/cgroup").splitlines():
        # A line is ID:CONTROLLERS:PATH. Version 2 has one tree for all controllers, and lists none.
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers:
            mount = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controller
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            yield mount / level
