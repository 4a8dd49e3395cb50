"""Deleting old development releases, so that no link is ever dead.

One transaction takes them out of the catalog and off the pages. Then their files are deleted. Those are
found by listing the index, so each prune also finishes whatever an earlier one left.

A bucket has no lock, so a deletion may arrive after a publisher has brought the same release back. Such
a release gets a new generation, which is part of its files' keys. A key that was given up is thus never
used again, and can be deleted at any later time.
"""

import math
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.version import InvalidVersion, Version

from wheelmatrix.publish.index import release_pages, transaction
from wheelmatrix.publish.index.catalog import (
    DEBUG_FILES,
    FILES,
    KEY,
    KEY_BY_DIGEST,
    RELEASES,
    Catalog,
    Distribution,
    File,
    Release,
    ReleaseId,
    Sdist,
    debug_key,
    distribution_named,
)
from wheelmatrix.publish.index.storage import Storage, Stored
from wheelmatrix.release import files as manifests
from wheelmatrix.release import releases
from wheelmatrix.util import process
from wheelmatrix.util.errors import InputError

_SECONDS_IN_A_DAY = 24 * 60 * 60
_WORKERS = 8


class Policy(NamedTuple):
    """Which development releases go. With both limits, a release goes only if both allow it."""

    keep: int | None = None
    older_than_days: float | None = None


class PrunedRelease(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    published: datetime | None
    files: tuple[str, ...]
    """Its wheels and its sdist."""
    size: int
    """Of those among them that the index itself holds."""


class Pruning(NamedTuple):
    """What a prune did, or would do. The fields are those of ``prune --json``."""

    releases: list[PrunedRelease]
    elsewhere: list[str]
    """The URLs of their files that are kept elsewhere, and that nothing links to any more."""
    linked: list[str]
    """The URLs of all files that are kept elsewhere, and that the index still links to."""
    adopted: int
    """How many development files stay because they were adopted."""
    undated: list[str]
    """The releases that stay only because their age is not known."""
    unsettled: list[str]
    """The releases that stay only because a publisher has not finished them."""


class _Choice(NamedTuple):
    expired: dict[ReleaseId, Release]
    undated: list[str]
    unsettled: list[str]


def prune(
    storage: Storage,
    policy: Policy,
    *,
    dry_run: bool = False,
    confirm: Callable[[Pruning], object] = lambda _: None,
) -> Pruning:
    """Delete the releases that the policy lets go. ``confirm`` is shown them first, and may raise."""
    _check(policy)
    if storage.size(KEY) is None:
        fix = "name the root that `wheelmatrix publish` wrote"
        raise InputError(f"there is no index at {storage.name}: it has no {KEY}", fix)
    now = datetime.now(UTC)
    before = transaction.load(storage)
    choice = _choose(before, policy, now)
    foreseen = _report(choice, _without(before, choice.expired))
    if dry_run:
        return foreseen
    if choice.expired:
        confirm(foreseen)

    def change(catalog: Catalog) -> Catalog:
        # Only what was confirmed goes, and only if no publisher has changed it since.
        expired = _choose(catalog, policy, now).expired
        return _without(catalog, [key for key in expired if expired[key] == choice.expired.get(key)])

    with storage.writing():
        after = transaction.commit(storage, change, ())
        _delete_release_pages(storage, after)
        abandoned = list(_abandoned_files(storage, after))
        with process.ThreadPool(_WORKERS) as pool:
            # Only their manifests lead to the debug files, so those go first.
            list(pool.map(storage.delete, _abandoned_debug_files(storage, abandoned)))
            list(pool.map(storage.delete, abandoned))
        if any(project.pruned_through for project in after.projects.values()):
            storage.tidy(RELEASES)
            storage.tidy(FILES)
            storage.tidy(DEBUG_FILES)
    return _report(choice, transaction.load(storage))


def _check(policy: Policy) -> None:
    if policy == Policy():
        raise InputError("prune must be told which releases stay", "pass --keep N, --older-than DAYS or both")
    for flag, limit in zip(("--keep", "--older-than"), policy, strict=True):
        if limit is not None and not 0 <= limit < math.inf:
            raise InputError(f"{flag} is {limit}", "give it a number that is 0 or more")


def _choose(catalog: Catalog, policy: Policy, now: datetime) -> _Choice:
    choice = _Choice({}, [], [])
    for name, project in sorted(catalog.projects.items()):
        development = [release for release in project.releases if Version(release.version).is_devrelease]
        for release in development[: -policy.keep if policy.keep else None]:
            if policy.older_than_days is not None:
                if release.published is None:
                    choice.undated.append(f"{name} {release.version}")
                    continue
                if (now - release.published).total_seconds() < policy.older_than_days * _SECONDS_IN_A_DAY:
                    continue
            if (name, release.version) in catalog.unsettled:
                # Its publisher may be about to write a page that links to it.
                choice.unsettled.append(f"{name} {release.version}")
            else:
                choice.expired[ReleaseId(name, release.version)] = release
    return choice


def _without(catalog: Catalog, expired: Collection[ReleaseId]) -> Catalog:
    for name in sorted({name for name, _ in expired}):
        catalog = catalog.without_releases(name, [version for other, version in expired if other == name])
    return catalog


def _delete_release_pages(storage: Storage, catalog: Catalog) -> None:
    """Delete what stands in for the pages and manifests of pruned releases.

    These keys are used again if a release returns, so each is deleted only as it was seen while unused.
    """
    seen: dict[str, Stored] = {}
    for name, project in catalog.projects.items():
        if project.pruned_through:
            keys = storage.keys(f"{RELEASES}/{name}/")
            seen |= {key: storage.read(key) for key in keys if _is_unused(catalog, key)}
    latest = transaction.load(storage)
    for key, stored in seen.items():
        if stored.data in release_pages.STAND_INS and _is_unused(latest, key):
            storage.delete(key, stored)


def _is_unused(catalog: Catalog, key: str) -> bool:
    """Whether a key under ``releases/NAME/`` is one that no page links to, since a prune."""
    _, name, version, *_ = key.split("/")
    project = catalog.project(name)
    if version == manifests.NAME:
        return not project.releases
    try:
        is_gone = project.may_have_pruned(version) and not project.release(version)
    except InvalidVersion:
        return False
    return is_gone and (name, version) not in catalog.unsettled


def _abandoned_files(storage: Storage, catalog: Catalog) -> Iterator[str]:
    """The keys under ``files/`` of pruned releases, with all that those ever superseded."""
    if not any(project.pruned_through for project in catalog.projects.values()):
        return
    in_use = {release.manifest_key for project in catalog.projects.values() for release in project.releases}
    # The index may be served at any URL, so the end of a link says which key it leads to.
    for url in (*catalog.urls_elsewhere(), *(link.href for _, link in catalog.old_links())):
        in_use.add("/".join(unquote(urlsplit(url).path).split("/")[-3:]))
    in_use.update(link.key_from(page) or "" for page, link in catalog.old_links())
    # Under `naming: suffix`, a project's files have other names than its own.
    names = {name: {name, *(page.name for page in each.pages)} for name, each in catalog.projects.items()}

    for key in storage.keys(f"{FILES}/"):
        parts = KEY_BY_DIGEST.fullmatch(key)
        owner = parts and key.removesuffix(".metadata") not in in_use and _owner(storage, key, parts["name"])
        if parts and owner:
            generation = int(parts["generation"] or 0)
            projects = [catalog.projects[name] for name in names if owner.name in names[name]]
            if projects and all(generation < each.generation_of(owner.version.public) for each in projects):
                yield key


def _abandoned_debug_files(storage: Storage, abandoned: Collection[str]) -> set[str]:
    """The keys of the debug files that abandoned manifests name, and that no release of the index does."""
    unused: set[str] = set()
    for key in abandoned:
        data = storage.read(key).data if key.endswith(f"/{manifests.NAME}") else None
        if data:
            unused.update(debug_key(each.build_id) for each in manifests.parse(data, key).debug_files)
    if not unused:
        return unused  # This spares reading every release's manifest.

    def in_use(catalog: Catalog) -> set[str]:
        keys: set[str] = set()
        for project in catalog.projects.values():
            for release in project.releases:
                manifest = release_pages.read_manifest(storage, release)
                keys.update(debug_key(each.build_id) for each in manifest.debug_files)
        return keys

    return unused - transaction.read(storage, in_use)


def _owner(storage: Storage, key: str, file: str) -> Distribution | None:
    """The package and version to which a file under ``files/`` belongs."""
    if file != manifests.NAME:
        return distribution_named(file.removesuffix(".metadata").replace("-variants.json", ".zip"))
    try:
        [release] = releases.split(manifests.parse(storage.read(key).data or b"", key))
    except (InputError, ValueError):
        return None
    return Distribution(release.project, Version(release.version))


def _report(choice: _Choice, after: Catalog) -> Pruning:
    linked = after.urls_elsewhere()
    development_files = set()
    for page, link in after.old_links():
        if link.distribution and urlsplit(link.href).netloc:
            linked.update([link.url, f"{link.url}.metadata"] if link.metadata else [link.url])
        if link.distribution and link.distribution.version.is_devrelease and page in after.adopted:
            development_files.add(link.key_from(page) or link.url)

    pruned = []
    urls: set[str] = set()
    for (name, version), release in choice.expired.items():
        if after.project(name).generation_of(version) != release.generation:
            files: list[File | Sdist] = [*release.files, *filter(None, [release.sdist])]
            urls.update(file.url for file in files if file.url)
            entry = PrunedRelease(
                name=name,
                version=version,
                published=release.published,
                files=tuple(file.file for file in files),
                size=sum(file.size for file in files if not file.url),
            )
            pruned.append(entry)
    # One page may write + where another has %2B.
    still_used = set(map(unquote, linked))
    elsewhere = sorted(url for url in urls if unquote(url) not in still_used)
    return Pruning(
        pruned, elsewhere, sorted(linked), len(development_files), choice.undated, choice.unsettled
    )
