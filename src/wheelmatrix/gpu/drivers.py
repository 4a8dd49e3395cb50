"""NVIDIA driver versions: their spellings, and the oldest one that a toolkit or a PTX version needs."""

from collections.abc import Iterable

from wheelmatrix import machine_facts
from wheelmatrix.errors import InputError
from wheelmatrix.machine_facts import CUDA_RELEASES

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
