"""The line of a matrix that gives a build the program or library that it missed."""

import functools
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import msgspec

from wheelmatrix.planning.model import Target
from wheelmatrix.vendors import libraries

_QUOTE = "['\"‘’`]"  # noqa: RUF001 (gcc's quotes)
_MISSING_PROGRAM = (
    r"([\w+.-]+): (?:command )?not found",  # sh and bash
    r"(?:make(?:\[\d+\])?|env): '?([\w+.-]+)'?: (?:No such file|Command not found)",
    rf"No such file or directory: {_QUOTE}([\w+-]+){_QUOTE}",  # Python's subprocess
    rf"(?:Can't exec|command|Program) {_QUOTE}([\w+.-]+){_QUOTE}(?: failed)?(?:: No such file| not found)",
    rf"unable to find a build program corresponding to {_QUOTE}(Ninja)",
    r"(Ninja) is required to load|(CMake) must be installed|can't find (Rust) compiler",
)
_MISSING_LIBRARY = (
    rf"fatal error: {_QUOTE}?([\w./+-]+)(?:: No such file|{_QUOTE} file not found)",
    rf"cannot open source file {_QUOTE}([\w./+-]+)",
    r"(?:cannot find|unable to find library) -l([\w+.-]*[\w+])",
    # After two dashes it is only CMake's word on an optional package.
    r"(?<!-- )Could NOT find (\w+)",
    rf"(?:package configuration file provided by\s+{_QUOTE}|By not providing {_QUOTE}Find)([\w-]+)",
    r"links to(?: target)?:?\s+\"?(?:CUDA|roc|hip)::(\w+)",
    r"CUDA_(\w+)_LIBRARY \(ADVANCED\)",
    # CMake names each variable that holds NOTFOUND, and then says where it is used.
    r"(?<![^\W_])([^\W_]+)_(?:INCLUDE_DIRS?|LIBRARY)\b.*\n\s*(?:used as include directory|linked by target)",
    r"(?:Python\d?::|missing: Python\d?_)(NumPy)",
    rf"(?:No package|Package|Dependency) {_QUOTE}([\w+.-]+){_QUOTE}(?: found|,.* not found| not found)",
)
# The ends of names that say no more than their beginnings: aclocal-1.16, boost_system.
_VERSION_OR_COMPONENT = re.compile(r"-[\d.]+$|(?<=^boost)_.*|(?<=^hdf5)_.*|(?<=^opencv)_.*|(?<=^mkl)_.*")


class Missing(NamedTuple):
    """Something that a log says is not there."""

    name: str
    key: str
    """The setting that provides it, ``libraries``, ``conda`` or ``build-requires``."""
    packages: tuple[str, ...]
    """What to list under that key."""
    is_program: bool = False


def find(log: str, cell: Target) -> list[Missing]:
    """What these lines of a log miss, as far as its package is known."""
    table = _conda_packages()
    found = []
    for name in _matches(_MISSING_PROGRAM, log):
        if packages := table["programs"].get(_VERSION_OR_COMPONENT.sub("", name.lower())):
            found.append(Missing(name, "conda", tuple(packages.split()), is_program=True))
    for name in _matches(_MISSING_LIBRARY, log):
        if library := _toolkit_library(name, cell):
            found.append(Missing(name, "libraries", (library,)))
        elif packages := table["python"].get(_library_stem(name)):
            found.append(Missing(name, "build-requires", tuple(packages.split())))
        elif packages := table["libraries"].get(_library_stem(name)):
            found.append(Missing(name, "conda", tuple(packages.split())))
    return found


def advice(missing: Sequence[Missing], cell: Target, *, installs_packages: bool) -> str:
    """What to do about it. ``installs_packages`` says whether the cell's toolchain obeys ``conda:``."""
    settings = cell.options
    listed = {
        "libraries": {name.lower() for name in settings.libraries},
        "conda": _names_in(settings.conda),
        "build-requires": _names_in(settings.build_requires),
    }
    names = ", ".join(dict.fromkeys(item.name for item in missing))

    lines = []
    for key, present in listed.items():
        needed = [package for item in missing if item.key == key for package in item.packages]
        absent = [package for package in dict.fromkeys(needed) if package not in present]
        if absent:
            joins = " (to the list that is there)" if present else ""
            lines.append(f"`{key}: [{', '.join(absent)}]`{joins}")

    if not lines:
        return (
            f"The matrix has the package of {names} already, so the project looks for it in a fixed place or "
            "in another form; `wheelmatrix build --shell CELL` shows what is there."
        )
    always_obeyed = {"build-requires"}
    if settings.toolchain in ("auto", "image") and not settings.image:
        always_obeyed.add("libraries")  # An image is made with them.
    if installs_packages or all(item.key in always_obeyed for item in missing):
        return f"Add {' and '.join(lines)} to the matrix."
    places = {"system": "on this machine", "image": "in the image, or in `before-all`"}
    where = places.get(settings.toolchain, "on this machine or, for an image, in `before-all`")
    return (
        f"The compilers here are not wheelmatrix's own, so install the package that has {names} {where}. "
        f"Or set `toolchain: conda`, and add {' and '.join(lines)} to the matrix."
    )


def _names_in(specs: Iterable[str]) -> set[str]:
    return {re.split(r"[\s<>=!~\[]", spec)[0].lower() for spec in specs}


def _matches(patterns: Iterable[str], log: str) -> list[str]:
    """What the patterns' groups catch, each name once."""
    names = []
    for pattern in patterns:
        for found in re.finditer(pattern, log):
            names += [name for name in found.groups() if name]
    return list(dict.fromkeys(names))


def _toolkit_library(name: str, cell: Target) -> str:
    """The name in ``libraries:`` for a header, library or CMake package of the cell's toolkit; or empty."""
    known = libraries.of(cell.toolkit.kind)
    bare = name.lower().removeprefix("lib")
    if (alias := libraries.providing(bare)) in known:
        return alias
    if bare.startswith("thrust/") and "rocthrust" in known:
        return "rocthrust"
    # The longest wins, or hipblaslt would be taken for hipblas. A short one must be a whole word: cub, cube.
    for library in sorted(known, key=len, reverse=True):
        if re.match(rf"{library}(?![a-z])", bare) and library != "driver":
            return library
    return ""


def _library_stem(name: str) -> str:
    """``boost`` for ``boost/any.hpp``, ``Boost`` and ``boost_system``; ``aio`` for ``libaio.h``."""
    stem = name.lower().removeprefix("google/").partition("/")[0]
    stem = re.sub(r"\.(h|hh|hpp)$", "", stem)
    return _VERSION_OR_COMPONENT.sub("", stem.removeprefix("lib"))


@functools.cache
def _conda_packages() -> dict[str, dict[str, str]]:
    content = resources.files(__package__).joinpath("conda_packages.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, dict[str, str]])
