"""Warnings about how a wheel differs from its counterpart in the last release."""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix.release import contents, diff, records
from wheelmatrix.release.contents import WheelChange
from wheelmatrix.release.model import ContentWarning, Manifest, WheelRecord
from wheelmatrix.util import store, text
from wheelmatrix.vendors import sonames
from wheelmatrix.wheel import archive, metadata

_NAMES = ("files-removed", "size-jump", "new-dependency")
_CODE = re.compile(r"\.(?:py|pyd|so[.\d]*)$")
_JUMP_RATIO = 1.25
_JUMP_BYTES = 256 * 1024


def check(last: Manifest, new: Manifest) -> dict[str, list[ContentWarning]]:
    """By the file of each new wheel that has a counterpart, the warnings that it does not ignore."""
    found = {}
    for old, wheel in diff.closest_counterparts(last, new):
        change = contents.compare(old, wheel)
        warnings = [*_files_removed(change, wheel), *_size_jump(change), *_new_dependencies(old, wheel)]
        found[wheel.file] = [warning for warning in warnings if warning.name not in wheel.ignored_warnings]
    return found


def with_every_file(manifest: Manifest, place: Path) -> Manifest:
    """A record sums up the folders of a large wheel. Where the wheel is at hand, this lists all its files."""
    folder = place if place.is_dir() else place.parent
    wheels = []
    for wheel in manifest.wheels:
        is_summed_up = any(path.endswith("/") for path in wheel.contents)
        if is_summed_up and store.has_digest(folder / wheel.file, wheel.sha256):
            with archive.opened(folder / wheel.file) as opened:
                files = {name: each.file_size for name, each in opened.members.items() if not each.is_dir()}
            wheel = replace(wheel, contents=files)
        wheels.append(wheel)
    return replace(manifest, wheels=tuple(wheels))


def recorded(warnings: Iterable[ContentWarning], wheel: WheelRecord) -> WheelRecord:
    """A record with these warnings in the place of those that another baseline gave."""
    others = [warning for warning in wheel.warnings if warning.name not in _NAMES]
    return replace(wheel, warnings=(*others, *warnings))


def _files_removed(change: WheelChange, wheel: WheelRecord) -> Iterator[ContentWarning]:
    files = change.files or ()
    added = [file.path for file in files if file.old_size is None]
    # A module may have become a package, or be for another ABI. A library may have another version.
    successors = {_without_suffixes(path) for path in added if _CODE.search(path)} | _folders(added)
    folders = _folders(contents.by_lasting_name(wheel.contents))

    gone = set()
    for path in (file.path for file in files if file.size is None):
        is_ours_to_choose = path.startswith("*.dist-info/") or sonames.is_vendored(path)
        has_successor = _CODE.search(path) and _without_suffixes(path) in successors
        if not is_ours_to_choose and not has_successor:
            # A folder that is gone stands for all that it held.
            vanished_folders = [f"{folder}/" for folder in _folders([path]) - folders]
            gone.add(min([path, *vanished_folders], key=len))
    if gone:
        yield ContentWarning(
            "files-removed",
            f"it lacks {text.first_few(sorted(gone))}, which the last release had",
            "check the project's packages and package data; `wheelmatrix diff` lists the changes",
        )


def _without_suffixes(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


def _folders(paths: Iterable[str]) -> set[str]:
    """Every folder above these paths."""
    found: set[str] = set()
    for path in paths:
        parts = path.split("/")
        found.update("/".join(parts[:depth]) for depth in range(1, len(parts)))
    return found


def _size_jump(change: WheelChange) -> Iterator[ContentWarning]:
    smaller, larger = sorted((change.old_size, change.size))
    if smaller and larger - smaller >= _JUMP_BYTES and larger >= smaller * _JUMP_RATIO:
        most = f", most of all in {change.files[0].path}" if change.files else ""
        yield ContentWarning(
            "size-jump",
            f"it went from {text.size(change.old_size)} to {text.size(change.size)} "
            f"since the last release{most}",
            "`wheelmatrix inspect` says what takes the room in each",
        )


def _new_dependencies(old: WheelRecord, new: WheelRecord) -> Iterator[ContentWarning]:
    added = sorted(_dependencies(new) - _dependencies(old))
    if added and old.requires is not None:
        yield ContentWarning(
            "new-dependency",
            f"it requires {text.first_few(added)}, which the last release did not",
            "if users can do without it, make it an extra",
        )


def _dependencies(wheel: WheelRecord) -> set[str]:
    """The projects that it requires on Linux, with some Python that it installs on."""
    platform = records.name_of(wheel.file).platform
    pythons = [python.rstrip("t") for python in records.pythons([wheel]) if records.fits_tags(wheel, python)]
    machine = {"platform_machine": platform} if platform != "any" else {}
    places = [{**machine, "python_version": each, "python_full_version": f"{each}.0"} for each in pythons]
    found: set[str] = set()
    for requirement in metadata.requirements(wheel.requires or ()):
        with contextlib.suppress(ValueError):  # The marker compares what cannot be compared.
            if requirement.marker is None or any(map(requirement.marker.evaluate, places)):
                found.add(canonicalize_name(requirement.name))
    return found
