"""The data from which the page's script fills its form, picks a wheel and writes its install command."""

from collections.abc import Iterable, Sequence
from typing import get_args

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.compat import answer_table, choose
from wheelmatrix.compat.answer_table import AnswerTable, Terms
from wheelmatrix.compat.package_indexes import InstalledTorch
from wheelmatrix.page import model
from wheelmatrix.page.model import Section
from wheelmatrix.release import records, releases
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util import text
from wheelmatrix.vendors import code, devices, drivers, toolkit_facts, torch
from wheelmatrix.vendors.toolkit import Toolkit, gpu_vendors, vendors
from wheelmatrix.wheel import names

# A visitor can choose these even if no wheel is for them, and is then told so.
_USUAL_SYSTEMS = ("x86_64", "aarch64", "win_amd64", "macos_arm64")
# Besides the Jetsons, these GPUs come only with an Arm CPU.
_WITH_ARM_CPU = ("GH200", "GB200", "GB300", "GB10", "DGX Spark", "T4G")

_FirstSteps = dict[str, dict[InstalledTorch, list[list[str]]]]


class Options(msgspec.Struct, frozen=True, rename="camel"):
    """The values that a visitor can choose in the form. The versions are listed from old to new."""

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


class GpuTest(msgspec.Struct, frozen=True):
    """A test that the wheel passed."""

    arch: str
    device: str
    level: str
    driver: str


class Offer(msgspec.Struct, frozen=True, rename="camel"):
    """A wheel that a visitor can install."""

    terms: Terms
    label: str
    variant: str
    """The key of its column in the grid, and of its card."""
    family: str
    """What it shares with the variants that hold the same GPU code."""
    toolkit: str
    system: str
    """The oldest glibc or macOS, in words."""
    compiles_at_run_time: bool
    tests: tuple[GpuTest, ...]
    size: str
    name: str
    href: str
    sha256: str
    rename_to: str
    """The plain file name, if the link ends in a variant label, with which pip refuses the file."""
    pin: str
    """A requirement that no other index can meet, or an empty string. It is installed from ``index``."""
    index: str
    torch: str
    install_first: int
    """Its place among the page's first steps."""


class OlderRelease(msgspec.Struct, frozen=True):
    version: str
    href: str
    terms: list[Terms]


class Release(msgspec.Struct, frozen=True):
    project: str
    offers: list[Offer]
    """The most preferred first."""
    older: list[OlderRelease]


def script_data(sections: Sequence[Section]) -> object:
    """Return everything that the script reads, ready for JSON."""
    wheels = [wheel for section in sections for wheel in section.offered_wheels()]
    for section in sections:
        wheels += [wheel for older in section.older for wheel in older.wheels]
    table = AnswerTable()
    first_steps: list[_FirstSteps] = []
    offered = [_release(section, table, first_steps) for section in sections]
    data = {
        "releases": offered,
        "table": table.without_reasons(),
        "firstSteps": first_steps,
        "options": _options(wheels),
        "mostColumns": model.MOST_COLUMNS,
        "gpuNames": devices.lookup_tables(),
        "integratedArchs": devices.names().integrated,
        "gpusWithArmCpu": _gpus_with_arm_cpu(),
        "driversByCuda": answer_table.drivers_by_cuda(),
        "driverAfterTheTable": drivers.BEYOND_TABLE,
        "hipOfRocm": {str(rocm): str(hip) for rocm, hip in machine_facts.HIP_RUNTIME_OF_ROCM.items()},
        "cpuFlags": {level: sorted(flags) for level, flags in machine_facts.CPU_LEVELS.items()},
    }
    return msgspec.to_builtins(data)


def _release(section: Section, table: AnswerTable, first_steps: list[_FirstSteps]) -> Release:
    offers = []
    for wheel in sorted(section.offered_wheels(), key=choose.preference):
        steps_index = answer_table.intern(first_steps, _first_steps(wheel))
        offers.append(_offer(section, wheel, table.add(wheel), steps_index))

    older_releases = []
    for older in section.older:
        distinct_terms: list[Terms] = []
        for wheel in older.wheels:
            answer_table.intern(distinct_terms, table.add(wheel))
        older_releases.append(OlderRelease(older.version, older.href, distinct_terms))
    return Release(section.project, offers, older_releases)


def _offer(section: Section, wheel: WheelRecord, terms: Terms, steps_index: int) -> Offer:
    href = section.links[wheel.file]
    has_variant_name = names.variant_label(href.rpartition("/")[2])
    toolkit = model.toolkit_title(wheel)
    return Offer(
        terms=terms,
        label=wheel.label,
        variant=model.variant_key(wheel),
        family=" ".join([toolkit, *wheel.archs]),
        toolkit=toolkit,
        system=model.oldest_system(wheel),
        compiles_at_run_time=wheel.kernels == "runtime",
        tests=_gpu_tests(wheel),
        size=text.size(wheel.size),
        name=wheel.name,
        href=href,
        sha256=wheel.sha256,
        rename_to=names.plain(wheel.file) if has_variant_name else "",
        pin=section.pin(wheel),
        index=section.index_href(wheel),
        torch=wheel.torch,
        install_first=steps_index,
    )


def _gpu_tests(wheel: WheelRecord) -> tuple[GpuTest, ...]:
    tested_archs = {model.processor(result.gpu_arch) for result in wheel.evidence}
    tests = []
    for arch in sorted(tested_archs):
        for result in model.passed_tests(wheel, arch):
            tests.append(GpuTest(arch, model.device_of(result), result.level, result.driver))
    return tuple(tests)


def _first_steps(wheel: WheelRecord) -> _FirstSteps:
    """Return the arguments of each prerequisite, by the installer and then by the visitor's torch."""
    by_tool: _FirstSteps = {"pip": {}, "uv": {}}
    for installed in get_args(InstalledTorch):
        steps = model.prerequisites(wheel, installed)
        for tool, by_torch in by_tool.items():
            by_torch[installed] = [step.arguments(tool) for step in steps]
    return by_tool


def _gpus_with_arm_cpu() -> list[str]:
    """Return the names and archs that imply an Arm machine."""
    found = list(_WITH_ARM_CPU)
    for arch, family in devices.families().items():
        if devices.is_jetson(arch):
            found += [arch, *family.names]
    return found


def _options(wheels: Sequence[WheelRecord]) -> Options:
    """Return the usual values, and any others that these wheels are for."""
    platforms = list(_USUAL_SYSTEMS)
    for wheel in wheels:
        platforms += model.systems_of(wheel)
    torch_versions = [*torch.releases(), *(wheel.torch for wheel in wheels if wheel.torch)]
    torches = _ascending(torch.minor(version) for version in torch_versions)

    toolkits = [toolkit for kind in gpu_vendors() for toolkit in toolkit_facts.known(kind)]
    toolkits += filter(None, map(releases.toolkit_of, wheels))
    builds = {_build_of(toolkit): _title_of(toolkit) for toolkit in sorted(toolkits)}
    builds["cpu"] = "CPU only"

    rocm_majors = {toolkit.major for toolkit in toolkits if toolkit.kind == "rocm"}
    rocm_majors.update(wheel.needs_rocm for wheel in wheels if wheel.needs_rocm)
    return Options(
        platforms={system: model.system_title(system) for system in platforms if system != "any"},
        pythons=tuple(str(python) for python in records.pythons(wheels)),
        torches=torches,
        torch_builds=builds,
        pypi_torch_builds={platform: _on_pypi(torches, platform) for platform in ("x86_64", "aarch64")},
        rocms=_rocms_by_runtime(rocm_majors),
        rocm_releases=_rocm_releases(),
    )


def _rocms_by_runtime(majors: Iterable[int]) -> dict[str, str]:
    by_runtime: dict[int, list[str]] = {}
    for major in sorted(majors):
        runtime = machine_facts.HIP_RUNTIME_OF_ROCM.get(major, major)
        by_runtime.setdefault(runtime, []).append(str(major))
    return {str(runtime): " or ".join(versions) for runtime, versions in by_runtime.items()}


def _rocm_releases() -> tuple[str, ...]:
    majors = {machine_facts.numbers(floor.release)[0] for floor in code.FLOORS}
    return tuple(toolkit.version for toolkit in toolkit_facts.known("rocm") if toolkit.major in majors)


def _on_pypi(torches: Iterable[str], platform: str) -> dict[str, str]:
    builds = {}
    for version in torches:
        toolkit = torch.on_pypi(version, platform)
        if toolkit:
            builds[version] = _build_of(toolkit)
    return builds


def _build_of(toolkit: Toolkit) -> str:
    return "cpu" if not toolkit.is_for_gpu else f"{toolkit.kind}-{toolkit.major}"


def _title_of(toolkit: Toolkit) -> str:
    return f"{vendors()[toolkit.kind].title} {toolkit.major}"


def _ascending(versions: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(versions), key=machine_facts.numbers))
