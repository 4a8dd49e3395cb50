"""The compatibility page's grid of GPUs against variants."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelmatrix.gpu import archs, compat, devices, drivers
from wheelmatrix.manifest import evidence, tags
from wheelmatrix.manifest.model import Evidence, WheelRecord
from wheelmatrix.page import gpu_support


class Mark(NamedTuple):
    """One cell of the grid."""

    kind: str
    """``tested``, ``failed``, or a verdict."""
    note: str = ""


class Row(NamedTuple):
    arch: str
    generation: str
    examples: str
    marks: tuple[Mark, ...]

    @property
    def is_served(self) -> bool:
        return any(mark.kind != "no" for mark in self.marks)


class _Column:
    """One variant's wheels for one platform."""

    def __init__(self, wheels: Sequence[WheelRecord]) -> None:
        self.wheels = wheels
        self.tables = [gpu_support.of_wheel(wheel) for wheel in wheels]

    def mark(self, arch: str) -> Mark:
        """Return how the variant runs on a GPU. The worst of its wheels speaks for them all."""
        if devices.is_jetson(arch) and tags.name_of(self.wheels[0].file).platform != "aarch64":
            return Mark("no")
        for wheel in self.wheels:
            failures = evidence.failures(wheel, arch)
            # A failure on no GPU in particular shows on the GPUs that the wheel has code for.
            if failures and (failures[0].gpu_arch or arch in wheel.runs_on):
                return Mark("failed", f"{failures[0].level} test")

        support = [table.get(arch, gpu_support.NO_SUPPORT) for table in self.tables]
        verdict = max((each.verdict for each in support), key=compat.VERDICTS.index)
        if verdict == "no":
            return Mark("no")
        floor = drivers.newest(each.driver for each in support)
        driver_note = f"driver\N{NO-BREAK SPACE}{floor}+" if floor else ""

        best_tests: list[Evidence] = []
        for wheel in self.wheels:
            best_tests += passed_tests(wheel, arch)[:1]
        if verdict == "partial" or not best_tests:
            return Mark(verdict, driver_note)
        return Mark("tested", self._test_note(best_tests, verdict, driver_note))

    def _test_note(self, tests: Sequence[Evidence], verdict: str, driver_note: str) -> str:
        """Credit the tests with no more than they showed."""
        gpus = dict.fromkeys(device_of(test) for test in tests)
        notes = ["on " + " and ".join(gpus)]
        if verdict == "jit":
            notes.append("by JIT")
        if all(test.level == "load" for test in tests):
            notes.append("load only")
        if len(tests) < len(self.wheels):
            notes.append(f"{len(tests)} of {len(self.wheels)} wheels")
        if driver_note:
            notes.append(f"needs {driver_note}")
        return ", ".join(notes)


def rows(variants: Sequence[Sequence[WheelRecord]]) -> list[Row]:
    """Return a row for each GPU arch, from old to new, with a mark for each of these groups of wheels."""
    columns = [_Column(wheels) for wheels in variants]
    families = devices.families()
    found = []
    for arch in _archs_worth_a_row(columns):
        generation = families[arch].generation if arch in families else ""
        marks = tuple(column.mark(arch) for column in columns)
        found.append(Row(arch, generation, ", ".join(devices.examples(arch)), marks))
    return found


def passed_tests(wheel: WheelRecord, arch: str) -> list[Evidence]:
    """Return the tests that these very bytes passed on a GPU of this arch, the strongest first."""
    passed = []
    for level in ("gpu", "load"):
        for result in wheel.evidence:
            is_on_arch = result.level == level and _processor(result.gpu_arch) == arch
            if is_on_arch and result.status == "passed" and evidence.is_bound(result, wheel):
                passed.append(result)
    return passed


def device_of(test: Evidence) -> str:
    """Return the table's name for the GPU of a test, or else the driver's."""
    for gpu in devices.matches(test.gpu):
        if gpu.arch == _processor(test.gpu_arch):
            return gpu.name
    return test.gpu or test.gpu_arch


def _archs_worth_a_row(columns: Sequence[_Column]) -> list[str]:
    """An arch that no known product has gets a row only if a wheel was built for it, or tested on it."""
    named: set[str] = set()
    for column in columns:
        for wheel in column.wheels:
            named.update(_processor(arch) for arch in wheel.archs)
            named.update(_processor(result.gpu_arch) for result in wheel.evidence)
    families = devices.families()
    known = [arch for arch, family in families.items() if family.names or arch in named]
    supported = {arch for column in columns for table in column.tables for arch in table}
    return [*known, *archs.ordered((named & supported).difference(families))]


def _processor(arch: str) -> str:
    return arch.partition(":")[0]
