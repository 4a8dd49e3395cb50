"""NVIDIA driver versions: their spellings, and the oldest one that a toolkit or a PTX version needs."""

import functools
import re
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import CUDA_RELEASES
from wheelmatrix.util.errors import InputError

Version = tuple[int, ...]

_OLDEST_CUDA = min(CUDA_RELEASES)
_NEWEST_CUDA = max(CUDA_RELEASES)
# PTX 7 came with CUDA 11, 8 with 12, and 9 with 13.
_CUDA_MAJOR_MINUS_PTX_MAJOR = 4
# From CUDA 11 on, machine code runs on any driver of its major version.
_MAJOR_FLOORS = {11: "450.80.02", 12: "525", 13: "580"}

FOR_ZSTD = "550"
"""The oldest driver that decompresses zstd."""
BEYOND_TABLE = machine_facts.DRIVER_BEYOND_TABLE

numbers = machine_facts.numbers
at_least = machine_facts.at_least
shipped_with = machine_facts.driver_of_cuda

LIBRARY = re.compile(r"libcuda\.so(?:\.1)?")
# cuFileRead and the rest of cuFile's are named like the driver's.
SYMBOL = re.compile(rb"cu(?!File)[A-Z]\w{1,200}(?=\0)")


def parse(text: str) -> str:
    """A driver's version, from that or from its CUDA version: ``12.8`` and ``12080`` are 570."""
    if driver := machine_facts.parse_driver(text):
        return driver
    raise InputError(
        f"{text[:80]!r} is not an NVIDIA driver version",
        "give what nvidia-smi prints: the driver (550.54.14 or 550) or its CUDA version (12.4)",
    )


def newest(versions: Iterable[str]) -> str:
    """The highest of some versions; empty if there is none."""
    return max(versions, key=numbers, default="")


def first_cuda_with(driver: str) -> str:
    """The oldest CUDA version that came with a driver at least this new; the inverse of ``shipped_with``."""
    for (major, minor), (branch, _) in CUDA_RELEASES.items():
        if at_least(str(branch), driver):
            return f"{major}.{minor}"
    major, minor = _NEWEST_CUDA
    return f"{major}.{minor + 1}"


def for_toolkit(cuda: str) -> str:
    """The oldest driver that runs the runtime and the machine code of a CUDA version."""
    version = numbers(cuda)
    if not version:
        return ""
    return _MAJOR_FLOORS.get(version[0]) or shipped_with(cuda)


def for_ptx(isa: str) -> str:
    """The oldest driver that compiles PTX of this ISA version."""
    return shipped_with(toolkit_of(isa))


def toolkit_of(isa: str) -> str:
    """The first CUDA version that wrote this PTX ISA version; empty for one older than the table."""
    wanted = numbers(isa)
    _, oldest_isa = CUDA_RELEASES[_OLDEST_CUDA]
    if len(wanted) < 2 or wanted < oldest_isa:
        return ""
    for (major, minor), (_, newest_isa) in CUDA_RELEASES.items():
        if newest_isa >= wanted:
            return f"{major}.{minor}"
    return f"{wanted[0] + _CUDA_MAJOR_MINUS_PTX_MAJOR}.{wanted[1]}"


def oldest_with_function(function: str) -> str:
    """Empty if every driver has it. A function that the table lacks is taken to be newer than the table."""
    cuda = _cuda_versions().get(function)
    return BEYOND_TABLE if cuda is None else shipped_with(cuda)


@functools.cache
def _cuda_versions() -> dict[str, str]:
    table = tomllib.loads(Path(__file__).with_name("driver_functions.toml").read_text(encoding="utf-8"))
    return {name: cuda for cuda, names in table.items() for name in names.split()}


def newest_function(imported: Iterable[str], defined_by_package: Collection[str]) -> str:
    """The imported function that needs the newest driver; empty if every driver has them all.

    A name that the table lacks is not the driver's if the package defines it itself.
    """
    of_the_driver = [name for name in imported if name in _cuda_versions() or name not in defined_by_package]
    demanding = sorted(filter(oldest_with_function, of_the_driver))
    return max(demanding, key=lambda name: numbers(oldest_with_function(name)), default="")
