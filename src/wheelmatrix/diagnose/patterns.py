"""The patterns of the rules, compiled for RE2, whose time is linear in the text whatever the pattern.

A pattern is a regular expression that ignores case, with these changes:

- a space stands for any run of white space, and a line may break inside any word;
- ``"`` stands for any quote mark, straight or curly;
- ``^`` and ``$`` allow white space at the ends of the line;
- ``…`` stands for the rest of a line, and ``…{3}`` of up to three. It takes the place of ``.*``, and
  its first use must be outside any group and in the last alternative;
- ``{name}`` is a term, which is a pattern too.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import TypeAlias, cast

import re2

from wheelmatrix.diagnose import rules

Regex: TypeAlias = "re2._Regexp[bytes]"

_TERM = re.compile(r"(?<!\\)\{([a-z][a-z_]*)\}")
_TOKEN = re.compile(r"\\x..|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?(?:P<\w+>|[-a-z]*:)|\{[\d,]+\}|\w+(?![?*+{])|.")
_MEANING = {
    " ": r"(?:\s+)",
    '"': "(?:\\n?(?:['\"`]|\u2018|\u2019|\u201c|\u201d))",
    "-": r"(?:\n?-\n?)",
    "…": r"(?:.*?\n??)",
    "^": r"(?:^|\r)[ \t]*",
    "$": r"[ \t]*$",
}
_SET_MEMORY = 48 << 20
_REGEX_MEMORY = 1 << 20


@functools.cache
def compiled(pattern: str) -> Regex:
    """One pattern, compiled when it is first needed."""
    return regex(_translate(pattern))


def opening(pattern: str) -> str:
    """The pattern up to its first gap. In ``any_of``, every gap would double the states."""
    return pattern.partition("…")[0]


@functools.cache
def regex(expression: bytes) -> Regex:
    """A plain regular expression, compiled once."""
    return re2.compile(expression, _options(_REGEX_MEMORY))


def any_of(patterns: Iterable[str]) -> Callable[[bytes], list[int]]:
    """A function that tells in one pass which of the patterns occur in a text."""
    found = re2.Set.SearchSet(_options(_SET_MEMORY))
    for pattern in patterns:
        found.Add(_translate(pattern))
    found.Compile()
    return lambda data: cast("list[int] | None", found.Match(data)) or []


def _translate(pattern: str) -> bytes:
    terms = rules.signs().terms
    while _TERM.search(pattern):
        pattern = _TERM.sub(lambda term: f"(?:{terms[term[1]]})", pattern)
    return b"(?im)" + _TOKEN.sub(lambda token: _translate_token(token[0]), pattern).encode()


def _translate_token(token: str) -> str:
    if token[0].isalnum() or token[0] == "_":
        return r"\n?".join(token)
    return _MEANING.get(token, token)


def _options(memory: int) -> re2.Options:
    """Latin-1 matches any bytes, and logs hold broken UTF-8."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # type: ignore[attr-defined]
    options.max_mem = memory
    options.log_errors = False
    return options
