"""What a wheel depends on that the usual package index cannot give it, and where that comes from."""

import shlex
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from wheelmatrix.compat.needs import required_torch
from wheelmatrix.release import records, releases
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.vendors import amd_index, torch
from wheelmatrix.vendors.toolkit import Toolkit, vendor_of
from wheelmatrix.wheel import linkage

# To an installer, a torch for any toolkit meets `torch==2.9.*`. Its dependencies come in a second step, so
# that those which are installed stay.
_REPLACING = ("--force-reinstall", "--no-deps")

InstalledTorch = Literal["suitable", "none", "unsuitable"]
"""What the environment has. With ``none`` there may still be one that nobody knows of."""


class Prerequisite(msgspec.Struct, frozen=True):
    """One run of the installer, before the one that installs a wheel."""

    requirements: tuple[str, ...]
    index: str
    """Empty for the usual one."""
    options: tuple[str, ...] = ()

    def arguments(self, tool: str = "pip") -> list[str]:
        """What follows ``pip install``, or ``uv pip install``."""
        index = []
        if self.index and tool == "uv":
            # The first comes before the user's own indexes, and the second takes the place of PyPI.
            index = ["--index", self.index, "--default-index", self.index]
        elif self.index:
            index = ["--index-url", self.index]
        return [*self.requirements, *index, *self.options]

    def pip_command(self) -> str:
        """The step as a user types it."""
        return shlex.join(["pip", "install", *self.arguments()])


class Torch(NamedTuple):
    """A minor version of torch, and the toolkit that a wheel wants it to be built for."""

    version: str
    toolkit: Toolkit


def torch_of(wheel: WheelRecord) -> Torch | None:
    """The torch to give a wheel. None if it needs none, or if PyPI's will do as well as any."""
    toolkit = releases.toolkit_of(wheel)
    if wheel.torch and toolkit:
        return Torch(wheel.torch, toolkit)

    # A ROCm wheel may require torch without being tied to one, and a wheel from elsewhere may name no ROCm.
    owners = {vendor_of(arch) for arch in (*wheel.archs, *wheel.requested)}
    if len(owners) != 1 or not (wheel.torch or linkage.torch_packages(wheel.requires or ())):
        return None
    (vendor,) = owners
    if vendor.has_torch_on_pypi:
        return None
    versions = required_torch(wheel.requires or ())
    if wheel.torch:
        versions &= f"=={wheel.torch}.*"
    found = []
    for version in versions.filter(torch.releases()):
        builds = torch.toolkits(version, records.name_of(wheel.file).platform)
        found += [Torch(torch.minor(version), build) for build in builds if build.vendor is vendor]
    # torch brings a HIP runtime, and one process should not hold two.
    with_same_hip = [each for each in found if toolkit and torch.are_compatible(toolkit, each.toolkit)]
    candidates = with_same_hip or found
    return candidates[-1] if candidates else None


def torch_index(wheel: WheelRecord) -> str:
    """The index that has the torch for a wheel; empty if PyPI has it."""
    if wheel.torch_index:
        return _without_login(wheel.torch_index)
    wanted = torch_of(wheel)
    return torch.index_for(*wanted, records.name_of(wheel.file).platform) if wanted else ""


def runtime_index(wheel: WheelRecord) -> str:
    """The index of the ROCm wheels that a wheel requires; empty if it requires none."""
    requirements = linkage.rocm_packages(wheel.requires or ())
    if not requirements:
        return ""
    if wheel.runtime_index:
        return _without_login(wheel.runtime_index)
    return amd_index.url_for_requirements(requirements, wheel.archs)


def torch_steps(wheel: WheelRecord, installed: InstalledTorch) -> tuple[Prerequisite, ...]:
    """The steps that leave a wheel with a torch for its toolkit. There are none if PyPI's is one."""
    wanted = torch_of(wheel)
    if wanted is None or not wanted.toolkit.is_for_gpu:
        return ()
    index = torch_index(wheel)
    on_pypi = torch.on_pypi(wanted.version, records.name_of(wheel.file).platform)
    usual_index_serves = not index or (on_pypi and torch.are_compatible(wanted.toolkit, on_pypi))
    if usual_index_serves and installed != "unsuitable":
        return ()

    step = torch_step(wheel, installed)
    return (step,) if installed == "suitable" else (msgspec.structs.replace(step, options=_REPLACING), step)


def torch_step(wheel: WheelRecord, installed: InstalledTorch) -> Prerequisite:
    """All that a wheel requires of its torch's index. An installed package that meets it stays."""
    wanted = torch_of(wheel)
    version = wanted.version if wanted else wheel.torch
    # Without an upper bound, a newer torch on one of the user's other indexes would win.
    bounds = f"torch=={version}.*"
    if installed == "suitable" and not wheel.torch:
        bounds = "torch"
    elif installed == "suitable" and wheel.torch_abi == "stable":
        bounds = f"torch>={version}"
    # Whatever missed the wheel's own requirements would be replaced from the usual index.
    requirements = dict.fromkeys([bounds, *linkage.torch_packages(wheel.requires or ())])
    return Prerequisite(tuple(requirements), torch_index(wheel))


def runtime_steps(wheel: WheelRecord) -> tuple[Prerequisite, ...]:
    """The step that installs the ROCm wheels, if it needs any. PyPI has only placeholders of their names."""
    index = runtime_index(wheel)
    return (Prerequisite(linkage.rocm_packages(wheel.requires or ()), index),) if index else ()


def _without_login(url: str) -> str:
    """The manifest holds a mark in the place of a login, and users bring their own."""
    address = urlsplit(url)
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
