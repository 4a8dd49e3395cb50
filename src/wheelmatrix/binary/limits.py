"""How much a wheel or library may hold. docs/limits.md states the same numbers."""

import threading
from collections import Counter
from typing import Literal

from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError

MIB = 1 << 20
GIB = 1 << 30

# A wheel or a static archive
MEMBERS = 200_000
MEMBER_NAME = 4096
ZIP_DIRECTORY = 32 * MIB
METADATA = 16 * MIB
TAGS = 1000

# All members, inflated: a multiple of the wheel's size, between a lower and an upper bound
INFLATE_RATIO = 250
ALWAYS_INFLATED = 2 * GIB
INFLATED = 64 * GIB

# One ELF file, and all those of a wheel
SECTIONS = 250_000
SECTIONS_IN_ALL = 5_000_000
DYNAMIC_ENTRIES = 10_000
DYNAMIC_TEXT = MIB
SYMBOL_NAMES = 256 * MIB
SYMBOLS_IN_ALL = 10_000_000
DYNAMIC_TEXT_IN_ALL = 32 * MIB

# GPU code
CONTAINERS = 500_000
IMAGES = 1_000_000
IMAGES_PER_CONTAINER = 1024
SHAPES = 2000

# One image or bundle, decompressed: a multiple of its stored size, between a lower and an upper bound
UNPACK_RATIO = 1000
ALWAYS_UNPACKED = 256 * MIB
UNPACKED = 2 * GIB

# All the GPU code that is decompressed: a multiple of the file's size, with a lower bound
UNPACK_RATIO_IN_ALL = 200
ALWAYS_UNPACKED_IN_ALL = 4 * GIB

EXAMINED = 32 * MIB
"""An image larger than this is taken to hold kernels, without a look inside."""

Work = Literal[
    "ELF sections", "dynamic symbols", "bytes of dynamic names", "containers", "images", "bytes to decompress"
]


class LimitError(InputError):
    """The input is far larger than any real one."""


def check(amount: int, limit: int, what: str) -> None:
    """Refuse a count that is over its limit."""
    if amount > limit:
        raise _exceeded(f"it has more than {limit:,} {what}")


def check_size(size: int, limit: int, what: str) -> None:
    """Refuse a number of bytes that is over its limit."""
    if size > limit:
        raise _exceeded(f"{what} takes {text.size(size)}, and the limit is {text.size(limit)}")


def check_inflated(stored: int, inflated: int) -> None:
    """Refuse a zip bomb by the sizes that it declares."""
    limit = min(INFLATED, max(ALWAYS_INFLATED, INFLATE_RATIO * stored))
    check_size(inflated, limit, "once inflated, it")


def check_unpacked(stored: int, unpacked: int) -> None:
    """Refuse a compressed image or bundle by the sizes that it declares."""
    limit = min(UNPACKED, max(ALWAYS_UNPACKED, UNPACK_RATIO * stored))
    check_size(unpacked, limit, "once decompressed, a piece of GPU code")


class Budget:
    """The work that one pass over an input of ``size`` bytes may take, in all its threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._limits = {
            "ELF sections": SECTIONS_IN_ALL,
            "dynamic symbols": SYMBOLS_IN_ALL,
            "bytes of dynamic names": DYNAMIC_TEXT_IN_ALL,
            "containers": CONTAINERS,
            "images": IMAGES,
            "bytes to decompress": max(ALWAYS_UNPACKED_IN_ALL, UNPACK_RATIO_IN_ALL * size),
        }
        self._spent: Counter[str] = Counter()
        self._lock = threading.Lock()

    def spend(self, amount: int, what: Work) -> None:
        """Count some work, and refuse the input if that is too much."""
        with self._lock:
            self._spent[what] += amount
            spent = self._spent[what]
        check(spent, self._limits[what], what)


def _exceeded(cause: str) -> LimitError:
    return LimitError(
        cause, "real files stay far below this limit; get the file again, from a source you trust"
    )
