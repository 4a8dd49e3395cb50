"""Reading a zip file that may come from a stranger.

zipfile parses the directory. The members are read here: faster, from several threads, and as stored.
"""

import contextlib
import io
import itertools
import posixpath
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from struct import Struct
from zipfile import ZipInfo

from isal import isal_zlib

from wheelmatrix.binary import compression, limits
from wheelmatrix.binary.span import CHUNK, DamagedError, Span
from wheelmatrix.errors import InputError

MAGIC = b"PK"

_LOCAL_HEADER = Struct("<4s22xHH")
_LOCAL_MAGIC = b"PK\x03\x04"
_ENCRYPTED, _UTF8 = 0x1, 0x800
_IN_MEMORY = 8 * limits.MIB
_UNSAFE = "installing it is not safe; get the wheel again, from a source you trust"


class Archive:
    """A zip file whose members are within the limits, stay inside it, and neither repeat nor overlap."""

    def __init__(self, file: Span, members: list[ZipInfo]) -> None:
        limits.check(len(members), limits.MEMBERS, "members")
        limits.check_inflated(file.size, sum(member.file_size for member in members))
        _check_names(members)
        self.members = {member.filename: member for member in members}
        self.size = file.size
        self._file = file
        starts = sorted(member.header_offset for member in members)
        self._room = {start: end - start for start, end in itertools.pairwise((*starts, file.size))}
        if len(self._room) < len(members):
            raise DamagedError("its members overlap", _UNSAFE)

    def stored(self, member: ZipInfo) -> Span:
        """A member's bytes as they lie in the file."""
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise InputError(
                "it is encrypted, or compressed by another method than deflate",
                "unpack the wheel, and pack it again with `wheel pack`",
            )
        room = self._file.part(member.header_offset, self._room[member.header_offset], "a member")
        magic, name_size, extra_size = room.unpack(_LOCAL_HEADER, 0, "a member's header")
        name = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8 else "cp437")
        if magic != _LOCAL_MAGIC or room.peek(_LOCAL_HEADER.size, name_size) != name:
            raise DamagedError("its header disagrees with the zip directory")
        return room.part(_LOCAL_HEADER.size + name_size + extra_size, member.compress_size, "its data")

    def head(self, member: ZipInfo, size: int) -> bytes:
        """A member's first bytes."""
        head = b""
        for piece in self._pieces(member, step=512):
            head += piece
            if len(head) >= size:
                break
        return head[:size]

    def chunks(self, member: ZipInfo) -> Iterator[bytes]:
        """A member's contents, checked against its declared size and checksum."""
        size = crc = 0
        for piece in self._pieces(member, CHUNK):
            size += len(piece)
            if size > member.file_size:
                break
            crc = isal_zlib.crc32(piece, crc)
            yield piece
        if size != member.file_size:
            raise DamagedError(f"it does not inflate to its declared {member.file_size} bytes")
        if crc != member.CRC:
            raise DamagedError("its checksum is wrong")

    @contextlib.contextmanager
    def extracted(self, member: ZipInfo) -> Iterator[Span]:
        """A member's contents for random access. A large one lies in a nameless temporary file."""
        if member.file_size <= _IN_MEMORY:
            yield Span.of_bytes(b"".join(self.chunks(member)))
            return
        with tempfile.TemporaryFile() as file:
            file.writelines(self.chunks(member))
            yield Span.of_file(file)

    def _pieces(self, member: ZipInfo, step: int) -> Iterable[bytes]:
        stored = self.stored(member)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            return compression.inflate(stored, raw=True, step=step)
        return (stored.peek(offset, step) for offset in range(0, stored.size, step))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    with _DirectoryFile(path) as file:
        try:
            with zipfile.ZipFile(file) as directory:
                members = directory.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
            raise DamagedError(
                f"it is not a whole zip file ({error})", "if a download was cut short, fetch it again"
            ) from None
        yield Archive(Span.of_file(file), members)


class _DirectoryFile(io.FileIO):
    """zipfile reads the directory in one call, and parses all of it before its entries can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        limits.check_size(size or 0, limits.ZIP_DIRECTORY, "its zip directory")
        return super().read(size)


def _check_names(members: Iterable[ZipInfo]) -> None:
    seen = set()
    for member in members:
        name = member.filename
        limits.check(len(name), limits.MEMBER_NAME, "characters in a member's name")
        parts = name.replace("\\", "/").split("/")
        if not parts[0] or parts[0][1:] == ":" or ".." in parts or "\0" in member.orig_filename:
            raise DamagedError(f"the member {name!r} would land outside the wheel's folder", _UNSAFE)
        if (place := posixpath.normpath(name)) in seen:
            raise DamagedError(f"the member {name!r} appears twice", _UNSAFE)
        seen.add(place)
