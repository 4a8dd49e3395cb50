"""The cores and memory that this process may use, which in a container are less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from wheelmatrix.host import sysfs


def cores(root: Path = sysfs.ROOT) -> int:
    """The cores within this process's affinity and its cgroups' CPU quotas."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        quota, _, period = sysfs.read(folder / "cpu.max").partition(" ")
        quota = quota or sysfs.read(folder / "cpu.cfs_quota_us")
        period = period or sysfs.read(folder / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal() and int(period):
            counts.append(math.ceil(int(quota) / int(period)))
    return max(1, min(counts))


def memory(root: Path = sysfs.ROOT) -> int:
    """The bytes of memory within this process's cgroups' limits."""
    limits = (
        sysfs.read(folder / name)
        for folder in _cgroups(root, "memory")
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
    )
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(limit) for limit in limits if limit.isdecimal())])


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 1 and 2: a limit on any of them holds."""
    for line in sysfs.read(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(name.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))
