"""Remembering from which source each uploaded file was built, since a repository keeps no manifest.

A receipt is named by its file's hash, so it holds for any repository. Only this machine has it.
"""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from wheelmatrix.cache import store
from wheelmatrix.manifest.model import Provenance
from wheelmatrix.publish.upload.distributions import Distribution


def keep(files: Iterable[Distribution]) -> None:
    """Write a receipt for each file whose source is known."""
    # An upload needs no cache, so it goes on where there is none to write to.
    with contextlib.suppress(OSError):
        for file in files:
            if file.source:
                store.write(_path(file.sha256), f"{file.source.source} {file.source.checkout}")


def source_of(sha256: str) -> Provenance | None:
    """The source of the file with this hash. None if it was not uploaded from here."""
    # The hash comes from the repository, and becomes a file name.
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        return None
    try:
        source, _, checkout = _path(sha256).read_text().partition(" ")
    except OSError:
        return None
    return Provenance(source=source, checkout=checkout)


def _path(sha256: str) -> Path:
    return store.cache_dir() / "downloads" / "upload-receipts" / sha256
