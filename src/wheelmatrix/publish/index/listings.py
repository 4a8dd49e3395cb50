"""Which indexes list each wheel of a release, beside the variant's own.

An installer must never pick the wrong wheel, so an index lists several variants only where the
installer can tell them apart. And an index that has listed a release goes on listing it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix.compat import choose
from wheelmatrix.planning import shared_indexes
from wheelmatrix.planning.model import Variant
from wheelmatrix.planning.shared_indexes import MAIN
from wheelmatrix.publish import gate
from wheelmatrix.publish.index.catalog import Catalog, File, Release
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.release.releases import group_by, toolkit_of
from wheelmatrix.vendors.toolkit import CPU
from wheelmatrix.wheel import metadata, names
from wheelmatrix.wheel.variant_json import Properties

_QUALITY_OF_VERDICT = {"native": 3, "jit": 2, "partial": 1}


def aliases(release: Manifest, published: Iterable[File] = ()) -> dict[str, str]:
    """By label, the toolkit's index, such as ``cu128``, that also lists the variant.

    It lists the widest variant, which covers all the others. If there is none, it keeps the one that it
    had when the release was last ``published``.
    """
    label_by_index = {file.alias: file.variant for file in published if file.alias}
    built_labels = {wheel.label for wheel in release.wheels}
    missing_labels = {cell.label for cell in release.cells} - built_labels

    # A wheel that was added for another OS does not compete with the built ones for an index.
    built_platforms = {_platform(wheel) for wheel in release.wheels if not wheel.added}
    competing = [wheel for wheel in release.wheels if _platform(wheel) in (*built_platforms, "any")]
    competing = competing or list(release.wheels)

    # A project that names its index folders has no use for more.
    candidates = [wheel for wheel in competing if not (wheel.index_folder or wheel.pure)]
    for toolkit, wheels in group_by(candidates, toolkit_of).items():
        # A variant that is still missing might be the widest.
        if toolkit is None or any(toolkit.label in label for label in missing_labels):
            continue
        widest = _widest_label(wheels)
        if widest:
            label_by_index[toolkit.label] = widest

    own_indexes = {wheel.index_folder or wheel.label for wheel in competing}
    return {label: index for index, label in label_by_index.items() if index not in own_indexes}


def shared(
    release: Manifest,
    properties: Mapping[str, Properties],
    published: Sequence[File] = (),
    *,
    is_mirrored: bool = False,
) -> dict[str, tuple[str, ...]]:
    """By file name, the shared indexes that list each wheel. ``properties`` is by variant label.

    1. A wheel variant goes into the indexes that ``shared_indexes`` assigns to its label.
    2. It stays out of the main index if that already lists another feature of this release, as it may when
       a release is published in steps.
    3. It stays out of any index that gets a preferred wheel which uv cannot tell from it.
    4. A wheel with a plain name goes into the main index if it is the only variant on its platform.
       If an adopted index mirrors the main one, so does a release's only variant that names no folder.
    5. A wheel stays in every index that has listed it.
    """
    variants = [wheel for wheel in release.wheels if names.variant_label(wheel.file)]
    assigned = shared_indexes.assign(map(_variant_of, variants))
    listed_before = {file.file: file.shared for file in published}
    features_in_main = {wheel.feature for wheel in variants if MAIN in listed_before.get(wheel.file, ())}
    sole_variants = {wheel.file for wheel in _sole_plain_variants(release)}

    labels = {wheel.label for wheel in release.wheels} | {cell.label for cell in release.cells}
    if is_mirrored and len(labels) == 1:
        sole_variants.update(wheel.file for wheel in release.wheels if not wheel.index_folder)

    def candidates(variant: WheelRecord) -> list[str]:
        indexes = list(assigned[variant.label])  # Rule 1
        if features_in_main - {variant.feature}:  # Rule 2
            indexes = [index for index in indexes if index != MAIN]
        return indexes

    def new_indexes(wheel: WheelRecord) -> list[str]:
        if names.variant_label(wheel.file):
            preferred = _preferred_equivalents(wheel, variants, properties)
            taken = {index for other in preferred for index in candidates(other)}
            return [index for index in candidates(wheel) if index not in taken]  # Rule 3
        return [MAIN] if wheel.file in sole_variants and not wheel.pure else []  # Rule 4

    listings = {}
    for wheel in release.wheels:
        indexes = [*listed_before.get(wheel.file, ()), *new_indexes(wheel)]  # Rule 5
        listings[wheel.file] = tuple(dict.fromkeys(indexes))
    return listings


def with_pure_packages(catalog: Catalog, planned: Collection[str]) -> Catalog:
    """List each pure wheel of a plan in every index that lists a wheel of the plan's other packages.

    ``planned`` holds the file names of the plan's wheels, whenever they were published.
    """
    files = [file for name, file in catalog.files_by_name().items() if name in planned]

    def listed(wheel: File, _release: Release) -> File:
        if not (wheel.pure and wheel.file in planned):
            return wheel
        companions = [file for file in files if not file.pure and file.name != wheel.name]
        indexes = {*wheel.shared, *(index for file in companions for index in file.indexes)}
        return replace(wheel, shared=tuple(sorted(indexes - {MAIN})))

    return _relisted(catalog, listed)


def with_pinned_wheels(catalog: Catalog, planned: Collection[str], new: Iterable[WheelRecord]) -> Catalog:
    """List a plan's library in the indexes of the new wheels that require that very build of it.

    Bindings may have an axis that their library lacks, such as torch, and so another index.
    """
    entries = catalog.files_by_name()
    wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
    for wheel in new:
        entry = entries[wheel.file]
        for requirement in metadata.requirements(() if wheel.pure else wheel.requires or ()):
            pin = (canonicalize_name(requirement.name), str(requirement.specifier).lower())
            wanted[pin].update(filter(None, (entry.own_index, entry.alias)))

    def listed(file: File, release: Release) -> File:
        if file.file not in planned or file.pure or names.variant_label(file.file):
            return file
        # No page may offer pip two variants of one release.
        taken = {index for other in release.files if other.variant != file.variant for index in other.indexes}
        more = wanted[file.name, f"=={file.version}".lower()] - taken - set(file.indexes)
        return replace(file, shared=(*file.shared, *sorted(more)))

    return _relisted(catalog, listed)


def _relisted(catalog: Catalog, listed: Callable[[File, Release], File]) -> Catalog:
    """The catalog, with each wheel's entry replaced by what ``listed`` makes of it."""
    for name, project in catalog.projects.items():
        for release in project.releases:
            files = tuple(listed(file, release) for file in release.files)
            if files != release.files:
                catalog = catalog.with_release(name, replace(release, files=files))
    return catalog


def _variant_of(wheel: WheelRecord) -> Variant:
    toolkit = toolkit_of(wheel) or CPU
    return Variant(label=wheel.label, toolkit=toolkit, torch=wheel.torch, feature=wheel.feature)


def _preferred_equivalents(
    wheel: WheelRecord, variants: Iterable[WheelRecord], properties: Mapping[str, Properties]
) -> Iterator[WheelRecord]:
    """Yield the wheel variants that uv cannot tell from this one, and that ``select`` prefers to it.

    Builds with CUDA 12.6 and 12.8 are such a pair, since machine code of both runs on any driver for 12.
    """
    plain_name = names.plain(wheel.file)
    claims = properties[names.variant_label(wheel.file)]
    for other in variants:
        is_same = (
            names.plain(other.file) == plain_name and properties[names.variant_label(other.file)] == claims
        )
        if is_same and choose.preference(other) < choose.preference(wheel):
            yield other


def _sole_plain_variants(release: Manifest) -> list[WheelRecord]:
    """The wheels with plain names and versions that are their package's only variant on their platform.

    Such are the wheels of ``naming: suffix`` and ``none``, and those for Windows beside wheel variants.
    """
    found = []
    for wheels in group_by(release.wheels, lambda wheel: (wheel.name, _platform(wheel))).values():
        is_plain = not any(names.variant_label(w.file) or Version(w.version).local for w in wheels)
        if is_plain and not gate.variant_conflicts(wheels):
            found += wheels
    # pip takes a wheel for any platform before it looks at the selector.
    if len(found) < len(release.wheels):
        found = [wheel for wheel in found if _platform(wheel) != "any"]
    return found


def _platform(wheel: WheelRecord) -> str:
    return names.parse(wheel.file).platform


def _widest_label(wheels: Collection[WheelRecord]) -> str | None:
    """The variant that covers all of these wheels. Of several, the one with the most archs."""
    variants = group_by(wheels, lambda wheel: wheel.label)
    covering = [label for label, own in variants.items() if all(_is_covered(wheel, own) for wheel in wheels)]
    return min(covering, key=lambda label: (-len(variants[label][0].archs), label), default=None)


def _is_covered(wheel: WheelRecord, variant: Iterable[WheelRecord]) -> bool:
    """Whether the variant has a wheel that runs everywhere that this one does, and no worse."""
    for other in variant:
        same_kind = (other.torch, other.feature) == (wheel.torch, wheel.feature)
        same_machines = other.cpu_level <= wheel.cpu_level and gate.targets(wheel) <= gate.targets(other)
        if same_kind and same_machines and _runs_no_worse(other, wheel):
            return True
    return False


def _runs_no_worse(wheel: WheelRecord, than: WheelRecord) -> bool:
    return all(_quality(wheel, arch) >= _quality(than, arch) for arch in than.runs_on)


def _quality(wheel: WheelRecord, gpu_arch: str) -> int:
    support = wheel.runs_on.get(gpu_arch)
    return _QUALITY_OF_VERDICT.get(support.verdict, 0) if support else 0
