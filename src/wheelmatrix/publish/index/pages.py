"""Rendering every file of a static index that is made from its catalog.

pip and uv read PEP 503 HTML and PEP 691 JSON, with PEP 658 metadata and PEP 592 yanks.
"""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from packaging.version import Version

from wheelmatrix.publish.index import layout, old_pages, release_pages
from wheelmatrix.publish.index.catalog import (
    AdoptedLink,
    Catalog,
    Page,
    Release,
    ReleaseId,
    key_by_digest,
    parse_hash,
)
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.wheel import names

_API_VERSION = "1.1"
_API_VERSION_WITHOUT_SIZES = "1.0"


class Link(NamedTuple):
    """One file on a package's page."""

    name: str
    version: str
    url: str
    """A relative one starts at the index's root."""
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
    generation: int

    @property
    def name(self) -> str:
        return f"{names.stem(self.package, self.version)}-variants.json"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def key(self) -> str:
        return key_by_digest(self.sha256, self.name, self.generation)


def render(storage: Storage, catalog: Catalog, changed: Collection[ReleaseId]) -> dict[str, bytes]:
    """The files that these releases touch, by key. Written in this order, none has a dead link."""
    made = {
        **_variant_lists(catalog, changed),
        **_pages_of_links(catalog, changed),
        **release_pages.render(storage, catalog, changed),
    }
    return {key: data for key, data in made.items() if key not in catalog.foreign}


def links_by_page(catalog: Catalog, wanted: Collection[Page]) -> dict[Page, list[Link]]:
    """The files that the catalog's releases have on each of these pages."""
    links: dict[Page, list[Link]] = {page: [] for page in wanted}
    for name, project in sorted(catalog.projects.items()):
        if links.keys().isdisjoint(project.pages):
            continue
        for release in project.releases:
            for page, link in _links(name, release):
                if page in links:
                    links[page].append(link)
    return links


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
        data = release.variants.only(own_labels).encode()
        lists[page] = _VariantList(page.name, versions[page], data, release.generation)
    return lists


def _links(project: str, release: Release) -> Iterator[tuple[Page, Link]]:
    """Each listing of a release's files."""
    for file in release.files:
        for index in release.indexes_of(file):
            name = file.name_in(index)
            link = Link(
                name=name,
                version=file.version,
                url=file.link("", name),
                sha256=file.sha256,
                size=file.size,
                requires_python=file.requires_python,
                metadata=file.metadata,
                yanked=file.yanked,
            )
            yield Page(index, file.name), link

    for page, variant_list in _variant_lists_of(release).items():
        url = quote(variant_list.key)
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
            url=sdist.link(""),
            sha256=sdist.sha256,
            size=sdist.size,
            requires_python=sdist.requires_python,
            yanked=beside[0].yanked if is_yanked else False,
        )
        yield Page(index, project), link


def _pages_of_links(catalog: Catalog, changed: Collection[ReleaseId]) -> dict[str, bytes]:
    """The pages that list the changed projects, and the unsettled ones. Each follows those below it."""
    touched = {page for project, _ in changed for page in catalog.project(project).pages}
    contents = layout.of(catalog)
    keys = {key for key, listed in contents.items() if touched & (listed.files_of | listed.packages)}
    keys.update(layout.formats(key)[-1] for key in catalog.unsettled_pages)
    wanted = {key: contents.get(key, layout.Contents()) for key in keys}
    links = links_by_page(catalog, {page for listed in wanted.values() for page in listed.files_of})
    adopted_packages = layout.adopted_packages(catalog)

    made = {}
    for key in sorted(wanted, key=lambda key: (-key.count("/"), key)):
        listed = wanted[key]
        packages = {page.name for page in listed.packages} | adopted_packages[key]
        own_links = [link for page in sorted(listed.files_of) for link in links[page]]
        name = listed.name or old_pages.package_of(key, catalog.adopted.get(key, ()))
        for each in layout.formats(key):
            if each == key or listed.name or listed.packages or each in catalog.adopted:
                made[each] = _page(each, name, _adopted_links(catalog, each), own_links, packages)
    return made


def _adopted_links(catalog: Catalog, key: str) -> list[AdoptedLink]:
    """The adopted links of a page, and those to files that only its other format had."""
    own = catalog.adopted.get(key, ())
    known = {link.file for link in own}
    both = [link for each in layout.formats(key) for link in catalog.adopted.get(each, ())]
    return [*own, *(link for link in both if link.distribution and link.file not in known)]


def _page(
    key: str, name: str, adopted: Sequence[AdoptedLink], links: Iterable[Link], packages: Collection[str]
) -> bytes:
    """One page. Its adopted links come first, and ours repeat no file name. ``name`` is its package's."""
    root = "../" * key.count("/")
    listed = {link.file for link in adopted}
    files = []
    for link in links:
        if link.name not in listed:
            listed.add(link.name)
            files.append(link if "://" in link.url else link._replace(url=root + link.url))
    old_folders = [old_pages.folder_of(link) for link in adopted if not link.distribution]
    if not key.endswith(".json"):
        anchors = [_anchor(link.text, {"href": link.href, **link.attributes}) for link in adopted]
        anchors += [_anchor(new, {"href": f"{new}/"}) for new in sorted(packages) if new not in old_folders]
        subject = name or posixpath.splitext(key)[0].removesuffix("/index")
        title = subject if packages and not name else f"Links for {subject}"
        return _html(title, [*anchors, *map(_html_entry, files)])

    old = [link for link in adopted if link.distribution]
    fields: dict[str, object] = {}
    if packages or not name:
        fields["projects"] = [{"name": each} for each in sorted({*packages, *old_folders})]
    if name or old or files:
        versions = {link.version for link in files}
        versions.update(str(link.distribution.version) for link in old if link.distribution)
        entries = [*map(_adopted_json_entry, old), *map(_json_entry, files)]
        fields |= {"name": name, "versions": sorted(sorted(versions), key=Version), "files": entries}
    api_version = _API_VERSION_WITHOUT_SIZES if any(link.size is None for link in old) else _API_VERSION
    return msgspec.json.encode({"meta": {"api-version": api_version}, **fields}) + b"\n"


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
    if "://" in link.url:
        attributes[old_pages.MARK] = ""
    return _anchor(link.name, attributes)


def _anchor(text: str, attributes: dict[str, str]) -> str:
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(text)}</a><br>\n"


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
    if "://" in link.url:
        entry["_wheelmatrix"] = True
    return entry


def _adopted_json_entry(link: AdoptedLink) -> dict[str, object]:
    entry: dict[str, object] = {"filename": link.file, "url": link.url, "hashes": link.hashes}
    if link.size is not None:
        entry["size"] = link.size
    for name in ("requires-python", "upload-time"):
        if link.attributes.get(f"data-{name}"):
            entry[name] = link.attributes[f"data-{name}"]
    entry["core-metadata"] = parse_hash(link.metadata) or bool(link.metadata)
    entry["yanked"] = link.yanked
    return entry
