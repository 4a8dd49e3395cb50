"""A wheel's record: made from its bytes, then given evidence."""

import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from wheelmatrix import store
from wheelmatrix.gpu import archs, compat, containers
from wheelmatrix.gpu.code import GpuLibrary
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.manifest.model import LEVELS, Evidence, Level, Status, Support, WheelRecord
from wheelmatrix.wheel.model import Inventory

if TYPE_CHECKING:
    from wheelmatrix.matrix.cells import Cell

_CUDA_RUNTIME = re.compile(r"libcudart(?:-\w+)?\.so\.(\d+(?:\.\d+)?)")
_STRENGTH: tuple[Status, ...] = ("not-run", "passed", "failed")


def describe(
    wheel: Path, inventory: Inventory, cell: "Cell | None" = None, own: Collection[str] | None = None
) -> WheelRecord:
    """The record of a wheel, without evidence. ``own`` names the members that the build compiled."""
    found = libraries(inventory, cell.toolkit.version if cell and cell.toolkit.kind == "cuda" else "", own)
    compiled = [library for library in found if library.bundled is not True]
    record = WheelRecord(
        file=wheel.name,
        sha256=store.file_digest(wheel),
        size=wheel.stat().st_size,
        name=inventory.name,
        project=inventory.name,
        version=inventory.version,
        requires_python=inventory.requires_python,
        archs=archs.ordered(arch for lib in compiled for arch in (*lib.sass, *lib.ptx, *lib.amdgpu)),
        libraries=found,
        runs_on=runs_on(found),
    )
    if cell is None:
        return record
    suffix = re.sub(r"[-_.]+", "[-_.]+", re.sub(r"[^\w.-]", "", f"-{cell.label}")) + "$"
    return replace(
        record,
        cell=cell.id,
        cells=(cell.id,),
        project=re.sub(suffix, "", record.name, flags=re.I)
        if cell.settings.naming == "suffix"
        else record.name,
        label=cell.label,
        toolkit=str(cell.toolkit),
        torch=".".join(cell.torch.split(".")[:2]),
        feature=cell.feature,
        cpu_level=cell.cpu_level,
        arch_set=cell.arch_set,
        requested=cell.archs,
    )


def libraries(
    inventory: Inventory, cuda: str = "", own: Collection[str] | None = None
) -> tuple[GpuLibrary, ...]:
    """The GPU libraries, with the CUDA version of the runtime or the build where their code names none."""
    needed = {file.path: " ".join(file.needed) for file in inventory.native}

    def complete(library: GpuLibrary) -> GpuLibrary:
        if own is not None and library.path not in own:
            return replace(library, bundled=True)
        runtime = _CUDA_RUNTIME.search(needed.get(library.path, ""))
        version = cuda or (runtime[1] if runtime else "")
        return _made_with(library, version) if version and not containers.toolkit(library) else library

    return tuple(map(complete, inventory.libraries))


def runs_on(held: tuple[GpuLibrary, ...]) -> dict[str, Support]:
    """The rule's results for every known GPU arch, without those that are ``no``."""
    if not compat.holds_kernels(held):
        return {}
    judged = ((arch, judge(held, arch)) for arch in compat.gpu_archs())
    return {arch: support for arch, support in judged if support.verdict != "no"}


@functools.lru_cache(maxsize=1 << 14)
def judge(held: tuple[GpuLibrary, ...], gpu_arch: str) -> Support:
    """The rule's result on one GPU arch. The wheels of one variant hold the same, and are judged once."""
    if not compat.holds_kernels(held):
        return Support(verdict="no")
    judgement = compat.judge(held, Gpu(gpu_arch, gpu_arch))
    return Support(verdict=judgement.verdict, driver=judgement.driver)


def with_evidence(record: WheelRecord, evidence: Iterable[Evidence]) -> WheelRecord:
    """The record with this evidence added, whatever its order.

    Evidence of other bytes is dropped. Of several runs in one place the latest counts, so a test can be
    run again; and a level that ran somewhere no longer says that it did not.
    """
    stamped = (replace(item, sha256=item.sha256 or record.sha256) for item in (*record.evidence, *evidence))
    bound = sorted((item for item in stamped if item.sha256 == record.sha256), key=_age)
    ran = {(item.level, python) for item in bound if item.status != "not-run" for python in (item.python, "")}
    latest = {
        _place(item): item
        for item in bound
        if item.status != "not-run" or (item.level, item.python) not in ran
    }
    return replace(record, evidence=tuple(latest[place] for place in sorted(latest)))


def status(record: WheelRecord, level: Level) -> Status:
    """How a level went for these very bytes. A failure anywhere outweighs a pass elsewhere."""
    found = (item.status for item in record.evidence if item.level == level and is_bound(item, record))
    return max(found, key=_STRENGTH.index, default="not-run")


def is_bound(item: Evidence, record: WheelRecord) -> bool:
    """Whether evidence counts for a record. One that names no bytes is about the record that holds it."""
    return item.sha256 in (record.sha256, "")


def failures(record: WheelRecord, gpu_arch: str) -> list[Evidence]:
    """The failed tests that speak against the wheel on this GPU arch: those on it, and those on no GPU."""
    processor = gpu_arch.partition(":")[0]
    return [
        item
        for item in record.evidence
        if item.status == "failed"
        and is_bound(item, record)
        and item.gpu_arch.partition(":")[0] in ("", processor)
    ]


def _made_with(library: GpuLibrary, cuda: str) -> GpuLibrary:
    shapes = (
        replace(
            shape, images=tuple(replace(i, toolkit=cuda) if i.arch[:3] == "sm_" else i for i in shape.images)
        )
        for shape in library.shapes
    )
    return replace(library, shapes=tuple(shapes))


def _place(item: Evidence) -> tuple[int, str, str, str, str, str]:
    where = "" if item.status == "not-run" else item.where
    return LEVELS.index(item.level), item.python, item.gpu_arch, item.gpu, item.driver, where


def _age(item: Evidence) -> tuple[str, int, bytes]:
    return item.when, _STRENGTH.index(item.status), msgspec.json.encode(item)
