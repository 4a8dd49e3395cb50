"""Making a release's selector sdist: the backend, the table that it looks up, and the project's metadata."""

import gzip
import io
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix.compat import choose, package_indexes
from wheelmatrix.compat.answer_table import AnswerTable
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices
from wheelmatrix.wheel import names
from wheelmatrix.wheel.metadata import Headers

_BACKEND = "wheelmatrix_selector"
_PYPROJECT = """\
# This is not the project's source. It is a selector, made by wheelmatrix: building it downloads
# the finished wheel that suits the machine.
[build-system]
requires = []
build-backend = "{backend}"
backend-path = ["."]
"""
_FIRST_WITH_DYNAMIC = "2.2"
# Every member has one date, so that the same release always gives the same bytes.
_DATE = 1_577_836_800


class WheelLink(NamedTuple):
    """Where the selector downloads a wheel."""

    url: str
    metadata_sha256: str | None = None
    """The hash of its METADATA, where that is served beside it."""


class BuiltSdist(NamedTuple):
    file: str
    data: bytes
    requires_python: str


def can_deliver(wheel: WheelRecord) -> bool:
    """Whether a selector can hand this wheel to pip, which wants the sdist's own name and version."""
    name = names.parse(wheel.file)
    has_own_name = not wheel.project or canonicalize_name(wheel.project) == name.name
    is_for_linux = all("linux" in tag.platform for tag in name.tags)
    return has_own_name and not Version(name.version).local and is_for_linux


def check_can_deliver_any(wheels: Iterable[WheelRecord]) -> None:
    """Refuse ``--selector`` for a wheelhouse that it could do nothing with."""
    if not any(can_deliver(wheel) for wheel in wheels):
        raise InputError(
            "--selector needs Linux wheels with the project's plain name and version, "
            "since pip discards any other wheel that an sdist gives it",
            "build with `naming: variant`",
        )


def build(
    project: str,
    version: str,
    description: bytes,
    wheels: Sequence[WheelRecord],
    links: Mapping[str, WheelLink],
    *,
    for_gpus: bool = False,
) -> BuiltSdist:
    """The selector for some wheels of a release.

    ``description`` is the METADATA of one of them, and ``links`` says where each can be downloaded.
    With ``for_gpus``, a machine with a GPU is refused a CPU wheel even if ``wheels`` holds no other.
    """
    pkg_info = _pkg_info(description, _common_requirements(wheels))
    release = describe_release(project, version, wheels, links, for_gpus=for_gpus)
    serves_metadata = all(links[wheel.file].metadata_sha256 for wheel in wheels)
    backend = f"{_BACKEND}:WithMetadata" if serves_metadata else _BACKEND
    members = {
        "PKG-INFO": bytes(pkg_info),
        "pyproject.toml": _PYPROJECT.format(backend=backend).encode(),
        f"{_BACKEND}/table.json": msgspec.json.encode(release),
        f"{_BACKEND}/machine_facts.py": (resources.files("wheelmatrix") / "machine_facts.py").read_bytes(),
    }
    for module in resources.files("wheelmatrix.publish.selector.backend").iterdir():
        if module.name.endswith(".py"):
            # In the selector, machine_facts.py lies in the backend's own package.
            source = module.read_bytes().replace(b"from wheelmatrix import ", b"from . import ")
            members[f"{_BACKEND}/{module.name}"] = source
    stem = names.stem(project, version)
    return BuiltSdist(f"{stem}.tar.gz", _archive(stem, members), pkg_info.first("Requires-Python"))


def describe_release(
    project: str,
    version: str,
    wheels: Sequence[WheelRecord],
    links: Mapping[str, WheelLink],
    *,
    for_gpus: bool = False,
) -> dict[str, Any]:
    """Return what the backend reads from ``table.json``. The wheels are in the order of preference."""
    table = AnswerTable()
    entries = []
    for wheel in sorted(wheels, key=choose.preference):
        entry = {
            "file": names.plain(wheel.file),
            "url": links[wheel.file].url,
            "metadata_sha256": links[wheel.file].metadata_sha256,
            "sha256": wheel.sha256,
            "label": wheel.label,
            "toolkit": wheel.toolkit,
            "terms": table.add(wheel),
            "torch_first": _torch_first(wheel),
            "rocm_first": _as_command(package_indexes.runtime_steps(wheel)),
        }
        entries.append(entry)
    return {
        "name": project,
        "version": version,
        "wheels": entries,
        "table": table,
        "for_gpus": for_gpus or bool(table.gpu_answers),
        "gpu_names": devices.name_tables(),
    }


def read_description(selector: bytes) -> bytes:
    """The PKG-INFO of a selector that ``build`` made."""
    with tarfile.open(fileobj=io.BytesIO(selector)) as archive:
        [member] = [member for member in archive if member.name.endswith("/PKG-INFO")]
        content = archive.extractfile(member)
        return content.read() if content else b""


def _torch_first(wheel: WheelRecord) -> dict[str, str] | None:
    """Where PyPI's torch would not do: the torch that does, and the command that installs it."""
    wanted = package_indexes.torch_of(wheel)
    steps = package_indexes.torch_steps(wheel, "none")
    if wanted is None or not steps:
        return None
    return {"version": wanted.version, "build": wanted.toolkit.label, "command": _as_command(steps)}


def _as_command(steps: Sequence[package_indexes.Prerequisite]) -> str:
    return " && ".join(step.pip_command() for step in steps)


def _common_requirements(wheels: Sequence[WheelRecord]) -> list[str] | None:
    """The dependencies that all the wheels have. None if they differ, or cannot be repeated."""
    distinct = {None if wheel.requires is None else frozenset(wheel.requires) for wheel in wheels}
    common = distinct.pop() if len(distinct) == 1 else None
    # A lock tool would take these from PyPI, and never run the backend that prevents it.
    for wheel in wheels:
        if package_indexes.torch_steps(wheel, "none") or package_indexes.runtime_steps(wheel):
            return None
    # A record's URL may have lost its login.
    if common is None or any("@" in line for line in common):
        return None
    return sorted(common)


def _pkg_info(description: bytes, requirements: list[str] | None) -> Headers:
    """The project's metadata, which PyPI shows, without what is true of one wheel only."""
    headers = Headers(description)
    for key in ("Requires-Dist", "License-File", "Dynamic"):
        headers.remove(key)
    if requirements is None:
        # Without this line, uv would believe that there are none.
        headers.add("Dynamic", ["Requires-Dist"])
    else:
        # A lock tool then needs no GPU, and what it records holds on every machine.
        headers.add("Requires-Dist", requirements)
    if Version(headers.first("Metadata-Version") or "0") < Version(_FIRST_WITH_DYNAMIC):
        headers.set("Metadata-Version", _FIRST_WITH_DYNAMIC)
    return headers


def _archive(folder: str, members: Mapping[str, bytes]) -> bytes:
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in sorted(members.items()):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(data)
            member.mtime = _DATE
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(plain.getvalue(), mtime=0)
