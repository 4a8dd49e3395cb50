"""Which image of one container a GPU's driver loads. ``compat`` builds its verdicts on this."""

import functools
import itertools
from collections.abc import Iterable
from typing import Literal

from wheelmatrix.gpu import archs, devices
from wheelmatrix.gpu.archs import AmdArch, NvidiaArch

Fit = Literal["yes", "maybe", "no"]

_THOR = {101, 110}  # one chip, renamed in CUDA 13
_UNDOCUMENTED = 88
_MODES = ("sramecc", "xnack")


@functools.lru_cache(maxsize=1 << 16)
def fits(image: str, gpu_arch: str) -> Fit:
    """Whether one image runs on a GPU, given a driver that is new enough."""
    try:
        code, gpu = archs.parse(image), archs.parse(gpu_arch)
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
    choices = ([f for f in gpu.features if f[:-1] == mode] or [f"{mode}-", f"{mode}+"] for mode in _MODES)
    return tuple(str(AmdArch(gpu.processor, features)) for features in itertools.product(*choices))


@functools.lru_cache(maxsize=1 << 16)
def runs(image: str, gpu_arch: str) -> bool:
    """Whether one image is known to run on a GPU, in some mode that it may be in."""
    return any(fits(image, mode) == "yes" for mode in modes(gpu_arch))


def candidates(images: Iterable[str], gpu_arch: str) -> tuple[str, ...]:
    """The image that the driver would load, or all among which its choice is not known."""
    return _choose(frozenset(name for name in images if runs(name, gpu_arch)))


@functools.lru_cache(maxsize=1 << 12)
def _choose(fitting: frozenset[str]) -> tuple[str, ...]:
    nvidia = [code for code in map(archs.parse, fitting) if isinstance(code, NvidiaArch)]
    if not nvidia:
        return archs.ordered(fitting)
    pool = [code for code in nvidia if code.kind == "sm"] or nvidia
    # The nearest number wins, and sm_90a beats sm_90. Where an `f` image stands is not documented.
    chosen = []
    for group in ([c for c in pool if c.suffix == "f"], [c for c in pool if c.suffix != "f"]):
        best = max(map(_preference, group), default=None)
        chosen += [str(code) for code in group if _preference(code) == best]
    return archs.ordered(chosen)


def _preference(code: NvidiaArch) -> tuple[int, bool]:
    return code.number, code.kind == "sm" and code.suffix == "a"


def _fits_nvidia(code: NvidiaArch, gpu: int) -> Fit:
    if code.number == gpu or {code.number, gpu} == _THOR:
        return "yes"
    if code.number > gpu or code.suffix == "a":
        return "no"
    if code.kind == "compute" and not code.suffix:
        return "yes"
    if code.number // 10 != gpu // 10 or _is_jetson(code.number) or _is_jetson(gpu):
        return "no"
    if _UNDOCUMENTED in (code.number, gpu) or (code.suffix and f"sm_{gpu}" not in devices.families()):
        return "maybe"
    return "yes"


def _is_jetson(number: int) -> bool:
    family = devices.families().get(f"sm_{number}")
    return family is not None and family.generation == "Jetson"


def _fits_amd(code: AmdArch, gpu: AmdArch) -> Fit:
    if any(
        f"{feature[:-1]}{'-' if feature[-1] == '+' else '+'}" in gpu.features for feature in code.features
    ):
        return "no"
    family = devices.families().get(gpu.processor)
    generic = family.generic if family else ""
    if code.processor in (gpu.processor, generic):
        return "yes" if set(code.features) <= set(gpu.features) else "maybe"
    if code.processor.endswith("-generic") and (not family or "prototype" in family.generation):
        same_series = gpu.processor.startswith(code.processor.removesuffix("-generic").replace("-", ""))
        return "maybe" if same_series else "no"
    return "no"
