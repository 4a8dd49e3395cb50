"""The wheelhouse while a build fills it. It holds this matrix's current wheels, and others' files.

A ledger in the folder notes which files wheelmatrix put there, and so may remove.
"""

import contextlib
import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix import wheelhouse
from wheelmatrix.builder import outside
from wheelmatrix.planning.model import Plan, WheelSpec
from wheelmatrix.release import evidence, files
from wheelmatrix.release.model import (
    Absence,
    DebugRecord,
    Failure,
    Manifest,
    PlannedCell,
    PublishedCell,
    ReleaseFile,
    SdistRecord,
    WheelRecord,
)
from wheelmatrix.source.listing import OUTPUT_MARK
from wheelmatrix.util import process, store, text
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.verify import command_inputs, foreign_wheels
from wheelmatrix.wheel import names

Note = Callable[[str], object]


class LedgerEntry(msgspec.Struct, frozen=True, omit_defaults=True):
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


class EarlierWheel(msgspec.Struct, frozen=True):
    """A wheel that a build or a merge had put here before this build began."""

    record: WheelRecord
    observation: outside.Observation | None
    of_this_matrix: bool | None
    """None if that is not known, as for a wheel that `merge` brought."""


@contextlib.contextmanager
def opened(folder: Path, plan: Plan, note: Note) -> Iterator["OutputFolder"]:
    """The wheelhouse, which one command at a time may change."""
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
    once = process.Once()

    def say_that_we_wait() -> None:
        once("waiting", lambda: note(f"waiting for {folder}"))

    with store.folder_locked(folder, say_that_we_wait):
        house = OutputFolder(folder, plan, note)
        yield house
        wheelhouse.commit(folder, house.manifest())


class OutputFolder:
    """Keeps the folder and its manifest in step, so that both are true whenever the build is stopped."""

    def __init__(self, folder: Path, plan: Plan, note: Note) -> None:
        self.folder = folder
        self.plan = plan
        self._note = note
        self._guard = threading.RLock()
        self._matrix = os.path.relpath(plan.file, folder)
        self._before = _read_manifest(folder)
        self._ledger = _read_ledger(folder)
        self.earlier = self._earlier_wheels()
        self.failed_earlier = {failure.cell for failure in self._before.failed}

        self._wheels: dict[str, WheelRecord] = {}
        self._sdists: dict[str, SdistRecord] = {}
        self._failed: dict[str, Failure] = {}
        self._skipped: dict[str, str] = {}
        self._published: Mapping[str, str] = {}
        self._sources: dict[str, str] = {}
        self._lost = self._before.lost
        self._added = [record for record in self._before.wheels if record.added and self.is_intact(record)]

    def is_intact(self, record: ReleaseFile) -> bool:
        return store.has_digest(self.folder / record.file, record.sha256)

    def start(
        self,
        current: Iterable[WheelRecord],
        of_others: Iterable[WheelRecord],
        skipped: dict[str, str],
        published: Mapping[str, str],
        sources: dict[str, str],
    ) -> None:
        """Keep the current wheels, set aside those of other packages, and remove the rest of ours.

        ``skipped`` has a reason for each such cell, and ``published`` the file that an index has for it.
        """
        self._published = published
        self._wheels = {record.file: record for record in current}
        self._skipped = skipped
        self._sources = sources
        spared_sdists = self._keep_current_sdists()
        set_aside = {record.file: record for record in of_others}
        for name, entry in self._ledger.items():
            if name in set_aside and entry.set_aside is None:
                self._note(
                    f"left {name} in place, but out of the manifest: it is of another package or matrix. "
                    "To publish both, give each matrix an -o of its own"
                )
            self._ledger[name] = replace(entry, set_aside=set_aside.get(name))
        # The manifest drops a wheel before the folder does, so it never names a file that is gone.
        self._save()
        staying = (*self._wheels.values(), *set_aside.values())
        spared = spared_sdists | {each.file for record in staying for each in (record, *record.debug_files)}
        for name in sorted(self._ledger.keys() - spared):
            self._remove(name)
        store.sweep(self.folder)
        self._save()

    def add(
        self,
        wheel: Path,
        record: WheelRecord,
        observation: outside.Observation,
        debug_files: Mapping[DebugRecord, Path],
    ) -> None:
        """Move in a verified wheel from ``staging``, and copy in its debug files."""
        with self._guard:
            other = self._wheels.get(record.file)
            if other:
                raise FailedError(
                    f"{record.file} is also the wheel of {other.cell}", "give the two cells different labels"
                )
            self._remove_superseded_by(record)
            self._reconcile_added_wheels(record)
            self._claim(record, LedgerEntry(record.sha256, observation, self._matrix))
            new_files = {}
            for each, path in debug_files.items():
                # Its name is a digest, so a file of that name with other bytes is a damaged copy.
                self._ledger[each.file] = LedgerEntry(each.sha256, matrix=self._matrix)
                if not self.is_intact(each):
                    new_files[each.file] = path
            self._wheels[record.file] = self._with_earlier_evidence(record)
            self._save(new_files | {record.file: wheel})

    def sdist_entry(self, package: str) -> LedgerEntry | None:
        """What is known of the package's sdist, if there is one."""
        record = self._sdists.get(text.hide_logins(package))
        return self._ledger[record.file] if record else None

    def remove_sdist(self, package: str) -> None:
        with self._guard:
            record = self._sdists.pop(text.hide_logins(package))
            self._save()
            self._remove(record.file)
            self._save()

    def add_sdist(self, sdist: Path, record: SdistRecord, key: str, observation: outside.Observation) -> None:
        """Move in an sdist from ``staging``."""
        with self._guard:
            self._claim(record, LedgerEntry(record.sha256, observation, self._matrix, key))
            self._sdists[text.hide_logins(record.package)] = record
            self._save({record.file: sdist})

    def amend(self, file: str, change: Callable[[WheelRecord], WheelRecord]) -> None:
        """Change a wheel's record. Other threads may have changed it since the caller looked."""
        with self._guard:
            self._wheels[file] = change(self._wheels[file])
            self._save()

    def fail(self, failures: Iterable[Failure]) -> None:
        with self._guard:
            self._failed |= {failure.cell: failure for failure in failures}
            self._save()

    def record_losses(self, lost: Iterable[str]) -> None:
        """Record what the release lost against its baseline, which `publish` then refuses."""
        with self._guard:
            self._lost = tuple(lost)
            self._save()

    def wheels(self) -> list[WheelRecord]:
        with self._guard:
            return list(self._wheels.values())

    def serves(self, record: WheelRecord, spec: WheelSpec) -> bool:
        """Whether a wheel is also the one that a spec asks for, as an abi3 wheel of an older Python is."""
        built_for = self.plan.wheel_of[record.cell]
        return built_for.can_stand_for(spec) and names.parse(record.file).supports(spec.python_version)

    def wheel_that_serves(self, spec: WheelSpec) -> WheelRecord | None:
        return next((record for record in self.wheels() if self.serves(record, spec)), None)

    def served_cells(self) -> set[str]:
        """The ids of the cells that have their wheel."""
        return {cell for record in self.wheels() for cell in record.cells}

    def manifest(self) -> Manifest:
        """The manifest as it stands, with everything in the order of the plan."""
        served = self.served_cells()
        planned, failed, published, skipped, pending = [], [], [], [], []
        for cell in self.plan.cells:
            planned.append(
                PlannedCell(
                    id=cell.id,
                    label=cell.label,
                    python=cell.python,
                    platform=cell.platform,
                    package=cell.options.package,
                )
            )
            if cell.id in self._failed:
                failed.append(self._failed[cell.id])
            elif cell.id in served:
                continue
            elif cell.id in self._published:
                published.append(PublishedCell(cell=cell.id, file=self._published[cell.id]))
            elif cell.id in self._skipped:
                skipped.append(Absence(cell=cell.id, reason=self._skipped[cell.id]))
            else:
                pending.append(Absence(cell=cell.id, reason="not built yet"))
        position = {cell.id: index for index, cell in enumerate(planned)}
        manifest = Manifest(
            plan=self.plan.digest,
            sources=self._sources,
            cells=tuple(planned),
            supports=self.plan.supports,
            wheels=(*sorted(self.wheels(), key=lambda record: position[record.cell]), *self._added),
            sdists=tuple(self._sdists.values()),
            failed=tuple(failed),
            skipped=tuple(skipped),
            pending=tuple(pending),
            published=tuple(published),
            lost=self._lost,
        )
        return evidence.with_failures_of([self._before], manifest)

    def _keep_current_sdists(self) -> set[str]:
        """Keep the sdists whose source is unchanged. Returns their files, and those of other matrices."""
        # A manifest holds no login, so its packages are compared in that form.
        wanted = {text.hide_logins(job.options.package) for job in self.plan.jobs if job.makes_sdist}
        sources = {text.hide_logins(package): digest for package, digest in self._sources.items()}
        is_same_plan = self._before.plan == self.plan.digest
        for record in self._before.sdists:
            package = record.package
            is_unchanged = package in sources and sources[package] == self._before.sources.get(package)
            if package in wanted and is_unchanged and is_same_plan and self.is_intact(record):
                self._sdists[package] = record
            if package in wanted:
                # `merge` may have brought it. It is ours all the same.
                self._ledger.setdefault(record.file, LedgerEntry(record.sha256, matrix=self._matrix))

        spared = {record.file for record in self._sdists.values()}
        for name, entry in self._ledger.items():
            if name.endswith(SdistRecord.SUFFIXES) and entry.matrix != self._matrix:
                spared.add(name)
        return spared

    def _earlier_wheels(self) -> list[EarlierWheel]:
        found = {name: entry.set_aside for name, entry in self._ledger.items() if entry.set_aside}
        found |= {record.file: record for record in self._before.wheels if record.provenance}
        wheels = []
        for name, record in found.items():
            entry = self._ledger.get(name)
            if entry is None or entry.sha256 != record.sha256:
                # `merge` brought it. It is ours all the same, though no build noted it.
                entry = self._ledger[name] = LedgerEntry(record.sha256)
            for each in record.debug_files:
                self._ledger.setdefault(each.file, LedgerEntry(each.sha256))
            of_this_matrix = entry.matrix == self._matrix if entry.matrix else None
            wheels.append(EarlierWheel(record, entry.observation, of_this_matrix))
        return wheels

    def _with_earlier_evidence(self, record: WheelRecord) -> WheelRecord:
        """A wheel that was built again to the same bytes keeps its results, and never loses a failure."""
        results = evidence.all_failures(self._before)
        for wheel in self.earlier:
            old, new = wheel.record.provenance, record.provenance
            # A pass says nothing of the same bytes with another package's new wheel.
            if wheel.record.file == record.file and old and new and old.siblings == new.siblings:
                results += wheel.record.evidence
        earlier = evidence.combine(replace(record, evidence=()), results)
        cell = next(cell for cell in self.plan.cells if cell.id == record.cell)
        return evidence.add_rebuilt(
            command_inputs.current_for_cell(earlier, self.plan, cell), record.evidence
        )

    def _remove_superseded_by(self, record: WheelRecord) -> None:
        """Remove wheels that were set aside, and turn out to be older ones of this package and cell."""
        for name, entry in list(self._ledger.items()):
            old = entry.set_aside
            if old and (old.project, old.cell) == (record.project, record.cell):
                self._remove(name)

    def _reconcile_added_wheels(self, record: WheelRecord) -> None:
        """Drop the wheels from `add` that a built wheel outdates, and tie the rest to a source.

        A wheel that `add` brought stays in the manifest until the release has a new version.
        """
        for added in list(self._added):
            if (added.file, added.sha256) == (record.file, record.sha256):
                self._added.remove(added)
            elif foreign_wheels.is_of_another_version(added, [record]):
                self._added.remove(added)
                self._note(f"left {added.file} in place, but out of the manifest: it is of another version")
            elif (
                not added.added_to
                and canonicalize_name(added.project) == canonicalize_name(record.project)
                and record.provenance
            ):
                # It was added before the first build, and is taken to be of that build's source.
                self._added[self._added.index(added)] = replace(added, added_to=record.provenance.source)

    def _remove(self, name: str) -> None:
        """Forget a wheel, and delete it unless someone has changed it."""
        entry = self._ledger.pop(name)
        if store.has_digest(self.folder / name, entry.sha256):
            (self.folder / name).unlink()
            self._note(f"removed {name}, which is out of date")

    def _claim(self, record: ReleaseFile, entry: LedgerEntry) -> None:
        """Note a file as ours before it is there, so that a killed build leaves no unknown file."""
        target = self.folder / record.file
        if target.exists() and not self.is_intact(record):
            raise FailedError(
                f"{target} is in the way, and wheelmatrix did not write it as it is", "move it, and run again"
            )
        self._ledger[record.file] = entry

    def _save(self, new_files: Mapping[str, Path] | None = None) -> None:
        _write_ledger(self.folder, self._ledger)
        wheelhouse.commit(self.folder, self.manifest(), new_files, is_final=False)


def _read_manifest(folder: Path) -> Manifest:
    """The manifest that is there. One of our own that is damaged counts as empty."""
    if not (folder / files.NAME).exists():
        return Manifest()
    try:
        return files.read(folder)
    except InputError as error:
        is_from_a_newer_release = "newer" in error.cause
        if _has_ledger(folder) and not is_from_a_newer_release:
            return Manifest()
        cause = f"{error.cause}, and would be overwritten"
        raise InputError(cause, "move it, or choose another -o") from None


def _has_ledger(folder: Path) -> bool:
    return (folder / OUTPUT_MARK).exists()


def _read_ledger(folder: Path) -> dict[str, LedgerEntry]:
    """The entries by file name. A damaged ledger has none, and then no file is removed."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode((folder / OUTPUT_MARK).read_bytes(), type=dict[str, LedgerEntry])
        return {name: entry for name, entry in entries.items() if Path(name).name == name}
    return {}


def _write_ledger(folder: Path, entries: dict[str, LedgerEntry]) -> None:
    store.write(folder / OUTPUT_MARK, msgspec.json.encode(entries))


def matrices_of(folder: Path, manifest: Manifest) -> list[Path]:
    """The matrix files from which the manifest's wheels were built into this folder."""
    entries = _read_ledger(folder)
    names = {entries[wheel.file].matrix for wheel in manifest.wheels if wheel.file in entries}
    return [Path(os.path.normpath(folder.resolve() / name)) for name in sorted(names) if name]
