"""What the page's commands install before a wheel, since the usual index would give the wrong packages."""

from typing import get_args

from wheelmatrix.fit import package_indexes
from wheelmatrix.fit.package_indexes import InstalledTorch, Prerequisite
from wheelmatrix.manifest.model import WheelRecord

StepTable = dict[str, dict[InstalledTorch, list[list[str]]]]


def of_wheel(wheel: WheelRecord, installed: InstalledTorch = "none") -> tuple[Prerequisite, ...]:
    """Return the steps that install its torch, and AMD's runtime wheels."""
    if not wheel.torch:
        installed = "suitable"  # The page does not ask for the visitor's torch then, so it must keep it.
    torch_steps = package_indexes.torch_steps(wheel, installed)
    if not torch_steps and package_indexes.torch_index(wheel):
        # PyPI's would do, but this is the very one that it was tested with, and for a CPU far smaller.
        torch_steps = (package_indexes.torch_step(wheel, "suitable"),)
    return (*torch_steps, *package_indexes.runtime_steps(wheel))


def table(wheel: WheelRecord) -> StepTable:
    """Return the arguments of each step, by the installer and then by the visitor's torch."""
    by_tool: StepTable = {"pip": {}, "uv": {}}
    for installed in get_args(InstalledTorch):
        steps = of_wheel(wheel, installed)
        for tool, by_torch in by_tool.items():
            by_torch[installed] = [step.arguments(tool) for step in steps]
    return by_tool
