"""The selector's build backend (PEP 517). It builds nothing: it fetches the wheel that suits this machine.

This package is copied into each selector sdist, beside ``table.json`` and ``machine_facts.py``, and runs
inside the user's installer. It may use only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import facts, lookup, transfer
from .refusal import Refusal


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    """Put the right wheel in ``wheel_directory``, and return its file name."""
    with refusals_explained():
        wheel = chosen_wheel()
        transfer.fetch(wheel["url"], wheel["sha256"], Path(wheel_directory, wheel["file"]))
    return str(wheel["file"])


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise SystemExit("wheelmatrix selector: this is not the project's source, so no sdist can be made of it")


def chosen_wheel() -> dict[str, Any]:
    """The table's entry of the wheel for this machine."""
    table = json.loads(Path(__file__).with_name("table.json").read_text(encoding="utf-8"))
    machine = facts.read(table)
    wheel = lookup.choose(table, machine)
    sys.stderr.write(f"wheelmatrix selector: chose {wheel['label']} for {machine.describe()}\n")
    return wheel


@contextlib.contextmanager
def refusals_explained() -> Iterator[None]:
    """End a hook that refuses with its message, which the installer shows, and with no traceback."""
    try:
        yield
    except Refusal as refusal:
        raise SystemExit(f"wheelmatrix selector: {refusal}") from None
