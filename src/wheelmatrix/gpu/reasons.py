"""A verdict in words: the reason, and the way out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wheelmatrix.gpu import archs, code_objects, devices, loader, outcomes
from wheelmatrix.gpu.code import Verdict, held_archs
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.gpu.outcomes import LibraryResult, Outcome

# Longer lists of archs and of libraries are summed up.
_MOST_NAMED = 3
_JIT_CAVEAT = (
    "it can still fail, if the package refuses this GPU or picks kernels that were written for another"
)


class Caveats(NamedTuple):
    """The clauses that qualify a verdict, by their subject."""

    rocm: str = ""
    driver: str = ""
    jit: str = ""


def explain(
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


def caveats(verdict: Verdict, results: Sequence[LibraryResult], driver: str) -> Caveats:
    """Return what code that runs in full still needs. The driver is named only if it is not known."""
    if verdict not in ("native", "jit"):
        return Caveats()
    found = [outcome for result in results for outcome in result.outcomes]
    rocm = code_objects.highest(outcome.rocm for outcome in found)
    floor = outcomes.highest(outcome.floor for outcome in found)
    return Caveats(
        rocm=f"needs ROCm {rocm.release} or newer" if rocm.release else "",
        driver=needs_driver(floor.driver, floor.function) if floor.driver and not driver else "",
        jit=_JIT_CAVEAT if verdict == "jit" else "",
    )


def other_vendor(held: Iterable[str], gpu: Gpu) -> tuple[str, str]:
    """The reason and the fix, where all code is for the other vendor."""
    vendor = "AMD" if gpu.is_nvidia else "NVIDIA"
    toolkit = "CUDA" if gpu.is_nvidia else "ROCm"
    reason = f"holds only {vendor} code ({_arch_range(held)}); yours is {devices.short(gpu.arch)}"
    return reason, f"use a {toolkit} build with {gpu.arch}"


def needs_driver(driver: str, function: str) -> str:
    """The clause that states a floor, with the driver's function that sets it, if one does."""
    return f"needs driver {driver} or newer" + (f", for {function}" if function else "")


def _success(verdict: Verdict, found: Sequence[Outcome]) -> str:
    deciding = [outcome for outcome in found if outcome.verdict == verdict]
    loads = ", ".join(archs.ordered(arch for outcome in deciding for arch in outcome.loads))
    if verdict == "jit":
        return f"the driver compiles its {loads} PTX at first use, which takes a while"
    return f"runs its {loads} machine code"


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
        floor = outcomes.highest(floors)
        clauses.append(f"{floor.cause} needs driver {floor.driver} or newer; yours is {driver}")
        fix = f"update the driver to {floor.driver} or newer"
        if floor.cause.startswith("PTX") and not lacking and not holds_machine_code:
            fix += f", or use a build with {gpu.arch} machine code"
        fixes.append(fix)

    working = [result.library.path for result in results if _runs_in_full(result)]
    if working:
        clauses.append(f"only {', '.join(_abridged(working))} would run")
    return "; ".join(clauses), ", and ".join(fixes)


def _runs_in_full(result: LibraryResult) -> bool:
    return all(outcome.verdict in ("native", "jit") for outcome in result.outcomes)


def _what_is_lacking(lacking: Sequence[LibraryResult], library_count: int, gpu: Gpu) -> list[str]:
    nothing_loads = all(outcome.lacks_code for result in lacking for outcome in result.outcomes)
    if nothing_loads and len(lacking) == library_count > _MOST_NAMED + 1:
        held = held_archs(library for result in lacking for library in (result.library, *result.siblings))
        return [f"its files hold {_arch_range(held, gpu.arch)}"]
    return _abridged([_lack(result, gpu, is_alone=library_count == 1) for result in lacking])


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


def _abridged(items: list[str]) -> list[str]:
    """The first few, and a count of the rest. A single further one is as short as its count."""
    if len(items) <= _MOST_NAMED + 1:
        return items
    return [*items[:_MOST_NAMED], f"and {len(items) - _MOST_NAMED} more libraries"]
