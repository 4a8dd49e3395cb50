"""Uploading a wheelhouse's releases to PyPI, or to an index that works like it."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from wheelmatrix import process, text
from wheelmatrix.manifest import releases
from wheelmatrix.manifest.model import Manifest
from wheelmatrix.publish import gate, retry
from wheelmatrix.publish.outcome import Progress, Publication, PublishedFile, Status, no_progress
from wheelmatrix.publish.upload import pypi_rules, receipts, twine_command
from wheelmatrix.publish.upload.distributions import Batch, Distribution
from wheelmatrix.publish.upload.repository import RemoteFile, Repository
from wheelmatrix.selector import sdist as selector_sdist

_DAYS_OPEN = 14
_HASHES_BEST_FIRST = ("sha256", "sha512", "sha1", "md5")

Listings = Mapping[str, Mapping[str, RemoteFile]]
"""What the repository holds, by package and file name."""


def publish(
    manifest: Manifest,
    folder: Path,
    repository: Repository,
    *,
    size_limit_mib: int = pypi_rules.SIZE_LIMIT_MIB,
    selector_root: str = "",
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Publication:
    """Upload the files that the repository lacks, from a wheelhouse that has passed the gate.

    With ``selector_root``, the URL of a static index that holds the wheel variants, a selector goes in
    their place.
    """
    if selector_root:
        selector_sdist.check_has_work(manifest.wheels)
    limits = pypi_rules.Limits(size_limit_mib, repository.public)
    with tempfile.TemporaryDirectory(prefix="wheelmatrix-selector-") as scratch:
        batch = Batch(folder, limits, selector_root, Path(scratch))
        for release in releases.split(manifest):
            batch.add(release)
        gate.refuse(batch.faults, "mend these, or publish to a static index (--to FOLDER or s3://...)")
        files = batch.distributions

        if not dry_run:
            process.reap_orphans()  # The twine of a killed run may still be uploading.
        listings = _listings(repository, files)
        missing = _missing(files, listings, repository.public)
        warnings = batch.warnings + _check_sources(missing, files, listings)
        if not dry_run:
            receipts.keep(files)
            _upload(repository, missing, progress)

    publication = Publication(wheels=[], sdists=[], warnings=warnings)
    for file in files:
        kind = publication.wheels if file.file.endswith(".whl") else publication.sdists
        status: Status = "new" if file in missing else "present"
        kind.append(PublishedFile(file=file.file, sha256=file.sha256, status=status))
    return publication


def clashes(file: Distribution, remote: Mapping[str, RemoteFile], public: bool) -> Iterator[str]:
    """Why a repository that holds these files of the package cannot take this one."""
    namesake = remote.get(file.file)
    if namesake:
        algorithm = next((name for name in _HASHES_BEST_FIRST if name in namesake.hashes), None)
        if algorithm is None:
            yield f"{file.file} is already published, and the index gives no hash to compare"
        elif namesake.hashes[algorithm].lower() != _digest(file, algorithm):
            yield f"{file.file} is already published with other bytes"
    elif public:
        closing_time = datetime.now(UTC) - timedelta(days=_DAYS_OPEN)
        times = [other.upload_time for other in _same_release(file, remote) if other.upload_time]
        if any(time.astimezone(UTC) < closing_time for time in times):
            yield f"{file.file}: PyPI takes no new file on a release that is over {_DAYS_OPEN} days old"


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
            source = receipts.source_of(other.hashes.get("sha256", ""))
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


def _upload(repository: Repository, files: Sequence[Distribution], progress: Progress) -> None:
    remaining = list(files)

    def attempt() -> None:
        nonlocal remaining
        while remaining:
            progress(f"uploading {text.plural(len(remaining), 'file')} to {repository.url}")
            error = twine_command.upload(repository, [file.path.absolute() for file in remaining])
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
