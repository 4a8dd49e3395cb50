"""Changing a wheelhouse: a folder with a release's files, its manifest and its page.

``build``, ``smoke``, ``add`` and ``merge`` all change one through ``commit``.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.page import page
from wheelmatrix.release import checks, evidence, files, merge
from wheelmatrix.release.model import Manifest, ReleaseFile
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError


class _Merged(NamedTuple):
    manifest: Manifest
    copies: dict[str, Path]
    """For each file of the merged folder, where it lies now."""


def commit(
    folder: Path, manifest: Manifest, new_files: Mapping[str, Path] | None = None, *, is_final: bool = True
) -> None:
    """Make a folder hold a manifest and its new files, by name. The caller holds the folder's lock.

    The files go first, so the manifest never names one that is not there. The page is slow to make, so
    only the last commit of a command writes it.
    """
    for name, source in (new_files or {}).items():
        target = folder / name
        if _is_staged(source, folder):
            source.replace(target)
        elif source.resolve() != target.resolve():
            store.copy(source, target)
    files.write(manifest, folder)
    if is_final:
        _write_page(folder)


def refresh_page(folder: Path) -> None:
    """Bring the page up to date. A command that holds the folder is not waited for: it writes a newer one."""
    with contextlib.suppress(BlockingIOError), store.folder_locked(folder, store.give_up):
        _write_page(folder)


@contextlib.contextmanager
def staging(folder: Path, name: str) -> Iterator[Path]:
    """A hidden subfolder, whose files ``commit`` moves instead of copying them."""
    subfolder = folder / f".{name}{store.PARTIAL}"
    subfolder.mkdir(exist_ok=True)
    try:
        yield subfolder
    finally:
        store.remove(subfolder)


def _is_staged(file: Path, folder: Path) -> bool:
    return file.parent.parent == folder and file.parent.name.endswith(store.PARTIAL)


def _write_page(folder: Path) -> None:
    """Write the page, unless somebody else's is there."""
    target = folder / page.NAME
    if not target.exists() or page.is_ours(target.read_bytes()):
        # It shows the manifest as that is stored, which is without logins.
        store.write(target, page.of_wheelhouse(files.read(folder)))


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
        _remove_partial_files(target)
        commit(target, merged.manifest, merged.copies)
    return merged.manifest


def shortcomings(manifest: Manifest, *, allow_pending: bool = False) -> list[str]:
    """What keeps a merged manifest from being a whole release."""
    faults = []
    for failure in manifest.failed:
        faults.append(f"{failure.cell} failed: {failure.cause or failure.kind}")
    for wheel in manifest.wheels:
        for level in evidence.failed_levels(wheel):
            faults.append(f"{wheel.file} failed its {level} test")
    for absence in manifest.skipped:
        faults.append(f"{absence.cell} was skipped: {absence.reason}")
    if manifest.pending and allow_pending:
        return faults
    if manifest.pending:
        missing = ", ".join(absence.cell for absence in manifest.pending)
        faults.append(
            f"{text.plural(len(manifest.pending), 'cell')} missing: {missing}\n"
            "  fix: build the shards that hold them, and merge again"
        )
    # Published wheels may keep a promise too, and only `publish` reads them.
    return faults if manifest.published else faults + checks.unmet_supports(manifest)


def _read_and_join(places: Sequence[Path], target: Path) -> _Merged:
    paths = [files.locate(place) for place in places]
    if (target / files.NAME).exists():
        paths.append(target / files.NAME)
    inputs = {path: files.read(path) for path in _distinct(paths)}
    manifest = merge.merge({str(path): each for path, each in inputs.items()})

    folders = _distinct([target, *(path.parent for path in inputs)])
    copies = _find_logs(inputs)
    for record in manifest.files:
        copies[record.file] = _find_file(record, folders)
    return _Merged(manifest, copies)


def _distinct(paths: Iterable[Path]) -> list[Path]:
    """Each file once, however it was named."""
    by_real_path = {path.resolve(): path for path in paths}
    return list(by_real_path.values())


def _remove_partial_files(target: Path) -> None:
    """Delete the half-written copies that a killed merge left."""
    store.sweep(target)
    for folder in list(target.glob(f"{files.LOGS}/**/")):
        store.sweep(folder)


def _find_file(record: ReleaseFile, folders: Sequence[Path]) -> Path:
    """A copy of a file that has the recorded bytes. A GPU runner need not send its own back."""
    copies = [folder / record.file for folder in folders if (folder / record.file).is_file()]
    if not copies:
        raise InputError(
            f"{record.file} is in a manifest, but in none of the folders", "add the folder that built it"
        )
    differing = [copy for copy in copies if store.file_digest(copy) != record.sha256]
    # Each shard may have made an sdist of its own, and the merge chose among them.
    if differing == copies or (differing and record.IS_REPRODUCIBLE):
        raise InputError(
            f"{differing[0]} is not the file that the manifest records: its sha256 differs",
            "fetch or build that folder again, or remove the file",
        )
    return next(copy for copy in copies if copy not in differing)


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
