"""ELF files: their header, sections and segments. The constants have the names of ``<elf.h>``.

pyelftools reads the same, but takes seconds for the thousands of cubins in one library.
"""

import functools
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import DamagedError, Span

MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
EM_X86_64, EM_AARCH64, EM_CUDA, EM_AMDGPU = 62, 183, 190, 224
SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 1, 2, 4, 7, 8, 9, 11
SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK = 2, 4, 0x40
SHN_LORESERVE, SHN_ABS = 0xFF00, 0xFFF1
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_PHDR, PT_GNU_STACK = 1, 2, 3, 6, 0x6474E551

IDENT_SIZE = 16
_PF_X = 1
_SHN_XINDEX = 0xFFFF
_MACHINE_NAMES = {EM_X86_64: "x86_64", EM_AARCH64: "aarch64"}
_LONGEST_SECTION_NAME = 256


class Header(NamedTuple):
    """The fields of the ELF header that follow its 16 identifying bytes."""

    type: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_index: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    size: int
    memory_size: int
    alignment: int


class Symbol(NamedTuple):
    name_offset: int
    info: int
    other: int
    section: int
    value: int
    size: int


class Layout(NamedTuple):
    """The records of one width and byte order."""

    header: Struct
    section: Struct
    segment: Struct
    symbol: Struct
    dynamic: Struct
    version_need: Struct
    """The two fields that ``Verneed`` and ``Vernaux`` have in the same place: a value, and the next one."""


def _layout(byte_order: str, *formats: str) -> Layout:
    return Layout(*(Struct(byte_order + fields) for fields in formats))


_FORMATS_32 = ("HHIIIIIHHHHHH", "IIIIIIIIII", "IIIIIIII", "IIIBBH", "II", "8xII")
_FORMATS_64 = ("HHIQQQIHHHHHH", "IIQQQQIIQQ", "IIQQQQQQ", "IBBHQQ", "QQ", "8xII")
LITTLE_ENDIAN_64 = _layout("<", *_FORMATS_64)
# By the identifying bytes for width and for byte order.
_LAYOUTS = {
    b"\x01\x01": _layout("<", *_FORMATS_32),
    b"\x01\x02": _layout(">", *_FORMATS_32),
    b"\x02\x01": LITTLE_ENDIAN_64,
    b"\x02\x02": _layout(">", *_FORMATS_64),
}


class Elf:
    """An ELF file of either width and byte order, for the host or for a GPU."""

    def __init__(self, span: Span) -> None:
        ident = span.peek(0, IDENT_SIZE)
        if len(ident) < IDENT_SIZE or not ident.startswith(MAGIC) or ident[4:6] not in _LAYOUTS:
            raise DamagedError("the ELF header is not valid")
        self.span = span
        self.abi_version = ident[8]
        self.layout = _LAYOUTS[ident[4:6]]
        self.header = Header(*span.unpack(self.layout.header, IDENT_SIZE, "the ELF header"))
        self._is_64_bit = ident[4] == 2

    @property
    def machine_name(self) -> str:
        """``x86_64``, ``aarch64``, or the machine's number."""
        return _MACHINE_NAMES.get(self.header.machine, str(self.header.machine))

    @property
    def is_for_gpu(self) -> bool:
        return self.header.machine in (EM_CUDA, EM_AMDGPU)

    @functools.cached_property
    def sections(self) -> list[Section]:
        offset = self.header.sections_offset
        if not offset:
            return []
        count = self.header.section_count
        if not count:
            # A count that is too large for the header stands in the first section's size.
            count = Section(*self.span.unpack(self.layout.section, offset, "the ELF section table")).size
        rows = self._table(self.layout.section, offset, self.header.section_size, count, "section")
        return list(map(Section._make, rows))

    @functools.cached_property
    def segments(self) -> list[Segment]:
        header = self.header
        rows = self._table(
            self.layout.segment, header.segments_offset, header.segment_size, header.segment_count, "segment"
        )
        if self._is_64_bit:
            return list(map(Segment._make, rows))
        # A 32-bit file has the flags near the end.
        return [Segment._make((kind, flags, *rest, alignment)) for kind, *rest, flags, alignment in rows]

    @property
    def executable_stack(self) -> bool:
        """Whether loading it makes the stack executable, which glibc 2.41 refuses to ``dlopen``."""
        for segment in self.segments:
            if segment.type == PT_GNU_STACK:
                return bool(segment.flags & _PF_X)
        # On x86-64, a file that does not say gets an executable stack.
        return bool(self.segments) and self.header.machine == EM_X86_64

    @property
    def size(self) -> int:
        """The offset at which the last table or section ends. Nothing else marks an embedded file's end."""
        header = self.header
        ends = [section.offset + section.size for section in self.sections if section.type != SHT_NOBITS]
        ends.append(header.sections_offset + len(self.sections) * header.section_size)
        ends.append(header.segments_offset + header.segment_count * header.segment_size)
        return max(ends)

    @functools.cached_property
    def section_names(self) -> Span:
        """The table of the sections' names, each of which ends in a zero byte."""
        index = self.header.names_index
        if index == _SHN_XINDEX:
            index = self.sections[0].link
        if index >= len(self.sections):
            raise DamagedError("the ELF section names are missing")
        if index == 0:
            return Span.of_bytes(b"")
        return self.contents(self.sections[index])

    def name(self, section: Section) -> bytes:
        return self.section_names.peek(section.name_offset, _LONGEST_SECTION_NAME).partition(b"\0")[0]

    def section_named(self, name: bytes) -> Section | None:
        return next((section for section in self.sections if self.name(section) == name), None)

    def contents(self, part: Section | Segment) -> Span:
        return self.span.part(part.offset, part.size, f"an ELF {type(part).__name__.lower()}")

    def at_address(self, address: int) -> Span:
        """The bytes that are loaded at an address, up to the end of their segment."""
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
                return self.contents(segment).after(address - segment.address)
        raise DamagedError(f"no ELF segment holds the address {address:#x}")

    def symbols(self, table: Section) -> Iterator[Symbol]:
        """The entries of a symbol table."""
        rows = self.contents(table).records(self.layout.symbol)
        if self._is_64_bit:
            return map(Symbol._make, rows)
        # A 32-bit file has the value and the size in second place.
        return (Symbol._make((name, *rest, value, size)) for name, value, size, *rest in rows)

    def _table(self, layout: Struct, offset: int, width: int, count: int, what: str) -> list[tuple[int, ...]]:
        if not count:
            return []
        if width != layout.size:
            raise DamagedError(f"ELF {what} headers claim to take {width} bytes, not {layout.size}")
        table = self.span.part(offset, count * width, f"the ELF {what} table")
        limits.check(count, limits.SECTIONS, f"ELF {what}s")
        return list(layout.iter_unpack(table.read()))
