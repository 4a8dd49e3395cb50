"""Recording in the catalog what the pages of another tool hold, so that no later write loses it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from msgspec.structs import replace

from wheelmatrix.page import page as compatibility_page
from wheelmatrix.publish.index import layout, old_pages
from wheelmatrix.publish.index.catalog import KEY_BY_DIGEST, AdoptedLink, Catalog, distribution_named
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.util import process

_READERS = 8


def read(storage: Storage, keys: Iterable[str]) -> dict[str, bytes]:
    """What these pages hold, by each key under which one is stored. An empty file is no page."""
    stored_keys = [stored_key for key in keys for stored_key in storage.keys_of(key)]
    with process.ThreadPool(_READERS) as pool:
        found = zip(stored_keys, pool.map(storage.read, stored_keys), strict=True)
        return {key: stored.data for key, stored in found if stored.data}


def take_in(catalog: Catalog, found: Mapping[str, bytes]) -> Catalog:
    """The catalog with the links of the pages that ``read`` found. Our own links are left out."""
    contents = layout.of(catalog)
    packages = layout.adopted_packages(catalog)
    own_urls = catalog.urls_elsewhere()
    adopted = dict(catalog.adopted)
    foreign = {}

    def is_ours(key: str, link: AdoptedLink) -> bool:
        listed = contents.get(layout.formats(key)[-1])
        if listed is None:
            return False
        if link.href in {f"{name}/" for name in (*packages[key], *(page.name for page in listed.packages))}:
            return True
        return _is_in_files(link, key) or old_pages.MARK in link.attributes or link.url in own_urls

    # A list of packages is known by the pages below it, so those come first.
    for stored_key in sorted(found, key=lambda key: (-key.count("/"), key)):
        if compatibility_page.is_ours(found[stored_key]):
            continue
        key = layout.page_at(stored_key)
        page = old_pages.parse(key, found[stored_key], packages[key])
        # We write into each format of a page the files that only the other had.
        borrowed = {link.url for each in layout.formats(key) for link in catalog.adopted.get(each, ())}
        borrowed -= {link.url for link in adopted.get(key, ())}
        links = [link for link in page.links if link.url not in borrowed and not is_ours(key, link)]
        if not page.is_index:
            foreign[key] = tuple(link for link in page.links if link.distribution)
        elif links or key in adopted or layout.formats(key)[-1] not in contents:
            known = adopted.get(key, ())
            if key in catalog.unsettled_pages:
                # It may still show a yank that has been undone.
                urls = {link.url for link in known}
                links = [link for link in links if link.url not in urls]
            adopted[key] = join(known, links)
            if name := old_pages.package_of(key, links):
                packages[layout.list_above(key)].add(name)

    seen = {layout.page_at(key) for key in found}
    foreign |= {key: links for key, links in catalog.foreign.items() if key not in seen}
    return replace(catalog, adopted={key: adopted[key] for key in adopted.keys() - foreign}, foreign=foreign)


def without_removed(catalog: Catalog, found: Mapping[str, bytes], storage: Storage) -> Catalog:
    """Forget the links that were taken off these pages, unless their files are still in the index."""
    contents = layout.of(catalog)
    on_page: dict[str, set[str]] = defaultdict(set)
    for stored_key, data in found.items():
        key = layout.page_at(stored_key)
        links = old_pages.parse(key, data, ()).links
        listed = contents.get(layout.formats(key)[-1])
        has_ours = any(old_pages.MARK in each.attributes or _is_in_files(each, key) for each in links)
        # A page that has lost our links too was not edited, but overwritten, and gets them all back.
        if has_ours or not (listed and listed.files_of):
            on_page[key].update(link.url for link in links)

    def stays(key: str, link: AdoptedLink) -> bool:
        # A page that is unsettled has yet to get some of its links.
        if key not in on_page or key in catalog.unsettled_pages or link.url in on_page[key]:
            return True
        file = link.key_from(key)
        return not link.distribution or bool(file and storage.size(file) is not None)

    kept = {key: tuple(link for link in links if stays(key, link)) for key, links in catalog.adopted.items()}
    return replace(catalog, adopted=kept)


def _is_in_files(link: AdoptedLink, page: str) -> bool:
    """Whether a link leads to a file that ``publish`` has stored."""
    return bool(KEY_BY_DIGEST.fullmatch(link.key_from(page) or ""))


def join(known: Iterable[AdoptedLink], found: Iterable[AdoptedLink]) -> tuple[AdoptedLink, ...]:
    """The known links of a page, with those that it has now. A link gains attributes, and loses none."""
    joined = {link.url: link for link in known}
    for link in found:
        old = joined.get(link.url)
        if old is None or (link.hashes and link.hashes != old.hashes):
            joined[link.url] = link
        else:
            joined[link.url] = replace(old, attributes=link.attributes | old.attributes)
    return tuple(joined.values())


def listing(keys: Iterable[str]) -> list[AdoptedLink]:
    """The links to wheels and sdists that a web server's listing of these files has."""
    files = sorted(key.rpartition("/")[2] for key in keys)
    return [
        AdoptedLink(href=quote(file), text=file, from_listing=True)
        for file in files
        if file.isprintable() and distribution_named(file)
    ]
