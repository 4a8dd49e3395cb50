"""Which indexes list each wheel of a release, beside the variant's own.

An installer must never pick the wrong wheel, so an index lists several variants only where the
installer can tell them apart. And an index that has listed a release goes on listing it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.version import Version

from wheelmatrix.compat import choose
from wheelmatrix.planning import shared_indexes
from wheelmatrix.planning.model import Variant
from wheelmatrix.publish import gate
from wheelmatrix.publish.index.catalog import File
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.release.releases import group_by, toolkit_of
from wheelmatrix.vendors.toolkit import CPU
from wheelmatrix.wheel import names
from wheelmatrix.wheel.variant_json import Properties

_QUALITY_OF_VERDICT = {"native": 3, "jit": 2, "partial": 1}


def aliases(release: Manifest, published: Iterable[File] = ()) -> dict[str, str]:
    """By label, the toolkit's index, such as ``cu128``, that also lists the variant.

    It lists the widest variant, which covers all the others. If there is none, it keeps the one that it
    had when the release was last ``published``.
    """
    holders = {file.alias: file.variant for file in published if file.alias}
    built_labels = {wheel.label for wheel in release.wheels}
    awaited_labels = {cell.label for cell in release.cells} - built_labels

    # A wheel that was added for another OS is no rival of the built ones, and takes no index from them.
    built_platforms = {_platform(wheel) for wheel in release.wheels if not wheel.added}
    rivals = [wheel for wheel in release.wheels if _platform(wheel) in (*built_platforms, "any")]
    rivals = rivals or list(release.wheels)

    # A project that names its index folders has no use for more.
    candidates = [wheel for wheel in rivals if not wheel.index_folder]
    for toolkit, wheels in group_by(candidates, toolkit_of).items():
        # A variant that is still missing might be the widest.
        if toolkit is None or any(toolkit.label in label for label in awaited_labels):
            continue
        widest = _widest_label(wheels)
        if widest:
            holders[toolkit.label] = widest

    own_indexes = {wheel.index_folder or wheel.label for wheel in rivals}
    return {label: index for index, label in holders.items() if index not in own_indexes}


def shared(
    release: Manifest, properties: Mapping[str, Properties], published: Sequence[File] = ()
) -> dict[str, tuple[str, ...]]:
    """By file name, the shared indexes that list each wheel. ``properties`` is by variant label."""
    variant_wheels = [wheel for wheel in release.wheels if names.variant_label(wheel.file)]
    by_label = shared_indexes.assign(map(_variant_of, variant_wheels))
    listings = {wheel.file: list(by_label[wheel.label]) for wheel in variant_wheels}

    # If the release went out in steps, the main index may belong to another feature by now.
    earlier = {file.file: file.shared for file in published}
    main_features = {w.feature for w in variant_wheels if shared_indexes.MAIN in earlier.get(w.file, ())}
    for wheel in variant_wheels:
        if main_features - {wheel.feature} and shared_indexes.MAIN in listings[wheel.file]:
            listings[wheel.file].remove(shared_indexes.MAIN)

    _keep_one_of_twins(variant_wheels, properties, listings)
    for wheel in _without_rivals(release):
        listings[wheel.file] = [shared_indexes.MAIN]
    for file, indexes in earlier.items():
        listings[file] = [*indexes, *listings.get(file, ())]
    return {file: tuple(dict.fromkeys(indexes)) for file, indexes in listings.items()}


def _variant_of(wheel: WheelRecord) -> Variant:
    toolkit = toolkit_of(wheel) or CPU
    return Variant(label=wheel.label, toolkit=toolkit, torch=wheel.torch, feature=wheel.feature)


def _keep_one_of_twins(
    wheels: Iterable[WheelRecord], properties: Mapping[str, Properties], listings: dict[str, list[str]]
) -> None:
    """Of wheels that uv cannot tell apart, leave in each index only the one that ``select`` prefers.

    Builds with CUDA 12.6 and 12.8 are such twins, since machine code of both runs on any driver for 12.
    """
    kept: list[WheelRecord] = []
    for wheel in sorted(wheels, key=choose.preference):
        claims = properties[names.variant_label(wheel.file)]
        for other in kept:
            same_tags = names.plain(other.file) == names.plain(wheel.file)
            if same_tags and properties[names.variant_label(other.file)] == claims:
                taken = listings[other.file]
                listings[wheel.file] = [index for index in listings[wheel.file] if index not in taken]
        kept.append(wheel)


def _without_rivals(release: Manifest) -> list[WheelRecord]:
    """The wheels with plain names and versions that are their package's only variant on their platform.

    Such are the wheels of ``naming: suffix`` and ``none``, and those for Windows beside wheel variants.
    """
    found = []
    for wheels in group_by(release.wheels, lambda wheel: (wheel.name, _platform(wheel))).values():
        is_plain = not any(names.variant_label(w.file) or Version(w.version).local for w in wheels)
        if is_plain and not gate.rivals(wheels):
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
