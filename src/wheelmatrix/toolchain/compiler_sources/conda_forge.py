"""The toolkits of ``toolchain: conda``."""

from typing import assert_never

from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import libraries
from wheelmatrix.matrix.cells import Target
from wheelmatrix.project.reader import Project
from wheelmatrix.toolchain import debian, gcc
from wheelmatrix.toolchain.compiler_sources import debian_rocm, nvidia_wheels
from wheelmatrix.toolchain.compiler_sources.prefix import Contents
from wheelmatrix.toolchain.lockfile import Pins


def contents(cell: Target, project: Project, pins: Pins) -> Contents:
    """What a cell's toolkit adds to the host compiler."""
    match cell.toolkit.kind:
        case "cuda":
            return _cuda(cell, project, pins)
        case "rocm":
            return _rocm(cell, project, pins)
        case "cpu":
            return Contents()
        case _:
            assert_never(cell.toolkit.kind)


def _cuda(cell: Target, project: Project, pins: Pins) -> Contents:
    toolkit = cell.toolkit
    if toolkit.major < 12:
        raise UnavailableError(
            f"needs {toolkit.title}, and conda-forge has nvcc from CUDA 12.0 on",
            "use `toolchain: system`, or name an image that has it with `image:`",
        )
    specs = [f"cuda-version={toolkit.version}", "cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev"]
    if pins.is_cross(cell.platform):
        return nvidia_wheels.beside_condas_nvcc(cell, project, pins, specs)

    names = nvidia_wheels.library_names(cell, project)
    specs += [library.conda for library in libraries.select("cuda", names).values()]
    # Nearly all of NVIDIA's libraries have this name there, so one that is not in our table may too.
    specs += [f"lib{name}-dev" for name in libraries.unknown(names)]
    return Contents(specs=specs)


def _rocm(cell: Target, project: Project, pins: Pins) -> Contents:
    version = cell.toolkit.version
    names = cell.settings.libraries
    specs = [f"hipcc={version}", f"hip-devel={version}"]
    specs += [*libraries.select("rocm", names), *libraries.unknown(names)]

    # A lock file that pins conda-forge's own hipcc keeps it.
    is_locked = pins.locks_conda([*gcc.specs(cell, is_cross=False), *specs], pins.machine)
    if version in debian.rocm_releases() and not is_locked:
        return debian_rocm.contents(cell, project, pins)
    return Contents(specs=specs)
