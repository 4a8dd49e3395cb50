"""Whether some GPU code runs on a GPU and driver, and why not."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from wheelmatrix.gpu import archs, code_objects, counterparts, devices, drivers, loader, outcomes, reasons
from wheelmatrix.gpu.code import GpuLibrary, Image, Shape, Verdict, held_archs
from wheelmatrix.gpu.code_objects import RocmFloor
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.gpu.loader import candidates, reach
from wheelmatrix.gpu.outcomes import DriverFloor, LibraryResult
from wheelmatrix.gpu.reasons import Caveats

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
    "role",
    "serves",
    "with_imports",
    "without_toolkit",
]

VERDICTS: tuple[Verdict, ...] = ("native", "jit", "unknown", "partial", "no")
"""From the best to the worst."""
FULL: tuple[Verdict, ...] = ("native", "jit")
"""The verdicts with which every kernel runs."""

# As in libbitsandbytes_cuda118_nocublaslt.so, cuda_v12/, _ops_cu128.so and librocm6.4.so.
_TOOLKIT_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:cu(?:da[_-]?v?)?\d|(?:rocm|hip)[_-]?v?)\d+(?:[._]\d+)*(?:x|_nocublaslt)?"
)
_VENDOR_OF_UNREAD = {"lto": "NVIDIA", "external": "AMD", "spirv": "AMD", "sycl": "Intel"}

_Rank = tuple[int, bool, drivers.Version, drivers.Version]


class Judgement(msgspec.Struct, frozen=True):
    """A verdict on one GPU, in words."""

    verdict: Verdict
    finding: str
    fix: str = ""
    driver: str = ""
    """The oldest NVIDIA driver that runs the code, if there is code for this GPU."""
    alternatives: tuple[str, ...] = ()
    """Where the package picks one of several libraries: those that would serve."""
    driver_function: str = ""
    """The imported function that sets ``driver``, if one does."""
    rocm: RocmFloor = RocmFloor()
    """The oldest ROCm that loads the code, where its version or its target sets one."""
    caveats: Caveats = Caveats()

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, (self.finding, *self.caveats)))

    def overruled(self, verdict: Verdict, finding: str, fix: str) -> "Judgement":
        """Return another verdict on the same code, which has the same floors."""
        return replace(self, verdict=verdict, finding=finding, fix=fix, caveats=Caveats())


def judge(libraries: Sequence[GpuLibrary], gpu: Gpu, driver: str = "") -> Judgement:
    """Whether these libraries run on a GPU. With no ``driver``, one that is new enough is assumed."""
    driver = drivers.parse(driver) if driver and gpu.is_nvidia else ""
    vendor = "NVIDIA" if gpu.is_nvidia else "AMD"
    with_code = [library for library in libraries if holds_kernels([library])]
    # The imports of the other libraries count in the outcomes of their containers.
    host_only = [library for library in libraries if not held_archs([library])]
    for_this_vendor = [library for library in with_code if vendor in _vendors(library)]
    if not for_this_vendor:
        return with_imports(_nothing_for(gpu, with_code), host_only, gpu, driver)

    parts = dict.fromkeys(library.part for library in for_this_vendor if library.part)
    judgements = []
    for part in parts or [""]:
        of_kernels = _judge_together(_loaded_with(part, for_this_vendor), gpu, driver)
        judgements.append(with_imports(of_kernels, _loaded_with(part, host_only), gpu, driver))
    return min(judgements, key=lambda each: _rank(each.verdict, each.driver, each.rocm))


def with_imports(judgement: Judgement, libraries: Iterable[GpuLibrary], gpu: Gpu, driver: str) -> Judgement:
    """A judgement, given that these libraries must also find what they import from the driver."""
    lacks_code = judgement.verdict == "no" and not judgement.driver
    if lacks_code or not gpu.is_nvidia:
        return judgement
    floor = _floor_of_imports(libraries)
    if drivers.numbers(floor.driver) <= drivers.numbers(judgement.driver):
        return judgement

    raised = replace(judgement, driver=floor.driver, driver_function=floor.function)
    if not driver:
        needed = reasons.needs_driver(floor.driver, floor.function)
        return replace(raised, caveats=judgement.caveats._replace(driver=needed))
    if not drivers.at_least(driver, floor.driver):
        reason = f"{floor.cause} needs driver {floor.driver} or newer; yours is {driver}"
        return raised.overruled("no", reason, f"update the driver to {floor.driver} or newer")
    if floor.driver == drivers.BEYOND_TABLE and judgement.verdict in FULL:
        return raised.overruled("unknown", outcomes.newer_than_table(floor), judgement.fix)
    return raised


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a whole, from those on its containers or on a machine's GPUs."""
    found = set(verdicts)
    some_run = not found.isdisjoint(FULL)
    if "partial" in found or (some_run and "no" in found):
        return "partial"
    if "unknown" in found:
        return "unknown"
    return max(found, key=VERDICTS.index, default="no")


def serves(requested: Iterable[str], gpu_arch: str) -> Verdict:
    """The verdict on a build that holds just these archs, with a driver that is new enough."""
    images = tuple(Image(arch) for arch in requested)
    library = GpuLibrary("", shapes=(Shape(images),))
    return overall(outcome.verdict for outcome in outcomes.of_library(library, gpu_arch, ""))


def gpu_archs() -> tuple[str, ...]:
    """Every known GPU arch."""
    return tuple(devices.families())


def changed_choices(kept: Iterable[str], whole: Iterable[str]) -> tuple[str, ...]:
    """The GPU archs on which ``kept`` runs, but loads another image than ``whole`` would."""
    kept = set(kept)
    whole = set(whole)
    # Only a GPU that runs both a kept image and one that differs can change its choice.
    served = {gpu for arch in kept for gpu in reach(arch)}
    touched = {gpu for arch in whole ^ kept for gpu in reach(arch)}

    def changes(mode: str) -> bool:
        choice = candidates(kept, mode)
        return bool(choice) and choice != candidates(whole, mode)

    contested = [gpu for gpu in gpu_archs() if gpu in served and gpu in touched]
    return tuple(gpu for gpu in contested if any(map(changes, loader.modes(gpu))))


def holds_kernels(libraries: Iterable[GpuLibrary]) -> bool:
    """Whether there is GPU code beyond link stubs."""
    return any(library.unread or held_archs([library]) for library in libraries)


def without_toolkit(path: str) -> str:
    """A library's path with ``*`` for any toolkit in it."""
    return _TOOLKIT_IN_NAME.sub("*", path.lower())


@functools.lru_cache(maxsize=1 << 14)
def role(path: str) -> str:
    """A library's path without toolkit and arch. Those of one role are alternatives: a package loads one."""
    return counterparts.without_arch(without_toolkit(path))


def _loaded_with(part: str, libraries: Iterable[GpuLibrary]) -> list[GpuLibrary]:
    """In a combined wheel, the libraries of one part and those that all parts share."""
    return [library for library in libraries if not part or not library.part or library.part == part]


def _floor_of_imports(libraries: Iterable[GpuLibrary]) -> DriverFloor:
    """Of libraries that are alternatives, the least demanding counts."""
    by_role: dict[str, list[DriverFloor]] = defaultdict(list)
    for library in libraries:
        by_role[role(library.path)].append(outcomes.floor_of_imports(library))
    lowest = (min(floors, key=lambda floor: drivers.numbers(floor.driver)) for floors in by_role.values())
    return outcomes.highest(lowest)


def _judge_together(libraries: Sequence[GpuLibrary], gpu: Gpu, driver: str) -> Judgement:
    """The judgement on libraries of the GPU's vendor, of which one of each role must run."""
    by_role: dict[str, list[LibraryResult]] = defaultdict(list)
    for library in libraries:
        result = _result(library, gpu, driver)
        # A file has no outcome where the package would pick another in its place.
        if result.outcomes:
            by_role[role(library.path)].append(result)

    results = []
    alternatives = []
    for group in by_role.values():
        best, *others = sorted(group, key=_rank_of_result)
        results.append(best._replace(siblings=tuple(other.library for other in others)))
        if others and _verdict([best]) != "no":
            alternatives += [each.library.path for each in group if _verdict([each]) == _verdict([best])]

    # Where none of a build's own code runs, it is of no use that a bundled library would.
    own = [result for result in results if result.library.bundled is not True]
    if own and _verdict(own) == "no":
        results = own

    verdict = _verdict(results)
    reason, fix = reasons.explain(verdict, results, gpu, driver, held_archs(libraries))
    floor = _driver_floor(results)
    return Judgement(
        verdict,
        reason,
        fix,
        driver=floor.driver,
        alternatives=tuple(alternatives),
        driver_function=floor.function,
        rocm=_rocm_floor(results),
        caveats=reasons.caveats(verdict, results, driver),
    )


def _result(library: GpuLibrary, gpu: Gpu, driver: str) -> LibraryResult:
    found = outcomes.of_library(library, gpu.arch, driver)
    if library.bundled is True:
        # A library that the build only copied in is trusted to pick among its containers.
        found = [outcome for outcome in found if outcome.loads] or found
    return LibraryResult(library, found)


def _verdict(results: Iterable[LibraryResult]) -> Verdict:
    return overall(outcome.verdict for result in results for outcome in result.outcomes)


def _driver_floor(results: Iterable[LibraryResult]) -> DriverFloor:
    return outcomes.highest(outcome.floor for result in results for outcome in result.outcomes)


def _rocm_floor(results: Iterable[LibraryResult]) -> RocmFloor:
    return code_objects.highest(outcome.rocm for result in results for outcome in result.outcomes)


def _rank_of_result(result: LibraryResult) -> _Rank:
    return _rank(_verdict([result]), _driver_floor([result]).driver, _rocm_floor([result]))


def _rank(verdict: Verdict, floor: str, rocm: RocmFloor) -> _Rank:
    """Among alternatives: the best verdict, then one that a driver would help, then the lowest floor."""
    return VERDICTS.index(verdict), not floor, drivers.numbers(floor), drivers.numbers(rocm.release)


def _vendors(library: GpuLibrary) -> set[str]:
    """Whose GPUs a library is for. Code of an unknown kind may be for either's."""
    vendors = {"AMD" if archs.is_amd(arch) else "NVIDIA" for arch in held_archs([library])}
    for kind in library.unread:
        if kind in _VENDOR_OF_UNREAD:
            vendors.add(_VENDOR_OF_UNREAD[kind])
    return vendors or {"NVIDIA", "AMD"}


def _nothing_for(gpu: Gpu, libraries: Sequence[GpuLibrary]) -> Judgement:
    """The judgement where no library is for the GPU's vendor."""
    held = held_archs(libraries)
    if held:
        reason, fix = reasons.other_vendor(held, gpu)
        return Judgement("no", reason, fix)
    unread = sorted({kind for library in libraries for kind in library.unread})
    if unread:
        return Judgement("unknown", f"holds only GPU code that cannot be judged ({', '.join(unread)})")
    return Judgement("unknown", "holds no GPU code: it uses the CPU, or gets its kernels elsewhere")
