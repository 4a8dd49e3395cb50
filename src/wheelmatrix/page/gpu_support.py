"""The rule's verdicts on one wheel, for every GPU arch and driver."""

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from wheelmatrix.errors import InputError
from wheelmatrix.fit import rule
from wheelmatrix.fit.needs import Needs
from wheelmatrix.gpu import compat, drivers
from wheelmatrix.gpu.code import Verdict, archs_in_every_mode, held_archs
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.manifest.model import WheelRecord

_PYTHON_IN_PATH = re.compile(r"\.(?:cpython-|cp)\d+t?-")


class DriverStep(msgspec.Struct, frozen=True):
    """The verdict with this NVIDIA driver or a newer one."""

    driver: str
    verdict: Verdict


class GpuSupport(msgspec.Struct, frozen=True, rename="camel"):
    """How a wheel runs on one GPU arch."""

    verdict: Verdict
    """With a driver that is new enough."""
    driver: str = ""
    """The oldest NVIDIA driver that is new enough."""
    steps: tuple[DriverStep, ...] = ()
    """From the newest driver to the oldest. With one older than the last, the verdict is ``no``."""
    driver_function: str | msgspec.UnsetType = msgspec.UNSET
    """The imported function that sets ``driver``, if one does."""
    rocm: str | msgspec.UnsetType = msgspec.UNSET
    """The oldest ROCm that loads the code, where its version or its target sets one."""


NO_SUPPORT = GpuSupport("no")


def of_wheel(wheel: WheelRecord) -> Mapping[str, GpuSupport]:
    """Return the support by GPU arch. An arch on which the wheel does not run is left out.

    An AMD arch with modes, such as ``gfx90a:xnack-``, is listed only where its modes make a difference.
    """
    needs = Needs.of_record(wheel)
    # A variant's wheels differ in their Python and torch, which no GPU cares about, and so share an answer.
    libraries = [replace(each, path=_PYTHON_IN_PATH.sub(".", each.path)) for each in needs.libraries]
    return _support(replace(needs, name=None, torch=None, libraries=tuple(libraries)))


def arch_after_the_table() -> str:
    """Return the arch that stands for every NVIDIA GPU of a generation that is not known yet."""
    known = [int(arch.removeprefix("sm_")) for arch in compat.gpu_archs() if arch.startswith("sm_")]
    next_major = max(known) // 10 + 1
    return f"sm_{next_major}0"


@functools.cache
def drivers_by_cuda() -> dict[str, str]:
    """Return the driver branch that came with each known CUDA version."""
    branches = {}
    for major, minor in itertools.product(range(8, 20), range(10)):
        cuda = f"{major}.{minor}"
        if drivers.shipped_with(cuda) == drivers.BEYOND_TABLE:
            break
        # Not every number was a release.
        with contextlib.suppress(InputError):
            branches[cuda] = drivers.parse(cuda)
    return branches


@functools.lru_cache(maxsize=1024)
def _support(needs: Needs) -> dict[str, GpuSupport]:
    held = held_archs(needs.libraries)
    # The wheel may be for a GPU that is newer than the table.
    own_archs = [re.sub(r"^(sm_\d+)[af]$|:.*", r"\1", arch) for arch in sorted(held)]
    own_archs = [arch for arch in own_archs if re.fullmatch(r"sm_\d+|gfx[\da-f]+", arch)]

    support = {}
    for arch in dict.fromkeys([*compat.gpu_archs(), arch_after_the_table(), *own_archs]):
        on_arch = _on_arch(needs, arch)
        if on_arch != NO_SUPPORT:
            support[arch] = on_arch

    for arch in archs_in_every_mode(needs.libraries):
        in_mode = _on_arch(needs, arch)
        if in_mode != support.get(arch.partition(":")[0], NO_SUPPORT):
            support[arch] = in_mode
    return support


def _on_arch(needs: Needs, arch: str) -> GpuSupport:
    gpu = Gpu(arch, arch)
    best = rule.on_gpu(needs, gpu)
    if best.verdict == "no":
        return NO_SUPPORT
    if not best.driver:
        return GpuSupport(
            best.verdict, steps=(DriverStep("", best.verdict),), rocm=best.rocm.release or msgspec.UNSET
        )

    # Below the floor, a part of the kernels may still run, or another of the wheel's libraries.
    older = [floor for floor in _driver_floors() if drivers.numbers(floor) < drivers.numbers(best.driver)]
    steps: list[DriverStep] = []
    for floor in (best.driver, *older):
        # A bare branch would stand for its last release, and its first is meant.
        first_release = floor if "." in floor else f"{floor}.0"
        verdict = rule.on_gpu(needs, gpu, first_release).verdict
        if verdict == "no":
            break
        if steps and steps[-1].verdict == verdict:
            steps.pop()
        steps.append(DriverStep(floor, verdict))
    return GpuSupport(best.verdict, best.driver, tuple(steps), best.driver_function or msgspec.UNSET)


@functools.cache
def _driver_floors() -> list[str]:
    """Return every driver at which a verdict can change, the newest first."""
    floors = set(drivers_by_cuda().values())
    floors.update(drivers.for_toolkit(cuda) for cuda in drivers_by_cuda())
    return sorted(floors, key=drivers.numbers, reverse=True)
