"""The static level's checks of a wheel's GPU code against the archs that its cell asked for."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from wheelmatrix.binary import slicing
from wheelmatrix.planning.model import WheelSpec
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors import archs, gpu_rule
from wheelmatrix.vendors.code import GpuLibrary, Shape
from wheelmatrix.vendors.toolkit import vendor_of


def faults(spec: WheelSpec, compiled: Sequence[GpuLibrary], copied: Sequence[GpuLibrary]) -> Iterator[str]:
    """What is wrong with the code that the build compiled, and with what it took from others."""
    if not spec.toolkit.is_for_gpu:
        yield from faults_of_cpu_wheel([*compiled, *copied])
        return

    with_kernels = [library for library in compiled if _deciding_shapes(library)]
    if spec.expect.kernels == "runtime":
        # Such a package may load whatever it embeds, or compile something else in its place.
        with_kernels = [library for library in with_kernels if _deciding_shapes(library)[0].place != "data"]
        if not (with_kernels and spec.archs):
            return
    if not with_kernels:
        # Code that cannot be read is not a fault; `require_readable` reports it.
        if not any(library.unread for library in compiled):
            yield (
                f"the wheel holds no GPU code, though {_join(spec.archs)} was requested; the project may "
                "build for the CPU when it sees no GPU, so set its FORCE_CUDA or like switch under `env`. "
                "If it uses NVRTC, or ships files of PTX, set `kernels: runtime`"
            )
        return

    yield from _missing_archs(spec, with_kernels)
    if spec.options.arch_flags != "keep":
        yield from _unrequested_archs(spec, with_kernels)
    for library in copied:
        yield from _unserved_gpus(spec, library)


def faults_of_bindings(spec: WheelSpec, borrowed: Sequence[GpuLibrary]) -> Iterator[str]:
    """A wheel with no GPU code of its own runs only where the libraries of the packages that it links do."""
    held = {arch for library in borrowed for arch in _held_archs(library)}
    unserved = [gpu for gpu in _gpus_named_by(spec.archs) if gpu_rule.serves(held, gpu) == "no"]
    if unserved:
        yield (
            f"it has no GPU code, and that of the package that it links cannot run on {_join(unserved)}: "
            f"that holds {_join(held)}; give both packages the same archs"
        )


def faults_of_cpu_wheel(libraries: Iterable[GpuLibrary]) -> Iterator[str]:
    """A CPU wheel holds no GPU code, whoever compiled it."""
    for library in libraries:
        if _deciding_shapes(library) or library.unread:
            found = _join(_held_archs(library)) or ", ".join(library.unread)
            yield (
                f"{library.path} holds GPU code ({found}) in a CPU wheel; turn the project's GPU option "
                "off for this build, with `env` or `cmake`, and keep prebuilt GPU libraries out of it"
            )


def require_readable(spec: WheelSpec, compiled: Sequence[GpuLibrary]) -> None:
    """Raise ``UnavailableError`` if a library holds only code whose archs we cannot judge."""
    for library in compiled:
        if spec.archs and library.unread and not _deciding_shapes(library):
            raise UnavailableError(
                f"the archs of {library.path} cannot be read ({', '.join(library.unread)} code)"
            )


def _missing_archs(spec: WheelSpec, libraries: Sequence[GpuLibrary]) -> Iterator[str]:
    held = {arch for library in libraries for arch in _held_archs(library)}
    nowhere = _unmet(spec.archs, held)
    if nowhere:
        shapes = [shape for library in libraries for shape in _deciding_shapes(library)]
        advice = _advice(spec, nowhere, held, _may_replace_flags(spec, shapes))
        yield f"the wheel lacks {_join(nowhere)}: it holds {_join(held)}; {advice}"
    if spec.expect.arch_coverage == "every":
        wanted = set(spec.archs) - nowhere
        for library in libraries:
            yield from _gaps(spec, library, wanted)
            yield from _gaps_in_embedded_code(library, wanted)


def _unmet(requested: Iterable[str], held: Collection[str]) -> set[str]:
    """The requested archs that no image meets."""
    return {arch for arch in requested if not any(_meets(image, arch) for image in held)}


def _meets(image: str, requested: str) -> bool:
    """Whether an image is the requested arch, or its ``a`` or ``f`` form that runs on all the same GPUs."""
    if image == requested:
        return True
    if image not in (f"{requested}a", f"{requested}f") or archs.is_ptx(requested):
        return False
    gpus = set(gpu_rule.reach(requested))
    return bool(gpus) and gpus <= set(gpu_rule.reach(image))


def _advice(spec: WheelSpec, lacked: set[str], held: set[str], may_replace_flags: bool) -> str:
    """What to do about archs that the project did not build."""
    substitutes = {}
    for arch in archs.ordered(lacked):
        others = [image for image in held if _chip_of(image) == _chip_of(arch) and image not in spec.archs]
        if others:
            substitutes[arch] = others
    if len(substitutes) == len(lacked):
        swaps = ", and ".join(_describe_substitute(arch, others) for arch, others in substitutes.items())
        if may_replace_flags:
            return f"set `arch-flags: replace`, or request {swaps}"
        return f"request {swaps}"
    if may_replace_flags:
        return "the project picks its own archs, so set `arch-flags: replace`, or request only what it builds"
    return "the project picks its own archs, so request only what it builds, or change its flags"


def _describe_substitute(arch: str, others: Sequence[str]) -> str:
    """Word a substitute, as in ``sm_100a in place of sm_100 (which leaves out sm_103)``."""
    served = {gpu for image in others for gpu in gpu_rule.reach(image)}
    left_out = set(gpu_rule.reach(arch)) - served
    remark = ""
    if left_out:
        remark = (
            " (which leaves out later GPUs)"
            if archs.is_ptx(arch)
            else f" (which leaves out {_join(left_out)})"
        )
    return f"{_join(others)} in place of {arch}{remark}"


def _chip_of(arch: str) -> str:
    """``90`` for ``sm_90``, ``sm_90a`` and ``compute_90``; ``gfx90a`` for ``gfx90a:xnack+``."""
    parsed = archs.parse(arch)
    return str(parsed.number) if isinstance(parsed, archs.NvidiaArch) else parsed.processor


def _may_replace_flags(spec: WheelSpec, shapes: Iterable[Shape]) -> bool:
    """Whether ``arch-flags: replace`` is left to try for these containers."""
    return spec.options.arch_flags != "replace" and not all(map(_keeps_its_archs, shapes))


def _keeps_its_archs(shape: Shape) -> bool:
    """Whether the shim leaves a compile's archs alone, as for ``a`` or ``f`` archs and for PTX text."""
    if shape.embedded and all(map(archs.is_ptx, shape.archs)):
        return True
    return all(archs.is_specific(arch) for arch in shape.archs)


def _gaps_in_embedded_code(library: GpuLibrary, wanted: set[str]) -> Iterator[str]:
    """The fault, if code that a library loads by itself leaves kernels missing on a wanted GPU."""
    library = replace(library, shapes=tuple(shape for shape in library.shapes if shape.embedded))
    unserved = set()
    held: set[str] = set()
    for gpu in _gpus_named_by(wanted):
        for outcome in gpu_rule.library_result(library, gpu, driver=""):
            if outcome.lacks_code:
                unserved.add(gpu)
                held |= outcome.held
    if unserved:
        yield (
            f"{library.path} embeds kernels that cannot run on {_join(unserved)}, as they are only for "
            f"{_join(held)}; have the project build them for that arch, or set `arch-coverage: some`"
        )


def _gaps(spec: WheelSpec, library: GpuLibrary, wanted: set[str]) -> Iterator[str]:
    """The fault, if some of a library's containers lack a wanted arch."""
    wanted = wanted - _relocatable_ptx(library)
    shapes = _shapes_in(library, "linked")
    lacked: set[str] = set()
    incomplete = []
    for shape in shapes:
        if gap := _unmet(wanted, shape.archs):
            lacked |= gap
            incomplete.append(shape)
    if lacked:
        count = sum(shape.count for shape in incomplete)
        total = sum(shape.count for shape in shapes)
        replacing = "`arch-flags: replace`, or " if _may_replace_flags(spec, incomplete) else ""
        yield (
            f"{library.path} lacks {_join(lacked)} in {count} of its {total} kernel-holding "
            f"containers; set {replacing}`arch-coverage: some` if the project builds some kernels for some "
            "archs only"
        )


def _unrequested_archs(spec: WheelSpec, libraries: Sequence[GpuLibrary]) -> Iterator[str]:
    for library in libraries:
        surplus: set[str] = set()
        for shape in _shapes_in(library, "linked"):
            surplus |= _surplus(shape, spec.archs)
        if surplus:
            yield (
                f"{library.path} holds {_join(surplus)}, which was not requested; add that to the archs, "
                "or set `arch-flags: keep` to allow the project's own"
            )


def _surplus(shape: Shape, requested: Collection[str]) -> set[str]:
    """The images that a container does not need. One with nothing that was requested cannot be emptied."""
    held = shape.archs
    if _unmet(requested, held) == set(requested):
        return set()
    return set(held - slicing.kept_archs(held, frozenset(requested)))


def _unserved_gpus(spec: WheelSpec, library: GpuLibrary) -> Iterator[str]:
    """A library that was copied in may hold any archs, as long as it runs wherever the wheel should."""
    held = _held_archs(library)
    if not any(vendor_of(arch) is spec.vendor for arch in held):
        return
    unserved = [gpu for gpu in _gpus_named_by(spec.archs) if gpu_rule.serves(held, gpu) == "no"]
    if unserved:
        yield (
            f"{library.path}, which the build did not compile, cannot run on {_join(unserved)}: it holds "
            f"{_join(held)}; use a build of it that can, or drop that arch"
        )


def _deciding_shapes(library: GpuLibrary) -> list[Shape]:
    """The linked containers with kernels; failing those, whichever others have kernels."""
    return _shapes_in(library, "linked") or [shape for shape in library.shapes if shape.kernels]


def _shapes_in(library: GpuLibrary, place: str) -> list[Shape]:
    return [shape for shape in library.shapes if shape.kernels and shape.place == place]


def _held_archs(library: GpuLibrary) -> set[str]:
    held = _relocatable_ptx(library)
    for shape in (*_deciding_shapes(library), *_shapes_in(library, "data")):
        held |= shape.archs
    return held


def _relocatable_ptx(library: GpuLibrary) -> set[str]:
    """A device link drops PTX, but the driver finds it in the link's inputs, if they all have it."""
    inputs = [set(shape.archs) for shape in _shapes_in(library, "relocatable")]
    if not inputs:
        return set()
    return {arch for arch in set.intersection(*inputs) if arch.startswith("compute_")}


def _gpus_named_by(requested: Iterable[str]) -> set[str]:
    """``sm_90`` for ``compute_90a``, and each member of a generic AMD target."""
    gpus: set[str] = set()
    for name in requested:
        arch = archs.parse(name)
        if isinstance(arch, archs.NvidiaArch):
            gpus.add(f"sm_{arch.number}")
        elif arch.processor.endswith("generic"):
            gpus.update(gpu_rule.reach(name))
        else:
            gpus.add(name)
    return gpus


def _join(names: Iterable[str]) -> str:
    return ", ".join(archs.ordered(names))
