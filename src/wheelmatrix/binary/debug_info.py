"""A library's DWARF debug information: measuring it, taking it out, and saving it as a file for gdb.

This happens after the repair, so that it covers the libraries that auditwheel copies in. binutils would lay
the file out anew, which breaks some that patchelf has edited. Here the loaded bytes only move by whole pages.
"""

import hashlib
import struct
from array import array
from typing import IO, NamedTuple

from wheelmatrix.binary import dynamic, editing, elf
from wheelmatrix.binary.editing import Editor
from wheelmatrix.binary.elf import Elf, Section, Segment
from wheelmatrix.binary.span import Span

_DEBUG_NAMES = (b".debug_", b".zdebug_", b".rela.debug_", b".gdb_index")
_BUILD_ID_NAME = b".note.gnu.build-id"
_BUILD_ID_SIZE = 20
# A note's header: the sizes of its owner's name and of its value, its type, and the name.
_NOTE_HEADER = struct.pack("<III4s", 4, _BUILD_ID_SIZE, 3, b"GNU")
_WORD_SIZE = 8
# A symbol takes twelve 16-bit words, and the fourth is the index of its section.
_SECTION_INDEXES_OF_SYMBOLS = slice(3, None, 12)


class _Block(NamedTuple):
    """Bytes of a file that stay together."""

    offset: int
    size: int
    alignment: int
    is_loaded: bool

    @property
    def end(self) -> int:
        return self.offset + self.size


def sections(file: Elf) -> list[Section]:
    """The sections that ``strip`` takes out. A file that is itself split debug information has none."""
    if not editing.can_edit(file) or dynamic.is_debug_information(file):
        return []
    unloaded = [section for section in file.sections if not section.flags & elf.SHF_ALLOC]
    stored = [section for section in unloaded if section.type != elf.SHT_NOBITS]
    named = [section for section in stored if file.name(section).startswith(_DEBUG_NAMES)]
    return [section for section in named if not any(_holds(each, section) for each in file.segments)]


def strip(stream: IO[bytes]) -> None:
    """Take the debug information out of a file. Its symbols stay, so a backtrace still has names."""
    editor = _opened(stream)
    removed = sections(editor.file)
    _drop_from_tables(editor, removed)
    _close_gaps(editor, min(section.offset for section in removed))
    editor.save()


def split(stream: IO[bytes], target: IO[bytes], source: str) -> str:
    """Move a file's debug information to ``target``, and return the build id that now joins the two.

    The id is a digest of the stripped file and of ``source``, which stands for the line numbers. The
    linker's own covers the debug information, whose temporary names differ from build to build.
    """
    if _opened(stream).file.section_named(_BUILD_ID_NAME) is None:
        _add_note(_opened(stream))
    _write_without_code(_opened(stream).file, target)
    strip(stream)

    _, size = _build_id_place(_opened(stream).file)
    _set_build_id(stream, bytes(size))
    digest = hashlib.shake_256(source.encode())
    for chunk in Span.of_file(stream).chunks():
        digest.update(chunk)
    for file in (stream, target):
        _set_build_id(file, digest.digest(size))
    return digest.hexdigest(size)


def _build_id_place(file: Elf) -> tuple[int, int]:
    """Its offset and its size."""
    note = file.section_named(_BUILD_ID_NAME)
    assert note
    return note.offset + len(_NOTE_HEADER), note.size - len(_NOTE_HEADER)


def _set_build_id(stream: IO[bytes], build_id: bytes) -> None:
    editor = _opened(stream)
    offset, _ = _build_id_place(editor.file)
    editor.write(offset, build_id)


def _holds(segment: Segment, section: Section) -> bool:
    """A linker script or a packer can put anything into a segment, which must then stay whole."""
    return segment.offset < section.offset + section.size and section.offset < segment.offset + segment.size


def _opened(stream: IO[bytes]) -> Editor:
    return Editor(Elf(Span.of_file(stream)), stream)


def _close_gaps(editor: Editor, start: int) -> None:
    """Move all that is in use behind an offset as far forward as it can go.

    So the result does not depend on how much debug information there was.
    """
    # Linux before 5.18 finds a program's segment table by its offset, and patchelf may have put that last.
    is_program = any(segment.type == elf.PT_INTERP for segment in editor.segments)
    may_move_segments = not (is_program and editor.header.segments_offset > start)
    moves = [(start, start, 0)]
    end = start
    for block in _blocks_in_use(editor, start):
        can_move = may_move_segments or not block.is_loaded
        offset = end + (block.offset - end) % block.alignment if can_move else block.offset
        editor.write(end, bytes(offset - end))
        editor.copy(block.offset, offset, block.size)
        moves.append((block.offset, offset, block.size))
        end = offset + block.size

    def moved(offset: int) -> int:
        if offset < start:
            return offset
        old, new, size = max(move for move in moves if move[0] <= offset)
        return new + min(offset - old, size)

    editor.relocate(moved, end)


def _blocks_in_use(editor: Editor, start: int) -> list[_Block]:
    """What lies behind an offset, in order. Parts that overlap are one block."""
    header = editor.header
    stored = [section for section in editor.sections if section.type != elf.SHT_NOBITS]
    parts = [_Block(each.offset, each.size, each.alignment, False) for each in stored]
    parts += [_Block(each.offset, each.size, each.alignment, True) for each in editor.segments]
    parts.append(
        _Block(header.sections_offset, len(editor.sections) * header.section_size, _WORD_SIZE, False)
    )
    # A packer may have appended data that no table knows of.
    known_end = max(editor.file.size, *(part.end for part in parts))
    parts.append(_Block(known_end, editor.size - known_end, 1, False))

    blocks: list[_Block] = []
    for part in sorted(part for part in parts if part.offset >= start and part.size > 0):
        block = part._replace(alignment=max(part.alignment, 1))
        if blocks and block.offset < blocks[-1].end:
            last = blocks.pop()
            size = max(last.end, block.end) - last.offset
            block = _Block(
                last.offset, size, max(last.alignment, block.alignment), last.is_loaded or block.is_loaded
            )
        blocks.append(block)
    return blocks


def _drop_from_tables(editor: Editor, removed: list[Section]) -> None:
    """Take sections out of the section table, and correct all that names a section by its index."""
    kept = {index: section for index, section in enumerate(editor.sections) if section not in removed}
    new_index = {old: new for new, old in enumerate(kept)}

    def of_symbol(index: int) -> int:
        return index if index >= elf.SHN_LORESERVE else new_index.get(index, elf.SHN_ABS)

    _erase_section_table(editor)
    editor.sections = []
    for section in kept.values():
        if section.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
            words = array("H", editor.file.contents(section).read())
            indexes = words[_SECTION_INDEXES_OF_SYMBOLS]
            words[_SECTION_INDEXES_OF_SYMBOLS] = array("H", map(of_symbol, indexes))
            editor.write(section.offset, words.tobytes())
        info_is_index = section.type in (elf.SHT_REL, elf.SHT_RELA) or section.flags & elf.SHF_INFO_LINK
        info = new_index.get(section.info, 0) if info_is_index else section.info
        editor.sections.append(section._replace(link=new_index.get(section.link, 0), info=info))
    editor.header = editor.header._replace(names_index=new_index[editor.header.names_index])


def _erase_section_table(editor: Editor) -> None:
    """patchelf puts it into a segment, where its old rows would stay."""
    header = editor.header
    editor.write(header.sections_offset, bytes(header.section_count * header.section_size))


def _add_note(editor: Editor) -> None:
    """Give a file that was linked without a build id the room for one, at its end."""
    note = _NOTE_HEADER + bytes(_BUILD_ID_SIZE)
    old_names = editor.file.section_names.read()
    names = old_names + _BUILD_ID_NAME + b"\0"
    note_offset = _aligned(editor.size)
    names_offset = note_offset + len(note)
    editor.write(note_offset, note + names)

    _erase_section_table(editor)
    index = editor.header.names_index
    editor.sections[index] = editor.sections[index]._replace(offset=names_offset, size=len(names))
    editor.sections.append(Section(len(old_names), elf.SHT_NOTE, 0, 0, note_offset, len(note), 0, 0, 4, 0))
    editor.header = editor.header._replace(sections_offset=_aligned(editor.size))
    editor.save()


def _write_without_code(file: Elf, target: IO[bytes]) -> None:
    """Write what ``objcopy --only-keep-debug`` would: every header, the notes, and all that is not loaded."""
    layout = file.layout
    target.write(bytes(file.header.size))
    for segment in file.segments:
        target.write(layout.segment.pack(*segment._replace(offset=0, size=0)))

    table = [file.sections[0]]
    for section in file.sections[1:]:
        offset = target.seek(_aligned(target.tell()))
        if section.flags & elf.SHF_ALLOC and section.type != elf.SHT_NOTE:
            section = section._replace(type=elf.SHT_NOBITS)
        if section.type != elf.SHT_NOBITS:
            target.writelines(file.contents(section).chunks())
        table.append(section._replace(offset=offset))
    table_offset = target.seek(_aligned(target.tell()))
    target.writelines(layout.section.pack(*section) for section in table)

    header = file.header._replace(segments_offset=file.header.size, sections_offset=table_offset)
    target.seek(0)
    target.write(file.span.peek(0, elf.IDENT_SIZE) + layout.header.pack(*header))


def _aligned(offset: int) -> int:
    return offset + -offset % _WORD_SIZE
