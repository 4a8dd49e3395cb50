"""An index's compatibility pages and manifests: one for each release, and the page at the root."""

import contextlib
from collections.abc import Collection

from packaging.version import Version

from wheelmatrix.compat import variants
from wheelmatrix.page import page as compatibility_page
from wheelmatrix.page.model import OlderWheels, ReleaseLink, Section
from wheelmatrix.publish.index.catalog import RELEASES, Catalog, Release, ReleaseId
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.release import files as manifests
from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names

_MOST_PROJECTS_ON_THE_ROOT_PAGE = 10
# A page can send a visitor to this many of the releases before its own.
_OLDER_RELEASES_KNOWN = 4
# So many of a project's newest pages are written again with each change, to keep their links complete.
# A project may have hundreds, and the others reach the later releases through the root.
_NEWEST_PAGES_REWRITTEN = 5
_ROOT_FROM_A_RELEASE = "../../../"
ROOT_PAGE = "index.html"
OTHER_ROOT_PAGE = "what-runs-where.html"
"""Where the root's compatibility page is, if the index had an ``index.html`` of its own."""
_PLACEHOLDER_PAGE = b"""<!DOCTYPE html>
<meta name="generator" content="wheelmatrix">
<title>Being published</title>
<p>A release is being published. Load this page again in a moment.
"""
# These take the place of a pruned release's files until `prune` deletes them, and link to nothing.
_PRUNED_PAGE = b"""<!DOCTYPE html>
<meta name="generator" content="wheelmatrix">
<title>Deleted</title>
<p>This development release has been deleted.
"""
_NO_MANIFEST = b'{"schema": 1, "wheels": []}\n'
STAND_INS = (_PLACEHOLDER_PAGE, _PRUNED_PAGE, _NO_MANIFEST)


def render(storage: Storage, catalog: Catalog, changed: Collection[ReleaseId]) -> dict[str, bytes]:
    """The files that these releases touch, by key."""
    site = _Site(storage, catalog)
    made: dict[str, bytes] = {}
    for project in sorted({project for project, _ in changed}):
        made |= site.project_files(project, {version for name, version in changed if name == project})
    if changed:
        made[_root_key(catalog)] = site.root_page()
    for project, version in sorted(changed):
        if not catalog.project(project).release(version):
            made[f"{_folder(project, version)}/{manifests.NAME}"] = _NO_MANIFEST
            made[_page_key(project, version)] = _PRUNED_PAGE
    return made


def keys(catalog: Catalog) -> set[str]:
    """The keys of all its compatibility pages."""
    found = {_root_key(catalog)} if catalog.projects else set()
    for name, project in catalog.projects.items():
        found.update(_page_key(name, release.version) for release in project.releases)
    return found


def reserve(storage: Storage, catalog: Catalog, changed: Collection[ReleaseId]) -> None:
    """Put a placeholder where a page is about to be written for the first time.

    These pages link to each other, so without it every order of writing them would leave a link dead.
    """
    pages = [_root_key(catalog)] if changed else []
    for project, version in sorted(changed):
        release = catalog.project(project).release(version)
        if release:
            pages.append(_page_key(project, release.version))
    for page in pages:
        for key in storage.keys_of(page):
            stored = storage.read(key)
            if stored.data in (None, _PRUNED_PAGE):
                storage.replace(key, _PLACEHOLDER_PAGE, stored)


def read_manifest(storage: Storage, release: Release) -> Manifest:
    """The manifest of a published release."""
    return release.parse_manifest(storage.read(release.manifest_key).data, storage.name)


class _Site:
    """Makes the pages, and reads each manifest only once for them."""

    def __init__(self, storage: Storage, catalog: Catalog) -> None:
        self._storage = storage
        self._catalog = catalog
        self._manifests: dict[str, Manifest] = {}

    def project_files(self, project: str, changed_versions: Collection[str]) -> dict[str, bytes]:
        releases = self._catalog.project(project).releases
        made = {}
        for release in releases:
            if release.version in changed_versions:
                folder = _folder(project, release.version)
                made[f"{folder}/{manifests.NAME}"] = manifests.encode(self._manifest(release))
                made[_page_key(project, release.version)] = self._release_page(project, release)

        pruned = set(changed_versions) - {release.version for release in releases}
        pruned_pages = [_page_key(project, version) for version in pruned]
        for age, release in enumerate(reversed(releases)):
            key = _page_key(project, release.version)
            if key not in made and (age < _NEWEST_PAGES_REWRITTEN or self._links_to(key, pruned_pages)):
                # Damage to another release must not stop this one from going out.
                with contextlib.suppress(InputError):
                    made[key] = self._release_page(project, release)

        last_manifest = _NO_MANIFEST
        if releases:
            last_manifest = manifests.encode(self._manifest(self._catalog.project(project).latest))
        made[f"{RELEASES}/{project}/{manifests.NAME}"] = last_manifest
        return made

    def root_page(self) -> bytes:
        projects = {name: project for name, project in self._catalog.projects.items() if project.releases}
        sections = []
        if len(projects) <= _MOST_PROJECTS_ON_THE_ROOT_PAGE:
            sections = [self._section(name, projects[name].latest, root="") for name in sorted(projects)]
        history = {name: self._links(name, root="") for name in sorted(projects)}
        return compatibility_page.render(sections, history)

    def _release_page(self, project: str, release: Release) -> bytes:
        section = self._section(project, release, _ROOT_FROM_A_RELEASE)
        history = {project: self._links(project, _ROOT_FROM_A_RELEASE)}
        return compatibility_page.render([section], history, home=_root_key(self._catalog))

    def _links_to(self, page: str, others: Collection[str]) -> bool:
        if not others:
            return False
        copies = [self._storage.read(key).data or b"" for key in self._storage.keys_of(page)]
        return any(other.encode() in copy for other in others for copy in copies)

    def _links(self, project: str, root: str) -> list[ReleaseLink]:
        links = []
        for release in reversed(self._catalog.project(project).releases):
            href = root + _page_key(project, release.version)
            links.append(ReleaseLink(release.version, href, release.yanked))
        return links

    def _section(self, project: str, release: Release, root: str) -> Section:
        properties = release.variants.variants if release.variants else {}
        folders = {}
        shared = {}
        for file in release.files:
            if not names.variant_label(file.plain_name):
                folders[file.file] = file.own_index
            label = names.variant_label(file.file)
            if file.shared and label in properties and variants.is_chosen_by_uv(properties[label]):
                shared[file.file] = file.shared[0]
        return Section(
            project=project,
            version=release.version,
            manifest=self._manifest(release),
            links={file.file: file.link(root) for file in release.files},
            root=root,
            yanks={file.variant: file.yanked for file in release.files if file.yanked},
            folders=folders,
            shared=shared,
            selector=release.selector is not None,
            has_companions=any(file.pure and file.shared for file in release.files),
            older=self._older(project, release, root),
        )

    def _older(self, project: str, release: Release, root: str) -> list[OlderWheels]:
        """The releases before this one that an installer would fall back to, the newest first."""
        own_version = Version(release.version)
        candidates = []
        for other in reversed(self._catalog.project(project).releases):
            version = Version(other.version)
            is_eligible = own_version.is_prerelease or not version.is_prerelease
            if version < own_version and is_eligible and not other.yanked:
                candidates.append(other)

        older = []
        for other in candidates[:_OLDER_RELEASES_KNOWN]:
            offered = {file.file for file in other.files if not file.yanked}
            with contextlib.suppress(InputError):
                wheels = [wheel for wheel in self._manifest(other).wheels if wheel.file in offered]
                older.append(OlderWheels(other.version, root + _page_key(project, other.version), wheels))
        return older

    def _manifest(self, release: Release) -> Manifest:
        if release.manifest_key not in self._manifests:
            self._manifests[release.manifest_key] = read_manifest(self._storage, release)
        return self._manifests[release.manifest_key]


def _root_key(catalog: Catalog) -> str:
    is_taken = ROOT_PAGE in catalog.adopted or ROOT_PAGE in catalog.foreign or "" in catalog.mirror_indexes
    return OTHER_ROOT_PAGE if is_taken else ROOT_PAGE


def _folder(project: str, version: str) -> str:
    return f"{RELEASES}/{project}/{version}"


def _page_key(project: str, version: str) -> str:
    return f"{_folder(project, version)}/index.html"
