"""Compiling a source without Python's headers, if it includes them and uses nothing of them.

Most files of a torch extension do, through ``torch/extension.h``. Without those headers an object cannot
depend on the Python, so the object cache shares it. Whether a file is compiled that way depends on the file
alone, and never on what the cache holds or on the matrix's other Pythons.
"""

import copy
import os
import re
import signal
from typing import NamedTuple

from wheelmatrix.shim import files, headers, object_cache, same_meaning
from wheelmatrix.shim.command import Command
from wheelmatrix.shim.config import Config

PYTHON_INCLUDE = "python-include"
"""In the job's home: a link to the folder of its Python's headers."""
STUB_FOLDER = "shim/python-stubs"

# Python.h chooses features of the C library, and includes headers on which files rely without saying so.
# math.h and stdlib.h, for example, give `abs` its overloads.
_PYTHON_H = """\
#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif
#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#if !defined(Py_LIMITED_API) || Py_LIMITED_API + 0 < 0x030b0000
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif
"""
STUBS = {
    "Python.h": _PYTHON_H,
    **dict.fromkeys(("torch/python.h", "pybind11/pybind11.h", "pybind11/stl.h"), "#include <Python.h>\n"),
}
"""The headers that are replaced, and what each holds instead."""
_LEADS_TO_PYTHON = {*STUBS, "torch/extension.h", "torch/torch.h"}

_INCLUDE = rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)'
_PLAIN_USE = r"\b(?:(?:py|pybind11)::\w+|Py(?:Object|Init_\w+)\b)"
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class Outcome(NamedTuple):
    compiled: object_cache.Compiled
    is_python_free: bool = False
    needs_python: str = ""
    """If it was compiled with Python's headers: why."""


class _Verdict(NamedTuple):
    needs_python: str
    other_files: set[str]
    """The files that only one of the two ways reads. The decision depends on them too."""


def compile_object(command: Command, scratch: str, *, with_scans: bool = False) -> Outcome | None:
    """``object_cache.compile_object``, without Python's headers if the source then means the same."""
    search = object_cache.search_of(command, command.sources[0])
    if search is None:
        return None
    without_python = _without_python(command)
    verdict = None
    if command.config.shares_across_pythons and _may_include_python(command, search):
        verdict = _compare(command, without_python, scratch)
    needs_python = verdict.needs_python if verdict else ""

    compiled = None
    if verdict and not needs_python:
        compiled = object_cache.compile_object(without_python, scratch, with_scans=with_scans)
        if compiled is None or _is_rejected(compiled):
            needs_python = "it does not compile without them"
    if not verdict or needs_python:
        compiled = object_cache.compile_object(command, scratch, with_scans=with_scans)
    if compiled is None:
        return None
    if verdict and with_scans:
        compiled.scans.append(headers.examine(command.config, search, verdict.other_files))
    return Outcome(compiled, bool(verdict) and not needs_python, needs_python)


def _without_python(command: Command) -> Command:
    home = command.config.home
    changed = copy.copy(command)
    # Not the stubs' own folder: gcc would ignore its -I if the project gave it as -isystem too.
    args = [arg.replace(f"{home}/{PYTHON_INCLUDE}", f"{home}/{STUB_FOLDER}/none") for arg in command.args]
    changed.args = [f"-I{home}/{STUB_FOLDER}", *args]
    return changed


def _may_include_python(command: Command, search: headers.Search) -> bool:
    """A quick look through the project's own files, which spares all other sources the preprocessing."""
    config = command.config
    folders = [folder for folder in map(os.path.abspath, search.folders) if config.is_in_project(folder)]
    wanted = [(os.getcwd(), name) for name in (*command.sources, *search.forced)]
    seen = set()
    found = False
    while wanted:
        beside, name = wanted.pop()
        found |= name in _LEADS_TO_PYTHON
        for folder in (beside, *folders):
            path = os.path.normpath(os.path.join(folder, name))
            if path in seen or not config.is_in_project(path) or not os.path.isfile(path):
                continue
            # The compiler would take the project's precompiled header, with all that it holds.
            if os.path.exists(f"{path}.gch") or os.path.exists(f"{path}.pch"):
                return False
            seen.add(path)
            included = re.findall(_INCLUDE, files.read(path))
            wanted += [(os.path.dirname(path), os.fsdecode(spelled)) for spelled in included]
    return found


def _compare(command: Command, without_python: Command, scratch: str) -> _Verdict | None:
    """Preprocess both ways. Returns None if the source does not include Python's headers, or is faulty."""
    config = command.config
    if re.search(rb"(?m)^PYBIND11_MODULE\b", files.read(command.sources[0])):
        return _Verdict("it uses PYBIND11_MODULE", set())
    wholes = _texts(command, scratch)
    whole_files = {path for text in wholes for path in text.files_read}
    if not _reads_python(config, whole_files):
        return None
    for whole in wholes:
        if use := re.search(_PLAIN_USE, whole.own):
            return _Verdict(f"it uses {use[0]}", set())

    reduced = _texts(without_python, scratch)
    reduced_files = {path for text in reduced for path in text.files_read}
    other_files = whole_files ^ reduced_files
    if len(reduced) != len(wholes) or _reads_python(config, reduced_files):
        return _Verdict("it includes further headers that need Python", other_files)
    for whole, text in zip(wholes, reduced, strict=True):
        if doubt := same_meaning.doubt(whole, text.outline()):
            return _Verdict(doubt, other_files)
    return _Verdict("", other_files)


def _texts(command: Command, scratch: str) -> list[same_meaning.Text]:
    return [same_meaning.Text(command.config, text) for text in headers.every_pass(command, scratch)]


def _reads_python(config: Config, paths: set[str]) -> bool:
    folder = os.path.realpath(f"{config.home}/{PYTHON_INCLUDE}")
    return folder in {os.path.realpath(parent) for parent in set(map(os.path.dirname, paths))}


def _is_rejected(compiled: object_cache.Compiled) -> bool:
    """Whether the compiler refused the source. A lack of memory must not decide how a file is compiled."""
    code, _, stderr = compiled.output
    return code not in (0, *_KILLED) and not re.search(rb"Killed|signal 9", stderr)
