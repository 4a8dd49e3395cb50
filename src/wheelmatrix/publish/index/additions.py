"""Adding a wheelhouse's releases to a static index, and warning where a release will not reach every user."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from wheelmatrix.compat import variants
from wheelmatrix.planning.shared_indexes import MAIN
from wheelmatrix.publish import gate
from wheelmatrix.publish.index import (
    entries,
    layout,
    listings,
    losses,
    overwrites,
    release_pages,
    selectors,
    transaction,
)
from wheelmatrix.publish.index.catalog import Catalog, File, Release, ReleaseId, Sdist, debug_key
from wheelmatrix.publish.index.entries import LocalWheel
from wheelmatrix.publish.index.storage import Storage, add_bytes
from wheelmatrix.publish.outcome import Progress, Publication, PublishedFile, Status, no_progress
from wheelmatrix.publish.selector import sdist as selector_sdist
from wheelmatrix.release import diff, merge, releases
from wheelmatrix.release import files as manifests
from wheelmatrix.release.model import DebugRecord, Manifest
from wheelmatrix.release.releases import ProjectRelease
from wheelmatrix.util import text
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import metadata, names, variant_json
from wheelmatrix.wheel.variant_json import VariantMetadata


class _Addition(NamedTuple):
    """What a wheelhouse brings to one release."""

    release: ProjectRelease
    wheels: dict[str, LocalWheel]
    """By file name."""
    sdist: Sdist | None


class _Change(NamedTuple):
    catalog: Catalog
    new_files: dict[str, bytes]
    """By key, the manifests and selectors that the catalog refers to."""
    losses: list[losses.Loss]


def publish(
    manifest: Manifest,
    folder: Path,
    storage: Storage,
    *,
    base_url: str = "",
    selector_root: str = "",
    accepted_losses: Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> Publication:
    """Add a wheelhouse that has passed the gate to an index.

    With ``base_url`` the wheels are linked to, and not copied. With ``selector_root``, the URL at which
    the index is served, each release also gets a selector.
    """
    if selector_root:
        selector_sdist.check_can_deliver_any(manifest.wheels)
    additions = [_describe(release, folder, base_url) for release in releases.split(manifest)]
    relied_on = {cell.file for cell in manifest.published}
    paths = {file.sha256: gate.locate(folder, file.file) for file in manifest.files}

    def attempt(catalog: Catalog) -> _Change:
        changed = _apply(storage, catalog, additions, selector_root)
        _check_losses(changed.losses, accepted_losses)
        planned = relied_on.union(*(addition.wheels for addition in additions))
        after = listings.with_pure_packages(changed.catalog, planned)
        new = [wheel for addition in additions for wheel in addition.release.manifest.wheels]
        after = listings.with_pinned_wheels(after, planned, new)
        after = overwrites.check_pages(storage, catalog, after)
        overwrites.check_files(storage, catalog, after, paths)
        return changed._replace(catalog=after)

    # Everything is tried on a copy of the catalog first, so that a refusal leaves nothing behind.
    before, tried = transaction.read(storage, lambda catalog: (catalog, attempt(catalog)))
    after = tried.catalog

    def change(catalog: Catalog) -> Catalog:
        nonlocal after
        pruned = relied_on & (before.files_by_name().keys() - catalog.files_by_name().keys())
        gate.refuse([f"{file} has just been pruned" for file in sorted(pruned)], "build the release again")
        changed = attempt(catalog)
        # Each attempt sends what is missing, since a prune in between gives the files other keys.
        for addition in additions:
            _send_files(storage, addition, folder, changed.catalog, progress)
        _send_debug_files(storage, manifest, folder, progress)
        for key, data in changed.new_files.items():
            add_bytes(storage, key, data)
        after = changed.catalog
        return after

    if not dry_run:
        ids = [ReleaseId(each.release.project, each.release.version) for each in additions]
        with storage.writing():
            transaction.commit(storage, change, ids)
            # Releases can share a debug file, so a prune beside us may have taken one with an older release.
            _send_debug_files(storage, manifest, folder, progress)
    publication = _report(additions, before, after)
    publication.warnings.extend(f"accepted: {loss}" for loss in tried.losses)
    return publication


def _describe(release: ProjectRelease, folder: Path, base_url: str) -> _Addition:
    wheels = {
        wheel.file: entries.describe_wheel(wheel, folder, base_url) for wheel in release.manifest.wheels
    }
    sdists = [entries.describe_sdist(sdist, folder, base_url) for sdist in release.manifest.sdists]
    return _Addition(release, wheels, sdists[0] if sdists else None)


def _apply(storage: Storage, catalog: Catalog, additions: list[_Addition], selector_root: str) -> _Change:
    """The catalog with these additions. Nothing is written."""
    _check_no_file_changes(catalog, additions)
    new_files = {}
    lost = []
    served = catalog
    for addition in additions:
        project_name, version, manifest = addition.release
        project = catalog.project(project_name)
        old = project.release(version)
        if old:
            manifest = _extend_manifest(release_pages.read_manifest(storage, old), manifest)
        _check_no_variant_conflicts(manifest)

        manifest_bytes = manifests.encode(manifest)
        variants = _join_variants(addition, old)
        generation = project.generation_of(version)
        entries = _entries(manifest, addition.wheels, variants, old, _is_mirrored(catalog, manifest))
        files = tuple(replace(file, generation=generation) for file in entries)
        # Two sdists of one source may differ in their dates, and the first one stays.
        sdist = (old and old.sdist) or addition.sdist
        if sdist:
            sdist = replace(sdist, generation=generation)
        now = datetime.now(UTC).replace(microsecond=0) if Version(version).is_devrelease else None
        release = Release(
            version=old.version if old else version,
            manifest=hashlib.sha256(manifest_bytes).hexdigest(),
            files=files,
            variants=variants,
            sdist=sdist,
            selector=old.selector if old else None,
            published=old.published if old else now,
            generation=generation,
        )
        lost += losses.find(storage, served.project(project_name), release, manifest)
        new_files[release.manifest_key] = manifest_bytes

        # Without a selector of its own, pip would go on installing the release before this one.
        predecessor = old or project.previous_release(version)
        inherited_root = predecessor.selector.root if predecessor and predecessor.selector else ""
        first_wheel = next(iter(addition.wheels.values())).path
        release, selector_files = selectors.update(
            storage, project_name, release, manifest, selector_root or inherited_root, first_wheel
        )
        new_files |= selector_files
        catalog = catalog.with_release(project_name, release)
    return _Change(catalog, new_files, lost)


def _check_no_file_changes(catalog: Catalog, additions: list[_Addition]) -> None:
    published = catalog.files_by_name()
    faults = []
    for addition in additions:
        for name, wheel in addition.wheels.items():
            if name in published and published[name].sha256 != wheel.entry.sha256:
                faults.append(f"{name} is already published with other bytes")
    gate.refuse(faults, gate.NEW_VERSION)


def _extend_manifest(published: Manifest, new: Manifest) -> Manifest:
    try:
        return merge.extend(published, new)
    except InputError as error:
        raise gate.refusal([error.cause], error.fix) from None


def _check_no_variant_conflicts(manifest: Manifest) -> None:
    by_index = releases.group_by(manifest.wheels, lambda wheel: wheel.index_folder or wheel.label)
    faults = [fault for wheels in by_index.values() for fault in gate.variant_conflicts(wheels)]
    gate.refuse(faults, "give each variant its own label, and its own index-folder")


def _join_variants(addition: _Addition, old: Release | None) -> VariantMetadata | None:
    parts = [wheel.variant for wheel in addition.wheels.values() if wheel.variant]
    if old and old.variants:
        parts.insert(0, old.variants)
    return variant_json.join(parts) if parts else None


def _is_mirrored(catalog: Catalog, manifest: Manifest) -> bool:
    """Whether adopted pages mirror the main index, and have no other variant of this release."""
    keys = list(catalog.mirror_pages)
    for name in {wheel.name for wheel in manifest.wheels}:
        keys += [f"{index}{name}/{layout.HTML}" for index in catalog.mirror_indexes]
    files = [wheel.file for wheel in manifest.wheels]
    return bool(keys) and not any(overwrites.other_variants(catalog, key, files) for key in keys)


def _entries(
    manifest: Manifest,
    new_wheels: Mapping[str, LocalWheel],
    variants: VariantMetadata | None,
    old: Release | None,
    is_mirrored: bool,
) -> Iterator[File]:
    """A release's entries, each with the indexes that list it."""
    published = old.files if old else ()
    known = {file.file: file for file in published} | {name: new.entry for name, new in new_wheels.items()}
    aliases = listings.aliases(manifest, published)
    shared = listings.shared(
        manifest, variants.variants if variants else {}, published, is_mirrored=is_mirrored
    )

    # What was yanked stays so, and takes its late additions with it.
    yanks = {file.variant: file.yanked for file in published}
    yank_of_new_variants = published[0].yanked if old and old.yanked else False

    for wheel in manifest.wheels:
        entry = known[wheel.file]
        # A file that is kept elsewhere under its plain name cannot be listed as a variant.
        can_be_shared = not entry.url or entry.plain_name == entry.file
        yield replace(
            entry,
            variant=wheel.label,
            folder=wheel.index_folder or None,
            alias=aliases.get(wheel.label),
            shared=shared.get(wheel.file, ()) if can_be_shared else (),
            yanked=yanks.get(wheel.label, yank_of_new_variants),
        )


def _check_losses(found: Sequence[losses.Loss], accepted: Sequence[str]) -> None:
    """Refuse the losses that the publisher has not named."""
    names = diff.split_names(accepted)
    refused = [loss for loss in found if not any(diff.means(name, loss.change) for name in names)]
    to_accept = ",".join(dict.fromkeys(loss.change.name for loss in refused))
    fix = f"restore what was lost or, if that is intended, pass --accept-loss {to_accept}"
    gate.refuse([str(loss) for loss in refused], fix)


def _send_files(
    storage: Storage, addition: _Addition, folder: Path, catalog: Catalog, progress: Progress
) -> None:
    """Store the wheels and the sdist, except for those that are kept elsewhere or are there already."""
    release = _release_in(catalog, addition)
    for wheel in addition.wheels.values():
        entry = replace(wheel.entry, generation=release.generation)
        if entry.url:
            continue
        key = entry.key(entry.file)
        plain_key = entry.key(entry.plain_name)
        _send(storage, key, wheel.path, entry, progress)
        if storage.size(plain_key) != entry.size:
            storage.copy(key, plain_key)
        core_metadata = bytes(metadata.read_metadata(wheel.path))
        for each in dict.fromkeys((key, plain_key)):
            add_bytes(storage, f"{each}.metadata", core_metadata)

    sdist = release.sdist
    if sdist and not sdist.url and addition.sdist and addition.sdist.sha256 == sdist.sha256:
        _send(storage, sdist.key, gate.locate(folder, sdist.file), sdist, progress)


def _send_debug_files(storage: Storage, manifest: Manifest, folder: Path, progress: Progress) -> None:
    """They go into the index even with ``--base-url``, since gdb follows no link on a page."""
    for record in manifest.debug_files:
        key = debug_key(record.build_id)
        if storage.size(key) is None:  # Any file of a build id will do, and the first one stays.
            _send(storage, key, folder / record.file, record, progress)


def _send(
    storage: Storage, key: str, path: Path, entry: File | Sdist | DebugRecord, progress: Progress
) -> None:
    if storage.size(key) == entry.size:
        return
    progress(f"sending {entry.file} ({text.size(entry.size)})")
    with path.open("rb") as source:
        # A build replaces files whole, so what is hashed through this handle is what is sent.
        if hashlib.file_digest(source, "sha256").hexdigest() != entry.sha256:
            fault = f"{entry.file} changed while it was being published"
            raise gate.refusal([fault], "let the build end first")
        source.seek(0)
        storage.add(key, source)


def _release_in(catalog: Catalog, addition: _Addition) -> Release:
    version = Version(addition.release.version)
    project = catalog.projects[addition.release.project]
    return next(release for release in project.releases if Version(release.version) == version)


def _report(additions: list[_Addition], before: Catalog, after: Catalog) -> Publication:
    known_wheels = before.files_by_name()
    publication = Publication(wheels=[], sdists=[], warnings=[])
    for addition in additions:
        project_name, version, _manifest = addition.release
        release = _release_in(after, addition)
        for file in release.files:
            if file.file in addition.wheels:
                publication.wheels.append(
                    _published_file(file, file.file in known_wheels, release.indexes_of(file))
                )

        old = before.project(project_name).release(version)
        known_sdists = list(old.sdists().values()) if old else []
        listed_sdists = release.sdists()
        for sdist in dict.fromkeys(listed_sdists.values()):
            indexes = tuple(index for index, listed in listed_sdists.items() if listed == sdist)
            publication.sdists.append(_published_file(sdist, sdist in known_sdists, indexes))

        publication.warnings.extend(_outranked_nightly_warnings(project_name, release, after))
        previous = after.project(project_name).previous_release(version)
        publication.warnings.extend(_warnings_for(project_name, release, previous))
        publication.warnings.extend(_old_page_warnings(project_name, release, after))
    return publication


def _published_file(entry: File | Sdist, was_there: bool, indexes: tuple[str, ...]) -> PublishedFile:
    status: Status = "present" if was_there else "new"
    return PublishedFile(file=entry.file, sha256=entry.sha256, status=status, indexes=indexes)


def _warnings_for(project: str, release: Release, previous: Release | None) -> Iterator[str]:
    """The warnings for a release, given the one before it."""
    if previous:
        yield from _dropped_index_warnings(project, release, previous)
    if release.variants and not release.selector:
        yield from _unreachable_variant_warnings(release)


def _old_page_warnings(project: str, release: Release, catalog: Catalog) -> Iterator[str]:
    """Warn where a release does not reach the pages that its users had before ``adopt``."""
    mirrors = ", ".join(place or "./" for place in catalog.mirrors)
    is_left_out = mirrors and MAIN not in _indexes(release)
    if is_left_out and any(file.folder for file in release.files):
        if not Version(release.version).is_devrelease:  # Nightlies are meant to stay apart.
            yield f"{project} {release.version} has an index-folder, and so is not listed in {mirrors}"
    elif is_left_out:
        yield (
            f"{project} {release.version} is not listed in {mirrors}, where an installer could take "
            "the wrong variant; `naming: variant` and --selector URL let it choose"
        )
    for key, listed in sorted(layout.of(catalog).items()):
        if key in catalog.foreign and listed.files_of & release.pages(project):
            yield f"{key} is more than a list of links, so it does not list {project} {release.version}"


def _outranked_nightly_warnings(project: str, release: Release, catalog: Catalog) -> Iterator[str]:
    """As when a project goes from 3.0a0 to 3.0, since 3.0.dev2 sorts below 3.0a0.dev1."""
    nightlies = [each for each in catalog.project(project).releases if Version(each.version).is_devrelease]
    if release in nightlies[:-1]:
        yield (
            f"{project} {release.version} sorts below {nightlies[-1].version}, "
            "so installers prefer that one, and `prune` takes this one for the older"
        )


def _dropped_index_warnings(project: str, release: Release, previous: Release) -> Iterator[str]:
    dropped = sorted(_indexes(previous) - _indexes(release))
    if dropped:
        folders = ", ".join(f"{index}/" for index in dropped)
        yield (
            f"{project} {release.version} is not listed under {folders}: "
            f"those who install from there will go on getting {previous.version}"
        )


def _indexes(release: Release) -> set[str]:
    indexes = {index for file in release.files for index in file.indexes}
    if release.selector:
        indexes.add(MAIN)
    return indexes


def _unreachable_variant_warnings(release: Release) -> Iterator[str]:
    """Warn of the variants that need a selector. Without one, the main index serves only what uv chooses."""
    properties = release.variants.variants if release.variants else {}
    unreachable = set()
    has_no_plain_name = False
    for file in release.files:
        label = names.variant_label(file.file)
        if label and not variants.is_chosen_by_uv(properties[label]):
            unreachable.add(file.own_index)
        if names.variant_label(file.plain_name):
            has_no_plain_name = True
    if any(file.shared and release.is_fallback(file) for file in release.files):
        yield (
            "on a GPU that no variant serves, uv will install the CPU wheel without a word; "
            "with --selector URL it says why it cannot install"
        )
    if unreachable:
        folders = ", ".join(f"{index}/" for index in sorted(unreachable))
        yield f"uv cannot tell which machines the wheels under {folders} are for; --selector URL can"
    if has_no_plain_name:
        yield (
            "pip ignores these wheels, since under --base-url they have only their variant file names; "
            "add --selector URL, or put {label} in the base URL"
        )
