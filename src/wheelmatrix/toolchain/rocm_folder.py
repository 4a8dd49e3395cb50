"""The made-up ROCm folder of a job: a real ROCm, in which every way to a compiler leads to the shim.

It has the layout of AMD's current releases, whatever release it stands for::

    bin/hipcc                       the shim
    bin/amdclang, bin/amdclang++    lead to those in llvm/bin
    bin/hipconfig                   the real one, but `hipconfig -l` names llvm/bin
    bin/hipcc_cmake_linker_helper   what FindHIP.cmake links with; it calls bin/hipcc
    llvm/bin/clang++                the shim; the other names of clang there call it
    lib/llvm                        the same folder as llvm. All else in lib is the real ROCm's.
"""

import shlex
from pathlib import PurePosixPath

from wheelmatrix.toolchain.protocol import Toolchain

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


def links(toolchain: Toolchain, home: str) -> dict[str, str]:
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


def launchers(toolchain: Toolchain, home: str) -> dict[str, str]:
    """The scripts to write in ``home``: the name of each, and its text."""
    llvm_bin = f"{home}/rocm/llvm/bin"
    hipconfig = toolchain.seen(f"{toolchain.compilers.home}/bin/hipconfig", home)
    return {
        "rocm/llvm/bin/clang": _launcher([f"{llvm_bin}/clang++", "--driver-mode=gcc"]),
        "rocm/bin/hipconfig": _launcher(["env", f"HIP_CLANG_PATH={llvm_bin}", hipconfig]),
        # Its first argument is clang's folder.
        "rocm/bin/hipcc_cmake_linker_helper": _launcher([f"{home}/rocm/bin/hipcc"], skipped=1),
    }


def _launcher(argv: list[str], *, skipped: int = 0) -> str:
    return f'#!/bin/sh\nshift {skipped}\nexec {shlex.join(argv)} "$@"\n'
