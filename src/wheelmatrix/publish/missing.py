"""Which cells of a release an index has already, so that only the others are built and awaited.

The index is the state of a release. A cell counts as done if the index has a wheel of that version with the
cell's label, which installs on the cell's Python and platform. A published file never changes, so neither
the cell's other settings nor a yank make it missing again.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelmatrix.builder import run as builder
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import PublishedRelease, PublishedWheel, Request
from wheelmatrix.builder.setups import MakeResolver, Resolver, Setups
from wheelmatrix.planning.model import Plan, WheelSpec
from wheelmatrix.publish.index import storage
from wheelmatrix.publish.index.catalog import AdoptedLink, Catalog, Release
from wheelmatrix.publish.index.reading import Reader
from wheelmatrix.release import evidence, records, releases
from wheelmatrix.release.model import Absence, Manifest, Provenance, PublishedCell, WheelRecord
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import torch
from wheelmatrix.wheel import names

LATEST = "latest"


class _Adopted(NamedTuple):
    """A wheel that something else put into the index."""

    name: names.WheelName
    page: str
    link: AdoptedLink


def with_published(
    plan: Plan, request: Request, progress: Progress, make_resolver: MakeResolver = Resolver
) -> Request:
    """The request, with what the index of ``--missing-from`` has of the plan."""
    if request.offline and storage.scheme_of(request.missing_from) in ("http", "https", "s3"):
        raise InputError("--missing-from must read the index, and --offline forbids that", "leave one out")
    index = Reader(request.missing_from)
    catalog = index.catalog()
    adopted = list(_adopted_wheels(catalog))
    if not (catalog.projects or adopted or request.release):
        progress.note(f"{index.name} has no index yet, so every cell is missing")
        return request

    by_release: dict[tuple[str, str], list[WheelSpec]] = defaultdict(list)
    for spec in plan.wheels:
        by_release[spec.options.package, spec.options.version].append(spec)

    published: dict[str, PublishedWheel] = {}
    completes = {}
    with builder.session(progress):
        setups = Setups(plan, request, progress, make_resolver)
        for (package, _), specs in by_release.items():
            project, version = _release_of(specs, setups, request.release, catalog, adopted, index.name)
            release = catalog.project(project).release(version)
            wheels = index.manifest(release).wheels if release else ()
            found: dict[str, PublishedWheel] = {}
            for spec in specs:
                wheel = _built_wheel(spec, wheels, release, index, progress) if release else None
                wheel = wheel or _adopted_wheel(spec, project, version, adopted, index)
                if wheel:
                    found |= dict.fromkeys(spec.cell_ids, wheel)
            cells = sum(len(spec.cells) for spec in specs)
            progress.note(
                f"{index.name} has {len(found)} of {text.plural(cells, 'cell')} of {project} {version}"
            )
            published |= found
            if release or Version(version) in _adopted_versions(adopted, project):
                made = tuple(wheel.provenance for wheel in wheels if wheel.provenance)
                has_sdist = bool(release and release.sdist) or _has_adopted_sdist(catalog, project, version)
                completes[package] = PublishedRelease(
                    project, version, made, has_sdist, bool(request.release)
                )
                if not request.release and _has_other_code(setups.source(specs[0]), made):
                    progress.note(
                        f"warning: the checkout has changed since {project} {version} was published; "
                        "to release those changes, give the project a new version"
                    )
            elif catalog.project(project).releases:
                progress.note(f"that is a new release; `--release {LATEST}` would complete the last one")
    return replace(request, published=published, completes=completes)


def _has_other_code(source: Snapshot, made: Sequence[Provenance]) -> bool:
    return any(each.code and each.code != source.code for each in made)


def _release_of(
    specs: Sequence[WheelSpec],
    setups: Setups,
    wanted: str,
    catalog: Catalog,
    adopted: Sequence[_Adopted],
    where: str,
) -> tuple[str, str]:
    """The project and the version that these wheels are for: the checkout's, or the one of ``--release``."""
    # If the backend must be asked, that is done with the toolchain that this machine is likeliest to have.
    cell = min(specs, key=lambda spec: setups.pins.is_cross(spec.platform)).cells[0]
    if not wanted:
        name, version = setups.identity(cell)
        return canonicalize_name(name), Version(version).public

    project = canonicalize_name(setups.source(cell).project.name or setups.identity(cell).name)
    is_offered = _adopted_versions(adopted, project)
    for release in catalog.project(project).releases:
        is_offered[Version(release.version)] = not release.yanked
    if wanted == LATEST:
        candidates = [version for version in is_offered if is_offered[version] and not version.is_devrelease]
    else:
        try:
            candidates = [version for version in is_offered if version == Version(wanted)]
        except InvalidVersion:
            raise InputError(f"--release {wanted} is not a version", f"write one, or {LATEST}") from None
    if not candidates:
        which = "release" if wanted == LATEST else f"release {wanted}"
        fix = "publish it first, or leave it out of this matrix; another tool's index needs `adopt`"
        raise InputError(f"{where} has no {which} of {project}", fix)
    return project, str(max(candidates, key=lambda version: (not version.is_prerelease, version)))


def _built_wheel(
    spec: WheelSpec, wheels: Sequence[WheelRecord], release: Release, index: Reader, progress: Progress
) -> PublishedWheel | None:
    for wheel in wheels:
        if any(records.serves(wheel, cell.label, cell.python, cell.platform) for cell in spec.cells):
            if wheel.cell and (difference := _difference(wheel, spec)):
                progress.note(
                    f"warning: {spec.id} asks for {difference} than the published {wheel.file} has; "
                    "that takes a new version, or a new label"
                )
            entry = next(file for file in release.files if file.file == wheel.file)
            place = entry.url or entry.key(entry.plain_name)
            return PublishedWheel(
                wheel.file, functools.partial(_download, index, place, wheel.sha256, wheel.file)
            )
    return None


def _difference(wheel: WheelRecord, spec: WheelSpec) -> str:
    if set(wheel.requested) != set(spec.archs):
        return "other archs"
    if set(wheel.parts or [wheel.toolkit]) != {str(cell.toolkit) for cell in spec.cells}:
        return "another toolkit"
    # A wheel for a release candidate or a nightly has the label of the final torch, and serves no other.
    pins = {line for line in wheel.requires or () if line.startswith("torch==") and "*" not in line}
    is_for_another = torch.is_prerelease(spec.torch) != any(
        torch.is_prerelease(pin.removeprefix("torch==")) for pin in pins
    )
    if spec.torch and (wheel.torch != torch.minor(spec.torch) or is_for_another):
        return "another torch"
    return ""


def _adopted_wheels(catalog: Catalog) -> Iterator[_Adopted]:
    for page, links in catalog.adopted.items():
        for link in links:
            with contextlib.suppress(InputError):  # It is no wheel.
                yield _Adopted(names.parse(link.file), page, link)


def _has_adopted_sdist(catalog: Catalog, project: str, version: str) -> bool:
    others = (link for links in catalog.adopted.values() for link in links if not link.file.endswith(".whl"))
    return any(link.distribution == (project, Version(version)) for link in others)


def _adopted_versions(adopted: Sequence[_Adopted], project: str) -> dict[Version, bool]:
    """Each release among a project's adopted wheels, with whether it has one that is not yanked."""
    found: dict[Version, bool] = {}
    for wheel in adopted:
        if wheel.name.name == project:
            version = names.public_version(wheel.name.version)
            found[version] = found.get(version, False) or not wheel.link.yanked
    return found


def _adopted_wheel(
    spec: WheelSpec, project: str, version: str, adopted: Sequence[_Adopted], index: Reader
) -> PublishedWheel | None:
    """An adopted wheel has no record, so it is known by the name that the cell's wheel would get."""
    naming = spec.packaging.naming
    name, labelled_version = names.labelled(project, version, spec.label, naming)
    wanted = (canonicalize_name(name), Version(labelled_version))
    # Variants that have one file name are told apart by their folders.
    folder = {"variant": spec.index_folder or spec.label, "none": spec.index_folder}.get(naming, "")
    platform = "any" if spec.packaging.is_pure else spec.platform
    for wheel in adopted:
        is_in_folder = not folder or wheel.page.startswith((f"{folder}/", f"{folder}.html"))
        is_for_cell = wheel.name.platform == platform and not wheel.name.is_for_musl
        is_same = wheel.name.name == wanted[0] and Version(wheel.name.version) == wanted[1]
        if is_same and is_in_folder and is_for_cell and wheel.name.supports(spec.python_version):
            link = wheel.link
            place, sha256 = link.key_from(wheel.page) or link.url, link.hashes.get("sha256", "")
            return PublishedWheel(link.file, functools.partial(_download, index, place, sha256, link.file))
    return None


def _download(index: Reader, place: str, sha256: str, file: str) -> Path:
    def fill(entry: Path) -> None:
        index.download(place, sha256, entry / file)

    key = store.digest(sha256 or (index.name, place), file)
    return store.cached_folder("sources", f"published-{key[:24]}", fill) / file


def without_repackaged(manifest: Manifest, index: Reader, warn: Callable[[str], object]) -> Manifest:
    """The manifest, with a wheel as ``published`` if the index has it with only another SBOM.

    An SBOM names its commit. So a commit that only adds a variant to the matrix changes every wheel's bytes.
    """
    if not any(wheel.provenance and wheel.provenance.commit for wheel in manifest.wheels):
        return manifest
    catalog = index.catalog()
    known: dict[str, WheelRecord] = {}
    for own in releases.split(manifest):
        if release := catalog.project(own.project).release(own.version):
            known |= {wheel.file: wheel for wheel in index.manifest(release).wheels}

    new = []
    published = list(manifest.published)
    for wheel in manifest.wheels:
        old = known.get(wheel.file, wheel)
        is_repackaged = old.sha256 != wheel.sha256 and wheel.payload and old.payload == wheel.payload
        if is_repackaged and not evidence.failed_levels(wheel):
            warn(f"{wheel.file} is published already, and stays as it is: only its SBOM differs")
            published += [PublishedCell(cell=cell, file=wheel.file) for cell in wheel.cells]
        else:
            new.append(wheel)
    return replace(manifest, wheels=tuple(new), published=tuple(published))


def against_index(manifest: Manifest, index: Reader) -> tuple[Manifest, list[WheelRecord]]:
    """The manifest, with the cells that this index has as ``published``; and the records of those wheels.

    A cell that failed stays failed. One that was found in another index, and not in this one, is pending.
    """
    absent = {absence.cell for absence in (*manifest.pending, *manifest.skipped)}
    if not (absent or manifest.published):
        return manifest, []
    catalog = index.catalog()
    wheels_by_package: dict[str, list[WheelRecord]] = defaultdict(list)
    for own in releases.split(manifest):
        release = catalog.project(own.project).release(own.version)
        for package in {wheel.provenance.package for wheel in own.manifest.wheels if wheel.provenance}:
            wheels_by_package[package] += index.manifest(release).wheels if release else ()

    file_by_cell = {}
    found = {}
    for cell in manifest.cells:
        for wheel in wheels_by_package[cell.package]:
            if records.serves(wheel, cell.label, cell.python, cell.platform):
                found[wheel.file] = wheel
                if cell.id in absent:
                    file_by_cell[cell.id] = wheel.file

    listed = {*catalog.files_by_name(), *(wheel.link.file for wheel in _adopted_wheels(catalog))}
    file_by_cell |= {each.cell: each.file for each in manifest.published if each.file in listed}
    elsewhere = [each.cell for each in manifest.published if each.cell not in file_by_cell]
    lacking = [Absence(cell=cell, reason=f"{index.name} lacks it") for cell in elsewhere]

    def still_absent(absences: Sequence[Absence]) -> tuple[Absence, ...]:
        return tuple(absence for absence in absences if absence.cell not in file_by_cell)

    manifest = replace(
        manifest,
        published=tuple(PublishedCell(cell=cell, file=file) for cell, file in file_by_cell.items()),
        pending=still_absent([*manifest.pending, *lacking]),
        skipped=still_absent(manifest.skipped),
    )
    return manifest, list(found.values())
