"""Finds the containers in a file: a library, a DLL, an object, a static archive, or loose GPU code."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wheelmatrix.binary import bundle, device_code, elf, fatbin, limits, windows
from wheelmatrix.binary.device_code import UNKNOWN, Container, LooseImage
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.vendors.code import Place

_Reader = Callable[[Span, limits.Budget], Container]

HEAD = 32
"""The number of bytes that ``is_binary`` needs."""

_ARCHIVE_MAGIC = b"!<arch>\n"
_ARCHIVE_HEADER_SIZE = 60
# Of a member's header, only the size matters: ten decimal digits, padded with spaces.
_ARCHIVE_HEADER = re.compile(rb".{48}(?=[\d ]{10}`\n)(\d+) *`\n", re.DOTALL)
# A bundle's magic is text, so the small numbers that follow it are asked for too.
_BUNDLE_START = re.compile(bundle.MAGIC + rb"..\0{6}|" + bundle.COMPRESSED_MAGIC + rb".\0.\0", re.DOTALL)
_MAGICS_AMONG_DATA = (fatbin.MAGIC, bundle.MAGIC, bundle.COMPRESSED_MAGIC, device_code.PTX_MAGIC)
# A section may end in a few bytes that are too short to be a container.
_SHORTEST_CONTAINER = 8

# The sections that hold nothing but containers.
_CODE_SECTIONS: dict[bytes, tuple[_Reader, Place]] = {
    b".nv_fatbin": (fatbin.Fatbin, "linked"),
    b"__nv_relfatbin": (fatbin.Fatbin, "relocatable"),
    b".hip_fatbin": (bundle.read, "linked"),
}
# A PE file keeps eight bytes of a section's name.
_PE_CODE_SECTIONS = {name[:8]: kind for name, kind in _CODE_SECTIONS.items()}
# The kind of code that cannot be read, by the start of its section's name.
_UNREAD_SECTIONS = {
    b".rocm_kpack_ref": "external",
    b".llvm.offloading": "lto",
    bundle.MAGIC + b"sycl": "sycl",
    bundle.MAGIC + b"hip": "lto",
}


class Found(NamedTuple):
    container: Container
    place: Place


class _Region(NamedTuple):
    """A section that may hold containers. A data section has no ``kind``."""

    contents: Span
    kind: tuple[_Reader, Place] | None


def is_binary(head: bytes) -> bool:
    """Whether a file that starts with these bytes may hold GPU code. Its name would not tell."""
    if head.startswith((elf.MAGIC, windows.MAGIC, fatbin.MAGIC, _ARCHIVE_MAGIC)):
        return True
    return _BUNDLE_START.match(head) is not None


def host_elf(file: Span) -> Elf | None:
    """The file as an ELF file for a CPU, if it is one."""
    if file.peek(0, len(elf.MAGIC)) != elf.MAGIC:
        return None
    parsed = Elf(file)
    return None if parsed.is_for_gpu else parsed


def scan(file: Span, budget: limits.Budget, *, data: bool = True) -> Iterator[Found | str]:
    """Each container in the order of the file, and the kind of any code that cannot be read.

    ``data`` says whether to search data sections, which takes most of the time.
    """
    head = file.peek(0, HEAD)
    if head.startswith(_ARCHIVE_MAGIC):
        yield from _scan_archive(file, budget, data)
    elif head.startswith(elf.MAGIC):
        yield from _scan_elf(Elf(file), budget, data)
    elif head.startswith(windows.MAGIC):
        yield from _scan_regions(_pe_regions(file), budget, data)
    elif is_binary(head):
        yield from _scan_consecutive(file, _reader_for(head), "linked", budget)


def _scan_archive(file: Span, budget: limits.Budget, data: bool) -> Iterator[Found | str]:
    offset = len(_ARCHIVE_MAGIC)
    count = 0
    while offset < file.size:
        header = _ARCHIVE_HEADER.fullmatch(file.peek(offset, _ARCHIVE_HEADER_SIZE))
        if header is None:
            raise DamagedError(f"no member of the archive starts at byte {offset}, where one should")
        count += 1
        limits.check(count, limits.MEMBERS, "members")

        member = file.part(offset + _ARCHIVE_HEADER_SIZE, int(header[1]), "a member of the archive")
        if member.peek(0, len(elf.MAGIC)) == elf.MAGIC:
            yield from _scan_elf(Elf(member), budget, data)
        elif data:
            # An index, LLVM bitcode, or an object for Windows.
            yield from _scan_data(member, _MAGICS_AMONG_DATA, budget)
        # Each member starts at an even offset.
        offset += _ARCHIVE_HEADER_SIZE + member.size + member.size % 2


def _scan_elf(file: Elf, budget: limits.Budget, data: bool) -> Iterator[Found | str]:
    if file.is_for_gpu:
        budget.spend(1, "containers")
        yield Found(LooseImage(file), "data")
        return
    if not file.sections:
        # With its section headers stripped, the code may be anywhere.
        yield from _scan_regions([_Region(file.span, None)], budget, data)
        return

    budget.spend(len(file.sections), "ELF sections")
    regions: list[_Region] = []
    for section in sorted(file.sections, key=lambda section: section.offset):
        name = file.name(section)
        for prefix, kind in _UNREAD_SECTIONS.items():
            if name.startswith(prefix):
                yield kind
        is_stored = section.size > 0 and section.type != elf.SHT_NOBITS
        if is_stored and (name in _CODE_SECTIONS or _is_data(section)):
            regions.append(_Region(file.contents(section), _CODE_SECTIONS.get(name)))
    yield from _scan_regions(regions, budget, data)


def _is_data(section: elf.Section) -> bool:
    is_loaded = bool(section.flags & elf.SHF_ALLOC)
    return section.type == elf.SHT_PROGBITS and is_loaded and not section.flags & elf.SHF_EXECINSTR


def _pe_regions(file: Span) -> list[_Region]:
    if not windows.is_pe(file):
        return []
    regions = []
    for section in windows.read(file).sections:
        if section.contents.size and (section.name in _PE_CODE_SECTIONS or section.is_data):
            regions.append(_Region(section.contents, _PE_CODE_SECTIONS.get(section.name)))
    return regions


def _scan_regions(regions: Sequence[_Region], budget: limits.Budget, data: bool) -> Iterator[Found | str]:
    # Beside linked kernels, bare cubins are tuned extras for some GPUs, and say nothing of the others.
    has_code_section = any(region.kind for region in regions)
    magics = _MAGICS_AMONG_DATA if has_code_section else (*_MAGICS_AMONG_DATA, elf.MAGIC)

    previous_end = 0
    for contents, kind in regions:
        if contents.start < previous_end:
            raise DamagedError("its sections overlap")
        previous_end = contents.end
        if kind:
            read, place = kind
            yield from _scan_consecutive(contents, read, place, budget)
        elif data:
            yield from _scan_data(contents, magics, budget)


def _scan_consecutive(
    span: Span, read: _Reader, place: Place, budget: limits.Budget
) -> Iterator[Found | str]:
    """Containers that follow one another, with nothing but zeros between them."""
    offset = span.skip_zeros(0)
    while span.size - offset >= _SHORTEST_CONTAINER:
        budget.spend(1, "containers")
        try:
            container = read(span.after(offset), budget)
        except bundle.NewerFormatError:
            # Its size is not known either, so nothing after it can be found.
            yield UNKNOWN
            return
        yield Found(container, place)
        offset = span.skip_zeros(offset + container.span.size)


def _scan_data(span: Span, magics: Sequence[bytes], budget: limits.Budget) -> Iterator[Found]:
    """Containers among other data: wherever a magic number starts something whose sizes add up."""
    previous_end = 0
    for offset in span.search(magics):
        budget.spend(1, "containers")
        if offset < previous_end:
            continue
        try:
            container = _container_at(span, offset, budget)
        except DamagedError:
            continue
        if container.entries:
            yield Found(container, "data")
            previous_end = offset + container.span.size


def _container_at(span: Span, offset: int, budget: limits.Budget) -> Container:
    head = span.peek(offset, HEAD)
    if head.startswith(device_code.PTX_MAGIC):
        return device_code.PtxText(span, offset)
    if not head.startswith(elf.MAGIC):
        return _reader_for(head)(span.after(offset), budget)

    file = Elf(span.after(offset))
    if not file.is_for_gpu or not file.sections:
        raise DamagedError("this ELF file is not for a GPU")
    budget.spend(len(file.sections), "ELF sections")
    return LooseImage(Elf(span.part(offset, file.size, "an ELF file")))


def _reader_for(head: bytes) -> _Reader:
    if head.startswith(fatbin.MAGIC):
        return fatbin.Fatbin
    return bundle.read
