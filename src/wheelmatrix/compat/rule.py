"""The one rule for a wheel against a machine. ``check``, ``select``, the page and variants all use it.

A fact that is not known of the machine is never held against the wheel.
"""

import enum
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import InvalidVersion

from wheelmatrix import machine_facts
from wheelmatrix.compat.needs import Needs, TorchNeed
from wheelmatrix.machine_facts import Gpu, Machine, Version
from wheelmatrix.release import records
from wheelmatrix.util import text
from wheelmatrix.vendors import devices, drivers, gpu_rule
from wheelmatrix.vendors.code import RocmFloor
from wheelmatrix.vendors.gpu_rule import Judgement, Verdict
from wheelmatrix.vendors.toolkit import Toolkit, vendors
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.model import SkippedFile
from wheelmatrix.wheel.names import WheelName

NO_EXECUTABLE_STACK_SINCE = (2, 41)
"""From this glibc on, ``dlopen`` refuses a library that asks for an executable stack."""

_TRY_IT = "try it on that GPU, with `wheelmatrix smoke`"


class Aspect(enum.IntEnum):
    """What a wheel and a machine can disagree about. A wheel that fails on a later one came closer."""

    REQUEST = enum.auto()
    """Not the machine, but what the user asked for: a CPU wheel, or a feature."""
    PLATFORM = enum.auto()
    PYTHON = enum.auto()
    LIBC = enum.auto()
    CPU_LEVEL = enum.auto()
    TORCH = enum.auto()
    ROCM = enum.auto()
    IMPORT = enum.auto()
    """A library or a symbol that the environment lacks. ``imports`` finds these."""
    FAILED_TEST = enum.auto()
    GPU = enum.auto()


class Mismatch(NamedTuple):
    """One reason why a wheel does not suit a machine."""

    aspect: Aspect
    reason: str
    fix: str = ""


def mismatches(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    """What keeps a wheel from installing or importing, in the order of ``Aspect``. GPUs are not looked at."""
    yield from _platform(needs, machine)
    yield from _python(needs, machine)
    yield from _libc(needs, machine)
    yield from _executable_stack(needs, machine)
    yield from _cpu_level(needs, machine)
    # With no torch installed, the installer brings the one that the wheel asks for.
    if needs.torch and machine.torch:
        yield from _torch_version(needs.torch, machine)
        yield from _torch_toolkit(needs.torch, machine)
    yield from _rocm(needs, machine)
    if any(not test.gpu_arch for test in needs.failed_tests):
        yield Mismatch(Aspect.FAILED_TEST, "failed a test", "use another build")


def on_gpu(needs: Needs, gpu: Gpu, driver: str = "", rocm: str = "") -> Judgement:
    """Whether a wheel's kernels run on one GPU. With no ``driver`` or ``rocm``, a new one is assumed."""
    processor = gpu.arch.partition(":")[0]
    for test in needs.failed_tests:
        # A test that failed on no GPU in particular counts for all of them.
        if test.gpu_arch.partition(":")[0] in ("", processor):
            return Judgement("no", f"failed its {test.level} test for {gpu}", "use another build")
    if needs.tested_verdicts is not None:
        tested = _judge_by_tests(dict(needs.tested_verdicts).get(processor, "no"), gpu)
        return gpu_rule.with_imports(tested, needs.libraries, gpu, driver)
    judgement = _with_linked_hip(gpu_rule.judge(needs.libraries, gpu, driver), needs)

    if needs.bundles_rocm:
        judgement = replace(judgement, rocm=RocmFloor())
    floor = judgement.rocm
    if rocm and machine_facts.numbers(rocm) < machine_facts.numbers(floor.release):
        reason = f"{floor.cause} needs ROCm {floor.release} or newer; yours is {rocm}"
        owner = "torch's " if needs.torch else ""
        fix = f"update {owner}ROCm to {floor.release} or newer, or use a build for ROCm {rocm}"
        return Judgement("no", reason, fix, rocm=floor)

    if needs.needs_arm_server and devices.is_jetson(gpu.arch) and judgement.verdict in gpu_rule.FULL:
        reason = "has code for it, but uses CUDA for Arm servers, whose libraries may fail on a Jetson"
        fix = "use a build for CUDA 13, or one that was made with JetPack's toolkit"
        return judgement.overruled("unknown", reason, fix)

    # A verdict of `no` that names a driver is about code that is there, and stands.
    if judgement.verdict == "no" and judgement.driver:
        return judgement
    lacks_code = judgement.verdict == "no"
    has_no_code = not gpu_rule.holds_kernels(needs.libraries)
    other_code = _other_code(needs, gpu)
    if has_no_code and (other_code or needs.skipped):
        reason = f"no compiled GPU code was found, but {other_code or not_read(needs.skipped)}"
        return gpu_rule.with_imports(Judgement("unknown", reason, _TRY_IT), needs.libraries, gpu, driver)
    if lacks_code and other_code:
        return Judgement("unknown", f"{judgement.reason}; but {other_code}", _TRY_IT)
    return judgement


def rocm_release(needs: Needs, machine: Machine) -> str:
    """The release of ROCm that would load a wheel's code on a machine; empty if it is not known."""
    if needs.torch:
        # torch brings its own.
        return machine.torch_rocm
    releases = machine.rocm_releases
    if needs.rocm:
        return drivers.newest(each for each in releases if machine_facts.numbers(each)[0] == needs.rocm)
    return drivers.newest(releases)


def advice_on_other_amd_gpus(needs: Needs, machine: Machine) -> str:
    """What to do where a wheel has code for only some of a machine's AMD GPUs; else empty.

    HIP unpacks a library's kernels for every GPU that it sees, and stops at the first that has none.
    """
    amd_gpus = [gpu for gpu in machine.gpus if not gpu.is_nvidia]
    is_served = [on_gpu(needs, gpu).verdict != "no" for gpu in amd_gpus]
    if all(is_served) or not any(is_served):
        return ""
    # The new value replaces the present one, so it must use the same numbers.
    numbered = zip(machine.hip_numbers or range(len(amd_gpus)), is_served, strict=False)
    numbers = ",".join(str(number) for number, served in numbered if served)
    other = amd_gpus[is_served.index(False)]
    return f"HIP may load no kernels while it also sees the {other}; run with HIP_VISIBLE_DEVICES={numbers}"


def not_read(files: Sequence[SkippedFile]) -> str:
    """A clause that says which files were not read."""
    first = f"{files[0].path} ({inventory.SKIPPED_KINDS[files[0].kind]})"
    if len(files) == 1:
        return f"{first} was not read"
    return f"{first} and {text.plural(len(files) - 1, 'more file')} were not read"


def _with_linked_hip(judgement: Judgement, needs: Needs) -> Judgement:
    """Drop a ROCm floor below the linked HIP version. It would suggest that an older ROCm will do."""
    major = needs.torch.hip if needs.torch else needs.rocm
    floor = judgement.rocm.release
    if not floor or major <= machine_facts.numbers(floor)[0]:
        return judgement
    owner = "a torch that brings " if needs.torch else ""
    caveat = f"needs {owner}HIP {major}" if judgement.caveats.rocm else ""
    return replace(judgement, caveats=judgement.caveats._replace(rocm=caveat), rocm=RocmFloor())


def _other_code(needs: Needs, gpu: Gpu) -> str:
    """How a package may serve a GPU without compiled code that we can see; empty if there is no sign."""
    # Projects that compile at run time for AMD's GPUs call their sources .cu too.
    has_nvidia_code = any(library.sass or library.ptx for library in needs.libraries)
    has_amd_code = any(library.amdgpu for library in needs.libraries)
    suffixes: tuple[str, ...]
    if gpu.is_nvidia:
        suffixes = () if has_amd_code and not has_nvidia_code else (".cu",)
    else:
        suffixes = (".hip",) if has_nvidia_code and not has_amd_code else (".hip", ".cu")
    sources = [path for path in needs.kernel_sources if path.endswith(suffixes)]
    if sources:
        return f"it ships kernel sources, such as {sources[0]}, which it may compile at run time"

    kinds = ("packed", "ptx") if gpu.is_nvidia else ("packed",)
    code_files = [file for file in needs.skipped if file.kind in kinds]
    return not_read(code_files) if code_files else ""


def _judge_by_tests(verdict: Verdict, gpu: Gpu) -> Judgement:
    """The judgement of a wheel that compiles its kernels at run time."""
    if verdict == "no":
        return Judgement("no", f"is for another vendor's GPUs than {gpu}", "use another build")
    if verdict == "unknown":
        return Judgement("unknown", f"compiles its kernels at run time, and was not tested on {gpu}")
    return Judgement(verdict, f"compiles its kernels at run time, and passed its test on {gpu}")


def _platform(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if not machine.platform or not needs.platforms:
        return
    if needs.platforms.isdisjoint({machine.platform, "any"}):
        built_for = ", ".join(sorted(needs.platforms))
        reason = f"built for {built_for}; yours is {machine.platform}"
        yield Mismatch(Aspect.PLATFORM, reason, f"use a build for {machine.platform}")


def _python(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if not machine.python or needs.name is None:
        return
    fix = f"use a wheel for Python {machine.python}"
    if not _accepts(needs.name, machine.python):
        built_for = ", ".join(sorted({f"{tag.interpreter}-{tag.abi}" for tag in needs.name.tags}))
        yield Mismatch(Aspect.PYTHON, f"built for Python {built_for}; yours is {machine.python}", fix)
    elif not records.allows_python(needs.requires_python, machine.python):
        reason = f"needs Python {needs.requires_python}; yours is {machine.python}"
        yield Mismatch(Aspect.PYTHON, reason, fix)


@functools.lru_cache(maxsize=1 << 14)
def _accepts(name: WheelName, python: str) -> bool:
    """Listing a Python's tags is slow, and the same wheels are held against many machines."""
    return name.supports(python)


def _libc(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if not machine.glibc:
        # A machine that was looked at has a platform. If it has no glibc then, it has musl or the like.
        if machine.platform and needs.glibc:
            reason = f"needs glibc {needs.glibc}; yours is another C library"
            yield Mismatch(Aspect.LIBC, reason, "use a musllinux build, or a distribution with glibc")
        return
    if needs.name and needs.name.is_for_musl:
        reason = f"built for musl; yours is glibc {machine.glibc}"
        yield Mismatch(Aspect.LIBC, reason, "use a manylinux build")
    if machine.glibc.minor_release < Version(needs.glibc).minor_release:
        reason = f"needs glibc {needs.glibc} or newer; yours is {machine.glibc}"
        fix = "use a newer distribution or container image, or a build for an older glibc"
        yield Mismatch(Aspect.LIBC, reason, fix)


def _executable_stack(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if needs.executable_stack and machine_facts.numbers(machine.glibc) >= NO_EXECUTABLE_STACK_SINCE:
        library = needs.executable_stack[0]
        reason = f"{library} asks for an executable stack, which glibc {machine.glibc} refuses"
        fix = "use a newer build, or clear the flag in the installed file with `patchelf --clear-execstack`"
        yield Mismatch(Aspect.LIBC, reason, fix)


def _cpu_level(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if machine.cpu_level and machine.cpu_level < needs.cpu_level:
        reason = f"needs an x86-64-{needs.cpu_level} CPU; yours is {machine.cpu_level}"
        yield Mismatch(Aspect.CPU_LEVEL, reason, f"use a build for {machine.cpu_level} or lower")


def _torch_version(torch: TorchNeed, machine: Machine) -> Iterator[Mismatch]:
    try:
        suits = torch.versions.contains(machine.torch, prereleases=True)
    except InvalidVersion:
        return
    if not suits:
        reason = f"built for torch{torch.versions}; yours is {machine.torch}"
        fix = f"install torch{torch.versions}, or use a build for torch {machine.torch}"
        yield Mismatch(Aspect.TORCH, reason, fix)


def _torch_toolkit(torch: TorchNeed, machine: Machine) -> Iterator[Mismatch]:
    if not machine.torch_toolkit:
        return
    installed = Toolkit.from_name(machine.torch_toolkit)
    if torch.toolkit:
        if (torch.toolkit.kind, torch.toolkit.major) != (installed.kind, installed.major):
            reason = f"is for {torch.toolkit.title}; your torch is for {installed.title}"
            fix = f"install torch for {torch.toolkit.title}, or use a build for {installed.title}"
            yield Mismatch(Aspect.TORCH, reason, fix)
        return
    for kind in torch.kinds:
        if kind != installed.kind:
            reason = f"needs a {vendors()[kind].title} build of torch; yours is {installed}"
            yield Mismatch(Aspect.TORCH, reason, f"install torch for {vendors()[kind].title}")


def _rocm(needs: Needs, machine: Machine) -> Iterator[Mismatch]:
    if needs.torch and needs.torch.hip and (release := rocm_release(needs, machine)):
        hip = machine_facts.numbers(machine_facts.parse_rocm(release))[:1]
        if hip and hip != (needs.torch.hip,):
            reason = f"links HIP {needs.torch.hip}; a torch for ROCm {release} brings HIP {hip[0]}"
            fix = f"install torch for ROCm {needs.torch.hip}, or use a build for ROCm {release}"
            yield Mismatch(Aspect.ROCM, reason, fix)

    # Where no ROCm was found, it may be installed later.
    if needs.rocm and machine.rocm and needs.rocm not in machine.rocm:
        installed = " and ".join(str(major) for major in machine.rocm)
        reason = f"needs ROCm {needs.rocm}; yours is {installed}"
        fix = f"use a build for ROCm {machine.rocm[-1]}, or install the one it needs"
        yield Mismatch(Aspect.ROCM, reason, fix)
