"""The part of the static level that holds a wheel's GPU code against what its cell asked for."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from wheelmatrix.binary import slicing
from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import archs, compat
from wheelmatrix.gpu.code import GpuLibrary, Shape
from wheelmatrix.matrix.cells import Cell
from wheelmatrix.verify import gpu_driver


def faults(cell: Cell, compiled: Sequence[GpuLibrary], copied: Sequence[GpuLibrary]) -> Iterator[str]:
    """What is wrong with the code that the build compiled, and with what it took from others."""
    if cell.toolkit.kind == "cpu":
        yield from faults_of_cpu_wheel([*compiled, *copied])
        return

    with_kernels = [library for library in compiled if _deciding_shapes(library)]
    if cell.settings.kernels == "runtime" and not (with_kernels and cell.archs):
        return
    if not with_kernels:
        # Code that cannot be read is not a fault; `require_readable` reports it.
        if not any(library.unread for library in compiled):
            yield (
                f"the wheel holds no GPU code, though {_listed(cell.archs)} was requested; the project may "
                "build for the CPU when it sees no GPU, so set its FORCE_CUDA or like switch under `env`. "
                "If it uses NVRTC, or embeds PTX or a fatbin as plain data, set `kernels: runtime`"
            )
        return

    yield from _missing_archs(cell, with_kernels)
    if cell.settings.arch_flags != "keep":
        yield from _unrequested_archs(cell, with_kernels)
    for library in copied:
        yield from _unserved_gpus(cell, library)


def faults_of_cpu_wheel(libraries: Iterable[GpuLibrary]) -> Iterator[str]:
    """A CPU wheel holds no GPU code, whoever compiled it."""
    for library in libraries:
        if _deciding_shapes(library) or library.unread:
            found = _listed(_held_archs(library)) or ", ".join(library.unread)
            yield (
                f"{library.path} holds GPU code ({found}) in a CPU wheel; turn the project's GPU option "
                "off for this build, with `env` or `cmake`, and keep prebuilt GPU libraries out of it"
            )


def require_readable(cell: Cell, compiled: Sequence[GpuLibrary]) -> None:
    """Raise ``UnavailableError`` if a library holds only code whose archs we cannot judge."""
    for library in compiled:
        if cell.archs and library.unread and not _deciding_shapes(library):
            raise UnavailableError(
                f"the archs of {library.path} cannot be read ({', '.join(library.unread)} code)"
            )


def _missing_archs(cell: Cell, libraries: Sequence[GpuLibrary]) -> Iterator[str]:
    held = {arch for library in libraries for arch in _held_archs(library)}
    nowhere = set(cell.archs) - held
    if nowhere:
        yield (
            f"the wheel lacks {_listed(nowhere)}: it holds {_listed(held)}; the project picks its own archs, "
            "so set `arch-flags: replace`, or request only what it builds"
        )
    if cell.settings.arch_coverage == "every":
        for library in libraries:
            yield from _gaps(library, wanted=set(cell.archs) - nowhere)


def _gaps(library: GpuLibrary, wanted: set[str]) -> Iterator[str]:
    """The fault, if some of a library's containers lack a wanted arch."""
    wanted = wanted - _relocatable_ptx(library)
    shapes = _shapes_in(library, "linked")
    lacked: set[str] = set()
    incomplete = 0
    for shape in shapes:
        if gap := wanted - _archs_of(shape):
            lacked |= gap
            incomplete += shape.count
    if lacked:
        total = sum(shape.count for shape in shapes)
        yield (
            f"{library.path} lacks {_listed(lacked)} in {incomplete} of its {total} kernel-holding "
            "containers; set `arch-flags: replace`, or `arch-coverage: some` if the project builds some "
            "kernels for some archs only"
        )


def _unrequested_archs(cell: Cell, libraries: Sequence[GpuLibrary]) -> Iterator[str]:
    for library in libraries:
        surplus: set[str] = set()
        for shape in _shapes_in(library, "linked"):
            surplus |= _surplus(shape, cell.archs)
        if surplus:
            yield (
                f"{library.path} holds {_listed(surplus)}, which was not requested; add that to the archs, "
                "or set `arch-flags: keep` to allow the project's own"
            )


def _surplus(shape: Shape, requested: Collection[str]) -> set[str]:
    """The images that a container does not need. One with nothing that was requested cannot be emptied."""
    held = _archs_of(shape)
    if held.isdisjoint(requested):
        return set()
    return held - slicing.kept_archs(frozenset(held), frozenset(requested))


def _unserved_gpus(cell: Cell, library: GpuLibrary) -> Iterator[str]:
    """A library that was copied in may hold any archs, as long as it runs wherever the wheel should."""
    held = _held_archs(library)
    if not any(gpu_driver.vendor_of(arch) == cell.toolkit.kind for arch in held):
        return
    unserved = [gpu for gpu in _gpus_named_by(cell.archs) if compat.serves(held, gpu) == "no"]
    if unserved:
        yield (
            f"{library.path}, which the build did not compile, cannot run on {_listed(unserved)}: it holds "
            f"{_listed(held)}; use a build of it that can, or drop that arch"
        )


def _deciding_shapes(library: GpuLibrary) -> list[Shape]:
    """The linked containers with kernels; failing those, whichever others have kernels."""
    return _shapes_in(library, "linked") or [shape for shape in library.shapes if shape.kernels]


def _shapes_in(library: GpuLibrary, place: str) -> list[Shape]:
    return [shape for shape in library.shapes if shape.kernels and shape.place == place]


def _held_archs(library: GpuLibrary) -> set[str]:
    held = _relocatable_ptx(library)
    for shape in (*_deciding_shapes(library), *_shapes_in(library, "data")):
        held |= _archs_of(shape)
    return held


def _relocatable_ptx(library: GpuLibrary) -> set[str]:
    """A device link drops PTX, but the driver finds it in the link's inputs, if they all have it."""
    inputs = [_archs_of(shape) for shape in _shapes_in(library, "relocatable")]
    if not inputs:
        return set()
    return {arch for arch in set.intersection(*inputs) if arch.startswith("compute_")}


def _archs_of(shape: Shape) -> set[str]:
    return {image.arch for image in shape.images}


def _gpus_named_by(requested: Iterable[str]) -> set[str]:
    """``sm_90`` for ``compute_90a``, and each member of a generic AMD target."""
    gpus: set[str] = set()
    for name in requested:
        arch = archs.parse(name)
        if isinstance(arch, archs.NvidiaArch):
            gpus.add(f"sm_{arch.number}")
        elif arch.processor.endswith("generic"):
            gpus.update(compat.reach(name))
        else:
            gpus.add(name)
    return gpus


def _listed(names: Iterable[str]) -> str:
    return ", ".join(archs.ordered(names))
