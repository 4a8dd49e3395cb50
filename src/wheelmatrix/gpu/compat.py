"""The one compatibility rule: whether some GPU code runs on a GPU and driver, and why not."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from wheelmatrix.gpu import archs, containers, devices, drivers, loader
from wheelmatrix.gpu.code import GpuLibrary, Image, Shape, Verdict
from wheelmatrix.gpu.containers import Outcome
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.gpu.loader import candidates

__all__ = [
    "FULL",
    "VERDICTS",
    "Judgement",
    "Verdict",
    "candidates",
    "changed_choices",
    "gpu_archs",
    "holds_kernels",
    "judge",
    "overall",
    "reach",
    "serves",
]

VERDICTS: tuple[Verdict, ...] = ("native", "jit", "unknown", "partial", "no")
"""From the best to the worst."""
FULL: tuple[Verdict, ...] = ("native", "jit")
"""The verdicts with which every kernel runs."""

# Libraries whose paths differ only in this are alternatives, of which a package loads one.
_TOOLKIT_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:(?:cuda|rocm|hip)[_-]?v?|cu)\d+(?:[._]\d+)*x?(?:_nocublaslt)?"
)
_VENDOR_OF_UNREAD = {"lto": "NVIDIA", "external": "AMD", "sycl": "Intel"}


class Judgement(msgspec.Struct, frozen=True):
    verdict: Verdict
    reason: str
    fix: str = ""
    driver: str = ""
    """The oldest NVIDIA driver that runs the code, if there is code for this GPU."""
    alternatives: tuple[str, ...] = ()
    """Where the package picks one of several libraries: those that would serve."""


class _Part(NamedTuple):
    """A library on one GPU."""

    library: GpuLibrary
    outcomes: list[Outcome]

    @property
    def verdict(self) -> Verdict:
        return overall(outcome.verdict for outcome in self.outcomes)

    @property
    def floor(self) -> str:
        return containers.strictest(outcome.need for outcome in self.outcomes).driver


def gpu_archs() -> tuple[str, ...]:
    """Every known GPU arch."""
    return tuple(devices.families())


def reach(arch: str) -> tuple[str, ...]:
    """The GPU archs that this one image runs on."""
    return tuple(gpu for gpu in gpu_archs() if candidates([arch], gpu))


def changed_choices(kept: Iterable[str], whole: Iterable[str]) -> tuple[str, ...]:
    """The GPU archs on which ``kept`` runs, but loads another image than ``whole`` would."""
    part, everything = set(kept), set(whole)

    def differs(mode: str) -> bool:
        return candidates(part, mode) not in ((), candidates(everything, mode))

    return tuple(gpu for gpu in gpu_archs() if any(map(differs, loader.modes(gpu))))


def serves(requested: Iterable[str], gpu_arch: str) -> Verdict:
    """The verdict on a build that holds just these archs, with a driver that is new enough."""
    library = GpuLibrary("", shapes=(Shape(tuple(map(Image, requested))),))
    return _Part(library, containers.outcomes(library, gpu_arch, "")).verdict


def holds_kernels(libraries: Iterable[GpuLibrary]) -> bool:
    """Whether there is GPU code beyond link stubs."""
    return any(library.unread or _held(library) for library in libraries)


def judge(libraries: Iterable[GpuLibrary], gpu: Gpu, driver: str = "") -> Judgement:
    """Whether these libraries run on a GPU. With no ``driver``, one that is new enough is assumed."""
    driver = drivers.parse(driver) if driver and gpu.is_nvidia else ""
    vendor = "NVIDIA" if gpu.is_nvidia else "AMD"
    holding = [library for library in libraries if holds_kernels([library])]
    ours = [library for library in holding if vendor in _vendors(library)]
    if not ours:
        return _nothing_for(holding, gpu)
    groups: dict[str, list[_Part]] = {}
    for library in ours:
        part = _Part(library, _outcomes(library, gpu, driver))
        groups.setdefault(_TOOLKIT_IN_NAME.sub("*", library.path.lower()), []).append(part)
    parts = [min(group, key=_preference) for group in groups.values()]
    own = [part for part in parts if part.library.bundled is not True]
    if own and all(part.verdict == "no" for part in own):
        parts = own
    serving = tuple(
        part.library.path
        for group in groups.values()
        for part in group
        if len(group) > 1 and part.verdict != "no" and part.verdict == min(group, key=_preference).verdict
    )
    verdict = overall(outcome.verdict for part in parts for outcome in part.outcomes)
    reason, fix = _explain(verdict, parts, gpu, driver)
    return Judgement(verdict, reason, fix, drivers.newest(part.floor for part in parts), serving)


def _outcomes(library: GpuLibrary, gpu: Gpu, driver: str) -> list[Outcome]:
    found = containers.outcomes(library, gpu.arch, driver)
    if (
        library.bundled is True
    ):  # Such as cuBLAS, which keeps kernels for one arch in containers of their own.
        return [outcome for outcome in found if outcome.loads] or found
    return found


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a whole, from those on its containers or on a machine's GPUs."""
    found = set(verdicts)
    if "partial" in found or ("no" in found and found.intersection(FULL)):
        return "partial"
    return "unknown" if "unknown" in found else max(found, key=VERDICTS.index, default="no")


def _preference(part: _Part) -> tuple[int, bool, drivers.Version, int]:
    """The best verdict; then code for this GPU, on the oldest driver; then the most archs."""
    return (
        VERDICTS.index(part.verdict),
        not part.floor,
        drivers.numbers(part.floor),
        -len(_held(part.library)),
    )


def _held(library: GpuLibrary) -> set[str]:
    return {image.arch for shape in library.shapes if shape.kernels for image in shape.images}


def _vendors(library: GpuLibrary) -> set[str]:
    known = {"NVIDIA" if arch.startswith(("sm_", "compute_")) else "AMD" for arch in _held(library)}
    known |= {_VENDOR_OF_UNREAD[kind] for kind in library.unread if kind in _VENDOR_OF_UNREAD}
    return known or {"NVIDIA", "AMD"}


def _nothing_for(holding: Sequence[GpuLibrary], gpu: Gpu) -> Judgement:
    if not holding:
        return Judgement("unknown", "holds no GPU code: it uses the CPU, or gets its kernels elsewhere")
    held = {arch for library in holding for arch in _held(library)}
    if not held:
        kinds = sorted({kind for library in holding for kind in library.unread})
        return Judgement("unknown", f"holds only GPU code that cannot be judged ({', '.join(kinds)})")
    other, kind = ("AMD", "CUDA") if gpu.is_nvidia else ("NVIDIA", "ROCm")
    reason = f"holds only {other} code ({_span(held)}); yours is {devices.short(gpu.arch)}"
    return Judgement("no", reason, f"use a {kind} build with {gpu.arch}")


def _explain(verdict: Verdict, parts: Sequence[_Part], gpu: Gpu, driver: str) -> tuple[str, str]:
    """The reason and the way out."""
    found = [outcome for part in parts for outcome in part.outcomes]
    need = containers.strictest(outcome.need for outcome in found)
    if verdict in FULL:
        loads = ", ".join(archs.ordered(name for o in found if o.verdict == verdict for name in o.loads))
        reason = f"runs its {loads} machine code"
        if verdict == "jit":
            reason = f"the driver compiles its {loads} PTX at first use, which takes a while"
        if "-generic" in loads:
            reason += "; needs ROCm 6.4 or newer"
        return reason + (f"; needs driver {need.driver} or newer" if need.driver and not driver else ""), ""
    if verdict == "unknown":
        doubt = next(outcome.doubt for outcome in found if outcome.doubt)
        return doubt, "try it on that GPU, with `wheelmatrix smoke`"
    failing = [part for part in parts if any(outcome.verdict == "no" for outcome in part.outcomes)]
    lacking = [part for part in failing if any(o.verdict == "no" and not o.loads for o in part.outcomes)]
    reasons = [_lack(part, gpu, named=len(parts) > 1) for part in lacking[:3]]
    reasons += [f"so do {len(lacking) - 3} more libraries"] if lacking[3:] else []
    fixes = []
    if lacking:
        reasons.append(f"yours is {devices.short(gpu.arch)}")
        fixes.append(f"use a build with {gpu.arch}")
    if any(outcome.verdict == "no" and outcome.loads for outcome in found):
        reasons.append(f"{need.cause} needs driver {need.driver} or newer; yours is {driver}")
        fixes.append(f"update the driver to {need.driver} or newer")
        if not lacking and need.cause.startswith("PTX"):
            fixes[0] += f", or use a build with {gpu.arch} machine code"
    return "; ".join(reasons), ", and ".join(fixes)


def _lack(part: _Part, gpu: Gpu, *, named: bool) -> str:
    missing = sum(o.containers for o in part.outcomes if o.verdict == "no" and not o.loads)
    total = sum(outcome.containers for outcome in part.outcomes)
    if missing < total:
        return f"{missing} of the {total} containers in {part.library.path} hold no code for {gpu.arch}"
    return f"{part.library.path + ' ' if named else ''}holds {_span(_held(part.library), gpu.arch)}"


def _span(held: Iterable[str], gpu_arch: str = "") -> str:
    """``sm_53 to sm_86 and PTX compute_86``; in full where a range would seem to include the GPU."""
    names = archs.ordered(held)
    ptx = [name for name in names if name.startswith("compute_")]
    code = [name for name in names if name not in ptx]
    listed = ", ".join(code)
    if len(code) > 3 and (not gpu_arch or gpu_arch == archs.ordered([*code, gpu_arch])[0] != code[0]):
        listed = f"{code[0]} to {code[-1]}"
    return " and ".join(filter(None, [listed, ptx and f"PTX {', '.join(ptx)}"]))
