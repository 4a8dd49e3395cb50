"""The compatibility rule's answers for some wheels, worked out in advance.

The page's script and the selector cannot run the rule, so both look a machine up in this table:

1. For each fact in a wheel's ``accepts``, the machine's value must be in the listed set. A fact that is not
   known of the machine counts as accepted.
2. A GPU's answer is under its arch, or else under its processor, which is the arch without its modes. For one
   of ``newer_archs`` it is otherwise under ``newer``. A GPU without an answer is not served.
3. The machine's driver must reach one of the answer's ``steps``, and its ROCm the answer's ``rocm``.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from wheelmatrix import machine_facts
from wheelmatrix.compat import choose, rule
from wheelmatrix.compat.needs import Needs, is_for_gpu
from wheelmatrix.compat.rule import Aspect, Mismatch
from wheelmatrix.machine_facts import Gpu, Machine, Version
from wheelmatrix.release import records
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import Platform
from wheelmatrix.vendors import drivers, gpu_rule
from wheelmatrix.vendors.code import Verdict, archs_in_every_mode, held_archs
from wheelmatrix.vendors.toolkit import gpu_vendors
from wheelmatrix.wheel.names import WheelName

_T = TypeVar("_T")

# A selector stays on PyPI for years, so the values that the rule is asked about reach far beyond what exists.
_PYTHONS = [f"3.{minor}" for minor in range(30)] + [f"3.{minor}t" for minor in range(13, 30)]
_GLIBCS = [f"2.{minor}" for minor in range(100)]
_TORCHES = [f"{major}.{minor}" for major in range(1, 5) for minor in range(40)]
_TOOLKIT_MAJORS = range(4, 20)
_LAST_NVIDIA_ARCH = 399

_NEWER = "newer"
_MACOS_TAG = re.compile(r"macosx_\d+_\d+_(?P<cpu>.+)")
_PYTHON_IN_PATH = re.compile(r"\.(?:cpython-|cp)\d+t?-")


@functools.cache
def _newer_archs() -> tuple[str, ...]:
    """Return the archs of the NVIDIA generations that are not known yet."""
    first = (_newest_generation(gpu_rule.gpu_archs()) + 1) * 10
    return tuple(f"sm_{number}" for number in range(first, _LAST_NVIDIA_ARCH + 1))


def _newest_generation(archs: Iterable[str]) -> int:
    """Return the highest major version among the NVIDIA archs, or 0 if there is none."""
    nvidia = [arch for arch in archs if arch.startswith(("sm_", "compute_"))]
    return max((machine_facts.numbers(arch)[0] // 10 for arch in nvidia), default=0)


class DriverStep(msgspec.Struct, frozen=True):
    """The verdict with this NVIDIA driver or a newer one."""

    driver: str
    verdict: Verdict


class GpuAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a wheel runs on one GPU arch. JSON leaves out a field that has its default."""

    verdict: Verdict = "no"
    """With a driver that is new enough."""
    driver: str = ""
    """The oldest NVIDIA driver that is new enough."""
    steps: tuple[DriverStep, ...] = ()
    """From the newest driver to the oldest. With a driver older than the last, the verdict is ``no``."""
    driver_function: str = ""
    """The imported function that sets ``driver``, if one does."""
    rocm: str = ""
    """The oldest ROCm that loads the code, where its version or its target sets one."""
    rocm_cause: str = ""
    reason: str = ""
    """Why the wheel does not run in full, whatever the driver."""


class Terms(msgspec.Struct, frozen=True):
    """What a wheel asks of a machine."""

    accepts: dict[str, int]
    """For each fact that matters to the wheel, the place of its accepted values in ``value_sets``."""
    gpus: int | None
    """The place of its answers in ``gpu_answers``, or None for a CPU wheel."""
    needs_gpu: bool
    """False for a CPU wheel, and for a combined one that holds a CPU build."""
    feature: str
    failed_a_test: bool


class AnswerTable(msgspec.Struct):
    """What the terms of wheels refer to. An answer that many wheels share is kept once."""

    value_sets: list[tuple[str, ...]] = []
    """Versions are listed from old to new."""
    gpu_answers: list[Mapping[str, GpuAnswer]] = []
    newer_archs: tuple[str, ...] = msgspec.field(default_factory=_newer_archs)
    verdicts: tuple[Verdict, ...] = gpu_rule.VERDICTS
    """From the best to the worst."""

    def add(self, wheel: WheelRecord) -> Terms:
        """Work out a wheel's answers, and return its terms."""
        needs = Needs.of_record(wheel)
        accepted = _accepted_values(records.name_of(wheel.file), needs)
        as_cpu_wheel = choose.evaluate(wheel, Machine(), choose.Criteria(cpu=True))
        # Nothing else can be held against a machine of which nothing is known.
        failed_a_test = any(rule.mismatches(needs, Machine()))
        return Terms(
            accepts={fact: intern(self.value_sets, values) for fact, values in accepted.items()},
            gpus=intern(self.gpu_answers, gpu_answers(wheel)) if is_for_gpu(wheel) else None,
            needs_gpu=isinstance(as_cpu_wheel, Mismatch) and as_cpu_wheel.aspect == Aspect.REQUEST,
            feature=wheel.feature,
            failed_a_test=failed_a_test,
        )

    def without_reasons(self) -> "AnswerTable":
        """Return the table without its longest part, for a reader that has words of its own."""
        shorter: list[Mapping[str, GpuAnswer]] = []
        for answers in self.gpu_answers:
            shorter.append({arch: replace(answer, reason="") for arch, answer in answers.items()})
        return replace(self, gpu_answers=shorter)


def gpu_answers(wheel: WheelRecord) -> Mapping[str, GpuAnswer]:
    """Return how a wheel runs on each GPU arch."""
    needs = Needs.of_record(wheel)
    # A variant's wheels differ in their Python and torch, which no GPU cares about, and so share an answer.
    libraries = [replace(each, path=_PYTHON_IN_PATH.sub(".*-", each.path)) for each in needs.libraries]
    return _on_every_gpu(replace(needs, name=None, torch=None, libraries=tuple(libraries)))


def look_up(answers: Mapping[str, GpuAnswer], processor: str) -> GpuAnswer:
    """Return the answer for a GPU."""
    fallback = answers[_NEWER] if processor in _newer_archs() else GpuAnswer()
    return answers.get(processor, fallback)


def systems_of(name: WheelName) -> list[str]:
    """Return the systems that a wheel's tags name. On Linux with glibc, that is the CPU's name alone."""
    if name.is_for_musl:
        return [f"musl_{name.platform}"]
    macos = _MACOS_TAG.fullmatch(name.platform)
    if macos is None:
        return [name.platform]
    if macos["cpu"] == "universal2":
        return ["macos_arm64", "macos_x86_64"]
    return [f"macos_{macos['cpu']}"]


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


def intern(items: list[_T], item: _T) -> int:
    """Return an item's place in a list, after adding it if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)


def _accepted_values(name: WheelName, needs: Needs) -> dict[str, tuple[str, ...]]:
    """Return the values that a wheel accepts, for each fact about a machine other than its GPUs."""
    # Asking is slow, so each question gets only the needs that bear on it, which many wheels share.
    name = name._replace(version="", variant="")
    values = {"python": _accepted("python", Needs(name=name, requires_python=needs.requires_python))}
    if name.platform != "any":
        # The rule knows only Linux, so other systems are taken from the tags.
        on_linux = _accepted("platform", Needs(name=name, platforms=needs.platforms, glibc=needs.glibc))
        values["platform"] = tuple(dict.fromkeys([*systems_of(name), *on_linux]))
    if needs.glibc:
        values["glibc"] = _accepted("glibc", Needs(glibc=needs.glibc))
    values["cpu_level"] = _accepted("cpu_level", Needs(cpu_level=needs.cpu_level))
    if needs.torch:
        values["torch"] = _accepted("torch", Needs(torch=needs.torch))
    if needs.torch and needs.torch.kinds:
        any_version = replace(needs.torch, versions=SpecifierSet())
        values["torch_toolkit"] = _accepted("torch_toolkit", Needs(torch=any_version))
    if needs.rocm:
        values["rocm"] = _accepted("rocm", Needs(rocm=needs.rocm))
    return values


@functools.lru_cache(maxsize=1024)
def _accepted(fact: str, needs: Needs) -> tuple[str, ...]:
    machines = _machines()[fact]
    return tuple(value for value, machine in machines.items() if not any(rule.mismatches(needs, machine)))


@functools.cache
def _machines() -> dict[str, dict[str, Machine]]:
    """Return, for each fact and each of its values, a machine of which just that is known."""
    platforms = {}
    for cpu in Platform:
        platforms[str(cpu)] = Machine(platform=cpu, glibc=Version(_GLIBCS[-1]))
        platforms[f"musl_{cpu}"] = Machine(platform=cpu)

    some_torch = Machine(torch=Version(_TORCHES[0]))
    torch_toolkits = {"cpu": some_torch.replace(torch_toolkit="cpu")}
    for kind, major in itertools.product(gpu_vendors(), _TOOLKIT_MAJORS):
        torch_toolkits[f"{kind}-{major}"] = some_torch.replace(torch_toolkit=f"{kind}-{major}.0")

    pythons = {python: Machine(python=python) for python in _PYTHONS}
    glibcs = {glibc: Machine(glibc=Version(glibc)) for glibc in _GLIBCS}
    cpu_levels = {level: Machine(cpu_level=Version(level)) for level in ("v1", *machine_facts.CPU_LEVELS)}
    # A late patch release stands for its minor version, so that a floor such as 2.9.1 is met.
    torches = {torch: Machine(torch=Version(f"{torch}.99")) for torch in _TORCHES}
    rocms = {str(major): Machine(rocm=(major,)) for major in _TOOLKIT_MAJORS}
    return {
        "platform": platforms,
        "python": pythons,
        "glibc": glibcs,
        "cpu_level": cpu_levels,
        "torch": torches,
        "torch_toolkit": torch_toolkits,
        "rocm": rocms,
    }


@functools.lru_cache(maxsize=1024)
def _on_every_gpu(needs: Needs) -> dict[str, GpuAnswer]:
    # The wheel may be for GPUs that are not known yet. Those of any later generation all get one answer.
    held = held_archs(needs.libraries)
    processors = [re.sub(r"^(sm_\d+)[af]$|:.*", r"\1", arch) for arch in sorted(held)]
    own = [arch for arch in processors if re.fullmatch(r"sm_\d+|gfx[\da-f]+", arch)]
    last_generation = _newest_generation(held)
    own += [arch for arch in _newer_archs() if _newest_generation([arch]) <= last_generation]

    archs = dict.fromkeys([*gpu_rule.gpu_archs(), *own, *archs_in_every_mode(needs.libraries)])
    answers = {arch: _on_gpu(needs, arch) for arch in archs}
    newer = _on_gpu(needs, _newer_archs()[-1])
    if newer.reason:
        newer = replace(newer, reason="holds no PTX for a GPU that is newer than this release")
    return answers | {_NEWER: newer}


def _on_gpu(needs: Needs, arch: str) -> GpuAnswer:
    gpu = Gpu(arch, arch)
    best = rule.on_gpu(needs, gpu)
    if best.verdict == "no":
        return GpuAnswer(reason=best.reason)
    steps = _driver_steps(needs, gpu, best.driver) if best.driver else (DriverStep("", best.verdict),)
    return GpuAnswer(
        verdict=best.verdict,
        driver=best.driver,
        steps=steps,
        driver_function=best.driver_function,
        rocm=best.rocm.release,
        rocm_cause=best.rocm.cause,
        reason=best.reason if best.verdict == "partial" else "",
    )


def _driver_steps(needs: Needs, gpu: Gpu, best_floor: str) -> tuple[DriverStep, ...]:
    """The verdict at each driver. Below the best floor, some kernels or another library may still run."""
    older = [
        floor
        for floor in _driver_floors()
        if machine_facts.numbers(floor) < machine_facts.numbers(best_floor)
    ]
    steps: list[DriverStep] = []
    for floor in (best_floor, *older):
        # A bare branch would stand for its last release, and its first is meant.
        first_release = floor if "." in floor else f"{floor}.0"
        verdict = rule.on_gpu(needs, gpu, first_release).verdict
        if verdict == "no":
            break
        if steps and steps[-1].verdict == verdict:
            steps.pop()
        steps.append(DriverStep(floor, verdict))
    return tuple(steps)


@functools.cache
def _driver_floors() -> list[str]:
    """Return every driver at which a verdict can change, the newest first."""
    floors = set(drivers_by_cuda().values())
    floors.update(drivers.for_toolkit(cuda) for cuda in drivers_by_cuda())
    return sorted(floors, key=machine_facts.numbers, reverse=True)
