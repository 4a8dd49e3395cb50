"""Presents a toolchain to a build: a made-up toolkit folder, and the flags that its compilers need.

Projects look for a toolkit's parts relative to its compiler. The compiler that they find is the shim, so
the rest of the toolkit is linked in around it, in the vendor's usual layout.
"""

from pathlib import Path, PurePosixPath
from typing import assert_never

from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.workspace import search_paths, shim_config
from wheelmatrix.builder.workspace.layout import Layout
from wheelmatrix.planning import torch
from wheelmatrix.planning.model import Compile, Target
from wheelmatrix.toolchain import rocm
from wheelmatrix.toolchain.protocol import Compilers, Toolchain

# A toolkit may lack some of these. The link then leads nowhere, which a project reads as missing.
_CUDA_PARTS = ("nvvm", "extras", "version.json", "bin/crt")
_CUDA_PROGRAMS = (
    "bin2c",
    "cu++filt",
    "cudafe++",
    "cuobjdump",
    "fatbinary",
    "nvdisasm",
    "nvlink",
    "nvprune",
    "ptxas",
)


def install(layout: Layout, job: Compile, setup: Setup, torch_site: Path | None) -> None:
    """Put the toolkit folder, the binutils and the shim into the job's home."""
    toolchain = setup.toolchain
    compilers = toolchain.compilers

    def seen(path: str) -> str:
        return toolchain.seen(path, layout.home)

    _make_toolkit_folder(layout, job, toolchain)
    for name, target in toolchain.programs(layout.home).items():
        layout.link(f"bin/{name}", target)

    programs = {
        "cc": seen(compilers.cc),
        "c++": seen(compilers.cxx),
        "nvcc": seen(compilers.device),
        "hipcc": seen(compilers.device),
        "clang": seen(compilers.clang),
    }
    flags = _flags(layout, job, setup, torch_site)
    shim_config.install(
        layout.folder, layout.root, layout.python_home, job, setup, programs=programs, flags=flags
    )


def _make_toolkit_folder(layout: Layout, cell: Target, toolchain: Toolchain) -> None:
    """Make all of the toolkit folder but the shim's own launchers."""
    match cell.toolkit.kind:
        case "cuda":
            for name, target in _cuda_links(toolchain.compilers).items():
                layout.link(f"cuda/{name}", toolchain.seen(target, layout.home))
        case "rocm":
            for name, target in rocm.links(toolchain, layout.home).items():
                layout.link(name, target)
            for name, script in rocm.launchers(toolchain, layout.home).items():
                layout.write(name, script, executable=True)
        case "cpu":
            pass
        case _:
            assert_never(cell.toolkit.kind)


def _cuda_links(compilers: Compilers) -> dict[str, str]:
    links = {name: f"{compilers.home}/{name}" for name in _CUDA_PARTS}
    links |= {f"bin/{name}": f"{compilers.home}/bin/{name}" for name in _CUDA_PROGRAMS}
    libraries = PurePosixPath(compilers.library_dir or f"{compilers.home}/lib")
    links["lib"] = links["lib64"] = str(libraries)
    links["include"] = f"{compilers.home}/include"

    # Most toolkits really keep both in targets/PLATFORM. Its `bin` is left out: it holds a real nvcc.
    if "targets" in libraries.parts:
        target = libraries.parent
        links["include"] = str(target / "include")
        links[f"targets/{target.name}/include"] = links["include"]
        links[f"targets/{target.name}/lib"] = links["lib"]
    return links


def _flags(layout: Layout, cell: Target, setup: Setup, torch_site: Path | None) -> dict[str, list[str]]:
    """For each compiler, the flags that the shim adds to all of its commands."""
    of_toolchain = setup.toolchain.flags(layout.home)
    search = search_paths.compiler_flags(layout, cell, setup)
    march = shim_config.march(cell, setup.toolchain.compilers.gcc)

    host = [march, *of_toolchain.host]
    common = [*search.first, *of_toolchain.common]
    if torch_site:
        # torch's headers include cuBLAS's and others, which come with the wheels that torch depends on.
        for folder in sorted(torch_site.glob("nvidia/*/include")):
            host.append(f"-idirafter{layout.home}/torch/{folder.relative_to(torch_site)}")
        if not torch.cxx11_abi(cell.torch, torch.build_of(cell).toolkit, cell.platform):
            common.append("-D_GLIBCXX_USE_CXX11_ABI=0")
    host += search.last_headers

    for_linker = [f"-Wl,{option}" for option in search.last_libraries]
    gcc = [*host, *common, *for_linker]
    if cell.toolkit.kind == "cuda":
        gcc = _with_cuda_folders(gcc, layout.toolkit(cell.toolkit))
    nvcc = [*_each_after("-Xcompiler", host), *common, *_each_after("-Xlinker", search.last_libraries)]
    hipcc = [*common, march, *of_toolchain.hip]
    if setup.toolchain.has_sysroot:
        hipcc += [*search.last_headers, *for_linker]
    rocm_paths = [setup.toolchain.seen(flag, layout.home) for flag in setup.toolchain.compilers.clang_flags]
    clang = [*hipcc, *rocm_paths, "-Wno-unused-command-line-argument"]
    return {"cc": gcc, "c++": gcc, "nvcc": nvcc, "hipcc": hipcc, "clang": clang}


def _with_cuda_folders(flags: list[str], toolkit: str) -> list[str]:
    """With Debian's and conda's CUDA, gcc finds the toolkit unasked, and some projects rely on that.

    These come after the project's own folders, and before those of torch's wheels.
    """
    libraries = [f"-Wl,-L{toolkit}/lib64", f"-Wl,-L{toolkit}/lib64/stubs"]
    return [f"-idirafter{toolkit}/include", *libraries, *flags]


def _each_after(option: str, flags: list[str]) -> list[str]:
    words = []
    for flag in flags:
        words += [option, flag]
    return words
