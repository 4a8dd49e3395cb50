"""Reads a log of any size as small blocks of UTF-8, without colours, timestamps and line prefixes.

Blocks stay bytes because RE2 searches bytes without a copy, and logs may hold broken UTF-8.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from wheelmatrix.advice import rules
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError

_READ_SIZE = 1 << 20
_BLOCK_SIZE = 1 << 15
# Each block comes with this much of its neighbours, so that a message may cross the border between two.
_MARGIN = 1 << 11

# By a file's first bytes: what it is, and what to do in its place.
_NOT_TEXT = {
    b"\x1f\x8b": ("compressed with gzip", "run `zcat LOG | wheelmatrix diagnose -`"),
    b"\xfd7zXZ\0": ("compressed with xz", "run `xzcat LOG | wheelmatrix diagnose -`"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "run `zstdcat LOG | wheelmatrix diagnose -`"),
    b"PK\x03\x04": ("a zip archive", "unpack the log from it; for a wheel, use `wheelmatrix check`"),
    b"\x7fELF": ("a program or library", "give the output of the failed command"),
}

# Notebooks, pagers and web pages spell out the escape character that starts a colour code.
_SPELT_ESCAPES = (
    b"^[[",
    b"\\x1b[",
    b"\\u001b[",
    "\N{SYMBOL FOR ESCAPE}[".encode(),
    "\N{REPLACEMENT CHARACTER}[".encode(),
)

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIMESTAMP = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    rf"(?:\xef\xbb\xbf)?{_TIMESTAMP}(?: \d\d[OE]\+?| std(?:out|err) [FP])?",  # GitHub, GitLab, Kubernetes
    rf"\[{_TIMESTAMP}\]|\[{_CLOCK}\]|{_CLOCK}",  # Jenkins
    r"#\d{1,4} \d{1,6}\.\d{1,3}|\d\.\d{3}|\d\d\.\d\d|\d{3,6}\.\d",  # BuildKit
    r"\[rank\d{1,5}\]:|\(\w{1,30} pid=\d{1,8}\)",  # torchrun and Ray
    r"E ",  # pytest
    r" {0,8}\xe2\x94\x82",  # the frames that uv and rich draw
)
_ANY_PREFIX = "|".join(_PREFIXES)
# Prefixes pile up, as when BuildKit runs under Jenkins.
_LINE_PREFIX = rf"\n(?:(?:{_ANY_PREFIX})(?: |(?m:$))){{1,3}}".encode()
# `gh run view --log` puts the job's and the step's name before each timestamp.
_JOB_AND_STEP = re.compile(rb"\n[^\t\n]{1,120}\t[^\t\n]{1,120}\t(?=(?:\xef\xbb\xbf)?\d{4}-\d\d-\d\dT)")


class Block(NamedTuple):
    """A part of the cleaned log. ``data[start:end]`` is the block itself, and the rest is its margins."""

    data: bytes
    start: int
    end: int
    line: int
    """The number of the line in which the block starts."""
    offset: int
    """Where ``data`` starts in the cleaned log."""

    @property
    def is_last(self) -> bool:
        return self.end == len(self.data)


def read(log: BinaryIO) -> Iterator[Block]:
    """Yield the log's blocks. Each ends with a whole line, unless that line is longer than a block."""
    buffer = b""
    buffer_offset = 0
    start = 0
    line = 1
    for piece in _cleaned(_utf8_pieces(log)):
        buffer += piece
        while len(buffer) - start > _BLOCK_SIZE + _MARGIN:
            end = _end_of_block(buffer, start)
            margin_start = max(0, start - _MARGIN)
            yield Block(
                data=buffer[margin_start : end + _MARGIN],
                start=start - margin_start,
                end=end - margin_start,
                line=line,
                offset=buffer_offset + margin_start,
            )
            line += buffer.count(b"\n", start, end)
            start = end

        # Of what has been handed out, only the next block's margin is needed again.
        finished = max(0, start - _MARGIN)
        buffer = buffer[finished:]
        buffer_offset += finished
        start -= finished
    yield Block(data=buffer, start=start, end=len(buffer), line=line, offset=buffer_offset)


def _end_of_block(buffer: bytes, start: int) -> int:
    limit = start + _BLOCK_SIZE
    last_newline = buffer.rfind(b"\n", start + _BLOCK_SIZE // 2, limit)
    if last_newline < 0:
        return limit
    return last_newline + 1


def _utf8_pieces(log: BinaryIO) -> Iterator[bytes]:
    """Yield the log as UTF-8. PowerShell, for one, redirects output as UTF-16."""
    piece = log.read(_READ_SIZE)
    _refuse_unless_text(piece)
    encoding = json.detect_encoding(piece)
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    while piece:
        if encoding != "utf-8":
            piece = decoder.decode(piece).encode()
        yield piece
        piece = log.read(_READ_SIZE)


def _refuse_unless_text(head: bytes) -> None:
    """Raise for a file in which no message could be found, so that it is not called a good log."""
    for magic, (description, fix) in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"the log is not text: it is {description}", fix)


def _cleaned(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Clean whole lines at a time, so that no colour code or prefix is cut in two."""
    left_over = b""
    starts_line = True
    for piece in pieces:
        data = left_over + piece
        cut = _safe_cut(data)
        complete = data[:cut]
        yield _clean(complete, starts_line)
        left_over = data[cut:]
        starts_line = complete.endswith(b"\n")
    yield _clean(left_over, starts_line)


def _safe_cut(data: bytes) -> int:
    """Return the end of the last whole line, or else of the last whole word."""
    for separator in (b"\n", b" "):
        position = data.rfind(separator)
        if position >= 0:
            return position + 1
    return len(data)


def _clean(data: bytes, starts_line: bool) -> bytes:
    data = _without_terminal_codes(data)
    data = _with_unix_newlines(data)
    # Text that was copied from a web page has these for runs of spaces.
    data = data.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    return _without_prefixes(data, starts_line)


def _without_terminal_codes(data: bytes) -> bytes:
    for spelling in _SPELT_ESCAPES:
        # Looking for one byte is far faster than a replacement that finds nothing.
        if spelling[0] in data:
            data = data.replace(spelling, b"\x1b[")
    return text.strip_terminal_codes(data)


def _with_unix_newlines(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
    if b"\n" in data:
        # A CR that is left redraws a progress bar, and starts no new line.
        return data
    return data.replace(b"\r", b"\n")


def _without_prefixes(data: bytes, starts_line: bool) -> bytes:
    # The patterns start with a newline, so the first line is lent one.
    lent = b"\n" if starts_line else b" "
    data = lent + data
    if b"\t2" in data:
        data = _JOB_AND_STEP.sub(b"\n", data)
    # RE2 is far faster at finding that there is no prefix, and `re` at replacing those that there are.
    if rules.compile_plain(_LINE_PREFIX).search(data):
        data = re.sub(_LINE_PREFIX, b"\n", data)
    return data.removeprefix(lent)
