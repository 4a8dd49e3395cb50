"""What a wheel depends on that the usual package index cannot give it, and where that comes from."""

import re
from urllib.parse import urlsplit

import msgspec

from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.manifest import releases, tags
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.matrix import amd_index, torch
from wheelmatrix.wheel import linkage


class Prerequisite(msgspec.Struct, frozen=True):
    """Packages to install before a wheel, from an index of their own."""

    requirements: tuple[str, ...]
    index: str


def torch_index(wheel: WheelRecord) -> str:
    """The index that has the torch that a wheel was built against; empty if PyPI has it."""
    if wheel.torch_index:
        return _without_login(wheel.torch_index)
    toolkit = releases.toolkit_of(wheel)
    if not wheel.torch or toolkit is None:
        return ""
    return torch.index_for(wheel.torch, toolkit, tags.name_of(wheel.file).platform)


def runtime_index(wheel: WheelRecord) -> str:
    """The index of the ROCm wheels that a wheel requires; empty if it requires none."""
    requirements = linkage.rocm_packages(wheel.requires or ())
    if not requirements:
        return ""
    if wheel.runtime_index:
        return _without_login(wheel.runtime_index)
    # A wheel that was built elsewhere has no toolkit, but its requirement names a release.
    release = re.search(r"= *(\d+)\.(\d+)", " ".join(requirements))
    toolkit = Toolkit("rocm", int(release[1]), int(release[2])) if release else amd_index.FIRST_ON_STABLE
    return amd_index.public_url(toolkit, wheel.archs)


def torch_prerequisite(wheel: WheelRecord) -> Prerequisite | None:
    """The torch to install first, where the one on PyPI is for another toolkit than the wheel."""
    toolkit = releases.toolkit_of(wheel)
    index = torch_index(wheel)
    if not index or toolkit is None or toolkit.kind == "cpu":
        return None
    on_pypi = torch.on_pypi(wheel.torch, tags.name_of(wheel.file).platform)
    if on_pypi and torch.are_compatible(toolkit, on_pypi):
        return None
    requirement = linkage.requirement_of("torch", wheel.requires or ()) or f"torch=={wheel.torch}.*"
    return Prerequisite((requirement,), index)


def runtime_prerequisite(wheel: WheelRecord) -> Prerequisite | None:
    """The ROCm wheels to install first. PyPI has only placeholders under their names."""
    index = runtime_index(wheel)
    return Prerequisite(linkage.rocm_packages(wheel.requires or ()), index) if index else None


def _without_login(url: str) -> str:
    """The manifest holds a mark in the place of a login, and users bring their own."""
    address = urlsplit(url)
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
