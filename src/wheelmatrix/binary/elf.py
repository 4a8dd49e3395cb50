"""ELF files: their sections, and what the dynamic loader reads."""

import functools
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from wheelmatrix.binary import limits
from wheelmatrix.binary.span import DamagedError, Span

MAGIC = b"\x7fELF"
EM_CUDA, EM_AMDGPU = 190, 224
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_ALLOC, SHF_EXECINSTR = 2, 4
PT_LOAD = 1

_MACHINES = {62: "x86_64", 183: "aarch64"}
_PT_DYNAMIC, _PT_GNU_STACK, _PF_X = 2, 0x6474E551, 1
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_VERNEED = 1, 5, 14, 15, 29, 0x6FFFFFFE
_SHN_XINDEX = 0xFFFF
_LONGEST_NAME = 256


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    offset: int
    size: int
    link: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int


class Linking(NamedTuple):
    """What a file asks of the dynamic loader."""

    soname: str = ""
    needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()


class _Layout(NamedTuple):
    header: Struct
    section: Struct
    segment: Struct
    dynamic: Struct
    verneed: Struct
    vernaux: Struct


_FORMATS = {
    1: ("16xHHI4xIII2xHHHHH", "III4xIII12x", "III4xI4xI4x", "II", "8xII", "8xII"),
    2: ("16xHHI8xQQI2xHHHHH", "IIQ8xQQI20x", "IIQQ8xQ16x", "QQ", "8xII", "8xII"),
}
_LAYOUTS = {
    bytes((width, order)): _Layout(*(Struct(prefix + layout) for layout in formats))
    for width, formats in _FORMATS.items()
    for order, prefix in ((1, "<"), (2, ">"))
}


class Elf:
    """An ELF file of either width and byte order, for the host or for a GPU."""

    type: int
    machine: int
    version: int
    flags: int

    def __init__(self, span: Span) -> None:
        ident = span.peek(0, 16)
        if len(ident) < 16 or not ident.startswith(MAGIC) or ident[4:6] not in _LAYOUTS:
            raise DamagedError("the ELF header is not valid")
        self.span = span
        self.abi_version = ident[8]
        self._is_64_bit = ident[4] == 2
        self._layout = _LAYOUTS[ident[4:6]]
        fields = span.unpack(self._layout.header, 0, "the ELF header")
        self.type, self.machine, self.version, self._phoff, self._shoff, self.flags = fields[:6]
        self._phentsize, self._phnum, self._shentsize, self._shnum, self._shstrndx = fields[6:]

    @property
    def machine_name(self) -> str:
        return _MACHINES.get(self.machine, str(self.machine))

    @functools.cached_property
    def sections(self) -> list[Section]:
        if not self._shoff:
            return []
        layout = self._layout.section
        count = self._shnum or Section(*self.span.unpack(layout, self._shoff, "the ELF section table")).size
        rows = self._table(layout, self._shoff, self._shentsize, count, "section")
        return list(map(Section._make, rows))

    @functools.cached_property
    def segments(self) -> list[Segment]:
        rows = self._table(self._layout.segment, self._phoff, self._phentsize, self._phnum, "segment")
        return [Segment(*row) if self._is_64_bit else Segment(row[0], row[4], *row[1:4]) for row in rows]

    @property
    def executable_stack(self) -> bool:
        """Whether loading it makes the stack executable, which glibc 2.41 refuses to ``dlopen``."""
        for segment in self.segments:
            if segment.type == _PT_GNU_STACK:
                return bool(segment.flags & _PF_X)
        return bool(self.segments) and self.machine_name == "x86_64"

    def name(self, section: Section) -> bytes:
        return self._names.peek(section.name_offset, _LONGEST_NAME).partition(b"\0")[0]

    def contents(self, part: Section | Segment) -> Span:
        return self.span.part(part.offset, part.size, f"an ELF {type(part).__name__.lower()}")

    def linking(self) -> Linking:
        """Read through the segments, as the loader does: section headers may be stale or stripped."""
        tags = list(self._dynamic_tags())
        values = dict(tags)
        if _DT_STRTAB not in values:
            return Linking()
        strings = _Strings(self._at(values[_DT_STRTAB]))
        paths = [strings[value] for tag, value in tags if tag in (_DT_RPATH, _DT_RUNPATH)]
        versions = self._needed_versions(self._at(values[_DT_VERNEED])) if _DT_VERNEED in values else ()
        return Linking(
            soname=strings[values[_DT_SONAME]] if _DT_SONAME in values else "",
            needed=tuple(strings[value] for tag, value in tags if tag == _DT_NEEDED),
            rpaths=tuple(folder for path in paths if path for folder in path.split(":")),
            versions=tuple(sorted({strings[offset] for offset in versions})),
        )

    @functools.cached_property
    def _names(self) -> Span:
        index = self.sections[0].link if self._shstrndx == _SHN_XINDEX else self._shstrndx
        if index >= len(self.sections):
            raise DamagedError("the ELF section names are missing")
        return self.contents(self.sections[index]) if index else Span.of_bytes(b"")

    def _table(self, layout: Struct, offset: int, width: int, count: int, what: str) -> list[tuple[int, ...]]:
        if not count:
            return []
        if width != layout.size:
            raise DamagedError(f"ELF {what} headers claim to take {width} bytes, not {layout.size}")
        table = self.span.part(offset, count * width, f"the ELF {what} table")
        limits.check(count, limits.SECTIONS, f"ELF {what}s")
        return list(layout.iter_unpack(table.read()))

    def _dynamic_tags(self) -> Iterator[tuple[int, int]]:
        segment = next((s for s in self.segments if s.type == _PT_DYNAMIC and s.size), None)
        # A file of split debug information keeps the headers of its library, but not the contents.
        if not segment or any(s.type == SHT_NOBITS and self.name(s) == b".dynamic" for s in self.sections):
            return
        table, layout = self.contents(segment), self._layout.dynamic
        for index in range(table.size // layout.size):
            limits.check(index, limits.DYNAMIC_ENTRIES, "dynamic entries")
            tag, value = table.unpack(layout, index * layout.size, "a dynamic entry")
            if not tag:
                return
            yield tag, value

    def _at(self, address: int) -> Span:
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
                return self.contents(segment).after(address - segment.address)
        raise DamagedError(f"no ELF segment holds the address {address:#x}")

    def _needed_versions(self, table: Span) -> list[int]:
        names: list[int] = []
        for library, first in _chain(table, self._layout.verneed, 0):
            for _, name in _chain(table, self._layout.vernaux, library + first):
                names.append(name)
                limits.check(len(names), limits.DYNAMIC_ENTRIES, "symbol versions")
        return names


def _chain(table: Span, layout: Struct, offset: int) -> Iterator[tuple[int, int]]:
    """The offset and value of each record in a list whose records say how far the next one is."""
    while True:
        value, distance = table.unpack(layout, offset, "a symbol version")
        yield offset, value
        if not distance:
            return
        offset += distance


class _Strings:
    """The dynamic string table, of which only so much is read."""

    def __init__(self, table: Span) -> None:
        self._table = table
        self._taken = 0

    def __getitem__(self, offset: int) -> str:
        for size in (_LONGEST_NAME, limits.DYNAMIC_TEXT):
            string, end, _ = self._table.peek(offset, size).partition(b"\0")
            if end:
                self._taken += len(string)
                limits.check_size(self._taken, limits.DYNAMIC_TEXT, "the text of the dynamic section")
                return string.decode(errors="backslashreplace")
        raise DamagedError("a name in the dynamic section has no end")
