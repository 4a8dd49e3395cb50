"""Telling kernels that a package picks by GPU from kernels that are missing.

A container with no code for a GPU usually means a failed launch. It does not where the package holds the same
kernels for that GPU elsewhere, and picks among them as it runs. The bytes do not state that, so this module
looks for the signs of it. Without a sign, kernels count as missing.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from wheelmatrix.vendors import archs, loader, sonames
from wheelmatrix.vendors.code import GpuLibrary, Place, Shape, held_archs

_ARCH_IN_NAME = re.compile(
    r"(?<![a-z])(?:sm|cc|compute)[_-]?(?:1\d\d|[3-9]\d)(?:[af](?![a-z]))?(?!\d)"
    r"|gfx[_-]?\d{1,3}[\da-fx](?:[_:-]+(?:xnack|sramecc)[+-]?)*"
    r"|(?<![a-z])(?:kepler|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell|[cr]dna\d?)(?![a-z])"
    r"|(?<![a-z\d])(?:[vahb][123]00|mi\d{3}[ax]?)(?![a-z\d])"
)
_CAMEL_CASE_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])")
# In a mangled name: a number as a template argument, a back reference, or the length of an identifier.
_MANGLED_TOKEN = re.compile(r"L[a-z](?P<literal>\d+)E|[ST][\dA-Z]*_|(?P<length>\d{1,4})")
_LOOSE_SUFFIXES = (".cubin", ".fatbin", ".hsaco", ".co")
# A folder has a set of files of its own for an arch, if that many have no twin for another arch...
_FEWEST_IN_A_SET = 8
# ...and they are at least this share of the largest such set.
_SMALLEST_SHARE = 0.25


def without_arch(name: str, own_archs: Iterable[str] = ()) -> str:
    """A name with ``*`` for any arch in it: ``gemm_sm80`` and ``gemm_hopper`` are both ``gemm_*``.

    A bare number is taken for an arch only if it is one of ``own_archs``, which the named code is for.
    """
    words = _CAMEL_CASE_HUMP.sub("_", name).lower()
    plain = _ARCH_IN_NAME.sub("*", words)
    numbers = _arch_numbers(own_archs)
    if numbers:
        plain = re.sub(rf"(?<!\d)(?:{'|'.join(numbers)})(?:[af](?![a-z]))?(?!\d)", "*", plain)
    return plain


def among_containers(containers: Sequence[tuple[Shape, Sequence[str]]]) -> list[Shape]:
    """The shapes of one library's containers, given with their kernels' names, now with stand-ins.

    A container has stand-ins if a container for other GPUs holds each of its kernels, under a name that
    differs only in the arch. A container that also serves the first one's GPUs does not count: two files
    with a static kernel of one name, of which one lacks an arch, are a faulty build.
    """
    keys_of_container = []
    holders: dict[str, set[frozenset[str]]] = defaultdict(set)
    for shape, kernels in containers:
        held = shape.archs
        keys = {_kernel_key(kernel, held, shape.place) for kernel in kernels}
        keys_of_container.append(keys)
        for key in keys - {""}:
            holders[key].add(held)

    shapes = []
    for (shape, _), keys in zip(containers, keys_of_container, strict=True):
        held = shape.archs
        # Many kernels have the same holders, so each set of holders is looked at once.
        distinct_holders = {frozenset(holders.get(key, ())) for key in keys}
        per_kernel = [_archs_for_other_gpus(held, each) for each in distinct_holders]
        shapes.append(_with_stand_ins(shape, set.intersection(*per_kernel) if per_kernel else ()))
    return shapes


def among_files(libraries: Sequence[GpuLibrary]) -> list[GpuLibrary]:
    """The libraries of one package, with stand-ins for its loose files of GPU code.

    Those are the archs of a file's twins, whose paths differ only in the arch, and the archs for which its
    folder has a whole set of other files.
    """
    held = {library.path: frozenset(held_archs([library])) for library in libraries if _is_loose(library)}
    keys = {path: without_arch(path, file_archs) for path, file_archs in held.items()}
    holders: dict[str, set[frozenset[str]]] = defaultdict(set)
    for path, key in keys.items():
        holders[key].add(held[path])
    twins = {path: _archs_for_other_gpus(held[path], holders[key]) for path, key in keys.items()}

    files_without_twin: dict[str, Counter[str]] = defaultdict(Counter)
    for path, key in keys.items():
        if not twins[path]:
            files_without_twin[_folder_of(key)].update(held[path])

    result = []
    for library in libraries:
        if library.path in keys:
            whole_sets = _archs_with_a_set(files_without_twin[_folder_of(keys[library.path])])
            stand_ins = (twins[library.path] | whole_sets) - held[library.path]
            shapes = tuple(_with_stand_ins(shape, stand_ins) for shape in library.shapes)
            result.append(replace(library, shapes=shapes))
        else:
            result.append(library)
    return result


def general_archs(library: GpuLibrary) -> frozenset[str]:
    """For one of NVIDIA's or AMD's own libraries, the archs of its general kernels; else none.

    Such a library works in full on every GPU that these serve. Its other containers hold kernels that are
    tuned for some GPUs, and it launches them only there.
    """
    if not sonames.is_vendors(library.path):
        return frozenset()
    arch_sets = [shape.archs for shape in library.shapes if shape.kernels and shape.place == "linked"]
    widest = max(arch_sets, key=_width, default=frozenset())
    # In a library that was sliced down to one arch, the general kernels can no longer be told.
    machine_code = [arch for arch in widest if not archs.is_ptx(arch)]
    return widest if len(machine_code) > 1 else frozenset()


def _width(images: frozenset[str]) -> tuple[int, int, tuple[str, ...]]:
    return len(loader.native_reach(images)), len(images), archs.ordered(images)


def _kernel_key(kernel: str, own_archs: frozenset[str], place: Place) -> str:
    """What a kernel's name has in common with its counterparts' names; empty if it can have none."""
    if not kernel.startswith("_Z"):
        # A library cannot link two C functions of one name, so there the names must differ in the arch.
        key = without_arch(kernel, own_archs)
        return key if "*" in key or place == "data" else ""

    # The mangled name gives the length of each identifier, which differs between sm90 and sm100.
    own_numbers = _arch_numbers(own_archs)
    parts = []
    position = 0
    while token := _MANGLED_TOKEN.search(kernel, position):
        parts.append(kernel[position : token.start()])
        position = token.end()
        if token["length"]:
            identifier = kernel[position : position + int(token["length"])]
            position += len(identifier)
            # An unnamed namespace is given a name of its own in each file.
            if not identifier.startswith(("_GLOBAL__N", "_INTERNAL_")):
                parts.append(without_arch(identifier, own_archs))
        elif token["literal"] in own_numbers:
            parts.append("*")
        else:
            parts.append(token[0])
    return " ".join([*parts, kernel[position:]])


def _arch_numbers(names: Iterable[str]) -> list[str]:
    """The ways to write these NVIDIA archs as a bare number: 80, and 800 as in ``__CUDA_ARCH__``."""
    numbers = set()
    for arch in map(archs.parse, names):
        if isinstance(arch, archs.NvidiaArch):
            numbers |= {f"{arch.number}", f"{arch.number}0"}
    return sorted(numbers)


def _archs_for_other_gpus(own: frozenset[str], arch_sets: Iterable[frozenset[str]]) -> set[str]:
    """The archs of those containers that share none with this one."""
    return {arch for others in arch_sets if others.isdisjoint(own) for arch in others}


def _folder_of(key: str) -> str:
    """A file's folder. All that lies below a folder for one arch, such as ``gfx942/``, counts as in that."""
    above, arch, _ = posixpath.dirname(key).partition("*")
    return above + arch


def _archs_with_a_set(files_without_twin: Counter[str]) -> set[str]:
    fewest = max(_FEWEST_IN_A_SET, _SMALLEST_SHARE * max(files_without_twin.values(), default=0))
    return {arch for arch, count in files_without_twin.items() if count >= fewest}


def _is_loose(library: GpuLibrary) -> bool:
    """Whether a file is GPU code alone, which the package has to pick and load by itself."""
    if library.path.endswith(_LOOSE_SUFFIXES):
        return True
    is_one_image = [(shape.count, len(shape.images)) for shape in library.shapes] == [(1, 1)]
    return is_one_image and library.shapes[0].place == "data"


def _with_stand_ins(shape: Shape, stand_ins: Iterable[str]) -> Shape:
    ordered = archs.ordered(stand_ins)
    return replace(shape, stand_ins=ordered) if ordered else shape
