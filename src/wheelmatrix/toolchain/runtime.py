"""Which libraries a wheel leaves to others, and how it finds those that pip installs."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable

from wheelmatrix.planning.model import Target
from wheelmatrix.vendors import libraries, sonames
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel.inventory import INSTALLED_AT_TOP

_SCRIPT = re.compile(r"[^/]+\.data/scripts/[^/]+")
# A wheel of programs alone installs on any Python, so this reaches beyond those that exist.
_PYTHONS = [f"3.{minor}" for minor in range(8, 20)]


def toolkit_libraries(toolkit: Toolkit) -> tuple[str, ...]:
    """Patterns of the run-time libraries of a toolkit."""
    return sonames.globs(toolkit.vendor.runtime_libraries)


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
    return cell.vendor.runtime_index(cell.toolkit_use)


def in_site_packages(member: str) -> str:
    """Where in site-packages a wheel's member is installed; empty if it goes elsewhere."""
    path = INSTALLED_AT_TOP.sub("", member)
    return "" if path.partition("/")[0].endswith(".data") else path


def relative_rpath(member: str, folder: str) -> str:
    """The RPATH entry that leads from a wheel's library to a folder of site-packages."""
    installed_path = INSTALLED_AT_TOP.sub("", member)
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
    return _without(cell.vendor.bundled_libraries, cell.options.repair.exclude)


def _without(stems: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The libraries whose files match none of these patterns, with whatever version."""
    unversioned = [pattern.partition(".so")[0] for pattern in patterns]
    return [stem for stem in stems if not any(fnmatch.fnmatch(f"lib{stem}", each) for each in unversioned)]
