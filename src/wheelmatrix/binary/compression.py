"""The codecs of GPU code and of wheels. Nothing here decompresses more than it was asked for."""

import io
import zlib
from collections.abc import Iterator
from typing import IO, Literal

import lz4.block
import zstandard
from isal import igzip_lib

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import CHUNK, DamagedError, Span

Stream = Literal["zstd", "zlib"]

_LONGEST_ZSTD_HEADER = 18
_ZSTD_BLOCK_HEADER = 3
_ZSTD_CHECKSUM = 4
_ZSTD_RLE_BLOCK = 1
_ZSTD_UNKNOWN_SIZE = -1
# The code objects of a bundle resemble each other from afar, hence the window of 128 MiB.
_ZSTD_WINDOW_LOG = 27
# The levels to try, until the result fits.
_LEVELS: dict[Stream, tuple[int, ...]] = {"zstd": (9, 19), "zlib": (zlib.Z_BEST_COMPRESSION,)}


def unpack(data: bytes, method: Literal["lz4", "zstd"], size: int) -> bytes:
    """Decompress one small piece, which must come to exactly ``size`` bytes."""
    try:
        if method == "lz4":
            plain: bytes = lz4.block.decompress(data, uncompressed_size=size)
        else:
            plain = _zstd_decompressor().stream_reader(data).read(size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise _undecodable(method, error) from None
    if len(plain) != size:
        raise DamagedError(f"{method} data does not decompress to its declared {size} bytes")
    return plain


def unpacked(packed: Span, method: Stream, size: int, budget: limits.Budget) -> Span:
    """Return a span of a stream's contents, decompressed on demand. Reading backwards starts again."""
    cursor = _Cursor(packed, method, size, budget)
    return Span(cursor.fetch, 0, size)


def inflate(packed: Span, *, raw: bool, step: int = CHUNK) -> Iterator[bytes]:
    """The contents of a bare deflate stream, or of a zlib one, in pieces of at most ``step`` bytes."""
    inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE if raw else igzip_lib.DECOMP_ZLIB)
    offset = 0
    while not inflater.eof:
        needed_input = inflater.needs_input
        data = packed.peek(offset, step) if needed_input else b""
        offset += len(data)
        try:
            piece = inflater.decompress(data, step)
        except igzip_lib.IsalError as error:  # type: ignore[misc]  # the stub is wrong
            raise _undecodable("deflate", error) from None

        # The inflater may ask for input while it still holds output, so the end of the input is no fault.
        made_progress = piece or data or inflater.eof
        if needed_input and not made_progress:
            raise DamagedError("deflate data is cut short")
        yield piece


def stream_size(data: Span, method: Stream, budget: limits.Budget) -> int:
    """The length of the stream with which ``data`` starts."""
    try:
        if method == "zstd":
            return _zstd_frame_size(data, budget)
        return _zlib_stream_size(data, budget)
    except (zstandard.ZstdError, zlib.error) as error:
        raise _undecodable(method, error) from None


def pack(plain: Span, method: Stream, target: IO[bytes], room: int) -> bool:
    """Compress into ``target``, trying harder if it takes more than ``room``. Returns whether it fits."""
    for level in _LEVELS[method]:
        target.seek(0)
        target.truncate()
        compressor = _zstd_compressor(level, plain.size) if method == "zstd" else zlib.compressobj(level)
        for chunk in plain.chunks():
            target.write(compressor.compress(chunk))
        target.write(compressor.flush())
        if target.tell() <= room:
            return True
    return False


class _Cursor:
    """Holds one decompressed piece of a stream, and knows where that piece starts."""

    _pieces: Iterator[bytes]
    _piece: bytes
    _piece_start: int

    def __init__(self, packed: Span, method: Stream, size: int, budget: limits.Budget) -> None:
        self._packed = packed
        self._method = method
        self._size = size
        self._budget = budget
        self._rewind()

    def fetch(self, offset: int, size: int) -> bytes:
        if offset < self._piece_start:
            self._rewind()
        result = io.BytesIO()
        while True:
            first = offset + result.tell() - self._piece_start
            still_wanted = size - result.tell()
            result.write(self._piece[first : first + still_wanted])
            if result.tell() == size or not self._advance():
                return result.getvalue()

    def _advance(self) -> bool:
        """Decompress the next piece. Returns False at the end of the stream."""
        piece = next(self._pieces, None)
        if piece is None:
            return False
        self._budget.spend(len(piece), "bytes to decompress")
        self._piece_start += len(self._piece)
        self._piece = piece
        return True

    def _rewind(self) -> None:
        self._piece = b""
        self._piece_start = 0
        if self._method == "zstd":
            self._pieces = _zstd_pieces(self._packed, self._size)
        else:
            self._pieces = inflate(self._packed, raw=False)


class _SpanReader:
    """A span as the file that zstandard reads from."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._offset = 0

    def read(self, size: int) -> bytes:
        data = self._span.peek(self._offset, size)
        self._offset += len(data)
        return data


def _zstd_decompressor() -> zstandard.ZstdDecompressor:
    # clang makes the window as large as the whole bundle.
    return zstandard.ZstdDecompressor(max_window_size=limits.UNPACKED)


def _zstd_compressor(level: int, size: int) -> "zstandard.ZstdCompressionObj":
    settings = zstandard.ZstdCompressionParameters(
        compression_level=level, window_log=_ZSTD_WINDOW_LOG, enable_ldm=True, write_content_size=True
    )
    return zstandard.ZstdCompressor(compression_params=settings).compressobj(size)


def _zstd_pieces(packed: Span, size: int) -> Iterator[bytes]:
    try:
        declared = zstandard.frame_content_size(packed.peek(0, _LONGEST_ZSTD_HEADER))
        if declared not in (_ZSTD_UNKNOWN_SIZE, size):
            raise DamagedError(f"a zstd frame contradicts the declared {size} bytes")
        yield from _zstd_decompressor().read_to_iter(_SpanReader(packed))  # type: ignore[arg-type]
    except zstandard.ZstdError as error:
        raise _undecodable("zstd", error) from None


def _zstd_frame_size(data: Span, budget: limits.Budget) -> int:
    """Step over the blocks of a zstd frame (RFC 8878), without decoding them."""
    head = data.peek(0, _LONGEST_ZSTD_HEADER)
    has_checksum = zstandard.get_frame_parameters(head).has_checksum
    offset = zstandard.frame_header_size(head)
    is_last = False
    while not is_last:
        budget.spend(zstandard.BLOCKSIZE_MAX, "bytes to decompress")
        header = int.from_bytes(data.part(offset, _ZSTD_BLOCK_HEADER, "a zstd block").read(), "little")
        is_last = bool(header & 1)
        block_type = (header >> 1) & 3
        # A run-length block stores one byte, and its size says how often that repeats.
        stored = 1 if block_type == _ZSTD_RLE_BLOCK else header >> 3
        offset += _ZSTD_BLOCK_HEADER + stored
    if has_checksum:
        offset += _ZSTD_CHECKSUM
    return offset


def _zlib_stream_size(data: Span, budget: limits.Budget) -> int:
    inflater = zlib.decompressobj()
    offset = 0
    while not inflater.eof:
        # Small steps, as each may inflate a thousandfold.
        piece = data.peek(offset, 4096)
        if not piece:
            raise DamagedError("zlib data is cut short")
        budget.spend(len(inflater.decompress(piece)), "bytes to decompress")
        offset += len(piece)
    return offset - len(inflater.unused_data)


def _undecodable(method: str, error: Exception) -> DamagedError:
    return DamagedError(f"{method} data does not decompress ({error})")
