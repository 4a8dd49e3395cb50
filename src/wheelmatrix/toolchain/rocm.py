"""ROCm's toolchains: where they come from, and how a build sees one.

Either download lies in ``rocm/`` in the prefix, laid out as AMD's own packages are.

- ``toolchain: conda`` joins conda-forge's clang and device libraries with Debian's headers. Debian's
  libraries need a newer glibc than a manylinux wheel may ask for, and one of them is half a gigabyte.
  A build only links against them, so each is replaced by a stub with the same symbols.
- ``toolchain: pip`` takes AMD's wheels. The wheel of headers holds them as a tar file, with links into the
  other wheels. AMD's ``rocm-sdk init`` unpacks that too, but comes as an sdist that looks for a GPU.

A job gets a made-up ROCm folder, in which every way to a compiler leads to the shim. It has the layout of
AMD's current releases, whatever release it stands for::

    bin/hipcc                       the shim
    bin/amdclang, bin/amdclang++    lead to those in llvm/bin
    bin/hipconfig                   the real one, but `hipconfig -l` names llvm/bin
    bin/hipcc_cmake_linker_helper   what FindHIP.cmake links with; it calls bin/hipcc
    llvm/bin/clang++                the shim; the other names of clang there call it
    lib/llvm                        the same folder as llvm. All else in lib is the real ROCm's.
"""

import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from wheelmatrix.planning import toolchain_rules
from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import debian, gcc, sites, stubs
from wheelmatrix.toolchain import prefix as prefixes
from wheelmatrix.toolchain.debian import DebianPackage
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.toolchain.prefix import Addition, Contents, Kit
from wheelmatrix.toolchain.protocol import Toolchain
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import Platform
from wheelmatrix.vendors import amd_index, libraries

_FOLDER = "rocm"
_CODE = (
    Path(__file__),
    Path(stubs.__file__),
    prefixes.SCRIPTS / "hipcc.sh",
    prefixes.SCRIPTS / "hipconfig.sh",
)
_HIP_PACKAGES = (
    "hipify-perl",
    "libamdhip64-6",
    "libamdhip64-dev",
    "libhiprtc-builtins6",
    "libhiprtc6",
    "libhsa-runtime-dev",
    "libhsa-runtime64-1",
)
_LLVM_PACKAGES = ("clang-tools", "compiler-rt", "libclang13", "lld", "llvm-tools")
_DEBIAN_LIB = "lib/x86_64-linux-gnu"
_WANTED_FILE = re.compile(
    rf"usr/(bin|include|share/(cmake|hip)|{_DEBIAN_LIB}/cmake)/|usr/{_DEBIAN_LIB}/[^/]+$"
)
_HIP_ERROR_NO_DEVICE = 100
# Generic targets need version 6, also in CMake's probes. The shim asks for 5 in a job that has none.
_CLANG_SETTINGS = f"--rocm-path=<CFGDIR>/../{_FOLDER}\n-mcode-object-version=6\n"
_HIPBLASLT_HEADERS = "libhipblaslt-dev"
_FOR_HIPBLASLT_CALLS = '"add hipblaslt to `libraries:` in the matrix"'
_HIPBLASLT_CMAKE = """\
if(NOT TARGET roc::hipblaslt)
  add_library(roc::hipblaslt INTERFACE IMPORTED)
endif()
"""
_VERSION_HEADER = """\
#pragma once
#define ROCM_VERSION_MAJOR {major}
#define ROCM_VERSION_MINOR {minor}
#define ROCM_VERSION_PATCH {patch}
"""

if sys.version_info >= (3, 12):
    import tarfile
else:
    # Extraction filters came with 3.11.4, and Debian 12 has 3.11.2.
    from backports import tarfile

_SITE = "wheels"

_PARTS = (".info", "hip", "include", "libexec", "share")
_PROGRAMS = ("hipify-clang", "hipify-perl")
# CMake and hipconfig look for these beside the compiler.
_LLVM_PARTS = (
    "bin/clang-offload-bundler",
    "bin/ld.lld",
    "bin/llc",
    "bin/lld",
    "bin/llvm-ar",
    "bin/llvm-objcopy",
    "bin/llvm-objdump",
    "bin/llvm-ranlib",
    "lib",
)
_ON_PATH = ("amdclang", "amdclang++", "hipconfig", "hipify-perl")


class RocmKit(Kit):
    cmake_scripts = ("rocm.cmake",)

    def from_conda(self, cell: Target, project: Project, pins: Pins) -> Contents:
        version = cell.toolkit.version
        names = cell.options.libraries
        specs = [f"hipcc={version}", f"hip-devel={version}"]
        specs += [*libraries.select("rocm", names), *libraries.unknown(names)]

        # A lock file that pins conda-forge's own hipcc keeps it.
        is_locked = pins.locks_conda([*gcc.specs(cell, is_cross=False), *specs], pins.machine)
        if version in debian.rocm_releases() and not is_locked:
            return _debian_contents(cell, project, pins)
        return Contents(specs=specs)

    def from_wheels(self, cell: Target, project: Project, pins: Pins) -> Contents:
        return _wheel_contents(cell, pins)

    def clang_flags(self, home: str, sysroot: str, gcc_folder: str) -> tuple[str, ...]:
        """With gcc's sysroot and libstdc++, clang's output is as portable as gcc's."""
        return (
            "-no-canonical-prefixes",
            f"--rocm-path={home}/rocm",
            f"--sysroot={sysroot}",
            f"--gcc-install-dir={gcc_folder}",
            "-Wl,--exclude-libs,libstdc++.a",
            "-Wno-unused-command-line-argument",
        )

    def links(self, toolchain: Toolchain, home: str) -> dict[str, str]:
        return _toolkit_links(toolchain, home)

    def launchers(self, toolchain: Toolchain, home: str) -> dict[str, str]:
        llvm_bin = f"{home}/rocm/llvm/bin"
        hipconfig = toolchain.seen(f"{toolchain.compilers.home}/bin/hipconfig", home)
        return {
            "rocm/llvm/bin/clang": _launcher([f"{llvm_bin}/clang++", "--driver-mode=gcc"]),
            "rocm/bin/hipconfig": _launcher(["env", f"HIP_CLANG_PATH={llvm_bin}", hipconfig]),
            # Its first argument is clang's folder.
            "rocm/bin/hipcc_cmake_linker_helper": _launcher([f"{home}/rocm/bin/hipcc"], skipped=1),
        }


def _debian_contents(cell: Target, project: Project, pins: Pins) -> Contents:
    """The parts of a release in ``debian.toml``, with the libraries that the cell names or torch needs."""
    toolkit = cell.toolkit
    release = debian.rocm_releases()[toolkit.version]

    def pin(names: set[str], *, optional: bool = False) -> tuple[DebianPackage, ...]:
        chosen = tuple(release.packages[name] for name in sorted(names))
        return pins.debian(f"{toolkit}: {', '.join(sorted(names))}", lambda: chosen, optional=optional)

    named = {*_HIP_PACKAGES, *_packages_of(cell.options.libraries)}
    packages = pin(named)
    if cell.torch:
        for_torch = _packages_of(toolchain_rules.torch_libraries(cell, for_cmake=project.uses_cmake))
        # A lock file need not have these: their hashes ship with wheelmatrix.
        packages += pin({*for_torch, _HIPBLASLT_HEADERS} - named, optional=True)

    def install(prefix: Path) -> None:
        files = [debian.download(package, release.snapshot, offline=pins.offline) for package in packages]
        for file in files:
            _unpack(file, prefix)
        if cell.torch:
            _keep_only_types_of_hipblaslt(prefix / _FOLDER)
        _lay_out_libraries(prefix / _FOLDER)
        _add_compiler(prefix, release.llvm.partition(".")[0])
        _add_version(prefix / _FOLDER, packages)

    addition = Addition(packages=tuple(str(package) for package in packages), code=_CODE, install=install)
    specs = [f"{name}={release.llvm}" for name in _LLVM_PACKAGES]
    specs.append(f"rocm-device-libs={toolkit.version}")
    return Contents(specs=specs, additions=[addition], toolkit_folder=_FOLDER, has_stub_runtime=True)


def _packages_of(names: Sequence[str]) -> set[str]:
    wanted = libraries.select("rocm", names).values()
    return {package for library in wanted for package in library.debian.split()}


def _unpack(package_file: Path, prefix: Path) -> None:
    """Take a package's headers, CMake files and programs, and a stub of each of its libraries."""
    root = prefix / _FOLDER
    with debian.contents(package_file) as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if member.isdir() or not _WANTED_FILE.match(str(path)):
                continue
            inside_root = path.relative_to("usr")
            archive.extract(member.replace(name=str(inside_root)), root, filter="data")
            if member.isfile() and ".so." in path.name:
                _replace_by_stub(root / inside_root, prefix)


def _replace_by_stub(library: Path, prefix: Path) -> None:
    symbols = stubs.exported(library, gcc.program(prefix, Platform.X86_64, "nm"))
    stem, _, version = library.name.partition(".so.")
    soname = f"{stem}.so.{version.partition('.')[0]}"
    library.unlink()
    cc = gcc.program(prefix, Platform.X86_64, "gcc")
    stubs.write(library, soname, symbols, cc, status=_HIP_ERROR_NO_DEVICE)


def _keep_only_types_of_hipblaslt(root: Path) -> None:
    """Debian's hipBLASLt is that of ROCm 7, whose soname and interface ROCm 6 does not have.

    torch's headers and CMake files need only its types. A call is made an error, and nothing links it.
    """
    header = root / "include/hipblaslt/hipblaslt.h"
    unavailable = f"__attribute__((unavailable({_FOR_HIPBLASLT_CALLS})))"
    header.write_text(header.read_text().replace("HIPBLASLT_EXPORT", unavailable))
    for extension_header in header.parent.glob("hipblaslt-ext*"):
        extension_header.write_text(f"#error {_FOR_HIPBLASLT_CALLS}\n")

    cmake_folder = root / _DEBIAN_LIB / "cmake/hipblaslt"
    (cmake_folder / "hipblaslt-config.cmake").write_text(_HIPBLASLT_CMAKE)
    (root / _DEBIAN_LIB / "libhipblaslt.so").unlink()


def _lay_out_libraries(root: Path) -> None:
    """Make what Debian keeps in a folder for the machine's type appear in ``lib/`` too."""
    debian_lib = root / _DEBIAN_LIB
    for library in debian_lib.glob("lib*.so*"):
        # Links stay links, so that the stubs can be copied out of the toolchain as a set.
        target = library.readlink() if library.is_symlink() else None
        if target:
            (root / "lib" / library.name).symlink_to(target)
        else:
            (root / "lib" / library.name).hardlink_to(library)

    # By following links, these would put the cache's own path into commands, and so into the wheel.
    for cmake_file in root.rglob("*.cmake"):
        cmake_file.write_text(cmake_file.read_text().replace(" REALPATH)", " ABSOLUTE)"))

    # A package's CMake files count the folders above them, so they stay where they are.
    for config in debian_lib.glob("cmake/*/*-config*.cmake"):
        package = config.parent.name
        forward = root / "lib/cmake" / package / config.name
        forward.parent.mkdir(parents=True, exist_ok=True)
        original = f"${{CMAKE_CURRENT_LIST_DIR}}/../../../{config.relative_to(root)}"
        forward.write_text(f'get_filename_component(_file "{original}" ABSOLUTE)\ninclude("${{_file}}")\n')
    (root / "lib/cmake/hip/FindHIP.cmake").symlink_to(debian_lib / "cmake/hip/FindHIP.cmake")
    (root / "lib/cmake/hip/FindHIP").symlink_to(debian_lib / "cmake/hip/FindHIP")

    # HIP's CMake files look for this part of the runtime, and use it only for a static one.
    (root / "lib/cmake/amd_comgr").mkdir()
    (root / "lib/cmake/amd_comgr/amd_comgr-config.cmake").touch()


def _add_compiler(prefix: Path, llvm_major: str) -> None:
    """Add hipcc and hipconfig, which conda-forge lacks, and tell its clang where ROCm lies."""
    root = prefix / _FOLDER
    prefixes.copy_script("hipcc.sh", root / "bin/hipcc")
    prefixes.copy_script("hipconfig.sh", root / "bin/hipconfig")
    (root / "amdgcn").symlink_to("../lib/amdgcn")

    # conda's own settings for clang would add an RPATH to the prefix, and its new libstdc++.
    for settings in prefix.glob("bin/*.cfg"):
        settings.unlink()
    (prefix / "bin/clang++").unlink(missing_ok=True)
    (prefix / "bin/clang++").symlink_to(f"clang-{llvm_major}")
    for driver in ("clang", "clang++"):
        (prefix / f"bin/{driver}.cfg").write_text(_CLANG_SETTINGS)


def _add_version(root: Path, packages: Sequence[DebianPackage]) -> None:
    """Write the files in which AMD's packages state the release, from the version of the HIP headers."""
    headers = next(package for package in packages if package.file_name.startswith("libamdhip64-dev_"))
    version = headers.file_name.split("_")[1].partition("-")[0]
    major, minor, patch = version.split(".")

    (root / ".info").mkdir()
    (root / ".info/version").write_text(f"{version}\n")
    shutil.copyfile(root / ".info/version", root / ".info/version-dev")
    (root / "include/rocm-core").mkdir()
    header = _VERSION_HEADER.format(major=major, minor=minor, patch=patch)
    (root / "include/rocm-core/rocm_version.h").write_text(header)


def _wheel_contents(cell: Target, pins: Pins) -> Contents:
    """The wheels of one release, with the maths libraries if the cell asks for any or has torch."""
    # Where AMD has an index for each family of GPUs, a build can use any: the compiler is the same, and
    # the libraries have the same symbols. With a fixed one, all arch sets share a toolchain and its pins.
    archs = [amd_index.ARCH_OF_EVERY_RELEASE]
    if cell.options.toolchain_index:
        archs = list(cell.archs[:1]) or archs
    index = cell.vendor.runtime_index(cell.toolkit_use._replace(archs=tuple(archs)))
    projects = [amd_index.CORE, amd_index.DEVEL]
    if cell.torch or amd_index.needs_libraries_wheel(cell.options.libraries):
        projects.append(amd_index.libraries_project(cell.toolkit, archs))

    def resolve_release(release: str, wanted: list[str]) -> tuple[Pin, ...]:
        requirements = [f"{project}=={release}" for project in wanted]
        return sites.resolve_binaries(
            requirements, cell.platform, index=index, dependencies=False, offline=pins.offline
        )

    def resolve() -> tuple[Pin, ...]:
        newest_core = resolve_release(f"{cell.toolkit.version}.*", [amd_index.CORE])
        return resolve_release(sites.version_of(amd_index.CORE, newest_core), projects)

    key = f"toolkit-{cell.platform}: {', '.join(projects)} for {cell.toolkit}"
    wheels = pins.requirements(key, resolve)

    def install(prefix: Path) -> None:
        sites.unpack(wheels, prefix / _SITE, cell.platform, index=index, offline=pins.offline)
        _expand_devel(prefix / _SITE)
        (prefix / _FOLDER).symlink_to(f"{_SITE}/{amd_index.folder_of(amd_index.DEVEL)}")

    addition = Addition(
        packages=sites.versions(wheels),
        hashes=tuple(map(str, wheels)),
        code=(Path(__file__),),
        install=install,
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


def _toolkit_links(toolchain: Toolchain, home: str) -> dict[str, str]:
    """The symbolic links to make in ``home``: the name of each, and what it leads to."""
    compilers = toolchain.compilers
    root = toolchain.seen(compilers.home, home)
    llvm = toolchain.seen(compilers.llvm, home)

    inside = {name: f"{root}/{name}" for name in _PARTS}
    inside |= {f"bin/{name}": f"{root}/bin/{name}" for name in _PROGRAMS}
    inside |= {f"llvm/{name}": f"{llvm}/{name}" for name in _LLVM_PARTS}
    if compilers.amdgcn:
        inside["amdgcn"] = inside["llvm/amdgcn"] = toolchain.seen(compilers.amdgcn, home)

    # lib/ is a real folder of links, so that its llvm can be ours.
    inside |= {f"lib/{name}": f"{root}/lib/{name}" for name in compilers.lib_entries}
    inside["lib/llvm"] = "../llvm"
    inside["lib64"] = toolchain.seen(compilers.library_dir, home) or "lib"

    # Debian's hipcc calls clang by a name with its version.
    for name in {"amdclang++", PurePosixPath(compilers.clang).name} - {"clang", "clang++"}:
        inside[f"llvm/bin/{name}"] = "clang++"
    inside["llvm/bin/amdclang"] = "clang"
    for name in ("amdclang", "amdclang++"):
        inside[f"bin/{name}"] = f"../llvm/bin/{name}"

    in_home = {f"rocm/{name}": target for name, target in inside.items()}
    return in_home | {f"bin/{name}": f"../rocm/bin/{name}" for name in _ON_PATH}


def _launcher(argv: list[str], *, skipped: int = 0) -> str:
    return f'#!/bin/sh\nshift {skipped}\nexec {shlex.join(argv)} "$@"\n'
