"""Loading a YAML file as a tree of text with line numbers. Nothing is typed here, so 3.10 stays 3.10.

Where the file is not valid YAML, the error explains why in terms of what its author typed or pasted.
"""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from wheelmatrix.config import templates
from wheelmatrix.config.faults import Faults
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError

_SAVE_AS_UTF8 = "save the file as plain text in UTF-8"
# YAML takes this for the end of a line and editors do not, so the rest of a comment would become a key.
_NEXT_LINE = "\x85"
MAX_BYTES = 2 << 20
MAX_DEPTH = 20
# A few lines of aliases can stand for gigabytes, so the size is counted as if they were written out.
# A node counts as its text, and a few characters more for being there.
_MAX_EXPANDED_SIZE = 4 << 20
_SIZE_OF_A_NODE = 16

_KNOWN_PLACEHOLDERS = (
    *templates.BUILD_PLACEHOLDERS,
    *templates.FOLDER_PLACEHOLDERS,
    "{prefix}",
    "{project}",
    "{package}",
    "{version}",
    "{date}",
)
_NULLS = ("", "~", "null", "Null", "NULL")
_HARMLESS_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # PyYAML may be built without libyaml.

# What word processors, chat programs and East Asian keyboards put in place of ASCII:
# special spaces, dashes, curly quotes, and the wide comma and colon.
_LOOKALIKE = re.compile("[\u00a0\u200b\u2013\u2014\u2018-\u201f\u2212\u3000\ufeff\uff0c\uff1a]")
_ANY_PLACEHOLDER = re.compile(r"\{[a-z-]+(:[a-z]+)?\}")


class Node(NamedTuple):
    """Text, a list, a table, or None for an empty value."""

    line: int
    value: "str | list[Node] | dict[str, Pair] | None"


class Pair(NamedTuple):
    """The value of one key in a table. It may start on a later line than the key."""

    key_line: int
    node: Node


class _Anchor(NamedTuple):
    node: Node
    expanded_size: int


class Explanation(NamedTuple):
    cause: str
    fix: str


def load(path: Path, faults: Faults) -> Node:
    """The file's one document."""
    source = _decode(_read(path), faults)
    try:
        events = yaml.parse(source, _LOADER)
        return _Composer(events, faults).document()
    except yaml.MarkedYAMLError as error:
        line, explanation = _explain_error(error, source)
        raise faults.fatal(line, *explanation) from None


def explain_repeated_key(key: str, first_line: int) -> Explanation:
    return Explanation(
        f"the key {key} is repeated; it is also on line {first_line}", "keep one, or join their values"
    )


def _decode(data: bytes, faults: Faults) -> str:
    """Return the text of a file in UTF-8, or in UTF-16 with a byte order mark, as PyYAML reads it."""
    try:
        source = data.decode(yaml.reader.Reader(data).encoding).removeprefix("\N{BYTE ORDER MARK}")
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":  # The bytes were decoded, but YAML forbids one of the characters.
            raise _control_character(chr(error.character), data, faults) from None
        line = data.count(b"\n", 0, error.position) + 1
        raise faults.fatal(line, f"this is not {error.encoding.upper()} text", _SAVE_AS_UTF8) from None
    if _NEXT_LINE in source:
        raise _control_character(_NEXT_LINE, source.encode(), faults)
    return source


def _control_character(character: str, data: bytes, faults: Faults) -> InputError:
    line = data.partition(character.encode())[0].count(b"\n") + 1
    return faults.fatal(line, f"control character U+{ord(character):04X}", _SAVE_AS_UTF8)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        fix = "write one with `wheelmatrix init`, or name it with -f"
        other_spelling = path.with_suffix(".yml")
        if other_spelling.is_file():
            fix = f"pass -f {other_spelling}"
        raise InputError(f"{path}: no such file", fix) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "name a matrix file that can be read") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {text.size(MAX_BYTES)}", "is it a matrix file?")
    return data


class _Composer:
    """Builds the tree from the parser's events.

    PyYAML's own composer has no limits, and its loader keeps the last of two equal keys in silence.
    """

    def __init__(self, events: Iterator[yaml.Event], faults: Faults) -> None:
        self._events = events
        self._faults = faults
        self._anchors: dict[str, _Anchor] = {}
        self._expanded_size = 0

    def document(self) -> Node:
        """The one document that is not empty. A stray ``---`` makes an empty one."""
        root = Node(1, None)
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            node = self._node(event, depth=0)
            if node.value is None:
                continue
            if root.value is not None:
                raise self._faults.fatal(node.line, "a second YAML document", "remove the --- above it")
            root = node
        return root

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > MAX_DEPTH:
            raise self._faults.fatal(line, f"nested deeper than the limit of {MAX_DEPTH}", "flatten it")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(line, event)

        tag = getattr(event, "tag", None)
        if tag and not _HARMLESS_TAG.fullmatch(tag):
            self._faults.add(line, f"the YAML tag {tag} has no meaning here", "remove it, or quote the value")

        size_before = self._expanded_size
        self._count_size(line, _SIZE_OF_A_NODE)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(line, event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(line, self._children(depth))
        else:
            node = self._table(line, self._children(depth))

        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._expanded_size - size_before)
        return node

    def _children(self, depth: int) -> list[Node]:
        """The nodes up to the end of the current list or table."""
        children = []
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                break
            children.append(self._node(event, depth + 1))
        return children

    def _alias(self, line: int, event: yaml.AliasEvent) -> Node:
        if event.anchor not in self._anchors:
            cause = f"*{event.anchor} names no anchor that ends above it"
            raise self._faults.fatal(line, cause, "define it first, or put the value in quotes")
        anchor = self._anchors[event.anchor]
        self._count_size(line, anchor.expanded_size)
        return anchor.node

    def _scalar(self, line: int, event: yaml.ScalarEvent) -> Node:
        self._count_size(line, len(event.value))
        if "\0" in event.value:
            raise self._faults.fatal(line, "this value holds a NUL character", "remove the \\0")

        is_quoted_or_block = bool(event.style)
        if is_quoted_or_block:
            return Node(line, event.value)
        lookalike = _explain_lookalike(event.value)
        if lookalike is not None:
            raise self._faults.fatal(line, *lookalike)
        if event.value in _NULLS:
            return Node(line, None)
        return Node(line, event.value)

    def _table(self, line: int, children: list[Node]) -> Node:
        own: dict[str, Pair] = {}
        inherited: dict[str, Pair] = {}
        keys, values = children[0::2], children[1::2]
        for key, value in zip(keys, values, strict=True):
            if not isinstance(key.value, str):
                fix = "put text that starts with { or [ in quotes"
                self._faults.add(key.line, "a key must be a word", fix)
            elif key.value == "<<":
                self._merge(key.line, value, inherited)
            elif key.value in own:
                self._faults.add(key.line, *explain_repeated_key(key.value, own[key.value].key_line))
            else:
                own[key.value] = Pair(key.line, value)

        # To YAML, a placeholder with no quotes around it is a table with one key and no value.
        if len(own) == 1:
            ((name, pair),) = own.items()
            as_typed = "{" + name + "}"
            if pair.node.value is None and as_typed in _KNOWN_PLACEHOLDERS:
                return Node(line, as_typed)
        return Node(line, inherited | own)

    def _merge(self, line: int, value: Node, inherited: dict[str, Pair]) -> None:
        """Take the keys of ``<<: *table`` or ``<<: [*first, *second]``. The first to give a key wins."""
        tables = value.value if isinstance(value.value, list) else [value]
        for table in tables:
            if not isinstance(table.value, dict):
                self._faults.add(line, "<< merges tables only", "point it at a table's anchor")
                continue
            for key, pair in table.value.items():
                inherited.setdefault(key, pair)

    def _count_size(self, line: int, size: int) -> None:
        self._expanded_size += size
        if self._expanded_size > _MAX_EXPANDED_SIZE:
            limit = text.size(_MAX_EXPANDED_SIZE)
            cause = f"with its aliases written out, the file is over the limit of {limit}"
            raise self._faults.fatal(line, cause, "use fewer aliases, or split the matrix")


def _explain_lookalike(text: str) -> Explanation | None:
    """What to say about the first character that only looks like ASCII, if the text has one."""
    found = _LOOKALIKE.search(text)
    if found is None:
        return None
    character = found[0]
    name = unicodedata.name(character).lower()
    if "quotation" in name:
        name = f"smart quote {character}"
    return Explanation(
        f"a {name} (U+{ord(character):04X}), which YAML reads as part of a word",
        "type the plain ASCII character; if it is meant, put the value in straight quotes",
    )


def _explain_error(error: yaml.MarkedYAMLError, source: str) -> tuple[int, Explanation]:
    """The number of the line that made the parser fail, and what is wrong with it."""
    lines = re.split(r"\r\n?|\n", source)

    # The parser marks where it gave up, and often also where the unfinished construct began.
    marked_lines = []
    for mark in (error.problem_mark, error.context_mark):
        if mark is not None:
            marked_lines.append(min(mark.line + 1, len(lines)))

    for number in marked_lines:
        explanation = _common_mistake(lines[number - 1])
        if explanation is not None:
            return number, explanation

    cause = f"this is not valid YAML: {error.problem}"
    if error.context:
        cause += f" ({error.context}, from line {marked_lines[-1]})"
    fix = "check the indentation and brackets; quote a value that holds ': ' or starts with a symbol"
    first_line = marked_lines[0] if marked_lines else 1
    return first_line, Explanation(cause, fix)


def _common_mistake(line: str) -> Explanation | None:
    code, _, _comment = line.partition(" #")
    if re.match(r"[ -]*\t", code):
        return Explanation("YAML does not allow a tab in indentation", "indent with spaces")
    if code.startswith("```"):
        return Explanation("this line is a Markdown code fence", "remove the lines that start with ```")
    lookalike = _explain_lookalike(code)
    if lookalike is not None:
        return lookalike

    has_placeholder = _ANY_PLACEHOLDER.search(code) is not None
    has_quotes = '"' in code or "'" in code
    if re.search(r"[:\[,-]\s*(?:>=?|!=)\s*\d", code) and not has_quotes:
        return Explanation("YAML does not read this range as text", 'put it in quotes, as in ">=2.9"')
    if has_placeholder and not has_quotes:
        return Explanation("YAML reads this placeholder's brace as a table", "put the value in quotes")
    return None
