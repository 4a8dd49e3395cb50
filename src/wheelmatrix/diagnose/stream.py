"""A log of any size and encoding, as small blocks of UTF-8 without colours, timestamps and prefixes."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from wheelmatrix import text
from wheelmatrix.diagnose import patterns
from wheelmatrix.errors import InputError

_READ = 1 << 20
_BLOCK = 1 << 15
_MARGIN = 1 << 11
_NOT_TEXT = {
    b"\x1f\x8b": ("compressed with gzip", "run `zcat LOG | wheelmatrix diagnose -`"),
    b"\xfd7zXZ\0": ("compressed with xz", "run `xzcat LOG | wheelmatrix diagnose -`"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "run `zstdcat LOG | wheelmatrix diagnose -`"),
    b"PK\x03\x04": ("a zip archive", "unpack the log from it; for a wheel, use `wheelmatrix check`"),
    b"\x7fELF": ("a program or library", "give the output of the failed command"),
}
# Notebooks, pagers and web pages spell the escape character out.
_SPELT_ESCAPES = (b"^[[", b"\\x1b[", b"\\u001b[", "\u241b[".encode(), "\ufffd[".encode())
_COLOUR = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)|\(B)")
_COMMON_COLOURS = 8
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_MOMENT = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    rf"(?:\xef\xbb\xbf)?{_MOMENT}(?: \d\d[OE]\+?| std(?:out|err) [FP])?",
    rf"\[{_MOMENT}\]|\[{_CLOCK}\]|{_CLOCK}",
    r"#\d{1,4} \d{1,6}\.\d{1,3}|\d\.\d{3}|\d\d\.\d\d|\d{3,6}\.\d",  # BuildKit
    r"\[rank\d{1,5}\]:|\(\w{1,30} pid=\d{1,8}\)",
    r"E | {0,8}\xe2\x94\x82",  # pytest; the frames of uv and rich
)
_JOB_AND_STEP = re.compile(rb"\n[^\t\n]{1,120}\t[^\t\n]{1,120}\t(?=(?:\xef\xbb\xbf)?\d{4}-\d\d-\d\dT)")  # gh
_PREFIX = rf"\n(?:(?:{'|'.join(_PREFIXES)})(?: |(?m:$))){{1,3}}".encode()


class Block(NamedTuple):
    """``data[start:end]`` is the block itself. The rest is what stands before and after it in the log."""

    data: bytes
    start: int
    end: int
    line: int
    """The number of the line in which it starts."""
    offset: int
    """Where ``data`` starts in the cleaned log."""

    @property
    def is_last(self) -> bool:
        return self.end == len(self.data)


def blocks(log: BinaryIO) -> Iterator[Block]:
    """The log's blocks. They end with a line, unless the line is longer than a block."""
    data, start, line, offset = b"", 0, 1, 0
    for piece in _cleaned(_as_utf8(log)):
        data += piece
        while len(data) - start > _BLOCK + _MARGIN:
            end = data.rfind(b"\n", start + _BLOCK // 2, start + _BLOCK) + 1 or start + _BLOCK
            first = max(0, start - _MARGIN)
            yield Block(data[first : end + _MARGIN], start - first, end - first, line, offset + first)
            line += data.count(b"\n", start, end)
            start = end
        dropped = max(0, start - _MARGIN)
        data, start, offset = data[dropped:], start - dropped, offset + dropped
    yield Block(data, start, len(data), line, offset)


def _as_utf8(log: BinaryIO) -> Iterator[bytes]:
    piece = log.read(_READ)
    for magic, (what, fix) in _NOT_TEXT.items():
        if piece.startswith(magic):
            raise InputError(f"the log is not text: it is {what}", fix)
    encoding = text.encoding_of(piece)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    while piece:
        yield piece if encoding == "utf-8" else decoder.decode(piece).encode()
        piece = log.read(_READ)


def _cleaned(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Clean whole lines at a time, so that no code or prefix is cut in two."""
    rest, starts_line = b"", True
    for piece in pieces:
        data = rest + piece
        cut = data.rfind(b"\n") + 1 or data.rfind(b" ") + 1 or len(data)
        yield _clean(data[:cut], starts_line)
        rest, starts_line = data[cut:], data[cut - 1 : cut] == b"\n"
    yield _clean(rest, starts_line)


def _clean(data: bytes, starts_line: bool) -> bytes:
    for spelling in _SPELT_ESCAPES:
        if spelling[0] in data:
            data = data.replace(spelling, b"\x1b[")
    if b"\x1b" in data:
        data = _without_colours(data)
    if b"\r" in data:
        # A lone CR redraws a progress line. Where no line ends in LF, CR is what ends them.
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        data = data if b"\n" in data else data.replace(b"\r", b"\n")
    data = (b"\n" if starts_line else b" ") + data
    if b"\t2" in data:
        data = _JOB_AND_STEP.sub(b"\n", data)
    # RE2 finds far faster that there is no prefix, and `re` replaces far faster.
    if patterns.regex(_PREFIX).search(data):
        data = re.sub(_PREFIX, b"\n", data)
    return data[1:]


def _without_colours(data: bytes) -> bytes:
    """A log uses few codes many times, and ``replace`` removes those far faster than a pattern."""
    for _ in range(_COMMON_COLOURS):
        if not (code := _COLOUR.search(data)):
            return data
        data = data.replace(code[0], b"")
    return _COLOUR.sub(b"", data)
