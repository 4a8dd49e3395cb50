"""Which libraries a wheel leaves to others, and how it finds those that pip installs."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple, assert_never

from wheelmatrix.planning import amd_index
from wheelmatrix.planning.model import Target
from wheelmatrix.vendors import libraries, sonames
from wheelmatrix.vendors.toolkit import Toolkit

# These have releases of their own, and kept their folder and their name's suffix in CUDA 13.
_RELEASED_APART = ("cudnn", "nccl", "cusparselt")
_VERSIONED_AS_THE_TOOLKIT = ("cuda-runtime", "cuda-nvrtc", "cuda-cupti", "nvjitlink", "nvfatbin", "nvtx")
# From this release on, NVIDIA's wheel of NVTX no longer has libnvToolsExt.so.1.
_FIRST_WITHOUT_NVTOOLSEXT = Toolkit("cuda", 12, 9)
_IN_AMDS_CORE_WHEEL = (
    "amd_comgr",
    "amd_smi",
    "amdhip64",
    "hiprtc",
    "hiprtc-builtins",
    "hsa-*",
    "rocdecode",
    "rocjpeg",
    "rocm-*",
    "rocm_*",
    "rocprofiler*",
    "roctracer64",
    "roctx64",
)
_WHEEL_DATA_FOLDER = re.compile(r"^[^/]+\.data/(plat|pure)lib/")
_SCRIPT = re.compile(r"[^/]+\.data/scripts/[^/]+")
# A wheel of programs alone installs on any Python, so this reaches beyond those that exist.
_PYTHONS = [f"3.{minor}" for minor in range(8, 20)]
# cuFile opens this only to use InfiniBand, and it links the machine's libraries for that.
_NEVER_BUNDLED_UNASKED = "cufile_rdma"


class VendorWheel(NamedTuple):
    """A wheel of NVIDIA's or AMD's that holds a library."""

    requirement: str
    folder: str
    """The folder of its libraries, below site-packages."""


def toolkit_libraries(toolkit: Toolkit) -> tuple[str, ...]:
    """Patterns of the run-time libraries of a toolkit."""
    match toolkit.kind:
        case "cuda":
            return sonames.globs(sonames.CUDA)
        case "rocm":
            return sonames.globs(sonames.ROCM)
        case "cpu":
            return ()
        case _:
            assert_never(toolkit.kind)


def never_vendored(cell: Target) -> tuple[str, ...]:
    """Patterns of the libraries that auditwheel must leave out."""
    patterns = list(sonames.globs((*sonames.NVIDIA_DRIVER, *sonames.AMD_DRIVER)))
    if cell.torch:
        # Without torch, a libshm is someone else's.
        patterns += sonames.globs((*sonames.TORCH, "shm"))
    if cell.options.runtime != "bundle":
        patterns += toolkit_libraries(cell.toolkit)
    return (*patterns, *cell.options.repair.exclude)


def provided_if_opened(cell: Target) -> list[str]:
    """Globs such as ``nvrtc``, of what ``libraries:`` names and the wheel gets if it opens it at run time."""
    names = tuple(libraries.select(cell.toolkit.kind, cell.options.libraries))
    named = [stem for stem in _vendor_libraries(cell) if stem.lower().startswith(names)]
    if cell.options.runtime == "system":
        return _without(named, toolkit_libraries(cell.toolkit))
    return named


def bundled_vendor_libraries(cell: Target) -> list[str]:
    """Globs such as ``nvrtc``, of the vendor's libraries that are copied into a wheel which uses them."""
    if cell.options.runtime != "bundle":
        return []
    return _vendor_libraries(cell)


def index_of(cell: Target) -> str:
    """The index of the vendor's wheels that a cell's wheel depends on. Empty if it is the usual one."""
    if cell.options.runtime != "pip":
        return ""
    if cell.toolkit.kind == "rocm":
        return amd_index.url(cell, cell.archs)
    return cell.options.toolchain_index


def vendor_wheel(soname: str, cell: Target, installed: Iterable[str]) -> VendorWheel | None:
    """The wheel that serves a library which a cell's wheel needs, if its toolkit's vendor has one.

    ``installed`` has the file names of the libraries that the build linked against.
    """
    match cell.toolkit.kind:
        case "cuda":
            return nvidia_wheel(soname, cell.toolkit, installed)
        case "rocm":
            return _amd_wheel(soname, cell)
        case "cpu":
            return None
        case _:
            assert_never(cell.toolkit.kind)


def nvidia_wheel(soname: str, toolkit: Toolkit, installed: Iterable[str]) -> VendorWheel | None:
    """NVIDIA's wheel of a library, no older than the one among the ``installed`` file names."""
    name = sonames.CUDA.get(sonames.find(soname, sonames.CUDA))
    is_vendored = "-" in soname  # auditwheel adds a hash to the name of a library that it copies in.
    if name is None or is_vendored:
        return None

    if toolkit.major < 13 or name in _RELEASED_APART:
        project = f"nvidia-{name}-cu{toolkit.major}"
        folder = name.replace("-", "_")
    else:
        project = f"nvidia-{name}"
        folder = f"cu{toolkit.major}"
    return VendorWheel(project + _nvidia_bounds(name, soname, toolkit, installed), f"nvidia/{folder}/lib")


def relative_rpath(member: str, folder: str) -> str:
    """The RPATH entry that leads from a wheel's library to a folder of site-packages."""
    installed_path = _WHEEL_DATA_FOLDER.sub("", member)
    own_folder = posixpath.dirname(f"/{installed_path}")
    return "$ORIGIN/" + posixpath.relpath(f"/{folder}", own_folder)


def rpaths_to(member: str, folder: str, python: str) -> list[str]:
    """The RPATH entries that lead from any member to a folder of site-packages. A script lies in ``bin``."""
    if not _SCRIPT.fullmatch(member):
        return [relative_rpath(member, folder)]
    pythons = dict.fromkeys([python, *_PYTHONS])
    return [f"$ORIGIN/../lib/python{version}/site-packages/{folder}" for version in pythons]


def _vendor_libraries(cell: Target) -> list[str]:
    """The libraries of the cell's vendor, but for those that the user keeps out of the wheel."""
    by_kind = {"cuda": (*sonames.CUDA, *sonames.OTHER_NVIDIA), "rocm": sonames.ROCM, "cpu": ()}
    stems = [stem for stem in by_kind[cell.toolkit.kind] if stem != _NEVER_BUNDLED_UNASKED]
    return _without(stems, cell.options.repair.exclude)


def _without(stems: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The libraries whose files match none of these patterns, with whatever version."""
    unversioned = [pattern.partition(".so")[0] for pattern in patterns]
    return [stem for stem in stems if not any(fnmatch.fnmatch(f"lib{stem}", each) for each in unversioned)]


def _nvidia_bounds(name: str, soname: str, toolkit: Toolkit, installed: Iterable[str]) -> str:
    """The versions of a wheel that have a library of this soname, and all that the build saw of it."""
    if name == "nvtx" and toolkit.major == _FIRST_WITHOUT_NVTOOLSEXT.major:
        return f">={toolkit.version},<{_FIRST_WITHOUT_NVTOOLSEXT.version}"
    if name in _VERSIONED_AS_THE_TOOLKIT:
        return f">={toolkit.version},<{toolkit.major + 1}"

    stem, _, soname_version = soname.partition(".so")
    for file_name in installed:
        found = re.match(rf"{re.escape(stem)}\.so\.(\d+)\.(\d+)\.", file_name)
        if found:
            major, minor = found.groups()
            return f">={major}.{minor},<{int(major) + 1}"

    major = soname_version.removeprefix(".").partition(".")[0]
    return f"=={major}.*" if major else ""


def _amd_wheel(soname: str, cell: Target) -> VendorWheel | None:
    """AMD keeps no ABI from one minor release to the next, so the wheel is held to the toolkit's."""
    if not sonames.find(soname, sonames.ROCM):
        return None
    if sonames.find(soname, _IN_AMDS_CORE_WHEEL):
        project = amd_index.CORE
    else:
        project = amd_index.libraries_project(cell.toolkit, cell.archs)
    return VendorWheel(f"{project}=={cell.toolkit.version}.*", f"{amd_index.folder_of(project)}/lib")
