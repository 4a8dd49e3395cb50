"""GPU code, whatever its vendor: the containers that hold it, and the images inside them."""

import abc
import re
from collections.abc import Sequence
from typing import IO, NamedTuple

import msgspec

from wheelmatrix.binary import elf, limits
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.span import DamagedError, Span
from wheelmatrix.vendors.code import Image

# ----------------------------------------------------------------------------------------------------------
# The inside of one image: an NVIDIA cubin, PTX text, or an AMD code object.


# CUDA 12.9 was the last to write this ABI. The later one keeps the arch in other bits of the flags.
_OLD_CUBIN_ABI = 7
_OLD_ARCH_SPECIFIC_FLAG = 0x800
# CUDA 12.9 marks an `a` arch with a flag, and CUDA 13 with a record in the section .nv.compat.
_ARCH_SPECIFIC_FLAG = 0x8
_ARCH_SPECIFIC_RECORD = b"\x02\x09\x01\x00"
_LONGEST_NOTE = 1 << 16

# The low byte of a code object's e_flags, from EF_AMDGPU_MACH in LLVM's ELF.h.
_AMD_PROCESSORS = {
    0x28: "801", 0x29: "802", 0x2A: "803", 0x2B: "810",
    0x2C: "900", 0x2D: "902", 0x2E: "904", 0x2F: "906", 0x30: "908", 0x31: "909", 0x3F: "90a", 0x32: "90c",
    0x40: "940", 0x4B: "941", 0x4C: "942", 0x4F: "950",
    0x33: "1010", 0x34: "1011", 0x35: "1012", 0x42: "1013",
    0x36: "1030", 0x37: "1031", 0x38: "1032", 0x39: "1033", 0x3E: "1034", 0x3D: "1035", 0x45: "1036",
    0x41: "1100", 0x46: "1101", 0x47: "1102", 0x44: "1103",
    0x43: "1150", 0x4A: "1151", 0x55: "1152", 0x58: "1153",
    0x48: "1200", 0x4E: "1201", 0x49: "1250",
    0x51: "9-generic", 0x5F: "9-4-generic", 0x52: "10-1-generic", 0x53: "10-3-generic",
    0x54: "11-generic", 0x59: "12-generic", 0x5B: "12-5-generic",
}  # fmt: skip
# Each feature takes two bits of e_flags, from this bit on. The values 0 and 1 mean "unsupported" and "any".
_AMD_FEATURE_BITS = {"sramecc": 10, "xnack": 8}
_AMD_FEATURE_SIGNS = {2: "-", 3: "+"}
_AMD_ABI_WITH_FEATURES = 2
# ELFABIVERSION_AMDGPU_HSA_V2 is 0, and so on.
_FIRST_CODE_OBJECT_VERSION = 2


class Contents(NamedTuple):
    """What an image holds. The defaults are what is assumed of one that cannot be looked into."""

    kernels: bool = True
    toolkit: str = ""
    """The CUDA version that made a cubin."""


def examine(image: Span) -> Contents:
    """Look inside a cubin or a code object."""
    try:
        file = Elf(image)
        if not file.sections:
            return Contents()
        has_code = any(section.flags & elf.SHF_EXECINSTR and section.size for section in file.sections)
        if file.header.machine == elf.EM_CUDA:
            return Contents(has_code, _cuda_version(file))
        return Contents(has_code and _has_kernel_descriptor(file))
    except DamagedError:
        return Contents()


def examine_ptx(text: bytes) -> Contents:
    """Look inside PTX."""
    if b".version" not in text:
        return Contents()
    return Contents(kernels=b".entry" in text or b".func" in text)


def kernel_names(image: Span) -> list[bytes]:
    """The mangled names of the kernels in a cubin or a code object; none if they cannot be read."""
    try:
        file = Elf(image)
        if not file.sections:
            return []
        if file.header.machine == elf.EM_CUDA:
            # Each function has a section of its own, named .text.NAME.
            names = file.section_names.read().split(b"\0")
            return [name.removeprefix(b".text.") for name in names if name.startswith(b".text.")]
        symbols = file.section_named(b".dynstr")
        names = file.contents(symbols).read().split(b"\0") if symbols else []
        return [name.removesuffix(b".kd") for name in names if name.endswith(b".kd")]
    except DamagedError:
        return []


def kernel_names_in_ptx(text: bytes) -> list[bytes]:
    return re.findall(rb"\.entry\s+([\w$]+)", text)


def _arch_of(file: Elf) -> str:
    """The arch of a cubin or code object that no container describes; empty if it is not known."""
    if file.header.machine == elf.EM_CUDA:
        return _cubin_arch(file)
    return _code_object_arch(file)


def code_object_version(image: Span) -> int:
    """The version of an AMD code object; 0 for anything else. Only its ELF header is read."""
    try:
        file = Elf(image)
    except DamagedError:
        return 0
    if file.header.machine != elf.EM_AMDGPU:
        return 0
    return _FIRST_CODE_OBJECT_VERSION + file.abi_version


def _cubin_arch(file: Elf) -> str:
    flags = file.header.flags
    if file.abi_version <= _OLD_CUBIN_ABI:
        number = flags & 0xFF
        suffix = "a" if flags & _OLD_ARCH_SPECIFIC_FLAG else ""
    else:
        number = (flags >> 8) & 0xFF
        suffix = _cubin_suffix(file)
    if number < 10:
        return ""
    return f"sm_{number}{suffix}"


def _cubin_suffix(file: Elf) -> str:
    if file.header.flags & _ARCH_SPECIFIC_FLAG:
        return "a"
    section = file.section_named(b".nv.compat")
    records = file.contents(section).peek(0, _LONGEST_NOTE) if section else b""
    for offset in range(0, len(records), len(_ARCH_SPECIFIC_RECORD)):
        if records.startswith(_ARCH_SPECIFIC_RECORD, offset):
            return "a"
    # An `f` arch shows nowhere but in the assembler's command line.
    if re.search(rb"-arch[ =]sm_\d+f\b", _assembler_note(file)):
        return "f"
    return ""


def _code_object_arch(file: Elf) -> str:
    flags = file.header.flags
    processor = _AMD_PROCESSORS.get(flags & 0xFF)
    if processor is None:
        return ""
    arch = f"gfx{processor}"
    if file.abi_version >= _AMD_ABI_WITH_FEATURES:
        for feature, first_bit in _AMD_FEATURE_BITS.items():
            sign = _AMD_FEATURE_SIGNS.get((flags >> first_bit) & 3)
            if sign:
                arch += f":{feature}{sign}"
    return arch


def _has_kernel_descriptor(file: Elf) -> bool:
    """A code object pads even an empty .text, but only a kernel has a symbol ``NAME.kd``."""
    symbols = file.section_named(b".dynstr")
    if symbols is None or file.abi_version == 0:
        # The first ABI had no such symbols.
        return True
    return next(file.contents(symbols).search([b".kd\0"]), None) is not None


def _cuda_version(file: Elf) -> str:
    if file.abi_version <= _OLD_CUBIN_ABI:
        # The ELF version is 128 for CUDA 12.8.
        major, minor = divmod(file.header.version, 10)
        return f"{major}.{minor}" if 1 <= major < 100 else ""
    release = re.search(rb"release (\d{1,2}\.\d)\b", _assembler_note(file))
    return release[1].decode() if release else ""


def _assembler_note(file: Elf) -> bytes:
    """The version and the command line of ptxas."""
    for section in file.sections:
        # The type is tested first, as a cubin can have thousands of sections whose names are slow to read.
        if section.type == elf.SHT_NOTE and file.name(section) == b".note.nv.tkinfo":
            return file.contents(section).peek(0, _LONGEST_NOTE)
    return b""


# ----------------------------------------------------------------------------------------------------------
# What CUDA fatbins, HIP bundles and loose images have in common.


UNKNOWN = "unknown"
"""The kind of unread code for which there is no better word."""


class Entry(NamedTuple):
    """One thing in a container: an image, code that is ``unread``, or neither (a bundle's host entry)."""

    span: Span
    image: Image | None = None
    unread: str = ""
    lto_arch: str = ""
    """For NVIDIA's LTO IR, the oldest arch that it can be linked for, such as ``compute_70``."""

    @property
    def arch(self) -> str:
        return self.image.arch if self.image else ""


class Container(abc.ABC):
    """The images of one translation unit, of which a driver loads one."""

    span: Span
    entries: Sequence[Entry]
    is_text = False

    @abc.abstractmethod
    def examine(self, entry: Entry) -> Contents:
        """Look inside one image."""

    @abc.abstractmethod
    def kernel_names(self, entry: Entry) -> list[bytes]:
        """The mangled names of the kernels in one image; none if they cannot be read."""

    @abc.abstractmethod
    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        """Write it with only these entries. If that takes more room, write nothing and return False."""

    def cheapest_first(self) -> list[Entry]:
        """The images, in the order in which to look inside them."""
        return [entry for entry in self.entries if entry.image]

    def stored_size(self, entry: Entry) -> int:
        """The bytes that an entry takes in the file."""
        return entry.span.size

    def describe(self) -> tuple[tuple[Image, ...], bool]:
        """Its distinct images, and whether any of them holds code."""
        has_kernels = False
        toolkit = ""
        for entry in self.cheapest_first():
            contents = self.examine(entry)
            toolkit = toolkit or contents.toolkit
            if contents.kernels:
                has_kernels = True
                break

        # One compiler run makes a container, so the toolkit of one cubin stands for all.
        images = {entry.image.made_with(toolkit) for entry in self.entries if entry.image}
        return tuple(sorted(images, key=msgspec.structs.astuple)), has_kernels


class LooseImage(Container):
    """A cubin or a code object that no fatbin or bundle wraps."""

    def __init__(self, file: Elf) -> None:
        self.span = file.span
        arch = _arch_of(file)
        if arch:
            image = Image(arch, code_object=code_object_version(file.span))
            self.entries = [Entry(file.span, image)]
        else:
            self.entries = [Entry(file.span, unread=UNKNOWN)]

    def examine(self, entry: Entry) -> Contents:
        return examine(entry.span)

    def kernel_names(self, entry: Entry) -> list[bytes]:
        return kernel_names(entry.span)

    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        return False


# ----------------------------------------------------------------------------------------------------------
# PTX as plain text among a library's data, where Rust's ``include_str!`` puts it.
#
# Nothing marks where such a module starts or ends. It is known by its header and by a whole kernel: a JIT
# compiler holds headers too, and templates with gaps to fill.


MAGIC = b".version"

_LONGEST_HEADER = 1024
_FIRST_STEP = 4096
_COMMENTS = rb"(?:\s|//[^\n]*+)++"
_HEADER = re.compile(
    rb"\.version[ \t]+(?P<isa>\d{1,2}\.\d{1,2})"
    + _COMMENTS
    + rb"\.target[ \t]+(?:sm|compute)_(?P<arch>[1-9]\d{1,2}[af]?)(?=[\s,])"
)
_NEXT_HEADER = re.compile(rb"\.version[ \t]+\d{1,2}\.\d")
_KERNEL = re.compile(rb"\.entry\s++[A-Za-z_$][\w$]*+\s*+[({]")
# nvcc, NVRTC and LLVM sign their output, in a comment above the header.
_SIGNATURE = b"// Generated by"
# The gaps of printf, of the shell, and of Python's and Rust's `format`.
# A register may be named %s1, and an array may be set to {0}.
_GAP = re.compile(rb"%s(?![\w<])|\$\{|\{\{|(?<!=)(?<!= )\{\d*\}")
# For `bytes.translate`: every control character becomes a zero.
_CONTROLS_TO_ZERO = bytes(byte if byte >= ord(" ") or byte in b"\t\n\r" else 0 for byte in range(256))


class PtxText(Container):
    """The module whose ``.version`` directive lies at an offset of some data."""

    is_text = True

    def __init__(self, data: Span, offset: int) -> None:
        header = _HEADER.match(data.peek(offset, _LONGEST_HEADER))
        if header is None:
            raise DamagedError("no PTX starts here")
        text = _text_up_to_next_header(data.after(offset))
        size = _end_of_last_function(text)
        kernel = _KERNEL.search(text, 0, size)
        if kernel is None or text.find(b";", kernel.end(), size) < 0:
            raise DamagedError("this PTX has no whole kernel")

        preamble = min(offset, _LONGEST_HEADER)
        is_signed = _SIGNATURE in data.peek(offset - preamble, preamble)
        if not is_signed and _GAP.search(text, 0, size):
            raise DamagedError("this PTX is a template")

        self.span = data.part(offset, size, "PTX")
        self.arch_offset = self.span.start + header.start("arch")
        """Where the number of its target lies in the file."""
        image = Image(f"compute_{header['arch'].decode()}", isa=header["isa"].decode())
        self.entries = [Entry(self.span, image)]

    def examine(self, entry: Entry) -> Contents:
        return Contents(kernels=True)

    def kernel_names(self, entry: Entry) -> list[bytes]:
        return kernel_names_in_ptx(entry.span.read())

    def write(self, kept: Sequence[Entry], target: IO[bytes]) -> bool:
        return False


def _text_up_to_next_header(data: Span) -> bytes:
    """The text with which ``data`` starts. It is read in growing steps, as most is short."""
    step = _FIRST_STEP
    while True:
        text, control, _ = data.peek(0, step).translate(_CONTROLS_TO_ZERO).partition(b"\0")
        next_header = _NEXT_HEADER.search(text, len(MAGIC))
        if next_header:
            return text[: next_header.start()]
        if control or step >= min(data.size, limits.EXAMINED):
            return text
        step = min(8 * step, limits.EXAMINED)


def _end_of_last_function(text: bytes) -> int:
    """Rust ends no string with a zero, so other strings may follow, with braces of their own."""
    unindented = text.rfind(b"\n}")
    if unindented >= 0:
        return unindented + len(b"\n}")
    return text.rfind(b"}") + 1
