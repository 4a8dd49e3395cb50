"""``combine: toolkits``: the cells that differ only in toolkit and archs become parts of one wheel."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from wheelmatrix.config.faults import Faults
from wheelmatrix.planning.cells import Cell, Combination
from wheelmatrix.planning.expansion import Origin

# These describe the one wheel, so its parts cannot differ in them.
_SETTINGS_OF_THE_WHOLE = ("naming", "python_tag", "combine_prefer", "max_size")


def assign(origins: Sequence[Origin], faults: Faults) -> list[Origin]:
    """The same cells, each with its combination if it has one."""
    groups: dict[object, list[Origin]] = defaultdict(list)
    for origin in origins:
        cell = origin.cell
        if cell.settings.combine == "toolkits":
            other_axes = (cell.torch, cell.feature, cell.cpu_level, cell.python_version, cell.platform)
            groups[cell.settings.package, other_axes].append(origin)

    combination_of: dict[int, Combination] = {}
    for group in groups.values():
        _check(group, faults)
        first = min((origin.cell for origin in group), key=lambda cell: cell.id)
        combination = Combination(id=first.id, label=_common_label(first))
        for origin in group:
            combination_of[id(origin)] = combination

    assigned = []
    for origin in origins:
        if id(origin) in combination_of:
            origin = origin._replace(cell=replace(origin.cell, combination=combination_of[id(origin)]))
        assigned.append(origin)
    return assigned


def _common_label(cell: Cell) -> str:
    """A part's label without its toolkit and its arch set. Often nothing is left."""
    label = cell.label.removeprefix(cell.toolkit.label)
    if cell.arch_set:
        label = label.removesuffix(cell.arch_set)
    return label.strip(".")


def _check(group: Sequence[Origin], faults: Faults) -> None:
    first = group[0].cell
    for origin in group:
        cell = origin.cell
        for field in _SETTINGS_OF_THE_WHOLE:
            if getattr(cell.settings, field) != getattr(first.settings, field):
                key = field.replace("_", "-")
                cause = f"{first.label} and {cell.label} become one wheel, but differ in {key}"
                faults.add(origin.line_of(field), cause, f"set {key} once, at the top level")
        if cell.index_folder != first.index_folder:
            cause = f"{first.label} and {cell.label} become one wheel, which can lie in only one index-folder"
            faults.add(origin.line_of("index_folder"), cause, "leave the toolkit and the arch set out of it")
        if cell.settings.label or cell.settings.naming == "variant":
            cause = "a combined wheel is for no one toolkit, and so has neither `label` nor `naming: variant`"
            faults.add(origin.line_of("combine"), cause, "remove that key; `version` can add to the version")

    toolkits = sorted({origin.cell.toolkit.label for origin in group})
    for preferred in first.settings.combine_prefer:
        if preferred not in toolkits:
            cause = (
                f"combine-prefer names {preferred}, which is no part of the wheel for Python {first.python}"
            )
            faults.add(group[0].line_of("combine_prefer"), cause, f"choose from {', '.join(toolkits)}")
