"""Which image of one container a GPU's driver loads. ``gpu_rule`` builds its verdicts on this."""

import functools
import itertools
from collections.abc import Iterable
from typing import Literal

from wheelmatrix.vendors import archs, devices, toolkit_facts
from wheelmatrix.vendors.archs import AmdArch, NvidiaArch

Fit = Literal["yes", "maybe", "no"]

# One chip, which CUDA 13 renamed.
_THOR = {101, 110}
# NVIDIA does not say whether this capability and its neighbours run each other's machine code.
_UNDOCUMENTED = 88
_AMD_MODES = ("sramecc", "xnack")


@functools.lru_cache(maxsize=1 << 16)
def fits(image: str, gpu_arch: str) -> Fit:
    """Whether one image runs on a GPU, given a driver that is new enough."""
    try:
        code = archs.parse(image)
        gpu = archs.parse(gpu_arch)
    except ValueError:
        return "maybe"
    if isinstance(code, NvidiaArch) and isinstance(gpu, NvidiaArch):
        return _fits_nvidia(code, gpu.number)
    if isinstance(code, AmdArch) and isinstance(gpu, AmdArch):
        return _fits_amd(code, gpu)
    return "no"


@functools.lru_cache(maxsize=1024)
def modes(gpu_arch: str) -> tuple[str, ...]:
    """The GPU in each mode that it may be in. Only AMD's have modes."""
    gpu = archs.parse(gpu_arch)
    if isinstance(gpu, NvidiaArch):
        return (gpu_arch,)
    settings = []
    for mode in _AMD_MODES:
        signs = gpu.modes.get(mode, "-+")
        settings.append([mode + sign for sign in signs])
    return tuple(str(AmdArch(gpu.processor, features)) for features in itertools.product(*settings))


@functools.lru_cache(maxsize=1 << 16)
def runs(image: str, gpu_arch: str) -> bool:
    """Whether one image is known to run on a GPU, in some mode that it may be in."""
    return any(fits(image, mode) == "yes" for mode in modes(gpu_arch))


def always_loads(images: Iterable[str], gpu_arch: str) -> bool:
    """Whether one of these images runs on a GPU, whatever mode that is in."""
    names = frozenset(images)
    return all(candidates(names, mode) for mode in modes(gpu_arch))


@functools.lru_cache(maxsize=1024)
def reach(arch: str) -> tuple[str, ...]:
    """The known GPU archs that this one image runs on."""
    same_vendor = [gpu for gpu in devices.families() if archs.is_amd(gpu) == archs.is_amd(arch)]
    return tuple(gpu for gpu in same_vendor if runs(arch, gpu))


def native_reach(images: Iterable[str]) -> frozenset[str]:
    """The known GPU archs for which there is machine code among these images."""
    machine_code = [image for image in images if not archs.is_ptx(image)]
    return frozenset(gpu for image in machine_code for gpu in reach(image))


def candidates(images: Iterable[str], gpu_arch: str) -> tuple[str, ...]:
    """The image that the driver would load, or all among which its choice is not known."""
    return _drivers_choice(frozenset(name for name in images if runs(name, gpu_arch)))


@functools.lru_cache(maxsize=1 << 12)
def _drivers_choice(running: frozenset[str]) -> tuple[str, ...]:
    nvidia = [code for code in map(archs.parse, running) if isinstance(code, NvidiaArch)]
    if not nvidia:
        return archs.ordered(running)

    # Machine code beats PTX.
    machine_code = [code for code in nvidia if code.kind == "sm"]
    contenders = machine_code or nvidia
    # Where an `f` image stands among the others is not documented, so the best of each group stays.
    family_specific = [code for code in contenders if code.suffix == "f"]
    others = [code for code in contenders if code.suffix != "f"]
    return archs.ordered([*_nearest(family_specific), *_nearest(others)])


def _nearest(codes: list[NvidiaArch]) -> list[str]:
    """The highest number wins, and sm_90a beats sm_90."""

    def rank(code: NvidiaArch) -> tuple[int, bool]:
        return code.number, code.kind == "sm" and code.suffix == "a"

    best = max(map(rank, codes), default=None)
    return [str(code) for code in codes if rank(code) == best]


def _fits_nvidia(code: NvidiaArch, gpu: int) -> Fit:
    if code.number == gpu or {code.number, gpu} == _THOR:
        return "yes"
    # From here on the GPU is another than the one that the code was compiled for.
    if code.number > gpu or code.suffix == "a":
        return "no"
    if code.kind == "compute" and not code.suffix:
        return "yes"
    # What is left is machine code and family PTX, which stay within one major version.
    if code.number // 10 != gpu // 10 or any(devices.is_jetson(f"sm_{each}") for each in (code.number, gpu)):
        return "no"
    if _UNDOCUMENTED in (code.number, gpu):
        return "maybe"
    if code.suffix == "f" and f"sm_{gpu}" not in devices.families():
        # A GPU newer than the table may belong to the family, or not.
        return "maybe"
    return "yes"


def _lacks_a_mode_of(code: AmdArch, gpu: AmdArch) -> bool:
    """HIP asks for a generic target with all of the GPU's modes, and comgr refuses one that it cannot have.

    So it finds no gfx9-generic code for gfx906, which has sramecc, though LLVM lists that pair.
    """
    modes_of_gpu = [mode for mode in _AMD_MODES if toolkit_facts.takes_feature(gpu.processor, mode)]
    return not all(toolkit_facts.takes_feature(code.processor, mode) for mode in modes_of_gpu)


def _fits_amd(code: AmdArch, gpu: AmdArch) -> Fit:
    if code.contradicts(gpu):
        return "no"
    family = devices.families().get(gpu.processor)
    generic = family.generic if family else ""
    if code.processor in (gpu.processor, generic):
        modes_are_known = set(code.features) <= set(gpu.features)
        return "yes" if modes_are_known and not _lacks_a_mode_of(code, gpu) else "maybe"

    # The table does not say which generic target serves a prototype, or a GPU that it lacks.
    is_settled = family is not None and "prototype" not in family.generation
    if code.processor.endswith("-generic") and not is_settled:
        series = code.processor.removesuffix("-generic").replace("-", "")
        if gpu.processor.startswith(series):
            return "maybe"
    return "no"
