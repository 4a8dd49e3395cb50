"""The switch that makes a CMake project take a shared library where it would ask for a static one.

Packages seldom hold the static one, so to such a project a library that is installed still looks missing.
"""

import re
from collections.abc import Iterable

from wheelmatrix.planning.model import Target
from wheelmatrix.source.snapshot import Snapshot

_CONDITION = re.compile(r"\b(?:if|option)\s*\(\s*(?:NOT\s+)?(\w+)", re.IGNORECASE)


def switches(names: Iterable[str], source: Snapshot, cell: Target) -> list[str]:
    """The ``cmake:`` lines for these libraries, such as ``cmake: {BUILD_WITH_SHARED_NCCL: ON}``."""
    wanted = {name.upper() for name in names}
    if not wanted:
        return []
    lines = []
    for variable in sorted(_cmake_conditions(source) - cell.options.cmake.keys()):
        words = set(variable.upper().split("_"))
        if words & wanted and "SHARED" in words:
            lines.append(f"`cmake: {{{variable}: ON}}`")
        elif words & wanted and "STATIC" in words:
            lines.append(f"`cmake: {{{variable}: OFF}}`")
    return lines


def _cmake_conditions(source: Snapshot) -> set[str]:
    """The variables that the project's CMake files test or offer as options."""
    variables = set()
    for name in source.files:
        path = source.root / name
        if name.endswith(("CMakeLists.txt", ".cmake")) and path.is_file():
            variables.update(_CONDITION.findall(path.read_text(errors="replace")))
    return variables
