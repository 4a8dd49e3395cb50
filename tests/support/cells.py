"""Cells and wheel specs made by hand, for tests that need no matrix file."""

from wheelmatrix.planning import wheels
from wheelmatrix.planning.expansion import Origin
from wheelmatrix.planning.model import Cell, Variant
from wheelmatrix.util.versions import Platform, PythonVersion
from wheelmatrix.vendors.toolkit import Toolkit


def make_spec(*, name, job, python, platform, settings, **variant):
    """The wheel of one cell. It can also stand for that cell."""
    cell = Cell(
        id=name,
        job=job,
        variant=Variant(**variant),
        python_version=PythonVersion.parse(python),
        platform=Platform(platform),
        options=settings.build_options(),
    )
    (spec,) = wheels.specify([Origin(cell, settings, None, None, {})], {id(settings): ""})
    return spec


def cu128_spec(settings, **variant):
    """A wheel for CUDA 12.8, Python 3.12 and x86_64."""
    return make_spec(
        name="c",
        job="j",
        label="cu128",
        python="3.12",
        platform="x86_64",
        toolkit=Toolkit("cuda", 12, 8),
        settings=settings,
        **variant,
    )
