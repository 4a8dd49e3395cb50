"""Deciding whether a source means the same when some of its headers are dropped.

That it still compiles proves nothing: ``#ifdef`` chooses another branch, and a call another overload. So
the preprocessed text of all that remains must be equal, and the dropped text must hold nothing that the
rest could have used.

The project's own text may rely on whatever some header happens to include. A library's header is taken
to include what it needs, so that only an overload or a specialisation reaches it from elsewhere.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wheelmatrix.shim import declarations, files
from wheelmatrix.shim.config import Config
from wheelmatrix.shim.declarations import Declaration

_LINE_MARKER = r'\n# \d+ "(.*)"(.*)'
# C's headers put some typedefs and prototypes into whichever of them comes first.
_MOVABLE = r"\n(?:typedef ([\w ]+) (\w+);|extern [\w *]+?\b(\w+) \([^;{}]*;)"
_EMPTY_NAMESPACE = r"namespace \w+ \{\}\n"
_HARMLESS_PRAGMA = r"#pragma (?:once|(?:GCC|clang) (?:diagnostic|visibility|system_header)|nv_diag|.*unroll)"
_ONLY_FORWARD_DECLARATIONS = r"namespace [\w:]+\s*\{(?:[\w\s<>,.]*(?:class|struct) \w+;)*\s*\}"
_MEMBER = r"(?:(?<!\.)\.|\b->|[)\]]->)\w+\b(?!\s*::)"
_QUALIFIED_OR_DECLARED = r"(?:(?<=[\w>])::|\b(?:void|bool|int|auto)\s)\s*\w+(?=\s*\()"
_PUNCTUATION_TO_SPACES = bytes(code if re.match(rb"\w", bytes([code])) else ord(" ") for code in range(256))


class Outline(NamedTuple):
    """What is compared of a text."""

    files_read: list[str]
    own: str
    """The digest of the project's own text."""
    digests: dict[str, str]
    """The digest of each other file's text, less what is movable."""
    positions: dict[str, list[int]]
    """The places in the project's own text where each of those files has some."""
    movable: dict[str, list[str]]
    """What system headers say of each name whose declaration may move between them."""


class Text:
    """The output of one pass of the preprocessor, by file, without blank lines and indentation."""

    def __init__(self, config: Config, output: bytes) -> None:
        self.own = ""
        self.libraries: dict[str, str] = defaultdict(str)
        self.fixed: dict[str, str] = defaultdict(str)
        """The same, less what is movable."""
        self.positions: dict[str, list[int]] = defaultdict(list)
        self.movable: dict[str, list[str]] = defaultdict(list)
        self.movable_names: dict[str, set[str]] = defaultdict(set)
        """By the file that declares them."""

        _, *parts = re.split(_LINE_MARKER, "\n" + output.decode("latin-1"))
        paths = {name: os.path.abspath(os.fsdecode(name.encode("latin-1"))) for name in set(parts[::3])}
        self.files_read = {path for name, path in paths.items() if not name.startswith("<")}
        own_files = set(filter(config.is_in_project, paths.values()))
        for name, flags, piece in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if paths[name] in own_files:
                self.own += _trimmed(piece)
            elif (lines := _trimmed(piece)) and not re.fullmatch(_EMPTY_NAMESPACE, lines):
                self._add(paths[name], piece, lines, is_system="3" in flags)

    def outline(self) -> Outline:
        own = files.digest(self.own.encode())
        digests = {path: files.digest(text.encode()) for path, text in self.fixed.items()}
        return Outline(sorted(self.files_read), own, digests, self.positions, self.movable)

    def _add(self, path: str, piece: str, lines: str, *, is_system: bool) -> None:
        # This one header is meant to be included again and again, and repeats its prototypes.
        if path.endswith("/assert.h") and lines in self.libraries.get(path, ""):
            return
        self.libraries[path] += lines
        if len(self.own) not in self.positions[path]:
            self.positions[path].append(len(self.own))

        movable = list(re.finditer(_MOVABLE, piece)) if is_system else []
        for found in movable:
            meaning, type_name, function_name = found.groups()
            name = type_name or function_name
            self.movable_names[path].add(name)
            # A typedef of a typedef means what that one does.
            self.movable[name] += self.movable.get(meaning, [meaning or _trimmed(found[0])])
        if fixed := _trimmed(re.sub(_MOVABLE, "", piece)) if movable else lines:
            self.fixed[path] += fixed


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
    end = max(max(reduced.positions[path] + whole.positions[path]) for path in moved)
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
        declared = {declaration.name for declaration in declarations.read(own)}
        own = re.sub(_MEMBER, " ", own)
        self._own_words = _words(own)
        self._own_qualified = set(re.findall(r"\b(?=(\w+)\s*::\s*(\w+))", own))
        # These are opened, named in a using directive, or given an alias.
        self._own_namespaces = _words(" ".join(re.findall(r"\bnamespace\b([\w\s:=]+)", own)))
        # A member function may have the name of a global one, which it then has nothing to do with.
        self._own_globals = _words(re.sub(_QUALIFIED_OR_DECLARED, " ", own)) | declared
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
            return self._names(declaration.scope, name)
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
        is_standard = declaration.is_c or declaration.scope[:1] == ("std",)
        return name in self._library_words and not is_standard and not needs_dropped_class

    def _names(self, scope: tuple[str, ...], name: str) -> bool:
        """Whether the project's text may mean what a namespace declares under this name."""
        if not scope or not self._own_namespaces.isdisjoint(scope):
            return name in self._own_words
        return any((namespace, name) in self._own_qualified for namespace in scope)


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
    return re.sub(r"[^,]*=.*", "", arguments)


def _namespaces_with_content(text: str) -> frozenset[str]:
    count = 1
    while count:
        text, count = re.subn(_ONLY_FORWARD_DECLARATIONS, "", text)
    return frozenset("::".join(re.findall(r"namespace ([\w:]+)", text)).split("::"))


def _words(text: str) -> set[str]:
    return set(text.encode().translate(_PUNCTUATION_TO_SPACES).decode().split())


def _trimmed(piece: str) -> str:
    lines = "\n".join(filter(None, map(str.strip, piece.split("\n"))))
    return f"{lines}\n" if lines else ""
