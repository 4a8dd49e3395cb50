"""Temporarily disabling a file's kernels, to see whether a test notices."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from wheelmatrix.binary import bundle, finder, limits
from wheelmatrix.binary.device_code import Container, LooseImage, PtxText
from wheelmatrix.binary.fatbin import Fatbin
from wheelmatrix.binary.span import Span

# Where a fatbin entry's header has its arch, and an arch that is newer than every GPU.
_ENTRY_ARCH_OFFSET = 0x1C
_FUTURE_ARCH = struct.pack("<I", 990)
_BUNDLE_OF_NOTHING = bundle.MAGIC + struct.pack("<Q", 0)
_NO_ELF_MAGIC = bytes(4)
# The start of a target that no driver knows: sm_80 becomes sm_00, and sm_120 becomes sm_000.
_NO_PTX_TARGET = b"00"


@contextlib.contextmanager
def kernels_disabled(path: Path) -> Iterator[None]:
    """Within the block, the file looks to a driver as if it had been built for some other GPU.

    Its host code is untouched and its containers stay valid, so it still loads, and other libraries'
    kernels still run in the same process. The file is changed in place, so it must be a private copy.
    """
    with path.open("r+b") as file:
        span = Span.of_file(file)
        patches: dict[int, bytes] = {}
        for found in finder.scan(span, limits.Budget(span.size)):
            if isinstance(found, finder.Found):
                patches |= _patches(found.container)
        originals = {offset: os.pread(file.fileno(), len(patch), offset) for offset, patch in patches.items()}

    _overwrite(path, patches)
    try:
        yield
    finally:
        _overwrite(path, originals)


def _patches(container: Container) -> dict[int, bytes]:
    """The bytes to write, by their offset in the file."""
    if isinstance(container, Fatbin):
        return {entry.span.start + _ENTRY_ARCH_OFFSET: _FUTURE_ARCH for entry in container.entries}
    if isinstance(container, PtxText):
        return {container.arch_offset: _NO_PTX_TARGET}
    if isinstance(container, LooseImage):
        return {container.span.start: _NO_ELF_MAGIC}
    return {container.span.start: _BUNDLE_OF_NOTHING}


def _overwrite(path: Path, patches: dict[int, bytes]) -> None:
    # The file is not kept open in between, as Linux does not start a program that is open for writing.
    with path.open("r+b") as file:
        for offset, patch in patches.items():
            file.seek(offset)
            file.write(patch)
