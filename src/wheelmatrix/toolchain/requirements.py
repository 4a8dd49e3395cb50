"""The Python packages of a cell's build: its build requirements, and torch."""

import functools
import os
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelmatrix.cache import store
from wheelmatrix.errors import InputError
from wheelmatrix.matrix import torch
from wheelmatrix.matrix.cells import Target
from wheelmatrix.project import digests, git, listing, litter
from wheelmatrix.project.reader import Project
from wheelmatrix.toolchain import logins, pythons, sites
from wheelmatrix.toolchain.lockfile import Pins

_FILE_URL = re.compile(r"@ file://(?:localhost)?(/[^\s#]*)")
_TORCH_TOOLKIT = re.compile(r"^(cuda|hip|rocm)\b[^=]*= '(\d+\.\d+)", re.MULTILINE)


def for_build(cell: Target, project: Project, pins: Pins) -> tuple[str, ...]:
    """The exact build requirements, with their hashes and without logins. torch is not among them."""
    wanted = _wanted(cell, project, pins)

    def resolve() -> tuple[str, ...]:
        python = _own_python(cell, pins)
        return sites.resolve(wanted, python, cell.platform, offline=pins.offline)

    return pins.requirements(_lock_key(cell, wanted), resolve)


def local_contents(cell: Target, project: Project, pins: Pins) -> dict[str, str]:
    """A digest for each build requirement that is a folder or a file here, whose pin is only its path."""
    found = {}
    for line in for_build(cell, project, pins) if _may_be_local(cell, project) else ():
        if url := _FILE_URL.search(line):
            path = Path(urllib.parse.unquote(url[1]))
            found[sites.project_of(line)] = pins.once(path, functools.partial(_digest_of_contents, path))
    return found


def newest(cell: Target, wanted: Sequence[str], pins: Pins) -> tuple[str, ...]:
    """The versions that these requirements give today, whatever the lock file says."""

    def resolve() -> tuple[str, ...]:
        python = _own_python(cell, pins)
        return sites.versions(sites.resolve(wanted, python, cell.platform, offline=pins.offline))

    return pins.once(_lock_key(cell, wanted), resolve)


def install_for_build(cell: Target, project: Project, pins: Pins) -> Path:
    """The cached folder of the build requirements."""
    wanted = _wanted(cell, project, pins)
    exact = [logins.restored(line, wanted) for line in for_build(cell, project, pins)]
    return _install(
        "build-requires", cell, exact, pins, defer=True, local=local_contents(cell, project, pins)
    )


def for_torch(cell: Target, pins: Pins) -> tuple[str, ...]:
    """The exact torch and its dependencies, with their hashes. Empty if the cell has no torch."""
    if not cell.torch:
        return ()
    index = torch.index_of(cell)
    wanted = torch.requirement_of(cell)

    def resolve() -> tuple[str, ...]:
        python = _own_python(cell, pins)
        return sites.resolve([wanted], python, cell.platform, index=index, torch=True, offline=pins.offline)

    return pins.requirements(f"{_lock_key(cell, [wanted])} for {cell.toolkit}", resolve)


def install_torch(cell: Target, exact: Sequence[str], pins: Pins) -> Path:
    """The cached folder of torch, which must have been built for the cell's major version of its toolkit."""
    site = _install(f"torch-{cell.torch}", cell, exact, pins, index=torch.index_of(cell))
    built_for = _toolkit_of_torch(site)
    wanted = f"{cell.toolkit.kind}-{cell.toolkit.major}."
    if cell.toolkit.kind != "cpu" and not built_for.startswith(wanted):
        raise InputError(
            f"the torch {cell.torch} that the index has is for {built_for}, "
            f"and the cell is for {cell.toolkit}",
            "set `torch-index` to an index that has the right build",
        )
    return site


def _wanted(cell: Target, project: Project, pins: Pins) -> list[str]:
    wanted = {"build", "pip", *project.requires, *cell.settings.build_requires}
    if cell.torch:
        wanted.add("ninja")  # Without it, torch compiles one file at a time.
    if pins.is_cross(cell.platform):
        # A backend that asked for these as it ran would get the target's, which cannot run here.
        wanted.add("ninja")
        if project.uses_cmake:
            wanted.add("cmake")
    return sorted(wanted)


def _may_be_local(cell: Target, project: Project) -> bool:
    """Only a requirement with a URL or a path can lead to a folder, and the others need not be resolved."""
    return any("/" in line for line in (*project.requires, *cell.settings.build_requires))


def _digest_of_contents(path: Path) -> str:
    """A folder is built in place, so the files that git ignores count too, and so do its commit and tags."""
    if not path.is_dir():
        return store.file_digest(path) if path.is_file() else ""
    found = listing.of_project(path, path)
    names = found.files
    for name in found.left_out:
        if not (path / name).is_dir():
            names.append(name)
        elif not litter.is_build_folder(path / name, path):
            names += listing.everything(path, name)
    version = git.answer(path, "describe", "--tags", "--long", "--always") if found.is_checkout else ""
    return digests.of_tree(digests.of_files(path, names).entries, ".", [os.fsencode(version)])


def _own_python(cell: Target, pins: Pins) -> Path:
    """An interpreter of the cell's version that runs natively here. uv resolves for any platform with it."""
    return pythons.provide(cell.python_version, pins.on_this_machine())


def _install(
    name: str,
    cell: Target,
    exact: Sequence[str],
    pins: Pins,
    *,
    index: str = "",
    defer: bool = False,
    local: Mapping[str, str] = {},
) -> Path:
    cross = cell.platform if pins.is_cross(cell.platform) else None
    python = _own_python(cell, pins)
    return sites.install(
        name, exact, python, index=index, defer=defer, local=local, cross=cross, offline=pins.offline
    )


def _lock_key(cell: Target, wanted: Sequence[str]) -> str:
    return f"{pythons.tag(cell.python)}-{cell.platform}: {', '.join(wanted)}"


def _toolkit_of_torch(site: Path) -> str:
    """``cuda-12.8``, ``rocm-6.4`` or ``cpu``. It is read as text, since importing torch takes seconds."""
    versions = dict(_TORCH_TOOLKIT.findall((site / "torch/version.py").read_text()))
    if "cuda" in versions:
        return f"cuda-{versions['cuda']}"
    # From ROCm 7.9 on, HIP's version is no longer that of the release.
    rocm = versions.get("rocm") or versions.get("hip")
    if rocm:
        return f"rocm-{rocm}"
    return "cpu"
