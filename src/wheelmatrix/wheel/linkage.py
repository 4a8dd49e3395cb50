"""What a wheel's libraries need from outside it: other libraries, ROCm, Python's C API and torch's ABI.

Using Python's C API or torch's C++ ABI ties a wheel to one version of each.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.binary.dynamic import Symbols
from wheelmatrix.util.errors import FailedError
from wheelmatrix.vendors import drivers, gpu_rule, sonames
from wheelmatrix.wheel import inventory
from wheelmatrix.wheel.model import Inventory

TORCH_INDEX_PACKAGE = re.compile(r"torch(?:audio|vision)?")
"""The packages that are built for one toolkit and one torch, and so must come from one index."""

_GLIBC_SYMBOL_VERSION = re.compile(r"GLIBC_(\d.*)")
_PYTHON_API = re.compile(rb"_?Py[A-Z_]")
_MODULE_ENTRY_POINT = re.compile(rb"Py(Init|ModExport)U?_")
# Mangled names in torch's namespaces, and its Python bindings. The stable ABI is plain C: aoti_torch_*.
_TORCH_CXX_ABI = re.compile(rb"_Z[A-Z]*(2at|3c10|4c10d|5torch|6caffe2)|_Z\d+THP|THP[A-Z]")


class Use(NamedTuple):
    """A library of the wheel, and one symbol that shows its use of an API."""

    path: str
    symbol: str


def is_shared_library(path: str) -> bool:
    """Whether an ELF file is named like one that is loaded into Python, and not like a program."""
    return re.search(r"\.so(\.[\w.]+)?$", path) is not None


def external_libraries(inventory: Inventory) -> set[str]:
    """The names of the shared libraries that it links and does not bring."""
    needed = {name for file in inventory.native for name in file.needed}
    brought = {file.soname for file in inventory.native}
    return needed - brought


def glibc_of_symbols(inventory: Inventory) -> str:
    """The oldest glibc that has every symbol version that it needs; empty if it needs none."""
    needed = (_GLIBC_SYMBOL_VERSION.fullmatch(each) for file in inventory.native for each in file.versions)
    return drivers.newest(found[1] for found in needed if found)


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
    return _unconditional(TORCH_INDEX_PACKAGE.pattern, requires)


def needs_rocm(inventory: Inventory) -> int:
    """The major version of ROCm that the machine must have; 0 if it needs none, or uses torch's."""
    if sonames.has_torch(external_libraries(inventory)) or rocm_packages(inventory.requires):
        return 0
    return linked_hip(inventory)


def linked_hip(inventory: Inventory) -> int:
    """The major version of the HIP runtime that it links, whoever provides that; 0 if none."""
    paths = {library.path for library in inventory.libraries}
    roles = {gpu_rule.without_toolkit(path) for path in paths}
    if len(roles) < len(paths):
        # It has a library for each of several toolkits, and picks the one that the machine has.
        return 0
    return max(map(sonames.rocm_major, external_libraries(inventory)), default=0)


def python_api_use(wheel: Path) -> Use | None:
    """A library that is an extension module, or that calls Python's C API."""
    for path, symbols in _symbols_by_member(wheel).items():
        entry_points = sorted(filter(_MODULE_ENTRY_POINT.match, symbols.defined))
        calls = sorted(filter(_PYTHON_API.match, symbols.undefined))
        used = entry_points + calls
        if used:
            return Use(path, used[0].decode(errors="replace"))
    return None


def python_api_calls(wheel: Path) -> dict[str, set[str]]:
    """For each library that takes any: the symbols that it takes from the Python that loads it."""
    files = inventory.read(wheel, symbols=True).native
    # A wheel may bring a Python of its own, or a library whose names merely look like Python's.
    own = {name for file in files if file.symbols for name in file.symbols.defined}
    calls = {}
    for file in files:
        if file.symbols and is_shared_library(file.path):
            taken = filter(_PYTHON_API.match, file.symbols.undefined - own)
            calls[file.path] = {name.decode(errors="replace") for name in taken}
    return {path: names for path, names in calls.items() if names}


def torch_cxx_abi_use(wheel: Path) -> Use | None:
    """A library that takes a C++ symbol from torch."""
    by_member = _symbols_by_member(wheel)
    # torch's header-only code has the same namespaces, and one library of the wheel may export it to another.
    own = {name for symbols in by_member.values() for name in symbols.defined}
    for path, symbols in by_member.items():
        from_torch = sorted(filter(_TORCH_CXX_ABI.match, symbols.undefined - own))
        if from_torch:
            return Use(path, from_torch[0].decode(errors="replace"))
    return None


def _unconditional(name_pattern: str, requires: Iterable[str]) -> tuple[str, ...]:
    """The lines that hold such a name, perhaps with extras and versions, and no marker or URL."""
    line = re.compile(
        rf"{name_pattern}(?: *\[[\w, .-]*\])? *(?:\(?[<>=!~][<>=!~\w.*+, ]*\)?)?", re.IGNORECASE
    )
    return tuple(filter(line.fullmatch, requires))


def _symbols_by_member(wheel: Path) -> dict[str, Symbols]:
    found = {}
    for file in inventory.read(wheel, symbols=True).native:
        if file.symbols is not None:
            found[file.path] = file.symbols
        elif file.needed:  # A static program has no symbols to read, and takes none.
            raise FailedError(
                f"{file.path} has no section headers, so what it links to cannot be checked",
                "do not strip them",
            )
    return found
