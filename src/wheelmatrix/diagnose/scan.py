"""Finds every message of the rules in a log, in one pass and in bounded time and memory."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

from wheelmatrix.diagnose import patterns, rules, stream
from wheelmatrix.diagnose.excerpt import Excerpt, Tone

Role = Literal["message", "aftermath", "success", "device_pass", "toolkit", "toolkit_path"]
_SIGNS: tuple[Role, ...] = ("aftermath", "success", "device_pass", "toolkit", "toolkit_path")
# A log may be nothing but errors. Once this many matches are read, each pattern is followed only
# until it has a few plain hits, so that a new cause is still found and only repeats go uncounted.
_MATCHES_READ_IN_FULL = 12_000
_HITS_WHEN_SPENT = 8
_TRIES_A_BLOCK_WHEN_SPENT = 2
_WHITE_SPACE = re.compile(rb"\s+")


class Pattern(NamedTuple):
    expression: bytes
    role: Role
    kind: rules.Kind
    rule: rules.Rule


@dataclass(frozen=True, slots=True)
class Hit:
    """One match of one pattern."""

    pattern: Pattern
    rank: int
    """The pattern's place in the rules."""
    line: int
    start: int
    end: int
    groups: dict[str, str]
    excerpt: Excerpt
    tone: Tone

    @property
    def role(self) -> Role:
        return self.pattern.role

    @property
    def kind(self) -> str:
        return self.pattern.kind.name


def scan(log: BinaryIO) -> list[Hit]:
    """The hits, in the order of the log."""
    matcher = _matcher()
    hits: list[Hit] = []
    plain: Counter[int] = Counter()
    read = 0
    for block in stream.blocks(log):
        for rank in matcher(block.data):
            spent = read > _MATCHES_READ_IN_FULL
            # With repeats skipped, a success could pardon a failure that was never read.
            if spent and (plain[rank] >= _HITS_WHEN_SPENT or all_patterns()[rank].role == "success"):
                continue
            is_last = block.end == len(block.data)
            for tries, hit in enumerate(_hits(rank, block), 1):
                read += 1
                plain[rank] += hit.tone == "plain"
                if hit.tone == "plain" or (hit.tone != "quoted" and not spent):
                    hits.append(hit)
                if spent and not is_last and tries >= _TRIES_A_BLOCK_WHEN_SPENT:
                    break
    return sorted(hits, key=lambda hit: (hit.start, hit.rank))


@functools.cache
def all_patterns() -> tuple[Pattern, ...]:
    """The patterns of the kinds, then those of the signs, which count as ``unknown``."""
    signs, kinds = rules.signs(), rules.kinds()
    groups: list[tuple[Role, rules.Kind, rules.Rule]] = [
        ("message", kind, rule) for kind in kinds.values() for rule in kind.rules
    ]
    groups += [(role, kinds[rules.UNKNOWN], rules.Rule(getattr(signs, role))) for role in _SIGNS]
    return tuple(
        Pattern(patterns.translate(message, signs.terms), role, kind, rule)
        for role, kind, rule in groups
        for message in rule.messages.splitlines()
    )


@functools.cache
def _matcher() -> Callable[[bytes], list[int]]:
    return patterns.any_of(pattern.expression for pattern in all_patterns())


def _hits(rank: int, block: stream.Block) -> Iterator[Hit]:
    pattern, data = all_patterns()[rank], block.data
    line, counted = block.line, block.start
    for match in patterns.regex(pattern.expression).finditer(data, block.start):
        start, end = match.span()
        if start >= block.end:
            return
        start = end - len(data[start:end].lstrip())
        line += data.count(b"\n", counted, start)
        counted = start
        groups = {
            name.decode(): _WHITE_SPACE.sub(b"", value).decode(errors="replace")
            for name, value in match.groupdict().items()
            if value
        }
        excerpt = Excerpt(data, start, end)
        tone = excerpt.tone(has_place="place" in groups)
        tone = "warning" if pattern.rule.hint and tone != "quoted" else tone
        yield Hit(pattern, rank, line, block.offset + start, block.offset + end, groups, excerpt, tone)
