"""Compiling a source without Python's headers, if it includes them and uses nothing of them.

Most files of a torch extension do, through ``torch/extension.h``. Without those headers an object cannot
depend on the Python, so the object cache shares it. Whether a file is compiled that way depends on the file
alone, and never on what the cache holds or on the matrix's other Pythons.
"""

import copy
import functools
import itertools
import json
import os
import re
import signal
import threading
from collections.abc import Iterable
from typing import NamedTuple

from wheelmatrix.shim import (
    declarations,
    files,
    headers,
    object_cache,
    preprocessed,
    replacement_headers,
    same_meaning,
)
from wheelmatrix.shim.command import Command
from wheelmatrix.shim.config import Config

PYTHON_INCLUDE = "python-include"
"""In the job's home: a link to the folder of its Python's headers."""

_LEADS_TO_PYTHON = {*replacement_headers.HEADERS, "torch/extension.h", "torch/torch.h"}

_INCLUDE = rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)'
_MODULE = rb"\n(PYBIND11_MODULE|PyMODINIT_FUNC)\b"
_PLAIN_USE = r"\b(?:(?:py|pybind11)::\w+|Py(?:Object|Init_\w+)\b)"
_REPORT_OF_A_KILL = rb"(?m)Killed signal terminated|died due to signal 9|(?:^|: )Killed$"
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class Outcome(NamedTuple):
    compiled: object_cache.Compiled
    is_python_free: bool = False
    needs_python: str = ""
    """If it was compiled with Python's headers: why."""


def compile_object(command: Command, scratch: str, *, with_scans: bool = False) -> Outcome | None:
    """``object_cache.compile_object``, without Python's headers if the source then means the same."""
    search = object_cache.search_of(command, command.sources[0])
    if search is None:
        return None
    trial = _Trial(command, scratch, with_scans)
    includes = _own_includes(command, search)
    may_include_python = not _LEADS_TO_PYTHON.isdisjoint(itertools.chain(search.forced, *includes.values()))
    python_free = trial.run(includes) if may_include_python else None
    compiled = python_free or object_cache.compile_object(command, scratch, with_scans=with_scans)
    if compiled is None:
        return None
    if with_scans and trial.other_files:
        compiled.scans.append(headers.examine(command.config, search, trial.other_files))
    return Outcome(compiled, python_free is not None, trial.needs_python)


class _Trial:
    """One try at doing without Python's headers."""

    def __init__(self, command: Command, scratch: str, with_scans: bool) -> None:
        self.needs_python = ""
        self.other_files: set[str] = set()
        """The files that only one of the two ways reads. The decision depends on them too."""
        self._command = command
        self._reduced = _without_python(command)
        self._scratch = scratch
        self._compile = functools.partial(
            object_cache.compile_object, self._reduced, scratch, with_scans=with_scans
        )

    def run(self, own_files: Iterable[str]) -> object_cache.Compiled | None:
        """Returns None if the source must be compiled as usual."""
        self.needs_python = _reason_not_to_try(self._command, own_files)
        if self.needs_python:
            return None
        passes: list[bytes] = []
        preprocess = functools.partial(headers.every_pass, self._command, self._scratch)
        thread = threading.Thread(target=lambda: passes.extend(preprocess()))
        thread.start()
        # An object in the cache comes with the outlines of its text, which saves making them again.
        cached = self._compile(note=None)
        is_cached = cached is not None and cached.output.code == 0
        note = cached.note if cached and is_cached else self._describe_reduced_text()
        thread.join()

        is_same = self._compare(passes, note)
        if is_cached and not is_same:
            # The outlines name files, and may be from a machine where those lie elsewhere.
            if os.path.isfile(self._command.output):
                os.unlink(self._command.output)
            is_cached = False
            note = self._describe_reduced_text()
            is_same = self._compare(passes, note)
        if not is_same:
            return None
        compiled = cached if is_cached else self._compile(note=note)
        if compiled is None or _is_rejected(compiled):
            self.needs_python = "it does not compile without them"
            return None
        return compiled

    def _describe_reduced_text(self) -> str:
        passes = headers.every_pass(self._reduced, self._scratch)
        return json.dumps([preprocessed.Text(self._command.config, text).outline() for text in passes])

    def _compare(self, passes: list[bytes], note: str) -> bool:
        """Whether the source includes Python's headers, and means the same without them."""
        config = self._command.config
        outlines = [preprocessed.Outline(*outline) for outline in json.loads(note)]
        self.needs_python = ""
        includes_python = False
        for text, reduced in itertools.zip_longest(passes, outlines[: len(passes)]):
            whole = preprocessed.Text(config, text)
            includes_python |= _reads_python(config, whole.files_read)
            if use := re.search(_PLAIN_USE, declarations.without_literals(whole.own)):
                self.needs_python = f"it uses {use[0]}"
            elif reduced is None or _reads_python(config, reduced.files_read):
                self.needs_python = "it includes further headers that need Python"
            else:
                self.other_files |= whole.files_read.symmetric_difference(reduced.files_read)
                self.needs_python = same_meaning.doubt(whole, reduced)
            if self.needs_python:
                return False
        return includes_python


def _reason_not_to_try(command: Command, own_files: Iterable[str]) -> str:
    if not command.config.shares_across_pythons:
        return "`share-across-pythons` is false"
    # A precompiled header or a module carries its headers from one compile into others.
    is_header = any(name.endswith(("-header", "-module")) for name in command.languages)
    has_flag = any(arg.startswith(("-emit-pch", "-include-pch", "-fmodule")) for arg in command.args)
    if is_header or has_flag or any(os.path.exists(f"{path}.gch") for path in own_files):
        return "it makes or uses a precompiled header"
    before, *module = re.split(_MODULE, files.read(command.sources[0]), maxsplit=1)
    if module and len(re.findall(rb"#\s*if", before)) == len(re.findall(rb"#\s*endif", before)):
        return f"it uses {module[0].decode()}"
    return ""


def _without_python(command: Command) -> Command:
    home = command.config.home
    changed = copy.copy(command)
    # Not the replacements' own folder: gcc would ignore its -I if the project gave it as -isystem too.
    args = [
        arg.replace(f"{home}/{PYTHON_INCLUDE}", f"{home}/{replacement_headers.EMPTY_FOLDER}")
        for arg in command.args
    ]
    changed.args = [f"-I{home}/{replacement_headers.FOLDER}", *args]
    return changed


def _own_includes(command: Command, search: headers.Search) -> dict[str, list[str]]:
    """For each of the project's files that a source may include, by its path: the names that it includes.

    This quick look ignores ``#if`` and macros. It spares most sources the preprocessing.
    """
    config = command.config
    folders = [folder for folder in map(os.path.abspath, search.folders) if config.is_in_project(folder)]
    wanted = [(os.getcwd(), name) for name in (*command.sources, *search.forced)]
    found: dict[str, list[str]] = {}
    while wanted:
        beside, name = wanted.pop()
        for folder in (beside, *folders):
            path = os.path.normpath(os.path.join(folder, name))
            if config.is_in_project(path) and os.path.isfile(path) and os.path.realpath(path) not in found:
                path = os.path.realpath(path)
                found[path] = [os.fsdecode(spelled) for spelled in re.findall(_INCLUDE, files.read(path))]
                wanted += [(os.path.dirname(path), included) for included in found[path]]
    return found


def _reads_python(config: Config, paths: Iterable[str]) -> bool:
    folder = os.path.realpath(f"{config.home}/{PYTHON_INCLUDE}")
    return folder in {os.path.realpath(parent) for parent in set(map(os.path.dirname, paths))}


def _is_rejected(compiled: object_cache.Compiled) -> bool:
    """Whether the compiler refused the source. A lack of memory must not decide how a file is compiled."""
    code, _, stderr = compiled.output
    return code not in (0, *_KILLED) and not re.search(_REPORT_OF_A_KILL, stderr)
