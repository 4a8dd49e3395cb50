"""The shim's settings for one job, which ``builder.workspace.shim_config`` writes."""

import functools
import json
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from wheelmatrix.shim import files

Role = Literal["cc", "c++", "nvcc", "hipcc", "clang"]
"""The compiler that the shim was called as. ``clang`` is ROCm's, which CMake calls in place of hipcc."""

# Many files lie in few folders, and resolving a path takes a system call for each of its parts.
_real_folder = functools.cache(os.path.realpath)

TOOLS_LISTING = "shim/tools.json"
"""In the job's home: the path of each program behind a compiler, with its mtime as installed."""


class Config(NamedTuple):
    """All paths are as the build sees them."""

    root: str
    """The job's folder. It is empty in a container, where the job's folders lie directly under ``/``."""
    home: str
    """The folder under ``root`` that holds the shim, its records and the links to the toolchain."""
    shared_folders: list[str]
    """The toolchains and packages that jobs share. They never change, and the job's key names them."""

    compilers: dict[str, str]
    """The real program for each role."""
    flags: dict[str, list[str]]
    """What the toolchain adds to the commands of each role."""
    nvcc_takes_seed: bool
    """Whether nvcc has ``--frandom-seed``."""
    nvcc_takes_threads: bool
    """Whether nvcc has ``--threads``."""
    maps_file_prefix: bool
    """Whether the host compiler has ``-ffile-prefix-map``."""

    archs: list[str]
    arch_flags: str
    """The setting of that name: ``auto``, ``replace`` or ``keep``."""
    march: str
    """The flag for the job's CPU level."""
    above_cpu_level: list[str]
    """The beginnings of the flags that ask for more than that level."""
    python_aliases: dict[str, str]
    """For a folder of the job's Python, a name that is the same for all Pythons. An empty one drops it."""

    ccache: str
    ccache_env: dict[str, str]
    cache_salt: str
    """Part of every object's key. It stands for the toolchain and for the shim's own code."""

    shares_across_pythons: bool = True
    """Whether a source that needs nothing of Python's headers is compiled without them."""
    gpus: Sequence[str] = ()
    """The archs of the GPUs that the build is shown if it asks."""
    sets_code_object_version: bool = False
    """Whether this ROCm loads version 5 of AMD's code objects, so that its compiler is told which to make."""

    share: list[str] | None = None
    """When precompiling: the names of the compiles to do. All others get a placeholder."""

    @property
    def file(self) -> str:
        """Where these settings lie."""
        return f"{self.home}/shim/config.json"

    @property
    def records(self) -> str:
        """The folder for what the shim writes."""
        return f"{self.home}/records"

    def without_root(self, text: str) -> str:
        """The text with its paths as a container sees them, and so the same wherever the job runs."""
        return text.replace(f"{self.root}/", "/")

    def is_shared(self, path: str) -> bool:
        """Whether a file belongs to a toolchain or a package that jobs share."""
        folder = _real_folder(os.path.dirname(path))
        return _is_within(folder, self.shared_folders)

    def is_installed(self, path: str) -> bool:
        """Whether a file belongs to a toolchain or a package: a shared one, or the copy that hooks get."""
        plain = os.path.normpath(path)
        is_copy = _is_within(plain, [self.home]) and not _is_within(plain, [f"{self.home}/prefix"])
        return is_copy or self.is_shared(path)

    def is_own(self, path: str) -> bool:
        """Whether an absolute path lies in the job's folder, whatever it links to."""
        if self.root:
            return _is_within(path, [self.root])
        return _is_within(path, ["/project", "/checkout", "/tmp", self.home])

    def is_in_project(self, path: str) -> bool:
        """Whether an absolute path belongs to the source, or to what its build makes."""
        return self.is_own(path) and not self.is_installed(path)

    def is_outside(self, path: str) -> bool:
        """Whether an absolute path, with its links followed, is neither the job's own nor shared."""
        folder, name = os.path.split(path)
        real = os.path.normpath(os.path.join(_real_folder(folder), name))
        if os.path.islink(real):
            real = os.path.realpath(real)
        # A container's /tmp may hold folders of the machine.
        own = [self.root] if self.root else ["/project", "/checkout", self.home]
        return not _is_within(real, [*own, *self.shared_folders])


def load(path: str) -> Config:
    with open(path, "rb") as file:
        config = Config(**json.load(file))
    return config._replace(cache_salt=config.cache_salt + _tool_patches(config.home))


def _is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _tool_patches(home: str) -> str:
    """Describe the changes that hooks made to the programs behind a compiler, such as ptxas.

    The object cache looks at the compiler's own bytes and at headers, and the toolchain's name stands for the
    rest. An object from a patched toolchain must not be given to a job whose toolchain is as installed.
    """
    installed = files.read_json(f"{home}/{TOOLS_LISTING}") or {}
    changes = []
    for path, time in installed.items():
        if not os.path.exists(path) or os.stat(path).st_mtime_ns != time:
            changes.append(f"{path.removeprefix(home)} {files.digest(files.read(path))}")
    return "\n".join(changes)
