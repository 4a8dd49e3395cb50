"""Uploading a wheelhouse's releases to PyPI, or to an index that works like it.

A repository keeps no manifest, so this machine keeps a receipt of the source that each uploaded file was
built from. A receipt is named by its file's hash, and so holds for any repository.
"""

import contextlib
import fnmatch
import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from wheelmatrix.publish import gate, retry
from wheelmatrix.publish.index import catalog, entries
from wheelmatrix.publish.index.catalog import File
from wheelmatrix.publish.outcome import Progress, Publication, PublishedFile, Status, no_progress
from wheelmatrix.publish.selector import sdist as selector_sdist
from wheelmatrix.publish.selector.sdist import WheelLink
from wheelmatrix.publish.upload import pypi_rules
from wheelmatrix.publish.upload.pypi_rules import Limits
from wheelmatrix.publish.upload.repository import RemoteFile, Repository, upload_with_twine
from wheelmatrix.release import merge, releases
from wheelmatrix.release.model import Manifest, Provenance, WheelRecord
from wheelmatrix.release.releases import ProjectRelease
from wheelmatrix.util import net, process, store, text
from wheelmatrix.util.errors import UnavailableError, WheelmatrixError
from wheelmatrix.wheel import metadata, names

_DAYS_OPEN = 14
_HASHES_BEST_FIRST = ("sha256", "sha512", "sha1", "md5")

Listings = Mapping[str, Mapping[str, RemoteFile]]
"""What the repository holds, by package and file name."""


class Distribution(NamedTuple):
    """A wheel or an sdist that is to be uploaded."""

    file: str
    path: Path
    name: str
    version: str
    sha256: str
    source: Provenance | None = None
    """The source that it was built from, where that is known."""


def publish(
    manifest: Manifest,
    folder: Path,
    repository: Repository,
    *,
    size_limit_mib: int = pypi_rules.SIZE_LIMIT_MIB,
    selector_root: str = "",
    only_sdists: Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Publication:
    """Upload the files that the repository lacks, from a wheelhouse that has passed the gate.

    With ``selector_root``, the URL of a static index that holds the wheel variants, a selector goes in
    their place. With ``only_sdists``, the sdists that match these globs go, and no wheel.
    """
    if selector_root:
        selector_sdist.check_can_deliver_any(manifest.wheels)
    limits = pypi_rules.Limits(size_limit_mib, repository.public)
    with tempfile.TemporaryDirectory(prefix="wheelmatrix-selector-") as scratch:
        batch = Batch(folder, limits, selector_root, Path(scratch))
        for release in releases.split(manifest):
            if only_sdists:
                batch.add_sdists(release, only_sdists)
            else:
                batch.add(release)
        gate.refuse(batch.faults, "fix these, or publish to a static index (--to FOLDER or s3://...)")
        files = batch.distributions

        if not dry_run:
            process.reap_orphans()  # The twine of a killed run may still be uploading.
        listings = _listings(repository, files)
        missing = _missing(files, listings, repository.public)
        warnings = batch.warnings + _check_sources(missing, files, listings)
        if not dry_run:
            _write_receipts(files)
            _upload(repository, missing, progress)

    publication = Publication(wheels=[], sdists=[], warnings=warnings)
    for file in files:
        kind = publication.wheels if file.file.endswith(".whl") else publication.sdists
        status: Status = "new" if file in missing else "present"
        kind.append(PublishedFile(file=file.file, sha256=file.sha256, status=status))
    return publication


def clashes(file: Distribution, remote: Mapping[str, RemoteFile], public: bool) -> Iterator[str]:
    """Why a repository that holds these files of the package cannot take this one."""
    existing = remote.get(file.file)
    if existing:
        algorithm = next((name for name in _HASHES_BEST_FIRST if name in existing.hashes), None)
        if algorithm is None:
            yield f"{file.file} is already published, and the index gives no hash to compare"
        elif existing.hashes[algorithm].lower() != _digest(file, algorithm):
            yield f"{file.file} is already published with other bytes"
    elif public:
        closing_time = datetime.now(UTC) - timedelta(days=_DAYS_OPEN)
        times = [other.upload_time for other in _same_release(file, remote) if other.upload_time]
        if any(time.astimezone(UTC) < closing_time for time in times):
            yield f"{file.file}: PyPI takes no new file on a release that is over {_DAYS_OPEN} days old"


class Batch:
    """The files to upload, gathered release by release, with their faults and warnings."""

    def __init__(self, folder: Path, limits: Limits, selector_root: str, scratch: Path) -> None:
        """The selectors, which download from ``selector_root``, are written into ``scratch``."""
        self.distributions: list[Distribution] = []
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self._folder = folder
        self._limits = limits
        self._selector_root = selector_root
        self._scratch = scratch

    def add(self, release: ProjectRelease) -> None:
        """Add a release's files. The sdist goes last, or pip would turn to it before the wheels arrive."""
        wheels = release.manifest.wheels
        deliverable = [wheel for wheel in wheels if selector_sdist.can_deliver(wheel)]
        if self._selector_root and deliverable:
            self._add_wheels([wheel for wheel in wheels if not self._is_left_to_static_index(wheel)])
            self._add_selector(release, deliverable)
            for sdist in release.manifest.sdists:
                self.warnings.append(f"{sdist.file} stays behind, since the selector takes its name")
        else:
            self._add_wheels(wheels)
            self.add_sdists(release, ["*"])

    def add_sdists(self, release: ProjectRelease, globs: Sequence[str]) -> None:
        for sdist in release.manifest.sdists:
            if any(fnmatch.fnmatchcase(sdist.file, glob) for glob in globs):
                self._add_sdist(release, gate.locate(self._folder, sdist.file), sdist.version)

    def _is_left_to_static_index(self, wheel: WheelRecord) -> bool:
        """Whether a wheel that the repository would not take is left to the static index."""
        if names.variant_label(wheel.file):
            return True
        size = gate.locate(self._folder, wheel.file).stat().st_size
        return size > self._limits.size and selector_sdist.can_deliver(wheel)

    def _add_wheels(self, wheels: Sequence[WheelRecord]) -> None:
        for wheel in wheels:
            path = gate.locate(self._folder, wheel.file)
            self.faults += pypi_rules.faults(wheel, path, self._limits)
            self.distributions.append(
                Distribution(wheel.file, path, wheel.name, wheel.version, wheel.sha256, _source_of([wheel]))
            )
        # pip tells wheels for two systems apart, whatever their labels.
        for same_name in releases.group_by(wheels, _name_version_and_system).values():
            self.faults += gate.variant_conflicts(same_name)

    def _add_sdist(self, release: ProjectRelease, path: Path, version: str) -> None:
        self.faults += pypi_rules.sdist_faults(path, version, self._limits)
        source = _source_of(release.manifest.wheels)
        digest = store.file_digest(path)
        self.distributions.append(Distribution(path.name, path, release.project, version, digest, source))

    def _add_selector(self, release: ProjectRelease, wheels: Sequence[WheelRecord]) -> None:
        description = bytes(metadata.read_metadata(gate.locate(self._folder, wheels[0].file)))
        links = self._links(wheels)
        built = selector_sdist.build(release.project, release.version, description, wheels, links)
        path = self._scratch / built.file
        path.write_bytes(built.data)
        self._add_sdist(release, path, release.version)

        pkg_info = metadata.Headers(selector_sdist.read_description(built.data))
        for fault in pypi_rules.metadata_faults(pkg_info, self._limits.public):
            self.faults.append(f"{built.file}: {fault}")
        if merge.unbuilt_cells(release.manifest):
            self.warnings.append(f"once uploaded, {built.file} can never offer the wheels that are missing")

    def _links(self, wheels: Sequence[WheelRecord]) -> dict[str, WheelLink]:
        """Where the selector finds each wheel. It can never be changed, so the index is asked first."""
        root = self._selector_root
        # A guessed link may be wrong, and only a private index lets its owner replace the selector.
        doubts = self.faults if self._limits.public else self.warnings
        try:
            served = _files_at(root)
        except WheelmatrixError as error:
            served = {}
            doubts.append(f"the selector's links cannot be checked: {error.cause}")
        else:
            missing = [wheel.file for wheel in wheels if wheel.file not in served]
            if missing:
                doubts.append(
                    f"{root} lacks {missing[0]}, and the selector fails until it is published there"
                )

        links = {}
        for wheel in wheels:
            entry = served.get(wheel.file) or entries.describe_wheel(wheel, self._folder).entry
            if entry.sha256 != wheel.sha256:
                self.faults.append(f"{wheel.file} is published at {root} with other bytes")
            links[wheel.file] = WheelLink(entry.link(root), entry.metadata)
        return links


def _listings(repository: Repository, files: Sequence[Distribution]) -> Listings:
    return {name: repository.files(name) for name in sorted({file.name for file in files})}


def _missing(files: Sequence[Distribution], listings: Listings, public: bool) -> list[Distribution]:
    """The files that the repository lacks, if it can take them all."""
    faults = [fault for file in files for fault in clashes(file, listings[file.name], public)]
    gate.refuse(faults, gate.NEW_VERSION)
    return [file for file in files if file.file not in listings[file.name]]


def _check_sources(
    missing: Sequence[Distribution], files: Sequence[Distribution], listings: Listings
) -> list[str]:
    """Refuse to add to a release that was built from another source. Warn where that cannot be known."""
    ours = {file.file for file in files}
    faults = {}
    warnings = {}
    for file in missing:
        if not file.source:
            continue
        for other in _same_release(file, listings[file.name]):
            if other.filename in ours:
                continue
            source = _source_on_receipt(other.hashes.get("sha256", ""))
            release = f"{file.name} {file.version}"
            if not source:
                warnings[release] = (
                    f"{release} already has {other.filename}, which this manifest does not list; "
                    "whether it was built from the same source cannot be told"
                )
            elif not source.has_source_of(file.source):
                faults[release] = (
                    f"the source differs between {other.filename}, which is there, and {file.file}"
                )
    gate.refuse(
        list(faults.values()),
        "build the rest from the source that was published, or give the release a new version",
    )
    return list(warnings.values())


def _same_release(file: Distribution, remote: Mapping[str, RemoteFile]) -> list[RemoteFile]:
    version = Version(file.version)
    return [other for other in remote.values() if _version_of(other.filename) == version]


def _version_of(filename: str) -> Version | None:
    """The version of a wheel or an sdist; None for any other file."""
    try:
        if filename.endswith(".whl"):
            return parse_wheel_filename(filename)[1]
        return parse_sdist_filename(filename)[1]
    except ValueError:
        return None


def _source_on_receipt(sha256: str) -> Provenance | None:
    """The source of the file with this hash. None if it was not uploaded from here."""
    # The hash comes from the repository, and becomes a file name.
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        return None
    try:
        source, _, checkout = _receipt_path(sha256).read_text().partition(" ")
    except OSError:
        return None
    return Provenance(source=source, checkout=checkout)


def _receipt_path(sha256: str) -> Path:
    return store.cache_dir() / "downloads" / "upload-receipts" / sha256


def _write_receipts(files: Iterable[Distribution]) -> None:
    """Write a receipt for each file whose source is known."""
    # An upload needs no cache, so it goes on where there is none to write to.
    with contextlib.suppress(OSError):
        for file in files:
            if file.source:
                store.write(_receipt_path(file.sha256), f"{file.source.source} {file.source.checkout}")


def _upload(repository: Repository, files: Sequence[Distribution], progress: Progress) -> None:
    remaining = list(files)

    def attempt() -> None:
        nonlocal remaining
        while remaining:
            progress(f"uploading {text.plural(len(remaining), 'file')} to {repository.url}")
            error = upload_with_twine(repository, [file.path.absolute() for file in remaining])
            if error is None:
                return
            # The file may have arrived in spite of the error, from us or from someone else.
            still_missing = _missing(remaining, _listings(repository, remaining), repository.public)
            if len(still_missing) == len(remaining):
                raise error
            remaining = still_missing

    retry.with_retries(attempt)


def _digest(file: Distribution, algorithm: str) -> str:
    if algorithm == "sha256":
        return file.sha256
    with file.path.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest()


def _source_of(wheels: Sequence[WheelRecord]) -> Provenance | None:
    """The source that the gate found these wheels to share. None if all were built elsewhere."""
    return next((wheel.provenance for wheel in wheels if wheel.provenance and wheel.provenance.source), None)


def _name_version_and_system(wheel: WheelRecord) -> tuple[str, str, str]:
    platform_tag = min(tag.platform for tag in names.parse(wheel.file).tags)
    is_for_linux = "linux" in platform_tag or platform_tag == "any"
    return wheel.name, wheel.version, "linux" if is_for_linux else platform_tag


def _files_at(root: str) -> dict[str, File]:
    """The wheels of the static index that is served at ``root``, by name."""
    response = net.get(root + catalog.KEY, attempts=2)
    if response.status == 404:
        return {}
    if response.status != 200:
        raise UnavailableError(f"{root}{catalog.KEY} answers {response.status}")
    return catalog.decode(response.body, root).files_by_name()
