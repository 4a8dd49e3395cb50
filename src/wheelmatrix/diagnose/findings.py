"""From a log to its findings: the root cause first, and repeats folded."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from wheelmatrix import text
from wheelmatrix.diagnose import advice
from wheelmatrix.diagnose.rules import SOURCE_ERROR, UNKNOWN
from wheelmatrix.diagnose.scan import TOOLKIT_ROLES, Hit, scan
from wheelmatrix.gpu import archs
from wheelmatrix.gpu.toolkit import Toolkit

_GENERAL = (SOURCE_ERROR, UNKNOWN)
_MOST_SOURCE_ERRORS = 50
_WRAPPED_LINES = 2
_SAME_LINE = 300
_SYSTEM_HEADER = re.compile(r"/usr/include/|/include/c\+\+/|/lib/gcc/|/include/crt/")
_TEMPLATE_ARGUMENTS = re.compile(r"<.*>|\[with .*| \{aka [^}]*\}")


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One cause, however often the log repeats it."""

    kind: str
    line: int
    """Where it first appears, counted from 1."""
    cause: str
    fix: str
    text: str = ""
    """The message itself."""
    context: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    """Those that the messages name."""
    count: int = 1
    """How often it appears; a floor in a log with many thousands of errors."""


def diagnose(source: Path | BinaryIO, toolkit: Toolkit | None = None) -> list[Finding]:
    """The findings in a log. Without ``toolkit``, the log's own word on it is used."""
    if isinstance(source, Path):
        with source.open("rb") as log:
            return diagnose(log, toolkit)
    hits = scan(source)
    named = _archs_named(hits)
    mentions = [hit for hit in hits if hit.role in TOOLKIT_ROLES]
    groups = _rank(_fold(_reportable(_without_fallout(_unpardoned(hits)))))
    return [_describe(group, named, toolkit or advice.toolkit_at(group[0], mentions)) for group in groups]


def _unpardoned(hits: Sequence[Hit]) -> list[Hit]:
    """The messages and their aftermath, without the vague ones from a step that went on to succeed."""
    kept: list[Hit] = []
    pending: list[Hit] = []
    for hit in hits:
        if hit.role == "message":
            pending.append(hit)
        elif hit.role == "aftermath" and hit.tone == "plain":
            kept += [*pending, hit]
            pending = []
        elif hit.role == "success":
            kept += [each for each in pending if not _is_vague(each)]
            pending = []
    return kept + pending


def _is_vague(hit: Hit) -> bool:
    return hit.kind in _GENERAL or hit.tone != "plain" or hit.pattern.rule.probed


def _without_fallout(hits: Sequence[Hit]) -> list[Hit]:
    """One hit for each message, and no source errors where an exact kind has already broken the compile."""
    kept = _one_per_message(hits)
    exact = {hit.line for hit in kept if hit.kind not in _GENERAL}
    broken = {hit.groups["place"] for hit in hits if hit.line in exact and "place" in hit.groups}
    headers_broken = any(hit.kind == "host-compiler-unsupported" and hit.tone == "plain" for hit in kept)

    def is_fallout(hit: Hit) -> bool:
        place = hit.groups.get("place", "")
        return (place in broken and hit.line not in exact) or (
            headers_broken and bool(_SYSTEM_HEADER.search(place))
        )

    return [hit for hit in kept if hit.kind != SOURCE_ERROR or not is_fallout(hit)]


def _one_per_message(hits: Sequence[Hit]) -> list[Hit]:
    """Where several patterns matched one message, the most exact of them."""
    kept: list[Hit] = []
    for hit in hits:
        while kept and _same_message(kept[-1], hit) and _exactness(hit) < _exactness(kept[-1]):
            kept.pop()
        if not kept or not _same_message(kept[-1], hit):
            kept.append(hit)
    return kept


def _same_message(first: Hit, second: Hit) -> bool:
    if "aftermath" in (first.role, second.role) and first.kind != second.kind:
        return False
    if second.start < first.end:
        return True
    if first.line == second.line:
        # Lines may have run together, so two exact kinds, or two places, are two messages.
        general = {first.kind, second.kind} & {*_GENERAL}
        near = second.start - first.end < _SAME_LINE
        return near and (UNKNOWN in general or (first.kind in general and second.kind not in general))
    return (
        first.kind == SOURCE_ERROR
        and second.kind not in _GENERAL
        and second.pattern.kind.stage == "compile"
        and second.line - first.line <= _WRAPPED_LINES
        and second.excerpt.is_continuation
    )


def _exactness(hit: Hit) -> tuple[bool, bool, bool, int]:
    """Lower is more exact. The aftermath beats ``unknown``, whose patterns match most of it."""
    return (hit.kind == UNKNOWN, hit.kind == SOURCE_ERROR, hit.role == "message", hit.rank)


def _reportable(hits: Sequence[Hit]) -> list[Hit]:
    """The errors with a kind. Failing those, the first of any sort, and warnings that may bear on it."""
    exact = [hit for hit in hits if hit.kind not in _GENERAL]
    plain = [hit for hit in hits if hit.tone == "plain"]
    known = [hit for hit in plain if hit.kind != UNKNOWN] + [hit for hit in exact if hit.tone == "probe"]
    warnings = [hit for hit in exact if hit.tone == "warning"]
    grave = [hit for hit in warnings if hit.pattern.rule.warns]
    if known or not plain:
        return known + grave
    first = [hit for hit in plain if hit.role == "message"] or ([] if grave else plain)
    return first[:1] + warnings


def _fold(hits: Sequence[Hit]) -> list[list[Hit]]:
    """One group for each kind. Source errors fold only if they share their place or their words."""
    groups: list[list[Hit]] = []
    by_key: dict[str, list[Hit]] = {}
    for hit in hits:
        keys = _source_keys(hit) if hit.kind == SOURCE_ERROR else [hit.kind]
        group = next((by_key[key] for key in keys if key in by_key), [])
        if not group:
            groups.append(group)
        group.append(hit)
        by_key.update({key: group for key in keys if key not in by_key})
    source_errors = [group for group in groups if group[0].kind == SOURCE_ERROR]
    return [group for group in groups if group[0].kind != SOURCE_ERROR] + source_errors[:_MOST_SOURCE_ERRORS]


def _source_keys(hit: Hit) -> list[str]:
    if symbol := hit.groups.get("symbol"):
        return [f"symbol {symbol}"]
    words = _TEMPLATE_ARGUMENTS.sub("", hit.excerpt.rest)
    place = hit.groups.get("place", "").rpartition("/")[2]
    return [f"words {words}", f"place {place}"] if place else [f"words {words}"]


def _rank(groups: list[list[Hit]]) -> list[list[Hit]]:
    """In the order of the log, but each after the kinds that explain it, and mere warnings last."""
    firsts = [group[0] for group in groups]

    def position(hit: Hit) -> tuple[int, ...]:
        causes = [
            position(other)
            for other in firsts
            if hit.kind in other.pattern.kind.explains and other.tone == "plain"
        ]
        own = (hit.tone != "plain" and not hit.pattern.rule.warns, hit.start)
        return max([own, *((*cause, hit.start) for cause in causes)])

    return sorted(groups, key=lambda group: position(group[0]))


def _archs_named(hits: Sequence[Hit]) -> dict[int, str]:
    """By a message's start, its arch: its own, or that of the summary that ends its compiler pass."""
    named: dict[int, str] = {}
    in_pass: list[Hit] = []
    for hit in hits:
        arch = advice.canonical(hit.groups.get("arch", ""))
        if hit.role == "message" and arch:
            named[hit.start] = arch
        elif hit.role == "message" and hit.pattern.kind.stage == "compile":
            in_pass.append(hit)
        elif hit.role in ("device_pass", "aftermath"):
            named |= {each.start: arch for each in in_pass if arch and each.start not in named}
            in_pass = []
    return named


def _describe(group: Sequence[Hit], named: dict[int, str], toolkit: Toolkit | None) -> Finding:
    first = group[0]
    found = archs.ordered(named[hit.start] for hit in group if hit.start in named)
    # A tool may give the status on one line and the reason on the next.
    nearby = [hit for hit in group if 0 <= hit.line - first.line <= _WRAPPED_LINES]
    cause, fix = advice.explain(min(nearby, key=lambda hit: hit.rank), found, toolkit)
    hide = text.redactor()
    return Finding(
        kind=first.kind,
        line=first.line,
        cause=hide(first.excerpt.text if first.kind in _GENERAL else cause),
        fix=hide(fix),
        text=hide(first.excerpt.text),
        context=tuple(map(hide, first.excerpt.context)),
        archs=found,
        count=len(group),
    )
