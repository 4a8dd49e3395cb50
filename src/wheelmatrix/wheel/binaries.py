"""What one binary file holds: its GPU code, and what it asks of the loader."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from wheelmatrix.binary import dynamic, finder, limits, windows
from wheelmatrix.binary.span import Span
from wheelmatrix.vendors import archs, counterparts, drivers, gpu_rule, sonames
from wheelmatrix.vendors.code import GpuLibrary, Shape
from wheelmatrix.wheel import traits
from wheelmatrix.wheel.model import NativeFile, Traits


class Binary(NamedTuple):
    native: NativeFile | None
    """None for a static archive, or for GPU code alone."""
    library: GpuLibrary | None
    """None if it holds no GPU code."""
    arch_bytes: Counter[str]
    driver_imports: frozenset[str]
    """What it may import from NVIDIA's driver, if it links that."""
    driver_like_exports: frozenset[str]
    """The functions that it defines, and that are named like the driver's."""
    traits: Traits | None


def read(
    name: str, file: Span, budget: limits.Budget, *, symbols: bool = False, with_traits: bool = False
) -> Binary:
    """Read a file for which ``finder.is_binary`` holds."""
    shapes: Counter[Shape] = Counter()
    arch_bytes: Counter[str] = Counter()
    unread = set()
    lto_archs = set()
    is_unoptimised = False
    for found in finder.scan(file, budget):
        if isinstance(found, str):
            unread.add(found)
            # Nothing says which GPUs such code is for.
            lto_archs.add("")
            continue
        for entry in found.container.entries:
            if entry.image:
                arch_bytes[entry.arch] += found.container.stored_size(entry)
            elif entry.unread:
                unread.add(entry.unread)
                lto_archs.add(entry.lto_arch)
        shape = shape_of(found)
        if shape.images:
            shapes[shape] += 1
            if shape.kernels and any(entry.is_unoptimised for entry in found.container.entries):
                is_unoptimised = True
            limits.check(len(shapes), limits.SHAPES, "different shapes of container")

    if _may_have_counterparts(name, shapes):
        shapes = _shapes_with_counterparts(file, limits.Budget(budget.size))
    native = native_file(name, file, budget, symbols=symbols)
    shapes = _mark_embedded(name, shapes, is_loaded=native is not None)
    library = _library(name, shapes, unread, lto_archs) if shapes or unread else None
    of_gpu_code = Traits(path=name, gpu_bytes=arch_bytes.total(), is_unoptimised=is_unoptimised)
    all_traits = traits.with_host_code(of_gpu_code, file, budget) if with_traits else None
    return Binary(native, library, arch_bytes, *_driver_symbols(file, native, budget), all_traits)


def libraries(found: Sequence[Binary]) -> list[GpuLibrary]:
    """The files of a package that hold GPU code, or import a function that old drivers lack."""
    exports = {name for binary in found for name in binary.driver_like_exports}
    functions = {
        binary.native.path: drivers.newest_function(binary.driver_imports, exports)
        for binary in found
        if binary.native
    }
    by_path = {binary.library.path: binary.library for binary in found if binary.library}
    # A file that asks nothing is not listed, so it could not count as an alternative later.
    undemanding = {gpu_rule.role(path) for path, function in functions.items() if not function}
    for path, function in functions.items():
        if function and (path in by_path or gpu_rule.role(path) not in undemanding):
            library = by_path.get(path, GpuLibrary(path))
            by_path[path] = msgspec.structs.replace(library, driver_function=function)
    return [by_path[path] for path in sorted(by_path)]


def shape_of(found: finder.Found) -> Shape:
    """The shape of one container."""
    images, has_kernels = found.container.describe()
    return Shape(
        images, place=found.place, kernels=has_kernels, embedded=found.container.is_text or msgspec.UNSET
    )


def native_file(name: str, file: Span, budget: limits.Budget, *, symbols: bool = False) -> NativeFile | None:
    """What the loader reads of a file. None if it is not for a loader."""
    if windows.is_pe(file):
        return NativeFile(name, file.size, windows.read(file).platform)
    host = finder.host_elf(file)
    if host is None:
        return None

    linking = dynamic.linking(host)
    names = (linking.soname, *linking.needed, *linking.rpaths, *linking.versions)
    budget.spend(sum(map(len, names)), "bytes of dynamic names")
    return NativeFile(
        path=name,
        size=file.size,
        machine=host.machine_name,
        executable_stack=host.executable_stack,
        symbols=dynamic.symbols(host) if symbols else None,
        **linking._asdict(),
    )


def _driver_symbols(
    file: Span, native: NativeFile | None, budget: limits.Budget
) -> tuple[frozenset[str], frozenset[str]]:
    host = finder.host_elf(file)
    if host is None or native is None:
        return frozenset(), frozenset()
    found = dynamic.symbols_like(host, drivers.SYMBOL, budget)
    links_driver = any(map(drivers.LIBRARY.fullmatch, native.needed))
    imports = found.undefined if links_driver else frozenset()
    return frozenset(map(bytes.decode, imports)), frozenset(map(bytes.decode, found.defined))


def _may_have_counterparts(name: str, shapes: Iterable[Shape]) -> bool:
    """Whether to read the kernels' names. That takes a second pass, which few libraries gain from."""
    if sonames.is_vendors(name):
        return False
    arch_sets = {shape.archs for shape in shapes if shape.kernels}
    return any(one.isdisjoint(other) for one in arch_sets for other in arch_sets)


def _shapes_with_counterparts(file: Span, budget: limits.Budget) -> Counter[Shape]:
    containers = []
    for found in finder.scan(file, budget):
        if isinstance(found, str):
            continue
        images = found.container.cheapest_first()
        if images:
            names = found.container.kernel_names(images[0])
            containers.append((shape_of(found), [name.decode("latin-1") for name in names]))
    return Counter(counterparts.among_containers(containers))


def _mark_embedded(name: str, shapes: Counter[Shape], *, is_loaded: bool) -> Counter[Shape]:
    """A file's shapes, marked where they are the project's own kernels in its data.

    The vendors' libraries keep alternatives in their data, and pick among them. Linked statically, they bring
    linked kernels too, so beside those only PTX text is taken for the project's. An archive or a loose file
    is no library or program, and embeds nothing.
    """
    is_projects = is_loaded and not sonames.is_vendors(name)
    has_linked_kernels = any(shape.kernels and shape.place != "data" for shape in shapes)
    marked: Counter[Shape] = Counter()
    for shape, count in shapes.items():
        is_own = shape.place == "data" and is_projects and (shape.embedded or not has_linked_kernels)
        marked[msgspec.structs.replace(shape, embedded=is_own or msgspec.UNSET)] += count
    return marked


def _library(name: str, counts: Counter[Shape], unread: set[str], lto_archs: set[str]) -> GpuLibrary:
    shapes = tuple(msgspec.structs.replace(shape, count=count) for shape, count in counts.most_common())
    sass, ptx, amdgpu = archs.by_form(_listed_archs(shapes))
    lto_is_known = bool(lto_archs) and "" not in lto_archs
    return GpuLibrary(
        path=name,
        sass=sass,
        ptx=ptx,
        amdgpu=amdgpu,
        shapes=shapes,
        unread=tuple(sorted(unread)),
        lto_arch=archs.ordered(lto_archs)[0] if lto_is_known else msgspec.UNSET,
    )


def _listed_archs(shapes: tuple[Shape, ...]) -> tuple[str, ...]:
    """The archs of the linked and embedded containers with kernels; failing those, of the others."""
    embedded = [shape for shape in shapes if shape.embedded and shape.kernels]
    for place in ("linked", "relocatable", "data"):
        with_kernels = [shape for shape in shapes if shape.place == place and shape.kernels]
        if with_kernels:
            return archs.ordered(arch for shape in (*with_kernels, *embedded) for arch in shape.archs)
    return ()
