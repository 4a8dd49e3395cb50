"""A wheel's software bill of materials: a CycloneDX document in ``dist-info/sboms`` (PEP 770).

It has no date, no path and no random number, so the wheel's bytes stay reproducible.
"""

import contextlib
import functools
import json
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec
from packaging.utils import canonicalize_name

from wheelmatrix.util.errors import FailedError
from wheelmatrix.wheel import metadata
from wheelmatrix.wheel.archive import Archive

if TYPE_CHECKING:
    from cyclonedx.validation.json import JsonStrictValidator

NAME = "sboms/wheelmatrix.cdx.json"
OF_AUDITWHEEL = "sboms/auditwheel.cdx.json"
"""Both lie in the dist-info folder. Ours takes the place of auditwheel's."""

_WHEEL = "wheel"
_LIBRARY = "wheelmatrix:library"
_LICENCE_FILE = "wheelmatrix:license-file"


class Component(msgspec.Struct, frozen=True, kw_only=True, order=True):
    """A package of someone else's, of which a wheel holds libraries."""

    name: str
    version: str = ""
    purl: str = ""
    licence: str = ""
    """An SPDX expression; empty if it is not known."""
    libraries: tuple[str, ...] = ()
    """The files that were copied in, and the static archives that were linked in."""
    licence_files: tuple[str, ...] = ()
    """Relative to ``dist-info/licenses``."""

    @property
    def title(self) -> str:
        """As in ``libgomp.so.1 (libgomp 15.1.0)``."""
        package = f"{self.name} {self.version}".strip()
        libraries = ", ".join(self.libraries) or package
        return libraries if libraries == package else f"{libraries} ({package})"


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """What a wheel was built from, and with."""

    commit: str = ""
    is_modified: bool = False
    """Whether its source differed from that commit."""
    toolkits: tuple[tuple[str, str], ...] = ()
    """The name and the version of each."""


class _Property(msgspec.Struct):
    name: str
    value: str = ""


class _Licence(msgspec.Struct):
    expression: str = ""


class _Entry(msgspec.Struct):
    """What is read of a component of CycloneDX."""

    type: str = ""
    name: str = ""
    version: str = ""
    purl: str = ""
    licenses: list[_Licence] = []
    properties: list[_Property] = []

    def values_of(self, name: str) -> tuple[str, ...]:
        return tuple(each.value for each in self.properties if each.name == name)


class _Document(msgspec.Struct):
    components: list[_Entry] = []


def make(origin: Origin, components: Sequence[Component]) -> bytes:
    """The bill of a wheel whose name and version ``for_release`` is still to fill in."""
    wheel: dict[str, Any] = {"type": "library", "bom-ref": _WHEEL, "name": _WHEEL}
    if origin.commit:
        wheel["pedigree"] = {"commits": [{"uid": origin.commit}]}
        if origin.is_modified:
            wheel["pedigree"]["notes"] = "The source had changes that this commit lacks."

    entries = [{"type": "platform", "name": name, "version": version} for name, version in origin.toolkits]
    entries += map(_entry, components)
    for number, entry in enumerate(entries):
        entry["bom-ref"] = f"component-{number}"
    references = [entry["bom-ref"] for entry in entries]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "wheelmatrix"}]},
            "component": wheel,
        },
        "components": entries,
        "dependencies": [{"ref": _WHEEL, "dependsOn": references}, *({"ref": each} for each in references)],
    }
    _check(document)
    return msgspec.json.encode(document)


def for_release(bill: bytes, name: str, version: str) -> bytes:
    """The bill, for a wheel of this name and version. One that is not of our making stays as it is."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(bill)
        purl = f"pkg:pypi/{canonicalize_name(name)}@{quote(version, safe='')}"
        document["metadata"]["component"].update(name=name, version=version, purl=purl)
        # Tools that sign a bill want a serial number.
        document.pop("serialNumber", None)
        document["serialNumber"] = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(document)).urn
        return json.dumps(document, indent=1).encode() + b"\n"
    return bill


def components_in(wheel: Archive, name: str = NAME) -> list[Component]:
    """The libraries' packages in one of a wheel's bills; none if it lacks that, or it cannot be read."""
    data = metadata.read_small_member(wheel, f"{metadata.dist_info(wheel)}/{name}")
    try:
        entries = msgspec.json.decode(data, type=_Document).components
    except (ValueError, msgspec.DecodeError, RecursionError):
        return []
    return [_component(entry) for entry in entries if entry.type == "library"]


def found_by_auditwheel(wheel: Archive) -> list[Component]:
    """The system packages that auditwheel's bill names. It says nothing of their files or licences."""
    listed = components_in(wheel, OF_AUDITWHEEL)
    return sorted({component for component in listed if not component.purl.startswith("pkg:pypi/")})


def _entry(component: Component) -> dict[str, Any]:
    properties = [{"name": _LIBRARY, "value": name} for name in component.libraries]
    properties += [{"name": _LICENCE_FILE, "value": name} for name in component.licence_files]
    entry = {
        "type": "library",
        "name": component.name,
        "version": component.version,
        "purl": component.purl,
        "licenses": component.licence and [{"expression": component.licence}],
        "properties": properties,
    }
    return {key: value for key, value in entry.items() if value}


def _component(entry: _Entry) -> Component:
    return Component(
        name=entry.name,
        version=entry.version,
        purl=entry.purl,
        licence=entry.licenses[0].expression if entry.licenses else "",
        libraries=entry.values_of(_LIBRARY),
        licence_files=entry.values_of(_LICENCE_FILE),
    )


def _check(document: object) -> None:
    fault = _validator().validate_str(json.dumps(document))
    if fault:
        cause = f"its SBOM would break the CycloneDX schema: {str(fault).splitlines()[0]}"
        raise FailedError(cause, "report this, with the log")


@functools.cache
def _validator() -> "JsonStrictValidator":
    from cyclonedx.schema import SchemaVersion  # Slow to import.
    from cyclonedx.validation.json import JsonStrictValidator

    return JsonStrictValidator(SchemaVersion.V1_6)
