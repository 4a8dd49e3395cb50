"""Yanking (PEP 592): hiding a release, or one variant of it, from all but those who pin it."""

from collections import defaultdict
from collections.abc import Callable
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelmatrix.publish.index import release_pages, selectors, transaction
from wheelmatrix.publish.index.catalog import AdoptedLink, Catalog, File, Release, ReleaseId
from wheelmatrix.publish.index.storage import Storage, add_bytes
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import names

_MOST_VERSIONS_LISTED = 10


def yank(storage: Storage, name: str, version: str, variant: str, mark: bool | str) -> list[File]:
    """Set ``mark`` on a release, or on one variant of it, and return the files that now bear it.

    The mark is a reason, True for none, or False to undo the yank.
    """
    project = canonicalize_name(name)
    try:
        wanted = Version(version)
    except InvalidVersion:
        raise InputError(f"{version!r} is not a version") from None

    def is_chosen(page: str, link: AdoptedLink) -> bool:
        """An adopted file's variant is its local version, or a folder or a page that lists it."""
        found = link.distribution
        if (
            not found
            or found.name != project
            or names.public_version(found.version) != names.public_version(wanted)
        ):
            return False
        variants = ("", found.version.local, *page.removesuffix(".html").split("/"))
        return variant in variants and (not wanted.local or found.version == wanted)

    def chosen_files(catalog: Catalog) -> list[File]:
        release = catalog.project(project).release(wanted.public)
        files = _find_files(release, wanted, variant) if release else []
        for page, links in catalog.adopted.items():
            for link in links:
                if is_chosen(page, link) and link.file not in {file.file for file in files}:
                    # Of an adopted file, no more than its name is known.
                    files.append(
                        File(
                            file=link.file,
                            name=project,
                            version=version,
                            variant=variant,
                            sha256="",
                            size=0,
                            yanked=link.yanked,
                        )
                    )
        if not files:
            raise _not_found(catalog, project, wanted, variant, storage.name)
        return files

    def change(catalog: Catalog) -> Catalog:
        chosen = chosen_files(catalog)
        catalog = _mark_adopted(catalog, is_chosen, mark)
        release = catalog.project(project).release(wanted.public)
        if release is None:
            return catalog
        files = tuple(replace(file, yanked=mark) if file in chosen else file for file in release.files)
        release = replace(release, files=files)
        if release.selector:
            manifest = release_pages.read_manifest(storage, release)
            release, new_files = selectors.update(storage, project, release, manifest, release.selector.root)
            for key, data in new_files.items():
                add_bytes(storage, key, data)
        return catalog.with_release(project, release)

    # Look before taking the lock, which would make a folder where there is none.
    chosen_files(transaction.load(storage))
    with storage.writing():
        return chosen_files(transaction.commit(storage, change, [ReleaseId(project, wanted.public)]))


def _mark_adopted(
    catalog: Catalog, is_chosen: Callable[[str, AdoptedLink], bool], mark: bool | str
) -> Catalog:
    """Mark the chosen links, and every other link to the same files."""

    def target(page: str, link: AdoptedLink) -> str:
        return link.key_from(page) or unquote(link.url)

    targets = {target(page, link) for page, link in catalog.old_links() if is_chosen(page, link)}

    def marked(page: str, link: AdoptedLink) -> AdoptedLink:
        if target(page, link) not in targets:
            return link
        attributes = {name: value for name, value in link.attributes.items() if name != "data-yanked"}
        if mark:
            attributes["data-yanked"] = "" if mark is True else mark
        return replace(link, attributes=attributes)

    adopted = {page: tuple(marked(page, link) for link in links) for page, links in catalog.adopted.items()}
    changed = {page for page in adopted if adopted[page] != catalog.adopted[page]}
    return replace(
        catalog, adopted=adopted, unsettled_pages=tuple(sorted(changed.union(catalog.unsettled_pages)))
    )


def _find_files(release: Release, version: Version, variant: str) -> list[File]:
    """The files of a variant, which is named by its label or by a local version; else all."""
    files = list(release.files)
    if variant:
        files = [file for file in files if file.variant == variant]
    if version.local:
        files = [file for file in files if Version(file.version) == version]
    return files


def _not_found(catalog: Catalog, name: str, version: Version, variant: str, where: str) -> InputError:
    """The error that says which of the package, the release and the variant the index lacks."""
    held: dict[str, dict[Version, set[str]]] = defaultdict(lambda: defaultdict(set))
    for project_name, project in catalog.projects.items():
        for release in project.releases:
            held[project_name][Version(release.version)].update(file.variant for file in release.files)
    for found in filter(None, (link.distribution for links in catalog.adopted.values() for link in links)):
        held[found.name][names.public_version(found.version)].update(filter(None, [found.version.local]))

    if name not in held:
        hint = f"it has {', '.join(sorted(held))}" if held else "there is no index there, or an empty one"
        return InputError(f"{where} has no package {name}", hint)
    release_version = names.public_version(version)
    if release_version not in held[name]:
        newest = ", ".join(map(str, sorted(held[name])[-_MOST_VERSIONS_LISTED:]))
        return InputError(f"{where} has no release {version.public} of {name}", f"its newest are {newest}")
    variants = ", ".join(sorted(held[name][release_version])) or "none"
    return InputError(
        f"{name} {version.public} has no variant {variant or version.local}", f"it has {variants}"
    )
