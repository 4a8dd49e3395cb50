"""What an ELF file asks of the dynamic loader, and what it offers to other files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelmatrix.binary import elf, limits
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.span import DamagedError, Span

DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 4, 5, 6, 14, 15, 29
DT_GNU_HASH, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFFE

_STB_GLOBAL, _STB_WEAK = 1, 2
_USUAL_NAME = 256
LONGEST_NAME = 4096
"""``weak_definitions`` cuts a name here."""


class Linking(NamedTuple):
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    """The symbol versions that it needs, such as ``GLIBC_2.28``."""
    legacy_rpath: bool = False
    """Whether ``rpaths`` is an RPATH, which comes before ``LD_LIBRARY_PATH``, rather than a RUNPATH."""


class Symbols(NamedTuple):
    """The mangled names in a file's dynamic symbol table."""

    defined: frozenset[bytes]
    undefined: frozenset[bytes]
    """Without the weak ones, which may stay undefined."""


def entries(file: Elf) -> Iterator[tuple[int, int, int]]:
    """Yield the file offset, the tag and the value of each dynamic entry."""
    segments = [segment for segment in file.segments if segment.type == elf.PT_DYNAMIC and segment.size]
    if not segments or is_debug_information(file):
        return
    layout = file.layout.dynamic
    for index, (tag, value) in enumerate(file.contents(segments[0]).records(layout)):
        limits.check(index, limits.DYNAMIC_ENTRIES, "dynamic entries")
        if not tag:
            return
        yield segments[0].offset + index * layout.size, tag, value


def linking(file: Elf) -> Linking:
    """Read a file's dynamic section.

    It is found through the segments, as the loader finds it: section headers may be stale or stripped.
    """
    tags = [(tag, value) for _, tag, value in entries(file)]
    values = dict(tags)
    if DT_STRTAB not in values:
        return Linking()
    # patchelf can leave the table's end outside its segment. The loader maps whole pages, and does not mind.
    strings = _Strings(file.span.after(file.at_address(values[DT_STRTAB]).start - file.span.start))

    soname = strings.at(values[DT_SONAME]) if DT_SONAME in values else ""
    needed = [strings.at(value) for tag, value in tags if tag == DT_NEEDED]
    rpaths: list[str] = []
    for tag, value in tags:
        if tag in (DT_RPATH, DT_RUNPATH):
            search_path = strings.at(value)
            if search_path:
                rpaths += search_path.split(":")
    versions: set[str] = set()
    if DT_VERNEED in values:
        for offset in _version_names(file, file.at_address(values[DT_VERNEED])):
            versions.add(strings.at(offset))
    legacy_rpath = DT_RPATH in values and DT_RUNPATH not in values
    return Linking(soname, tuple(needed), tuple(rpaths), tuple(sorted(versions)), legacy_rpath)


def symbols(file: Elf) -> Symbols | None:
    """The dynamic symbols. None if the file has no section headers to find them by."""
    table = _symbol_table(file)
    if table is None:
        return None
    names = file.contents(file.sections[table.link]).read()
    defined = set()
    undefined = set()
    for symbol in file.symbols(table):
        name = names[symbol.name_offset : names.find(b"\0", symbol.name_offset)]
        if symbol.section:
            defined.add(name)
        elif symbol.info >> 4 == _STB_GLOBAL:
            undefined.add(name)
    return Symbols(frozenset(defined), frozenset(undefined))


def symbols_like(file: Elf, pattern: re.Pattern[bytes], budget: limits.Budget) -> Symbols:
    """The few dynamic symbols whose names match. Unlike ``symbols``, it is cheap enough for every file."""
    defined: set[bytes] = set()
    undefined: set[bytes] = set()
    table = _symbol_table(file)
    if table is None:
        return Symbols(frozenset(), frozenset())
    names = _symbol_names(file, table)
    if not pattern.search(names):
        return Symbols(frozenset(), frozenset())

    budget.spend(file.contents(table).size // file.layout.symbol.size, "dynamic symbols")
    for symbol in file.symbols(table):
        name = pattern.match(names, symbol.name_offset)
        if name is None:
            continue
        budget.spend(len(name[0]), "bytes of dynamic names")
        if symbol.section:
            defined.add(name[0])
        elif symbol.info >> 4 == _STB_GLOBAL:
            undefined.add(name[0])
    return Symbols(frozenset(defined), frozenset(undefined))


def weak_definitions(file: Elf, budget: limits.Budget) -> set[bytes]:
    """The names of the weak symbols that it exports. Every instance of a template is one."""
    table = _symbol_table(file)
    if table is None:
        return set()
    names = _symbol_names(file, table)
    budget.spend(file.contents(table).size // file.layout.symbol.size, "dynamic symbols")
    found = set()
    for symbol in file.symbols(table):
        if symbol.section and symbol.info >> 4 == _STB_WEAK:
            found.add(names[symbol.name_offset : symbol.name_offset + LONGEST_NAME].partition(b"\0")[0])
    return found


def _symbol_names(file: Elf, table: elf.Section) -> bytes:
    strings = file.contents(file.sections[table.link])
    limits.check_size(strings.size, limits.SYMBOL_NAMES, "the table of its symbols' names")
    return strings.read()


def _symbol_table(file: Elf) -> elf.Section | None:
    table = next((section for section in file.sections if section.type == elf.SHT_DYNSYM), None)
    return table if table and table.link < len(file.sections) else None


def is_debug_information(file: Elf) -> bool:
    """Whether a file is split debug information, which has its library's headers and not the contents."""
    empty = (section for section in file.sections if section.type == elf.SHT_NOBITS)
    return any(file.name(section) == b".dynamic" for section in empty)


def _version_names(file: Elf, table: Span) -> list[int]:
    """The string offsets in a list of libraries, each of which leads to a list of versions."""
    names: list[int] = []
    for library_offset, first_version in _linked_list(file, table, 0):
        for _, name in _linked_list(file, table, library_offset + first_version):
            names.append(name)
            limits.check(len(names), limits.DYNAMIC_ENTRIES, "symbol versions")
    return names


def _linked_list(file: Elf, table: Span, offset: int) -> Iterator[tuple[int, int]]:
    """The offset and value of each record in a list whose records say how far the next one is."""
    while True:
        value, distance = table.unpack(file.layout.version_need, offset, "a symbol version")
        yield offset, value
        if not distance:
            return
        offset += distance


class _Strings:
    """The dynamic string table. It can take megabytes, of which a few names are read."""

    def __init__(self, table: Span) -> None:
        self._table = table
        self._bytes_read = 0

    def at(self, offset: int) -> str:
        data = self._table.peek(offset, _USUAL_NAME)
        if b"\0" not in data:
            data = self._table.peek(offset, limits.DYNAMIC_TEXT)
        string, terminator, _ = data.partition(b"\0")
        if not terminator:
            raise DamagedError("a name in the dynamic section has no end")
        self._bytes_read += len(string)
        limits.check_size(self._bytes_read, limits.DYNAMIC_TEXT, "the text of the dynamic section")
        return string.decode(errors="backslashreplace")
