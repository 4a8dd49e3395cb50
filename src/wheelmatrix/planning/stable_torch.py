"""``torch-abi: stable``: the cells that differ only in torch become one, built with the oldest."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace
from packaging.version import Version

from wheelmatrix.config.faults import Faults
from wheelmatrix.planning.expansion import Origin


def collapse(origins: Sequence[Origin], faults: Faults) -> list[Origin]:
    """The same cells in the same order, with one cell for each torch axis that is stable."""
    groups: dict[object, list[Origin]] = defaultdict(list)
    for position, origin in enumerate(origins):
        cell = origin.cell
        is_stable = cell.settings.torch_abi == "stable"
        if is_stable and not cell.torch:
            cause = "`torch-abi: stable` needs the torch versions to test with"
            faults.add(origin.line_of("torch_abi"), cause, "add them, such as `torch: [2.10, 2.11]`")
        # A stable cell's label names no torch, so the cells of one axis have one id.
        key = (cell.id, cell.variant.torch_build, id(cell.settings)) if is_stable and cell.torch else position
        groups[key].append(origin)
    return [_as_one(group) for group in groups.values()]


def _as_one(group: Sequence[Origin]) -> Origin:
    if len(group) == 1:
        return group[0]
    oldest, *later = sorted(group, key=lambda origin: Version(origin.cell.torch))
    later_torches = tuple(origin.cell.torch for origin in later)
    variant = replace(oldest.cell.variant, later_torches=later_torches)
    return oldest._replace(cell=replace(oldest.cell, variant=variant))
