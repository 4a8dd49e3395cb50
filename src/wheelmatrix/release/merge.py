"""Joining manifests: the parts of one build, and the steps in which one release is published."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wheelmatrix.release import evidence
from wheelmatrix.release.model import (
    Absence,
    Evidence,
    Failure,
    Manifest,
    Provenance,
    PublishedCell,
    SdistRecord,
    WheelRecord,
)
from wheelmatrix.util.errors import InputError

T = TypeVar("T")
Unbuilt = TypeVar("Unbuilt", bound=Absence | Failure | PublishedCell)

_SAME_COMMIT = "build every shard from the same commit and matrix.yaml, and merge into a fresh folder"
_ONE_FILE = "two different files cannot both be released: leave one of these folders out"
_NEW_VERSION = (
    "build the rest from the published source with --missing-from, or give the release a new version"
)
_LONGEST_QUOTE = 100


def merge(inputs: Mapping[str, Manifest]) -> Manifest:
    """One manifest from those of shards and GPU runners. Their order and repeats do not matter.

    Each is given under the name of its origin, which an error cites.
    """
    manifests = list(inputs.values())
    plans = {origin: manifest.plan for origin, manifest in inputs.items() if not _only_adds(manifest)}
    plan = _agreed("the plan", plans, _SAME_COMMIT)
    sources = _agreed_sources({origin: manifest.sources for origin, manifest in inputs.items()}, _SAME_COMMIT)
    _require_one_checkout(inputs)
    _require_one_file_per_name(inputs, _ONE_FILE)
    _require_one_wheel_per_cell(inputs)

    cells = _union(manifest.cells for manifest in manifests)
    wheels = _join_wheels(manifests)
    failed = _standing_failures(manifests, wheels)

    # A cell takes the first of these states that any input gives it: built, failed, published, skipped,
    # pending.
    settled = built_cells(wheels) | {failure.cell for failure in failed}
    published = _one_per_cell((each for manifest in manifests for each in manifest.published), settled)
    settled |= {each.cell for each in published}
    skipped_anywhere: list[Absence] = []
    for manifest in manifests:
        skipped_anywhere += manifest.skipped
    skipped = _one_per_cell(skipped_anywhere, settled)
    settled |= {absence.cell for absence in skipped}
    awaited = {cell.id for cell in cells}
    for manifest in manifests:
        awaited.update(absence.cell for absence in manifest.pending)
    absent = [Absence(cell=cell, reason="in no merged shard") for cell in awaited]
    pending = _one_per_cell(absent, settled)

    merged = Manifest(
        plan=plan,
        sources=sources,
        cells=cells,
        supports=_union(manifest.supports for manifest in manifests),
        wheels=wheels,
        sdists=_one_per_file(_sorted_set(sdist for manifest in manifests for sdist in manifest.sdists)),
        failed=failed,
        skipped=skipped,
        pending=pending,
        published=published,
        lost=_union(manifest.lost for manifest in manifests),
    )
    return evidence.with_failures_of(manifests, merged)


def extend(published: Manifest, new: Manifest) -> Manifest:
    """A published release with more wheels, or with more evidence on those that it has.

    Unlike in ``merge``, the plans may differ, and the order is known: what ``new`` says is the later word.
    """
    _require_one_file_per_name({"the published release": published, "this one": new}, _NEW_VERSION)
    _require_published_source(published, new)

    wheels = {wheel.file: wheel for wheel in published.wheels}
    for wheel in new.wheels:
        known = wheels.setdefault(wheel.file, wheel)
        fresh = [result for result in wheel.evidence if result not in known.evidence]
        if fresh:
            wheels[wheel.file] = evidence.add(known, fresh)

    built = built_cells(wheels.values())
    retried = {cell.id for cell in new.cells} | unbuilt_cells(new)

    def still_unbuilt(before: Sequence[Unbuilt], now: Sequence[Unbuilt]) -> tuple[Unbuilt, ...]:
        not_retried = [entry for entry in before if entry.cell not in retried]
        return tuple(entry for entry in (*not_retried, *now) if entry.cell not in built)

    cells = {cell.id: cell for cell in (*published.cells, *new.cells)}
    return replace(
        published,
        sources=new.sources | published.sources,
        cells=tuple(cells.values()),
        supports=tuple(dict.fromkeys((*published.supports, *new.supports))),
        wheels=tuple(wheels[file] for file in sorted(wheels)),
        sdists=_one_per_file((*published.sdists, *new.sdists)),
        failed=still_unbuilt(published.failed, new.failed),
        skipped=still_unbuilt(published.skipped, new.skipped),
        pending=still_unbuilt(published.pending, new.pending),
        published=still_unbuilt(published.published, new.published),
    )


def cells_of(wheel: WheelRecord) -> set[str]:
    """The cells that a wheel serves. One that was built by something else serves none."""
    return {wheel.cell, *wheel.cells} - {""}


def built_cells(wheels: Iterable[WheelRecord]) -> set[str]:
    """The cells that these wheels serve."""
    return {cell for wheel in wheels for cell in cells_of(wheel)}


def unbuilt_cells(manifest: Manifest) -> set[str]:
    """The cells that failed, were skipped or are pending."""
    failed = {failure.cell for failure in manifest.failed}
    return failed | {absence.cell for absence in (*manifest.skipped, *manifest.pending)}


def _only_adds(manifest: Manifest) -> bool:
    """Whether ``add`` made the whole manifest. It then has no plan, and can join any."""
    return not manifest.plan and bool(manifest.wheels) and all(wheel.added for wheel in manifest.wheels)


def _agreed(subject: str, value_by_origin: Mapping[str, str], fix: str) -> str:
    """The value that all origins share. If two differ, the error names them."""
    origin_by_value = {value: origin for origin, value in value_by_origin.items()}
    if len(origin_by_value) > 1:
        sides = [
            f"{origin} ({value[:_LONGEST_QUOTE] or 'none'})" for value, origin in origin_by_value.items()
        ]
        raise InputError(f"{subject} differs between {sides[0]} and {sides[1]}", fix)
    return next(iter(origin_by_value), "")


def _agreed_sources(sources_by_origin: Mapping[str, Mapping[str, str]], fix: str) -> dict[str, str]:
    digests: dict[str, dict[str, str]] = defaultdict(dict)
    for origin, sources in sources_by_origin.items():
        for package, digest in sources.items():
            digests[package][origin] = digest
    return {
        package: _agreed(f"the source of {package!r}", digests[package], fix) for package in sorted(digests)
    }


def _require_published_source(published: Manifest, new: Manifest) -> None:
    """Refuse wheels of another source. More evidence on the published bytes is always welcome."""
    published_files = {wheel.file for wheel in published.wheels}
    joining = [wheel for wheel in new.wheels if wheel.file not in published_files]
    before = _sources_of(published.wheels, published)
    now = _sources_of(joining, new)
    pairs = [(old, made) for old in before for made in now]
    for old, made in pairs:
        if old.package == made.package and not old.has_source_of(made):
            raise _other_source(f"the source of {old.package!r}", old, made)
    # A moved matrix file calls the same package by another path.
    if pairs and not any(old.has_source_of(made) for old, made in pairs):
        raise _other_source("the source", *pairs[0])


def _other_source(subject: str, published: Provenance, new: Provenance) -> InputError:
    digests = (published.source, new.source)
    if published.source == new.source:
        subject = f"the commit of {subject}"
        digests = (published.checkout, new.checkout)
    cause = f"{subject} differs between the published release ({digests[0]}) and this one ({digests[1]})"
    return InputError(cause, _NEW_VERSION)


def _sources_of(wheels: Iterable[WheelRecord], manifest: Manifest) -> list[Provenance]:
    """One provenance for each source from which these wheels of the manifest were built."""
    found = []
    for wheel in wheels:
        if wheel.provenance and wheel.provenance.source:
            found.append(wheel.provenance)
        elif wheel.cell:
            found += [
                Provenance(package=package, source=digest) for package, digest in manifest.sources.items()
            ]
    return list({(made.package, made.source, made.checkout): made for made in found}.values())


def _require_one_checkout(inputs: Mapping[str, Manifest]) -> None:
    """The same files may be those of two commits, which a build that asks git can tell apart."""
    checkouts: dict[str, dict[str, str]] = defaultdict(dict)
    for origin, manifest in inputs.items():
        for made in _sources_of(manifest.wheels, manifest):
            if made.checkout:
                checkouts[origin][made.package] = made.checkout
    _agreed_sources(checkouts, _SAME_COMMIT)


def _require_one_file_per_name(inputs: Mapping[str, Manifest], fix: str) -> None:
    hashes: dict[str, dict[str, str]] = defaultdict(dict)
    for origin, manifest in inputs.items():
        for wheel in manifest.wheels:
            hashes[wheel.file][origin] = wheel.sha256
    for file, hash_by_origin in hashes.items():
        _agreed(f"the wheel {file}", hash_by_origin, fix)


def _require_one_wheel_per_cell(inputs: Mapping[str, Manifest]) -> None:
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for origin, manifest in inputs.items():
        for wheel in manifest.wheels:
            for cell in cells_of(wheel):
                files[cell][origin] = wheel.file
    for cell, file_by_origin in files.items():
        _agreed(f"the wheel of the cell {cell}", file_by_origin, _ONE_FILE)


def _join_wheels(manifests: Iterable[Manifest]) -> tuple[WheelRecord, ...]:
    copies_by_file = defaultdict(list)
    # An input may know of a failure of bytes that it does not list.
    failures: list[Evidence] = []
    for manifest in manifests:
        for wheel in manifest.wheels:
            copies_by_file[wheel.file].append(wheel)
        failures += evidence.all_failures(manifest)
        failures += [result for failure in manifest.failed for result in failure.evidence if result.sha256]
    joined = [_join_copies(copies_by_file[file]) for file in sorted(copies_by_file)]
    return tuple(evidence.combine(wheel, failures) for wheel in joined)


def _join_copies(copies: Sequence[WheelRecord]) -> WheelRecord:
    """One record from several of the same bytes: the fullest, with everyone's cells, notes and evidence."""
    descriptions = [replace(copy, cells=(), notes=(), evidence=()) for copy in copies]
    fullest = max(descriptions, key=lambda record: (len(_encoded(record)), _encoded(record)))
    notes = {note for copy in copies for note in copy.notes}
    results = [result for copy in copies for result in copy.evidence]
    joined = replace(fullest, cells=tuple(sorted(built_cells(copies))), notes=tuple(sorted(notes)))
    return evidence.combine(joined, results)


def _standing_failures(manifests: Sequence[Manifest], wheels: Iterable[WheelRecord]) -> tuple[Failure, ...]:
    """A cell that failed in one input is cleared if another built it, unless its wheel failed a test."""
    built_without_failure = set()
    failures: list[Failure] = []
    for manifest in manifests:
        failed_here = {failure.cell for failure in manifest.failed}
        built_without_failure |= built_cells(manifest.wheels) - failed_here
        failures += manifest.failed

    sound_wheels = [wheel for wheel in wheels if not evidence.failed_levels(wheel)]
    cleared = built_without_failure & built_cells(sound_wheels)
    return _sorted_set(failure for failure in failures if failure.cell not in cleared)


def _one_per_cell(entries: Iterable[Unbuilt], settled: Collection[str]) -> tuple[Unbuilt, ...]:
    by_cell = {entry.cell: entry for entry in _sorted_set(entries) if entry.cell not in settled}
    return tuple(by_cell.values())


def _one_per_file(sdists: Iterable[SdistRecord]) -> tuple[SdistRecord, ...]:
    """The first of each name. Two sdists of one source may differ in their timestamps, and either will do."""
    by_file: dict[str, SdistRecord] = {}
    for sdist in sdists:
        by_file.setdefault(sdist.file, sdist)
    return tuple(by_file.values())


def _union(lists: Iterable[tuple[T, ...]]) -> tuple[T, ...]:
    """Every item once, in the order of the longest list, whatever the order of the lists."""
    longest_first = sorted(lists, key=lambda items: (-len(items), _encoded(items)))
    return tuple(dict.fromkeys(item for items in longest_first for item in items))


def _sorted_set(values: Iterable[T]) -> tuple[T, ...]:
    return tuple(sorted(set(values), key=_encoded))


def _encoded(value: object) -> bytes:
    """Gives structs an order, so that a merge has the same result on every machine."""
    return msgspec.json.encode(value, order="deterministic")
