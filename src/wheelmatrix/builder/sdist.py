"""The sdists that ``sdist: true`` adds to a release, one for each package."""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from wheelmatrix import wheelhouse
from wheelmatrix.builder import backend, output_folder, outside, staleness
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.outside import Observation
from wheelmatrix.builder.progress import JobLog
from wheelmatrix.builder.setups import Setup, Setups
from wheelmatrix.builder.workspace import observer
from wheelmatrix.config import templates
from wheelmatrix.planning import redaction
from wheelmatrix.planning.model import Compile
from wheelmatrix.release.model import SdistRecord
from wheelmatrix.source import sdists
from wheelmatrix.util import store


class _Made(NamedTuple):
    sdist: Path
    metadata: sdists.Metadata
    key: str
    observation: Observation


def add_missing(jobs: Sequence[Compile], build: BuildContext) -> None:
    """Give the wheelhouse a current sdist of each package that these jobs build, where one is wanted."""
    first_jobs: dict[str, Compile] = {}
    for job in jobs:
        # A second sdist of a release would have the first one's name, and perhaps not its bytes.
        release = build.request.completes.get(job.options.package)
        if job.makes_sdist and not (release and release.has_sdist):
            # To make an sdist is another job than to make a wheel, and may have other needs.
            first_jobs.setdefault(job.options.package, replace(job, family=f"sdist-{job.family}"))

    for package, job in first_jobs.items():
        if entry := build.wheelhouse.sdist_entry(package):
            if _is_current(entry, job, build.setups):
                continue
            build.wheelhouse.remove_sdist(package)
        _add(job, build)


def _is_current(entry: output_folder.LedgerEntry, job: Compile, setups: Setups) -> bool:
    setup = setups.get(job, setups.expected_needs(job))
    if entry.observation is None or entry.key != staleness.inputs_of(job, setup).key:
        return False
    return not outside.changes(entry.observation, job, setup.pins)


def _add(job: Compile, build: BuildContext) -> None:
    log = JobLog(
        build.wheelhouse.folder, f"sdist-{job.id}", redaction.secrets_of_cells(build.plan, job.cells)
    )
    with wheelhouse.staging(build.wheelhouse.folder, f"sdist-{job.id}") as staging:
        made = _copy_unchanged(job, build.setups.get(job), staging)
        if made is None:
            log.clear()
            made = observer.until_satisfied(
                job, build.setups, log, functools.partial(_make, job, log, staging)
            )
        record = SdistRecord(
            file=made.sdist.name,
            name=made.metadata.name,
            version=made.metadata.version,
            sha256=store.file_digest(made.sdist),
            size=made.sdist.stat().st_size,
            package=job.options.package,
            requires_python=made.metadata.requires_python,
        )
        build.wheelhouse.add_sdist(made.sdist, record, made.key, made.observation)
    build.progress.note(f"made {record.file}")


def _copy_unchanged(job: Compile, setup: Setup, folder: Path) -> _Made | None:
    """A package that came as an sdist keeps its bytes if it can, since others may know their hash."""
    source = setup.source
    pkg_info = source.root / "PKG-INFO"
    if not source.archive or job.options.patches or source.version or not pkg_info.is_file():
        return None
    copy = Path(shutil.copyfile(source.archive, folder / source.archive.name))
    metadata = sdists.metadata_of(pkg_info.read_bytes())
    return _Made(copy, metadata, staleness.inputs_of(job, setup).key, Observation())


def _make(job: Compile, log: JobLog, folder: Path, setup: Setup) -> _Made:
    with backend.sdist(job, setup, log) as (made, observation):
        version = sdists.read_metadata(made).version
        if "{version}" in setup.placeholders:
            version = setup.placeholders["{version}"]
        elif setup.source.version:
            version = templates.fill_in_version(setup.source.version, version)
        sdist = sdists.rewrite(made, version, folder)
    return _Made(sdist, sdists.read_metadata(sdist), staleness.inputs_of(job, setup).key, observation)
