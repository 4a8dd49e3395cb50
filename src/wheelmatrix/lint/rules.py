"""The warnings that the bytes of a wheel or a library give. ``build`` and ``inspect`` share them.

A rule speaks only where it is sure, and where a maintainer can act: not of how others built a library.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from wheelmatrix.lint import layout, licensing
from wheelmatrix.release.model import ContentWarning
from wheelmatrix.util import text
from wheelmatrix.vendors import sonames
from wheelmatrix.wheel import linkage, sbom
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.model import Inventory, Traits

_MIB = 1 << 20
_LEAST_SHARE_OF_COPIES = 0.1
_FREE_THREADED_TAG = re.compile(r"-cp3\d+t-")
# The libraries that are each runtime, and so may export it.
_LIBRARIES_OF_RUNTIME = {
    "CUDA": ("cudart",),
    "HIP": ("amdhip64",),
    "C++": ("stdc++", "c++", "c++abi"),
    "OpenMP": sonames.OPENMP,
}
# A process should have each of these once. Two C++ runtimes get along.
_SINGLE_RUNTIMES = ("CUDA", "HIP", "OpenMP")


def check_wheel(wheel: Archive, inventory: Inventory) -> list[ContentWarning]:
    """The warnings for a wheel, whose inventory was read with its traits."""
    components = sbom.components_in(wheel)
    of_others = {library for component in components for library in component.libraries}
    unpacked = sum(member.file_size for member in wheel.members.values())
    return [
        *licensing.check(wheel, inventory, components),
        *layout.check(wheel.members, inventory),
        *check_binaries(inventory, unpacked, of_others),
    ]


def check_binaries(
    inventory: Inventory, unpacked: int, of_others: Collection[str] = ()
) -> list[ContentWarning]:
    """The warnings that a lone library can have too. ``of_others`` names the bundled libraries."""
    own = [each for each in inventory.traits if sonames.original_name(each.path) not in of_others]
    own = [each for each in own if not sonames.is_vendors(each.path)]
    return [
        *unoptimised([each.path for each in own if each.is_unoptimised]),
        *_mostly_debug_info(own, unpacked),
        *_duplicate_libraries(inventory, unpacked),
        *_second_runtimes(inventory),
        *_exported_kernels(own),
        *_exported_runtimes(own),
        *_needing_the_gil(inventory),
    ]


def unoptimised(files: Sequence[str]) -> Iterator[ContentWarning]:
    """The warning for these libraries or sources, if there are any."""
    if files:
        yield ContentWarning(
            "unoptimised-kernels",
            f"the kernels of {text.first_few(files)} are compiled without optimisation, as with -G or -O0",
            "build in release mode; `-lineinfo` gives a profiler the line numbers at no cost in speed",
        )


def no_debug_info(libraries: Sequence[str]) -> Iterator[ContentWarning]:
    """The warning for the libraries of which nothing could be split off, if there are any."""
    if libraries:
        yield ContentWarning(
            "no-debug-info",
            f"`debug-info: split` found nothing to split off {text.first_few(libraries)}",
            "stop the build from stripping; for scikit-build-core, `config-settings: {install.strip: false}`",
        )


def second_runtimes(own: Iterable[str], others: Iterable[str]) -> Iterator[ContentWarning]:
    """A warning for each runtime that is among a wheel's own libraries, and has another copy in a process."""
    own, others = sorted(own), sorted(others)
    for runtime in _SINGLE_RUNTIMES:
        ours = _copies_of(runtime, own)
        copies = ours + _copies_of(runtime, others)
        if ours and len(copies) > 1:
            can_share = any(sonames.without_hash(other) == other for other in copies[1:])
            yield _second_runtime(runtime, ours[0], " and ".join(copies[1:]), can_share=can_share)


def enables_gil(modules: Sequence[str]) -> Iterator[ContentWarning]:
    """The warning for these modules, if there are any."""
    if modules:
        yield ContentWarning(
            "enables-gil",
            f"importing {text.first_few(modules)} turns the GIL back on, in a wheel for free-threaded Python",
            "make the module thread-safe, and declare that with Py_mod_gil or pybind11's mod_gil_not_used",
        )


def _words_in_name(path: str) -> set[str]:
    return set(re.split(r"[-_.]", posixpath.basename(path).removeprefix("lib")))


def _mostly_debug_info(traits: Sequence[Traits], unpacked: int) -> Iterator[ContentWarning]:
    total = sum(each.debug_bytes for each in traits)
    if total >= _MIB and total > unpacked / 2:
        largest = max(traits, key=lambda each: each.debug_bytes)
        yield ContentWarning(
            "mostly-debug-info",
            f"{total / unpacked:.0%} of it is debug information ({text.size(total)} unpacked), "
            f"most of all in {largest.path}",
            "set `debug-info: strip`, or `debug-info: split` to publish it apart",
        )


def duplicates(inventory: Inventory) -> list[list[str]]:
    """The paths of each library that is there several times. An extension module needs its own path."""
    checksums = {each.path: each.checksum for each in inventory.traits}
    copies = defaultdict(list)
    for file in inventory.native:
        if checksums.get(file.path) and sonames.original_name(file.path).startswith("lib"):
            stem = sonames.without_hash(file.soname).partition(".so")[0]
            copies[checksums[file.path], stem].append(file.path)
    return [paths for paths in copies.values() if len(paths) > 1]


def _duplicate_libraries(inventory: Inventory, unpacked: int) -> Iterator[ContentWarning]:
    sizes = {file.path: file.size for file in inventory.native}
    groups = sorted(duplicates(inventory), key=lambda paths: -sizes[paths[0]])
    wasted = sum(sizes[path] for paths in groups for path in paths[1:])
    if groups and wasted >= min(_MIB, unpacked * _LEAST_SHARE_OF_COPIES):
        more = f", and {len(groups) - 1} more likewise" if len(groups) > 1 else ""
        yield ContentWarning(
            "duplicate-library",
            f"one library is there as {text.first_few(groups[0])}{more}; the copies take {text.size(wasted)}",
            "install it once, under the name that others link; a wheel turns a symbolic link into a copy",
        )


def _second_runtimes(inventory: Inventory) -> Iterator[ContentWarning]:
    """The loader shares a library between packages only by its name, and auditwheel changes that."""
    if not sonames.has_torch(linkage.external_libraries(inventory)):
        return
    renamed = [file.path for file in inventory.native if sonames.without_hash(file.path) != file.path]
    for runtime in _SINGLE_RUNTIMES:
        for path in _copies_of(runtime, renamed)[:1]:
            yield _second_runtime(runtime, path, "torch's", can_share=True)


def _copies_of(runtime: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if sonames.find(path, _LIBRARIES_OF_RUNTIME[runtime])]


def _second_runtime(runtime: str, path: str, beside: str, *, can_share: bool) -> ContentWarning:
    """A copy that auditwheel has renamed cannot be shared."""
    stem = sonames.original_name(path).partition(".so")[0]
    fix = f"build without {stem}, or do not load the other one's package at import"
    if can_share:
        fix = f"use the other one, with `repair: {{exclude: [{stem}.so*]}}`"
    message = f"{path} is a second {runtime} runtime in the process, beside {beside}"
    return ContentWarning("second-runtime", message, fix)


def _exported_kernels(own: Sequence[Traits]) -> Iterator[ContentWarning]:
    exporting = [each for each in own if each.exported_kernels]
    if exporting:
        count = sum(len(each.exported_kernels) for each in exporting)
        yield ContentWarning(
            "exported-kernels",
            f"it exports {text.plural(count, 'kernel template')} from {_paths_of(exporting)}, "
            "so another library's kernel of the same name can run in its place",
            "hide them: declare them `static`, or have nvcc 12.8 or later change their visibility with "
            "`-static-global-template-stub=true`",
        )


def _exported_runtimes(own: Sequence[Traits]) -> Iterator[ContentWarning]:
    for runtime, libraries in _LIBRARIES_OF_RUNTIME.items():
        exporting = [each for each in own if runtime in each.exported_runtimes]
        # The runtime itself is meant to export it, and so is a stand-in such as libdyn_cudart.so.
        exporting = [each for each in exporting if _words_in_name(each.path).isdisjoint(libraries)]
        if exporting:
            yield ContentWarning(
                "exported-runtime",
                f"it exports a static {runtime} runtime from {_paths_of(exporting)}, "
                "so that copy and another in the process can get mixed up",
                "link with `-Wl,--exclude-libs,ALL`",
            )


def _needing_the_gil(inventory: Inventory) -> Iterator[ContentWarning]:
    if any(map(_FREE_THREADED_TAG.search, inventory.tags)):
        yield from enables_gil([each.path for each in inventory.traits if each.needs_gil])


def _paths_of(traits: Sequence[Traits]) -> str:
    return text.first_few([each.path for each in traits])
