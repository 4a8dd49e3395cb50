"""CUDA fatbins: a 16-byte header, then entries that each have a header and a payload.

NVIDIA does not document the layout. The integration tests hold this reading of it against cuobjdump.
"""

import functools
from collections.abc import Sequence
from struct import Struct
from typing import IO, NamedTuple

from wheelmatrix.binary import compression, device_code, limits
from wheelmatrix.binary.device_code import UNKNOWN, Container, Contents, Entry
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.vendors.code import Compression, Image

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
"""The magic number, version 1, and the header's size."""

# The magic, and the size of the entries that follow.
_HEADER = Struct("<8sQ")
# The fields of _EntryHeader.
_ENTRY_HEADER = Struct("<H2xIQI4xHHI8xQ8xQ")

# An entry's kind
_PTX = 1
_CUBIN = 2
_LTO_IR = 8

# An entry's flags
_DEBUG = 0x2
_ZLIB = 0x1000
_LZ4 = 0x2000
_OTHER_LZ4 = 0x4000
_ZSTD = 0x8000
_SCRAMBLED = 0x10000
_ARCH_SPECIFIC = 0x100000
_FAMILY_SPECIFIC = 0x200000

_ARCH_NUMBERS = range(10, 10_000)
_LONGEST_OPTIONS = 4096


class _EntryHeader(NamedTuple):
    kind: int
    size: int
    payload_size: int
    """Padded to a multiple of eight."""
    packed_size: int
    """Exact, and 0 if the payload is not compressed."""
    minor: int
    major: int
    """For PTX, the ISA version."""
    arch: int
    flags: int
    unpacked_size: int


class Fatbin(Container):
    """The fatbin with which ``data`` starts."""

    def __init__(self, data: Span, budget: limits.Budget) -> None:
        magic, size = data.unpack(_HEADER, 0, "a fatbin's header")
        if magic != MAGIC:
            raise DamagedError(f"no fatbin starts at byte {data.start}, where one should")
        self.span = data.part(0, _HEADER.size + size, "a fatbin")
        self._budget = budget
        self._headers: dict[Entry, _EntryHeader] = {}

        offset = _HEADER.size
        while offset < self.span.size:
            budget.spend(1, "images")
            header, entry = self._read_entry(offset)
            self._headers[entry] = header
            limits.check(len(self._headers), limits.IMAGES_PER_CONTAINER, "images in one fatbin")
            offset += entry.span.size
        self.entries = list(self._headers)

    def cheapest_first(self) -> list[Entry]:
        """Cubins come before PTX, since only they name the toolkit."""
        images = super().cheapest_first()
        return sorted(images, key=lambda entry: (self._is_ptx(entry), entry.span.size))

    def examine(self, entry: Entry) -> Contents:
        payload = self._payload(entry)
        if payload is None:
            return Contents()
        if self._is_ptx(entry):
            return device_code.examine_ptx(payload.read())
        return device_code.examine(payload)

    def kernel_names(self, entry: Entry) -> list[bytes]:
        payload = self._payload(entry)
        if payload is None:
            return []
        if self._is_ptx(entry):
            return device_code.kernel_names_in_ptx(payload.read())
        return device_code.kernel_names(payload)

    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        size = sum(entry.span.size for entry in kept)
        target.write(_HEADER.pack(MAGIC, size))
        for entry in kept:
            target.writelines(entry.span.chunks())
        return True

    def _read_entry(self, offset: int) -> tuple[_EntryHeader, Entry]:
        header = _EntryHeader._make(self.span.unpack(_ENTRY_HEADER, offset, "a fatbin entry"))
        if header.size < _ENTRY_HEADER.size or header.packed_size > header.payload_size:
            raise DamagedError("the sizes in a fatbin entry contradict each other")
        span = self.span.part(offset, header.size + header.payload_size, "a fatbin entry")

        if header.kind == _LTO_IR:
            lto_arch = f"compute_{header.arch}" if header.arch in _ARCH_NUMBERS else ""
            return header, Entry(span, unread="lto", lto_arch=lto_arch)
        if header.kind not in (_PTX, _CUBIN) or header.arch not in _ARCH_NUMBERS:
            return header, Entry(span, unread=UNKNOWN)
        image = _image(header.kind, header.arch, header.major, header.minor, header.flags)
        if image.compression:
            limits.check_unpacked(header.payload_size, header.unpacked_size)
        # The header of PTX ends with the options for the assembler.
        has_level_0 = header.kind == _PTX and b"-O0 " in span.peek(0, min(header.size, _LONGEST_OPTIONS))
        return header, Entry(span, image, is_unoptimised=bool(header.flags & _DEBUG) or has_level_0)

    def _is_ptx(self, entry: Entry) -> bool:
        return self._headers[entry].kind == _PTX

    def _payload(self, entry: Entry) -> Span | None:
        """An image, decompressed. None if it is too large to be worth it, or packed in an unknown way."""
        header = self._headers[entry]
        payload = entry.span.after(header.size)
        if max(payload.size, header.unpacked_size) > limits.EXAMINED:
            return None
        method = _compression(header.flags)
        if method == "zlib" or header.flags & (_SCRAMBLED | _OTHER_LZ4):
            return None
        if not method:
            return payload
        self._budget.spend(header.unpacked_size, "bytes to decompress")
        packed = payload.peek(0, header.packed_size)
        return Span.of_bytes(compression.unpack(packed, method, header.unpacked_size))


@functools.lru_cache(maxsize=1024)
def _image(kind: int, number: int, major: int, minor: int, flags: int) -> Image:
    """The image that an entry's header describes.

    It is cached, since a large library has tens of thousands of entries and a few dozen different images.
    """
    if flags & _ARCH_SPECIFIC:
        suffix = "a"
    elif flags & _FAMILY_SPECIFIC:
        suffix = "f"
    else:
        suffix = ""
    if kind == _PTX:
        return Image(f"compute_{number}{suffix}", isa=f"{major}.{minor}", compression=_compression(flags))
    return Image(f"sm_{number}{suffix}", compression=_compression(flags))


def _compression(flags: int) -> Compression:
    if flags & _ZSTD:
        return "zstd"
    if flags & (_LZ4 | _OTHER_LZ4):
        return "lz4"
    if flags & _ZLIB:
        return "zlib"
    return ""
