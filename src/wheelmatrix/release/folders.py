"""Merging folders of wheels: their manifests, and the files that those name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.release import evidence, files, merge, supports
from wheelmatrix.release.model import Manifest, SdistRecord, WheelRecord
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError


class _Merged(NamedTuple):
    manifest: Manifest
    copies: dict[str, Path]
    """For each file of the merged folder, where it lies now."""


def merge_folders(places: Sequence[Path], target: Path) -> Manifest:
    """Put the wheels, the logs and the joined manifest in ``target``. Nothing is written if they conflict.

    What ``target`` already holds is one more input, so that nothing there is lost.
    """
    # Taking the lock makes the folder, and a conflict must leave none. So a new one is checked first.
    merged = None
    if not target.is_dir():
        merged = _read_and_join(places, target)

    with store.folder_locked(target):
        # Another merge may have filled the new folder meanwhile.
        if merged is None or (target / files.NAME).exists():
            merged = _read_and_join(places, target)
        _remove_litter(target)
        for name, source in merged.copies.items():
            if source.resolve() != (target / name).resolve():
                store.copy(source, target / name)
        files.write(merged.manifest, target)
    return merged.manifest


def shortcomings(manifest: Manifest) -> list[str]:
    """What keeps a merged manifest from being a whole release."""
    faults = []
    for failure in manifest.failed:
        faults.append(f"{failure.cell} failed: {failure.cause or failure.kind}")
    for wheel in manifest.wheels:
        for level in evidence.failed_levels(wheel):
            faults.append(f"{wheel.file} failed its {level} test")
    for absence in manifest.skipped:
        faults.append(f"{absence.cell} was skipped: {absence.reason}")
    if manifest.pending:
        missing = ", ".join(absence.cell for absence in manifest.pending)
        faults.append(
            f"{text.plural(len(manifest.pending), 'cell')} missing: {missing}\n"
            "  fix: build the shards that hold them, and merge again"
        )
    return faults + supports.unmet(manifest)


def _read_and_join(places: Sequence[Path], target: Path) -> _Merged:
    paths = [files.locate(place) for place in places]
    if (target / files.NAME).exists():
        paths.append(target / files.NAME)
    inputs = {path: files.read(path) for path in _distinct(paths)}
    manifest = merge.merge({str(path): each for path, each in inputs.items()})

    folders = _distinct([target, *(path.parent for path in inputs)])
    copies = _find_logs(inputs)
    for wheel in manifest.wheels:
        copies[wheel.file] = _find_wheel(wheel, folders)
    for sdist in manifest.sdists:
        copies[sdist.file] = _find_sdist(sdist, folders)
    return _Merged(manifest, copies)


def _distinct(paths: Iterable[Path]) -> list[Path]:
    """Each file once, however it was named."""
    by_real_path = {path.resolve(): path for path in paths}
    return list(by_real_path.values())


def _remove_litter(target: Path) -> None:
    """Delete the half-written copies that a killed merge left."""
    store.sweep(target)
    for folder in list(target.glob(f"{files.LOGS}/**/")):
        store.sweep(folder)


def _find_wheel(wheel: WheelRecord, folders: Sequence[Path]) -> Path:
    """The wheel's file. A GPU runner need not send its copy back, but every copy must be the recorded one."""
    copies = _copies_of(wheel.file, folders)
    for copy in copies:
        if store.file_digest(copy) != wheel.sha256:
            raise _not_as_recorded(copy)
    return copies[0]


def _find_sdist(sdist: SdistRecord, folders: Sequence[Path]) -> Path:
    """The sdist's file. Each shard may have made one of its own, and the merge chose among them."""
    copies = _copies_of(sdist.file, folders)
    for copy in copies:
        if store.file_digest(copy) == sdist.sha256:
            return copy
    raise _not_as_recorded(copies[0])


def _copies_of(name: str, folders: Sequence[Path]) -> list[Path]:
    copies = [folder / name for folder in folders if (folder / name).is_file()]
    if not copies:
        raise InputError(
            f"{name} is in a manifest, but in none of the folders", "add the folder that built it"
        )
    return copies


def _not_as_recorded(path: Path) -> InputError:
    return InputError(
        f"{path} is not the file that the manifest records: its sha256 differs",
        "fetch or build that folder again, or remove the file",
    )


def _find_logs(inputs: Mapping[Path, Manifest]) -> dict[str, Path]:
    """The logs, by name. Where a job ran twice, the log that a failure cites is the one to keep."""
    candidates = []
    for path, manifest in inputs.items():
        folder = path.parent.resolve()
        cited = {failure.log for failure in manifest.failed}
        for name in _log_names(folder, cited):
            # The digest settles ties, so that the order of the inputs does not matter.
            preference = (name in cited, store.file_digest(folder / name))
            candidates.append((preference, name, folder / name))
    return {name: log for _, name, log in sorted(candidates)}


def _log_names(folder: Path, cited: set[str]) -> Iterator[str]:
    """A manifest may be a stranger's, so it cannot have other files copied by citing them as logs."""
    present = {str(log.relative_to(folder)) for log in folder.glob(f"{files.LOGS}/**/*")}
    for name in cited | present:
        path = folder / name
        is_log = name.endswith(".log") or name.startswith(f"{files.LOGS}/")
        is_whole = not name.endswith(store.PARTIAL)
        if is_log and is_whole and path.is_file() and path.resolve().is_relative_to(folder):
            yield name
