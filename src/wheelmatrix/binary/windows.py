"""Windows DLLs, extension modules and programs, which are PE files."""

from struct import Struct
from typing import NamedTuple

from wheelmatrix.binary.span import DamagedError, Span

MAGIC = b"MZ"

_PE_SIGNATURE = b"PE\0\0"
_SIGNATURE_OFFSET = Struct("<60xI")
_IMAGE_SCN_CNT_INITIALIZED_DATA = 0x40
# By the COFF machine number, in the words of a wheel's platform tag.
_PLATFORMS = {0x14C: "win32", 0x8664: "win_amd64", 0xAA64: "win_arm64"}


class PeSection(NamedTuple):
    name: bytes
    """At most eight bytes of the name that the compiler gave."""
    contents: Span
    is_data: bool


class PeFile(NamedTuple):
    platform: str
    sections: list[PeSection]


def is_pe(file: Span) -> bool:
    """Whether a file is a PE file. Its first two bytes do not tell, since a text can start with them."""
    head = file.peek(0, _SIGNATURE_OFFSET.size)
    if not head.startswith(MAGIC) or len(head) < _SIGNATURE_OFFSET.size:
        return False
    (offset,) = _SIGNATURE_OFFSET.unpack(head)
    return file.peek(offset, len(_PE_SIGNATURE)) == _PE_SIGNATURE


def read(file: Span) -> PeFile:
    """The platform and the sections, in the order of the file."""
    # Importing it takes longer than reading a small Linux wheel.
    import pefile

    try:
        parsed = pefile.PE(data=_LazyBytes(file), fast_load=True)
    except pefile.PEFormatError as error:
        raise DamagedError(f"the PE header is not valid ({error})") from None
    # pefile stops at a section header that it cannot believe, and the code may lie behind that.
    if len(parsed.sections) != parsed.FILE_HEADER.NumberOfSections:
        raise DamagedError("the PE section table is not valid")

    sections = []
    for section in parsed.sections:
        # The stored size is rounded up, and the loaded size may include zeros that are not stored.
        size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
        contents = file.part(section.PointerToRawData, size, "a PE section")
        is_data = bool(section.Characteristics & _IMAGE_SCN_CNT_INITIALIZED_DATA)
        sections.append(PeSection(section.Name.rstrip(b"\0"), contents, is_data))
    sections.sort(key=lambda section: section.contents.start)

    machine = parsed.FILE_HEADER.Machine
    return PeFile(_PLATFORMS.get(machine, f"win_{machine:x}"), sections)


class _LazyBytes:
    """A span as the bytes that pefile takes slices of, so that a large DLL is not read into memory."""

    def __init__(self, span: Span) -> None:
        self._span = span

    def __len__(self) -> int:
        return self._span.size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._span.size)
        return self._span.peek(start, stop - start)
