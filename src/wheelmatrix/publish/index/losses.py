"""Comparing a release with what an index last served, to find what its users would lose by upgrading."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.version import Version

from wheelmatrix.publish.index import release_pages
from wheelmatrix.publish.index.catalog import RELEASES, File, Project, Release
from wheelmatrix.publish.index.reading import Reader
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.release import diff, files, releases
from wheelmatrix.release.diff import Change
from wheelmatrix.release.model import Manifest, WheelRecord

_WHOLE_INDEX = ""


class Loss(NamedTuple):
    change: Change
    since: str
    """The version that had it."""
    folder: str
    """The folder whose users lose it; empty if the release has it nowhere."""

    def __str__(self) -> str:
        where = f" under {self.folder}/" if self.folder else ""
        return f"lost{where} since {self.since}: {self.change}"


def find(storage: Storage, project: Project, release: Release, manifest: Manifest) -> list[Loss]:
    """The losses that publishing ``release`` would add. A release that goes out in steps has each once."""
    losses = list(_against_last_served(storage, project, release, manifest))
    published = project.release(release.version)
    if losses and published:
        its_manifest = release_pages.read_manifest(storage, published)
        earlier = _against_last_served(storage, project, published, its_manifest)
        known = {(loss.folder, loss.change.name) for loss in earlier}
        losses = [loss for loss in losses if (loss.folder, loss.change.name) not in known]

    # What the whole release has lost is told once, and not again for each folder.
    everywhere = {loss.change.name for loss in losses if loss.folder == _WHOLE_INDEX and not loss.change.only}
    return [loss for loss in losses if loss.folder == _WHOLE_INDEX or loss.change.name not in everywhere]


def last_release(index: Reader, new: Manifest) -> Manifest:
    """The wheels of the index's newest release of each project in ``new``. It may have none."""
    wheels: list[WheelRecord] = []
    catalog = index.catalog()
    versions = {release.project: release.version for release in releases.split(new)}
    for project, version in sorted(versions.items()):
        key = f"{RELEASES}/{project}/{files.NAME}"
        # A fix for an old release follows that one, and not the newest.
        offered = [each.version for each in catalog.project(project).releases if not each.yanked]
        finals = [each for each in offered if not Version(each).is_prerelease]
        earlier = [each for each in finals if Version(each) <= Version(version)]
        if earlier and earlier != finals and not Version(version).is_prerelease:
            key = f"{RELEASES}/{project}/{earlier[-1]}/{files.NAME}"
        data = index.read(key)
        if data is not None:
            wheels += files.parse(data, f"{index.name.rstrip('/')}/{key}").wheels
    return Manifest(wheels=tuple(wheels))


def _against_last_served(
    storage: Storage, project: Project, release: Release, manifest: Manifest
) -> Iterator[Loss]:
    manifests: dict[str, Manifest] = {}
    folders = sorted({folder for file in release.files for folder in file.indexes})
    for folder in (_WHOLE_INDEX, *folders):
        last = _last_served(project.releases, folder, Version(release.version))
        if last is None:
            continue
        if last.version not in manifests:
            manifests[last.version] = release_pages.read_manifest(storage, last)
        before = _restrict_to(manifests[last.version], _offered(last, folder))
        after = _restrict_to(manifest, _listed(release, folder))
        for change in diff.compare(before, after).lost:
            yield Loss(change, last.version, folder)


def _last_served(releases: Sequence[Release], folder: str, new: Version) -> Release | None:
    """The release that pip took from a folder, for those who will now get ``new``."""
    older = [each for each in releases if Version(each.version) < new and _offered(each, folder)]
    # Nightlies are often built for other cells than releases are. Neither is a loss to the other's users.
    if folder == _WHOLE_INDEX or not new.is_devrelease:
        older = [each for each in older if Version(each.version).is_devrelease == new.is_devrelease]
    finals = [each for each in older if not Version(each.version).is_prerelease]
    candidates = finals if finals and not new.is_prerelease else older
    return candidates[-1] if candidates else None


def _offered(release: Release, folder: str) -> list[File]:
    return [file for file in _listed(release, folder) if not file.yanked]


def _listed(release: Release, folder: str) -> list[File]:
    return [file for file in release.files if folder in (_WHOLE_INDEX, *file.indexes)]


def _restrict_to(manifest: Manifest, files: Iterable[File]) -> Manifest:
    names = {file.file for file in files}
    return Manifest(wheels=tuple(wheel for wheel in manifest.wheels if wheel.file in names))
