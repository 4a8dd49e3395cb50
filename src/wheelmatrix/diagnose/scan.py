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
# The end of the log is always read in full.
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

    @property
    def counts(self) -> bool:
        """Whether it is what its pattern is there to find, and no harmless look-alike."""
        rule = self.pattern.rule
        return self.tone == "plain" or (self.tone == "warning" and (rule.hint or rule.warns))


def scan(log: BinaryIO) -> list[Hit]:
    """The hits, in the order of the log."""
    hits: list[Hit] = []
    found: Counter[int] = Counter()
    followed = every = tuple(range(len(all_patterns())))
    read = 0
    for number, block in enumerate(stream.blocks(log), 1):
        spent = read > _MATCHES_READ_IN_FULL and not block.is_last
        if block.is_last:
            followed = every
        elif spent and number.bit_count() == 1:  # seldom, as it costs a new matcher
            followed = tuple(rank for rank in followed if found[rank] < _HITS_WHEN_SPENT)
        for index in _matcher(followed)(block.data):
            rank = followed[index]
            role = all_patterns()[rank].role
            # A path is on every command line, and any later success may be the one that pardons a hit.
            if role == "toolkit_path" or (role == "success" and spent):
                hits += itertools.islice(_hits(rank, block), 1)
            elif not spent or found[rank] < _HITS_WHEN_SPENT:
                for hit in itertools.islice(_hits(rank, block), _TRIES_A_BLOCK_WHEN_SPENT if spent else None):
                    read += 1
                    found[rank] += hit.counts and role != "success"
                    if hit.counts or (hit.tone != "quoted" and not spent):
                        hits.append(hit)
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
        Pattern(message, role, kind, rule)
        for role, kind, rule in groups
        for message in rule.messages.splitlines()
    )


@functools.lru_cache(maxsize=2)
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
