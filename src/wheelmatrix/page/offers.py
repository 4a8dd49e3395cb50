"""The data from which the page's script picks a wheel and writes its install command."""

from collections.abc import Mapping, Sequence

import msgspec
from packaging.version import Version

from wheelmatrix import machine_facts, text
from wheelmatrix.fit import choose, rule
from wheelmatrix.fit.needs import Needs, is_for_gpu
from wheelmatrix.gpu import compat, devices, drivers
from wheelmatrix.host.machine import Machine
from wheelmatrix.manifest import tags
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.page import form_options, gpu_support, grid, prerequisites, systems, view
from wheelmatrix.page.form_options import Accepted, Options
from wheelmatrix.page.gpu_support import GpuSupport
from wheelmatrix.page.sections import Section
from wheelmatrix.wheel import names


class Terms(msgspec.Struct, frozen=True, rename="camel"):
    """What a wheel asks of a machine."""

    platforms: tuple[str, ...]
    accepts: Accepted
    glibc: str
    cpu_level: str
    feature: str
    failed_a_test: bool
    for_gpu: bool
    for_cpu: bool
    """Whether a machine with no GPU gets it."""
    gpu_table: int
    """Its place among the page's tables of GPU support."""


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
    tables = _Tables(form_options.for_wheels(wheels))
    offered = [_release(section, tables) for section in sections]
    data = {
        "releases": offered,
        "gpuTables": tables.gpu_tables,
        "firstSteps": tables.first_steps,
        "options": tables.options,
        "newer": form_options.NEWER,
        "mostColumns": view.MOST_COLUMNS,
        "verdicts": compat.VERDICTS,
        "gpuNames": devices.lookup_tables(),
        "integratedArchs": devices.names().integrated,
        "gpusWithArmCpu": systems.gpus_with_arm_cpu(),
        "archAfterTheTable": gpu_support.arch_after_the_table(),
        "driversByCuda": gpu_support.drivers_by_cuda(),
        "driverAfterTheTable": drivers.BEYOND_TABLE,
        "hipOfRocm": {str(rocm): str(hip) for rocm, hip in machine_facts.HIP_RUNTIME_OF_ROCM.items()},
        "cpuFlags": {level: sorted(flags) for level, flags in machine_facts.CPU_LEVELS.items()},
    }
    return msgspec.to_builtins(data)


class _Tables:
    """Works out wheels' terms. A table that many wheels have, such as of GPU support, is kept once."""

    def __init__(self, page_options: Options) -> None:
        self.options = page_options
        self.gpu_tables: list[Mapping[str, GpuSupport]] = []
        self.first_steps: list[prerequisites.StepTable] = []

    def first_steps_of(self, wheel: WheelRecord) -> int:
        steps = prerequisites.table(wheel)
        if steps not in self.first_steps:
            self.first_steps.append(steps)
        return self.first_steps.index(steps)

    def terms_of(self, wheel: WheelRecord) -> Terms:
        name = tags.name_of(wheel.file)
        table = gpu_support.of_wheel(wheel) if is_for_gpu(wheel) else {}
        if table not in self.gpu_tables:
            self.gpu_tables.append(table)

        # Nothing about a machine of which nothing is known can be wrong, so only a failed test is left.
        failed_a_test = any(rule.mismatches(Needs.of_record(wheel), Machine()))
        without_gpu = choose.evaluate(wheel, Machine(cpu_level=wheel.cpu_level), choose.Criteria())
        return Terms(
            platforms=tuple(systems.of_wheel(name)),
            accepts=form_options.accepted_by(wheel, self.options),
            glibc=name.glibc,
            cpu_level=wheel.cpu_level,
            feature=wheel.feature,
            failed_a_test=failed_a_test,
            for_gpu=is_for_gpu(wheel),
            for_cpu=isinstance(without_gpu, choose.Choice) or not is_for_gpu(wheel),
            gpu_table=self.gpu_tables.index(table),
        )


def _release(section: Section, tables: _Tables) -> Release:
    wheels = sorted(section.offered_wheels(), key=choose.preference)
    older_releases = []
    for older in section.older:
        distinct_terms = dict.fromkeys(tables.terms_of(wheel) for wheel in older.wheels)
        older_releases.append(OlderRelease(older.version, older.href, list(distinct_terms)))
    offers = [_offer(section, wheel, tables) for wheel in wheels]
    return Release(section.project, offers, older_releases)


def _offer(section: Section, wheel: WheelRecord, tables: _Tables) -> Offer:
    href = section.links[wheel.file]
    has_variant_name = names.variant_label(href.rpartition("/")[2])
    toolkit = view.toolkit_title(wheel)
    folder = section.folders.get(wheel.file)
    # PyPI takes no local version, so a namesake there cannot meet such a pin.
    can_be_pinned = folder is not None and Version(wheel.version).local
    return Offer(
        terms=tables.terms_of(wheel),
        label=wheel.label,
        variant=view.variant_key(wheel),
        family=" ".join([toolkit, *wheel.archs]),
        toolkit=toolkit,
        system=systems.oldest_release(tags.name_of(wheel.file)),
        compiles_at_run_time=wheel.kernels == "runtime",
        tests=_gpu_tests(wheel),
        size=text.size(wheel.size),
        name=wheel.name,
        href=href,
        sha256=wheel.sha256,
        rename_to=names.plain(wheel.file) if has_variant_name else "",
        pin=f"{wheel.name}=={wheel.version}" if can_be_pinned else "",
        index=f"{section.root}{folder}/" if can_be_pinned else "",
        torch=wheel.torch,
        install_first=tables.first_steps_of(wheel),
    )


def _gpu_tests(wheel: WheelRecord) -> tuple[GpuTest, ...]:
    tested_archs = {result.gpu_arch.partition(":")[0] for result in wheel.evidence}
    tests = []
    for arch in sorted(tested_archs):
        for result in grid.passed_tests(wheel, arch):
            tests.append(GpuTest(arch, grid.device_of(result), result.level, result.driver))
    return tuple(tests)
