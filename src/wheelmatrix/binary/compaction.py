"""Takes the zeros out of a sliced library, so that it is small on disk too.

Slicing leaves zeros behind each container. Three steps remove them, and no code changes its address:

1. The containers move to the front of their section. The host code finds each through one pointer, in a
   registration record, and that pointer is changed.
2. The segment that holds the section is split in two, around the space that is now unused. The table of
   segments grows by one row, and what stood in that row's way moves into the unused space.
3. The whole pages of that space are cut out of the file.

Every change is planned before anything is written, and a layout that is not understood is left alone.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from struct import Struct
from typing import IO, NamedTuple

from wheelmatrix.binary import dynamic, editing, elf, finder, limits
from wheelmatrix.binary.device_code import Container
from wheelmatrix.binary.elf import Elf, Section, Segment
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.util.errors import FailedError

_WORD = Struct("<Q")

_SHT_RELR = 19
# Android's packed relocations, which only its own linker writes.
_SHT_ANDROID = (0x60000001, 0x60000002, 0x6FFFFF00)
# The place, the type, the symbol and the addend.
_RELA = Struct("<QIIq")
_ADDEND_OFFSET = 16
# By machine: R_*_RELATIVE, which adds the load address.
_RELATIVE = {elf.EM_X86_64: 8, elf.EM_AARCH64: 1027}

# Each section of containers, with the section of the records that register them with the runtime.
_REGISTRATION_SECTIONS = {b".nv_fatbin": b".nvFatBinSegment", b".hip_fatbin": b".hipFatBinSegment"}
# The tables that the loader finds by one dynamic entry alone, and that can therefore move.
_TAGS_OF_MOVABLE_TABLES = (dynamic.DT_HASH, dynamic.DT_GNU_HASH, dynamic.DT_SYMTAB, dynamic.DT_STRTAB)
_SMALLEST_PAGE = 4096
_TABLE_ALIGNMENT = 8


class UnknownLayoutError(Exception):
    """The file is laid out in a way that is not safe to edit. It is raised before anything is written."""


class Pointer(NamedTuple):
    """A word that the loader fills in with an address in the same file."""

    place: int
    """The word's own address."""
    target: int
    stored_at: tuple[int, ...]
    """The file offsets at which ``target`` is stored. Empty if it is a symbol's value."""


class Move(NamedTuple):
    """Loaded bytes that get a new place."""

    offset: int
    address: int
    size: int
    new_offset: int
    new_address: int

    @property
    def new_end(self) -> int:
        return self.new_offset + self.size


class Plan(NamedTuple):
    section_index: int
    segment_index: int
    containers: list[Move]
    pointers: list[Pointer]
    evicted: Move | None
    """The move that makes room for one more row in the table of segments."""
    used_end: int
    """The offset at which the unused space starts."""
    tail: Segment | None
    """The second half of the segment; None if nothing follows the section in it."""
    page: int
    cut_size: int


def compact(stream: IO[bytes]) -> None:
    """Shrink a sliced shared library in place. A file whose layout is not understood stays as it is."""
    for name in _REGISTRATION_SECTIONS:
        try:
            file = finder.host_elf(Span.of_file(stream))
            if file is None or file.section_named(name) is None:
                continue
            editor = Editor(file, stream)
            plan = _make_plan(editor, name)
        except (UnknownLayoutError, DamagedError):
            continue
        if plan.cut_size:
            _apply(editor, plan)
            _check_result(stream, plan)


class Editor(editing.Editor):
    """A shared library whose relocations are understood."""

    def __init__(self, file: Elf, stream: IO[bytes]) -> None:
        header = file.header
        if not editing.can_edit(file) or header.machine not in _RELATIVE or header.type != elf.ET_DYN:
            raise UnknownLayoutError
        if any(section.type in (elf.SHT_REL, *_SHT_ANDROID) for section in file.sections):
            raise UnknownLayoutError
        if not all(map(_is_ordinary, file.segments)):
            raise UnknownLayoutError
        super().__init__(file, stream)

    def pointers_into(self, index: int) -> Iterator[Pointer]:
        """The pointers that lead into a section, from the dynamic relocations."""
        section = self.file.sections[index]
        addresses = range(section.address, section.address + section.size)
        for table in self.file.sections:
            if table.type == elf.SHT_RELA and table.flags & elf.SHF_ALLOC:
                yield from self._in_rela_table(table, index, addresses)
            elif table.type == _SHT_RELR:
                yield from self._in_relr_table(table, addresses)

    def _in_rela_table(self, table: Section, index: int, addresses: range) -> Iterator[Pointer]:
        symbol_values = {}
        if 0 < table.link < len(self.file.sections):
            for number, symbol in enumerate(self.file.symbols(self.file.sections[table.link])):
                if symbol.section == index:
                    symbol_values[number] = symbol.value

        relative = _RELATIVE[self.header.machine]
        for row, (place, kind, symbol_number, addend) in enumerate(self.file.contents(table).records(_RELA)):
            if symbol_number in symbol_values:
                if addend:
                    raise UnknownLayoutError
                yield Pointer(place, symbol_values[symbol_number], ())
            elif kind == relative and addend in addresses:
                stored_at = [table.offset + row * _RELA.size + _ADDEND_OFFSET]
                # GNU ld stores the address in the word itself too, and cuobjdump may read it there.
                word = self.file.at_address(place)
                if word.peek(0, _WORD.size) == _WORD.pack(addend):
                    stored_at.append(word.start)
                yield Pointer(place, addend, tuple(stored_at))

    def _in_relr_table(self, table: Section, addresses: range) -> Iterator[Pointer]:
        for place in _relr_places(value for (value,) in self.file.contents(table).records(_WORD)):
            word = self.file.at_address(place)
            (target,) = word.unpack(_WORD, 0, "a relocated word")
            if target in addresses:
                yield Pointer(place, target, (word.start,))


def _make_plan(editor: Editor, name: bytes) -> Plan:
    """Work out every change, and refuse whatever is not understood. Nothing is written."""
    file = editor.file
    indexes = [index for index, section in enumerate(file.sections) if file.name(section) == name]
    if len(indexes) != 1:
        raise UnknownLayoutError
    section = file.sections[indexes[0]]
    section_end = section.offset + section.size
    segment_index = _segment_of(file, section)

    pointers = list(editor.pointers_into(indexes[0]))
    registered = _registered_addresses(file, _REGISTRATION_SECTIONS[name], pointers)
    containers = _pack_containers(_movable_containers(file, section, registered), section)
    if not containers:
        raise UnknownLayoutError
    _check_references(file, indexes[0], containers, pointers)

    used_end = containers[-1].new_end
    tail = _tail(file, file.segments[segment_index], section_end)
    evicted = _plan_eviction(file, section, used_end) if tail else None
    if evicted:
        used_end = evicted.new_end
    page = _page_size(file)
    cut_size = max(0, section_end - used_end) // page * page
    return Plan(indexes[0], segment_index, containers, pointers, evicted, used_end, tail, page, cut_size)


def _apply(editor: Editor, plan: Plan) -> None:
    section = editor.sections[plan.section_index]
    _update_symbols(editor, plan)
    _move_containers(editor, plan)
    editor.sections[plan.section_index] = section._replace(size=plan.containers[-1].new_end - section.offset)
    if plan.evicted:
        _evict(editor, plan.evicted)
    _split_segment(editor, plan)

    # What is left of the unused space still holds old bytes.
    cut_start = section.offset + section.size - plan.cut_size
    editor.write(plan.used_end, bytes(cut_start - plan.used_end))
    editor.cut_out(cut_start, plan.cut_size)
    editor.save()


def _check_result(stream: IO[bytes], plan: Plan) -> None:
    """Read the file again, and see that each pointer leads to its container through the new segments."""
    file = Elf(Span.of_file(stream))
    new_addresses = {move.address: move.new_address for move in plan.containers}
    expected = {pointer.place: new_addresses[pointer.target] for pointer in plan.pointers}
    found = {each.place: each.target for each in Editor(file, stream).pointers_into(plan.section_index)}
    all_are_loaded = all(
        file.at_address(move.new_address).start == move.new_offset for move in plan.containers
    )
    if found != expected or not all_are_loaded:
        raise FailedError(
            "once made smaller, it does not point at its GPU code",
            "report this, with the wheel; meanwhile `slice: never` builds each arch set by itself",
        )


def _is_ordinary(segment: Segment) -> bool:
    """Whether a segment's numbers agree with each other, as a linker's do."""
    is_plausible = segment.size <= segment.memory_size and segment.address + segment.memory_size < 1 << 63
    return is_plausible and segment.physical_address == segment.address


def _relr_places(entries: Iterator[int]) -> Iterator[int]:
    """The addresses that a RELR table relocates.

    An even entry is an address. An odd one is a bitmap of the 63 words that come next.
    """
    next_place = 0
    for entry in entries:
        if entry % 2 == 0:
            yield entry
            next_place = entry + _WORD.size
            continue
        for bit in range(63):
            if entry >> (bit + 1) & 1:
                yield next_place + bit * _WORD.size
        next_place += 63 * _WORD.size


def _segment_of(file: Elf, section: Section) -> int:
    """The index of the one segment that touches a section, which must load all of it."""
    touching = [
        i for i, segment in enumerate(file.segments) if _overlaps(segment, section.offset, section.size)
    ]
    if len(touching) != 1:
        raise UnknownLayoutError
    segment = file.segments[touching[0]]
    is_loaded_there = section.address - section.offset == segment.address - segment.offset
    if (
        segment.type != elf.PT_LOAD
        or not is_loaded_there
        or not _contains(segment, section.offset, section.size)
    ):
        raise UnknownLayoutError
    return touching[0]


def _overlaps(part: Segment | Section, offset: int, size: int) -> bool:
    """Whether a segment or a section has bytes in a range of the file."""
    is_stored = part.size > 0 and not (isinstance(part, Section) and part.type == elf.SHT_NOBITS)
    return is_stored and part.offset < offset + size and offset < part.offset + part.size


def _contains(outer: Segment | Section, offset: int, size: int) -> bool:
    """Whether a range of the file lies within a segment or a section."""
    return outer.offset <= offset and offset + size <= outer.offset + outer.size


def _registered_addresses(file: Elf, registration: bytes, pointers: Sequence[Pointer]) -> set[int]:
    """The addresses that the registration records in this section point at."""
    records = file.section_named(registration)
    if records is None:
        raise UnknownLayoutError
    record_addresses = range(records.address, records.address + records.size)
    return {pointer.target for pointer in pointers if pointer.place in record_addresses}


def _movable_containers(file: Elf, section: Section, registered: set[int]) -> Iterator[Span]:
    """Yield the span of each container in a section. A parsed container is too large to keep.

    Code can compute a container's address, which leaves no trace. The compilers' own code never does, so each
    container must have a registration record, which only a compiler makes.
    """
    load_bias = section.address - section.offset
    for found in finder.scan(file.span, limits.Budget(file.span.size), data=False):
        if isinstance(found, str):
            # Behind code of an unknown kind there may be containers that were not seen.
            raise UnknownLayoutError
        span = found.container.span
        if not _contains(section, span.start, span.size):
            continue
        if span.start + load_bias not in registered and not _is_link_stub(found.container):
            raise UnknownLayoutError
        yield span


def _pack_containers(containers: Iterable[Span], section: Section) -> list[Move]:
    """A new place for each container, with no more space between them than their alignment needs."""
    load_bias = section.address - section.offset
    moves = []
    end = section.offset
    for span in containers:
        address = span.start + load_bias
        alignment = math.gcd(address, max(section.alignment, _TABLE_ALIGNMENT))
        new_offset = end + -(end + load_bias) % alignment
        moves.append(Move(span.start, address, span.size, new_offset, new_offset + load_bias))
        end = new_offset + span.size
    return moves


def _check_references(file: Elf, index: int, containers: Sequence[Move], pointers: Sequence[Pointer]) -> None:
    """Check that every pointer and exported symbol that leads into the section is at a container's start."""
    starts = {container.address for container in containers}
    if any(pointer.target not in starts for pointer in pointers):
        raise UnknownLayoutError

    for table in file.sections:
        if table.type == elf.SHT_DYNSYM:
            exported = {symbol.value for symbol in file.symbols(table) if symbol.section == index}
            if not exported <= starts:
                raise UnknownLayoutError


def _is_link_stub(container: Container) -> bool:
    """Whether it is the empty container that nvcc adds to every link.

    Where nothing is relocatable, its registration record is optimised away.
    """
    images, has_kernels = container.describe()
    return bool(images) and not has_kernels


def _tail(file: Elf, segment: Segment, section_end: int) -> Segment | None:
    """The part of a segment from the first section after the containers on."""
    rest = segment.offset + segment.size - section_end
    if rest == 0 and segment.memory_size == segment.size:
        return None
    later = [section.offset for section in file.sections if _overlaps(section, section_end, rest)]
    if not later:
        raise UnknownLayoutError
    skipped = min(later) - segment.offset
    return segment._replace(
        offset=segment.offset + skipped,
        address=segment.address + skipped,
        physical_address=segment.physical_address + skipped,
        size=segment.size - skipped,
        memory_size=segment.memory_size - skipped,
    )


def _plan_eviction(file: Elf, containers: Section, free_offset: int) -> Move | None:
    """The move that frees one row behind the table of segments. None if that row is free already."""
    row_size = file.layout.segment.size
    table_start = file.header.segments_offset
    row_start = table_start + len(file.segments) * row_size
    table_size = row_start + row_size - table_start
    if not any(
        each.type == elf.PT_LOAD and _contains(each, table_start, table_size) for each in file.segments
    ):
        raise UnknownLayoutError

    in_the_way = [section for section in file.sections if _overlaps(section, row_start, row_size)]
    if not in_the_way:
        return None
    start = min(section.offset for section in in_the_way)
    end = max(section.offset + section.size for section in in_the_way)
    # One segment may cover several notes, which then move together.
    for segment in file.segments:
        if segment.type not in (elf.PT_LOAD, elf.PT_PHDR) and _overlaps(segment, start, end - start):
            start = min(start, segment.offset)
            end = max(end, segment.offset + segment.size)

    moving = [section for section in file.sections if _overlaps(section, start, end - start)]
    table_addresses = {value for _, tag, value in dynamic.entries(file) if tag in _TAGS_OF_MOVABLE_TABLES}
    for section in moving:
        is_movable = section.type == elf.SHT_NOTE or section.address in table_addresses
        is_inside = start <= section.offset and section.offset + section.size <= end
        if not is_movable or not is_inside or section.alignment > _TABLE_ALIGNMENT:
            raise UnknownLayoutError

    new_offset = free_offset + (start - free_offset) % _TABLE_ALIGNMENT
    address = start + moving[0].address - moving[0].offset
    return Move(start, address, end - start, new_offset, new_offset + containers.address - containers.offset)


def _page_size(file: Elf) -> int:
    """The page size, modulo which a segment's offset and address must stay equal."""
    declared = max(segment.alignment for segment in file.segments if segment.type == elf.PT_LOAD)
    if file.header.machine != elf.EM_X86_64:
        return max(declared, _SMALLEST_PAGE)
    # Older linkers declare 2 MiB, though x86-64 maps files in pages of 4 KiB.
    needed = max(section.alignment for section in file.sections)
    return max(_SMALLEST_PAGE, min(declared, needed))


def _update_symbols(editor: Editor, plan: Plan) -> None:
    """Update the symbols that point into moved containers or evicted sections."""
    file = editor.file
    moves = {move.address: move for move in plan.containers}
    last = plan.containers[-1]
    evicted = plan.evicted
    evicted_sections = _sections_in(file, evicted) if evicted else set()

    for table in file.sections:
        if table.type not in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
            continue
        for number, symbol in enumerate(file.symbols(table)):
            if symbol.section == plan.section_index and symbol.value in moves:
                move = moves[symbol.value]
                changed = symbol._replace(value=move.new_address, size=min(symbol.size, move.size))
            elif symbol.section == plan.section_index:
                # A label for a debugger, whose bytes may be gone.
                changed = symbol._replace(value=min(symbol.value, last.new_address + last.size), size=0)
            elif evicted and symbol.section in evicted_sections:
                changed = symbol._replace(value=symbol.value + evicted.new_address - evicted.address)
            else:
                continue
            editor.write(table.offset + number * file.layout.symbol.size, file.layout.symbol.pack(*changed))


def _sections_in(file: Elf, move: Move) -> set[int]:
    """The indexes of the sections that a move takes along."""
    return {
        index for index, section in enumerate(file.sections) if _overlaps(section, move.offset, move.size)
    }


def _move_containers(editor: Editor, plan: Plan) -> None:
    end = plan.containers[0].new_offset
    for move in plan.containers:
        editor.write(end, bytes(move.new_offset - end))
        editor.copy(move.offset, move.new_offset, move.size)
        end = move.new_end

    new_addresses = {move.address: move.new_address for move in plan.containers}
    for pointer in plan.pointers:
        for offset in pointer.stored_at:
            editor.write(offset, _WORD.pack(new_addresses[pointer.target]))


def _evict(editor: Editor, move: Move) -> None:
    editor.copy(move.offset, move.new_offset, move.size)
    editor.write(move.offset, bytes(move.size))
    offset_change = move.new_offset - move.offset
    address_change = move.new_address - move.address

    for index, section in enumerate(editor.sections):
        if _overlaps(section, move.offset, move.size):
            editor.sections[index] = section._replace(
                offset=section.offset + offset_change, address=section.address + address_change
            )
    for index, segment in enumerate(editor.segments):
        if segment.type != elf.PT_LOAD and _overlaps(segment, move.offset, move.size):
            editor.segments[index] = segment._replace(
                offset=segment.offset + offset_change,
                address=segment.address + address_change,
                physical_address=segment.physical_address + address_change,
            )
    for offset, tag, value in list(dynamic.entries(editor.file)):
        if tag in _TAGS_OF_MOVABLE_TABLES and move.address <= value < move.address + move.size:
            editor.write(offset, editor.file.layout.dynamic.pack(tag, value + address_change))


def _split_segment(editor: Editor, plan: Plan) -> None:
    segment = editor.segments[plan.segment_index]
    head_size = plan.used_end - segment.offset
    editor.segments[plan.segment_index] = segment._replace(size=head_size, memory_size=head_size)
    if plan.tail:
        editor.segments.insert(plan.segment_index + 1, plan.tail)

    table_size = len(editor.segments) * editor.file.layout.segment.size
    for index, segment in enumerate(editor.segments):
        if segment.type == elf.PT_LOAD:
            editor.segments[index] = segment._replace(alignment=min(segment.alignment, plan.page))
        elif segment.type == elf.PT_PHDR:
            editor.segments[index] = segment._replace(size=table_size, memory_size=table_size)
