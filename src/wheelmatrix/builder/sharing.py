"""One wheel for several Pythons, as an abi3 or a py3-none wheel is."""

from collections.abc import Iterable

from wheelmatrix.builder.job import Built
from wheelmatrix.planning.cells import Cell
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.wheel import names


def serves(record: WheelRecord, built_for: Iterable[Cell], cell: Cell) -> bool:
    """Whether the wheel that was built for some cells is also the wheel of another."""
    has_a_twin = any(_differ_only_in_python(cell, other) for other in built_for)
    return has_a_twin and names.parse(record.file).supports(cell.python_version)


def may_serve_other_pythons(built: Built) -> bool:
    """Whether the wheels of a compile will install on more than one Python."""
    if built.job.settings.python_tag == "py3":
        return True
    tags = names.parse(built.result.compiled.wheel).tags
    return any(tag.abi == "none" or tag.abi.startswith("abi3") for tag in tags)


def _differ_only_in_python(one: Cell, other: Cell) -> bool:
    return (one.variant, one.platform, one.settings) == (other.variant, other.platform, other.settings)
