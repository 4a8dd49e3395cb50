"""Toolchains that wheelmatrix installs. Each is one folder of the cache, its prefix.

A prefix starts as conda-forge's gcc and sysroot. A source of toolkits says what to add to that.
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import msgspec

from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import gcc
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.protocol import Compilers, Flags, Toolchain
from wheelmatrix.util import store
from wheelmatrix.util.versions import Platform

CROSS_FOLDER = "cross"
"""Where a cross toolchain keeps the files that tell build systems of the target."""
SCRIPTS = Path(__file__).with_name("scripts")
"""The files that are copied into prefixes."""

_LINK = "toolchain"
_BINUTILS = (
    "ar",
    "as",
    "gcc-ar",
    "gcc-ranlib",
    "ld",
    "nm",
    "objcopy",
    "objdump",
    "ranlib",
    "readelf",
    "strip",
)

Install = Callable[[Path], object]

# The scripts of a cross toolchain, by where each goes in ``CROSS_FOLDER``.
_CROSS_FILES = {
    "aarch64.cmake": "aarch64.cmake",
    "aarch64.ini": "aarch64.ini",
    "meson.sh": "meson.sh",
    "bin/emulate-aarch64": "emulate.sh",
    "bin/uname": "uname.sh",
}


class Addition(msgspec.Struct, frozen=True, kw_only=True):
    """Something that is put into a prefix once its conda packages are there."""

    packages: tuple[str, ...]
    """What it is made from, exactly, for the manifest and for the prefix's name."""
    hashes: tuple[str, ...] = ()
    """The hashes of those packages, where ``packages`` leaves them out."""
    code: tuple[Path, ...]
    """Our own files that shape it. A change to one of them makes a new prefix."""
    install: Install

    @property
    def digest(self) -> str:
        return store.digest(self.packages, self.hashes, [store.file_digest(path) for path in self.code])


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    """What a toolkit adds to the host compiler."""

    specs: Sequence[str] = ()
    """More conda packages."""
    additions: Sequence[Addition] = ()
    toolkit_folder: str = ""
    """Where in the prefix the toolkit's ``bin`` lies."""
    has_stub_runtime: bool = False
    """Whether the toolkit's libraries are stubs."""
    runtime_folders: Sequence[str] = ()
    """The folders of the prefix that hold the vendor's run-time libraries just as users get them."""


class Kit:
    """How one vendor's toolkit is downloaded, and how a build sees it. This one has nothing to download."""

    cmake_scripts: tuple[str, ...] = ()
    """Those of ``SCRIPTS`` that CMake must read when it uses a downloaded toolkit."""

    def from_conda(self, cell: Target, project: Project, pins: Pins) -> Contents:
        """What ``toolchain: conda`` adds to the host compiler."""
        return Contents()

    def from_wheels(self, cell: Target, project: Project, pins: Pins) -> Contents:
        """What ``toolchain: pip`` adds to the host compiler."""
        return Contents()

    def clang_flags(self, home: str, sysroot: str, gcc_folder: str) -> tuple[str, ...]:
        """The flags that make the toolkit's own host compiler use a prefix's gcc."""
        return ()

    def links(self, toolchain: Toolchain, home: str) -> dict[str, str]:
        """The symbolic links of the made-up toolkit folder: each one's name in ``home``, and its target."""
        return {}

    def launchers(self, toolchain: Toolchain, home: str) -> dict[str, str]:
        """The scripts of that folder, besides the shim: each one's name in ``home``, and its text."""
        return {}


class PrefixToolchain(msgspec.Struct, frozen=True, kw_only=True):
    """A build reaches the prefix through a link, so that no object depends on where the cache lies."""

    source: str
    prefix: Path
    compiler_identity: str
    kit: Kit
    compilers: Compilers
    packages: tuple[str, ...]
    policy: str
    platform: Platform
    """The platform that it compiles for."""
    is_cross: bool
    has_stub_runtime: bool
    runtime_folders: tuple[Path, ...]
    library_roots: tuple[str, ...]
    """The folders of the prefix whose ``include`` and ``lib`` hold packages that the matrix asked for."""

    @property
    def identity(self) -> str:
        return self.prefix.name

    @property
    def mounts(self) -> Mapping[str, Path]:
        return {_LINK: self.prefix}

    @property
    def has_sysroot(self) -> bool:
        return True

    def seen(self, path: str, home: str) -> str:
        return path.replace(str(self.prefix), f"{home}/{_LINK}", 1)

    def programs(self, home: str) -> dict[str, str]:
        triple = gcc.triple(self.platform)
        return {name: f"{home}/{_LINK}/bin/{triple}-{name}" for name in _BINUTILS}

    def flags(self, home: str) -> Flags:
        # Without these, gcc would follow the link and write the cache's own path into its output.
        host = ("-no-canonical-prefixes", "-fno-canonical-system-headers")
        common: list[str] = []
        for folder in self.library_roots:
            root = PurePosixPath(home, _LINK, folder)
            common += ["-isystem", f"{root}/include"]
            holds_build_machines_libraries = self.is_cross and not folder
            if not holds_build_machines_libraries:
                common.append(f"-L{root}/lib")
        hip = self.kit.clang_flags(home, self._sysroot(home), self.seen(self.compilers.gcc_folder, home))
        return Flags(host=host, common=tuple(common), hip=hip)

    def variables(self, home: str) -> dict[str, str]:
        root = f"{home}/{_LINK}"
        variables = {"CMAKE_LIBRARY_PATH": f"{self._sysroot(home)}/usr/lib64"}
        if self.is_cross:
            variables["MESON"] = f"{root}/{CROSS_FOLDER}/meson.sh"
            # This takes the place of the build machine's folders.
            variables["PKG_CONFIG_LIBDIR"] = f"{self._sysroot(home)}/usr/lib64/pkgconfig"
        else:
            variables["CMAKE_PREFIX_PATH"] = root
            variables["PKG_CONFIG_PATH"] = f"{root}/lib/pkgconfig:{root}/share/pkgconfig"
        return variables

    def cmake_files(self, home: str) -> list[str]:
        if self.is_cross:
            return [f"{home}/{_LINK}/{CROSS_FOLDER}/aarch64.cmake"]
        return [f"{home}/{_LINK}/{script}" for script in self.kit.cmake_scripts]

    def program_path(self, home: str) -> list[str]:
        folders = [f"{home}/{_LINK}/bin"]
        if self.is_cross:
            folders.append(f"{home}/{_LINK}/{CROSS_FOLDER}/bin")
        return folders

    def library_path(self, home: str) -> list[str]:
        if self.is_cross:
            return [self.seen(self.compilers.gcc_folder, home)]
        return [f"{home}/{_LINK}/lib"]

    def _sysroot(self, home: str) -> str:
        return f"{home}/{_LINK}/{gcc.triple(self.platform)}/sysroot"


def copy_script(name: str, target: Path) -> None:
    """Copy one of ``SCRIPTS`` into a prefix, as a program."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(SCRIPTS / name, target)
    target.chmod(0o755)


def script_addition(name: str) -> Addition:
    """One of ``SCRIPTS``, at the top of the prefix."""
    return Addition(
        packages=(), code=(SCRIPTS / name,), install=lambda prefix: copy_script(name, prefix / name)
    )


def link_tree(source: Path, target: Path) -> None:
    """Merge a folder into another of the same prefix, as hard links. What is there already stays."""

    def link(file: str, new_name: str) -> None:
        if not Path(new_name).exists():
            os.link(Path(file).resolve(), new_name)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True, ignore_dangling_symlinks=True)


def cross_addition() -> Addition:
    """What a prefix needs, beyond its compilers, to build for aarch64 on an x86_64 machine.

    The compilers, CMake and ninja run natively. The target's Python runs the build backend under qemu, so
    setuptools needs no help. CMake and Meson are told of the target, and of how to run its programs.
    """

    def install(prefix: Path) -> None:
        for place, script in _CROSS_FILES.items():
            copy_script(script, prefix / CROSS_FOLDER / place)

    scripts = [SCRIPTS / script for script in _CROSS_FILES.values()]
    return Addition(packages=(), code=(Path(__file__), *scripts), install=install)
