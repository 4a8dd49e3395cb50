"""What a publication must not do to the pages and the files that something else put into an index."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelmatrix.page import page as compatibility_page
from wheelmatrix.publish import gate
from wheelmatrix.publish.index import adopted, layout, pages, release_pages
from wheelmatrix.publish.index.catalog import KEY, AdoptedLink, Catalog, Distribution, distribution_named
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names


def check_pages(storage: Storage, before: Catalog, after: Catalog) -> Catalog:
    """Refuse to write on top of a website, another tool's index, or an index that lost its catalog.

    Returns ``after`` with the pages that it must leave alone, and the links added since ``adopt`` ran.
    """
    contents = layout.of(after)
    new_keys = _keys(after) - _keys(before) - before.adopted.keys() - before.foreign.keys()
    found = adopted.read(storage, sorted(new_keys))
    surveyed = adopted.take_in(before, found)

    for stored_key, data in found.items():
        key = layout.page_at(stored_key)
        listed = contents.get(layout.formats(key)[-1])
        # Installers need neither JSON, nor a list of packages, nor a flat page that nobody has used.
        can_do_without = listed is not None and key in surveyed.foreign
        is_left_from_earlier = compatibility_page.is_ours(data) and before != Catalog()
        if not (can_do_without or is_left_from_earlier):
            raise _overwriting(
                storage, key, is_fixed_by_adopt=key not in surveyed.foreign or key == layout.HTML
            )
    for key in sorted(new_keys & {*contents, layout.HTML} - set(map(layout.page_at, found))):
        folder = key.removesuffix(layout.HTML)
        if folder != key and adopted.listing(storage.keys(folder, deep=False)):
            cause = f"{storage.name} has wheels in {folder or './'} that no {KEY} accounts for"
            raise InputError(f"{cause}, and publishing would hide them", _run_adopt(storage))

    shared = adopted.read(storage, sorted(contents.keys() & after.adopted.keys()))
    after = replace(after, adopted=adopted.without_removed(before, shared, storage).adopted)
    after = adopted.take_in(replace(after, foreign=after.foreign | surveyed.foreign), shared)
    for key in sorted(after.foreign.keys() & contents):
        if contents[key].name and contents[key].files_of - before.pages():
            raise _overwriting(storage, key, is_fixed_by_adopt=False)
    return after


def check_files(storage: Storage, before: Catalog, after: Catalog, paths: Mapping[str, Path]) -> None:
    """Refuse a new file that an installer could mistake for an adopted one. ``paths`` is by sha256."""
    if not after.adopted:
        return
    namesakes: dict[str, list[tuple[str, AdoptedLink]]] = defaultdict(list)
    for key, links in after.adopted.items():
        for link in links:
            namesakes[canonicalize_name(link.file)].append((key, link))
    full_names = {file.sha256: file.file for file in after.files_by_name().values()}

    other_bytes = []
    rivals = []
    for key, new_links in _new_links(before, after):
        for new in new_links:
            olds = [old for old in namesakes[canonicalize_name(new.name)] if old[0] in layout.formats(key)]
            if not olds and new.sha256 in paths:
                # On another page, a wheel variant's plain name may be that of another variant.
                olds = namesakes[canonicalize_name(full_names.get(new.sha256, new.name))]
            if olds and not any(_is_same(storage, *old, new, paths.get(new.sha256)) for old in olds):
                other_bytes.append(f"{new.name} is already on {olds[0][0]}, and may have other bytes there")
        for old_file, new_file in other_variants(after, key, [new.name for new in new_links]):
            rivals.append(f"{old_file} and {new_file} would be two variants of one release on {key}")
    gate.refuse(list(dict.fromkeys(other_bytes)), gate.NEW_VERSION)
    gate.refuse(rivals, "give the release a new version, or the variant another index-folder")


def other_variants(catalog: Catalog, key: str, files: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of an adopted wheel on a page and one of these files, which differ in their local versions."""
    offered = [link.file for link in catalog.adopted.get(key, ()) if not link.yanked]
    old_wheels = _wheels_by_release(offered)
    pairs = []
    for release, new_wheels in _wheels_by_release(files).items():
        for (old_local, old), (new_local, new) in product(old_wheels[release].items(), new_wheels.items()):
            if old_local != new_local:
                pairs.append((old, new))
    return pairs


def _wheels_by_release(files: Iterable[str]) -> dict[Distribution, dict[str | None, str]]:
    """For each package and public version, one wheel of each local version."""
    found: dict[Distribution, dict[str | None, str]] = defaultdict(dict)
    for file in files:
        wheel = distribution_named(file)
        if wheel and file.endswith(".whl"):
            found[Distribution(wheel.name, names.public_version(wheel.version))][wheel.version.local] = file
    return found


def _keys(catalog: Catalog) -> set[str]:
    """The pages that the catalog's releases need."""
    return {each for key in layout.of(catalog) for each in layout.formats(key)} | release_pages.keys(catalog)


def _new_links(before: Catalog, after: Catalog) -> Iterator[tuple[str, list[pages.Link]]]:
    """The key of each page, with the links that ``after`` adds to it."""
    old_links = pages.links_by_page(before, after.pages())
    links = pages.links_by_page(after, after.pages())
    for key, listed in sorted(layout.of(after).items()):
        known = {link.name for page in listed.files_of for link in old_links[page]}
        yield (
            key,
            [link for page in sorted(listed.files_of) for link in links[page] if link.name not in known],
        )


def _is_same(storage: Storage, page: str, old: AdoptedLink, new: pages.Link, path: Path | None) -> bool:
    """Whether the adopted link's hash, or else the file to which it leads, shows the same bytes."""
    for algorithm, digest in old.hashes.items():
        if algorithm == "sha256":
            return digest == new.sha256
        if path and algorithm in hashlib.algorithms_guaranteed and not algorithm.startswith("shake"):
            with path.open("rb") as file:
                return digest == hashlib.file_digest(file, algorithm).hexdigest()
    key = old.key_from(page)
    if key is None or storage.size(key) != new.size:
        return False
    return hashlib.sha256(storage.read(key).data or b"").hexdigest() == new.sha256


def _overwriting(storage: Storage, key: str, *, is_fixed_by_adopt: bool) -> InputError:
    cause = f"{storage.name} has a {key} that no {KEY} accounts for, and publishing would overwrite it"
    if is_fixed_by_adopt:
        return InputError(cause, f"{_run_adopt(storage)}; or restore the index's {KEY}")
    return InputError(cause, "move that page away, or leave only its links and run `wheelmatrix adopt`")


def _run_adopt(storage: Storage) -> str:
    return f"run `wheelmatrix adopt {storage.name}`, which keeps what is there; or publish to a subfolder"
