"""What the libraries of a wheel expect to find outside it."""

import re
from collections.abc import Iterable

from wheelmatrix.gpu import compat, sonames
from wheelmatrix.wheel.model import Inventory

OF_TORCHS_INDEX = re.compile(r"torch(?:audio|vision)?")
"""The packages that are built for one toolkit and one torch, and so must come from one index."""


def is_shared_library(path: str) -> bool:
    """Whether an ELF file is named like one that is loaded into Python, and not like a program."""
    return re.search(r"\.so(\.[\w.]+)?$", path) is not None


def external_libraries(inventory: Inventory) -> set[str]:
    """The names of the shared libraries that it links and does not bring."""
    needed = {name for file in inventory.native for name in file.needed}
    brought = {file.soname for file in inventory.native}
    return needed - brought


def bundles_rocm(inventory: Inventory) -> bool:
    """Whether it has a HIP runtime of its own: inside it, or in AMD's wheel, which it requires."""
    if rocm_packages(inventory.requires):
        return True
    return any(sonames.find(file.path, ["amdhip64"]) for file in inventory.native)


def rocm_packages(requires: Iterable[str]) -> tuple[str, ...]:
    """The ROCm wheels of AMD's that these lines of ``Requires-Dist`` always ask for."""
    return _unconditional(r"rocm(?:[-_.]sdk[\w.-]*)?", requires)


def torch_packages(requires: Iterable[str]) -> tuple[str, ...]:
    """The lines of ``Requires-Dist`` that always ask for a package of torch's index."""
    return _unconditional(OF_TORCHS_INDEX.pattern, requires)


def _unconditional(name_pattern: str, requires: Iterable[str]) -> tuple[str, ...]:
    """The lines that hold such a name, perhaps with extras and versions, and no marker or URL."""
    line = re.compile(
        rf"{name_pattern}(?: *\[[\w, .-]*\])? *(?:\(?[<>=!~][<>=!~\w.*+, ]*\)?)?", re.IGNORECASE
    )
    return tuple(filter(line.fullmatch, requires))


def needs_rocm(inventory: Inventory) -> int:
    """The major version of ROCm that the machine must have; 0 if it needs none, or uses torch's."""
    if sonames.has_torch(external_libraries(inventory)) or rocm_packages(inventory.requires):
        return 0
    return linked_hip(inventory)


def linked_hip(inventory: Inventory) -> int:
    """The major version of the HIP runtime that it links, whoever provides that; 0 if none."""
    paths = {library.path for library in inventory.libraries}
    roles = {compat.without_toolkit(path) for path in paths}
    if len(roles) < len(paths):
        # It has a library for each of several toolkits, and picks the one that the machine has.
        return 0
    return max(map(sonames.rocm_major, external_libraries(inventory)), default=0)
