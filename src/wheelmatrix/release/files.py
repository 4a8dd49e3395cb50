"""Reading and writing manifest.json."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from wheelmatrix.release.model import SCHEMA, Manifest
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import archs

NAME = "manifest.json"
LOGS = "logs"
MAX_BYTES = 128 << 20

# A name in the manifest's own folder: not hidden, with no separator and no control code.
_PLAIN_NAME = re.compile(r"[^/\\\x00-\x1f.][^/\\\x00-\x1f]{0,254}")
_SHA256 = re.compile("[0-9a-f]{64}")
_PYTHON = re.compile(r"3\.[0-9]{1,2}t?")
_LONGEST_QUOTE = 300
_REMAKE = "use the manifest.json that `wheelmatrix build`, `smoke` or `merge` wrote"


class _Header(msgspec.Struct):
    """The one field that every schema has."""

    schema: int


def locate(place: Path) -> Path:
    """The manifest's file, given that or its folder."""
    return place / NAME if place.is_dir() else place


def read(place: Path) -> Manifest:
    """The manifest in a file or folder."""
    path = locate(place)
    if not path.is_file():
        raise InputError(f"there is no manifest at {path}", _REMAKE)
    _require_readable_size(path.stat().st_size, str(path))
    return parse(path.read_bytes(), str(path))


def read_or_empty(folder: Path) -> Manifest:
    """A folder's manifest, or an empty one if it has none yet."""
    if (folder / NAME).exists():
        return read(folder)
    return Manifest()


def parse(data: bytes, origin: str) -> Manifest:
    """The manifest in these bytes, which came from ``origin``."""
    _require_readable_size(len(data), origin)
    try:
        data = data.decode(json.detect_encoding(data)).encode()
        schema = msgspec.json.decode(data, type=_Header).schema
        if schema > SCHEMA:
            raise InputError(
                f"{origin} has schema {schema}, from a newer wheelmatrix; this one reads schema {SCHEMA}",
                "upgrade wheelmatrix",
            )
        manifest = msgspec.json.decode(data, type=Manifest)
        _check_values(manifest)
    except RecursionError:
        raise InputError(f"{origin} nests far deeper than a manifest does", _REMAKE) from None
    except (msgspec.DecodeError, ValueError) as error:
        message = _with_line_number(str(error), data)
        raise InputError(f"{origin} is not a valid manifest: {message}", _REMAKE) from None
    return manifest


def encode(manifest: Manifest) -> bytes:
    """The bytes of a manifest's file. Manifests get published, so no URL in one keeps its login."""
    compact = text.hide_logins_in_json(msgspec.json.encode(manifest).decode())
    return msgspec.json.format(compact.encode(), indent=1) + b"\n"


def write(manifest: Manifest, folder: Path) -> None:
    """Write a folder's manifest, whole or not at all."""
    store.write(folder / NAME, encode(manifest))


def json_schema() -> dict[str, Any]:
    """The JSON Schema of manifest.json."""
    definitions: dict[str, Any] = msgspec.json.schema(Manifest)["$defs"]
    root = definitions.pop("Manifest")
    root["properties"]["schema"] = {"const": SCHEMA}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "wheelmatrix manifest",
        "required": ["schema", "wheels"],
        "$defs": definitions,
    }


def _require_readable_size(size: int, origin: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{origin} is larger than a manifest may be ({text.size(MAX_BYTES)})", _REMAKE)


def _check_values(manifest: Manifest) -> None:
    """Raise ``ValueError`` for what has the right type, and would still mislead the code that uses it."""
    if manifest.schema < 1:
        raise ValueError(f"there is no schema {manifest.schema}")

    for name, count in Counter(wheel.file for wheel in manifest.wheels).items():
        if count > 1:
            raise ValueError(f"it lists {name[:_LONGEST_QUOTE]} {count} times")
    for record in manifest.files:
        if not (_PLAIN_NAME.fullmatch(record.file) and record.file.endswith(record.SUFFIXES)):
            raise ValueError(
                f"{record.file[:_LONGEST_QUOTE]!r} is not the plain name of {record.NOUN} beside it"
            )
        if not _SHA256.fullmatch(record.sha256):
            raise ValueError(f"the sha256 of {record.file} is not 64 hexadecimal digits")
    for wheel in manifest.wheels:
        for gpu_arch in wheel.runs_on:
            archs.parse(gpu_arch)
    for sdist in manifest.sdists:
        Version(sdist.version)

    for cell in manifest.cells:
        if not _PYTHON.fullmatch(cell.python):
            raise ValueError(f"{cell.python[:_LONGEST_QUOTE]!r} is not a Python version")

    for failure in manifest.failed:
        leaves_folder = failure.log.startswith("/") or ".." in failure.log.split("/")
        if leaves_folder or not failure.log.isprintable():
            raise ValueError(f"the log {failure.log[:_LONGEST_QUOTE]!r} lies outside its folder")


def _with_line_number(message: str, data: bytes) -> str:
    """The parser's message, with a line in place of its byte offset."""
    found = re.search(r"\(byte (\d+)\)", message)
    if not found:
        return message
    line = data.count(b"\n", 0, int(found[1])) + 1
    return message.replace(found[0], f"(line {line})")
