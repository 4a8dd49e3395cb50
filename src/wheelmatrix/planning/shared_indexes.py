"""Which wheel variants can share an index, so that uv picks among them.

uv sees a machine's GPU, driver and CPU. It does not see the installed torch or ROCm, nor which feature
a user wants. Variants that differ in these go to separate indexes: ``simple-torch2.9``, ``simple-extra``.
``plan`` announces this, and ``publish`` does it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from wheelmatrix.planning.model import Variant

MAIN = "simple"
_OWN_FILES_OF_AN_INDEX = (
    "buildid",
    "files",
    "releases",
    "catalog.json",
    "index",
    "index.html",
    "manifest.json",
)


def is_reserved(folder: str) -> bool:
    """Whether a variant's own index could not lie in this folder, since a site needs the name for itself."""
    top = folder.partition("/")[0].lower()
    return top in (MAIN, *_OWN_FILES_OF_AN_INDEX) or top.startswith(f"{MAIN}-")


def assign(variants: Iterable[Variant]) -> dict[str, list[str]]:
    """By label, the shared indexes that list each variant of one package. ``MAIN`` comes first."""
    groups: dict[str, set[Variant]] = defaultdict(set)
    for variant in variants:
        groups[_group_index(variant)].add(variant)
    main_group = _main_group(groups)

    indexes = {}
    for group_index, members in groups.items():
        whole_group = [group_index]
        if group_index == main_group and group_index != MAIN:
            whole_group.insert(0, MAIN)
        # Variants for GPUs that uv can detect compete with each other, and with those for no GPU.
        runtimes: dict[bool, set[str]] = defaultdict(set)
        for member in members:
            if member.toolkit.is_for_gpu:
                runtimes[member.toolkit.vendor.is_detected_by_uv].add(_runtime(member))
        for member in members:
            competing = runtimes[member.toolkit.vendor.is_detected_by_uv]
            if len(competing) <= 1:
                indexes[member.label] = list(whole_group)
            elif not member.toolkit.is_for_gpu:
                # Left behind alone, it is what uv would give to every machine with a GPU.
                indexes[member.label] = [f"{group_index}-{runtime}" for runtime in sorted(competing)]
            else:
                indexes[member.label] = [f"{group_index}-{_runtime(member)}"]
    return indexes


def _group_index(variant: Variant) -> str:
    """The index of the variants with this one's feature and torch."""
    words = [MAIN]
    if variant.feature:
        words.append(re.sub(r"[^a-z0-9.]+", "-", variant.feature.lower()))
    if variant.torch:
        major_and_minor = variant.torch.split(".")[:2]
        words.append("torch" + ".".join(major_and_minor))
    return "-".join(words)


def _main_group(groups: dict[str, set[Variant]]) -> str | None:
    """The group that ``MAIN`` lists: the only one, or else the only one without an optional feature."""
    candidates: Collection[str] = groups.keys()
    if len(candidates) > 1:
        candidates = [index for index, members in groups.items() if not any(m.feature for m in members)]
    return next(iter(candidates)) if len(candidates) == 1 else None


def _runtime(variant: Variant) -> str:
    """The major version of a runtime that must be installed already, or that torch must bring."""
    return variant.toolkit.vendor.required_runtime(variant.toolkit, has_torch=bool(variant.torch))
