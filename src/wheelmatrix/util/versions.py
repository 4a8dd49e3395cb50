"""Pythons and platforms, each parsed once into a type of its own."""

import enum
import os
import re
from typing import Self

import msgspec

_PYTHON = re.compile(r"(\d+)\.(\d+)(?:\.\d+)?(t?)")


class PythonVersion(msgspec.Struct, frozen=True, order=True):
    """A minor release of CPython. ``str`` gives ``3.12``, or ``3.14t`` for the free-threaded build."""

    major: int
    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``3.12`` or ``3.14t``. A patch number is dropped, since it changes no wheel."""
        found = _PYTHON.fullmatch(text)
        if found is None:
            raise ValueError(f"not a Python version: {text!r}")
        major, minor, suffix = found.groups()
        return cls(int(major), int(minor), free_threaded=suffix == "t")

    def __str__(self) -> str:
        return f"{self.number}t" if self.free_threaded else self.number

    @property
    def number(self) -> str:
        """``3.14``, whether or not it is free-threaded."""
        return f"{self.major}.{self.minor}"

    @property
    def interpreter_tag(self) -> str:
        """The first of a wheel's three tags: ``cp314``."""
        return f"cp{self.major}{self.minor}"

    @property
    def abi_tag(self) -> str:
        """The second of a wheel's three tags: ``cp314`` or ``cp314t``."""
        if self.free_threaded:
            return f"{self.interpreter_tag}t"
        # Until 3.8 the tag also named the memory allocator, pymalloc.
        if (self.major, self.minor) < (3, 8):
            return f"{self.interpreter_tag}m"
        return self.interpreter_tag


class Platform(enum.StrEnum):
    """The kind of Linux machine that a wheel is built for, or that builds it."""

    X86_64 = "x86_64"
    AARCH64 = "aarch64"


def build_machine() -> Platform | None:
    """The platform of this machine, which need not be a wheel's. None if it is neither of ours."""
    try:
        return Platform(os.uname().machine)
    except ValueError:
        return None
