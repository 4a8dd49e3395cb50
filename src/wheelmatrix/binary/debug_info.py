"""A library's DWARF debug information: measuring it, taking it out, and saving it as a file for gdb.

This happens after the repair, so that it covers the libraries that auditwheel copies in. binutils would lay
the file out anew, which breaks some that patchelf has edited. Here the loaded bytes only move by whole pages.
"""

import hashlib
import struct
from array import array
from collections.abc import Iterator
from typing import IO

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
    for start, end in reversed(list(_ranges(removed))):
        parts: list[Section | Segment] = [*editor.sections, *editor.segments]
        alignment = max([_WORD_SIZE, *(part.alignment for part in parts if part.offset >= end)])
        left = (end - start) % alignment
        editor.write(start, bytes(left))
        editor.cut_out(start + left, end - start - left)
    editor.save()


def save(stream: IO[bytes], target: IO[bytes]) -> str:
    """Write a file's debug information to ``target``, and return the build id that now joins the two.

    The id is a digest of the file as it is now. The linker's own may cover a temporary path, or be a
    constant, and an index must never have two different files for one id.
    """
    if _opened(stream).file.section_named(_BUILD_ID_NAME) is None:
        _add_note(_opened(stream))
    editor = _opened(stream)
    note = editor.file.section_named(_BUILD_ID_NAME)
    assert note
    offset, size = note.offset + len(_NOTE_HEADER), note.size - len(_NOTE_HEADER)
    editor.write(offset, bytes(size))
    digest = hashlib.shake_256()
    for chunk in editor.file.span.chunks():
        digest.update(chunk)
    editor.write(offset, digest.digest(size))
    _write_without_code(editor.file, target)
    return digest.hexdigest(size)


def _holds(segment: Segment, section: Section) -> bool:
    """A linker script or a packer can put anything into a segment, which must then stay whole."""
    return segment.offset < section.offset + section.size and section.offset < segment.offset + segment.size


def _opened(stream: IO[bytes]) -> Editor:
    return Editor(Elf(Span.of_file(stream)), stream)


def _ranges(removed: list[Section]) -> Iterator[tuple[int, int]]:
    """The start and the end of each run of sections that have only padding between them."""
    first, *others = sorted(removed, key=lambda section: section.offset)
    start, end = first.offset, first.offset + first.size
    for section in others:
        if section.offset - end >= _WORD_SIZE:
            yield start, end
            start = section.offset
        end = section.offset + section.size
    yield start, end


def _drop_from_tables(editor: Editor, removed: list[Section]) -> None:
    """Take sections out of the section table, and correct all that names a section by its index."""
    kept = {index: section for index, section in enumerate(editor.sections) if section not in removed}
    new_index = {old: new for new, old in enumerate(kept)}

    def of_symbol(index: int) -> int:
        return index if index >= elf.SHN_LORESERVE else new_index.get(index, elf.SHN_ABS)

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


def _add_note(editor: Editor) -> None:
    """Give a file that was linked without a build id the room for one, at its end."""
    note = _NOTE_HEADER + bytes(_BUILD_ID_SIZE)
    old_names = editor.file.section_names.read()
    names = old_names + _BUILD_ID_NAME + b"\0"
    note_offset = _aligned(editor.size)
    names_offset = note_offset + len(note)
    editor.write(note_offset, note + names)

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
