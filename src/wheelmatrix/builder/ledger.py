"""A wheelhouse's private note of which files wheelmatrix put there, and so may remove."""

import contextlib
import os
from pathlib import Path

import msgspec

from wheelmatrix.builder import outside
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.source.listing import OUTPUT_MARK
from wheelmatrix.util import store


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One wheel. Its entry is written before the wheel is, so a killed build leaves no unknown file."""

    sha256: str
    observation: outside.Observation | None = None
    """What its job took from outside the source, if that is known here."""
    matrix: str = ""
    """The matrix file that it was built from, relative to the wheelhouse."""
    key: str = ""
    """For an sdist: the key of the job that made it. A wheel's is in the manifest."""
    set_aside: WheelRecord | None = None
    """Its record, while the manifest describes another package."""


def exists(folder: Path) -> bool:
    return (folder / OUTPUT_MARK).exists()


def read(folder: Path) -> dict[str, Entry]:
    """The entries by file name. A damaged ledger has none, and then no file is removed."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode((folder / OUTPUT_MARK).read_bytes(), type=dict[str, Entry])
        return {name: entry for name, entry in entries.items() if Path(name).name == name}
    return {}


def matrices(folder: Path, manifest: Manifest) -> list[Path]:
    """The matrix files from which the manifest's wheels were built into this folder."""
    entries = read(folder)
    names = {entries[wheel.file].matrix for wheel in manifest.wheels if wheel.file in entries}
    return [Path(os.path.normpath(folder.resolve() / name)) for name in sorted(names) if name]


def write(folder: Path, entries: dict[str, Entry]) -> None:
    store.write(folder / OUTPUT_MARK, msgspec.json.encode(entries))
