"""catalog.json: the one record of what a static index holds. Every page is made from it.

Indexes outlive releases of wheelmatrix. An older one drops the fields that it does not know when it
writes, so any change to these structs needs a new ``SCHEMA``, and ``decode`` must keep opening the old.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Annotated
from urllib.parse import quote

import msgspec
from packaging.version import Version

from wheelmatrix.errors import InputError
from wheelmatrix.manifest import files as manifests
from wheelmatrix.manifest.model import Manifest

SCHEMA = 1
KEY = "catalog.json"
FILES = "files"
RELEASES = "releases"
SEGMENT = r"[A-Za-z0-9][A-Za-z0-9._+!-]*"
_RESTORE = "restore the file from a backup"

Segment = Annotated[str, msgspec.Meta(pattern=rf"^{SEGMENT}\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


class File(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One published wheel."""

    file: Segment
    name: Segment
    """Normalised, and with the suffix that ``naming: suffix`` adds."""
    version: str
    variant: Segment
    alias: Segment | None = None
    """The toolkit's index, where this is the release's widest variant."""
    sha256: Sha256
    size: int
    requires_python: str = ""
    metadata: Sha256 | None = None
    """The digest of its METADATA, where that is served beside it."""
    url: Annotated[str, msgspec.Meta(pattern=r"(?i)^(https?://\S+)?\Z")] = ""
    """Where it is, if not in the index."""
    yanked: bool | str = False
    """True, or the reason."""

    @property
    def key(self) -> str:
        return key_by_digest(self.sha256, self.file)

    def link(self, root: str) -> str:
        """Its URL, given that of the index's root."""
        return self.url or root + quote(self.key)


class Release(msgspec.Struct, frozen=True, kw_only=True):
    version: Segment
    """Without a local part."""
    manifest: Sha256
    files: tuple[File, ...]

    @property
    def manifest_key(self) -> str:
        return key_by_digest(self.manifest, manifests.NAME)

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    def parse(self, data: bytes | None, where: str) -> Manifest:
        """Its manifest, from the bytes that the index at ``where`` holds for it."""
        if data is None or hashlib.sha256(data).hexdigest() != self.manifest:
            state = "missing" if data is None else "altered"
            raise InputError(f"the index at {where} is damaged: {self.manifest_key} is {state}", _RESTORE)
        return manifests.parse(data, self.manifest_key)


class Project(msgspec.Struct, frozen=True, kw_only=True):
    releases: tuple[Release, ...] = ()
    """Oldest first."""
    pages: tuple[tuple[Segment, Segment], ...] = ()
    """Each (index, name) that it was ever listed under: a page that loses its files is emptied."""

    def release(self, version: str) -> Release | None:
        return next((r for r in self.releases if Version(r.version) == Version(version)), None)

    def files(self) -> Iterator[File]:
        return (file for release in self.releases for file in release.files)

    @property
    def latest(self) -> Release:
        """The release that pip would take, or the nearest to one."""
        return max(
            self.releases,
            key=lambda r: (not r.yanked, not Version(r.version).is_prerelease, Version(r.version)),
        )


class Catalog(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    projects: dict[Segment, Project] = {}
    unsettled: tuple[tuple[Segment, Segment], ...] = ()
    """Each (project, version) whose pages may be out of date. Whoever writes next finishes them."""

    def project(self, name: str) -> Project:
        return self.projects.get(name, Project())

    def with_release(self, name: str, release: Release) -> "Catalog":
        """This catalog, with a release added or in the place of the one of its version."""
        old = self.project(name)
        if release in old.releases:
            return self
        releases = [*(r for r in old.releases if r.version != release.version), release]
        project = Project(
            releases=tuple(sorted(releases, key=lambda r: Version(r.version))),
            pages=tuple(sorted({*old.pages, *pages_of(release.files)})),
        )
        unsettled = tuple(sorted({*self.unsettled, (name, release.version)}))
        return Catalog(projects={**self.projects, name: project}, unsettled=unsettled)


class _Header(msgspec.Struct):
    schema: int


def key_by_digest(sha256: str, name: str) -> str:
    """A key that other bytes can never have."""
    return f"{FILES}/{sha256[:20]}/{name}"


def pages_of(files: Iterable[File]) -> set[tuple[str, str]]:
    """Each (index, name) under which these files are listed."""
    return {(index, file.name) for file in files for index in (file.variant, file.alias) if index}


def encode(catalog: Catalog) -> bytes:
    return msgspec.json.encode(catalog, order="deterministic") + b"\n"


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
        _check(catalog)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"the {KEY} at {where} is damaged, or not wheelmatrix's: {error}",
            _RESTORE,
        ) from None
    return catalog


def _check(catalog: Catalog) -> None:
    for name, project in catalog.projects.items():
        if not project.releases or not all(release.files for release in project.releases):
            raise ValueError(f"{name} has no release, or an empty one")
        for version in {*(r.version for r in project.releases), *(file.version for file in project.files())}:
            Version(version)
    for name, version in catalog.unsettled:
        if not catalog.project(name).release(version):
            raise ValueError(f"{name} {version} is unsettled but not listed")
