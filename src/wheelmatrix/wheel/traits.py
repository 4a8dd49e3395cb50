"""Reading what a library's host code shows of accidents: debug information, and symbols that may clash."""

import re

from isal import isal_zlib
from msgspec.structs import replace

from wheelmatrix.binary import debug_info, dynamic, elf, finder, limits
from wheelmatrix.binary.elf import Elf
from wheelmatrix.binary.span import CHUNK, Span
from wheelmatrix.wheel.model import Traits

# A function that each runtime defines, and that nothing else has a reason to.
_RUNTIME_OF_SYMBOL = {
    b"__cudaRegisterFatBinary": "CUDA",
    b"__hipRegisterFatBinary": "HIP",
    b"__cxa_begin_catch": "C++",
    b"GOMP_parallel": "OpenMP",
}
_MAKES_MODULE = b"PyModule_Create2"
# With the second, the module is multi-phase, and declares it in data that no symbol shows.
_MAY_DECLARE_GIL = {b"PyUnstable_Module_SetGIL", b"PyModuleDef_Init"}
_TELLING_SYMBOL = re.compile(
    b"(?:%s)(?=\0)" % b"|".join([*_RUNTIME_OF_SYMBOL, _MAKES_MODULE, *_MAY_DECLARE_GIL])
)
_MANGLED_NAME = re.compile(rb"_Z\w+\0?")
_CODE_AND_DATA = (b".text", b".rodata", b".data", b".nv_fatbin", b".hip_fatbin")


def with_host_code(traits: Traits, file: Span, budget: limits.Budget) -> Traits:
    """Complete the traits of a file's GPU code, if it is a library or a program."""
    host = finder.host_elf(file)
    if host is None or host.header.type not in (elf.ET_EXEC, elf.ET_DYN):
        return traits
    symbols = dynamic.symbols_like(host, _TELLING_SYMBOL, budget)
    runtimes = [runtime for symbol, runtime in _RUNTIME_OF_SYMBOL.items() if symbol in symbols.defined]
    return replace(
        traits,
        debug_bytes=sum(host.contents(section).size for section in debug_info.sections(host)),
        checksum=_checksum(host),
        exported_kernels=_exported_kernels(host, budget) if traits.gpu_bytes else (),
        exported_runtimes=tuple(runtimes),
        needs_gil=_MAKES_MODULE in symbols.undefined and _MAY_DECLARE_GIL.isdisjoint(symbols.undefined),
    )


def _checksum(file: Elf) -> int:
    checksum = 0
    for name in _CODE_AND_DATA:
        for chunk in _contents(file, name).chunks():
            checksum = isal_zlib.crc32(chunk, checksum)
    return checksum


def _exported_kernels(file: Elf, budget: limits.Budget) -> tuple[str, ...]:
    """Host code registers each kernel under its mangled name, so that name is among its strings."""
    weak = dynamic.weak_definitions(file, budget)
    strings = _contents(file, b".rodata")
    kernels = set()
    for offset in range(0, strings.size if weak else 0, CHUNK):
        # A name may start in one chunk and end in the next.
        names = _MANGLED_NAME.findall(strings.peek(offset, CHUNK + dynamic.LONGEST_NAME))
        kernels |= weak.intersection(name[:-1] for name in names if name.endswith(b"\0"))
    return tuple(sorted(name.decode() for name in kernels))


def _contents(file: Elf, name: bytes) -> Span:
    section = file.section_named(name)
    if section is None or section.type == elf.SHT_NOBITS:
        return Span.of_bytes(b"")
    return file.contents(section)
