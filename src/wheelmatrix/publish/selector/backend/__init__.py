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
    with _refusals_explained():
        wheel = _chosen_wheel()
        transfer.fetch(wheel["url"], wheel["sha256"], Path(wheel_directory, wheel["file"]))
    return str(wheel["file"])


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise SystemExit("wheelmatrix selector: this is not the project's source, so no sdist can be made of it")


def _prepare_metadata(metadata_directory: str, config_settings: object = None) -> str:
    """Make a dist-info folder with the right wheel's METADATA, and return its name."""
    with _refusals_explained():
        wheel = _chosen_wheel()
        name, version, _ = wheel["file"].split("-", 2)
        folder = Path(metadata_directory, f"{name}-{version}.dist-info")
        folder.mkdir(exist_ok=True)
        transfer.fetch(f"{wheel['url']}.metadata", wheel["metadata_sha256"], folder / "METADATA")
    return folder.name


class WithMetadata:
    """The backend for an index that serves each wheel's METADATA beside it (PEP 658).

    Without the hook for metadata, an installer downloads a whole wheel to learn its dependencies. uv does
    so even where it then takes a wheel variant in place of the selector.
    """

    build_wheel = staticmethod(build_wheel)
    build_sdist = staticmethod(build_sdist)
    prepare_metadata_for_build_wheel = staticmethod(_prepare_metadata)


def _chosen_wheel() -> dict[str, Any]:
    """Return the entry of the wheel for this machine."""
    release = json.loads(Path(__file__).with_name("table.json").read_text(encoding="utf-8"))
    machine = facts.read(release)
    wheel = lookup.choose(release, machine)
    sys.stderr.write(f"wheelmatrix selector: chose {wheel['label']} for {machine.describe()}\n")
    return wheel


@contextlib.contextmanager
def _refusals_explained() -> Iterator[None]:
    """End a hook that refuses with its message, which the installer shows, and with no traceback."""
    try:
        yield
    except Refusal as refusal:
        raise SystemExit(f"wheelmatrix selector: {refusal}") from None
