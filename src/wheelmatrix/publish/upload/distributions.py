"""Which files of a release are uploaded, and which a selector stands in for."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.cache import store
from wheelmatrix.errors import UnavailableError, WheelmatrixError
from wheelmatrix.manifest import merge, releases
from wheelmatrix.manifest.model import Provenance, WheelRecord
from wheelmatrix.manifest.releases import ProjectRelease
from wheelmatrix.publish import gate, web
from wheelmatrix.publish.index import catalog, entries
from wheelmatrix.publish.index.catalog import File
from wheelmatrix.publish.upload import pypi_rules
from wheelmatrix.publish.upload.pypi_rules import Limits
from wheelmatrix.selector import sdist as selector_sdist
from wheelmatrix.selector.sdist import WheelLink
from wheelmatrix.wheel import metadata, names


class Distribution(NamedTuple):
    """A wheel or an sdist that is to be uploaded."""

    file: str
    path: Path
    name: str
    version: str
    sha256: str
    source: Provenance | None = None
    """The source that it was built from, where that is known."""


class Batch:
    """What is to be uploaded, gathered release by release, with all that speaks against it."""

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
            self._add_wheels([wheel for wheel in wheels if not self._stays_behind(wheel)])
            self._add_selector(release, deliverable)
            for sdist in release.manifest.sdists:
                self.warnings.append(f"{sdist.file} stays behind, since the selector takes its name")
        else:
            self._add_wheels(wheels)
            for sdist in release.manifest.sdists:
                self._add_sdist(release, gate.locate(self._folder, sdist.file), sdist.version)

    def _stays_behind(self, wheel: WheelRecord) -> bool:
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
        for namesakes in releases.group_by(wheels, _name_version_and_system).values():
            self.faults += gate.rivals(namesakes)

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


def _name_version_and_system(wheel: WheelRecord) -> tuple[str, str, str]:
    platform_tag = min(tag.platform for tag in names.parse(wheel.file).tags)
    is_for_linux = "linux" in platform_tag or platform_tag == "any"
    return wheel.name, wheel.version, "linux" if is_for_linux else platform_tag


def _source_of(wheels: Sequence[WheelRecord]) -> Provenance | None:
    """The source that the gate found these wheels to share. None if all were built elsewhere."""
    return next((wheel.provenance for wheel in wheels if wheel.provenance and wheel.provenance.source), None)


def _files_at(root: str) -> dict[str, File]:
    """The wheels of the static index that is served at ``root``, by name."""
    response = web.get(root + catalog.KEY, attempts=2)
    if response.status == 404:
        return {}
    if response.status != 200:
        raise UnavailableError(f"{root}{catalog.KEY} answers {response.status}")
    return catalog.decode(response.body, root).files_by_name()
