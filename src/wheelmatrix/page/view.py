"""What the page's template shows of a release: its commands, its grid of GPUs and a card for each variant."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelmatrix import machine_facts
from wheelmatrix.compat import answer_table, choose
from wheelmatrix.compat.needs import is_for_gpu
from wheelmatrix.page import model
from wheelmatrix.page.model import Section, processor, toolkit_title, variant_key
from wheelmatrix.release import evidence, records, releases
from wheelmatrix.release.model import LEVELS, Evidence, WheelRecord
from wheelmatrix.vendors import archs, devices, drivers, gpu_rule
from wheelmatrix.wheel import names


class Command(NamedTuple):
    """A command line, split around the index's address, which only the visitor's browser knows."""

    note: str
    before: str
    index_href: str
    """The way from the page to the index."""
    after: str = ""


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


class WheelLine(NamedTuple):
    """A line of a variant's card."""

    file: str
    href: str
    python_tags: str
    size: int
    passed: list[str]
    failed: list[str]


class VariantCard(NamedTuple):
    """One variant's wheels for one platform."""

    key: str
    label: str
    platform: str
    toolkit: str
    facts: list[str]
    archs: tuple[str, ...]
    index_href: str
    """The way from the page to the variant's index, or an empty string if it has none."""
    pin: str
    install_first: list[str]
    """The pip commands that must succeed before its own."""
    is_yanked: bool
    wheels: list[WheelLine]


class NotBuilt(NamedTuple):
    cell: str
    state: str
    reason: str


class ReleaseView(NamedTuple):
    project: str
    version: str
    wheel_count: int
    toolkits: list[str]
    yank_notice: str
    commands: list[Command]
    cards: list[VariantCard]
    columns: list[VariantCard]
    has_several_platforms: bool
    rows: list[Row]
    unserved: list[Row]
    not_built: list[NotBuilt]


def of_release(section: Section) -> ReleaseView:
    variants = list(releases.group_by(section.manifest.wheels, variant_key).values())
    variants.sort(key=_variant_order)
    cards = {variant_key(wheels[0]): _card(section, wheels) for wheels in variants}

    offered = [wheels for wheels in variants if wheels[0].label not in section.yanks]
    for_gpus = [wheels for wheels in offered if is_for_gpu(wheels[0])]
    rows = grid_rows(for_gpus) if for_gpus else []
    toolkits = dict.fromkeys(toolkit_title(wheels[0]) for wheels in offered)
    platforms = {card.platform for card in cards.values()}
    return ReleaseView(
        project=section.project,
        version=section.version,
        wheel_count=len(section.manifest.wheels),
        toolkits=[title for title in toolkits if title],
        yank_notice=_yank_notice(section),
        commands=_universal_commands(section),
        cards=list(cards.values()),
        columns=[cards[variant_key(wheels[0])] for wheels in for_gpus],
        has_several_platforms=len(platforms) > 1,
        rows=[row for row in rows if row.is_served],
        unserved=[row for row in rows if not row.is_served],
        not_built=_not_built(section),
    )


def _variant_order(wheels: Sequence[WheelRecord]) -> tuple[bool, tuple[int, ...], str]:
    """GPU variants come first, and among them those of the newest toolkit."""
    first = wheels[0]
    return not is_for_gpu(first), choose.preference(first).toolkit, variant_key(first)


def _card(section: Section, wheels: Sequence[WheelRecord]) -> VariantCard:
    first = wheels[0]
    by_python = sorted(wheels, key=lambda wheel: machine_facts.numbers(wheel.file))
    install_first = [step.pip_command() for step in model.prerequisites(first)]
    return VariantCard(
        key=variant_key(first),
        label=first.label,
        platform=_systems_in_words(first),
        toolkit=toolkit_title(first),
        facts=_facts(wheels),
        archs=archs.ordered(arch for wheel in wheels for arch in wheel.archs),
        index_href=section.index_href(first),
        pin=section.pin(first),
        install_first=install_first,
        is_yanked=first.label in section.yanks,
        wheels=[_wheel_line(section, wheel) for wheel in by_python],
    )


def _facts(wheels: Sequence[WheelRecord]) -> list[str]:
    first = wheels[0]
    if first.pure:
        return ["no compiled code", "any platform"]
    facts = [toolkit_title(first)]
    if first.torch:
        later = " or later" if first.torch_abi == "stable" else ""
        facts.append(f"torch {first.torch}{later}")
    if first.needs_rocm:
        facts.append(f"needs ROCm {first.needs_rocm} installed")
    if first.kernels == "runtime":
        facts.append("compiles its kernels at run time")
    if first.feature:
        facts.append(f"feature {first.feature}")
    facts.append(_systems_in_words(first))
    if first.cpu_level != "v1":
        facts.append(f"CPU level {first.cpu_level}")
    system = drivers.newest(model.oldest_system(wheel) for wheel in wheels)
    if system:
        facts.append(f"{system}+")
    return [fact for fact in facts if fact]


def _systems_in_words(wheel: WheelRecord) -> str:
    return " and ".join(model.system_title(system) for system in model.systems_of(wheel))


def _wheel_line(section: Section, wheel: WheelRecord) -> WheelLine:
    interpreter, abi, _ = names.plain(wheel.file).split("-")[-3:]
    return WheelLine(
        file=wheel.file,
        href=section.links[wheel.file],
        python_tags=interpreter if interpreter == abi else f"{interpreter}-{abi}",
        size=wheel.size,
        passed=[level for level in LEVELS if evidence.status(wheel, level) == "passed"],
        failed=list(evidence.failed_levels(wheel)),
    )


def _yank_notice(section: Section) -> str:
    """Say in one sentence what was yanked, and why."""
    if not section.yanks:
        return ""
    if not section.offered_wheels():
        notice = "This release was yanked"
    elif len(section.yanks) == 1:
        notice = f"{next(iter(section.yanks))} was yanked"
    else:
        notice = f"{len(section.yanks)} variants were yanked ({', '.join(sorted(section.yanks))})"
    reasons = dict.fromkeys(reason for reason in section.yanks.values() if isinstance(reason, str))
    return f"{notice}: {'; '.join(reasons)}" if reasons else f"{notice}."


def _not_built(section: Section) -> list[NotBuilt]:
    manifest = section.manifest
    cells = [NotBuilt(failure.cell, "failed", failure.cause or failure.kind) for failure in manifest.failed]
    cells += [NotBuilt(absence.cell, "skipped", absence.reason) for absence in manifest.skipped]
    cells += [NotBuilt(absence.cell, "pending", absence.reason) for absence in manifest.pending]
    if section.root is None:
        return cells
    # The reasons are advice to the builder, and an index's visitors can do nothing with them.
    return [cell._replace(reason="") for cell in cells]


def _universal_commands(section: Section) -> list[Command]:
    """Return the commands that serve every machine. There are none where visitors must pick a variant."""
    wheels = section.offered_wheels()
    packages = {wheel.name for wheel in wheels}
    if section.root is None or len(packages) != 1:
        return []

    # The root page follows the newest release, and a release's own page installs that release.
    name = packages.pop()
    requirement = f"{name}=={section.version}" if section.root else name
    if section.is_pure:
        note = "It has no compiled code, so one wheel serves every machine."
        if section.has_companions:
            note += " First install the compiled packages that it needs, in the variant for your machine."
        return [_through_pip(note, requirement, f"{section.root}simple/")]

    commands = []
    if section.selector:
        note = "With pip, which gets the wheel for the machine that it runs on:"
        commands.append(_through_pip(note, requirement, f"{section.root}simple/"))

    # The selector refuses a wheel whose prerequisites are missing. An installer alone would take their
    # namesakes from its usual index, so such wheels are left to the picker's command.
    with_prerequisites = {wheel.file for wheel in wheels if model.prerequisites(wheel)}
    shared_indexes = set(section.shared.values())
    if len(shared_indexes) == 1 and with_prerequisites.isdisjoint(section.shared):
        picks_among_all = all(wheel.file in section.shared for wheel in wheels)
        limit = "" if picks_among_all else " (NVIDIA GPUs and CPUs only)"
        note = f"With uv, which picks the wheel by GPU and driver{limit}:"
        before = f"uv pip install {requirement} --preview-features wheel-variants --index "
        commands.append(Command(note, before, f"{section.root}{shared_indexes.pop()}/"))

    folders = {section.folders.get(wheel.file) for wheel in wheels}
    needs_more = bool(with_prerequisites) or any(wheel.torch or wheel.needs_rocm for wheel in wheels)
    if not commands and len(folders) == 1 and None not in folders and not needs_more:
        what = "GPU in the table below" if any(map(is_for_gpu, wheels)) else "machine"
        note = f"There is one variant, for every {what}:"
        commands.append(_through_pip(note, requirement, f"{section.root}{folders.pop()}/"))
    return commands


def _through_pip(note: str, requirement: str, index: str) -> Command:
    """Take the package from this index alone, and so never one of the same name from another.

    The second install adds the dependencies from the usual index. It must not run if the first one failed.
    """
    before = f"pip install {requirement} --no-deps --index-url "
    return Command(note, before, index, f" && pip install {requirement}")


class _Column:
    """One variant's wheels for one platform."""

    def __init__(self, wheels: Sequence[WheelRecord]) -> None:
        self.wheels = wheels
        self.tables = [answer_table.gpu_answers(wheel) for wheel in wheels]

    def serves(self, arch: str) -> bool:
        return any(answer_table.look_up(table, arch).verdict != "no" for table in self.tables)

    def mark(self, arch: str) -> Mark:
        """Return how the variant runs on a GPU. The worst of its wheels speaks for them all."""
        if devices.is_jetson(arch) and records.name_of(self.wheels[0].file).platform != "aarch64":
            return Mark("no")
        for wheel in self.wheels:
            failures = evidence.failures(wheel, arch)
            # A failure on no GPU in particular shows on the GPUs that the wheel has code for.
            if failures and (failures[0].gpu_arch or arch in wheel.runs_on):
                return Mark("failed", f"{failures[0].level} test")

        support = [answer_table.look_up(table, arch) for table in self.tables]
        verdict = max((each.verdict for each in support), key=gpu_rule.VERDICTS.index)
        if verdict == "no":
            return Mark("no")
        floor = drivers.newest(each.driver for each in support)
        driver_note = f"driver\N{NO-BREAK SPACE}{floor}+" if floor else ""

        best_tests: list[Evidence] = []
        for wheel in self.wheels:
            best_tests += model.passed_tests(wheel, arch)[:1]
        if verdict == "partial" or not best_tests:
            return Mark(verdict, driver_note)
        return Mark("tested", self._test_note(best_tests, verdict, driver_note))

    def _test_note(self, tests: Sequence[Evidence], verdict: str, driver_note: str) -> str:
        """Credit the tests with no more than they showed."""
        gpus = dict.fromkeys(model.device_of(test) for test in tests)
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


def grid_rows(variants: Sequence[Sequence[WheelRecord]]) -> list[Row]:
    """Return a row for each GPU arch, from old to new, with a mark for each of these groups of wheels."""
    columns = [_Column(wheels) for wheels in variants]
    families = devices.families()
    found = []
    for arch in _archs_worth_a_row(columns):
        generation = families[arch].generation if arch in families else ""
        marks = tuple(column.mark(arch) for column in columns)
        found.append(Row(arch, generation, ", ".join(devices.examples(arch)), marks))
    return found


def _archs_worth_a_row(columns: Sequence[_Column]) -> list[str]:
    """An arch that no known product has gets a row only if a wheel was built for it, or tested on it."""
    named: set[str] = set()
    for column in columns:
        for wheel in column.wheels:
            named.update(processor(arch) for arch in wheel.archs)
            named.update(processor(result.gpu_arch) for result in wheel.evidence)
    families = devices.families()
    known = [arch for arch, family in families.items() if family.names or arch in named]
    served = [arch for arch in named.difference(families) if any(column.serves(arch) for column in columns)]
    return [*known, *archs.ordered(served)]
