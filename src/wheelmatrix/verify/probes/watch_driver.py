"""Find out whether an import starts CUDA: ``watch_driver.py REQUEST REPORT``.

REQUEST is a JSON file with ``modules``, and the driver ``functions`` that the wheel links. If an import calls
``cuInit``, REPORT gets the module and Python's stack, and the process ends there.

A stand-in for the driver is loaded first, so the answer is the same with a GPU and without. No compiler is at
hand, so it is a library without code, whose symbols hold the absolute addresses of Python callbacks.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

SUCCESS, NOT_INITIALIZED = 0, 3
ANY_DRIVER_VERSION = 99_000

ELF_HEADER = struct.Struct("<16sH2sIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SEGMENT_COUNT = 3
SYMBOL = struct.Struct("<IBBHQQ")
ET_DYN, GLOBAL_FUNCTION, SHN_ABS = 3, 0x12, 0xFFF1
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK, READ_WRITE, LARGEST_PAGE = 1, 2, 0x6474E551, 6, 1 << 16
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_SONAME = 0, 4, 5, 6, 14

_callbacks: list[object] = []


def address_of(function: Callable[..., int], *arguments: Any) -> int:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(function)
    _callbacks.append(callback)  # It must outlive every call.
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def answering(number: int) -> int:
    """A function that stores a number where its argument points."""

    def answer(result: Any) -> int:
        result[0] = number
        return SUCCESS

    return address_of(answer, ctypes.POINTER(ctypes.c_int))


def load_library(soname: str, addresses: dict[str, int]) -> None:
    """Load a library that exports these addresses. Whoever asks for the soname from now on gets it."""
    names = b"\0" + soname.encode() + b"\0"
    symbols = bytes(SYMBOL.size)
    for name, address in addresses.items():
        symbols += SYMBOL.pack(len(names), GLOBAL_FUNCTION, 0, SHN_ABS, address, 0)
        names += name.encode() + b"\0"
    count = len(addresses)
    # One bucket, whose chain leads from the last symbol to the first.
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))

    symbols_at = ELF_HEADER.size + SEGMENT_COUNT * SEGMENT.size
    hashes_at = symbols_at + len(symbols)
    names_at = hashes_at + len(hashes)
    names += bytes(-(names_at + len(names)) % 8)
    dynamic_at = names_at + len(names)
    entries = (DT_SONAME, 1, DT_SYMTAB, symbols_at, DT_HASH, hashes_at, DT_STRTAB, names_at, DT_NULL, 0)
    dynamic = struct.pack(f"<{len(entries)}Q", *entries)
    size = dynamic_at + len(dynamic)

    with Path("/proc/self/exe").open("rb") as python:
        identity, _, machine, *_ = ELF_HEADER.unpack(python.read(ELF_HEADER.size))
    version, entry_point, flags = 1, 0, 0
    segments_at, sections_at = ELF_HEADER.size, 0
    sizes = (ELF_HEADER.size, SEGMENT.size, SEGMENT_COUNT, 0, 0, 0)  # The zeros: it has no sections.
    header = (identity, ET_DYN, machine, version, entry_point, segments_at, sections_at, flags, *sizes)
    segments = (
        SEGMENT.pack(PT_LOAD, READ_WRITE, 0, 0, 0, size, size, LARGEST_PAGE),
        SEGMENT.pack(
            PT_DYNAMIC, READ_WRITE, dynamic_at, dynamic_at, dynamic_at, len(dynamic), len(dynamic), 8
        ),
        SEGMENT.pack(PT_GNU_STACK, READ_WRITE, 0, 0, 0, 0, 0, 0),
    )
    library = Path(soname).absolute()
    library.write_bytes(b"".join([ELF_HEADER.pack(*header), *segments, symbols, hashes, names, dynamic]))
    ctypes.CDLL(str(library))


def stand_in_for_driver(linked: list[str], on_start: Callable[[], int]) -> None:
    """Answer what a real driver does before it has started. Every other function fails."""
    failing = address_of(lambda: NOT_INITIALIZED)
    functions = dict.fromkeys(linked, failing)

    def look_up(name: bytes, result: Any) -> int:
        result[0] = functions.get(name.decode(), failing)
        return SUCCESS

    functions["cuInit"] = address_of(on_start)
    functions["cuDriverGetVersion"] = answering(ANY_DRIVER_VERSION)
    for name in ("cuGetProcAddress", "cuGetProcAddress_v2"):
        functions[name] = address_of(look_up, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
    load_library("libcuda.so.1", functions)

    # torch counts GPUs through NVML, which is safe. Only where that is missing does it ask CUDA.
    management = dict.fromkeys(("nvmlInit", "nvmlInit_v2", "nvmlShutdown"), address_of(lambda: SUCCESS))
    load_library("libnvidia-ml.so.1", {**management, "nvmlDeviceGetCount_v2": answering(1)})


def main(request_path: str, report_path: str) -> None:
    request = json.loads(Path(request_path).read_bytes())
    process = os.getpid()
    module = ""

    def on_start() -> int:
        if os.getpid() != process:  # A child of the package's own may start CUDA, and harms nobody.
            return NOT_INITIALIZED
        stack = [[frame.filename, frame.lineno] for frame in traceback.extract_stack()]
        Path(report_path).write_text(json.dumps({"module": module, "stack": stack}))
        os._exit(0)

    stand_in_for_driver(request["functions"], on_start)
    for module in request["modules"]:
        with contextlib.suppress(Exception):
            __import__(module)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
