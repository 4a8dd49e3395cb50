"""Changing a static index so that an interrupt, or another publisher, loses nothing.

Wheels and manifests have keys of their own digest, and go first. One write of the catalog then commits
the change, and marks its releases as unsettled. The pages follow, and a last write clears the marks.
A write that finds its file changed by someone else starts its step again.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from wheelmatrix.publish import retry
from wheelmatrix.publish.index import adopted, layout, pages, release_pages
from wheelmatrix.publish.index import catalog as catalogs
from wheelmatrix.publish.index.catalog import Catalog, ReleaseId
from wheelmatrix.publish.index.storage import Storage, Stored, WriteConflict
from wheelmatrix.util import process
from wheelmatrix.util.errors import FailedError, WheelmatrixError

T = TypeVar("T")

_ATTEMPTS = 40
_READERS = 8


def load(storage: Storage) -> Catalog:
    """The index's catalog; an empty one where there is no index yet."""
    return _decode(storage, storage.read(catalogs.KEY))


def read(storage: Storage, look: Callable[[Catalog], T]) -> T:
    """What ``look`` makes of the catalog, and of the files that go with it. Nothing is written."""

    def attempt() -> T:
        seen = storage.read(catalogs.KEY)
        with _unless_outdated(storage, seen):
            return look(_decode(storage, seen))

    return _repeat_on_conflict(storage, attempt)


def commit(
    storage: Storage, change: Callable[[Catalog], Catalog], releases: Collection[ReleaseId]
) -> Catalog:
    """Apply a change, and bring the pages of these releases in line, changed or not.

    ``change`` is called again, with the newer catalog, each time that another publisher came first.
    """
    _repeat_on_conflict(storage, lambda: _write_catalog(storage, change))
    return _repeat_on_conflict(storage, lambda: _write_pages(storage, releases))


def _write_catalog(storage: Storage, change: Callable[[Catalog], Catalog]) -> None:
    seen = storage.read(catalogs.KEY)
    before = _decode(storage, seen)
    with _unless_outdated(storage, seen):
        after = change(before)
    if after != before:
        _store(storage, after, seen)


def _write_pages(storage: Storage, releases: Collection[ReleaseId]) -> Catalog:
    seen = storage.read(catalogs.KEY)
    catalog = _decode(storage, seen)

    outdated = set(catalog.unsettled)
    for project, version in releases:
        # The catalog may spell the version differently: 1.0 for 1.0.0.
        release = catalog.project(project).release(version)
        if release:
            outdated.add(ReleaseId(project, release.version))
    wanted: dict[str, bytes] = {}
    with _unless_outdated(storage, seen):
        for page, data in pages.render(storage, catalog, outdated).items():
            wanted |= dict.fromkeys(storage.keys_of(page), data)
    release_pages.reserve(storage, catalog, outdated)

    with process.ThreadPool(_READERS) as pool:
        current = dict(zip(wanted, pool.map(storage.read, wanted), strict=True))
    # While the catalog stands, no page that was just read can come from a later one.
    _confirm_unchanged(storage, seen)
    to_replace = {key: stored for key, stored in current.items() if stored.data != wanted[key]}
    _keep_added_links(storage, catalog, to_replace, seen)
    for key, stored in to_replace.items():
        storage.replace(key, wanted[key], stored)

    settled = replace(catalog, unsettled=(), unsettled_pages=())
    if settled != catalog:
        _store(storage, settled, seen)
    else:
        _confirm_unchanged(storage, seen)
    return settled


def _keep_added_links(storage: Storage, catalog: Catalog, old: Mapping[str, Stored], seen: Stored) -> None:
    """The tool whose index was adopted may still run. Record what it has added to pages, and start again."""
    if not (catalog.adopted or catalog.foreign):
        return
    shared = {layout.HTML, *layout.of(catalog), *(layout.formats(key)[-1] for key in catalog.adopted)}
    found = {
        key: stored.data
        for key, stored in old.items()
        if stored.data and layout.formats(layout.page_at(key))[-1] in shared
    }
    fuller = adopted.take_in(catalog, found)
    if fuller != catalog:
        _store(storage, fuller, seen)
        raise WriteConflict


def _store(storage: Storage, catalog: Catalog, seen: Stored) -> None:
    storage.replace(catalogs.KEY, catalogs.encode(replace(catalog, schema=catalogs.SCHEMA)), seen)


@contextlib.contextmanager
def _unless_outdated(storage: Storage, seen: Stored) -> Iterator[None]:
    """An error counts only while the catalog stands. A file may be missing because it was just pruned."""
    try:
        yield
    except WheelmatrixError:
        _confirm_unchanged(storage, seen)
        raise


def _decode(storage: Storage, stored: Stored) -> Catalog:
    return Catalog() if stored.data is None else catalogs.decode(stored.data, storage.name)


def _confirm_unchanged(storage: Storage, seen: Stored) -> None:
    if storage.read(catalogs.KEY) != seen:
        raise WriteConflict


def _repeat_on_conflict(storage: Storage, step: Callable[[], T]) -> T:
    for failures in range(_ATTEMPTS):
        try:
            return step()
        except WriteConflict:
            retry.pause(failures)
    raise FailedError(f"other publishers keep changing {storage.name}", "run the same command again")
