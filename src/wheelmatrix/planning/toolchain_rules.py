"""What each kind of toolchain can provide, as far as that is known without asking a machine or an index."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from wheelmatrix.config.settings import Toolchain
from wheelmatrix.planning import amd_index
from wheelmatrix.planning.model import Target
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import libraries
from wheelmatrix.vendors.drivers import numbers
from wheelmatrix.vendors.toolkit import Toolkit

_FIRST_CUDA_ON_CONDA = Toolkit("cuda", 12, 0)
_LAST_CUDA_ON_CONDA = Toolkit("cuda", 13, 2)
_FIRST_NVCC_WHEEL = Toolkit("cuda", 13, 0)  # The wheel of that name for CUDA 12 holds only ptxas.
_FIRST_ROCM_WHEEL = Toolkit("rocm", 7, 9)
_ROCM_WITHOUT_RPMS = (Toolkit("rocm", 7, 9), Toolkit("rocm", 7, 10))
_FIRST_WITH_RPMS = "2_28"
ROCM_FROM_DEBIAN = (Toolkit("rocm", 6, 4),)
"""The releases in toolchain/debian.toml."""
_MISMATCHED_ENGINES = (("image", "local"), ("system", "docker"), ("system", "podman"))

# Headers that CUDA's torch brings with its dependencies, and that ROCm's expects ROCm to have.
_INCLUDED_BY_TORCH = ("hipblas", "hipcub", "hipfft", "hiprand", "hipsolver", "hipsparse", "rocthrust")
_FIRST_WITH_HIPBLASLT = Toolkit("rocm", 5, 7)
_FOR_TORCH_CMAKE = ("miopen", "rocblas", "rocsolver", "roctx")


class Lack(NamedTuple):
    cause: str
    fix: str


def default(toolkit: Toolkit) -> Toolchain:
    """The toolchain of an entry that names neither one nor an image."""
    match toolkit.kind:
        case "cuda":
            return "pip" if toolkit > _LAST_CUDA_ON_CONDA else "conda"
        case "rocm":
            return (
                "auto"  # A machine that has ROCm has all of its libraries, which are gigabytes to download.
            )
        case "cpu":
            return "conda"
        case _:
            assert_never(toolkit.kind)


def on_plain_machine(cell: Target, engine: str | None = None) -> Toolchain:
    """The toolchain of a cell on a machine that has no toolkit. It is never ``auto``.

    ``engine`` is the command line's, which overrides the matrix's.
    """
    if cell.options.toolchain != "auto":
        return cell.options.toolchain
    download = _download_for(cell)
    if download:
        return download
    return "system" if (engine or cell.run.engine) == "local" else "image"


def torch_libraries(cell: Target, *, for_cmake: bool = False) -> tuple[str, ...]:
    """The ROCm libraries that a cell needs for torch, whether or not its matrix names them.

    ``for_cmake`` adds those that ``find_package(Torch)`` insists on.
    """
    if not cell.torch or cell.toolkit.kind != "rocm":
        return ()
    names: tuple[str, ...] = _INCLUDED_BY_TORCH
    if cell.toolkit >= _FIRST_WITH_HIPBLASLT:
        names += ("hipblaslt",)
    if for_cmake:
        names += _FOR_TORCH_CMAKE
    return names


def has_runtime_wheels(toolkit: Toolkit) -> bool:
    """Whether the vendor publishes the toolkit's run-time libraries as wheels."""
    return toolkit.kind == "cuda" or (toolkit.kind == "rocm" and toolkit >= _FIRST_ROCM_WHEEL)


def errors(cell: Target) -> list[Lack]:
    """Why no machine can give a cell the toolchain that it names."""
    toolkit, options = cell.toolkit, cell.options
    found = []
    if options.toolchain == "pip" and toolkit.kind != "cpu":
        first = _FIRST_NVCC_WHEEL if toolkit.kind == "cuda" else _FIRST_ROCM_WHEEL
        if toolkit < first:
            found.append(
                Lack(f"the compiler comes as a wheel from {first.title} on", "remove `toolchain: pip`")
            )
        for name in libraries.unknown(options.libraries):
            found.append(Lack(f"`toolchain: pip` has no library {name}", _choices(toolkit)))
    if toolkit.kind == "rocm" and options.runtime == "pip" and amd_index.needs_libraries_wheel(cell):
        try:
            amd_index.libraries_project(toolkit, cell.archs)
        except InputError as error:
            found.append(Lack(error.cause, error.fix))
    if options.toolchain == "conda" and toolkit in ROCM_FROM_DEBIAN:
        found += _beyond_debian(cell, libraries.unknown(options.libraries))
    if options.toolchain == "image" and not options.image and toolkit in _ROCM_WITHOUT_RPMS:
        cause = f"AMD has no packages of {toolkit.title} to make an image from"
        found.append(Lack(cause, "remove `toolchain: image`, or name an image with `image:`"))
    if options.toolchain == "image" and (lack := too_old_for_vendor_image(cell)):
        found.append(lack)
    return found


def too_old_for_vendor_image(cell: Target) -> Lack | None:
    """Why the vendor's packages cannot go into the manylinux image that a cell asks for, if they cannot."""
    options = cell.options
    if options.image or cell.toolkit.kind == "cpu" or not options.manylinux:
        return None
    if numbers(options.manylinux) >= numbers(_FIRST_WITH_RPMS):
        return None
    return Lack(
        f"the image of {cell.toolkit.title} can be made only for manylinux {_FIRST_WITH_RPMS} or later",
        "raise `manylinux`, or name an image of your own with `image:`",
    )


def warnings(cell: Target) -> list[str]:
    """What a cell's toolchain may lack, depending on the machine or the image."""
    toolkit, options = cell.toolkit, cell.options
    toolchain = on_plain_machine(cell)
    found = []
    if toolchain == "conda" and toolkit.kind == "cuda" and toolkit < _FIRST_CUDA_ON_CONDA:
        found.append(f"conda-forge has no nvcc for {toolkit.title}; set image, or `toolchain: system`")
    if toolchain == "conda" and toolkit.kind == "rocm" and toolkit not in ROCM_FROM_DEBIAN:
        found.append(f"conda-forge may have no hipcc for {toolkit.title}; remove `toolchain: conda`")
    if toolchain == "system" and options.toolchain == "auto":
        found.append(
            f"with `engine: local`, only a machine that has {toolkit.title} can build this entry; "
            "with docker or podman, any can"
        )
    if toolchain == "image" and options.toolchain == "auto" and (lack := too_old_for_vendor_image(cell)):
        found.append(f"only a machine that has {toolkit.title} can build this entry: {'; '.join(lack)}")
    if (toolchain, cell.run.engine) in _MISMATCHED_ENGINES:
        found.append(f"`toolchain: {toolchain}` cannot run on `engine: {cell.run.engine}`; remove `engine`")

    unknown = libraries.unknown(options.libraries)
    names = [*libraries.select(toolkit.kind, options.libraries), *unknown]
    if not names or toolkit.kind == "cpu":
        return found
    if options.toolchain == "system":
        found.append(f"`toolchain: system` cannot install {', '.join(names)}; the machine must have them")
    elif toolchain == "image" and options.image:
        found.append(
            f"`libraries:` cannot install into an image; {options.image} must have {', '.join(names)}"
        )
    elif toolchain == "image" or (options.toolchain == "auto" and toolkit.kind == "rocm"):
        for name in unknown:
            found.append(f"`libraries:` cannot install {name} for {toolkit.title}; {_choices(toolkit)}")
    return found


def _download_for(cell: Target) -> Toolchain | None:
    """The toolchain that can download all that a cell needs, if there is one."""
    toolkit = cell.toolkit
    if toolkit.kind == "cuda" and toolkit < _FIRST_CUDA_ON_CONDA:
        return None
    if toolkit.kind != "rocm":
        return default(toolkit)
    if has_runtime_wheels(toolkit):
        return "pip"
    if toolkit in ROCM_FROM_DEBIAN and not _beyond_debian(cell):
        return "conda"
    return None


def _beyond_debian(cell: Target, unknown: Sequence[str] = ()) -> list[Lack]:
    """What a cell asks of a ROCm that is made from Debian's packages, and cannot have."""
    downloaded = f"the downloaded {cell.toolkit.title}"
    instead = "remove `toolchain: conda`"
    found = []
    if cell.options.runtime == "bundle":
        found.append(Lack(f"{downloaded} has only stubs of its libraries to bundle", instead))
    wanted = libraries.select("rocm", cell.options.libraries)
    missing = [name for name, library in wanted.items() if not library.debian]
    missing += unknown
    if missing:
        found.append(Lack(f"{downloaded} cannot have {', '.join(missing)}", instead))
    return found


def _choices(toolkit: Toolkit) -> str:
    return f"choose from {', '.join(libraries.of(toolkit.kind))}"
