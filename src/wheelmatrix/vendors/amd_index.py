"""Where AMD publishes the wheels of each ROCm release, and what it calls them."""

import re
from collections.abc import Iterable, Sequence

from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import libraries
from wheelmatrix.vendors.toolkit import Toolkit

CORE = "rocm-sdk-core"
"""The compiler and the HIP runtime."""
DEVEL = "rocm-sdk-devel"
"""The headers and CMake files of everything, and links to what the other wheels hold."""
ARCH_OF_EVERY_RELEASE = "gfx942"

# Until this release, each family of GPUs had an index and a wheel of libraries to itself.
FIRST_FOR_ALL_GPUS = Toolkit("rocm", 7, 14)
FIRST_ON_STABLE = Toolkit("rocm", 10, 0)
_FAMILIES = {
    "gfx94": "gfx94X-dcgpu",
    "gfx95": "gfx950-dcgpu",
    "gfx103": "gfx103X-all",
    "gfx120": "gfx120X-all",
}
_WITHOUT_A_MATHS_LIBRARY = {"hipcub", "hiprtc", "rocprim", "rocthrust", "roctx", "rocwmma"}
_FIRST_WITH_ALL_GFX110X = Toolkit("rocm", 7, 10)


def public_url(toolkit: Toolkit, archs: Sequence[str]) -> str:
    """AMD's index of a ROCm's wheels for these archs."""
    if toolkit >= FIRST_ON_STABLE:
        return "https://stable.repo.amd.com/rocm/whl-next/"
    if toolkit >= FIRST_FOR_ALL_GPUS:
        return "https://repo.amd.com/rocm/whl-multi-arch/"
    families = _families(toolkit, archs or [ARCH_OF_EVERY_RELEASE])
    return f"https://repo.amd.com/rocm/whl/{families[0]}/"


def url_for_requirements(requirements: Iterable[str], archs: Sequence[str]) -> str:
    """AMD's index of the wheels that another requires. A wheel that was built elsewhere names no toolkit."""
    release = re.search(r"= *(\d+)\.(\d+)", " ".join(requirements))
    toolkit = Toolkit("rocm", int(release[1]), int(release[2])) if release else FIRST_ON_STABLE
    return public_url(toolkit, archs)


def needs_libraries_wheel(library_names: Sequence[str]) -> bool:
    """Whether one of these libraries is neither only headers nor part of the core wheel."""
    names = libraries.select("rocm", library_names).keys()
    return bool(names - _WITHOUT_A_MATHS_LIBRARY)


def libraries_project(toolkit: Toolkit, archs: Sequence[str]) -> str:
    """The name of the wheel that holds hipBLAS and the other maths libraries for these archs."""
    if toolkit >= FIRST_FOR_ALL_GPUS:
        return "rocm-sdk-libraries"
    families = _families(toolkit, archs)
    if len(families) != 1:
        raise InputError(
            f"AMD has a wheel of the libraries of {toolkit.title} for each family of GPUs, "
            f"and the archs {', '.join(archs) or '(none)'} are not of one family",
            f"give each family an entry of its own under `builds:`, or use {FIRST_FOR_ALL_GPUS.title}",
        )
    return f"rocm-sdk-libraries-{families[0]}"


def folder_of(project: str) -> str:
    """The folder of site-packages that holds a wheel's native files."""
    return "_" + project.replace("-", "_")


def _families(toolkit: Toolkit, archs: Sequence[str]) -> list[str]:
    return sorted({_family(toolkit, arch) for arch in archs})


def _family(toolkit: Toolkit, arch: str) -> str:
    processor = arch.partition(":")[0]
    series = processor[:-1]
    if series == "gfx110":
        return "gfx110X-all" if toolkit >= _FIRST_WITH_ALL_GFX110X else "gfx110X-dgpu"
    return _FAMILIES.get(series, processor)
