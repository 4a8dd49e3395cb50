"""The patterns of the rules, compiled for RE2, whose time is linear in the text whatever the pattern.

A pattern is a regular expression that ignores case, with these changes:

- a space stands for any run of white space, and a line may break inside any word;
- ``"`` stands for any quote mark, straight or curly;
- ``^`` and ``$`` allow white space at the ends of the line;
- ``{name}`` is a term, which is a pattern too.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, cast

import re2

Regex: TypeAlias = "re2._Regexp[bytes]"

_TERM = re.compile(r"(?<!\\)\{([a-z][a-z_]*)\}")
_TOKEN = re.compile(r"\\x..|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?(?:P<\w+>|[-a-z]*:)|\{[\d,]+\}|\w+(?![?*+{])|.")
_MEANING = {
    " ": r"(?:\s+)",
    '"': "(?:['\"`]|\u2018|\u2019|\u201c|\u201d)",
    "^": r"(?:^|\r)[ \t]*",
    "$": r"[ \t]*$",
}
_SET_MEMORY = 48 << 20
_REGEX_MEMORY = 1 << 20


def translate(pattern: str, terms: Mapping[str, str]) -> bytes:
    """The pattern as a plain regular expression."""
    while _TERM.search(pattern):
        pattern = _TERM.sub(lambda term: f"(?:{terms[term[1]]})", pattern)
    return b"(?im)" + _TOKEN.sub(lambda token: _translate_token(token[0]), pattern).encode()


@functools.cache
def regex(expression: bytes) -> Regex:
    """One expression, compiled when it is first needed."""
    return re2.compile(expression, _options(_REGEX_MEMORY))


def any_of(expressions: Iterable[bytes]) -> Callable[[bytes], list[int]]:
    """A function that tells in one pass which of the expressions occur in a text."""
    found = re2.Set.SearchSet(_options(_SET_MEMORY))
    for expression in expressions:
        found.Add(expression)
    found.Compile()
    return lambda data: cast("list[int] | None", found.Match(data)) or []


def _translate_token(token: str) -> str:
    if token[0].isalnum() or token[0] == "_":
        return r"\n?".join(token)
    return _MEANING.get(token, token)


def _options(memory: int) -> re2.Options:
    options = re2.Options()
    options.encoding = type(options.encoding).LATIN1  # any bytes: logs hold broken UTF-8
    options.max_mem = memory
    options.log_errors = False
    return options
