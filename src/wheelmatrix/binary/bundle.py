"""HIP offload bundles: a table of ids and ranges, then code objects. ``CCOB`` wraps one, compressed."""

import hashlib
import itertools
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from struct import Struct
from typing import IO

from msgspec.structs import replace

from wheelmatrix.binary import compression, device_code, limits
from wheelmatrix.binary.device_code import UNKNOWN, Container, Contents, Entry
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.vendors import archs
from wheelmatrix.vendors.code import Compression, Image

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

# The magic, and the number of rows.
_HEADER = Struct("<24sQ")
# A code object's offset and size, and the length of the id that follows.
_ROW = Struct("<QQQ")
_LONGEST_ID = 256
_PAGE = 4096
# An id is like hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+. The target may hold dashes too.
_TARGET_IN_ID = re.compile(rb"-(gfx.*)")

# The compressed magic, the version, and the index of the method.
_PREFIX = Struct("<4sHH")
_METHODS: tuple[compression.Stream, ...] = ("zlib", "zstd")
# After the prefix, by version: the total size (version 1 has none), the plain size, and a hash.
_SIZES = {1: Struct("<I8s"), 2: Struct("<II8s"), 3: Struct("<QQ8s")}


class NewerFormatError(DamagedError):
    """A compressed bundle of a version or method that came after this reader."""


def read(data: Span, budget: limits.Budget) -> Container:
    """The bundle with which ``data`` starts."""
    if data.peek(0, len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
        return CompressedBundle(data, budget)
    return Bundle(data, budget)


class Bundle(Container):
    """A plain bundle. ``method`` is the compression of the bundle that wraps it, if one does."""

    def __init__(self, data: Span, budget: limits.Budget, method: Compression = "") -> None:
        magic, count = data.unpack(_HEADER, 0, "a HIP bundle's header")
        if magic != MAGIC:
            raise DamagedError(f"no HIP bundle starts at byte {data.start}, where one should")
        if count > limits.IMAGES_PER_CONTAINER:
            raise DamagedError(f"a HIP bundle claims to hold {count} entries")
        budget.spend(count, "images")

        ids: dict[Entry, bytes] = {}
        table_size = _HEADER.size
        for _ in range(count):
            offset, size, id_size = data.unpack(_ROW, table_size, "a HIP bundle's table")
            if not 0 < id_size <= _LONGEST_ID:
                raise DamagedError(f"an id in a HIP bundle claims to take {id_size} bytes")
            entry_id = data.part(table_size + _ROW.size, id_size, "an id in a HIP bundle").read()
            entry = _entry(data.part(offset, size, "a code object"), entry_id, method)
            ids[entry] = entry_id
            table_size += _ROW.size + id_size
        in_order = sorted(ids, key=lambda entry: (entry.span.start, entry.span.size))

        table = data.part(0, table_size, "a HIP bundle's table")
        code_objects = [entry.span for entry in in_order]
        occupied = [table, *(span for span in code_objects if span.size)]
        if any(first.end > second.start for first, second in itertools.pairwise(occupied)):
            raise DamagedError("the code objects of a HIP bundle overlap")
        # Nothing states a bundle's size: it ends where its last part does.
        end = max(span.end for span in (table, *code_objects))
        self.span = data.part(0, end - data.start, "a HIP bundle")

        self.entries = list(_with_versions(in_order, is_compressed=bool(method)))
        self._ids = {entry: ids[plain] for entry, plain in zip(self.entries, in_order, strict=True)}

    def examine(self, entry: Entry) -> Contents:
        return device_code.examine(entry.span)

    def kernel_names(self, entry: Entry) -> list[bytes]:
        return device_code.kernel_names(entry.span)

    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        table = bytearray(_HEADER.pack(MAGIC, len(kept)))
        end = _HEADER.size + sum(_ROW.size + len(self._ids[entry]) for entry in kept)
        paddings = []
        for entry in kept:
            # Each code object keeps the alignment that it had, up to a page.
            alignment = math.gcd(entry.span.start - self.span.start, _PAGE)
            padding = -end % alignment
            paddings.append(padding)
            table += _ROW.pack(end + padding, entry.span.size, len(self._ids[entry]))
            table += self._ids[entry]
            end += padding + entry.span.size
        if end > self.span.size:
            return False

        target.write(table)
        for padding, entry in zip(paddings, kept, strict=True):
            target.write(bytes(padding))
            target.writelines(entry.span.chunks())
        return True


class CompressedBundle(Container):
    """A header, then a whole plain bundle as one stream. Its entries lie in the decompressed bytes."""

    def __init__(self, data: Span, budget: limits.Budget) -> None:
        _, version, method = data.unpack(_PREFIX, 0, "a compressed bundle's header")
        if version not in _SIZES or method >= len(_METHODS):
            raise NewerFormatError(f"a compressed bundle has version {version} and method {method}")
        self._version: int = version
        self._method: compression.Stream = _METHODS[method]

        self._header_size = _PREFIX.size + _SIZES[version].size
        sizes = data.unpack(_SIZES[version], _PREFIX.size, "a compressed bundle's header")
        if version == 1:
            plain_size, _ = sizes
            packed_size = compression.stream_size(data.after(self._header_size), self._method, budget)
        else:
            total_size, plain_size, _ = sizes
            packed_size = total_size - self._header_size
        self._packed = data.part(self._header_size, packed_size, "a compressed bundle")
        limits.check_unpacked(packed_size, plain_size)

        self.span = data.part(0, self._header_size + packed_size, "a compressed bundle")
        plain = compression.unpacked(self._packed, self._method, plain_size, budget)
        self._plain = Bundle(plain, budget, self._method)
        self.entries = self._plain.entries

    def stored_size(self, entry: Entry) -> int:
        """The entry's estimated size in the compressed stream, in proportion to its plain size."""
        return entry.span.size * self.span.size // self._plain.span.size

    def examine(self, entry: Entry) -> Contents:
        if entry.span.end > limits.EXAMINED:
            return Contents()
        # An ELF file is read back to front, and each step back would start the stream again.
        return device_code.examine(Span.of_bytes(entry.span.read()))

    def kernel_names(self, entry: Entry) -> list[bytes]:
        if entry.span.end > limits.EXAMINED:
            return []
        return device_code.kernel_names(Span.of_bytes(entry.span.read()))

    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        with tempfile.TemporaryFile() as plain_file, tempfile.TemporaryFile() as packed_file:
            if not self._plain.write(kept, plain_file):
                return False
            plain = Span.of_file(plain_file)
            if not compression.pack(plain, self._method, packed_file, room=self._packed.size):
                return False
            packed = Span.of_file(packed_file)
            target.write(self._header(plain, packed))
            target.writelines(packed.chunks())
        return True

    def _header(self, plain: Span, packed: Span) -> bytes:
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in plain.chunks():
            digest.update(chunk)

        prefix = self.span.peek(0, _PREFIX.size)
        # The layout keeps the first eight bytes of the digest.
        layout = _SIZES[self._version]
        if self._version == 1:
            return prefix + layout.pack(plain.size, digest.digest())
        return prefix + layout.pack(self._header_size + packed.size, plain.size, digest.digest())


def _with_versions(entries: Sequence[Entry], *, is_compressed: bool) -> Iterator[Entry]:
    """The entries, with each image's code object version.

    In a compressed bundle the first stands for all, which one compiler run made. To reach the others would
    take decompressing everything.
    """
    version = None
    for entry in entries:
        if entry.image is None:
            yield entry
            continue
        if version is None or not is_compressed:
            version = device_code.code_object_version(entry.span)
        yield entry._replace(image=replace(entry.image, code_object=version))


def _entry(span: Span, entry_id: bytes, method: Compression) -> Entry:
    if entry_id.startswith(b"host-") or not span.size:
        return Entry(span)
    target = _TARGET_IN_ID.search(entry_id)
    try:
        arch = archs.parse(target[1].decode() if target else "")
    except ValueError:
        return Entry(span, unread="spirv" if b"spirv" in entry_id else UNKNOWN)
    return Entry(span, Image(str(arch), compression=method))
