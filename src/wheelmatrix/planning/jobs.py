"""Joining cells into jobs.

Cells that differ only in arch set are siblings. Siblings share a job, which compiles the union of their
archs, if each wheel that is sliced from that build behaves on every GPU as the whole build would.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from wheelmatrix.config.settings import Slicing
from wheelmatrix.planning import shown_gpus, wheels
from wheelmatrix.planning.expansion import Origin
from wheelmatrix.planning.model import Cell, Compile
from wheelmatrix.vendors import gpu_rule, toolkit_facts
from wheelmatrix.vendors.archs import ordered

Archs = tuple[str, ...]
_MAX_NAME_LENGTH = 100  # A job's id is a file name.


class _SharedCompile(NamedTuple):
    """The arch lists that are compiled together."""

    arch_lists: list[Archs]
    reason: str
    """Why they could not join an earlier compile."""


def group_into_jobs(origins: Iterable[Origin], settings_digests: Mapping[int, str]) -> tuple[Compile, ...]:
    """The compiles of these cells. Each cell comes back with the id of its compile."""
    siblings: dict[object, list[Origin]] = defaultdict(list)
    ties: dict[str, Hashable] = {}
    for origin in origins:
        cell = origin.cell
        digest = settings_digests[id(origin.settings)]
        axes = (cell.toolkit, cell.torch, cell.variant.torch_build, cell.feature, cell.cpu_level)
        siblings[axes, cell.python_version, cell.platform, digest].append(origin)
        is_combined = origin.settings.combine == "toolkits"
        ties[cell.id] = (
            wheels.combination_key(origin) if is_combined else (cell.variant, cell.platform, digest)
        )
    return _with_order([job for group in siblings.values() for job in _jobs_of_siblings(group)], ties)


def _with_order(jobs: Sequence[Compile], ties: Mapping[str, Hashable]) -> tuple[Compile, ...]:
    """Put the compiles that may reuse each other's objects or wheels in one group, the oldest Python first.

    Cells with equal ``ties`` may end in one file: as parts, or because a wheel serves several Pythons.
    Their compiles are mostly of one family, but an ``exclude`` can give each Python other arch sets.
    """
    joined_to: dict[Hashable, Hashable] = {}

    def group_of(key: Hashable) -> Hashable:
        while key in joined_to:
            key = joined_to[key]
        return key

    for job in jobs:
        for cell in job.cells:
            family, tie = group_of(job.family), group_of(ties[cell.id])
            if family != tie:
                joined_to[tie] = family

    groups = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (job.python_version, job.id)):
        groups[group_of(job.family)].append(job)
    ordered_jobs = []
    for job in jobs:
        group = groups[group_of(job.family)]
        older = tuple(other.id for other in group if other.python_version < job.python_version)
        ordered_jobs.append(replace(job, after=older, shard_group=group[0].family))
    return tuple(ordered_jobs)


def _jobs_of_siblings(siblings: Sequence[Origin]) -> list[Compile]:
    slicing = siblings[0].settings.slice
    if slicing == "never":
        reason = "slice is never" if len(siblings) > 1 else ""
        return [_job([origin], reason) for origin in siblings]

    jobs = []
    arch_lists = frozenset(origin.cell.archs for origin in siblings)
    for shared in _compiles(arch_lists, slicing):
        jobs.append(_job([each for each in siblings if each.cell.archs in shared.arch_lists], shared.reason))
    return jobs


def _job(origins: Sequence[Origin], reason: str) -> Compile:
    cells = [origin.cell for origin in origins]
    settings = origins[0].settings
    first, *others = sorted(cells, key=lambda cell: cell.label)
    name = _job_name(first, others)
    job_id = name + first.id.removeprefix(first.label)
    name_and_package = job_id.removesuffix(f"-{first.python_version.abi_tag}-{first.platform}")
    archs = _union(cell.archs for cell in cells)
    # The cells of a combined wheel end in one file, which is for all of their GPUs.
    is_combined = settings.combine == "toolkits"
    arch_lists = [archs] if is_combined else [cell.archs for cell in cells]
    family = f"{name_and_package}-{first.platform}"
    return Compile(
        id=job_id,
        variant=replace(first.variant, label=name, arch_set="", archs=archs),
        python_version=first.python_version,
        platform=first.platform,
        options=first.options,
        run=first.run,
        family=family,
        is_sliced=not is_combined,
        needs_gpu_code=settings.kernels == "compiled",
        is_pure=settings.pure,
        makes_sdist=settings.sdist,
        cells=tuple(replace(cell, job=job_id) for cell in cells),
        reason=reason,
        disputed_questions=shown_gpus.disputed(arch_lists),
    )


def _job_name(first: Cell, others: Sequence[Cell]) -> str:
    """Such as ``cu128.ampere_hopper``. No label holds an underscore, so none can be taken for this."""
    other_names = [cell.arch_set or cell.label for cell in others]
    name = "_".join([first.label, *other_names])
    if others and len(name) > _MAX_NAME_LENGTH:
        return f"{first.label}_and_{len(others)}_more"
    return name


@functools.lru_cache(maxsize=1024)  # The same lists come again for each toolkit and Python.
def _compiles(arch_lists: frozenset[Archs], slicing: Slicing) -> list[_SharedCompile]:
    """Widest first, each list joins the first compile that it can. The order in the file plays no part."""
    compiles: list[_SharedCompile] = []
    widest_first = sorted(arch_lists, key=lambda archs: (-len(archs), archs))
    for archs in widest_first:
        _join_or_start(archs, compiles, slicing)
    return compiles


def _join_or_start(archs: Archs, compiles: list[_SharedCompile], slicing: Slicing) -> None:
    first_obstacle = ""
    for existing in compiles:
        obstacle = _obstacle(archs, existing.arch_lists, slicing)
        if not obstacle:
            existing.arch_lists.append(archs)
            return
        first_obstacle = first_obstacle or obstacle
    compiles.append(_SharedCompile([archs], first_obstacle))


def _obstacle(newcomer: Archs, members: Sequence[Archs], slicing: Slicing) -> str:
    """Why an arch list cannot join those that share a compile; empty if it can."""
    union_before = _union(members)
    union_after = _union([union_before, newcomer])
    clash = toolkit_facts.clash(union_after)
    if clash:
        return f"the compiler refuses {clash[0]} and {clash[1]} together"
    if _has_generic_target(newcomer) != _has_generic_target(union_before):
        return "a generic target needs code object version 6, which ROCm 6.0 and 6.1 cannot load"
    if slicing == "always":
        return ""

    # If the compile gains an arch, the members' slices come from another build and need checking again.
    slices = [newcomer]
    if union_after != union_before:
        slices += members
    for kept in slices:
        difference = _difference(kept, union_after)
        if difference:
            return difference
    return ""


@functools.lru_cache(maxsize=1 << 14)
def _difference(kept: Archs, whole: Archs) -> str:
    """How some GPU would tell a slice from the whole build; empty if none would."""
    gpu = next(iter(gpu_rule.changed_choices(kept, whole)), None)
    if gpu is None:
        return ""
    subject = f"on {gpu}, a slice for {', '.join(kept)}"
    from_slice = " or ".join(gpu_rule.candidates(kept, gpu))
    from_whole = " or ".join(gpu_rule.candidates(whole, gpu))
    if from_slice == from_whole:
        return f"{subject} may load another image than a shared build"
    return f"{subject} would load {from_slice}, but a shared build {from_whole}"


def _has_generic_target(archs: Archs) -> bool:
    return any("-generic" in arch for arch in archs)


def _union(arch_lists: Iterable[Archs]) -> Archs:
    return ordered(arch for archs in arch_lists for arch in archs)
