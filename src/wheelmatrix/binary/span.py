"""A range of bytes that is read on demand, and never beyond its bounds.

Libraries reach gigabytes, so they are neither read whole nor mapped: mapped pages count as memory.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from struct import Struct
from typing import IO, Any, Self

from wheelmatrix.util.errors import InputError

CHUNK = 1 << 20


class DamagedError(InputError):
    """The bytes contradict their format."""

    def __init__(self, cause: str, fix: str = "the file is damaged; download or build it again") -> None:
        super().__init__(cause, fix)


@contextlib.contextmanager
def located(name: str) -> Iterator[None]:
    """Put a file's name in front of the errors about its contents."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error.cause}", error.fix) from None


@dataclass(slots=True, eq=False)
class Span:
    """``size`` bytes from ``start`` of whatever ``fetch(offset, size)`` reads.

    The offsets that its methods take and return count from ``start``.
    """

    fetch: Callable[[int, int], bytes]
    start: int
    size: int

    @classmethod
    def of_bytes(cls, data: bytes) -> Self:
        def fetch(offset: int, size: int) -> bytes:
            return data[offset : offset + size]

        return cls(fetch, 0, len(data))

    @classmethod
    def of_file(cls, file: IO[bytes]) -> Self:
        """All of a file on disk, as written so far. Threads may share it."""
        file.flush()
        descriptor = file.fileno()

        def fetch(offset: int, size: int) -> bytes:
            return os.pread(descriptor, size, offset)

        return cls(fetch, 0, os.fstat(descriptor).st_size)

    @property
    def end(self) -> int:
        return self.start + self.size

    def part(self, offset: int, size: int, what: str) -> "Span":
        """The range that a header declares. ``what`` names it in the error, should it not fit."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedError(f"{what} does not fit: {size} bytes at {offset}, in {self.size} bytes")
        return Span(self.fetch, self.start + offset, size)

    def after(self, offset: int) -> "Span":
        """Everything from this offset on."""
        return self.part(offset, max(0, self.size - offset), "a range")

    def peek(self, offset: int, size: int) -> bytes:
        """Up to ``size`` bytes; fewer at the end."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        data = self.fetch(self.start + offset, size)
        if len(data) != size:
            raise DamagedError("the data ends before its declared size")
        return data

    def read(self) -> bytes:
        return self.peek(0, self.size)

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[Any, ...]:
        """The fields of a record. ``what`` names it in the error, should it be cut short."""
        data = self.peek(offset, layout.size)
        if len(data) < layout.size:
            raise DamagedError(f"{what} is cut short")
        return layout.unpack(data)

    def records(self, layout: Struct) -> Iterator[tuple[Any, ...]]:
        """The fields of each whole record of a table."""
        step = CHUNK - CHUNK % layout.size
        end = self.size - self.size % layout.size
        for offset in range(0, end, step):
            yield from layout.iter_unpack(self.peek(offset, min(step, end - offset)))

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            yield self.peek(offset, CHUNK)

    def equals(self, other: "Span") -> bool:
        if self.size != other.size:
            return False
        return all(ours == theirs for ours, theirs in zip(self.chunks(), other.chunks(), strict=True))

    def skip_zeros(self, offset: int) -> int:
        """The first offset from this one that holds no zero byte, or else the size."""
        # Mostly there are no zeros at all, and in a sliced library there can be megabytes.
        step = 64
        while data := self.peek(offset, step):
            if data != bytes(len(data)):
                zeros = len(data) - len(data.lstrip(b"\0"))
                return offset + zeros
            offset += len(data)
            step = min(8 * step, CHUNK)
        return self.size

    def search(self, needles: Sequence[bytes]) -> Iterator[int]:
        """The offsets at which any of these start, in order."""
        # A needle may start in one chunk and end in the next.
        overlap = max(len(needle) for needle in needles) - 1
        for base in range(0, self.size, CHUNK):
            data = self.peek(base, CHUNK + overlap)
            hits = []
            for needle in needles:
                hit = data.find(needle)
                while 0 <= hit < CHUNK:
                    hits.append(base + hit)
                    hit = data.find(needle, hit + 1)
            yield from sorted(hits)
