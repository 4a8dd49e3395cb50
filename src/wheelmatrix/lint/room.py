"""What takes the room in a wheel, and what would get it under a limit."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix.binary import debug_info, finder, limits
from wheelmatrix.binary.span import Span
from wheelmatrix.lint import rules
from wheelmatrix.util import text
from wheelmatrix.vendors import archs, sonames
from wheelmatrix.wheel import archive, inventory
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.model import Inventory

# The estimates are good to about a percent of the wheel, and advice that just misses is of no use.
_MARGIN = 0.98


class FileSize(msgspec.Struct, frozen=True, kw_only=True):
    """The room that one binary file takes. All but ``zipped`` are sizes once it is unpacked."""

    path: str
    zipped: int
    size: int
    gpu_code: int
    debug_info: int


class _Saving(NamedTuple):
    size: int
    """In the zipped wheel."""
    how: str


def of_binaries(contents: Inventory, wheel: Archive | None = None) -> list[FileSize]:
    """The binary files of a wheel, or a lone one, the largest first. The inventory must have traits."""
    found = []
    for each in contents.traits:
        zipped = wheel.members[each.path].compress_size if wheel else contents.size
        size = wheel.members[each.path].file_size if wheel else contents.size
        found.append(
            FileSize(
                path=each.path, zipped=zipped, size=size, gpu_code=each.gpu_bytes, debug_info=each.debug_bytes
            )
        )
    return sorted(found, key=lambda each: (-each.zipped, each.path))


def how_to_fit(wheel: Path, limit: int) -> str:
    """The fewest changes that get a wheel under a limit, with the size that they leave."""
    contents = inventory.read(wheel, traits=True)
    with archive.opened(wheel) as opened:
        zipped = Counter({name: member.compress_size for name, member in opened.members.items()})
    copies = {path for paths in rules.duplicates(contents) for path in paths[1:]}
    of_vendors = {path for path in zipped if sonames.is_vendored(path) and sonames.is_vendors(path)} - copies
    debug_size, by_arch = _zipped_parts(wheel, without=copies | of_vendors)

    def leaving_out(paths: set[str], how: str) -> _Saving:
        return _Saving(sum(zipped[path] for path in paths), f"{how} {text.first_few(sorted(paths))}")

    savings = [
        _Saving(debug_size, "set `debug-info: strip` or `split`"),
        leaving_out(copies, "leave out the copies"),
        leaving_out(of_vendors, "set `runtime: pip` or `system`, to leave out"),
    ]
    size = contents.size
    steps = []
    for saving in sorted(savings, reverse=True):
        if saving.size and size > limit * _MARGIN:
            size -= saving.size
            steps.append(f"{saving.how} ({text.size(saving.size)} less)")

    without_gpu_code = size - by_arch.total()
    arch_sets = list(_arch_sets(by_arch, limit * _MARGIN - without_gpu_code))
    if size > limit * _MARGIN and len(arch_sets) > 1:
        size = without_gpu_code + max(sum(by_arch[arch] for arch in each) for each in arch_sets)
        listed = ", ".join(f"[{', '.join(each)}]" for each in arch_sets)
        steps.append(f"split the archs into the sets {listed}")

    if size <= limit and steps:
        return f"to get it to about {text.size(size)}, {', and '.join(steps)}"
    at_best = f"it would still have about {text.size(size)} if you {', and '.join(steps)}; " if steps else ""
    largest = ", ".join(f"{name} ({text.size(count)})" for name, count in zipped.most_common(3))
    return f"{at_best}its largest files are {largest}; raise `max-size`, or make those smaller"


def _zipped_parts(wheel: Path, without: set[str]) -> tuple[int, Counter[str]]:
    """The room of the debug information and of each arch. How well they compress differs tenfold."""
    debug_size = 0
    by_arch: Counter[str] = Counter()
    budget = limits.Budget(wheel.stat().st_size)
    for name, file in inventory.binary_files(wheel):
        if name in without:
            continue
        host = finder.host_elf(file)
        if host and (sections := debug_info.sections(host)):
            debug_size += _zipped(map(host.contents, sections))
        if sonames.is_vendored(name):  # It is never sliced.
            continue
        images: dict[str, list[Span]] = {}
        stored: Counter[str] = Counter()
        for found in finder.scan(file, budget, data=False):
            if isinstance(found, str):
                continue
            for entry in found.container.entries:
                images.setdefault(entry.arch, []).append(entry.span)
                stored[entry.arch] += found.container.stored_size(entry)
        by_arch.update({arch: min(stored[arch], _zipped(spans)) for arch, spans in images.items() if arch})
    return debug_size, by_arch


def _zipped(spans: Iterable[Span]) -> int:
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    size = sum(len(packer.compress(chunk)) for span in spans for chunk in span.chunks())
    return size + len(packer.flush(zlib.Z_SYNC_FLUSH))


def _arch_sets(by_arch: Counter[str], room: float) -> Iterator[list[str]]:
    """Runs of neighbouring archs that each fit the room. An arch that does not is a set by itself."""
    current: list[str] = []
    for arch in archs.ordered(by_arch):
        if current and sum(by_arch[each] for each in (*current, arch)) > room:
            yield current
            current = []
        current.append(arch)
    yield current
