"""What the failed cells of a matrix have in common, which often points at the cause."""

import itertools
from collections.abc import Collection, Sequence

from wheelmatrix.planning.model import Cell


def shared_by(cells: Sequence[Cell], failed: Collection[str], passed: Collection[str]) -> str:
    """A sentence on the one or two traits that all failed cells have and no passed cell has; or empty."""
    of_failed = [_traits(cell) for cell in cells if cell.id in failed]
    of_passed = [set(_traits(cell)) for cell in cells if cell.id in passed]
    if not of_failed or not of_passed:
        return ""

    common = [trait for trait in of_failed[0] if all(trait in traits for traits in of_failed)]
    for count, pronoun in ((1, "it"), (2, "both")):
        for suspects in itertools.combinations(common, count):
            if any(traits.issuperset(suspects) for traits in of_passed):
                continue
            subject = f"all {len(of_failed)} failures have" if len(of_failed) > 1 else "the one failure has"
            return f"{subject} {' and '.join(suspects)}; every cell without {pronoun} passed"
    return ""


def _traits(cell: Cell) -> list[str]:
    """A cell's place on each axis, such as ``Python `3.12```, with the likelier causes first."""
    axes = {
        "feature": cell.feature,
        "toolkit": str(cell.toolkit),
        "torch": cell.torch,
        "arch set": cell.arch_set,
        "CPU level": cell.cpu_level,
        "Python": cell.python,
        "platform": cell.platform,
    }
    traits = [f"{axis} `{value}`" for axis, value in axes.items() if value]
    traits += [f"arch `{arch}`" for arch in cell.archs]
    return traits
