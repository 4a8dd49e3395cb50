"""Writing a wheel and its RECORD, from members that are compressed already."""

import base64
import contextlib
import csv
import hashlib
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import IO, NamedTuple

from isal import isal_zlib

from wheelmatrix.binary.span import Span
from wheelmatrix.util import process, store

# An empty deflate block that is marked as final. It ends a stream of flushed blocks.
_LAST_BLOCK = Span.of_bytes(b"\x03\x00")
_BLOCKS_AT_ONCE = 16


class Content(NamedTuple):
    """A member's bytes as they will lie in the zip file, and the facts about what they inflate to."""

    stored: Sequence[Span]
    method: int
    size: int
    crc: int
    sha256: bytes


def measure(stored: Sequence[Span], method: int, chunks: Iterable[bytes]) -> Content:
    """The content of a member that lies in the zip file as ``stored``, and inflates to ``chunks``."""
    size = 0
    crc = 0
    digest = hashlib.sha256()
    for chunk in chunks:
        size += len(chunk)
        crc = isal_zlib.crc32(chunk, crc)
        digest.update(chunk)
    return Content(stored, method, size, crc, digest.digest())


def deflated(data: bytes) -> Content:
    """The content of a small member."""
    block = Span.of_bytes(_deflate(data))
    return measure([block, _LAST_BLOCK], zipfile.ZIP_DEFLATED, [data])


class Deflater:
    """Deflates large members in independent blocks.

    So threads share the work, their number does not change the bytes, and a block is compressed once
    however often it comes: the zeros in a slice, and the host code in all slices of a library. It uses
    zlib, as ISA-L's output is larger and differs from one CPU to the next.
    """

    def __init__(self, pool: Executor, scratch: IO[bytes]) -> None:
        self._pool = pool
        self._scratch = scratch
        # By the digest of a block: the offset and size of its deflated form in the scratch file.
        self._places: dict[bytes, tuple[int, int]] = {}

    def deflate(self, data: Span) -> Content:
        """The content of a member. It stays valid as long as the scratch file is open."""
        digests: list[bytes] = []
        chunks = data.chunks()
        while batch := list(itertools.islice(chunks, _BLOCKS_AT_ONCE)):
            process.check_stopped()
            digests += self._deflate_batch(batch)
        scratch = Span.of_file(self._scratch)
        blocks = [scratch.part(*self._places[digest], "a block") for digest in digests]
        return measure([*blocks, _LAST_BLOCK], zipfile.ZIP_DEFLATED, data.chunks())

    def _deflate_batch(self, blocks: Sequence[bytes]) -> list[bytes]:
        """Deflate the blocks that were not seen before, and return the digests of them all."""
        digests = [hashlib.sha256(block).digest() for block in blocks]
        unseen = {}
        for digest, block in zip(digests, blocks, strict=True):
            if digest not in self._places:
                unseen[digest] = block
        packed_blocks = self._pool.map(_deflate, unseen.values())
        for digest, packed in zip(unseen, packed_blocks, strict=True):
            self._places[digest] = (self._scratch.tell(), len(packed))
            self._scratch.write(packed)
        return digests


class Writer:
    """Takes a wheel's members one by one, then its RECORD."""

    def __init__(self, file: IO[bytes], directory: zipfile.ZipFile) -> None:
        self._file = file
        self._directory = directory
        self._record = io.StringIO()
        self._rows = csv.writer(self._record, lineterminator="\n")

    def add(self, name: str, like: zipfile.ZipInfo, content: Content) -> None:
        """Add a member, with the date and permissions of ``like``."""
        process.check_stopped()
        self._put(name, like, content)
        is_folder = name.endswith("/")
        if not is_folder:
            digest = base64.urlsafe_b64encode(content.sha256).rstrip(b"=").decode()
            self._rows.writerow((name, f"sha256={digest}", content.size))

    def add_record(self, name: str, like: zipfile.ZipInfo) -> None:
        """End the wheel with its RECORD, which lists itself without a hash."""
        self._rows.writerow((name, "", ""))
        record = self._record.getvalue().encode()
        self._put(name, like, deflated(record))

    def _put(self, name: str, like: zipfile.ZipInfo, content: Content) -> None:
        # zipfile would compress the data again, so it writes only the headers and the directory.
        info = zipfile.ZipInfo(name, like.date_time)
        info.create_system = like.create_system
        info.external_attr = like.external_attr
        info.compress_type = content.method
        info.file_size = content.size
        info.CRC = content.crc
        info.compress_size = sum(span.size for span in content.stored)
        info.header_offset = self._file.tell()
        self._file.write(info.FileHeader())
        for span in content.stored:
            self._file.writelines(span.chunks())
        self._directory.filelist.append(info)
        self._directory.start_dir = self._file.tell()


@contextlib.contextmanager
def created(path: Path) -> Iterator[Writer]:
    """A wheel that appears under its name only if the block ends well."""
    with (
        store.atomic(path) as temporary,
        temporary.open("wb") as file,
        zipfile.ZipFile(file, "w") as directory,
    ):
        yield Writer(file, directory)


def _deflate(block: bytes) -> bytes:
    """Raw deflate data that ends on a whole byte and is not final, so that another block can follow."""
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return packer.compress(block) + packer.flush(zlib.Z_SYNC_FLUSH)
