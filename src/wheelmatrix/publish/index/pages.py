"""Rendering every file of a static index that is made from its catalog.

pip and uv read PEP 503 HTML and PEP 691 JSON, with PEP 658 metadata and PEP 592 yanks.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from packaging.version import Version

from wheelmatrix.publish.index import release_pages
from wheelmatrix.publish.index.catalog import Catalog, Page, Release, ReleaseId, key_by_digest
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.wheel import names

_API_VERSION = "1.1"


class Link(NamedTuple):
    """One file on a package's page."""

    name: str
    version: str
    url: str
    sha256: str
    size: int
    requires_python: str = ""
    metadata: str | None = None
    """The digest of its METADATA, where that is served beside it."""
    yanked: bool | str = False


class _VariantList(NamedTuple):
    """``NAME-VERSION-variants.json``: the properties of a release's variants in one index."""

    package: str
    version: str
    data: bytes

    @property
    def name(self) -> str:
        return f"{names.stem(self.package, self.version)}-variants.json"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def key(self) -> str:
        return key_by_digest(self.sha256, self.name)


def render(storage: Storage, catalog: Catalog, changed: Collection[ReleaseId]) -> dict[str, bytes]:
    """The files that these releases touch, by key. Written in this order, none has a dead link."""
    touched = {page for project, _ in changed for page in catalog.project(project).pages}
    indexes = {page.folder for page in touched}
    return {
        **_variant_lists(catalog, changed),
        **_package_pages(catalog, touched),
        **_index_pages(catalog, indexes),
        **_find_links_pages(catalog, indexes),
        **release_pages.render(storage, catalog, changed),
    }


def index_pages(index: str, names: Sequence[str]) -> dict[str, bytes]:
    """The list of one index's packages, by key."""
    projects = [{"name": name} for name in names]
    anchors = [_anchor(name, {"href": f"{name}/"}) for name in names]
    return {f"{index}/index.json": _json(projects=projects), f"{index}/index.html": _html(index, anchors)}


def package_pages(index: str, name: str, links: Sequence[Link]) -> dict[str, bytes]:
    """The list of one package's files in one index, by key."""
    versions = sorted({link.version for link in links}, key=Version)
    files = [_json_entry(link) for link in links]
    return {
        f"{index}/{name}/index.json": _json(name=name, versions=versions, files=files),
        f"{index}/{name}/index.html": _links_page(name, links),
    }


def _variant_lists(catalog: Catalog, changed: Collection[ReleaseId]) -> dict[str, bytes]:
    """The variant lists of all releases of the changed projects, by key.

    All are written, since an earlier wheelmatrix may have listed other variants.
    """
    made: dict[str, bytes] = {}
    for project in sorted({project for project, _ in changed}):
        for release in catalog.project(project).releases:
            for variant_list in _variant_lists_of(release).values():
                made[variant_list.key] = variant_list.data
    return made


def _variant_lists_of(release: Release) -> dict[Page, _VariantList]:
    """The list for each page that has files of the release under their variant names."""
    if release.variants is None:
        return {}
    labels: dict[Page, set[str]] = defaultdict(set)
    # A project's own local version is in the files' names, but not in the release's.
    versions = {}
    for file in release.files:
        for index in release.indexes_of(file):
            label = names.variant_label(file.name_in(index))
            if label:
                page = Page(index, file.name)
                labels[page].add(label)
                versions[page] = file.version
    lists = {}
    for page, own_labels in labels.items():
        lists[page] = _VariantList(page.name, versions[page], release.variants.only(own_labels).encode())
    return lists


def _package_pages(catalog: Catalog, wanted: Collection[Page]) -> dict[str, bytes]:
    links: dict[Page, list[Link]] = {page: [] for page in sorted(wanted)}
    for name, project in sorted(catalog.projects.items()):
        if links.keys().isdisjoint(project.pages):
            continue
        for release in project.releases:
            for page, link in _links(name, release):
                if page in links:
                    links[page].append(link)
    made: dict[str, bytes] = {}
    for page, own_links in links.items():
        made |= package_pages(page.folder, page.name, own_links)
    return made


def _links(project: str, release: Release, folders_up: int = 2) -> Iterator[tuple[Page, Link]]:
    """Each listing of a release's files.

    The links are relative to a page that lies ``folders_up`` below the parent of its index's folder.
    """

    def root_from(index: str) -> str:
        return "../" * (index.count("/") + folders_up)

    for file in release.files:
        for index in release.indexes_of(file):
            name = file.name_in(index)
            link = Link(
                name=name,
                version=file.version,
                url=file.link(root_from(index), name),
                sha256=file.sha256,
                size=file.size,
                requires_python=file.requires_python,
                metadata=file.metadata,
                yanked=file.yanked,
            )
            yield Page(index, file.name), link

    for page, variant_list in _variant_lists_of(release).items():
        url = root_from(page.folder) + quote(variant_list.key)
        size = len(variant_list.data)
        yield page, Link(variant_list.name, variant_list.version, url, variant_list.sha256, size)

    for index, sdist in release.sdists().items():
        # Where the wheels are yanked, pip must not turn to the sdist.
        beside = [file for file in release.files if index in file.indexes]
        if not beside or (release.selector and sdist == release.selector.sdist):
            beside = list(release.files)
        is_yanked = all(file.yanked for file in beside)
        link = Link(
            name=sdist.file,
            version=release.version,
            url=sdist.link(root_from(index)),
            sha256=sdist.sha256,
            size=sdist.size,
            requires_python=sdist.requires_python,
            yanked=beside[0].yanked if is_yanked else False,
        )
        yield Page(index, project), link


def _index_pages(catalog: Catalog, indexes: Collection[str]) -> dict[str, bytes]:
    packages: dict[str, list[str]] = defaultdict(list)
    for page in sorted(catalog.pages()):
        packages[page.folder].append(page.name)
    made: dict[str, bytes] = {}
    for index in sorted(indexes):
        made |= index_pages(index, packages[index])
    return made


def _find_links_pages(catalog: Catalog, indexes: Collection[str]) -> dict[str, bytes]:
    """``FOLDER.html`` beside each folder that a project named, since its users' URLs may be of that kind."""
    named_folders = {file.folder for file in catalog.files_by_name().values() if file.folder}
    links: dict[str, list[Link]] = {folder: [] for folder in sorted(named_folders.intersection(indexes))}
    if not links:
        return {}
    for name, project in sorted(catalog.projects.items()):
        for release in project.releases:
            for page, link in _links(name, release, folders_up=0):
                if page.folder in links:
                    links[page.folder].append(link)
    return {f"{folder}.html": _links_page(folder, own) for folder, own in links.items()}


def _links_page(subject: str, links: Iterable[Link]) -> bytes:
    """A list of files in HTML. It also serves as a page for ``--find-links``."""
    return _html(f"Links for {subject}", map(_html_entry, links))


def _html(title: str, anchors: Iterable[str]) -> bytes:
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">\n'
        f"<title>{escape(title)}</title>\n</head>\n"
        f"<body>\n{''.join(anchors)}</body>\n</html>\n"
    )
    return page.encode()


def _html_entry(link: Link) -> str:
    attributes = {"href": f"{link.url}#sha256={link.sha256}"}
    if link.requires_python:
        attributes["data-requires-python"] = link.requires_python
    if link.metadata:
        attributes["data-core-metadata"] = f"sha256={link.metadata}"
        # Older installers know it by the name that it had before PEP 714.
        attributes["data-dist-info-metadata"] = f"sha256={link.metadata}"
    if link.yanked:
        attributes["data-yanked"] = "" if link.yanked is True else link.yanked
    return _anchor(link.name, attributes)


def _anchor(text: str, attributes: dict[str, str]) -> str:
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(text)}</a><br>\n"


def _json(**fields: object) -> bytes:
    return msgspec.json.encode({"meta": {"api-version": _API_VERSION}, **fields}) + b"\n"


def _json_entry(link: Link) -> dict[str, object]:
    entry: dict[str, object] = {
        "filename": link.name,
        "url": link.url,
        "hashes": {"sha256": link.sha256},
        "size": link.size,
    }
    if link.requires_python:
        entry["requires-python"] = link.requires_python
    entry["core-metadata"] = {"sha256": link.metadata} if link.metadata else False
    entry["yanked"] = link.yanked
    return entry
