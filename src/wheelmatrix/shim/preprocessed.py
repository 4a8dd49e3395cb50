"""Sorting the output of the preprocessor by file, in a form that can be compared with another's."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from wheelmatrix.shim import files, headers
from wheelmatrix.shim.config import Config

_LINE_MARKER = r'\n# \d+ "(.*)"(.*)'
# C's headers put some typedefs and prototypes into whichever of them comes first.
_MOVABLE = r"\n(?:typedef ([\w ]+) (\w+);|extern [\w *]+?\b(\w+) \([^;{}]*;)"
_EMPTY_NAMESPACE = r"namespace \w+ \{\}\n"
_LASTING_PRAGMA = r"#pragma (?:pack|STDC|GCC (?:visibility|optimize|target|\w+_options)|clang attribute).*"
# A project may bring its own copy, which is replaced like any other.
_VENDORED_PYBIND11 = "/include/pybind11/"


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
    """The output of one pass, without blank lines and indentation."""

    def __init__(self, config: Config, output: bytes) -> None:
        self.files_read: set[str] = set()
        self.libraries: dict[str, str] = defaultdict(str)
        """The text of each file that is not the project's own."""
        self.fixed: dict[str, str] = defaultdict(str)
        """The same, less what is movable, and with the pragmas that it stands under."""
        self.positions: dict[str, list[int]] = defaultdict(list)
        self.movable: dict[str, list[str]] = defaultdict(list)
        self.movable_names: dict[str, set[str]] = defaultdict(set)
        """By the file that declares them."""
        self._pragmas: list[str] = []

        own = []
        position = 0
        # The included files that are open, or None for the project's own. `#line` changes only a name.
        stack: list[str | None] = [None]
        _, *parts = re.split(_LINE_MARKER, "\n" + output.decode("latin-1"))
        for name, flags, piece in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            if "1" in flags:
                stack.append(self._enter(config, name))
            elif "2" in flags:
                stack = stack[:-1] or stack
            lines = _trimmed(piece)
            if stack[-1] is None:
                own.append(lines)
                position += len(lines)
            elif lines and not re.fullmatch(_EMPTY_NAMESPACE, lines):
                self._add(stack[-1], piece, lines, position, is_system="3" in flags)
            if "#pragma" in lines:
                self._follow_pragmas(lines)
        self.own = "".join(own)

    def outline(self) -> Outline:
        own = files.digest(self.own.encode())
        digests = {path: files.digest(text.encode()) for path, text in self.fixed.items() if text}
        return Outline(sorted(self.files_read), own, digests, self.positions, self.movable)

    def _enter(self, config: Config, name: str) -> str | None:
        if name.startswith("<"):  # As in <built-in>.
            return name
        path = os.path.abspath(headers.path_in_line_marker(name.encode("latin-1")))
        self.files_read.add(path)
        return None if config.is_in_project(path) and _VENDORED_PYBIND11 not in path else path

    def _add(self, path: str, piece: str, lines: str, position: int, *, is_system: bool) -> None:
        # This one header is meant to be included again and again, and repeats its prototypes.
        if path.endswith("/assert.h") and lines in self.libraries.get(path, ""):
            return
        if path not in self.libraries:
            # libstdc++ includes some of its headers under this one, and some of the time.
            self.fixed[path] = "".join(each for each in self._pragmas if "push(default)" not in each)
        self.libraries[path] += lines
        if position not in self.positions[path][-1:]:
            self.positions[path].append(position)

        movable = list(re.finditer(_MOVABLE, piece)) if is_system else []
        for found in movable:
            meaning, type_name, function_name = found.groups()
            name = type_name or function_name
            self.movable_names[path].add(name)
            # A typedef of a typedef means what that one does.
            self.movable[name] += self.movable.get(meaning, [meaning or _trimmed(found[0])])
        self.fixed[path] += _trimmed(re.sub(_MOVABLE, "", piece)) if movable else lines

    def _follow_pragmas(self, lines: str) -> None:
        for pragma in re.findall(_LASTING_PRAGMA, lines):
            if "pop" not in pragma:
                self._pragmas.append(pragma)
                continue
            while self._pragmas and "push" not in self._pragmas.pop():
                pass


def _trimmed(piece: str) -> str:
    lines = "\n".join(filter(None, map(str.strip, piece.split("\n"))))
    return f"{lines}\n" if lines else ""
