"""The forms that a value in matrix.yaml can take: one value, a choice, a list, a table or a record.

A form reads a node of the document. It also has a name for the reference and a JSON Schema for editors,
so all three come from one declaration. Forms nest: ``table("name", str, many(TEXT))`` takes a table of lists.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args, get_type_hints

from wheelmatrix.config import document
from wheelmatrix.config.document import Node
from wheelmatrix.config.faults import Faults, choose_from, closest
from wheelmatrix.util.errors import InputError

Schema = dict[str, Any]
SCALAR: Schema = {"type": ["string", "number", "boolean"]}

_ARCH_VARIABLE = re.compile(r"arch-list|architectures|cuda-?arch|rocm-arch|gpu-(targets|archs)")


class Form(NamedTuple):
    name: str
    schema: Schema
    read: Callable[[Node, str, Faults], Any]
    """Takes the node and the key that it stands under. If the node is wrong, adds a fault and gives None."""


class Key(NamedTuple):
    """Marks a struct's field as a key of matrix.yaml."""

    form: Form
    doc: str
    default: str = ""
    """The default, in the words of the reference."""
    name: str = ""
    """The key, if it is not the field's name with hyphens."""


class DeclaredKey(NamedTuple):
    field: str
    key: Key


class Located(NamedTuple):
    """A value with its line, for checks that come after reading."""

    line: int
    value: Any


class Location(NamedTuple):
    """Where a record and its keys are written."""

    line: int
    key_lines: dict[str, int]
    """The line of each key that has a value, by its field."""
    misspelt: set[str]
    """The fields that an unknown key was probably meant for."""

    def line_of(self, field: str) -> int:
        """The line of a key, or that of the record if it lacks the key."""
        return self.key_lines.get(field, self.line)

    def mentions(self, *fields: str) -> bool:
        """Whether one of these keys is there, even if wrong, so that its absence is no second fault."""
        return any(field in self.key_lines or field in self.misspelt for field in fields)


def scalar(name: str, convert: Callable[[str], object] = str, schema: Schema = SCALAR) -> Form:
    """One value. ``convert`` raises InputError for a wrong one."""

    def read(node: Node, key: str, faults: Faults) -> object:
        if isinstance(node.value, list | dict):
            _report_wrong_shape(node, key, "one value", faults)
            return None
        try:
            return convert(node.value or "")
        except InputError as error:
            faults.add(node.line, f"{key}: {error.cause}", error.fix)
            return None

    return Form(name, schema, read)


def choice(literal: object, normalize: Callable[[str], str] = str) -> Form:
    """One of the words of a Literal type. ``normalize`` turns other spellings into them."""
    words = get_args(literal)

    def convert(written: str) -> str:
        word = normalize(written.strip().lower())
        if word not in words:
            raise InputError(f"{written!r} is not a choice here", choose_from(word, words))
        return word

    name = ", ".join(f"`{word}`" for word in words)
    return scalar(name, convert, {"enum": list(words)})


def located(form: Form) -> Form:
    """The same form, read together with its line."""

    def read(node: Node, key: str, faults: Faults) -> Located | None:
        value = form.read(node, key, faults)
        if value is None:
            return None
        return Located(node.line, value)

    return form._replace(read=read)


def many(item: Form, *, split: str = "", least: int = 0) -> Form:
    """A list, or one item in its place. Text is cut into items at the pattern ``split``."""

    def read(node: Node, key: str, faults: Faults) -> tuple[Any, ...]:
        children = node.value if isinstance(node.value, list) else [node]
        if split:
            children = _split_texts(children, split)
        if len(children) < least:
            faults.add(node.line, f"{key} is empty", "give it a value, or remove it")

        values = []
        for child in children:
            if child.value is None:
                faults.add(child.line, f"{key} has an empty item", "give it a value, or remove it")
                continue
            value = item.read(child, key, faults)
            if value is not None:
                values.append(value)
        return tuple(values)

    array: Schema = {"type": "array", "items": item.schema}
    if least:
        array["minItems"] = least
    return Form(f"list of {item.name}", {"anyOf": [item.schema, array]}, read)


def table(name: str, normalize: Callable[[str], str], item: Form) -> Form:
    """Names of the user's choosing, each with a value. ``normalize`` raises InputError for a wrong name."""

    def read(node: Node, key: str, faults: Faults) -> dict[str, Any] | None:
        if not isinstance(node.value, dict):
            _report_wrong_shape(node, key, "a table of `name: value`", faults)
            return None

        values: dict[str, Any] = {}
        first_spellings: dict[str, str] = {}
        for written, (line, child) in node.value.items():
            try:
                normalized = normalize(written)
            except InputError as error:
                faults.add(line, f"{key}: {error.cause}", error.fix)
                continue

            first = first_spellings.setdefault(normalized, written)
            if first != written:
                cause = f"{key}: {written} collides with {first} on line {node.value[first].key_line}"
                faults.add(line, f"{cause}; both become {normalized}", "rename or remove one")
                continue

            value = item.read(child, written, faults)
            if value is not None:
                values[normalized] = value
        return values

    return Form(f"{name} → {item.name}", {"type": "object", "additionalProperties": item.schema}, read)


def table_or(as_table: Form, otherwise: Form) -> Form:
    """One form for a table, and another for anything else."""

    def read(node: Node, key: str, faults: Faults) -> object:
        form = as_table if isinstance(node.value, dict) else otherwise
        return form.read(node, key, faults)

    return Form(f"{otherwise.name}, or {as_table.name}", {"anyOf": [as_table.schema, otherwise.schema]}, read)


@functools.cache
def keys_of(struct: type) -> dict[str, DeclaredKey]:
    """The keys that a struct's fields declare, by their spelling in matrix.yaml."""
    keys = {}
    for field, hint in get_type_hints(struct, include_extras=True).items():
        for key in getattr(hint, "__metadata__", ()):
            spelling = key.name or field.replace("_", "-")
            keys[spelling] = DeclaredKey(field, key)
    return keys


def record(
    name: str,
    *structs: type,
    make: Callable[[dict[str, Any], Location], object] = lambda values, _: values,
    misplaced: Mapping[str, str] = {},
) -> Form:
    """A table whose keys are those that the structs declare.

    ``make`` turns the values, by field, into the result. ``misplaced`` has the fix for each key that belongs
    in another part of the file. Keys that start with ``x-`` are skipped, so that they can hold anchors.
    """
    keys: dict[str, DeclaredKey] = {}
    for struct in structs:
        keys.update(keys_of(struct))

    def read(node: Node, parent: str, faults: Faults) -> object:
        if isinstance(node.value, str | list):
            _report_wrong_shape(node, parent, "a table of `key: value`", faults)
            return None

        values: dict[str, Any] = {}
        location = Location(node.line, key_lines={}, misspelt=set())
        for written, (line, child) in (node.value or {}).items():
            spelling = written.strip().lower().replace("_", "-")
            if spelling.startswith("x-"):
                continue
            if spelling not in keys:
                fix = misplaced.get(spelling) or _fix_for_unknown_key(spelling, keys)
                faults.add(line, f"unknown key {written} in {parent}", fix)
                intended = closest(spelling, keys)
                if intended:
                    location.misspelt.add(keys[intended].field)
                continue

            field, key = keys[spelling]
            if field in location.key_lines:
                faults.add(line, *document.explain_repeated_key(written, location.key_lines[field]))
                continue
            if child.value is None:  # A key with no value is as good as absent.
                continue
            location.key_lines[field] = line
            value = key.form.read(child, spelling, faults)
            if value is not None:
                values[field] = value
        return make(values, location)

    return Form(name, _record_schema(keys), read)


def _record_schema(keys: Mapping[str, DeclaredKey]) -> Schema:
    properties = {}
    for spelling, (_, key) in keys.items():
        properties[spelling] = {"description": key.doc, **key.form.schema}
    return {
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
    }


def _fix_for_unknown_key(spelling: str, keys: Mapping[str, DeclaredKey]) -> str:
    if ":" in spelling or "=" in spelling:
        return "write `key: value`, with a space after the colon"
    if "archs" in keys and _ARCH_VARIABLE.search(spelling):
        return "list the archs under archs; wheelmatrix sets the variables of the build systems"
    return choose_from(spelling, keys)


def _split_texts(nodes: list[Node], pattern: str) -> list[Node]:
    pieces = []
    for node in nodes:
        if not isinstance(node.value, str):
            pieces.append(node)
            continue
        for piece in re.split(pattern, node.value):
            if piece.strip():
                pieces.append(Node(node.line, piece.strip()))
    return pieces


def _report_wrong_shape(node: Node, key: str, wanted: str, faults: Faults) -> None:
    match node.value:
        case dict():
            found, fix = "a table", "put text that holds ': ' in quotes"
        case list():
            found, fix = "a list", "check its indentation and colons"
        case _:
            found, fix = "text", "check its indentation and colons"
    faults.add(node.line, f"{key} takes {wanted}, and this is {found}", fix)
