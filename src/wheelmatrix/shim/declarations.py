"""Listing what preprocessed C++ declares outside classes and functions.

This is no parser. It cuts the text at braces and semicolons, and sorts the pieces by their shape. A piece
of an unknown shape counts as an effect, which is the answer that makes a caller careful.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["namespace", "class", "name", "function", "specialisation", "directive", "effect"]
"""A ``name`` is that of a typedef, a constant or the like. A ``directive`` is ``using namespace``. An
``effect`` puts something into the object even if nothing uses it, as a static initialiser does."""

_LITERAL = r"""R"([^(\s]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'"""
_OPERATOR = r"\boperator\b\s*(?:\(\s*\)|(?:new|delete)\b(?:\s*\[\s*\])?|\[\s*\]|[^\w\s(]+)?"
# What may stand before parentheses that hold no parameters.
_DECORATION = r"\b(?:__attribute__|alignas|decltype|__typeof__|noexcept|throw|requires|__asm__|asm) ?\(\)"
_EMITTING_ATTRIBUTE = (
    r"(?:__attribute__ ?\( ?\((?:[^()]|\([^()]*\))*?|gnu::)\b_*(?:constructor|destructor|used|section)_*\b"
)
_CLASS = r"(?:typedef )?(?:struct|class|union|enum(?: class| struct)?)\b ?([\w:]*)(<>)?(?: final)? ?"
_QUALIFIED_NAME = r"((?:\w+(?:<>)?::)*~?\w+)(<>)?"
_STATIC_MEMBER = r"\b(?:static inline|inline static)\b[^;{}()]*[;{=][^;]*"
_PLAIN_TYPE = r"void|bool|char|short|int|long|signed|unsigned|float|double|u?int\d+_t|s?size_t"
_PARAMETER = rf'|{_PLAIN_TYPE}|[A-Za-z_:][^()"]*(?:(?:[*&]|[\w>] \w+|[*&] ?\w+)(?:\[\d*\])?|\( ?\*\w*)'
_RUNS_CODE = r"\b(?!sizeof|\w+_cast)\w+ ?(?:<[^()]*>)? ?[({]|\) ?\(|\+\+|--|\b[A-Za-z_]\w* ?<<|=|\bnew\b|\["


class Declaration(NamedTuple):
    kind: Kind
    name: str
    scope: tuple[str, ...] = ()
    """The named namespaces around it."""
    text: str = ""
    """Its text, less any body. Every operator is called ``operator``."""
    body: str = ""
    is_c: bool = False
    """Whether it has C's linkage."""


class _Block(NamedTuple):
    """The braces of a namespace, or of ``extern "C"``."""

    scope: tuple[str, ...] = ()
    is_c: bool = False


def without_literals(text: str) -> str:
    """The text with each string and character literal emptied, except the one of ``extern "C"``."""
    return re.sub(_LITERAL, lambda found: '"C"' if found[0] == '"C"' else '""', text, flags=re.DOTALL)


def read(text: str) -> list[Declaration]:
    """The declarations of a text that has no directives and no literals."""
    found: list[Declaration] = []
    c_types: set[str] = set()
    for head, body, block in _pieces(re.sub(_OPERATOR, "operator ", text)):
        is_c = block.is_c or head.startswith('extern "C"')
        for kind, name in [*_classify(head, body, c_types), *_inside(head, body, c_types)]:
            found.append(Declaration(kind, name, block.scope, head, body, is_c))
            if is_c and kind == "class" and not re.search(r"\w ?\((?! ?\*)|=|::", body):
                c_types.add(name)
    return found


def after_name(text: str, name: str) -> str:
    """What follows the bracket after a function's or a template's name."""
    for found in re.finditer(r"\b(operator)\b[^(]*\(|(\w+) ?[(<]", text):
        if name in found.groups():
            return text[found.end() :]
    return ""


def _pieces(text: str) -> Iterator[tuple[str, str, _Block]]:
    """Each declaration, with ``{}`` for its braces; what the last of those held; and where it stands."""
    blocks = [_Block()]
    head = body = ""
    position = 0
    marks = re.finditer(r"[{};]", text)
    for mark in marks:
        head = " ".join(f"{head} {text[position : mark.start()]}".split())
        position = mark.end()
        block = blocks[-1]
        if mark[0] == "}":
            blocks = blocks[:-1] or blocks
        elif mark[0] == "{" and (opened := _opened_block(head, block)):
            blocks.append(opened)
            head = ""
        elif mark[0] == "{":
            position = _end_of_body(marks) or len(text)
            body = " ".join(text[mark.end() : position - 1].split())
            head += " {}"
            if not _ends_with_body(head, text[position : position + 80]):
                continue
        if head:
            yield head, body, block
        head = body = ""
    if rest := f"{head} {text[position:]}".strip():
        yield rest, body, blocks[-1]


def _opened_block(head: str, outer: _Block) -> _Block | None:
    shape = _shape(head) if "namespace" in head or head.startswith("extern") else ""
    if linkage := re.fullmatch(r'extern "(C?)"', shape):
        return outer._replace(is_c=bool(linkage[1]))
    if namespace := re.fullmatch(r"(inline )?namespace\b ?([\w:]*)", shape):
        # The names in an inline or unnamed namespace are also found in the one around it.
        names = [] if namespace[1] else filter(None, namespace[2].split("::"))
        return outer._replace(scope=(*outer.scope, *names))
    return None


def _end_of_body(marks: Iterator[re.Match[str]]) -> int | None:
    depth = 1
    for mark in marks:
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            return mark.end()
    return None


def _ends_with_body(head: str, following: str) -> bool:
    """Whether the braces were a function's body, and not those of a class or of a value."""
    if head.count("(") != head.count(")") or following.lstrip().startswith((",", "{", ";", ">")):
        return False
    return "()" in _shape(head).partition("=")[0]


def _inside(head: str, body: str, c_types: set[str]) -> Iterator[tuple[Kind, str]]:
    """What a body adds beyond itself: an enum's constants, and a class's static initialisers."""
    if re.match(r"(?:typedef )?enum\b(?! class| struct)", head):
        yield from (("name", name) for name in re.findall(r"(?:^|, ?)(\w+)", body))
    elif "inline" in body and not re.match(r"template ?<(?! ?>)", head):
        for member in re.findall(_STATIC_MEMBER, body):
            if not _is_constant(member, "", c_types):
                yield "effect", member


def _classify(text: str, body: str, c_types: set[str]) -> Iterator[tuple[Kind, str]]:
    shape, is_template = re.subn(r"^(?:extern )?(?:template\b(?:<>)? ?)+", "", _shape(text))
    shape = re.sub(r"^(?:requires\b|&&|\|\|).*?(?=\b(?:class|struct) )", "", shape)
    if shape.startswith(("static_assert", "_Static_assert")):
        return
    if not shape or re.search(_EMITTING_ATTRIBUTE, text):
        yield "effect", text
    elif found := re.match(r"using namespace\b ?(.*)", shape):
        yield "directive", found[1]
    elif found := re.match(r"(namespace|using|concept) (\w+) ?=", shape):
        yield "namespace" if found[1] == "namespace" else "name", found[2]
    elif re.match(r"using\b", shape):
        # It may bring in the overloads of a function.
        yield from (("function", name) for name in re.findall(r"(\w+) ?(?:,|$)", shape))
    elif found := re.fullmatch(_CLASS + r"(?::[^{(]*)?(?:(\{\})(.*))?", shape):
        name, arguments, has_body, declarators = found.groups()
        if arguments or (name and has_body):
            yield "specialisation" if arguments else "class", name
        if shape.startswith("typedef"):
            yield from (("class", alias) for alias in re.findall(r"\w+", declarators or ""))
        elif declarators:
            yield "effect", text
    elif re.search(r"\btypedef\b", shape):
        yield "class" if re.fullmatch(r"typedef struct \w+ \w+", shape) else "name", _last_name(text, shape)
    elif found := re.search(_QUALIFIED_NAME + r" ?\(\)(?! ?\()", shape.partition("=")[0]):
        name = found[1].replace("<>", "")
        if not is_template and _is_emitted(text, shape, name):
            yield "effect", text
        elif found[2] or re.match(r"(?:extern )?template(?: ?< ?>| \w)", text):
            yield "specialisation", name
        else:
            yield "function", name
    else:
        yield _variable(text, body, shape, bool(is_template), c_types)


def _is_emitted(text: str, shape: str, name: str) -> bool:
    """Whether ``T name(...)`` is a function that other objects can call, or in truth a variable."""
    words = set(re.findall(r"\w+", shape))
    is_private = not words.isdisjoint({"static", "inline", "__inline", "constexpr"})
    if shape.endswith("{}"):
        return not is_private and "::" not in name  # A member may be inline by its declaration.
    if "extern" in words or shape.startswith("void ") or name.endswith("operator"):
        return False
    parameters = after_name(text, name.rpartition(":")[2].lstrip("~"))
    first = re.split(r"[,=)]", parameters)[0].strip() if parameters else "?"
    if re.fullmatch(_PARAMETER, first):
        return False
    # A name alone is a type or a value. A header can define a variable only if that is private.
    return is_private or shape.startswith("const ") or not re.fullmatch(r"[A-Za-z_:][\w:<>]*", first)


def _variable(text: str, body: str, shape: str, is_template: bool, c_types: set[str]) -> tuple[Kind, str]:
    declarator, has_value, _ = shape.partition("=")
    if re.match(r"extern\b", shape) and not has_value and "{}" not in shape:
        return "name", _last_name(text, shape)
    found = re.search(_QUALIFIED_NAME + r" ?(?:\[.*\]|\{\})* ?$", declarator)
    if found and (is_template or _is_constant(text, body, c_types)):
        return "specialisation" if found[2] or "::" in found[1] else "name", found[1].replace("<>", "")
    return "effect", text


def _last_name(text: str, shape: str) -> str:
    """The name that a typedef or a variable declares."""
    found = re.search(r"\( ?\* ?(\w+) ?\)", text) or re.search(r"(\w+)\W*$", shape.partition("[")[0])
    return found[1] if found else ""


def _is_constant(definition: str, body: str, c_types: set[str]) -> bool:
    """Whether a variable is private to the object, and gets its value without any code being run."""
    declarator, *value = re.split(r"[={]", definition, maxsplit=1)
    *type_words, _ = re.findall(r"\b[A-Za-z_]\w*", _shape(declarator)) or [""]
    if "constexpr" in type_words:
        return True
    others = [word for word in type_words if word not in ("static", "inline", "const")]
    is_plain = all(word in c_types or re.fullmatch(_PLAIN_TYPE, word) for word in others)
    return others != type_words and is_plain and not re.search(_RUNS_CODE, f"{''.join(value)} {body}")


def _shape(text: str) -> str:
    """The text with its parentheses and angle brackets emptied, and without attributes."""
    text = text.replace("->", " ")
    for opening, closing in ("()", "<>"):
        innermost = rf"\{opening}[^{opening}{closing}]*\{closing}"
        count = 1
        while count:
            text, count = re.subn(innermost, "\0", text)
        text = text.replace("\0", opening + closing)
    text = re.sub(rf"{_DECORATION}|\[\[.*?\]\]|\b__extension__\b", " ", text)
    return " ".join(text.split()).replace(":: ", "::").replace(" <>", "<>")
