"""The values that a visitor can choose for each fact about a machine, and which of them a wheel accepts.

A wheel's answers come from asking ``fit.rule`` about each value, so the page holds no copy of the rule.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import msgspec

from wheelmatrix.fit import rule
from wheelmatrix.fit.needs import Needs
from wheelmatrix.gpu import code_objects, drivers, toolkit_facts
from wheelmatrix.gpu.toolkit import TITLES, Toolkit
from wheelmatrix.host.machine import Machine
from wheelmatrix.machine_facts import HIP_RUNTIME_OF_ROCM
from wheelmatrix.manifest import releases, tags
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.matrix import torch
from wheelmatrix.page import systems

NEWER = "newer"
"""Among the values that a wheel accepts, this stands for every version after the last option."""

_FAR_FUTURE_PYTHON = "3.99"
_FAR_FUTURE_TORCH = "99.0"


class Options(msgspec.Struct, frozen=True, rename="camel"):
    """The versions are listed from old to new."""

    platforms: dict[str, str]
    """The title of each system."""
    pythons: tuple[str, ...]
    torches: tuple[str, ...]
    torch_builds: dict[str, str]
    """The title of each toolkit that a torch can be built for. Only its major version matters."""
    pypi_torch_builds: dict[str, dict[str, str]]
    """By platform and torch version, the build that PyPI has."""
    rocms: dict[str, str]
    """By the major version of the HIP runtime, the ROCm versions that have it, in words."""
    rocm_releases: tuple[str, ...]
    """The releases of those major versions within which some code needs a later one."""


class Accepted(msgspec.Struct, frozen=True, rename="camel"):
    """The options with which a wheel works. None means that the wheel does not care."""

    pythons: tuple[str, ...]
    torches: tuple[str, ...] | None
    torch_builds: tuple[str, ...] | None
    rocms: tuple[str, ...] | None


def for_wheels(wheels: Sequence[WheelRecord]) -> Options:
    """Return the usual values, and any others that these wheels are for."""
    platforms = list(systems.ALWAYS_OFFERED)
    for wheel in wheels:
        platforms += systems.of_wheel(tags.name_of(wheel.file))
    torch_versions = [*torch.releases(), *(wheel.torch for wheel in wheels if wheel.torch)]
    torches = _ascending(torch.minor(version) for version in torch_versions)

    toolkits = [*toolkit_facts.known("cuda"), *toolkit_facts.known("rocm")]
    toolkits += filter(None, map(releases.toolkit_of, wheels))
    builds = {_build_of(toolkit): _title_of(toolkit) for toolkit in sorted(toolkits)}
    builds["cpu"] = "CPU only"

    rocm_majors = {toolkit.major for toolkit in toolkits if toolkit.kind == "rocm"}
    rocm_majors.update(wheel.needs_rocm for wheel in wheels if wheel.needs_rocm)
    return Options(
        platforms={system: systems.title(system) for system in platforms if system != systems.ANY},
        pythons=tuple(str(python) for python in tags.pythons(wheels)),
        torches=torches,
        torch_builds=builds,
        pypi_torch_builds={platform: _on_pypi(torches, platform) for platform in ("x86_64", "aarch64")},
        rocms=_rocms_by_runtime(rocm_majors),
        rocm_releases=_rocm_releases(),
    )


def accepted_by(wheel: WheelRecord, options: Options) -> Accepted:
    needs = Needs.of_record(wheel)
    name = tags.name_of(wheel.file)
    # Asking is slow, so each question gets only the needs that bear on it, which many wheels share.
    python_needs = Needs(name=name._replace(version="", variant=""), requires_python=needs.requires_python)
    torch_needs = Needs(torch=needs.torch)
    return Accepted(
        pythons=_pythons(python_needs, options.pythons),
        torches=_torches(torch_needs, options.torches) if needs.torch else None,
        torch_builds=_torch_builds(torch_needs, wheel.torch, tuple(options.torch_builds)),
        rocms=_rocms(Needs(rocm=needs.rocm), options.rocms) if needs.rocm else None,
    )


@functools.lru_cache(maxsize=1024)
def _pythons(needs: Needs, versions: tuple[str, ...]) -> tuple[str, ...]:
    def machine(version: str) -> Machine:
        return Machine(python=_FAR_FUTURE_PYTHON if version == NEWER else version)

    return _suiting(needs, (*versions, NEWER), machine)


@functools.lru_cache(maxsize=1024)
def _torches(needs: Needs, versions: tuple[str, ...]) -> tuple[str, ...]:
    def machine(version: str) -> Machine:
        return Machine(torch=_FAR_FUTURE_TORCH if version == NEWER else version)

    return _suiting(needs, (*versions, NEWER), machine)


@functools.lru_cache(maxsize=1024)
def _torch_builds(needs: Needs, own_torch: str, builds: tuple[str, ...]) -> tuple[str, ...] | None:
    def machine(build: str) -> Machine:
        return Machine(torch=own_torch, torch_toolkit=build if build == "cpu" else f"{build}.0")

    accepted = _suiting(needs, builds, machine)
    return None if accepted == builds else accepted


def _rocms(needs: Needs, majors: Iterable[str]) -> tuple[str, ...]:
    return _suiting(needs, majors, lambda major: Machine(rocm=(int(major),)))


def _suiting(needs: Needs, values: Iterable[str], machine: Callable[[str], Machine]) -> tuple[str, ...]:
    return tuple(value for value in values if not any(rule.mismatches(needs, machine(value))))


def _rocms_by_runtime(majors: Iterable[int]) -> dict[str, str]:
    by_runtime: dict[int, list[str]] = {}
    for major in sorted(majors):
        runtime = HIP_RUNTIME_OF_ROCM.get(major, major)
        by_runtime.setdefault(runtime, []).append(str(major))
    return {str(runtime): " or ".join(versions) for runtime, versions in by_runtime.items()}


def _rocm_releases() -> tuple[str, ...]:
    majors = {drivers.numbers(floor.release)[0] for floor in code_objects.FLOORS}
    return tuple(toolkit.version for toolkit in toolkit_facts.known("rocm") if toolkit.major in majors)


def _on_pypi(torches: Iterable[str], platform: str) -> dict[str, str]:
    builds = {}
    for version in torches:
        toolkit = torch.on_pypi(version, platform)
        if toolkit:
            builds[version] = _build_of(toolkit)
    return builds


def _build_of(toolkit: Toolkit) -> str:
    return "cpu" if toolkit.kind == "cpu" else f"{toolkit.kind}-{toolkit.major}"


def _title_of(toolkit: Toolkit) -> str:
    return f"{TITLES[toolkit.kind]} {toolkit.major}"


def _ascending(versions: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(versions), key=drivers.numbers))
