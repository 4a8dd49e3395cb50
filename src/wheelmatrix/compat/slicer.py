"""``slice``: a finished wheel becomes a smaller one, for fewer GPUs."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.compat import variants
from wheelmatrix.vendors import archs, spellings
from wheelmatrix.wheel import inventory, names, rewrite, slices
from wheelmatrix.wheel.model import Inventory
from wheelmatrix.wheel.names import Naming


class SliceResult(NamedTuple):
    path: Path
    before: Inventory
    after: Inventory
    warnings: list[str]


def slice_wheel(wheel: Path, arch_lists: Iterable[str], folder: Path, label: str = "") -> SliceResult:
    """Write a wheel with only these archs, which may be in any spelling, into a folder."""
    wanted = archs.ordered(arch for arch_list in arch_lists for arch in spellings.parse_archs(arch_list))
    before = inventory.read(wheel)
    slices.check_possible(before, wanted)

    output = rewrite.Output(label.lower(), _naming(wheel), archs=wanted)
    (path,) = rewrite.rewrite(wheel, [output], folder)
    variants.update_metadata(path)

    after = inventory.read(path)
    return SliceResult(path, before, after, slices.warnings(before, after, wanted))


def _naming(wheel: Path) -> Naming:
    """A wheel variant's label is replaced. Any other wheel gets the label in its version."""
    has_own_label = names.variant_label(wheel.name) not in ("", names.NULL_LABEL)
    return "variant" if has_own_label else "local"
