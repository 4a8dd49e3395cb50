"""Telling a job's own files from those that jobs share, and from the rest of the machine."""

import functools
import os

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
    return _is_within(path, ["/project", "/checkout", "/tmp", config.home])


def is_outside(config: Config, path: str) -> bool:
    """Whether an absolute path, with its links followed, is neither the job's own nor shared."""
    folder, name = os.path.split(path)
    real = os.path.normpath(os.path.join(_real_folder(folder), name))
    if os.path.islink(real):
        real = os.path.realpath(real)
    # A container's /tmp may hold folders of the machine.
    own = [config.root] if config.root else ["/project", "/checkout", config.home]
    return not _is_within(real, [*own, *config.shared_folders])


def _is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)
