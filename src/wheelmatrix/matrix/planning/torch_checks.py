"""Each cell's torch against the table of its builds."""

from collections.abc import Sequence

from wheelmatrix.gpu import code_objects, drivers
from wheelmatrix.gpu.code import Image
from wheelmatrix.matrix import torch
from wheelmatrix.matrix.cells import Cell
from wheelmatrix.matrix.planning.expansion import Origin
from wheelmatrix.matrix.reading.faults import Faults


def check(origins: Sequence[Origin], faults: Faults) -> None:
    for origin in origins:
        if origin.cell.torch:
            line = origin.line_of("torch")
            if _check_that_it_exists(origin.cell, line, faults):
                _warn_of_surprises(origin.cell, line, faults)
                _check_that_it_loads_the_code(origin.cell, line, faults)
            _warn_of_family_archs(origin.cell, line, faults)


def _check_that_it_exists(cell: Cell, line: int, faults: Faults) -> bool:
    """Returns whether the table knows of nothing against the build."""
    pin = torch.Pin(cell.torch, cell.variant.torch_build)
    build = torch.build_of(cell)
    toolkit = cell.toolkit
    # Host code alone can be compiled against any build.
    if toolkit.kind != "cpu" and not torch.are_compatible(toolkit, build.toolkit):
        cause = f"torch {pin} is built for {build.toolkit.title}, and cannot be used with {toolkit.title}"
        fix = f"take +{pin.build} off, or exclude {{{toolkit.kind}: {toolkit.version}, torch: {pin}}}"
        faults.add(line, cause, fix)
        return False

    if pin.build:
        # Who names a build has seen it. Vendors publish builds that PyTorch's index does not have.
        cause = torch.why_not_for_python(cell.torch, cell.python)
    else:
        cause = torch.why_not(cell.torch, toolkit, cell.python, cell.platform)
    if cause and cell.settings.torch_index:
        faults.warn(line, f"{cause}; torch-index must have it")
    elif cause:
        faults.add(line, cause, "exclude those cells, or name an index that has the build in torch-index")
    return not cause


def _warn_of_surprises(cell: Cell, line: int, faults: Faults) -> None:
    pin = torch.Pin(cell.torch, cell.variant.torch_build)
    build = torch.build_of(cell)
    toolkit = cell.toolkit

    if torch.is_newer(cell.torch):
        faults.warn(line, f"torch {pin} is newer than the tables; the build will look for it")
    elif not torch.is_listed(cell.torch, build, cell.platform):
        advice = "the build will look for it"
        if not cell.settings.torch_index:
            advice += " at PyTorch's index, unless torch-index names another"
        faults.warn(line, f"the tables do not list torch {pin} for {toolkit.title}; {advice}")
    elif build.toolkit != toolkit and not pin.build:
        cause = f"the tables have no build of torch {pin} for {toolkit.title}"
        if cell.settings.torch_index:
            faults.warn(line, f"{cause}; torch-index must have it, or another of its major version")
        else:
            named = torch.Pin(cell.torch, build.name)
            faults.warn(line, f"{cause}, so its {build.name} build is used; write {named} to say so")

    mismatch = torch.mismatch_with_pypi(cell.torch, toolkit, cell.platform)
    if mismatch:
        faults.warn(line, mismatch)


def _check_that_it_loads_the_code(cell: Cell, line: int, faults: Faults) -> None:
    """A torch brings its own ROCm, which may be older than the one that compiles the cell."""
    build = torch.build_of(cell)
    if cell.toolkit.kind != "rocm" or (cell.settings.torch_index and not cell.variant.torch_build):
        return
    for arch in cell.archs:
        floor = code_objects.floor_of([Image(arch)])
        if drivers.numbers(build.toolkit.version) < drivers.numbers(floor.release):
            cause = f"{arch} needs ROCm {floor.release}, and torch {cell.torch} brings {build.toolkit.title}"
            faults.add(line, cause, "name the GPUs' own archs, or take a newer torch")


def _warn_of_family_archs(cell: Cell, line: int, faults: Faults) -> None:
    if cell.toolkit.kind != "cuda" or cell.settings.arch_flags == "replace":
        return
    for arch in cell.archs:
        if arch.endswith("f"):
            faults.warn(line, f"torch's build helpers cannot ask for {arch}; it needs `arch-flags: replace`")
