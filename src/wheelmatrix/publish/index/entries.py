"""The catalog's entries for the files of a wheelhouse."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from wheelmatrix.compat import variants
from wheelmatrix.planning import shared_indexes
from wheelmatrix.publish import gate
from wheelmatrix.publish.index import catalog
from wheelmatrix.publish.index.catalog import File, Sdist
from wheelmatrix.release.model import SdistRecord, WheelRecord
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import metadata, names, variant_json
from wheelmatrix.wheel.variant_json import VariantMetadata

LABEL_PLACEHOLDER = "{label}"
_LARGEST_GITHUB_ASSET = (2 << 30) - 1


class LocalWheel(NamedTuple):
    """A wheel that is about to be published."""

    path: Path
    entry: File
    variant: VariantMetadata | None
    """For a wheel with a variant label in its name."""


def describe_wheel(wheel: WheelRecord, folder: Path, base_url: str = "") -> LocalWheel:
    """A wheel's entry, before ``listings`` has said which other indexes list it."""
    _check_names(wheel)
    path = gate.locate(folder, wheel.file)
    size = path.stat().st_size
    headers = metadata.read_metadata(path)

    url = ""
    if LABEL_PLACEHOLDER in base_url:
        # Each variant has a folder of its own there, so the file needs no label.
        url = _url(base_url.replace(LABEL_PLACEHOLDER, quote(wheel.label)), names.plain(wheel.file), size)
    elif base_url:
        url = _url(base_url, wheel.file, size)
    entry = File(
        file=wheel.file,
        name=wheel.name,
        version=wheel.version,
        variant=wheel.label,
        sha256=wheel.sha256,
        size=size,
        requires_python=headers.first("Requires-Python"),
        metadata=None if url else hashlib.sha256(bytes(headers)).hexdigest(),
        url=url,
        pure=wheel.pure,
    )
    return LocalWheel(path, entry, _variant_metadata(path, wheel))


def describe_sdist(sdist: SdistRecord, folder: Path, base_url: str = "") -> Sdist:
    """An sdist's entry. It belongs to no variant, so where each has its own URL it stays in the index."""
    size = gate.locate(folder, sdist.file).stat().st_size
    is_elsewhere = base_url and LABEL_PLACEHOLDER not in base_url
    return Sdist(
        file=sdist.file,
        sha256=sdist.sha256,
        size=size,
        requires_python=sdist.requires_python,
        url=_url(base_url, sdist.file, size) if is_elsewhere else "",
    )


def _check_names(wheel: WheelRecord) -> None:
    """Refuse a manifest whose names would put pages outside the index, or on top of its own files."""
    for part in (wheel.label, wheel.project):
        if not re.fullmatch(catalog.SEGMENT, part):
            raise InputError(f"{wheel.file}: {part!r} cannot name a folder of an index")
    own_index = wheel.index_folder or wheel.label
    if not re.fullmatch(catalog.FOLDER, own_index):
        raise InputError(f"{wheel.file}: {own_index!r} cannot name a folder of an index")
    if shared_indexes.is_reserved(own_index):
        raise InputError(
            f"{wheel.file}: an index keeps its own files under {own_index!r}",
            "use another label or index-folder",
        )


def _url(base_url: str, file: str, size: int) -> str:
    if urlsplit(base_url).hostname == "github.com" and size > _LARGEST_GITHUB_ASSET:
        fault = f"{file} is {text.size(size)}; a GitHub Release asset stays under 2 GiB"
        raise gate.refusal([fault], "use more arch sets")
    return f"{base_url.rstrip('/')}/{quote(file)}"


def _variant_metadata(path: Path, wheel: WheelRecord) -> VariantMetadata | None:
    name = names.parse(wheel.file)
    label = name.variant
    if not label:
        return None
    found = variant_json.read(path)
    if found is None or list(found.variants) != [label]:
        fault = f"{path.name} has no {variant_json.NAME} for the variant label {label}"
        raise gate.refusal([fault], "give the file its original name")
    # A build derives the properties from the bytes. Others' wheels may claim anything.
    if not wheel.cell and (
        archs := variants.false_claims(found.variants[label], wheel.libraries, name.platform)
    ):
        fault = f"{wheel.file} claims {', '.join(archs)}, where it does not run but uv would install it"
        raise gate.refusal([fault], f"correct its {variant_json.NAME}, as `wheelmatrix slice` does")
    return found
