"""Deciding whether a source means the same when some of its headers are dropped.

That it still compiles proves nothing: ``#ifdef`` chooses another branch, and a call another overload. So
the preprocessed text of all that remains must be equal, and the dropped text must hold nothing that the
rest could have used.

The project's own text may rely on whatever some header happens to include. A library's header is taken
to include what it needs, so that only a dropped overload or specialisation can matter to it.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable

from wheelmatrix.shim import declarations
from wheelmatrix.shim.declarations import Declaration
from wheelmatrix.shim.preprocessed import Outline, Text

_HARMLESS_PRAGMA = r"#pragma (?:once|(?:GCC|clang) (?:diagnostic|visibility|system_header)|nv_diag|.*unroll)"
_ONLY_FORWARD_DECLARATIONS = r"namespace [\w:]+\s*\{(?:[\w\s<>,.]*(?:class|struct) \w+;)*\s*\}"
_MEMBER = r"(?:(?<!\.)\.|\b->|[)\]]->)\w+\b(?!\s*::)"
_QUALIFIED_OR_DECLARED = r"(?:(?<=[\w>])::|\b(?:void|bool|int|auto)\s)\s*\w+(?=\s*\()"
_PUNCTUATION_TO_SPACES = bytes(code if re.match(rb"\w", bytes([code])) else ord(" ") for code in range(256))


def doubt(whole: Text, reduced: Outline) -> str:
    """Why the reduced text may not mean what the whole one does. Empty if it does."""
    outline = whole.outline()
    if outline.own != reduced.own:
        return "its text depends on Python's macros"
    for path in reduced.positions:
        if outline.digests.get(path) != reduced.digests.get(path):
            return f"the text of {os.path.basename(path)} depends on Python's macros"

    remaining = [text for path, text in whole.fixed.items() if path in reduced.positions]
    namespaces = set(map(_namespaces_with_content, remaining))
    remainder = _Remainder(whole.own, "".join(remaining), namespaces)
    movable = set(reduced.movable).union(*(whole.movable_names[path] for path in reduced.positions))
    for name in sorted(filter(remainder.mentions, movable)):
        if set(whole.movable.get(name, ())) != set(reduced.movable.get(name, ())):
            return f"the declaration of {name} depends on Python's macros"

    dropped = [text for path, text in whole.libraries.items() if path not in reduced.positions]
    if reason := _could_use(dropped, remainder):
        return reason

    # A header that Python's brought in may now come later, and is then as good as dropped until there.
    moved = {
        path for path, places in reduced.positions.items() if whole.positions.get(path, places) != places
    }
    if not moved:
        return ""
    places = {place for path in moved for place in reduced.positions[path] + whole.positions[path]}
    for place in places:
        before = declarations.without_literals(whole.own[:place])
        if before.count("{") != before.count("}"):
            return "a header that comes with Python's is included again within braces"
    end = max(places)
    moved_text = [text for path, text in whole.libraries.items() if path in moved]
    return _could_use(moved_text, _Remainder(whole.own[:end], "", namespaces))


class _Remainder:
    """The names in the text that stays."""

    def __init__(self, own: str, libraries: str, namespaces: set[frozenset[str]]) -> None:
        """``namespaces`` has, for each library's file, the names of those that it opens."""
        own = re.sub(r"(?m)^#.*", "", declarations.without_literals(own))
        for alias in re.finditer(r"namespace (\w+) ?= ?[\w:]+;", own):
            if len(re.findall(rf"\b{alias[1]}\b", own)) == own.count(alias[0]):  # Nothing uses it.
                own = own.replace(alias[0], "")
        self._own_declarations = declarations.read(own)
        own = re.sub(_MEMBER, " ", own)
        self._own_words = _words(own)
        self._own_qualified = set(re.findall(r"\b(?=(\w+)\s*::\s*(\w+))", own))
        used = re.findall(r"\b(?:using namespace|namespace \w+ ?=)([\w\s:]+)", own)
        self._used_namespaces = _words(" ".join(used))
        # A variable or a member function may have the name of a global function, and nothing to do with it.
        called = re.findall(r"\b\w+(?=\s*\(|<)", re.sub(_QUALIFIED_OR_DECLARED, " ", own))
        self._own_globals = {*called, *(declaration.name for declaration in self._own_declarations)}
        self._library_words = _words(libraries)
        self._namespaces = namespaces

    def mentions(self, name: str) -> bool:
        return name in self._own_words or name in self._library_words

    def can_see(self, scope: Iterable[str]) -> bool:
        """Whether any lookup could enter a namespace."""
        unnamed = set(scope) - self._own_words
        return not unnamed or any(unnamed <= opened for opened in self._namespaces)

    def could_use(self, declaration: Declaration, classes: set[str]) -> bool:
        """``classes`` are those that only the dropped text defines."""
        *qualifiers, name = declaration.name.split("::")
        if declaration.kind == "directive":
            return True
        if declaration.kind == "namespace":
            return any(qualifier == name for qualifier, _ in self._own_qualified)
        if declaration.kind in ("class", "name"):
            # A global typedef or constant can hide nothing. Python's show that the compile would fail.
            is_harmless = declaration.kind == "name" and not declaration.scope and not name.startswith("Py")
            return not is_harmless and self._names(declaration.scope, name)
        is_deduction_guide = f") -> {name}<" in declaration.text
        if is_deduction_guide or not classes.isdisjoint(qualifiers):
            return False

        if name != "operator" and not self.mentions(name):
            return False

        arguments = _arguments(declaration, name)
        needs_dropped_class = any(
            not classes.isdisjoint([word, qualifier + word, qualifier.rstrip(":")])
            for qualifier, word in re.findall(r"\b(\w+::)?(\w+)\b(?! ?::)", arguments)
        )
        if declaration.kind == "specialisation":
            return not needs_dropped_class and name not in classes
        if name == "operator":
            return not needs_dropped_class
        # A value can be converted to a class, but not to one whose template arguments must be deduced.
        is_deduced = declaration.text.startswith("template") and needs_dropped_class
        own_names = self._own_words if declaration.scope else self._own_globals
        if name in own_names and not is_deduced:
            return True
        is_of_c = declaration.is_c or declaration.text.startswith("extern ")
        is_standard = is_of_c or declaration.scope[:1] == ("std",)
        return name in self._library_words and not is_standard and not needs_dropped_class

    def _names(self, scope: tuple[str, ...], name: str) -> bool:
        """Whether the project's text may mean what a namespace declares under this name."""
        if name not in self._own_words:
            return False
        if not scope or scope[-1] in self._used_namespaces:
            return True
        if {(scope[-1], name), *itertools.pairwise(scope)} <= self._own_qualified:
            return True
        for each in self._own_declarations:
            inside = (*each.scope, *each.name.split("::"))
            words = f"{each.text} {each.body}"
            if inside[:1] == scope[:1] and name in words and name in _words(words):
                return True
        return not self._used_namespaces.isdisjoint(scope) and (scope[-1], name) in self._own_qualified


def _could_use(texts: list[str], remainder: _Remainder) -> str:
    """Why the remainder may not do without these texts. Empty if it can."""
    found = _declarations_in("".join(texts))
    for declaration in found:
        if declaration.kind == "effect":
            return f"a header that comes with Python's has `{declaration.name[:80]}`"

    visible_scopes = set(filter(remainder.can_see, {each.scope for each in found}))
    visible = [each for each in found if each.scope in visible_scopes]
    classes = {each.name.rpartition(":")[2] for each in visible if each.kind == "class"}
    classes |= {"::".join([*each.scope[-1:], each.name]) for each in found if each.kind == "class"}
    # Names come first, since a function is less certain to be the one that was meant.
    for declaration in sorted(visible, key=lambda each: each.kind in ("function", "specialisation")):
        if remainder.could_use(declaration, classes):
            return f"it may use {'::'.join([*declaration.scope, declaration.name])}"
    return ""


@functools.lru_cache(maxsize=4)  # The passes of a GPU compiler mostly drop the same text.
def _declarations_in(text: str) -> list[Declaration]:
    """What a text declares. A pragma that may outlast it counts as an effect."""
    text = declarations.without_literals(text)
    pragmas = [line for line in re.findall(r"(?m)^#.*", text) if not re.match(_HARMLESS_PRAGMA, line)]
    if text.count("visibility push") != text.count("visibility pop"):
        pragmas.append("#pragma GCC visibility")
    effects = [Declaration("effect", pragma) for pragma in pragmas]
    return effects + declarations.read(re.sub(r"(?m)^#.*", "", text))


def _arguments(declaration: Declaration, name: str) -> str:
    """The parameters of a function that have no default, or the arguments of a specialisation."""
    rest = declarations.after_name(declaration.text, name)
    arguments = re.split(r"\) ?(?:const|noexcept|->|\{|$)|> ?(?::(?!:)|\{)", rest)[0]
    if declaration.kind == "specialisation":
        return arguments.partition("=")[0]
    return re.sub(r"[^,]*=.*", "", arguments)


def _namespaces_with_content(text: str) -> frozenset[str]:
    count = 1
    while count:
        text, count = re.subn(_ONLY_FORWARD_DECLARATIONS, "", text)
    return frozenset("::".join(re.findall(r"namespace ([\w:]+)", text)).split("::"))


def _words(text: str) -> set[str]:
    return set(text.encode().translate(_PUNCTUATION_TO_SPACES).decode().split())
