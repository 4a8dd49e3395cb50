"""The codecs of GPU code. Nothing here decompresses more than it was asked for."""

import io
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Literal

import lz4.block
import zstandard
from isal import igzip_lib

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import CHUNK, DamagedError, Span

Stream = Literal["zstd", "zlib"]

_LONGEST_ZSTD_HEADER = 18
_WINDOW_LOG = 27
_ZSTD_LEVELS = (9, 19)


def unpack(data: bytes, method: Literal["lz4", "zstd"], size: int) -> bytes:
    """One small piece, which must decompress to exactly ``size`` bytes."""
    try:
        if method == "lz4":
            plain: bytes = lz4.block.decompress(data, uncompressed_size=size)
        else:
            plain = _zstd().stream_reader(data).read(size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise _undecodable(method, error) from None
    if len(plain) != size:
        raise DamagedError(f"{method} data does not decompress to its declared {size} bytes")
    return plain


def unpacked(packed: Span, method: Stream, size: int, budget: limits.Budget) -> Span:
    """A stream's contents, decompressed as far as they are read. Reading backwards starts again."""
    return Span(_Cursor(packed, method, size, budget).fetch, 0, size)


def inflate(packed: Span, *, raw: bool, step: int = CHUNK) -> Iterator[bytes]:
    """The contents of a bare deflate stream, or of a zlib one, in pieces of at most ``step`` bytes."""
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE if raw else igzip_lib.DECOMP_ZLIB)
    offset = 0
    while not inflater.eof:
        hungry = inflater.needs_input
        data = packed.peek(offset, step) if hungry else b""
        offset += len(data)
        try:
            piece = inflater.decompress(data, step)
        except igzip_lib.IsalError as error:  # type: ignore[misc]  # the stub is wrong
            raise _undecodable("deflate", error) from None
        if hungry and not (piece or data or inflater.eof):
            raise DamagedError("deflate data is cut short")
        yield piece


def stream_size(data: Span, method: Stream, budget: limits.Budget) -> int:
    """The length of the stream with which ``data`` starts."""
    try:
        return _frame_size(data, budget) if method == "zstd" else _zlib_size(data, budget)
    except (zstandard.ZstdError, zlib.error) as error:
        raise _undecodable(method, error) from None


def pack(plain: Span, method: Stream, target: IO[bytes], room: int) -> bool:
    """Compress into ``target``, trying harder if it takes more than ``room``. Whether it fits."""
    for level in _ZSTD_LEVELS if method == "zstd" else (zlib.Z_BEST_COMPRESSION,):
        target.seek(0)
        target.truncate()
        target.writelines(_compress(plain, method, level))
        if target.tell() <= room:
            return True
    return False


def _compress(plain: Span, method: Stream, level: int) -> Iterable[bytes]:
    # The code objects of a bundle resemble each other from afar, hence the long window.
    settings = zstandard.ZstdCompressionParameters(
        compression_level=level, window_log=_WINDOW_LOG, enable_ldm=True, write_content_size=True
    )
    packer = (
        zstandard.ZstdCompressor(compression_params=settings).compressobj(plain.size)
        if method == "zstd"
        else zlib.compressobj(level)
    )
    yield from map(packer.compress, plain.chunks())
    yield packer.flush()


class _Cursor:
    """Holds one decompressed piece of a stream, and where that piece starts."""

    _piece: bytes
    _start: int

    def __init__(self, packed: Span, method: Stream, size: int, budget: limits.Budget) -> None:
        self._packed = packed
        self._size = size
        self._method = method
        self._budget = budget
        self._restart()

    def fetch(self, offset: int, size: int) -> bytes:
        if offset < self._start:
            self._restart()
        found = io.BytesIO()
        while True:
            first = offset + found.tell() - self._start
            found.write(self._piece[first : first + size - found.tell()])
            if found.tell() == size or (piece := next(self._pieces, None)) is None:
                return found.getvalue()
            self._budget.spend(len(piece), "bytes to decompress")
            self._start += len(self._piece)
            self._piece = piece

    def _restart(self) -> None:
        zstd = self._method == "zstd"
        self._pieces = _zstd_pieces(self._packed, self._size) if zstd else inflate(self._packed, raw=False)
        self._piece = b""
        self._start = 0


class _Reader:
    """A span as the file that zstandard reads from."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._offset = 0

    def read(self, size: int) -> bytes:
        data = self._span.peek(self._offset, size)
        self._offset += len(data)
        return data


def _zstd() -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(max_window_size=limits.UNPACKED)


def _zstd_pieces(packed: Span, size: int) -> Iterator[bytes]:
    try:
        if zstandard.frame_content_size(packed.peek(0, _LONGEST_ZSTD_HEADER)) not in (-1, size):
            raise DamagedError(f"a zstd frame contradicts the declared {size} bytes")
        yield from _zstd().read_to_iter(_Reader(packed))  # type: ignore[arg-type]
    except zstandard.ZstdError as error:
        raise _undecodable("zstd", error) from None


def _frame_size(data: Span, budget: limits.Budget) -> int:
    """Steps over the blocks of a zstd frame (RFC 8878), without decoding them."""
    head = data.peek(0, _LONGEST_ZSTD_HEADER)
    checksum = 4 * zstandard.get_frame_parameters(head).has_checksum
    offset, last = zstandard.frame_header_size(head), 0
    while not last:
        budget.spend(zstandard.BLOCKSIZE_MAX, "bytes to decompress")
        block = int.from_bytes(data.part(offset, 3, "a zstd block").read(), "little")
        last, run_of_one_byte, size = block & 1, block & 6 == 2, block >> 3
        offset += 3 + (1 if run_of_one_byte else size)
    return offset + checksum


def _zlib_size(data: Span, budget: limits.Budget) -> int:
    inflater, offset = zlib.decompressobj(), 0
    while not inflater.eof:
        if not (piece := data.peek(offset, 4096)):
            raise DamagedError("zlib data is cut short")
        budget.spend(len(inflater.decompress(piece)), "bytes to decompress")
        offset += len(piece)
    return offset - len(inflater.unused_data)


def _undecodable(method: str, error: Exception) -> DamagedError:
    return DamagedError(f"{method} data does not decompress ({error})")
