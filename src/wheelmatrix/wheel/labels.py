"""Putting a variant's label into a wheel's version or name."""

import re
from typing import Literal

from packaging.version import Version

from wheelmatrix.errors import InputError

Naming = Literal["local", "suffix", "none"]

_LABEL = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*", re.ASCII | re.IGNORECASE)
_LONGEST = 100


def labelled(name: str, version: str, label: str, naming: Naming) -> tuple[str, str]:
    """A project's name and version, with the label where ``naming`` puts it."""
    if not label or naming == "none":
        return name, version
    if len(label) > _LONGEST or not _LABEL.fullmatch(label):
        raise InputError(
            f"{label[:_LONGEST]!r} cannot be a wheel's label",
            f"use up to {_LONGEST} letters and digits, with dots between the words, such as cu128.hopper",
        )
    if naming == "suffix":
        return "-".join([name, *re.split("[._-]", label.lower())]), version
    public, _, local = str(Version(version)).partition("+")
    words = str(Version(f"0+{label}").local).split(".")
    return name, f"{public}+{'.'.join(_joined(local.split('.') if local else [], words))}"


def _joined(local: list[str], label: list[str]) -> list[str]:
    """The local version, then the label, without saying twice the words in which they meet."""
    shared = max(size for size in range(len(local) + 1) if local[len(local) - size :] == label[:size])
    return local + label[shared:]
