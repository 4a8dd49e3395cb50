"""Reading a zip file that is not trusted.

zipfile parses the directory. The members are read here, which is faster, works from several threads, and
gives access to their compressed bytes.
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
from wheelmatrix.util.errors import InputError

MAGIC = b"PK"

# The magic, and the lengths of the name and of the extra field that follow.
_LOCAL_HEADER = Struct("<4s22xHH")
_LOCAL_MAGIC = b"PK\x03\x04"
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_STEP_FOR_HEAD = 512
_LARGEST_IN_MEMORY = 8 * limits.MIB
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

        # A member has the room up to the next one's start. Zip bombs let many members share their data.
        starts = sorted(member.header_offset for member in members)
        self._room = {start: end - start for start, end in itertools.pairwise([*starts, file.size])}
        if len(self._room) < len(members):
            raise DamagedError("its members overlap", _UNSAFE)

    def stored(self, member: ZipInfo) -> Span:
        """A member's bytes as they lie in the file."""
        if member.flag_bits & _ENCRYPTED_FLAG or member.compress_type not in _METHODS:
            raise InputError(
                "it is encrypted, or compressed by another method than deflate",
                "unpack the wheel, and pack it again with `wheel pack`",
            )
        room = self._file.part(member.header_offset, self._room[member.header_offset], "a member")
        magic, name_size, extra_size = room.unpack(_LOCAL_HEADER, 0, "a member's header")
        name_in_header = room.peek(_LOCAL_HEADER.size, name_size)
        name_in_directory = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_FLAG else "cp437")
        if magic != _LOCAL_MAGIC or name_in_header != name_in_directory:
            raise DamagedError("its header disagrees with the zip directory")
        return room.part(_LOCAL_HEADER.size + name_size + extra_size, member.compress_size, "its data")

    def head(self, member: ZipInfo, size: int) -> bytes:
        """A member's first bytes."""
        head = b""
        for piece in self._pieces(member, _STEP_FOR_HEAD):
            head += piece
            if len(head) >= size:
                break
        return head[:size]

    def chunks(self, member: ZipInfo) -> Iterator[bytes]:
        """A member's contents, checked against its declared size and checksum."""
        size = 0
        checksum = 0
        for piece in self._pieces(member, CHUNK):
            size += len(piece)
            if size > member.file_size:
                break
            checksum = isal_zlib.crc32(piece, checksum)
            yield piece
        if size != member.file_size:
            raise DamagedError(f"it does not inflate to its declared {member.file_size} bytes")
        if checksum != member.CRC:
            raise DamagedError("its checksum is wrong")

    @contextlib.contextmanager
    def extracted(self, member: ZipInfo) -> Iterator[Span]:
        """A member's contents for random access. A large one lies in a nameless temporary file."""
        if member.file_size <= _LARGEST_IN_MEMORY:
            yield Span.of_bytes(b"".join(self.chunks(member)))
            return
        with tempfile.TemporaryFile() as file:
            file.writelines(self.chunks(member))
            yield Span.of_file(file)

    def _pieces(self, member: ZipInfo, step: int) -> Iterator[bytes]:
        stored = self.stored(member)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            yield from compression.inflate(stored, raw=True, step=step)
        else:
            for offset in range(0, stored.size, step):
                yield stored.peek(offset, step)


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
    """A file that limits the size of one read.

    zipfile reads the directory in one call, and parses all of it before its entries can be counted.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        limits.check_size(size or 0, limits.ZIP_DIRECTORY, "its zip directory")
        return super().read(size)


def _check_names(members: Iterable[ZipInfo]) -> None:
    destinations = set()
    for member in members:
        name = member.filename
        limits.check(len(name), limits.MEMBER_NAME, "characters in a member's name")
        # zipfile cuts a name at a zero byte, where another reader may not.
        if _escapes(name) or "\0" in member.orig_filename:
            raise DamagedError(f"the member {name!r} would land outside the wheel's folder", _UNSAFE)
        destination = posixpath.normpath(name)
        if destination in destinations:
            raise DamagedError(f"the member {name!r} appears twice", _UNSAFE)
        destinations.add(destination)


def _escapes(name: str) -> bool:
    """Whether a name leads out of the folder that it is unpacked into, on Linux or on Windows."""
    parts = name.replace("\\", "/").split("/")
    is_absolute = not parts[0]
    names_a_drive = parts[0][1:] == ":"
    return is_absolute or names_a_drive or ".." in parts
