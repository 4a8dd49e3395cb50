"""What the compatibility page is made from, and what both its template and its script say of a wheel."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from wheelmatrix.compat import answer_table, package_indexes
from wheelmatrix.compat.package_indexes import InstalledTorch, Prerequisite
from wheelmatrix.release import evidence, records, releases
from wheelmatrix.release.model import Evidence, Manifest, WheelRecord
from wheelmatrix.vendors import devices

MOST_COLUMNS = 7
"""With more variants than this in view, the grid would be too wide, and each GPU's row becomes a list."""

_SYSTEM_TITLES = {
    "x86_64": "Linux x86-64",
    "aarch64": "Linux Arm64",
    "win_amd64": "Windows x86-64",
    "win_arm64": "Windows Arm64",
    "macos_arm64": "macOS Apple silicon",
    "macos_x86_64": "macOS Intel",
    "any": "any platform",
}
_MACOS_VERSION = re.compile(r"macosx_(?P<major>\d+)_(?P<minor>\d+)_")


class OlderWheels(NamedTuple):
    """An earlier release, to which the page sends a visitor whom the newer one does not serve."""

    version: str
    href: str
    wheels: Sequence[WheelRecord]
    """The wheels that were not yanked."""


class Section(NamedTuple):
    """One release on the page."""

    project: str
    version: str
    manifest: Manifest
    """Every wheel in it has a name, a version and a label."""
    links: Mapping[str, str]
    """The URL of each wheel, by its file name. A relative one starts at the page."""
    root: str | None = None
    """The way from the page to the root of its index, such as ``../../../``. None beside a build."""
    yanks: Mapping[str, bool | str] = {}
    """By the label of each yanked variant: True, or the reason."""
    folders: Mapping[str, str] = {}
    """By file name, the index under the root from which any installer takes the wheel, such as ``whl/cu121``.

    A wheel that has none is kept elsewhere under its variant file name, which pip refuses.
    """
    shared: Mapping[str, str] = {}
    """By file name, the index in which uv can pick the wheel variant: ``simple``, or ``simple-torch2.9``."""
    selector: bool = False
    """Whether ``simple`` holds a selector, through which pip gets the right wheel."""
    older: Sequence[OlderWheels] = ()
    """The releases just before this one, the newest first."""
    has_companions: bool = False
    """For a pure package: whether it is listed beside the variants of compiled ones."""

    @property
    def is_pure(self) -> bool:
        """Whether it has no compiled code, so that there is nothing to choose."""
        return bool(self.manifest.wheels) and all(wheel.pure for wheel in self.manifest.wheels)

    def offered_wheels(self) -> list[WheelRecord]:
        """Return the wheels that were not yanked."""
        return [wheel for wheel in self.manifest.wheels if wheel.label not in self.yanks]

    def index_href(self, wheel: WheelRecord) -> str:
        """Return the way from the page to the index that lists a wheel, or an empty string."""
        folder = self.folders.get(wheel.file)
        return f"{self.root}{folder}/" if folder else ""

    def pin(self, wheel: WheelRecord) -> str:
        """Return a requirement that only the wheel's own index can meet, or an empty string."""
        # PyPI takes no local version, so a package of the same name there cannot meet such a pin.
        can_be_pinned = wheel.file in self.folders and Version(wheel.version).local
        return f"{wheel.name}=={wheel.version}" if can_be_pinned else ""


class ReleaseLink(NamedTuple):
    """A link to a release's own page."""

    version: str
    href: str
    yanked: bool


def systems_of(wheel: WheelRecord) -> list[str]:
    return answer_table.systems_of(records.name_of(wheel.file))


def system_title(system: str) -> str:
    if system.startswith("musl_"):
        return f"{system_title(system.removeprefix('musl_'))} with musl"
    return _SYSTEM_TITLES.get(system, system)


def oldest_system(wheel: WheelRecord) -> str:
    """Return ``glibc 2.28`` or ``macOS 11.0``, or an empty string if the wheel asks for no version."""
    name = records.name_of(wheel.file)
    if glibc := records.glibc(wheel):
        return f"glibc {glibc}"
    macos = _MACOS_VERSION.match(name.platform)
    if macos:
        return f"macOS {macos['major']}.{macos['minor']}"
    return ""


def variant_key(wheel: WheelRecord) -> str:
    """Return what the wheels of one card, and of one column of the grid, have in common."""
    return " ".join([wheel.label, *systems_of(wheel)])


def toolkit_title(wheel: WheelRecord) -> str:
    if wheel.parts:
        parts = [replace(wheel, toolkit=toolkit, parts={}) for toolkit in wheel.parts]
        return " + ".join(toolkit_title(part) for part in parts)
    toolkit = releases.toolkit_of(wheel)
    return toolkit.title if toolkit and not wheel.pure else ""


def prerequisites(wheel: WheelRecord, installed: InstalledTorch = "none") -> tuple[Prerequisite, ...]:
    """Return the steps that install a wheel's torch and AMD's runtime, which the usual index gets wrong."""
    if not wheel.torch:
        installed = "suitable"  # The page does not ask for the visitor's torch then, so it must keep it.
    torch_steps = package_indexes.torch_steps(wheel, installed)
    if not torch_steps and package_indexes.torch_index(wheel):
        # PyPI's would do, but this is the very one that it was tested with, and for a CPU far smaller.
        torch_steps = (package_indexes.torch_step(wheel, "suitable"),)
    return (*torch_steps, *package_indexes.runtime_steps(wheel))


def passed_tests(wheel: WheelRecord, arch: str) -> list[Evidence]:
    """Return the tests that these very bytes passed on a GPU of this arch, the strongest first."""
    passed = []
    for level in ("gpu", "load"):
        for result in wheel.evidence:
            is_on_arch = result.level == level and processor(result.gpu_arch) == arch
            if is_on_arch and result.status == "passed" and evidence.is_bound(result, wheel):
                passed.append(result)
    return passed


def device_of(test: Evidence) -> str:
    """Return the table's name for the GPU of a test, or else the driver's."""
    for gpu in devices.matches(test.gpu):
        if gpu.arch == processor(test.gpu_arch):
            return gpu.name
    return test.gpu or test.gpu_arch


def processor(arch: str) -> str:
    """Return ``gfx90a`` for ``gfx90a:xnack-``."""
    return arch.partition(":")[0]
