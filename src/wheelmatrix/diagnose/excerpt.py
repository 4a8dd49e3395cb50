"""The lines around a match: what to show of them, and whether they report an error at all."""

import functools
import re
from typing import Literal

from wheelmatrix.diagnose import patterns, rules

Tone = Literal["plain", "warning", "probe", "quoted"]
"""An error; a warning or a line about a probe's file; a later line of a probe's output; no report at all."""

_REACH = 300
"""How far a line is followed to each side of the match."""
_LOOK_BACK = 2000
_LINES_BEFORE = 2
_LINES_AFTER = 4
_SEVERITY = re.compile(
    rb"(?P<mild>warn(?:ing)?(?:[:\]]| [ #(:\d])|\b(?:note|remark|info|debug|hint) ?:|: W |^W\d{4} "
    rb"|^ *(?:-- |checking ))"
    rb"|(?<!dl)error *(?:#\S{1,9})?:|fatal\b|CMake Error",
    re.IGNORECASE,
)
_CARET = re.compile(rb"\n[ \t~]*\^[ ~^]*(?:\n|$)")
_BREAK = re.compile(r"[\r\n]")


class Excerpt:
    """A match with its line, and the text before and after that."""

    __slots__ = ("_after", "_before", "_head", "_tail", "_words")

    def __init__(self, data: bytes, start: int, end: int) -> None:
        floor, ceiling = max(0, start - _REACH), min(len(data), end + _REACH)
        first = max(floor, data.rfind(b"\n", floor, start) + 1, data.rfind(b"\r", floor, start) + 1)
        last = data.find(b"\n", end, ceiling)
        last = ceiling if last < 0 else last
        self._before = data[max(0, first - _LOOK_BACK) : first]
        self._head = data[first:start]
        self._words = data[max(start, end - _LOOK_BACK) : end]
        self._tail = data[end:last]
        self._after = data[last : last + 2 * _REACH]

    @property
    def text(self) -> str:
        """The message on one line. One that ends in a colon goes on in the next paragraph."""
        message = (self._head + self._words + self._tail.partition(b"\r")[0]).strip()
        if message.endswith(b":"):
            message += b" " + self._continuation()
        return " ".join(message.decode(errors="replace").split())

    @property
    def rest(self) -> str:
        """What follows the match in its line, or the next line if nothing does."""
        return (self._tail.strip() or self._continuation()).decode(errors="replace")

    @property
    def context(self) -> tuple[str, ...]:
        """The message's lines as they stand, among their neighbours."""
        before = _lines(self._before.removesuffix(b"\n"))[-_LINES_BEFORE:] if self._before else []
        after = _lines(self._after.removeprefix(b"\n"))[:_LINES_AFTER]
        shown = "\n".join(_shorten(line) for line in before)
        shown += "\n" + "\n".join(_lines(self._head + self._words + self._tail))
        shown += "\n" + "\n".join(_shorten(line) for line in after)
        return tuple(shown.strip("\n").split("\n"))

    @property
    def is_continuation(self) -> bool:
        """Whether the line has no ``error:`` of its own, as when it was wrapped."""
        return not _SEVERITY.search(self._head + self._words)

    def tone(self, *, has_place: bool) -> Tone:
        """How the log means the match. ``has_place``: it names a source file, which then decides."""
        line = (self._head + self._words + self._tail).partition(b"\n")[0]
        if _sign("quoted").search(line) or (self.is_continuation and _CARET.match(self._after)):
            return "quoted"
        severities = list(_SEVERITY.finditer(self._head + self._words))
        if (severities and severities[-1]["mild"]) or self._in_cmake_warning() or _sign("probe").search(line):
            return "warning"
        return "probe" if not has_place and self._follows_probe() else "plain"

    def _continuation(self) -> bytes:
        first, *rest = self._after.lstrip(b"\n").split(b"\n")
        lines = [first]
        for line in rest:
            if _indent(line) <= _indent(self._head + self._words) or not line.strip():
                break
            lines.append(line)
        return b" ".join(lines)

    def _in_cmake_warning(self) -> bool:
        start = self._before.rfind(b"CMake Warning")
        if start < 0:
            return False
        header, *body = self._before[self._before.rfind(b"\n", 0, start) + 1 :].split(b"\n")
        body.append(self._head + self._words)
        return all(_indent(line) > _indent(header) for line in body if line.strip())

    def _follows_probe(self) -> bool:
        paragraph = self._before.rpartition(b"\n\n")[2]
        if not _sign("probe").search(paragraph):
            return False
        for line in reversed((paragraph + self._head + self._words).split(b"\n")):
            if _sign("probe").search(line):
                return True
            if _sign("work").search(line):
                break
        return False


@functools.cache
def _sign(name: str) -> patterns.Regex:
    return patterns.compiled("|".join(getattr(rules.signs(), name).splitlines()))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _lines(data: bytes) -> list[str]:
    return [line.rstrip() for line in _BREAK.split(data.decode(errors="replace"))]


def _shorten(line: str) -> str:
    return line if len(line) <= _REACH // 2 else line[: _REACH // 2] + " ..."
