"""What the page's template shows of a release."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from wheelmatrix.fit import choose
from wheelmatrix.fit.needs import is_for_gpu
from wheelmatrix.gpu import archs, drivers
from wheelmatrix.manifest import evidence, releases, tags
from wheelmatrix.manifest.model import LEVELS, WheelRecord
from wheelmatrix.page import grid, one_command, prerequisites, systems
from wheelmatrix.page.sections import Section
from wheelmatrix.wheel import names

MOST_COLUMNS = 7
"""With more variants than this in view, the grid would be too wide, and each GPU's row becomes a list."""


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
    commands: list[one_command.Command]
    cards: list[VariantCard]
    columns: list[VariantCard]
    has_several_platforms: bool
    rows: list[grid.Row]
    unserved: list[grid.Row]
    not_built: list[NotBuilt]


def of_release(section: Section) -> ReleaseView:
    variants = list(releases.group_by(section.manifest.wheels, variant_key).values())
    variants.sort(key=_variant_order)
    cards = {variant_key(wheels[0]): _card(section, wheels) for wheels in variants}

    offered = [wheels for wheels in variants if wheels[0].label not in section.yanks]
    for_gpus = [wheels for wheels in offered if is_for_gpu(wheels[0])]
    rows = grid.rows(for_gpus) if for_gpus else []
    toolkits = dict.fromkeys(toolkit_title(wheels[0]) for wheels in offered)
    platforms = {card.platform for card in cards.values()}
    return ReleaseView(
        project=section.project,
        version=section.version,
        wheel_count=len(section.manifest.wheels),
        toolkits=[title for title in toolkits if title],
        yank_notice=_yank_notice(section),
        commands=one_command.for_release(section),
        cards=list(cards.values()),
        columns=[cards[variant_key(wheels[0])] for wheels in for_gpus],
        has_several_platforms=len(platforms) > 1,
        rows=[row for row in rows if row.is_served],
        unserved=[row for row in rows if not row.is_served],
        not_built=_not_built(section),
    )


def variant_key(wheel: WheelRecord) -> str:
    """Return what the wheels of one card, and of one column of the grid, have in common."""
    return " ".join([wheel.label, *systems.of_wheel(tags.name_of(wheel.file))])


def toolkit_title(wheel: WheelRecord) -> str:
    if wheel.parts:
        parts = [replace(wheel, toolkit=toolkit, parts={}) for toolkit in wheel.parts]
        return " + ".join(toolkit_title(part) for part in parts)
    toolkit = releases.toolkit_of(wheel)
    return toolkit.title if toolkit else ""


def _variant_order(wheels: Sequence[WheelRecord]) -> tuple[bool, tuple[int, ...], str]:
    """GPU variants come first, and among them those of the newest toolkit."""
    first = wheels[0]
    return not is_for_gpu(first), choose.preference(first).toolkit, variant_key(first)


def _card(section: Section, wheels: Sequence[WheelRecord]) -> VariantCard:
    first = wheels[0]
    folder = section.folders.get(first.file)
    can_be_pinned = folder is not None and Version(first.version).local
    by_python = sorted(wheels, key=lambda wheel: drivers.numbers(wheel.file))
    install_first = [step.pip_command() for step in prerequisites.of_wheel(first)]
    return VariantCard(
        key=variant_key(first),
        label=first.label,
        platform=systems.describe(tags.name_of(first.file)),
        toolkit=toolkit_title(first),
        facts=_facts(wheels),
        archs=archs.ordered(arch for wheel in wheels for arch in wheel.archs),
        index_href=f"{section.root}{folder}/" if folder else "",
        pin=f"{first.name}=={first.version}" if can_be_pinned else "",
        install_first=install_first,
        is_yanked=first.label in section.yanks,
        wheels=[_wheel_line(section, wheel) for wheel in by_python],
    )


def _facts(wheels: Sequence[WheelRecord]) -> list[str]:
    first = wheels[0]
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
    facts.append(systems.describe(tags.name_of(first.file)))
    if first.cpu_level != "v1":
        facts.append(f"CPU level {first.cpu_level}")
    system = drivers.newest(systems.oldest_release(tags.name_of(wheel.file)) for wheel in wheels)
    if system:
        facts.append(f"{system}+")
    return [fact for fact in facts if fact]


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
