"""What each kind of toolchain can provide, as far as that is known without asking a machine or an index."""

from wheelmatrix.config.settings import Toolchain
from wheelmatrix.machine_facts import numbers
from wheelmatrix.planning.model import Target
from wheelmatrix.vendors import libraries
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.vendors.vendor import Obstacle

_FIRST_WITH_RPMS = "2_28"
_MISMATCHED_ENGINES = (("image", "local"), ("system", "docker"), ("system", "podman"))


def on_plain_machine(cell: Target, engine: str | None = None) -> Toolchain:
    """The toolchain of a cell on a machine that has no toolkit. It is never ``auto``.

    ``engine`` is the command line's, which overrides the matrix's.
    """
    if cell.options.toolchain != "auto":
        return cell.options.toolchain
    download = cell.vendor.download_for(cell.toolkit_use)
    if download:
        return download
    return "system" if (engine or cell.run.engine) == "local" else "image"


def torch_libraries(cell: Target, *, for_cmake: bool = False) -> tuple[str, ...]:
    """The libraries that a cell needs for torch, whether or not its matrix names them.

    ``for_cmake`` adds those that ``find_package(Torch)`` insists on.
    """
    return cell.vendor.libraries_for_torch(cell.toolkit, for_cmake=for_cmake) if cell.torch else ()


def image_libraries(cell: Target) -> tuple[str, ...]:
    """The libraries of a cell's image. An image serves any project, so it has what CMake needs for torch."""
    return (*cell.options.libraries, *torch_libraries(cell, for_cmake=True))


def errors(cell: Target) -> list[Obstacle]:
    """Why no machine can give a cell the toolchain that it names."""
    toolkit, options = cell.toolkit, cell.options
    found = []
    if options.toolchain == "pip" and toolkit.is_for_gpu:
        first = cell.vendor.first_compiler_wheel
        if first and toolkit < first:
            found.append(
                Obstacle(f"the compiler comes as a wheel from {first.title} on", "remove `toolchain: pip`")
            )
        for name in libraries.unknown(options.libraries):
            found.append(Obstacle(f"`toolchain: pip` has no library {name}", _choices(toolkit)))
    found += cell.vendor.obstacles(cell.toolkit_use)
    if options.toolchain == "image" and (lack := too_old_for_vendor_image(cell)):
        found.append(lack)
    return found


def too_old_for_vendor_image(cell: Target) -> Obstacle | None:
    """Why the vendor's packages cannot go into the manylinux image that a cell asks for, if they cannot."""
    options = cell.options
    if options.image or not cell.toolkit.is_for_gpu or not options.policy:
        return None
    if numbers(options.policy) >= numbers(_FIRST_WITH_RPMS):
        return None
    return Obstacle(
        f"the image of {cell.toolkit.title} can be made only for manylinux {_FIRST_WITH_RPMS} or later",
        "raise `manylinux`, or name an image of your own with `image:`",
    )


def warnings(cell: Target) -> list[str]:
    """What a cell's toolchain may lack, depending on the machine or the image."""
    toolkit, options = cell.toolkit, cell.options
    toolchain = on_plain_machine(cell)
    found = []
    if toolchain == "conda" and (warning := cell.vendor.conda_warning(toolkit)):
        found.append(warning)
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
    if not names or not toolkit.is_for_gpu:
        return found
    if options.toolchain == "system":
        found.append(f"`toolchain: system` cannot install {', '.join(names)}; the machine must have them")
    elif toolchain == "image" and options.image:
        found.append(
            f"`libraries:` cannot install into an image; {options.image} must have {', '.join(names)}"
        )
    elif toolchain == "image" or options.toolchain == cell.vendor.default_toolchain(toolkit) == "auto":
        for name in unknown:
            found.append(f"`libraries:` cannot install {name} for {toolkit.title}; {_choices(toolkit)}")
    return found


def _choices(toolkit: Toolkit) -> str:
    return f"choose from {', '.join(libraries.of(toolkit.kind))}"
