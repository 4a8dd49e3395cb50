"""Yanking (PEP 592): hiding a release, or one variant of it, from all but those who pin it."""

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelmatrix.publish.index import release_pages, selectors, transaction
from wheelmatrix.publish.index.catalog import Catalog, File, Release, ReleaseId
from wheelmatrix.publish.index.storage import Storage, add_bytes
from wheelmatrix.util.errors import InputError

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

    def chosen_files(catalog: Catalog) -> list[File]:
        release = _find_release(catalog, project, wanted.public, storage.name)
        return _find_files(project, release, wanted, variant)

    def change(catalog: Catalog) -> Catalog:
        release = _find_release(catalog, project, wanted.public, storage.name)
        chosen = chosen_files(catalog)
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


def _find_release(catalog: Catalog, name: str, version: str, where: str) -> Release:
    if name not in catalog.projects:
        others = ", ".join(sorted(catalog.projects))
        hint = f"it has {others}" if others else "there is no index there"
        raise InputError(f"{where} has no package {name}", hint)
    project = catalog.projects[name]
    release = project.release(version)
    if release is None:
        newest = ", ".join(other.version for other in project.releases[-_MOST_VERSIONS_LISTED:])
        raise InputError(f"{where} has no release {version} of {name}", f"its newest are {newest}")
    return release


def _find_files(project: str, release: Release, version: Version, variant: str) -> list[File]:
    """The files of a variant, which is named by its label or by a local version; else all."""
    files = list(release.files)
    if variant:
        files = [file for file in files if file.variant == variant]
    if version.local:
        files = [file for file in files if Version(file.version) == version]
    if not files:
        variants = ", ".join(sorted({file.variant for file in release.files}))
        cause = f"{project} {release.version} has no variant {variant or version.local}"
        raise InputError(cause, f"it has {variants}")
    return files
