"""Takes the zeros out of a sliced library, so that it is small on disk too.

Slicing leaves zeros behind each container. Three steps remove them, and no code changes its address:

1. The containers move to the front of their section. The host code finds each through one pointer, in a
   registration record, and that pointer is changed.
2. The segment that holds the section is split in two, around the space that is now unused. The table of
   segments grows by one row, and what stood in that row's way moves into the unused space.
3. The whole pages of that space are cut out of the file.
"""

from typing import IO

from wheelmatrix.binary import compaction_plan, dynamic, elf, finder
from wheelmatrix.binary.compaction_plan import REGISTRATION_SECTIONS, TAGS_OF_MOVABLE_TABLES, Move, Plan
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.elf_editor import WORD, Editor, UnknownLayoutError, overlaps
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.errors import FailedError


def compact(stream: IO[bytes]) -> None:
    """Shrink a sliced shared library in place. A file whose layout is not understood stays as it is."""
    for name in REGISTRATION_SECTIONS:
        try:
            file = finder.host_elf(Span.of_file(stream))
            if file is None or file.section_named(name) is None:
                continue
            editor = Editor(file, stream)
            plan = compaction_plan.make(editor, name)
        except (UnknownLayoutError, DamagedError):
            continue
        if plan.cut_size:
            _apply(editor, plan)
            _check_result(stream, plan)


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


def _move_containers(editor: Editor, plan: Plan) -> None:
    end = plan.containers[0].new_offset
    for move in plan.containers:
        editor.write(end, bytes(move.new_offset - end))
        editor.copy(move.offset, move.new_offset, move.size)
        end = move.new_end

    new_addresses = {move.address: move.new_address for move in plan.containers}
    for pointer in plan.pointers:
        for offset in pointer.stored_at:
            editor.write(offset, WORD.pack(new_addresses[pointer.target]))


def _update_symbols(editor: Editor, plan: Plan) -> None:
    """Let the symbols follow their containers, and those of evicted sections follow these."""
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
    return {index for index, section in enumerate(file.sections) if overlaps(section, move.offset, move.size)}


def _evict(editor: Editor, move: Move) -> None:
    editor.copy(move.offset, move.new_offset, move.size)
    editor.write(move.offset, bytes(move.size))
    offset_change = move.new_offset - move.offset
    address_change = move.new_address - move.address

    for index, section in enumerate(editor.sections):
        if overlaps(section, move.offset, move.size):
            editor.sections[index] = section._replace(
                offset=section.offset + offset_change, address=section.address + address_change
            )
    for index, segment in enumerate(editor.segments):
        if segment.type != elf.PT_LOAD and overlaps(segment, move.offset, move.size):
            editor.segments[index] = segment._replace(
                offset=segment.offset + offset_change,
                address=segment.address + address_change,
                physical_address=segment.physical_address + address_change,
            )
    for offset, tag, value in list(dynamic.entries(editor.file)):
        if tag in TAGS_OF_MOVABLE_TABLES and move.address <= value < move.address + move.size:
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
