"""The rule for GPU code: whether it runs on a GPU and driver, and why not.

``loader`` says which image of one code container a driver loads. Here those answers become a result for
each library, then a verdict, and last a reason and a fix in words.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.vendors import archs, code, counterparts, devices, drivers, loader
from wheelmatrix.vendors.code import GpuLibrary, Image, Place, RocmFloor, Shape, Verdict, held_archs
from wheelmatrix.vendors.loader import candidates, reach
from wheelmatrix.vendors.toolkit import Toolkit

# Since CUDA 13.2, Orin may run the machine code of desktop Ampere, on conditions that are not documented.
_ORIN = "sm_87"
_ORIN_MAY_RUN = frozenset({"sm_80", "sm_86"})
_ORIN_SINCE = (13, 2)
_STRAY_SHARE = 0.1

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

# Longer lists of archs and of libraries are summed up.
_MOST_NAMED = 3
_JIT_CAVEAT = (
    "it can still fail, if the package refuses this GPU or picks kernels that were written for another"
)


class DriverFloor(NamedTuple):
    """The oldest driver that will do, and what asks for it."""

    driver: str = ""
    cause: str = ""
    function: str = ""
    """The function of the driver, if one is the cause."""


class Outcome(NamedTuple):
    """What becomes of some like containers. The verdict is never ``partial``."""

    verdict: Verdict
    containers: int = 1
    loads: tuple[str, ...] = ()
    """The archs that the driver would load."""
    floor: DriverFloor = DriverFloor()
    """With the verdict ``no``, it is set only if the driver is at fault."""
    doubt: str = ""
    """Why the verdict is ``unknown``."""
    held: frozenset[str] = frozenset()
    """Where nothing loads, the archs that are there."""
    rocm: RocmFloor = RocmFloor()

    @property
    def lacks_code(self) -> bool:
        """Whether it fails, and no driver would help."""
        return self.verdict == "no" and not self.loads

    @property
    def needs_newer_driver(self) -> bool:
        return self.verdict == "no" and bool(self.loads)


class LibraryResult(NamedTuple):
    """One library on one GPU."""

    library: GpuLibrary
    outcomes: list[Outcome]
    siblings: tuple[GpuLibrary, ...] = ()
    """The other libraries that the package might load in its place."""


class _Target(NamedTuple):
    """A GPU and its driver, and the CUDA version and the imports of the library that is to run there."""

    gpu_arch: str
    driver: str
    cuda: str
    imports: DriverFloor


class Caveats(NamedTuple):
    """The clauses that qualify a verdict, by their subject."""

    rocm: str = ""
    driver: str = ""
    jit: str = ""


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
        reason, fix = _explain_other_vendor(held, gpu)
        return Judgement("no", reason, fix)
    unread = sorted({kind for library in libraries for kind in library.unread})
    if unread:
        return Judgement("unknown", f"holds only GPU code that cannot be judged ({', '.join(unread)})")
    return Judgement("unknown", "holds no GPU code: it uses the CPU, or gets its kernels elsewhere")


def _explain_other_vendor(held: Iterable[str], gpu: Gpu) -> tuple[str, str]:
    """The reason and the fix, where all code is for the other vendor."""
    vendor = "AMD" if gpu.is_nvidia else "NVIDIA"
    toolkit = "CUDA" if gpu.is_nvidia else "ROCm"
    reason = f"holds only {vendor} code ({_arch_range(held)}); yours is {devices.short(gpu.arch)}"
    return reason, f"use a {toolkit} build with {gpu.arch}"


def _arch_range(held: Iterable[str], gpu_arch: str = "") -> str:
    """``sm_53 to sm_86 and PTX compute_86``; in full where a range would seem to include the GPU."""
    names = archs.ordered(held)
    machine_code = [name for name in names if not archs.is_ptx(name)]
    ptx = [name for name in names if archs.is_ptx(name)]

    parts = []
    gpu_is_below_all = not gpu_arch or archs.ordered([*machine_code, gpu_arch])[0] not in machine_code
    if len(machine_code) > _MOST_NAMED and gpu_is_below_all:
        parts.append(f"{machine_code[0]} to {machine_code[-1]}")
    elif machine_code:
        parts.append(", ".join(machine_code))
    if ptx:
        parts.append(f"PTX {', '.join(ptx)}")
    return " and ".join(parts)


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
    reason, fix = _explain(verdict, results, gpu, driver, held_archs(libraries))
    floor = _driver_floor(results)
    return Judgement(
        verdict,
        reason,
        fix,
        driver=floor.driver,
        alternatives=tuple(alternatives),
        driver_function=floor.function,
        rocm=_rocm_floor(results),
        caveats=_caveats(verdict, results, driver),
    )


def _result(library: GpuLibrary, gpu: Gpu, driver: str) -> LibraryResult:
    found = library_result(library, gpu.arch, driver)
    if library.bundled is True:
        # A library that the build only copied in is trusted to pick among its containers.
        found = [outcome for outcome in found if outcome.loads] or found
    return LibraryResult(library, found)


def _rank_of_result(result: LibraryResult) -> _Rank:
    return _rank(_verdict([result]), _driver_floor([result]).driver, _rocm_floor([result]))


def _rank(verdict: Verdict, floor: str, rocm: RocmFloor) -> _Rank:
    """Among alternatives: the best verdict, then one that a driver would help, then the lowest floor."""
    return (
        VERDICTS.index(verdict),
        not floor,
        machine_facts.numbers(floor),
        machine_facts.numbers(rocm.release),
    )


def _verdict(results: Iterable[LibraryResult]) -> Verdict:
    return overall(outcome.verdict for result in results for outcome in result.outcomes)


def _driver_floor(results: Iterable[LibraryResult]) -> DriverFloor:
    return _highest_driver_floor(outcome.floor for result in results for outcome in result.outcomes)


def _highest_driver_floor(floors: Iterable[DriverFloor]) -> DriverFloor:
    """The first of the highest floors."""
    return max(floors, key=lambda floor: machine_facts.numbers(floor.driver), default=DriverFloor())


def _rocm_floor(results: Iterable[LibraryResult]) -> RocmFloor:
    return code.highest_rocm_floor(outcome.rocm for result in results for outcome in result.outcomes)


def _explain(
    verdict: Verdict, results: Sequence[LibraryResult], gpu: Gpu, driver: str, held: set[str]
) -> tuple[str, str]:
    """The reason and the fix, for libraries of the GPU's vendor. ``held`` has the archs of them all."""
    found = [outcome for result in results for outcome in result.outcomes]
    if verdict == "unknown":
        doubt = next(outcome.doubt for outcome in found if outcome.doubt)
        return doubt, "try it on that GPU, with `wheelmatrix smoke`"
    if verdict in ("no", "partial"):
        return _failure(results, gpu, driver, held)
    return _success(verdict, found), ""


def _failure(results: Sequence[LibraryResult], gpu: Gpu, driver: str, held: set[str]) -> tuple[str, str]:
    clauses = []
    fixes = []
    # Asking for an arch that the wheel already holds would send the user in a circle.
    holds_machine_code = loader.always_loads((arch for arch in held if not archs.is_ptx(arch)), gpu.arch)

    lacking = [result for result in results if any(outcome.lacks_code for outcome in result.outcomes)]
    if lacking:
        clauses += _what_is_lacking(lacking, len(results), gpu)
        clauses.append(f"yours is {devices.short(gpu.arch)}")
        if holds_machine_code:
            fixes.append("avoid the kernels that are missing, or use a build that has them all for this GPU")
        else:
            fixes.append(f"use a build with {gpu.arch}")

    floors = [outcome.floor for each in results for outcome in each.outcomes if outcome.needs_newer_driver]
    if floors:
        floor = _highest_driver_floor(floors)
        clauses.append(f"{floor.cause} needs driver {floor.driver} or newer; yours is {driver}")
        fix = f"update the driver to {floor.driver} or newer"
        if floor.cause.startswith("PTX") and not lacking and not holds_machine_code:
            fix += f", or use a build with {gpu.arch} machine code"
        fixes.append(fix)

    working = [result.library.path for result in results if _runs_in_full(result)]
    if working:
        clauses.append(f"only {', '.join(_abridged(working))} would run")
    return "; ".join(clauses), ", and ".join(fixes)


def _what_is_lacking(lacking: Sequence[LibraryResult], library_count: int, gpu: Gpu) -> list[str]:
    nothing_loads = all(outcome.lacks_code for result in lacking for outcome in result.outcomes)
    if nothing_loads and len(lacking) == library_count > _MOST_NAMED + 1:
        held = held_archs(library for result in lacking for library in (result.library, *result.siblings))
        return [f"its files hold {_arch_range(held, gpu.arch)}"]
    return _abridged([_lack(result, gpu, is_alone=library_count == 1) for result in lacking])


def _abridged(items: list[str]) -> list[str]:
    """The first few, and a count of the rest. A single further one is as short as its count."""
    if len(items) <= _MOST_NAMED + 1:
        return items
    return [*items[:_MOST_NAMED], f"and {len(items) - _MOST_NAMED} more libraries"]


def _lack(result: LibraryResult, gpu: Gpu, *, is_alone: bool) -> str:
    path = result.library.path
    missing = sum(outcome.containers for outcome in result.outcomes if outcome.lacks_code)
    total = sum(outcome.containers for outcome in result.outcomes)
    if missing < total:
        instead = {arch for outcome in result.outcomes if outcome.lacks_code for arch in outcome.held}
        share = f"{missing} of its {total} containers"
        return f"{path} has no code for {gpu.arch} in {share} (only {_arch_range(instead, gpu.arch)})"

    held = _arch_range(held_archs([result.library, *result.siblings]), gpu.arch)
    if result.siblings:
        return f"{path} and its alternatives hold {held}"
    if is_alone:
        return f"holds {held}"
    return f"{path} holds {held}"


def _runs_in_full(result: LibraryResult) -> bool:
    return all(outcome.verdict in ("native", "jit") for outcome in result.outcomes)


def _success(verdict: Verdict, found: Sequence[Outcome]) -> str:
    deciding = [outcome for outcome in found if outcome.verdict == verdict]
    loads = ", ".join(archs.ordered(arch for outcome in deciding for arch in outcome.loads))
    if verdict == "jit":
        return f"the driver compiles its {loads} PTX at first use, which takes a while"
    return f"runs its {loads} machine code"


def _caveats(verdict: Verdict, results: Sequence[LibraryResult], driver: str) -> Caveats:
    """Return what code that runs in full still needs. The driver is named only if it is not known."""
    if verdict not in ("native", "jit"):
        return Caveats()
    found = [outcome for result in results for outcome in result.outcomes]
    rocm = code.highest_rocm_floor(outcome.rocm for outcome in found)
    floor = _highest_driver_floor(outcome.floor for outcome in found)
    return Caveats(
        rocm=f"needs ROCm {rocm.release} or newer" if rocm.release else "",
        driver=_explain_old_driver(floor.driver, floor.function) if floor.driver and not driver else "",
        jit=_JIT_CAVEAT if verdict == "jit" else "",
    )


def _explain_old_driver(driver: str, function: str) -> str:
    """The clause that states a floor, with the driver's function that sets it, if one does."""
    return f"needs driver {driver} or newer" + (f", for {function}" if function else "")


def _loaded_with(part: str, libraries: Iterable[GpuLibrary]) -> list[GpuLibrary]:
    """In a combined wheel, the libraries of one part and those that all parts share."""
    return [library for library in libraries if not part or not library.part or library.part == part]


def with_imports(judgement: Judgement, libraries: Iterable[GpuLibrary], gpu: Gpu, driver: str) -> Judgement:
    """A judgement, given that these libraries must also find what they import from the driver."""
    lacks_code = judgement.verdict == "no" and not judgement.driver
    if lacks_code or not gpu.is_nvidia:
        return judgement
    floor = _floor_of_imports(libraries)
    if machine_facts.numbers(floor.driver) <= machine_facts.numbers(judgement.driver):
        return judgement

    raised = replace(judgement, driver=floor.driver, driver_function=floor.function)
    if not driver:
        needed = _explain_old_driver(floor.driver, floor.function)
        return replace(raised, caveats=judgement.caveats._replace(driver=needed))
    if not drivers.at_least(driver, floor.driver):
        reason = f"{floor.cause} needs driver {floor.driver} or newer; yours is {driver}"
        return raised.overruled("no", reason, f"update the driver to {floor.driver} or newer")
    if floor.driver == drivers.BEYOND_TABLE and judgement.verdict in FULL:
        return raised.overruled("unknown", _newer_than_table(floor), judgement.fix)
    return raised


def _floor_of_imports(libraries: Iterable[GpuLibrary]) -> DriverFloor:
    """Of libraries that are alternatives, the least demanding counts."""
    by_role: dict[str, list[DriverFloor]] = defaultdict(list)
    for library in libraries:
        by_role[role(library.path)].append(floor_of_imports(library))
    lowest = (
        min(floors, key=lambda floor: machine_facts.numbers(floor.driver)) for floors in by_role.values()
    )
    return _highest_driver_floor(lowest)


def _newer_than_table(floor: DriverFloor) -> str:
    """The doubt about a floor that is only a lower bound."""
    return f"holds {floor.cause}, which is newer than wheelmatrix's table of drivers"


def library_result(library: GpuLibrary, gpu_arch: str, driver: str) -> list[Outcome]:
    """One outcome for each kind of container whose kernels would be launched on this GPU."""
    target = _Target(gpu_arch, driver, toolkit_floor(library), floor_of_imports(library))
    general = counterparts.general_archs(library)

    def in_use(shape: Shape) -> bool:
        return not _is_replaced(shape.archs, general.union(shape.stand_ins or ()), gpu_arch)

    linked = _with_kernels(library, "linked")
    relocatable = _with_kernels(library, "relocatable")
    results = _linked_outcomes([*filter(in_use, linked)], relocatable, target)

    # A library picks among the containers in its data by itself, so unless marked they count as one.
    choices: list[Image] = []
    embedded = []
    for shape in filter(in_use, _with_kernels(library, "data")):
        if shape.embedded:
            embedded.append(_outcome(shape.images, target, shape.count))
        else:
            choices += shape.images
    if choices:
        results.append(_outcome(choices, target))
    results += _without_strays(embedded, results)

    if not _may_hold_more(library, gpu_arch):
        return results
    doubt = f"holds GPU code that cannot be judged ({', '.join(library.unread)})"
    if not results:
        return [Outcome("unknown", doubt=doubt)]
    return [Outcome("unknown", each.containers, doubt=doubt) if each.lacks_code else each for each in results]


def _is_replaced(held: frozenset[str], stand_ins: frozenset[str], gpu_arch: str) -> bool:
    """Whether the package has better code for this GPU than a container has, and would pick that."""
    if not stand_ins or not loader.always_loads(stand_ins, gpu_arch):
        return False
    if not loader.always_loads(held, gpu_arch):
        return True
    own_choice = loader.candidates(held, gpu_arch)[0]
    other_choice = loader.candidates(stand_ins, gpu_arch)[0]
    return archs.is_ptx(own_choice) and not archs.is_ptx(other_choice)


def _with_kernels(library: GpuLibrary, place: Place) -> list[Shape]:
    return [shape for shape in library.shapes if shape.place == place and shape.kernels and shape.images]


def _linked_outcomes(linked: Sequence[Shape], relocatable: Sequence[Shape], target: _Target) -> list[Outcome]:
    """With ``-rdc``, a device link made one of the linked containers out of the relocatable ones."""
    results = [_outcome(shape.images, target, shape.count) for shape in linked]
    product = _device_link(linked, relocatable)
    if product is None:
        return results + [_outcome(shape.images, target, shape.count) for shape in relocatable]
    if results[product].loads:
        return results

    # The link dropped the PTX, but the driver compiles and links that of the inputs, if all have some.
    inputs = []
    for shape in relocatable:
        ptx = [image for image in shape.images if archs.is_ptx(image.arch)]
        inputs.append(_outcome(ptx, target))
    if not all(outcome.loads for outcome in inputs):
        return results

    # That rescues one container. Any others of its shape were not made by the link.
    failing = results[product]
    results[product] = max(inputs, key=lambda outcome: machine_facts.numbers(outcome.floor.driver))
    if failing.containers > 1:
        results.append(failing._replace(containers=failing.containers - 1))
    return results


def _outcome(images: Sequence[Image], target: _Target, containers: int = 1) -> Outcome:
    held = {image.arch for image in images}
    loads = loader.candidates(held, target.gpu_arch)
    if not loader.always_loads(held, target.gpu_arch):
        doubt = _doubt(held, loads, target)
        return Outcome("unknown" if doubt else "no", containers, doubt=doubt, held=frozenset(held))
    loaded_images = [image for image in images if image.arch in loads]
    if archs.is_amd(target.gpu_arch):
        version = min(image.code_object for image in loaded_images)
        if version > code.NEWEST_VERSION:
            doubt = f"holds code object version {version}, which is newer than wheelmatrix's table"
            return Outcome("unknown", containers, loads, doubt=doubt)
        return Outcome("native", containers, loads, rocm=code.rocm_floor(loaded_images))

    floor = _highest_driver_floor(_driver_floors(loaded_images, target))
    if target.driver and not drivers.at_least(target.driver, floor.driver):
        return Outcome("no", containers, loads, floor)
    if target.driver and floor.driver == drivers.BEYOND_TABLE:
        return Outcome("unknown", containers, loads, floor, _newer_than_table(floor))
    return Outcome("jit" if archs.is_ptx(loads[0]) else "native", containers, loads, floor)


def _doubt(held: set[str], loads: Sequence[str], target: _Target) -> str:
    """Why code that is not sure to load may still do so; empty if it will not."""
    if loads:
        return f"holds {', '.join(loads)}, which runs only if the GPU is in that mode"
    undocumented = {arch for arch in held if loader.fits(arch, target.gpu_arch) == "maybe"}
    if target.gpu_arch == _ORIN and machine_facts.numbers(target.cuda) >= _ORIN_SINCE:
        undocumented |= held & _ORIN_MAY_RUN
    if not undocumented:
        return ""
    listed = ", ".join(sorted(undocumented))
    return f"holds {listed}; whether {devices.short(target.gpu_arch)} runs that is not documented"


def _driver_floors(images: Sequence[Image], target: _Target) -> Iterator[DriverFloor]:
    if target.cuda:
        major = target.cuda.partition(".")[0]
        yield DriverFloor(drivers.for_toolkit(target.cuda), f"CUDA {major} code")
    for image in images:
        if image.isa:
            yield DriverFloor(drivers.for_ptx(image.isa), f"PTX {image.isa}")
        if image.compression == "zstd":
            yield DriverFloor(drivers.FOR_ZSTD, "zstd-compressed code")
    family = devices.families().get(target.gpu_arch)
    if family:
        capability = devices.short(target.gpu_arch)
        yield DriverFloor(drivers.shipped_with(family.cuda), f"a GPU of capability {capability}")
    yield target.imports


def _device_link(linked: Sequence[Shape], relocatable: Sequence[Shape]) -> int | None:
    """Which linked shape came of the relocatable containers: one without PTX, and with only their archs."""
    possible = {arch.replace("compute_", "sm_") for shape in relocatable for arch in shape.archs}
    fitting = [index for index, shape in enumerate(linked) if shape.archs <= possible]
    return max(fitting, key=lambda index: len(linked[index].images), default=None)


def _without_strays(embedded: list[Outcome], others: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes of embedded code, less those of a few modules with a lower target than the rest.

    A library was not built for a GPU that runs none of its other containers, and hardly any module.
    """
    if not others or not all(outcome.lacks_code for outcome in others):
        return embedded
    lacking = [outcome for outcome in embedded if outcome.lacks_code]
    missing = sum(outcome.containers for outcome in lacking)
    total = sum(outcome.containers for outcome in embedded)
    return lacking if total - missing < _STRAY_SHARE * total else embedded


def _may_hold_more(library: GpuLibrary, gpu_arch: str) -> bool:
    """Whether the code that was not read could be for this GPU."""
    if library.unread == ("lto",) and library.lto_arch and library.shapes:
        return loader.runs(library.lto_arch, gpu_arch)
    return bool(library.unread)


def common_toolkit(libraries: Iterable[GpuLibrary]) -> Toolkit | None:
    """The one toolkit that compiled all this code, if the code says so. Only CUDA's does."""
    versions = {toolkit_floor(library) for library in libraries if library.holds_code}
    if len(versions) != 1 or not all(versions):
        return None
    return Toolkit.from_name(f"cuda-{versions.pop()}")


def toolkit_floor(library: GpuLibrary) -> str:
    """The newest CUDA version that left a trace in the library, or an empty string."""
    versions = set()
    for shape in library.shapes:
        for image in shape.images:
            versions.add(image.toolkit or drivers.toolkit_of(image.isa))
    return drivers.newest(versions)


def floor_of_imports(library: GpuLibrary) -> DriverFloor:
    """The oldest driver that has all the functions which a library imports from it."""
    function = library.driver_function
    if not function:
        return DriverFloor()
    return DriverFloor(drivers.oldest_with_function(function), f"a call to {function}", function)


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
    return overall(outcome.verdict for outcome in library_result(library, gpu_arch, ""))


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
