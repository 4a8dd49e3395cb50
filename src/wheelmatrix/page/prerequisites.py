"""What the page's commands install before a wheel, since the usual index would give the wrong packages."""

import shlex

from wheelmatrix.fit import package_indexes
from wheelmatrix.fit.package_indexes import Prerequisite
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.wheel import linkage


def of_wheel(wheel: WheelRecord) -> tuple[Prerequisite, ...]:
    """Return the very torch that it was built against, and AMD's runtime wheels."""
    return tuple(filter(None, (_torch(wheel), package_indexes.runtime_prerequisite(wheel))))


def pip_commands(wheel: WheelRecord) -> list[str]:
    return [
        shlex.join(["pip", "install", *step.requirements, "--index-url", step.index])
        for step in of_wheel(wheel)
    ]


def _torch(wheel: WheelRecord) -> Prerequisite | None:
    index = package_indexes.torch_index(wheel)
    if not index:
        return None
    built_for = f"torch>={wheel.torch}" if wheel.torch_abi == "stable" else f"torch=={wheel.torch}.*"
    # A torch that missed the wheel's own requirement would be replaced by the usual index's.
    required = linkage.requirement_of("torch", wheel.requires or ()) or built_for
    return Prerequisite(tuple(dict.fromkeys([built_for, required])), index)
