"""Reading, writing and digesting files, and the ELF files that a compiler made."""

import contextlib
import hashlib
import json
import mmap
import os
import re
import struct
from typing import Any

_ELF64_MAGIC = b"\x7fELF\x02"
# e_shoff, e_shentsize, e_shnum and e_shstrndx of the file's header.
_FILE_HEADER = struct.Struct("<40xQ10xHHH")
# sh_name, sh_offset and sh_size of a section's header.
_SECTION_HEADER = struct.Struct("<I20xQQ")
_GPU_SECTIONS = (b".nv_fatbin", b".hip_fatbin")
_NVCC_FILE_SYMBOL = rb"\0tmpxft_([0-9a-f]{8})[^\0]*\.cudafe1\.(?:cpp|stub\.c)(?=\0)"


def read(path: str) -> bytes:
    """A file's contents, or none if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def write(path: str, contents: bytes) -> None:
    """Write a file, so that another process sees all of it or none."""
    partial = f"{path}.{os.getpid()}.partial"
    with open(partial, "wb") as file:
        file.write(contents)
    os.replace(partial, path)


def read_json(path: str) -> Any:
    """A file's value, or None if there is no such file."""
    contents = read(path)
    return json.loads(contents) if contents else None


def write_json(path: str, value: object) -> None:
    write(path, json.dumps(value).encode())


def append_json(path: str, value: object) -> None:
    """Add a line to a log. It takes one write, so that the lines of several processes do not mix."""
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")


def digest(data: str | bytes | memoryview) -> str:
    if isinstance(data, str):
        data = os.fsencode(data)
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def gpu_fingerprint(path: str) -> str:
    """The digest of a library's GPU code, which survives renaming, stripping and patchelf.

    It is empty for a file without GPU code.
    """
    return _fingerprint(path, _GPU_SECTIONS)


def host_fingerprint(path: str) -> str:
    """The same for its code for the CPU."""
    return _fingerprint(path, (b".text",))


def _fingerprint(path: str, names: tuple[bytes, ...]) -> str:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _digest_section(data, names)
    except (OSError, ValueError, IndexError, struct.error):
        return ""


def erase_process_id(path: str) -> None:
    """Zero the process id that nvcc leaves in the name of a symbol, or no two builds would agree."""
    with (
        contextlib.suppress(OSError, ValueError),
        open(path, "r+b") as file,
        mmap.mmap(file.fileno(), 0) as data,
    ):
        for start, end in [found.span(1) for found in re.finditer(_NVCC_FILE_SYMBOL, data)]:
            data[start:end] = b"0" * (end - start)


def _digest_section(data: mmap.mmap, wanted: tuple[bytes, ...]) -> str:
    if data[: len(_ELF64_MAGIC)] != _ELF64_MAGIC:
        return ""
    table, header_size, count, names_index = _FILE_HEADER.unpack_from(data)
    sections = [_SECTION_HEADER.unpack_from(data, table + index * header_size) for index in range(count)]
    _, names, _ = sections[names_index]
    for name_offset, offset, size in sections:
        start = names + name_offset
        if data[start : data.find(b"\0", start)] in wanted:
            with memoryview(data) as view:
                return digest(view[offset : offset + size])
    return ""
