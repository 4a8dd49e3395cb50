"""ROCm from AMD's wheels.

The wheel of headers holds them as a tar file, with links into the other wheels. Unpacked beside those,
it is a whole ROCm. AMD's ``rocm-sdk init`` does that too, but comes as an sdist that looks for a GPU.
"""

import sys
from pathlib import Path

from wheelmatrix.errors import UnavailableError
from wheelmatrix.matrix import amd_index
from wheelmatrix.matrix.cells import Target
from wheelmatrix.toolchain import sites
from wheelmatrix.toolchain.compiler_sources.prefix import Addition, Contents
from wheelmatrix.toolchain.lockfile import Pins

if sys.version_info >= (3, 12):
    import tarfile
else:
    # Extraction filters came with 3.11.4, and Debian 12 has 3.11.2.
    from backports import tarfile

_SITE = "wheels"
_FOLDER = "rocm"


def contents(cell: Target, pins: Pins) -> Contents:
    """The wheels of one release, with the maths libraries if the cell asks for any or has torch."""
    # Where AMD has an index for each family of GPUs, a build can use any: the compiler is the same, and
    # the libraries have the same symbols. With a fixed one, all arch sets share a toolchain and its pins.
    archs = [amd_index.ARCH_OF_EVERY_RELEASE]
    if cell.settings.toolchain_index:
        archs = list(cell.archs[:1]) or archs
    index = amd_index.url(cell, archs)
    projects = [amd_index.CORE, amd_index.DEVEL]
    if cell.torch or amd_index.needs_libraries_wheel(cell):
        projects.append(amd_index.libraries_project(cell.toolkit, archs))

    def resolve_release(release: str, wanted: list[str]) -> tuple[str, ...]:
        requirements = [f"{project}=={release}" for project in wanted]
        return sites.resolve_binaries(
            requirements, cell.platform, index=index, dependencies=False, offline=pins.offline
        )

    def resolve() -> tuple[str, ...]:
        newest_core = resolve_release(f"{cell.toolkit.version}.*", [amd_index.CORE])
        return resolve_release(sites.version_of(amd_index.CORE, newest_core), projects)

    key = f"toolkit-{cell.platform}: {', '.join(projects)} for {cell.toolkit}"
    wheels = pins.requirements(key, resolve)

    def install(prefix: Path) -> None:
        sites.unpack(wheels, prefix / _SITE, cell.platform, index=index, offline=pins.offline)
        _expand_devel(prefix / _SITE)
        (prefix / _FOLDER).symlink_to(f"{_SITE}/{amd_index.folder_of(amd_index.DEVEL)}")

    addition = Addition(
        packages=sites.versions(wheels), hashes=wheels, code=(Path(__file__),), install=install
    )
    for_users = [project for project in projects if project != amd_index.DEVEL]
    runtime_folders = [f"{_SITE}/{amd_index.folder_of(project)}/lib" for project in for_users]
    return Contents(additions=[addition], toolkit_folder=_FOLDER, runtime_folders=runtime_folders)


def _expand_devel(site: Path) -> None:
    archives = list(site.glob("rocm_sdk_devel/_devel.tar*"))
    if not archives:
        raise UnavailableError(
            f"{amd_index.DEVEL} has no _devel.tar, so it is not laid out as AMD's is",
            "check `toolchain-index`, or use `toolchain: image`",
        )
    with tarfile.open(archives[0]) as archive:
        archive.extractall(site, filter="data")
    archives[0].unlink()

    # clang looks for its other parts beside its real path. As a symbolic link into the core wheel, it
    # would not find those that only this wheel has.
    root = site / amd_index.folder_of(amd_index.DEVEL)
    for path in list(root.rglob("*")):
        if path.is_symlink() and path.is_file() and not path.resolve().is_relative_to(root):
            target = path.resolve()
            # The programs in bin/ that lead to amdllvm find LLVM through the link itself.
            if path.parent != root / "bin" or not path.name.startswith("amd"):
                path.unlink()
                path.hardlink_to(target)
