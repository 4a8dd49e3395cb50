"""Making wheels from finished compiles: tagged, sliced, labelled, combined, and with their requirements."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.tags import Tag

from wheelmatrix.builder import failures
from wheelmatrix.builder.context import BuildContext
from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.progress import JobLog
from wheelmatrix.builder.results import Built
from wheelmatrix.config import templates
from wheelmatrix.planning.model import Part, WheelSpec
from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import WheelmatrixError
from wheelmatrix.verify import static_level, static_tags
from wheelmatrix.verify.static_level import AuditedPart
from wheelmatrix.wheel import archive, inventory, linkage, names, rewrite, union

# Bytecode, and the names of files and libraries that belong to one Python.
_OF_ONE_PYTHON = re.compile(r"\.pyc$|(?:cpython-|\bcp|python)3\.?\d")


class Assembled(NamedTuple):
    """A wheel that is not verified yet."""

    spec: WheelSpec
    path: Path
    compiles: Sequence[Built]
    """The compile of each of the spec's parts."""
    parts: Sequence[AuditedPart] = ()
    """For a combined wheel: each part as it was before."""


def assemble(
    specs: Sequence[WheelSpec], compiles: Sequence[Built], folder: Path, build: BuildContext, log: JobLog
) -> Iterator[Assembled]:
    """Write these wheels into a folder. The cells of those that cannot be made are recorded as failed."""
    # All slices of a compile are written in one pass over its wheel.
    for built in compiles:
        sliced = [
            spec for spec in specs if not spec.packaging.is_combined and spec.cells[0] in built.job.cells
        ]
        if sliced:
            with build.failing([spec.cells[0] for spec in sliced], log):
                yield from _slices(sliced, built, folder, build)

    compiled = [cell for built in compiles for cell in built.job.cells]
    for spec in specs:
        if spec.packaging.is_combined:
            with build.failing([cell for cell in spec.cells if cell in compiled], log):
                if lacking := [cell.id for cell in spec.cells if cell not in compiled]:
                    cause = f"it is one wheel with {', '.join(lacking)}, which was not built"
                    raise JobError("part-missing", cause, "fix that cell, or take it out of the matrix")
                yield _combined(spec, compiles, folder, build)


def _slices(specs: Sequence[WheelSpec], built: Built, folder: Path, build: BuildContext) -> list[Assembled]:
    outputs = []
    for spec in specs:
        slice_to = None if spec.archs == built.job.archs else spec.archs
        outputs.append(rewrite.Output(spec.label, spec.packaging.naming, slice_to))
    # The cells of one compile have equal settings, so the first speaks for all.
    paths = _write(specs[0], specs[0].parts[0], built, outputs, folder, build)
    return [Assembled(spec, path, [built]) for spec, path in zip(specs, paths, strict=True)]


def _combined(spec: WheelSpec, compiles: Sequence[Built], folder: Path, build: BuildContext) -> Assembled:
    in_order = [next(built for built in compiles if built.job.id == part.job) for part in spec.parts]
    wheels = []
    for part, built in zip(spec.parts, in_order, strict=True):
        job = built.job
        (wheel,) = _write(spec, part, built, [rewrite.Output()], folder / job.id, build)
        # Once they are joined, it can no longer be told whether each part holds what its job asked for.
        audit = static_level.audit(wheel, inventory.read(wheel), spec.of_part(part), built.result.output.own)
        failures.raise_if_failed([audit])
        if audit.status != "passed":
            raise JobError(
                "static-failed", f"{job.label} cannot be combined: {audit.reason}", "remove `combine`"
            )
        wheels.append(union.Part(job.label, wheel, part.preference))

    joined = union.join(wheels, folder / "joined")
    (path,) = rewrite.rewrite(joined.wheel, [rewrite.Output(spec.label, spec.packaging.naming)], folder)
    parts = [AuditedPart(each.name, each.wheel, joined.members[each.name]) for each in wheels]
    return Assembled(spec, path, in_order, parts)


def _write(
    spec: WheelSpec,
    part: Part,
    built: Built,
    outputs: Sequence[rewrite.Output],
    folder: Path,
    build: BuildContext,
) -> Sequence[Path]:
    """Write some wheels from one compile."""
    job, result = built
    compiled = result.output
    source = result.path(compiled.wheel)
    if part.expect.torch_abi == "stable":
        _require_stable_torch_abi(source)
    if spec.packaging.for_any_python:
        _require_no_python_api(source)
        source = rewrite.for_any_python(source, folder / "retagged")

    version = build.setups.source(job).version
    if version:
        version = templates.fill_in_version(version, names.parse(compiled.wheel).version)
    requires = (
        *compiled.requires,
        *(templates.expand(line, job.toolkit, job.archs) for line in part.requires),
    )
    outputs = [output._replace(requires=requires, version=version) for output in outputs]
    patched = {member: result.path(name) for member, name in compiled.patched.items()}
    return rewrite.rewrite(source, outputs, folder, members=compiled.own, replace=patched)


def _require_no_python_api(wheel: Path) -> None:
    use = linkage.python_api_use(wheel)
    if use:
        raise JobError(
            "uses-python-api",
            f"`python-tag: py3` is set, but {use.path} uses Python's C API ({use.symbol})",
            "remove `python-tag`. For one wheel from an extension module, build it for the stable ABI (abi3)",
        )


def would_serve_any_python(manifest: Manifest, folder: Path) -> bool:
    """Whether ``python-tag: py3`` would give a finished release wheels that serve every Python."""
    by_variant = defaultdict(list)
    for record in manifest.wheels:
        name = names.parse(record.file)
        if record.cell and all(tag.interpreter != "py3" for tag in name.tags):
            by_variant[name.name, record.label, name.platform].append(folder / record.file)
    if manifest.failed or not by_variant:
        return False
    try:
        return all(map(_are_for_any_python, by_variant.values()))
    except WheelmatrixError:
        return False  # What the libraries need cannot be read, and the setting would fail for that.


def _are_for_any_python(wheels: Sequence[Path]) -> bool:
    """Whether the first of one variant's wheels could stand for those of all Pythons."""
    first = wheels[0]
    checksums = _checksums(first)
    if any(map(_OF_ONE_PYTHON.search, checksums)) or linkage.python_api_use(first):
        return False
    contents = inventory.read(first)
    if any(map(_OF_ONE_PYTHON.search, linkage.external_libraries(contents))):
        return False

    # A build may write other code or other requirements for each Python. Libraries differ anyway.
    may_differ = {f"{contents.dist_info}/WHEEL", f"{contents.dist_info}/RECORD"}
    may_differ.update(file.path for file in contents.native)
    for other in wheels[1:]:
        differing = {member for member, _ in checksums.items() ^ _checksums(other).items()}
        if not differing <= may_differ or linkage.python_api_use(other):
            return False

    name = names.parse(first.name)
    retagged = name._replace(tags=frozenset(Tag("py3", "none", tag.platform) for tag in name.tags))
    return not any(static_tags.module_faults(first, retagged, contents, optional=()))


def _checksums(wheel: Path) -> dict[str, int]:
    with archive.opened(wheel) as contents:
        return {name: member.CRC for name, member in contents.members.items()}


def _require_stable_torch_abi(wheel: Path) -> None:
    use = linkage.torch_cxx_abi_use(wheel)
    if use:
        raise JobError(
            "uses-torch-cxx-abi",
            f"`torch-abi: stable` is set, but {use.path} uses torch's C++ ABI ({use.symbol})",
            "remove `torch-abi`, or port the extension to the headers in torch/csrc/stable",
        )
