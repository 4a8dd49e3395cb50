"""The GPUs that a build is shown when it asks: one for each arch of its wheel, the oldest first.

Whatever a build asks comes down to one of a few questions. Arch sets can share a compile only as long as
it asks none that they would answer differently.
"""

import functools
from collections.abc import Iterable, Sequence

from wheelmatrix.vendors import archs, devices


@functools.lru_cache(maxsize=1024)  # The same lists come again for each toolkit and Python.
def for_archs(names: tuple[str, ...]) -> tuple[str, ...]:
    """The arch of each GPU, such as ``sm_90`` or ``gfx90a:xnack+``."""
    return archs.ordered(map(gpu_for, names))


def gpu_for(name: str) -> str:
    """The oldest GPU that runs an arch: ``sm_90`` for ``compute_90a``, ``gfx1100`` for ``gfx11-generic``."""
    arch = archs.parse(name)
    if isinstance(arch, archs.NvidiaArch):
        return f"sm_{arch.number}"
    members = (gpu for gpu, family in devices.families().items() if family.generic == arch.processor)
    return str(arch._replace(processor=next(members, arch.processor)))


def answers(gpus: Sequence[str]) -> dict[str, str]:
    """The answer to each question. Whether there is a GPU at all is the same for all arch sets."""
    return {"first": " ".join(gpus[:1]), "count": str(len(gpus)), "all": " ".join(gpus)}


def disputed(arch_lists: Iterable[tuple[str, ...]]) -> frozenset[str]:
    """The questions that these arch lists answer differently."""
    first, *others = (answers(for_archs(names)) for names in arch_lists)
    return frozenset(question for other in others for question in first if other[question] != first[question])
