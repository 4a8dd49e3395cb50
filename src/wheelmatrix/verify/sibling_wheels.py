"""The wheels that meet a wheel's requirements of its release's other packages, so that no index is asked."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelmatrix.release import records, releases
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util import store
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.wheel import metadata, names


def among(
    release: Iterable[WheelRecord], wheel: WheelRecord, python: PythonVersion, folder: Path
) -> tuple[Path, ...]:
    """For each other project: the wheel that this one asks for, or whose label is most like its own."""
    own_platform = records.name_of(wheel.file).platform
    platform = os.uname().machine if own_platform == "any" else own_platform
    installable = []
    for other in release:
        is_other = _project(other) != _project(wheel)
        if is_other and records.fits_tags(other, str(python), platform) and (folder / other.file).is_file():
            installable.append(other)
    required = list(metadata.requirements(wheel.requires or ()))

    def likeness(other: WheelRecord) -> tuple[bool, bool, bool, int]:
        name = records.name_of(other.file)
        is_asked_for = any(
            canonicalize_name(each.name) == name.name and each.specifier.contains(name.version, True)
            for each in required
        )
        # A label starts with its toolkit, as in cu128.torch2.9.hopper.
        our_parts, their_parts = wheel.label.split("."), other.label.split(".")
        shared = set(our_parts) & set(their_parts)
        return is_asked_for, other.label == wheel.label, our_parts[0] == their_parts[0], len(shared)

    found: list[Path] = []
    for project, candidates in releases.group_by(installable, _project).items():
        found += with_alias(folder / max(candidates, key=likeness).file, project)
    return tuple(found)


def with_alias(wheel: Path, project: str) -> tuple[Path, ...]:
    """A wheel and, if its name has a suffix, an empty one of the project's name that requires it."""
    name = names.parse(wheel.name)
    if name.name == project:
        return (wheel,)
    stem = names.stem(project, name.version)
    file = f"{stem}-py3-none-any.whl"
    headers = [f"Name: {project}", f"Version: {name.version}", f"Requires-Dist: {name.name}"]
    members = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", *headers, ""]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{stem}.dist-info/{each},,\n" for each in ("METADATA", "WHEEL", "RECORD")),
    }

    def write(folder: Path) -> None:
        with zipfile.ZipFile(folder / file, "w") as archive:
            for member, content in members.items():
                archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/{member}"), content)

    return wheel, store.cached_folder("sources", f"alias-{store.digest(members)[:24]}", write) / file


def _project(record: WheelRecord) -> str:
    return canonicalize_name(record.project or records.name_of(record.file).name)
