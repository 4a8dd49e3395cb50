"""catalog.json: the one record of what a static index holds. Every page is made from it.

Indexes outlive releases of wheelmatrix. An older one drops the fields that it does not know when it
writes, so any change to these structs needs a new ``SCHEMA``, and ``decode`` must keep opening the old.
"""

import functools
import hashlib
import posixpath
import re
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Annotated, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelmatrix.planning import shared_indexes
from wheelmatrix.release import files as manifests
from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names
from wheelmatrix.wheel.variant_json import VariantMetadata

SCHEMA = 4
KEY = "catalog.json"
FILES = "files"
RELEASES = "releases"
DEBUG_FILES = "buildid"
SEGMENT = r"[A-Za-z0-9][A-Za-z0-9._+!-]*"
FOLDER = rf"{SEGMENT}(?:/{SEGMENT})*"
_RESTORE = "restore the file from a backup"
_DIGEST_IN_KEY = 20
KEY_BY_DIGEST = re.compile(
    rf"{FILES}/[0-9a-f]{{{_DIGEST_IN_KEY}}}(?:-(?P<generation>[0-9]+))?/(?P<name>[^/]+)"
)
_WHEEL_NAME = re.compile(r"([^-]+)-([^-]+)-.+\.(?:whl|egg)")
_SDIST_NAME = re.compile(r"(.+)-([^-]+)\.(?:zip|tgz|tar\.[a-z0-9]+)")

Segment = Annotated[str, msgspec.Meta(pattern=rf"^{SEGMENT}\Z")]
Folder = Annotated[str, msgspec.Meta(pattern=rf"^{FOLDER}\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
OptionalUrl = Annotated[str, msgspec.Meta(pattern=r"(?i)^(https?://\S+)?\Z")]
Generation = Annotated[int, msgspec.Meta(ge=0)]
"""Sets the keys of a release apart from those that it had before it was pruned. See ``pruning``."""

_PARENTS = r"(?:[^./][^/]*/)*"
PAGE_KEY = rf"^{_PARENTS}[^./][^/]*\.(?:html?|json)\Z"
PageKey = Annotated[str, msgspec.Meta(pattern=PAGE_KEY)]
DATA_ATTRIBUTE = r"^data-[a-z0-9-]+\Z"


class Page(NamedTuple):
    """The list of one package's files in one index."""

    folder: Folder
    """The index's folder."""
    name: Segment


class ReleaseId(NamedTuple):
    project: Segment
    version: Segment


class File(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One published wheel."""

    file: Segment
    name: Segment
    """The normalised package name, with the suffix that ``naming: suffix`` adds."""
    version: str
    variant: Segment
    """The variant's label."""
    alias: Segment | None = None
    """The toolkit's index, where this is the release's widest variant."""
    sha256: Sha256
    size: int
    requires_python: str = ""
    metadata: Sha256 | None = None
    """The digest of its METADATA, where that is served beside it."""
    url: OptionalUrl = ""
    """Where it is, if not in the index."""
    yanked: bool | str = False
    """True or the reason if it was yanked, else False."""
    folder: Folder | None = None
    """The variant's own index, where the label does not name it."""
    shared: tuple[Folder, ...] = ()
    """The indexes that list it beside other variants, such as ``simple``."""
    pure: bool = False
    """Whether it goes with every variant of other packages. Their indexes are then its ``shared`` ones."""
    generation: Generation = 0

    @property
    def own_index(self) -> str:
        return shared_indexes.MAIN if self.pure else self.folder or self.variant

    @property
    def indexes(self) -> tuple[str, ...]:
        """Every index that lists it."""
        aliases = (self.alias,) if self.alias else ()
        return (self.own_index, *aliases, *self.shared)

    @property
    def plain_name(self) -> str:
        """The name under which any installer takes it. An installer reads the name from the link.

        A file that is kept elsewhere has only the name that it has there, even if that is a variant's.
        """
        if self.url:
            return unquote(posixpath.basename(self.url))
        return names.plain(self.file)

    def name_in(self, index: str) -> str:
        """The name under which an index lists it. Only a shared index needs the variant label."""
        return self.file if index in self.shared else self.plain_name

    def key(self, name: str) -> str:
        """Where it is stored under one of its names."""
        return key_by_digest(self.sha256, name, self.generation)

    def link(self, root: str, name: str = "") -> str:
        """Its URL, given that of the index's root. ``name`` is by default the plain one."""
        return self.url or root + quote(self.key(name or self.plain_name))


class Sdist(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A published source archive: the project's own, or the selector."""

    file: Segment
    sha256: Sha256
    size: int
    requires_python: str = ""
    url: OptionalUrl = ""
    """Where it is, if not in the index."""
    generation: Generation = 0

    @property
    def key(self) -> str:
        return key_by_digest(self.sha256, self.file, self.generation)

    def link(self, root: str) -> str:
        return self.url or root + quote(self.key)


class Selector(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    root: OptionalUrl
    """The URL of the index's root, from which it downloads."""
    sdist: Sdist
    """The main index's selector, which chooses among all the wheels."""
    of_groups: dict[Segment, Sdist] = {}
    """The selectors of other shared indexes, such as ``simple-torch2.9``. Each chooses among its own."""
    awaits_gpus: bool = False
    """Whether the release has only CPU wheels so far, and cells for GPUs."""

    @property
    def by_index(self) -> dict[str, Sdist]:
        return {shared_indexes.MAIN: self.sdist, **self.of_groups}


class Release(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: Segment
    """The version, without a local part."""
    manifest: Sha256
    files: tuple[File, ...]
    variants: VariantMetadata | None = None
    """The properties of every variant label among its files."""
    sdist: Sdist | None = None
    selector: Selector | None = None
    published: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    """When a development release was first published. Others have no date, so their index is reproducible."""
    generation: Generation = 0

    @property
    def manifest_key(self) -> str:
        return key_by_digest(self.manifest, manifests.NAME, self.generation)

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    def sdists(self) -> dict[str, Sdist]:
        """By index, the sdist that it lists. The two have one file name, and the selector wins."""
        listed = {}
        if self.sdist:
            listed = {index: self.sdist for file in self.files for index in file.indexes}
        if self.selector:
            listed |= self.selector.by_index
        return listed

    def indexes_of(self, file: File) -> tuple[str, ...]:
        """The indexes that link to a file. An index with a selector lists that in place of a fallback."""
        if self.selector and self.is_fallback(file):
            return tuple(index for index in file.indexes if index not in self.selector.by_index)
        return file.indexes

    def is_fallback(self, file: File) -> bool:
        """Whether it is a CPU variant beside GPU variants. uv takes one for any GPU that those do not fit."""
        label = names.variant_label(file.file)
        if not label or self.variants is None:
            return False
        for_gpus = {
            name for name, claims in self.variants.variants.items() if {"nvidia", "amd"} & set(claims)
        }
        awaits_gpus = self.selector is not None and self.selector.awaits_gpus
        return (bool(for_gpus) or awaits_gpus) and label not in for_gpus

    def pages(self, project: str) -> set[Page]:
        """The pages that list any of its files."""
        pages = {Page(index, file.name) for file in self.files for index in file.indexes}
        pages.update(Page(index, project) for index in self.sdists())
        if self.variants:
            # This URL is there for every release of wheel variants, even if none of them can share it.
            pages.add(Page(shared_indexes.MAIN, project))
        return pages

    def parse_manifest(self, data: bytes | None, where: str) -> Manifest:
        """Its manifest, from the bytes that the index at ``where`` holds for it."""
        return manifests.parse(verified(data, self.manifest, self.manifest_key, where), self.manifest_key)


class Project(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    releases: tuple[Release, ...] = ()
    """Oldest first. There are none if all were pruned."""
    pages: tuple[Page, ...] = ()
    """Every page that ever listed it. Such a page is never taken away."""
    pruned_through: str = ""
    """The highest version that was ever pruned."""
    generation: Generation = 0
    """How often it was pruned."""
    named_folders: tuple[Folder, ...] = ()
    """The index folders that its pruned releases named. Their flat pages stay."""

    def release(self, version: str) -> Release | None:
        wanted = Version(version)
        return next((release for release in self.releases if Version(release.version) == wanted), None)

    def previous_release(self, version: str) -> Release | None:
        """The newest release that is older than this version."""
        limit = Version(version)
        older = [release for release in self.releases if Version(release.version) < limit]
        return older[-1] if older else None

    def may_have_pruned(self, version: str) -> bool:
        """Whether a release of this version may have been pruned at some time."""
        parsed = Version(version)
        return bool(self.pruned_through) and parsed.is_devrelease and parsed <= Version(self.pruned_through)

    def generation_of(self, version: str) -> int:
        """The generation that a release has, or would get if it were published now."""
        release = self.release(version)
        if release:
            return release.generation
        return self.generation if self.may_have_pruned(version) else 0

    def files(self) -> Iterator[File]:
        for release in self.releases:
            yield from release.files

    @property
    def latest(self) -> Release:
        """The release that pip would take, or the nearest to one."""

        def preference(release: Release) -> tuple[bool, bool, Version]:
            version = Version(release.version)
            return not release.yanked, not version.is_prerelease, version

        return max(self.releases, key=preference)


class Distribution(NamedTuple):
    """What an installer reads from the name of a wheel or an sdist."""

    name: str
    version: Version


class AdoptedLink(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A link on a page that something else wrote. It is kept as it was."""

    href: str
    """It may be relative to its page, and have a hash as its fragment."""
    text: str = ""
    attributes: dict[Annotated[str, msgspec.Meta(pattern=DATA_ATTRIBUTE)], str] = {}
    """The others, such as ``data-requires-python``."""
    size: int | None = None
    """The file's size, if a JSON page gave it."""
    from_listing: bool = False
    """Whether it had no page, but lay in a folder that a web server would list."""

    @property
    def url(self) -> str:
        """``href`` without its fragment."""
        return self.href.partition("#")[0]

    @property
    def hashes(self) -> dict[str, str]:
        return parse_hash(self.href.partition("#")[2])

    @property
    def metadata(self) -> str:
        """The hash of its METADATA, or ``true``, where that is served beside it; else empty."""
        written = self.attributes.get("data-core-metadata") or self.attributes.get("data-dist-info-metadata")
        return written if written and written != "false" else ""

    @property
    def yanked(self) -> bool | str:
        return "data-yanked" in self.attributes and (self.attributes["data-yanked"] or True)

    @property
    def file(self) -> str:
        """The name by which an installer knows the file."""
        return _file_name(self.href)

    @property
    def distribution(self) -> Distribution | None:
        """None if it leads to something else, such as a folder."""
        return distribution_named(self.file)

    def key_from(self, page: str) -> str | None:
        """The key to which it leads from a page; None if it is not relative, or leaves the index."""
        parts = urlsplit(self.href)
        if parts.scheme or self.href.startswith("/"):
            return None
        key = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(parts.path)))
        return None if key.startswith(("..", "/")) else key


class Catalog(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    schema: int = SCHEMA
    projects: dict[Segment, Project] = {}
    unsettled: tuple[ReleaseId, ...] = ()
    """The releases, pruned ones too, whose pages may be out of date. Whoever writes next finishes them."""
    adopted: dict[PageKey, tuple[AdoptedLink, ...]] = {}
    """By the key of each page that ``adopt`` took over, the links that it had."""
    unsettled_pages: tuple[PageKey, ...] = ()
    """The adopted pages that may be out of date."""
    foreign: dict[PageKey, tuple[AdoptedLink, ...]] = {}
    """The pages that are no index and are never written, such as a home page, with their links to files."""
    mirrors: tuple[Annotated[str, msgspec.Meta(pattern=rf"^{_PARENTS}\Z|{PAGE_KEY}")], ...] = ()
    """The adopted places that list whatever ``simple/`` does: a flat page's key, or a PEP 503 index's folder.

    A folder ends in a slash, and the root is empty.
    """

    @property
    def mirror_indexes(self) -> list[str]:
        return [place for place in self.mirrors if not place or place.endswith("/")]

    @property
    def mirror_pages(self) -> list[str]:
        return [place for place in self.mirrors if place not in self.mirror_indexes]

    def project(self, name: str) -> Project:
        return self.projects.get(name, Project())

    def pages(self) -> set[Page]:
        return {page for project in self.projects.values() for page in project.pages}

    def files_by_name(self) -> dict[str, File]:
        return {file.file: file for project in self.projects.values() for file in project.files()}

    def old_links(self) -> Iterator[tuple[str, AdoptedLink]]:
        """Every link on an adopted or a foreign page, with the page's key."""
        for page, links in (*self.adopted.items(), *self.foreign.items()):
            yield from ((page, link) for link in links)

    def urls_elsewhere(self) -> set[str]:
        """The URLs of the releases' files that are not kept in the index."""
        releases = [release for project in self.projects.values() for release in project.releases]
        urls = {file.url for release in releases for file in release.files}
        urls.update(release.sdist.url for release in releases if release.sdist)
        return urls - {""}

    def with_release(self, name: str, release: Release) -> "Catalog":
        """This catalog, with a release added or in the place of the one of its version."""
        old = self.project(name)
        if release in old.releases:
            return self
        others = [other for other in old.releases if other.version != release.version]
        releases = sorted([*others, release], key=lambda each: Version(each.version))
        pages = sorted({*old.pages, *release.pages(name)})
        return replace(
            self,
            projects=self.projects | {name: replace(old, releases=tuple(releases), pages=tuple(pages))},
            unsettled=tuple(sorted({*self.unsettled, ReleaseId(name, release.version)})),
        )

    def without_releases(self, name: str, versions: Collection[str]) -> "Catalog":
        """This catalog, with some development releases of a project pruned."""
        old = self.project(name)
        project = replace(
            old,
            releases=tuple(release for release in old.releases if release.version not in versions),
            pruned_through=max(filter(None, (old.pruned_through, *versions)), key=Version),
            generation=old.generation + 1,
            named_folders=tuple(sorted({*old.named_folders, *(f.folder for f in old.files() if f.folder)})),
        )
        unsettled = {*self.unsettled, *(ReleaseId(name, version) for version in versions)}
        return replace(self, projects=self.projects | {name: project}, unsettled=tuple(sorted(unsettled)))


class _Header(msgspec.Struct):
    schema: int


def key_by_digest(sha256: str, name: str, generation: int = 0) -> str:
    """The storage key of a file, which holds its digest so that other bytes can never have it."""
    suffix = f"-{generation}" if generation else ""
    return f"{FILES}/{sha256[:_DIGEST_IN_KEY]}{suffix}/{name}"


def debug_key(build_id: str) -> str:
    """Where a debuginfod client, such as gdb, asks for a debug file."""
    return f"{DEBUG_FILES}/{build_id}/debuginfo"


@functools.cache
def _file_name(url: str) -> str:
    return unquote(posixpath.basename(urlsplit(url).path))


@functools.cache
def distribution_named(file: str) -> Distribution | None:
    """The package and version in a file's name; None if that is no name of a wheel or an sdist."""
    found = _WHEEL_NAME.fullmatch(file) or _SDIST_NAME.fullmatch(file)
    try:
        return Distribution(canonicalize_name(found[1]), Version(found[2])) if found else None
    except InvalidVersion:
        return None


def parse_hash(written: str) -> dict[str, str]:
    """``sha256=…`` as PEP 691 writes it. Anything else, such as ``egg=…``, gives an empty dict."""
    algorithm, _, digest = written.partition("&")[0].lower().partition("=")
    return {algorithm: digest} if algorithm != "egg" and re.fullmatch("[0-9a-f]+", digest) else {}


def verified(data: bytes | None, sha256: str, key: str, where: str) -> bytes:
    """The bytes that the index at ``where`` holds under ``key``, if they are the recorded ones."""
    if data is None:
        raise InputError(f"the index at {where} is damaged: {key} is missing", _RESTORE)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise InputError(f"the index at {where} is damaged: {key} is altered", _RESTORE)
    return data


def encode(catalog: Catalog) -> bytes:
    always_written = {"schema": catalog.schema, "projects": {}, "unsettled": ()}
    return msgspec.json.encode(always_written | msgspec.to_builtins(catalog, order="deterministic")) + b"\n"


def decode(data: bytes, where: str) -> Catalog:
    """The catalog of the index at ``where``."""
    try:
        schema = msgspec.json.decode(data, type=_Header).schema
        if schema > SCHEMA:
            raise InputError(
                f"the index at {where} has format {schema}, and this wheelmatrix knows {SCHEMA}",
                "upgrade wheelmatrix",
            )
        catalog = msgspec.json.decode(data, type=Catalog)
        _check_values(catalog)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        cause = f"the {KEY} at {where} is damaged, or not wheelmatrix's: {error}"
        raise InputError(cause, _RESTORE) from None
    return catalog


def _check_values(catalog: Catalog) -> None:
    """Raise ``ValueError`` for what the types allow, but no publisher writes."""
    for name, project in catalog.projects.items():
        has_or_had_releases = project.releases or project.pruned_through
        if not has_or_had_releases or not all(release.files for release in project.releases):
            raise ValueError(f"{name} has no release, or an empty one")
        versions = {release.version for release in project.releases}
        versions.update(file.version for file in project.files())
        for version in (*versions, project.pruned_through or "0"):
            Version(version)
    for name, version in catalog.unsettled:
        if not (catalog.project(name).release(version) or catalog.project(name).may_have_pruned(version)):
            raise ValueError(f"{name} {version} is unsettled but not listed")
    for _, link in catalog.old_links():
        urlsplit(link.href)
