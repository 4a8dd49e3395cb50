"""Finds every message of the rules in a log, in one pass and in bounded time and memory."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

from wheelmatrix.diagnose import patterns, rules, stream
from wheelmatrix.diagnose.excerpt import Excerpt, Tone

Role = Literal["message", "aftermath", "success", "device_pass", "toolkit", "toolkit_path"]
TOOLKIT_ROLES: tuple[Role, ...] = ("toolkit", "toolkit_path")
_SIGNS: tuple[Role, ...] = ("aftermath", "success", "device_pass", *TOOLKIT_ROLES)
# A log may be nothing but errors. Once this many matches are read, each pattern is followed only
# until it has a few plain hits, so that a new cause is still found and only repeats go uncounted.
_MATCHES_READ_IN_FULL = 5_000
_HITS_WHEN_SPENT = 8
_TRIES_A_BLOCK_WHEN_SPENT = 2
_WHITE_SPACE = re.compile(rb"\s+")


class Pattern(NamedTuple):
    source: str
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
    hits: list[Hit] = []
    found: Counter[int] = Counter()
    followed = tuple(range(len(all_patterns())))
    read = 0
    for number, block in enumerate(stream.blocks(log), 1):
        spent = read > _MATCHES_READ_IN_FULL
        if spent and number.bit_count() == 1:  # seldom, as it costs a new matcher
            followed = tuple(rank for rank in followed if _is_still_wanted(rank, found[rank]))
        tries = _TRIES_A_BLOCK_WHEN_SPENT if spent and block.end < len(block.data) else None
        for index in _matcher(followed)(block.data):
            rank = followed[index]
            if spent and not _is_still_wanted(rank, found[rank]):
                continue
            if all_patterns()[rank].role == "toolkit_path":  # on every command line of a verbose build
                hits += itertools.islice(_hits(rank, block), 1)
                continue
            for hit in itertools.islice(_hits(rank, block), tries):
                read += 1
                rule = hit.pattern.rule
                counts = hit.tone == "plain" or (hit.tone == "warning" and (rule.hint or rule.warns))
                found[rank] += counts
                if counts or (hit.tone != "quoted" and not spent):
                    hits.append(hit)
    return sorted(hits, key=lambda hit: (hit.start, hit.rank))


def _is_still_wanted(rank: int, found: int) -> bool:
    """Once repeats are skipped, a success is not: it could pardon a failure whose sign was never read."""
    return found < _HITS_WHEN_SPENT and all_patterns()[rank].role != "success"


@functools.cache
def all_patterns() -> tuple[Pattern, ...]:
    """The patterns of the kinds, then those of the signs, which count as ``unknown``."""
    signs, kinds = rules.signs(), rules.kinds()
    groups: list[tuple[Role, rules.Kind, rules.Rule]] = [
        ("message", kind, rule) for kind in kinds.values() for rule in kind.rules
    ]
    groups += [(role, kinds[rules.UNKNOWN], rules.Rule(getattr(signs, role))) for role in _SIGNS]
    return tuple(
        Pattern(message, role, kind, rule)
        for role, kind, rule in groups
        for message in rule.messages.splitlines()
    )


@functools.lru_cache(maxsize=1)
def _matcher(ranks: tuple[int, ...]) -> Callable[[bytes], list[int]]:
    return patterns.any_of(patterns.opening(all_patterns()[rank].source) for rank in ranks)


def _hits(rank: int, block: stream.Block) -> Iterator[Hit]:
    pattern, data = all_patterns()[rank], block.data
    line, counted = block.line, block.start
    for match in patterns.compiled(pattern.source).finditer(data, block.start):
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
