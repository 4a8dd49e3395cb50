"""The single values that settings take: what each may be, and its normal form.

Each function takes the text as it is written, and raises InputError if it is wrong.
"""

import functools
import re
from collections.abc import Collection

from wheelmatrix.config import templates
from wheelmatrix.config.forms import many, scalar
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import parse_size

NO_POLICY = "none"
_MAX_NAME_LENGTH = 32
_LABEL_NAME = re.compile(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*")

_NUMBER = r"(?P<number>\d{1,15}(?:\.\d{1,9})?)"
_TIME_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
# One part of a time such as `1h 30m`. Only the last part may lack a unit.
_TIME_PART = re.compile(rf"{_NUMBER} ?(?P<unit>{_TIME_UNIT}|$) ?")
_SECONDS_BY_INITIAL = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_TIME_LENGTH = 100


def name(written: str) -> str:
    """The name of an arch set or a feature, as a wheel's local version will have it."""
    if len(written) > _MAX_NAME_LENGTH or not _LABEL_NAME.fullmatch(written):
        raise InputError(
            f"{written!r} cannot be part of a wheel's label",
            f"use up to {_MAX_NAME_LENGTH} ASCII letters and digits, with single -, _ or . between them",
        )
    # Installers normalise a local version: lower case, dots between its parts, and no leading zeros.
    parts = []
    for part in re.split("[-_.]", written.lower()):
        parts.append(str(int(part)) if part.isdigit() else part)
    return ".".join(parts)


def variable(written: str) -> str:
    """The name of an environment variable."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", written):
        raise InputError(f"{written!r} is not a variable's name", "write NAME: value")
    return written


def cmake_variable(written: str) -> str:
    """The name of a CMake variable, which may have a type (``NAME:BOOL``) and a pasted ``-D``."""
    bare = written.removeprefix("-D")
    if not re.fullmatch(r"[A-Za-z_][\w.+-]*(:[A-Z]+)?", bare):
        raise InputError(f"{written!r} is not a CMake variable's name", "write NAME: value")
    return bare


def _text(written: str, placeholders: Collection[str] = (), *, is_command: bool = False) -> str:
    if not written.strip():
        raise InputError("the value is empty", "give one, or remove the key")
    return templates.check_placeholders(written.strip(), placeholders, is_command=is_command)


def _package(written: str) -> str:
    package = _text(written)
    if "git+" in package:
        from wheelmatrix.source import git

        git.parse_source(package)
    return package


def _switch(written: str) -> bool:
    word = written.strip().lower()
    if word in ("true", "yes", "on"):
        return True
    if word in ("false", "no", "off"):
        return False
    fix = "write true or false"
    if re.search(r"v\d$", word):
        fix = "write true; CPU levels go under cpu-level"
    raise InputError(f"{written!r} is neither true nor false", fix)


def _count(written: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,3}", written.strip()):
        raise InputError(f"{written!r} is not a count", "write a whole number from 1 to 9999")
    return int(written)


def _duration(written: str) -> float:
    """A length of time, in seconds."""
    word = written.strip().lower()[:_MAX_TIME_LENGTH]
    seconds = 0.0
    for part in _TIME_PART.finditer(word):
        initial = part["unit"][:1]
        seconds += float(part["number"]) * _SECONDS_BY_INITIAL[initial]
    left_over = _TIME_PART.sub("", word)
    if left_over or not seconds:
        raise InputError(f"{written!r} is not a length of time", "write seconds, or a time such as 90m or 2h")
    return seconds


def _requirement(written: str, placeholders: Collection[str] = ()) -> str:
    # Importing the parser takes longer than planning a small matrix, and most have no requirement.
    from packaging.requirements import InvalidRequirement, Requirement

    line = _text(written, placeholders)
    example = templates.example_of(line)
    try:
        Requirement(example)
    except (InvalidRequirement, RecursionError):
        fix = "write one such as numpy>=2, one to an item"
        raise InputError(f"{line!r} is not a requirement", fix) from None
    return line


def _manylinux(written: str) -> str:
    """A policy as ``2_28``, from that, ``2.28``, ``manylinux_2_28`` or ``manylinux2014``."""
    word = written.strip().lower().removeprefix("manylinux").lstrip("_-")
    if word == "2014":
        return "2_17"
    if word == NO_POLICY:
        return word
    if not re.fullmatch(r"2[._]\d\d", word):
        raise InputError(f"{written!r} is not a manylinux policy", "write one such as 2_28, or none")
    return word.replace(".", "_")


def _library(written: str) -> str:
    word = written.lower()
    if not re.fullmatch(r"[a-z][\w-]*", word):
        raise InputError(f"{written!r} is not a library's name", "write one such as cublas")
    return word


def _module(written: str) -> str:
    if not all(part.isidentifier() for part in written.split(".")):
        raise InputError(f"{written!r} is not a module's name", "write what follows `import` in Python")
    return written


TEXT = scalar("text", _text)
VALUE = scalar(
    "text",
    functools.partial(templates.check_placeholders, known=templates.BUILD_PLACEHOLDERS),
    {"type": ["string", "number", "boolean", "null"]},
)
"""Text for the build. It may be empty, and keeps its spaces."""
HOOK = scalar("command", lambda written: _text(written, templates.BUILD_PLACEHOLDERS, is_command=True))
TEST = scalar("command", lambda written: _text(written, templates.TEST_PLACEHOLDERS, is_command=True))
PATH = scalar("path", _text)
NAME = scalar("name", name)
SWITCH = scalar("`true`", _switch, {"type": "boolean"})
BOOLEAN = SWITCH._replace(name="`true`, `false`")
PACKAGES = many(scalar("text", _package), least=1)
VERSION = scalar("text", templates.check_version)
COUNT = scalar("number", _count, {"type": "integer", "minimum": 1})
DURATION = scalar("time", _duration)
SIZE = scalar("size", parse_size)
REQUIREMENT = scalar("requirement", _requirement)
DEPENDENCY = scalar("requirement", lambda written: _requirement(written, templates.BUILD_PLACEHOLDERS))
MANYLINUX = scalar("policy", _manylinux)
LIBRARY = scalar("name", _library)
MODULE = scalar("module", _module)
