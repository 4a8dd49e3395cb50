"""GPU libraries, records and manifests as values, with no wheel behind them."""

import hashlib

from wheelmatrix.release.model import Manifest, PlannedCell, WheelRecord
from wheelmatrix.vendors import archs
from wheelmatrix.vendors.code import GpuLibrary, Image, Shape

PTX_ISA = {
    "11.2": "7.2",
    "12.0": "8.0",
    "12.8": "8.7",
    "12.9": "8.8",
    "13.0": "9.0",
    "13.1": "9.1",
    "13.2": "9.2",
}


def shape(listed, cuda="12.8", compression="", **options):
    """Containers of the archs in a space-separated list, as that nvcc writes them."""

    def image(arch):
        if arch.startswith("compute_"):
            return Image(arch, isa=PTX_ISA[cuda], compression=compression)
        return Image(arch, toolkit=cuda if arch.startswith("sm_") else "", compression=compression)

    return Shape(tuple(map(image, listed.split())), **options)


def library(*shapes, path="demo/_kernels.so", **options):
    return GpuLibrary(path, shapes=tuple(shape(s) if isinstance(s, str) else s for s in shapes), **options)


def record(
    listed="sm_80", *, cuda="12.8", label="cu128", python="cp312", platform="x86_64", glibc="2_28", **fields
):
    abi = fields.pop("abi", python)
    file = f"demo-1.0+{label}-{python}-{abi}-manylinux_{glibc}_{platform}.whl"
    made = {
        "file": file,
        "sha256": hashlib.sha256(file.encode()).hexdigest(),
        "cell": f"{label}-{python}-{platform}",
        "cells": (f"{label}-{python}-{platform}",),
        "label": label,
        "toolkit": f"cuda-{cuda}" if listed else "cpu",
        "archs": archs.ordered(listed.split()),
        "libraries": (library(shape(listed, cuda)),) if listed else (),
    }
    return WheelRecord(**{**made, **fields})


def planned(cell):
    label, python, platform = cell.split("-")
    return PlannedCell(id=cell, label=label, python=f"3.{python[3:]}", platform=platform)


def manifest(*wheels, **fields):
    cells = tuple(planned(cell) for wheel in wheels for cell in wheel.cells)
    return Manifest(**{"plan": "plan", "cells": cells, "wheels": wheels, **fields})
