"""Changing a linked ELF file in place."""

import os
import struct
from collections.abc import Callable
from typing import IO

from wheelmatrix.binary import elf
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.span import CHUNK, DamagedError


def can_edit(file: Elf) -> bool:
    """Whether it is a library or a program of a platform that we build for."""
    header = file.header
    is_linked = header.type in (elf.ET_EXEC, elf.ET_DYN)
    # With more sections than the header can count, some of its fields mean something else.
    return is_linked and file.layout is elf.LITTLE_ENDIAN_64 and header.section_count > 0


class Editor:
    """A file that is open for writing. The tables are edited in memory, until ``save``."""

    def __init__(self, file: Elf, stream: IO[bytes]) -> None:
        self.file = file
        self.header = file.header
        self.sections = list(file.sections)
        self.segments = list(file.segments)
        self._descriptor = stream.fileno()

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def write(self, offset: int, data: bytes) -> None:
        while data:
            # On a full disk, a write stops short before one fails.
            written = os.pwrite(self._descriptor, data, offset)
            offset += written
            data = data[written:]

    def copy(self, source: int, destination: int, size: int) -> None:
        """Copy bytes within the file. If the two ranges overlap, the destination must come first."""
        if source == destination:
            return
        for done in range(0, size, CHUNK):
            data = os.pread(self._descriptor, min(CHUNK, size - done), source + done)
            self.write(destination + done, data)

    def cut_out(self, offset: int, size: int) -> None:
        """Remove bytes from the file, and lower the offsets of all that lies behind them."""

        def lowered(old: int) -> int:
            return old - size if old >= offset + size else min(old, offset)

        file_size = self.size
        self.copy(offset + size, offset, file_size - offset - size)
        self.relocate(lowered, file_size - size)

    def relocate(self, new_offset: Callable[[int], int], file_size: int) -> None:
        """Bring the tables and the file's size in line with bytes that were moved."""
        os.ftruncate(self._descriptor, file_size)
        self.sections = [section._replace(offset=new_offset(section.offset)) for section in self.sections]
        self.segments = [segment._replace(offset=new_offset(segment.offset)) for segment in self.segments]
        self.header = self.header._replace(
            segments_offset=new_offset(self.header.segments_offset),
            sections_offset=new_offset(self.header.sections_offset),
        )

    def save(self) -> None:
        """Write the header and both tables."""
        layout = self.file.layout
        header = self.header._replace(segment_count=len(self.segments), section_count=len(self.sections))
        self.write(elf.IDENT_SIZE, layout.header.pack(*header))
        try:
            segments = b"".join(layout.segment.pack(*segment) for segment in self.segments)
            sections = b"".join(layout.section.pack(*section) for section in self.sections)
        except struct.error:
            # An address that was moved became negative, so it never agreed with its offset.
            raise DamagedError("its ELF sections and segments contradict each other") from None
        self.write(header.segments_offset, segments)
        self.write(header.sections_offset, sections)
