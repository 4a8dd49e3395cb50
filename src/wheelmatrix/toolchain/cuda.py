"""CUDA's toolchains: where they come from, and how a build sees one.

NVIDIA's wheels are merged into ``cuda/`` in the prefix, which then looks like an installed toolkit. NVIDIA's
``cuda-toolkit`` names the parts of each release, so asking for them through its extras pins them together.
"""

import functools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from wheelmatrix.planning.model import Target
from wheelmatrix.source.reader import Project
from wheelmatrix.toolchain import gcc, sites, stubs
from wheelmatrix.toolchain import prefix as prefixes
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.toolchain.prefix import Addition, Contents, Kit
from wheelmatrix.toolchain.protocol import Compilers, Toolchain
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors import libraries
from wheelmatrix.vendors.cuda import FIRST_ON_CONDA

_FOLDER = "cuda"
_CODE = (Path(__file__), Path(stubs.__file__), prefixes.SCRIPTS / "nvcc.profile")
_COMPILER_EXTRAS = ("nvcc", "cccl", "cudart")
# What CMake's find_package(Torch) insists on. Other builds take these headers from torch's own wheels.
_TORCH_CMAKE_LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse", "nvrtc", "nvtx")
_NVCC_PROGRAMS = ("nvcc", "cudafe++", "ptxas", "nvlink", "fatbinary", "bin2c")
_DRIVER_FUNCTION = re.compile(r"\bcu[A-Z]\w+")
_CUDA_ERROR_STUB_LIBRARY = 34


# A toolkit may lack some of these. The link then leads nowhere, which a project reads as missing.
_PARTS = ("nvvm", "extras", "version.json", "bin/crt")
_PROGRAMS = (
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


class CudaKit(Kit):
    def from_conda(self, cell: Target, project: Project, pins: Pins) -> Contents:
        toolkit = cell.toolkit
        if toolkit < FIRST_ON_CONDA:
            raise UnavailableError(
                f"needs {toolkit.title}, and conda-forge has nvcc from {FIRST_ON_CONDA.title} on",
                "use `toolchain: system`, or name an image that has it with `image:`",
            )
        specs = [f"cuda-version={toolkit.version}", "cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev"]
        if pins.is_cross(cell.platform):
            return _beside_condas_nvcc(cell, project, pins, specs)

        names = library_names(cell, project)
        specs += [library.conda for library in libraries.select("cuda", names).values()]
        # Nearly all of NVIDIA's libraries have this name there, so one that is not in our table may too.
        specs += [f"lib{name}-dev" for name in libraries.unknown(names)]
        return Contents(specs=specs)

    def from_wheels(self, cell: Target, project: Project, pins: Pins) -> Contents:
        """nvcc for the build machine, and the libraries for the cell's platform."""
        release = f"{cell.toolkit.version}.*"
        names = library_names(cell, project)
        if not pins.is_cross(cell.platform):
            wheels = _pin(cell, _requirements(cell, release, _COMPILER_EXTRAS, names), cell.platform, pins)
            install = functools.partial(_install_libraries, cell, wheels, pins)
            return _contents(wheels, install)

        compiler = _pin(cell, _requirements(cell, release, _COMPILER_EXTRAS, ()), pins.machine, pins)
        same_release = sites.version_of("cuda-toolkit", compiler)
        runtime = _pin(cell, _requirements(cell, same_release, ["cudart"], names), cell.platform, pins)

        def install_cross(prefix: Path) -> None:
            _merge_wheels(cell, compiler, pins.machine, prefix, pins)
            shutil.rmtree(prefix / _FOLDER / "lib")
            _install_libraries(cell, runtime, pins, prefix)

        return _contents((*compiler, *runtime), install_cross)

    def links(self, toolchain: Toolchain, home: str) -> dict[str, str]:
        inside = _toolkit_links(toolchain.compilers)
        return {f"cuda/{name}": toolchain.seen(target, home) for name, target in inside.items()}


def _toolkit_links(compilers: Compilers) -> dict[str, str]:
    links = {name: f"{compilers.home}/{name}" for name in _PARTS}
    links |= {f"bin/{name}": f"{compilers.home}/bin/{name}" for name in _PROGRAMS}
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


def library_names(cell: Target, project: Project) -> set[str]:
    """The CUDA libraries that a cell's build needs: those of its matrix, and those that torch implies."""
    names = set(cell.options.libraries)
    if cell.torch and project.uses_cmake:
        names.update(_TORCH_CMAKE_LIBRARIES)
    return names


def _beside_condas_nvcc(cell: Target, project: Project, pins: Pins, specs: Sequence[str]) -> Contents:
    """A cross toolkit: the nvcc that ``specs`` install from conda-forge, and the target's libraries."""
    wanted = _requirements(cell, f"{cell.toolkit.version}.*", ["cudart"], library_names(cell, project))
    runtime = _pin(cell, wanted, cell.platform, pins)

    def install(prefix: Path) -> None:
        _move_condas_nvcc(prefix)
        _install_libraries(cell, runtime, pins, prefix)

    return _contents(runtime, install, specs)


def _contents(wheels: Sequence[Pin], install: prefixes.Install, specs: Sequence[str] = ()) -> Contents:
    packages = tuple(dict.fromkeys(sites.versions(wheels)))
    addition = Addition(packages=packages, hashes=tuple(map(str, wheels)), code=_CODE, install=install)
    return Contents(specs=specs, additions=[addition], toolkit_folder=_FOLDER)


def _requirements(cell: Target, release: str, extras: Iterable[str], names: Iterable[str]) -> list[str]:
    all_extras = set(extras)
    separate_wheels = []
    for library in libraries.select("cuda", names).values():
        all_extras.update(library.extras.split())
        if library.wheel:
            separate_wheels.append(library.wheel.format(major=cell.toolkit.major))
    return [f"cuda-toolkit[{','.join(sorted(all_extras))}]=={release}", *separate_wheels]


def _pin(cell: Target, wanted: Sequence[str], platform: str, pins: Pins) -> tuple[Pin, ...]:
    def resolve() -> tuple[Pin, ...]:
        index = cell.options.toolchain_index
        return sites.resolve_binaries(wanted, platform, index=index, offline=pins.offline)

    return pins.requirements(f"toolkit-{platform}: {', '.join(wanted)}", resolve)


def _install_libraries(cell: Target, wheels: Sequence[Pin], pins: Pins, prefix: Path) -> None:
    """Add wheels of the cell's own platform, and then what they leave out."""
    _merge_wheels(cell, wheels, cell.platform, prefix, pins)
    root = prefix / _FOLDER
    cc = gcc.program(prefix, cell.platform, "gcc")
    (root / "lib64").symlink_to("lib")
    _add_linker_names(root / "lib")
    _add_missing_archives(root / "lib")
    _add_driver_stub(root, cc)


def _merge_wheels(cell: Target, wheels: Sequence[Pin], platform: str, prefix: Path, pins: Pins) -> None:
    site = prefix / "wheels"
    sites.unpack(wheels, site, platform, index=cell.options.toolchain_index, offline=pins.offline)
    # Most parts of CUDA 13 share nvidia/cu13. Every other library has a folder of its own.
    for part in (*site.glob("nvidia/*/"), *site.glob("cutensor/")):
        prefixes.link_tree(part, prefix / _FOLDER)
    for info in site.glob("*.dist-info"):  # They hold the licences.
        prefixes.link_tree(info, prefix / _FOLDER / info.name)
    shutil.rmtree(site)


def _move_condas_nvcc(prefix: Path) -> None:
    """Give conda's nvcc a toolkit folder that has its headers, and none of the build machine's libraries."""
    root = prefix / _FOLDER
    (own_target,) = prefix.glob("targets/*/")
    prefixes.link_tree(own_target / "include", root / "include")
    prefixes.link_tree(prefix / "nvvm", root / "nvvm")
    prefixes.link_tree(prefix / "bin/crt", root / "bin/crt")
    for name in _NVCC_PROGRAMS:
        os.link((prefix / "bin" / name).resolve(), root / "bin" / name)
    shutil.copyfile(prefixes.SCRIPTS / "nvcc.profile", root / "bin/nvcc.profile")
    # CMake also searches beside the programs on PATH, and must not find the wrong libraries there.
    shutil.rmtree(prefix / "targets")
    (prefix / "bin/nvcc").unlink()


def _add_linker_names(folder: Path) -> None:
    """A wheel cannot hold links, so it has libcublas.so.13 and not the libcublas.so that -lcublas means."""
    for library in sorted(folder.glob("lib*.so.*")):
        linker_name = folder / f"{library.name.partition('.so.')[0]}.so"
        if not linker_name.exists():
            linker_name.symlink_to(library.name)


def _add_missing_archives(folder: Path) -> None:
    """nvcc links two static libraries by default, and the wheels of CUDA 12 have neither."""
    static_runtime = folder / "libcudart_static.a"
    if not static_runtime.exists():
        # The linker reads this as a script. The wheel then depends on the shared runtime.
        static_runtime.write_text("INPUT ( -l:libcudart.so )\n")
    device_runtime = folder / "libcudadevrt.a"
    if not device_runtime.exists():
        device_runtime.write_text("!<arch>\n")  # An empty archive.


def _add_driver_stub(root: Path, cc: Path) -> None:
    """No wheel has the stub of libcuda, so make one with every function that the headers name."""
    names = set()
    for header in root.glob("include/cuda*.h"):
        names.update(_DRIVER_FUNCTION.findall(header.read_text(errors="replace")))
    # With a default stream for each thread, macros add one of these suffixes.
    symbols = [stubs.Symbol(name + suffix) for name in sorted(names) for suffix in ("", "_ptds", "_ptsz")]
    stub = root / "lib/stubs/libcuda.so"
    stubs.write(stub, "libcuda.so.1", list(dict.fromkeys(symbols)), cc, status=_CUDA_ERROR_STUB_LIBRARY)
