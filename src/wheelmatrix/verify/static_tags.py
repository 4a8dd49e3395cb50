"""The part of the static level that holds a wheel's tags against its cell and its native files."""

import re
from collections.abc import Iterator

from wheelmatrix.gpu.drivers import numbers
from wheelmatrix.matrix.cells import Cell
from wheelmatrix.toolchain import conda
from wheelmatrix.wheel.model import Inventory, NativeFile
from wheelmatrix.wheel.names import WheelName

# The newest libstdc++ symbol versions of each manylinux, from the first glibc that allows them.
LIBSTDCXX = {
    "2.5": {"GLIBCXX": "3.4.8", "CXXABI": "1.3.1"},
    "2.12": {"GLIBCXX": "3.4.13", "CXXABI": "1.3.3"},
    "2.17": {"GLIBCXX": "3.4.19", "CXXABI": "1.3.7"},
    "2.24": {"GLIBCXX": "3.4.22", "CXXABI": "1.3.10"},
    "2.27": {"GLIBCXX": "3.4.24", "CXXABI": "1.3.11"},
    "2.31": {"GLIBCXX": "3.4.28", "CXXABI": "1.3.12"},
    "2.34": {"GLIBCXX": "3.4.29", "CXXABI": "1.3.13"},
    "2.35": {"GLIBCXX": "3.4.30", "CXXABI": "1.3.13"},
    "2.39": {"GLIBCXX": "3.4.33", "CXXABI": "1.3.15"},
}
LAST_KNOWN_GLIBC = (2, 41)
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_VERSION = re.compile(r"([A-Z]+)_(\d+(?:\.\d+)*)")
_EXTENSION = re.compile(r"\.cpython-3(\d+t?)[^/]*\.so$")


def faults(name: WheelName, inventory: Inventory, cell: Cell | None) -> Iterator[str]:
    """Where the tags promise more than the wheel keeps, or other than the cell asked for."""
    tags = sorted(map(str, name.tags))
    if tags != sorted({tag.lower() for tag in inventory.tags}):
        yield (
            f"the file name has the tag {', '.join(tags)} but the WHEEL file has "
            f"{', '.join(inventory.tags) or 'none'}; change tags with `wheel tags`, not by renaming"
        )
    if foreign := [file for file in inventory.native if _is_misplaced(file, name)]:
        yield (
            f"{foreign[0].path} is code for {foreign[0].machine}, but the platform tag says {name.platform}; "
            "make the build backend tag the wheel for its platform"
        )
    pythons = {f"3.{found[1]}" for file in inventory.native if (found := _EXTENSION.search(file.path))}
    if pythons and not any(map(name.supports, pythons)):
        yield (
            f"its extension modules are for Python {', '.join(sorted(pythons))}, but its tag is {tags[0]}; "
            "build from a clean tree"
        )
    if name.glibc:
        yield from _too_new(name, inventory)
    if cell:
        yield from _against_cell(name, inventory, cell)


def _is_misplaced(file: NativeFile, name: WheelName) -> bool:
    known = ("x86_64", "aarch64")
    return file.machine in known and name.platform in (*known, "any") and file.machine != name.platform


def _too_new(name: WheelName, inventory: Inventory) -> Iterator[str]:
    glibc = numbers(name.glibc)
    allowed = {"GLIBC": name.glibc}
    policies = [versions for first, versions in LIBSTDCXX.items() if numbers(first) <= glibc]
    has_own = any(file.path.rpartition("/")[2].startswith("libstdc++") for file in inventory.native)
    if policies and glibc <= LAST_KNOWN_GLIBC and not has_own:
        allowed |= policies[-1]
    needs = [
        (found[1], numbers(found[2]), found[0], file.path)
        for file in inventory.native
        for version in file.versions
        if (found := _VERSION.fullmatch(_NAMED_VERSIONS.get(version, version)))
    ]
    for family, newest in allowed.items():
        if late := [need for need in needs if need[0] == family and need[1] > numbers(newest)]:
            *_, version, path = max(late)
            yield (
                f"{path} needs {version}, but {_manylinux(name.glibc)} allows {family}_{newest} at most; "
                "build with an older toolchain, or raise `manylinux`"
            )


def _against_cell(name: WheelName, inventory: Inventory, cell: Cell) -> Iterator[str]:
    tag = min(map(str, name.tags))
    if not name.supports(cell.python):
        yield f"the tag {tag} does not install on Python {cell.python}; check the backend's tag settings"
    if name.platform not in (cell.platform, "any"):
        yield f"the tag {tag} is not for {cell.platform}; check the backend's tag settings"
    settings = cell.settings
    wanted = settings.manylinux.replace("_", ".") or (conda.GLIBC if settings.toolchain == "conda" else "")
    if name.platform != "any" and inventory.native and not name.glibc:
        yield f"the tag {tag} is not a manylinux tag; the wheel must be repaired by auditwheel"
    elif wanted and numbers(name.glibc) > numbers(wanted):
        yield (
            f"the tag {tag} is newer than {_manylinux(wanted)}; "
            "build with an older toolchain, or raise `manylinux`"
        )


def _manylinux(glibc: str) -> str:
    return f"manylinux_{glibc.replace('.', '_')}"
