"""The part of the static level that holds a wheel's GPU code against what its cell asked for."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from wheelmatrix.binary import slicing
from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import archs, compat
from wheelmatrix.gpu.code import GpuLibrary, Shape
from wheelmatrix.matrix.cells import Cell


def faults(cell: Cell, own: Sequence[GpuLibrary], foreign: Sequence[GpuLibrary]) -> Iterator[str]:
    """What is wrong with the code that the build compiled, and with what it took from others."""
    holders = [library for library in own if _judged(library)]
    if cell.toolkit.kind == "cpu":
        for library in holders:
            yield (
                f"{library.path} holds GPU code ({_list(_held(library))}) in a CPU wheel; "
                "turn the project's GPU option off for this build, with `env` or `cmake`"
            )
        return
    if not holders and any(library.unread for library in own):
        return
    if not holders:
        yield (
            f"the wheel holds no GPU code, though {_list(cell.archs)} was requested; the project may build "
            "for the CPU when it sees no GPU, so set its FORCE_CUDA or like switch under `env`"
        )
        return
    yield from _missing(cell, holders)
    if cell.settings.arch_flags != "keep":
        yield from _unrequested(cell, holders)
    for library in foreign:
        yield from _unserved(cell, library)


def require_readable(cell: Cell, own: Sequence[GpuLibrary]) -> None:
    """Raise ``UnavailableError`` if a library holds only code whose archs we cannot judge."""
    for library in own:
        if cell.archs and library.unread and not _judged(library):
            raise UnavailableError(
                f"the archs of {library.path} cannot be read ({', '.join(library.unread)} code)"
            )


def _missing(cell: Cell, holders: Sequence[GpuLibrary]) -> Iterator[str]:
    held = {arch for library in holders for arch in _held(library)}
    if absent := set(cell.archs) - held:
        yield (
            f"the wheel lacks {_list(absent)}: it holds {_list(held)}; the project picks its own archs, "
            "so set `arch-flags: replace`, or request only what it builds"
        )
    if cell.settings.arch_coverage == "some":
        return
    for library in holders:
        linked = _placed(library, "linked")
        fallback = _relocatable_ptx(library)
        gaps = [(shape, set(cell.archs) - absent - _archs(shape) - fallback) for shape in linked]
        if lacking := [(shape, gap) for shape, gap in gaps if gap]:
            yield (
                f"{library.path} lacks {_list(arch for _, gap in lacking for arch in gap)} in "
                f"{sum(shape.count for shape, _ in lacking)} of its {sum(shape.count for shape in linked)} "
                "kernel-holding containers; set `arch-flags: replace`, or `arch-coverage: some` if the "
                "project builds some kernels for some archs only"
            )


def _unrequested(cell: Cell, holders: Sequence[GpuLibrary]) -> Iterator[str]:
    for library in holders:
        if extra := [arch for shape in _placed(library, "linked") for arch in _surplus(shape, cell.archs)]:
            yield (
                f"{library.path} holds {_list(extra)}, which was not requested; add that to the archs, "
                "or set `arch-flags: keep` to allow the project's own"
            )


def _surplus(shape: Shape, requested: Collection[str]) -> set[str]:
    """The images that a container does not need. One with nothing that was requested cannot be emptied."""
    held = _archs(shape)
    if held.isdisjoint(requested):
        return set()
    return held - slicing.kept_archs(frozenset(held), frozenset(requested))


def _unserved(cell: Cell, library: GpuLibrary) -> Iterator[str]:
    held = _held(library)
    same_vendor = any(arch.startswith("gfx") == (cell.toolkit.kind == "rocm") for arch in held)
    if same_vendor and (gpus := [gpu for gpu in _gpus(cell.archs) if compat.serves(held, gpu) == "no"]):
        yield (
            f"{library.path}, which the build did not compile, cannot run on {_list(gpus)}: it holds "
            f"{_list(held)}; use a build of it that can, or drop that arch"
        )


def _judged(library: GpuLibrary) -> list[Shape]:
    """The linked containers with kernels; failing those, whichever others have kernels."""
    return _placed(library, "linked") or [shape for shape in library.shapes if shape.kernels]


def _placed(library: GpuLibrary, place: str) -> list[Shape]:
    return [shape for shape in library.shapes if shape.kernels and shape.place == place]


def _held(library: GpuLibrary) -> set[str]:
    shapes = (*_judged(library), *_placed(library, "data"))
    return _relocatable_ptx(library).union(*map(_archs, shapes))


def _relocatable_ptx(library: GpuLibrary) -> set[str]:
    """A device link drops PTX, but the driver finds it in the link's inputs, if they all have it."""
    inputs = [_archs(shape) for shape in _placed(library, "relocatable")]
    return {arch for arch in set.intersection(*inputs) if arch.startswith("compute_")} if inputs else set()


def _archs(shape: Shape) -> set[str]:
    return {image.arch for image in shape.images}


def _gpus(requested: Iterable[str]) -> set[str]:
    """The GPUs that these archs name."""
    found: set[str] = set()
    for name in requested:
        arch = archs.parse(name)
        if isinstance(arch, archs.NvidiaArch):
            found.add(f"sm_{arch.number}")
        else:
            found.update(compat.reach(name) if arch.processor.endswith("generic") else [name])
    return found


def _list(names: Iterable[str]) -> str:
    return ", ".join(archs.ordered(names))
