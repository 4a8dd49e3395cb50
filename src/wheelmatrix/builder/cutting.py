"""Making cells' wheels from a finished compile: tagged, sliced, labelled, and with their requirements."""

from collections.abc import Sequence
from pathlib import Path

from wheelmatrix.builder.failures import JobError
from wheelmatrix.builder.job import Built
from wheelmatrix.config import templates
from wheelmatrix.wheel import linkage, names, rewrite


def slices(built: Built, folder: Path, new_version: str) -> Sequence[Path]:
    """Write the wheel of each of the job's cells."""
    job = built.job
    outputs = []
    for cell in job.cells:
        slice_to = None if cell.archs == job.archs else cell.archs
        outputs.append(rewrite.Output(cell.label, cell.settings.naming, slice_to))
    return _write(built, outputs, folder, new_version)


def whole(built: Built, folder: Path, new_version: str) -> Path:
    """Write one wheel with all of the job's archs, and no label."""
    (wheel,) = _write(built, [rewrite.Output()], folder, new_version)
    return wheel


def _write(built: Built, outputs: Sequence[rewrite.Output], folder: Path, new_version: str) -> Sequence[Path]:
    job, result = built
    compiled = result.compiled
    source = result.path(compiled.wheel)
    if job.settings.torch_abi == "stable":
        _require_stable_torch_abi(source)
    if job.settings.python_tag == "py3":
        _require_no_python_api(source)
        source = rewrite.for_any_python(source, folder / "retagged")

    version = ""
    if new_version:
        version = templates.fill_in_version(new_version, names.parse(compiled.wheel).version)
    own_requires = [templates.expand(line, job.toolkit, job.archs) for line in job.settings.requires]
    requires = (*compiled.requires, *own_requires)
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


def _require_stable_torch_abi(wheel: Path) -> None:
    use = linkage.torch_cxx_abi_use(wheel)
    if use:
        raise JobError(
            "uses-torch-cxx-abi",
            f"`torch-abi: stable` is set, but {use.path} uses torch's C++ ABI ({use.symbol})",
            "remove `torch-abi`, or port the extension to the headers in torch/csrc/stable",
        )
