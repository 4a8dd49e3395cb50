"""Telling a job's own files from those that jobs share, and from the rest of the machine."""

import functools
import os
from collections.abc import Iterable

from wheelmatrix.shim.config import Config

# Many files lie in few folders, and resolving a path takes a system call for each of its parts.
_real_folder = functools.cache(os.path.realpath)


def is_shared(config: Config, path: str) -> bool:
    """Whether a file belongs to a toolchain or a package that jobs share."""
    folder = _real_folder(os.path.dirname(path))
    return _is_within(folder, config.shared_folders)


def is_installed(config: Config, path: str) -> bool:
    """Whether a file belongs to a toolchain or a package: a shared one, or the copy that hooks get."""
    plain = os.path.normpath(path)
    is_copy = _is_within(plain, [config.home]) and not _is_within(plain, [f"{config.home}/prefix"])
    return is_copy or is_shared(config, path)


def is_own(config: Config, path: str) -> bool:
    """Whether an absolute path lies in the job's folder, whatever it links to."""
    if config.root:
        return _is_within(path, [config.root])
    return _is_within(path, ["/project", "/tmp", config.home])


def outside(config: Config, paths: Iterable[str]) -> list[str]:
    """Those of the paths that the job's key does not cover, under names that outlast the job's folder."""
    cwd = os.getcwd()
    found = set()
    for path in paths:
        lasting = _lasting_name(config, os.path.join(cwd, path))
        is_covered = is_own(config, lasting) or _is_within(lasting, config.shared_folders)
        if not is_covered and not _is_within(lasting, ["/dev", "/proc"]):
            found.add(lasting)
    return sorted(found)


def _lasting_name(config: Config, path: str) -> str:
    folder, name = os.path.split(path)
    real_folder = _real_folder(folder)
    plain_folder = os.path.normpath(folder)
    if _is_within(real_folder, config.shared_folders):
        return os.path.join(real_folder, name)
    if is_own(config, plain_folder) or is_own(config, folder):
        # A link in the source may lead out of it.
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder, name)
    # Other links stay in the name, so that it shows when one of them is pointed somewhere else.
    if _real_folder(plain_folder) == real_folder:
        return os.path.join(plain_folder, name)
    return path


def _is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)
