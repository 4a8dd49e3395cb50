"""A digest of what a CUDA source means for the GPU, whatever else its headers hold.

nvcc's front end writes the device program as plain C, in NAME.cudafe1.gpu. That file keeps many types that
no kernel uses, and those differ between versions of torch. So this module leaves out each declaration that
it fully understands and that nothing refers to. Everything else counts, understood or not.

The C text is not the whole truth: it omits some attributes, such as ``__grid_constant__``. ``annotations``
covers those.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator

_STRING = rb""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_STRINGS = re.compile(_STRING)
_TOKENS = re.compile(rb"(" + _STRING + rb"|[\w$]+)")
_LINE_MARKERS = re.compile(rb"\n#(?:line)? \d+[^\n]*")
# Lines between declarations that say nothing about the program.
_IDLE_LINES = {b"", b"#if !defined(__CUDABE__)", b"#endif", b'__asm__(".align 2");'}

_ATTRIBUTE = re.compile(rb"__attribute__\(\((?:[^()]|\([^()]*\))*\)\)|/\*.*?\*/")
_INNERMOST_BRACES = re.compile(rb"\{[^{}]*\}")
# These match a declaration without its attributes, and with "@" in place of its braces.
# The word boundary before a name keeps the time linear: a mangled name can have thousands of letters.
_TYPE = re.compile(rb"(?:struct|union|enum) +(\w+) *@? *;")
_TYPEDEF = re.compile(
    rb"typedef [\w *]*?\b(\w+)(?:\[\d*\])* *;"  # typedef int name[4];
    rb"|typedef [\w *]*\((?:\*(?:const )?)*(\w+)\)\([^;@]*\) *;"  # typedef int (*const *name)(int);
    rb"|typedef [\w *]*[ *](_Z\w+)\(\w[\w *,]*\) *;"  # typedef int name(int);
)
_PROTOTYPE = re.compile(rb"(?:__device_builtin__ )?___device__\([\w ]+\)[\w *]*?\b(\w+)\([^;@=]*\) *;")
_STATIC_FUNCTION = re.compile(rb"___device__\(static [\w ]+\)[\w *]*?\b(\w+)\([^;=]*\) *")
# The value of __func__, for a function that may itself be unused.
_FUNCTION_NAME_TEXT = re.compile(rb'static [\w ]*const char (__T\d+)\[\d+\](?: = "(?:[^"\\]|\\.)*")?;')
_NESTED_TYPE = re.compile(rb"(?:struct|union|enum) +(\w+) *\{")
_ENUM_BODY = re.compile(rb"\benum\b[^{;]*(\{[^;]*)")
_ENUMERATOR = re.compile(rb"[{,]\s*(\w+)")
# A tag with no body, which says nothing about its type.
_FORWARD_DECLARATION = re.compile(rb"(?:struct|union) \w+;")
# A second name for a type, and no more. A template's text uses whichever name first instantiated it.
# Only mangled names and the C library's integer types count, since no member or variable has such a name.
_ALIAS = re.compile(
    rb"typedef ([\w ]+) (_Z\w+|_*(?:u?int(?:(?:_least|_fast)?\d+|ptr|max)|s?size|ptrdiff)_t);"
)
# The front end numbers these by line, or by a count of everything that it has seen.
_GENERATED_NAME = re.compile(rb"(__cuda_local_var_\d+_\d+_(?:\w*__T\d+$)?|__\d+_\d+_|__[TCE]\d+$)")
_GENERATED_NAME_ANYWHERE = re.compile(rb"__(?:cuda_local_var_\d+_\d+_|[TCE]\d+\b)|\b__\d+_\d+_")


def digest(text: bytes) -> str | None:
    """The digest of a NAME.cudafe1.gpu file, or None if it cannot be read."""
    try:
        declarations = list(_declarations(text))
    except ValueError:
        return None

    if not declarations:
        return None

    roots = []
    by_name: dict[bytes, list[bytes]] = defaultdict(list)
    aliases = {}
    for declaration in declarations:
        if _FORWARD_DECLARATION.fullmatch(declaration):
            continue
        if alias := _ALIAS.fullmatch(declaration):
            aliases[alias[2]] = alias[1]
        elif names := _names_if_optional(declaration):
            for name in names:
                by_name[name].append(declaration)
        else:
            roots.append(declaration)
    return _Walk(by_name, aliases).digest(roots)


def holds_generated_names(ptx: bytes) -> bool:
    """Whether PTX shows a name whose number ``digest`` ignores. Another compile would give other bytes."""
    return _GENERATED_NAME_ANYWHERE.search(ptx) is not None


def _declarations(text: bytes) -> Iterator[bytes]:
    """The top-level declarations and directives. Each ends with a line, outside of all braces."""
    lines: list[bytes] = []
    depth = 0
    packing = b""
    for line in _LINE_MARKERS.sub(b"", b"\n" + text).split(b"\n"):
        if not lines and line.strip() in _IDLE_LINES:
            continue
        if not lines and line.startswith(b"#"):
            if line.startswith(b"#pragma pack("):
                packing = b"" if line == b"#pragma pack()" else line + b"\n"
            else:
                yield line
            continue
        lines.append(line)
        code = _STRINGS.sub(b"", line) if b'"' in line or b"'" in line else line
        depth += code.count(b"{") - code.count(b"}")
        if depth < 0:
            raise ValueError("a brace closes nothing")
        if depth == 0 and code.rstrip().endswith((b";", b"}")):
            yield from _one_by_one(packing + b"\n".join(lines).strip())
            lines = []
    if lines:
        raise ValueError("the last declaration does not end")


def _one_by_one(text: bytes) -> Iterator[bytes]:
    """The front end writes its own types in a row, after a forward declaration. Other text stays whole."""
    start = 0
    if _FORWARD_DECLARATION.match(text) and not re.search(rb"[\"'#/]", text):
        depth = 0
        for mark in re.finditer(rb"[{};]", text):
            if mark[0] == b"{":
                depth += 1
            elif mark[0] == b"}":
                depth -= 1
            elif depth == 0:
                yield text[start : mark.end()].strip()
                start = mark.end()
    if rest := text[start:].strip():
        yield rest


def _names_if_optional(declaration: bytes) -> list[bytes]:
    """The names of a declaration that matters only if it is used. For any other, none."""
    if declaration.endswith(b"}"):
        head, _, _ = declaration.partition(b"{")
        function = _STATIC_FUNCTION.fullmatch(_ATTRIBUTE.sub(b"", head))
        return [function[1]] if function and b"used__" not in head else []
    if text := _FUNCTION_NAME_TEXT.fullmatch(declaration):
        return [text[1]]
    plain = declaration.partition(b"\n")[2] if declaration.startswith(b"#pragma pack(") else declaration
    plain = _ATTRIBUTE.sub(b"", plain)
    outline, replaced = plain, 1
    while replaced:
        outline, replaced = _INNERMOST_BRACES.subn(b"@", outline)

    found = _TYPE.fullmatch(outline) or _TYPEDEF.fullmatch(outline) or _PROTOTYPE.fullmatch(outline)
    if not found:
        return []
    names = {name for name in found.groups() if name}
    names.update(_NESTED_TYPE.findall(plain))
    for body in _ENUM_BODY.findall(plain):
        names.update(_ENUMERATOR.findall(body))
    return list(names)


class _Walk:
    """Digests declarations, and then whatever they name."""

    def __init__(self, by_name: dict[bytes, list[bytes]], aliases: dict[bytes, bytes]) -> None:
        self._by_name = by_name
        self._aliases = aliases
        self._spellings: dict[bytes, bytes] = {}
        self._generated = 0
        self._queue: list[bytes] = []
        self._queued: set[bytes] = set()

    def digest(self, roots: list[bytes]) -> str:
        total = hashlib.blake2b(digest_size=16)
        self._queue = list(roots)
        for declaration in self._queue:  # It grows on the way.
            total.update(self._respelled(declaration) + b"\0")
        return total.hexdigest()

    def _respelled(self, text: bytes) -> bytes:
        pieces = _TOKENS.split(text)
        spellings = self._spellings
        # Every second piece is a token, and the others are what lies between.
        pieces[1::2] = [spellings.get(token) or self._meet(token) for token in pieces[1::2]]
        return b"".join(pieces)

    def _meet(self, token: bytes) -> bytes:
        """Queue the declarations of a token that is new, and choose how it is spelled."""
        for declaration in self._by_name.get(token, ()):
            if declaration not in self._queued:
                self._queued.add(declaration)
                self._queue.append(declaration)

        self._spellings[token] = token
        if token in self._aliases:
            self._spellings[token] = self._respelled(self._aliases[token])
        elif generated := _GENERATED_NAME.match(token):
            self._generated += 1
            self._spellings[token] = b"<%d>%s" % (self._generated, token[generated.end() :])
        return self._spellings[token]
