"""Cells made by hand, for tests that need no matrix file."""

from wheelmatrix.planning.cells import Cell, Variant
from wheelmatrix.util.versions import Platform, PythonVersion
from wheelmatrix.vendors.toolkit import Toolkit


def make_cell(*, id, job, python, platform, settings, **variant):
    return Cell(
        id=id,
        job=job,
        variant=Variant(**variant),
        python_version=PythonVersion.parse(python),
        platform=Platform(platform),
        settings=settings,
    )


def cu128_cell(settings, **variant):
    """A cell for CUDA 12.8, Python 3.12 and x86_64."""
    return make_cell(
        id="c",
        job="j",
        label="cu128",
        python="3.12",
        platform="x86_64",
        toolkit=Toolkit("cuda", 12, 8),
        settings=settings,
        **variant,
    )
