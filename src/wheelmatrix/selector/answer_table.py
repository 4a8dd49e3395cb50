"""The selector's table: the compatibility rule's answers for a release, worked out in advance.

The backend has no copy of the rule. For each fact about a machine, the table lists the values that
each wheel accepts, and the backend only looks its own up.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from wheelmatrix import machine_facts
from wheelmatrix.fit import choose, package_indexes, rule
from wheelmatrix.fit.needs import Needs, is_for_gpu
from wheelmatrix.fit.rule import Aspect, Mismatch
from wheelmatrix.gpu import compat, devices, drivers
from wheelmatrix.gpu.code import archs_in_every_mode
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.host.machine import Machine
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.selector.backend.lookup import NEWER_GPU
from wheelmatrix.versions import Platform
from wheelmatrix.wheel import names

# A selector stays on PyPI for years, so these reach far beyond what exists.
_PYTHONS = [f"3.{minor}{threading}" for minor in range(8, 30) for threading in ("", "t")]
_GLIBCS = [f"2.{minor}" for minor in range(5, 80)]
_TORCHES = [f"{major}.{minor}" for major in range(1, 5) for minor in range(40)]
_TORCH_TOOLKITS = ["cpu", *(f"{kind}-{major}" for kind in ("cuda", "rocm") for major in range(4, 20))]
_ROCMS = range(4, 20)
_GPU_OF_THE_FUTURE = "sm_990"

# An installer hides what a backend prints unless it fails, so nobody could be warned of `partial`.
_INSTALLED_VERDICTS = ("native", "jit", "unknown")


class WheelLink(NamedTuple):
    """Where the selector downloads a wheel."""

    url: str
    metadata_sha256: str | None = None
    """The hash of its METADATA, where that is served beside it."""


def build(
    project: str, version: str, wheels: Sequence[WheelRecord], links: Mapping[str, WheelLink]
) -> dict[str, Any]:
    """The table, ready for JSON. Its wheels are in the order of preference."""
    # The wheels of a variant hold the same GPU code, and so share one entry in `gpu_code`.
    gpu_code: dict[tuple[object, ...], int] = {}
    gpu_entries: list[dict[str, Any]] = []
    entries = []
    for wheel in sorted(wheels, key=choose.preference):
        needs = Needs.of_record(wheel)
        code_index = None
        if is_for_gpu(wheel):
            runtime = (needs.bundles_rocm, needs.needs_arm_server)
            code = (needs.libraries, needs.failed_tests, runtime, *wheel.runs_on.items())
            if code not in gpu_code:
                gpu_code[code] = len(gpu_entries)
                gpu_entries.append(_on_every_gpu(needs))
            code_index = gpu_code[code]
        entries.append(
            {
                "file": names.plain(wheel.file),
                "url": links[wheel.file].url,
                "metadata_sha256": links[wheel.file].metadata_sha256,
                "sha256": wheel.sha256,
                "label": wheel.label,
                "feature": wheel.feature,
                "accepts": _accepted_values(needs),
                "gpu_code": code_index,
                "needs_gpu": _needs_gpu(wheel),
                "torch_first": _torch_first(wheel),
                "rocm_first": _as_command(package_indexes.runtime_steps(wheel)),
                "toolkit": wheel.toolkit,
            }
        )
    return {
        "name": project,
        "version": version,
        "wheels": entries,
        "gpu_code": gpu_entries,
        "for_gpus": bool(gpu_entries),
        "gpu_archs": list(compat.gpu_archs()),
        "gpu_names": devices.name_tables(),
    }


def _torch_first(wheel: WheelRecord) -> dict[str, str] | None:
    """Where PyPI's torch would not do: the torch that does, and the command that installs it."""
    wanted = package_indexes.torch_of(wheel)
    steps = package_indexes.torch_steps(wheel, "none")
    if wanted is None or not steps:
        return None
    return {"version": wanted.version, "build": wanted.toolkit.label, "command": _as_command(steps)}


def _as_command(steps: Sequence[package_indexes.Prerequisite]) -> str:
    return " && ".join(step.pip_command() for step in steps)


def _needs_gpu(wheel: WheelRecord) -> bool:
    """False for a CPU wheel, and for a combined one that holds a CPU build."""
    outcome = choose.evaluate(wheel, Machine(), choose.Criteria(cpu=True))
    return isinstance(outcome, Mismatch) and outcome.aspect == Aspect.REQUEST


def _accepted_values(needs: Needs) -> dict[str, list[str]]:
    """For each fact about a machine other than its GPUs, the values that a wheel accepts."""

    def accepted(aspect: Aspect, machine_by_value: Mapping[str, Machine]) -> list[str]:
        values = []
        for value, machine in machine_by_value.items():
            if all(mismatch.aspect != aspect for mismatch in rule.mismatches(needs, machine)):
                values.append(value)
        return values

    with_glibc = {glibc: Machine(glibc=glibc) for glibc in _GLIBCS}
    with_other_libc = {"none": Machine(platform=Platform.X86_64)}
    levels = ["v1", *machine_facts.CPU_LEVELS]
    values = {
        "platform": accepted(Aspect.PLATFORM, {str(name): Machine(platform=name) for name in Platform}),
        "python": accepted(Aspect.PYTHON, {python: Machine(python=python) for python in _PYTHONS}),
        "glibc": accepted(Aspect.LIBC, with_glibc | with_other_libc),
        "cpu_level": accepted(Aspect.CPU_LEVEL, {level: Machine(cpu_level=level) for level in levels}),
    }
    if needs.rocm:
        values["rocm"] = accepted(Aspect.ROCM, {str(major): Machine(rocm=(major,)) for major in _ROCMS})
    if needs.torch:
        # A late patch release stands for its minor version, so that a floor such as 2.9.1 is met.
        values["torch"] = accepted(Aspect.TORCH, {torch: Machine(torch=f"{torch}.99") for torch in _TORCHES})
        suitable = Machine(torch=f"{values['torch'][0]}.99" if values["torch"] else "")
        with_toolkit = {
            name: replace(suitable, torch_toolkit=_first_release(name)) for name in _TORCH_TOOLKITS
        }
        values["torch_toolkit"] = accepted(Aspect.TORCH, with_toolkit)
    return values


def _first_release(toolkit: str) -> str:
    """``cuda-12.0`` for ``cuda-12``."""
    return toolkit if toolkit == "cpu" else f"{toolkit}.0"


def _on_every_gpu(needs: Needs) -> dict[str, Any]:
    answers = {arch: _on_gpu(needs, Gpu(arch, arch)) for arch in compat.gpu_archs()}
    for arch in archs_in_every_mode(needs.libraries):
        answers[arch] = _on_gpu(needs, Gpu(arch, arch))
    answers[NEWER_GPU] = _on_gpu(needs, Gpu(_GPU_OF_THE_FUTURE, _GPU_OF_THE_FUTURE))
    if not answers[NEWER_GPU]["runs"]:
        answers[NEWER_GPU]["reason"] = "holds no PTX for a GPU that is newer than this release"
    return answers


def _on_gpu(needs: Needs, gpu: Gpu) -> dict[str, Any]:
    """``runs`` holds each driver from which the wheel runs, with the rank of its verdict. Lower is better."""
    judgement = rule.on_gpu(needs, gpu)
    # Where the package picks one of several libraries, an older driver may be served by another.
    floors = {judgement.driver, *(compat.judge([library], gpu).driver for library in needs.libraries)}
    runs = []
    for floor in sorted(floors, key=drivers.numbers):
        if judgement.driver and not floor:
            continue
        verdict = rule.on_gpu(needs, gpu, floor).verdict
        if verdict in _INSTALLED_VERDICTS:
            runs.append((floor, compat.VERDICTS.index(verdict)))
    answer: dict[str, Any] = {"runs": runs, "reason": "" if runs else judgement.reason}
    if judgement.driver_function:
        answer["driver_function"] = judgement.driver_function
    if judgement.rocm.release:
        answer["rocm"] = judgement.rocm._asdict()
    return answer
