"""Taking over an index that something else wrote.

One write of the catalog records the links of its pages. An old page stays as it is until a release is
listed on it, or yanked from it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from wheelmatrix.publish.index import adopted, layout, old_pages, transaction
from wheelmatrix.publish.index.catalog import KEY_BY_DIGEST, PAGE_KEY, AdoptedLink, Catalog, ReleaseId
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors.toolkit import vendors

# Where there is no index.html, a web server or GitHub Pages makes the home page from one of these.
_OTHER_HOME_PAGES = ("index.htm", "index.md", "index.php", "README.md")


class AdoptedPage(msgspec.Struct, frozen=True, kw_only=True):
    page: str
    kind: Literal["package", "flat", "listing", "packages"]
    links: int
    new: int
    """How many of its links were not known before."""


class Adoption(NamedTuple):
    """The fields are those of ``adopt --json``."""

    pages: list[AdoptedPage]
    untouched: list[str]
    """The home page, and the other pages that are no index but link to wheels."""
    mirrors: list[str]
    """The adopted places that will list what ``simple/`` does."""


def adopt(storage: Storage, *, dry_run: bool = False) -> Adoption:
    """Record every page of links in the catalog, and every folder of wheels that has no page."""
    # Look before taking the lock, which would make a folder where there is none.
    if next(storage.keys(), None) is None:
        raise InputError(f"there is nothing at {storage.name}", "name the folder or bucket of the old index")
    before = transaction.load(storage)
    if dry_run:
        after = transaction.read(storage, lambda catalog: _survey(storage, catalog))
    else:
        # The other tool may have written a page anew, without the links to our releases.
        projects = {name: project for name, project in before.projects.items() if project.releases}
        ours = [ReleaseId(name, project.latest.version) for name, project in projects.items()]
        with storage.writing():
            after = transaction.commit(storage, lambda catalog: _survey(storage, catalog), ours)
    pages = [_describe(key, before, after) for key in sorted(after.adopted)]
    return Adoption(pages, sorted(after.foreign), [place or "./" for place in after.mirrors])


def _survey(storage: Storage, catalog: Catalog) -> Catalog:
    stored_keys = set(storage.keys())
    keys = {key for key in stored_keys if key.isprintable() and not KEY_BY_DIGEST.fullmatch(key)}
    found = adopted.read(storage, sorted(filter(_is_page, set(map(layout.page_at, keys)))))
    now = adopted.take_in(replace(catalog, adopted={}, foreign={}), found)
    known = adopted.take_in(adopted.without_removed(replace(catalog, foreign={}), found, storage), found)

    # Where a whole page is gone, a link is forgotten only with its file.
    links = {}
    targets = {None, *stored_keys}
    for key, old in known.adopted.items():
        on_the_page = {link.url for link in now.adopted.get(key, ())}
        links[key] = tuple(link for link in old if link.url in on_the_page or link.key_from(key) in targets)

    unsettled = set(catalog.unsettled_pages)
    for key, listing in _listings(keys).items():
        has_page = key in now.adopted or key in now.foreign
        if not has_page or any(link.from_listing for link in links.get(key, ())):
            links[key] = adopted.join(links.get(key, ()), listing)
            if has_page and links[key] != catalog.adopted[key]:
                unsettled.add(key)  # Our page hides the server's listing, so it must show the new files.

    # Of a website, only the pages that matter are named. `publish` finds any other that is in its way.
    named = {layout.HTML, *catalog.foreign}
    foreign = {key: files for key, files in now.foreign.items() if files or key in named}
    if layout.HTML not in keys | links.keys() and keys.intersection(_OTHER_HOME_PAGES):
        foreign[layout.HTML] = ()
    changed = replace(catalog, adopted=links, foreign=foreign, unsettled_pages=tuple(sorted(unsettled)))
    return _with_mirrors(changed)


def _is_page(key: str) -> bool:
    is_other_json = key.endswith(".json") and key.rpartition("/")[2] != layout.JSON
    return bool(re.match(PAGE_KEY, key)) and not is_other_json


def _listings(keys: Iterable[str]) -> dict[str, list[AdoptedLink]]:
    """By the key of each folder's page, the wheels and sdists that lie in that folder."""
    by_page = defaultdict(list)
    for key in keys:
        by_page[key[: key.rfind("/") + 1] + layout.HTML].append(key)
    listings = {key: adopted.listing(files) for key, files in by_page.items() if _is_page(key)}
    return {key: links for key, links in listings.items() if links}


def _with_mirrors(catalog: Catalog) -> Catalog:
    """Make a mirror of each flat page or PEP 503 index that all users have, whatever their variant.

    That is one which lists every adopted file, and whose path does not look like a variant's.
    """
    on_pages = {link.file for _, link in catalog.old_links() if not link.from_listing}
    places: dict[str, set[str]] = defaultdict(set)
    for key, links in catalog.adopted.items():
        files = {link.file for link in links if link.distribution}
        only_stores_files = all(link.from_listing for link in links) and not on_pages.isdisjoint(files)
        if files and not only_stores_files:
            page = layout.formats(key)[-1]
            name = old_pages.package_of(key, links)
            places[page.removesuffix(f"{name}/{layout.HTML}") if name else page] |= files

    everything = set().union(*places.values())
    mirrors = set(catalog.mirrors)
    for place, files in places.items():
        names_a_variant = re.search("|".join([r"\d", "gpu", *vendors()]), place, re.IGNORECASE)
        if files == everything and not names_a_variant:
            mirrors.add(place)
    return replace(catalog, mirrors=tuple(sorted(mirrors)))


def _describe(key: str, before: Catalog, after: Catalog) -> AdoptedPage:
    links = after.adopted[key]
    new = {link.url for link in links} - {link.url for link in before.adopted.get(key, ())}
    kind: Literal["package", "flat", "listing", "packages"] = "packages"
    if any(link.from_listing for link in links):
        kind = "listing"
    elif old_pages.package_of(key, links):
        kind = "package"
    elif not links or any(link.distribution for link in links):
        kind = "flat"
    return AdoptedPage(page=key, kind=kind, links=len(links), new=len(new))
