"""Ask a GPU driver: ``driver.py REPORT cuda|rocm [DEVICE CONTAINERS]``.

Without a device it lists them. With one, it loads each container of the file CONTAINERS, in which a line
of JSON comes before each one's bytes. The report has a line of JSON for each answer.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import re
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

HIP_NAMES = [f"libamdhip64.so{version}" for version in ("", ".7", ".6", ".5")]
JIT_INPUT_FATBINARY = 2
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


class DriverError(Exception):
    def __init__(self, message: str, code: int = -1) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    """What CUDA's driver and HIP's runtime have in common."""

    prefix = ""

    def __init__(self, names: list[str]) -> None:
        errors: list[DriverError] = []
        for name in names:
            try:
                self.library = ctypes.CDLL(name)
                self.call("Init", 0)
                return
            except OSError as error:
                errors.append(DriverError(str(error)))
            except DriverError as error:
                errors.insert(0, error)
        raise errors[0]

    def call(self, function: str, *args: Any) -> None:
        if not hasattr(self.library, self.prefix + function):
            raise DriverError(f"the driver has no {self.prefix}{function}")
        code = getattr(self.library, self.prefix + function)(*args)
        if code:
            raise DriverError(f"{self.prefix}{function} gave {code} ({self.error_name(code)})", code)

    def number(self, function: str, *args: Any) -> int:
        value = c_int()
        self.call(function, byref(value), *args)
        return value.value

    def name(self, index: int) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("DeviceGetName", name, len(name), self.number("DeviceGet", index))
        return name.value.decode(errors="replace")

    def load(self, image: Any) -> None:
        module = c_void_p()
        self.call("ModuleLoadData", byref(module), image)
        self.call("ModuleUnload", module)

    def error_name(self, code: int) -> str:
        raise NotImplementedError


class Cuda(Driver):
    prefix = "cu"

    def __init__(self) -> None:
        super().__init__(["libcuda.so.1"])

    def error_name(self, code: int) -> str:
        name = c_char_p()
        if hasattr(self.library, "cuGetErrorName"):
            self.library.cuGetErrorName(code, byref(name))
        return (name.value or b"unknown").decode()

    def count(self) -> int:
        return self.number("DeviceGetCount")

    def arch(self, index: int) -> str:
        device = self.number("DeviceGet", index)
        major, minor = (
            self.number("DeviceGetAttribute", a, device) for a in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
        )
        return f"sm_{major}{minor}"

    def version(self) -> str:
        text = ctypes.create_string_buffer(96)
        try:
            nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if not nvml.nvmlInit_v2() and not nvml.nvmlSystemGetDriverVersion(text, len(text)):
                return text.value.decode()
        except (OSError, AttributeError):
            pass
        number = self.number("DriverGetVersion")
        return f"CUDA {number // 1000}.{number % 1000 // 10}"

    def use(self, index: int) -> None:
        context = c_void_p()
        self.call("DevicePrimaryCtxRetain", byref(context), self.number("DeviceGet", index))
        self.call("CtxSetCurrent", context)

    def link(self, images: list[Any]) -> None:
        state, linked, size = c_void_p(), c_void_p(), c_size_t()
        self.call("LinkCreate_v2", 0, None, None, byref(state))
        try:
            for image in images:
                self.call(
                    "LinkAddData_v2",
                    state,
                    JIT_INPUT_FATBINARY,
                    image,
                    c_size_t(len(image)),
                    b"",
                    0,
                    None,
                    None,
                )
            self.call("LinkComplete", state, byref(linked), byref(size))
            self.load(linked)
        finally:
            self.call("LinkDestroy", state)


class Hip(Driver):
    prefix = "hip"

    def __init__(self) -> None:
        super().__init__([*HIP_NAMES, "/opt/rocm/lib/libamdhip64.so"])

    def error_name(self, code: int) -> str:
        if not hasattr(self.library, "hipGetErrorName"):
            return "unknown"
        self.library.hipGetErrorName.restype = c_char_p
        return str(self.library.hipGetErrorName(code).decode())

    def count(self) -> int:
        return self.number("GetDeviceCount")

    def arch(self, index: int) -> str:
        """``gcnArchName``, which lies after the name, at an offset that depends on HIP's version."""
        properties = ctypes.create_string_buffer(8192)
        self.call("GetDeviceProperties", properties, index)
        found = re.search(rb"gfx[0-9a-f]{3,4}(:[a-z]+[+-])*", properties.raw[256:])
        if not found:
            raise DriverError("hipGetDeviceProperties names no gfx target")
        return found[0].decode()

    def version(self) -> str:
        number = self.number("RuntimeGetVersion")
        return f"HIP {number // 10_000_000}.{number // 100_000 % 100}"

    def use(self, index: int) -> None:
        self.call("SetDevice", index)


def read(path: str) -> Iterator[tuple[dict[str, Any], list[Any]]]:
    """Each request, with its containers on pages of their own, as HIP's code objects must be aligned."""
    with Path(path).open("rb") as file:
        for line in iter(file.readline, b""):
            request = json.loads(line)
            images = []
            for size in request["sizes"]:
                pages = mmap.mmap(-1, size)
                file.readinto(pages)
                images.append((ctypes.c_char * size).from_buffer(pages))
            yield request, images


def answers(vendor: str, device: str = "", containers: str = "") -> Iterator[dict[str, Any]]:
    driver = Cuda() if vendor == "cuda" else Hip()
    if not device:
        version = driver.version()
        for index in range(driver.count()):
            yield {"index": index, "name": driver.name(index), "arch": driver.arch(index), "driver": version}
        return
    driver.use(int(device))
    for request, images in read(containers):
        try:
            if request["link"] and isinstance(driver, Cuda):
                driver.link(images)
            else:
                driver.load(images[0])
            yield {"code": 0}
        except DriverError as error:
            yield {"code": error.code, "error": str(error)}


def main(report: str, *request: str) -> None:
    with Path(report).open("w", buffering=1) as file:
        try:
            for answer in answers(*request):
                file.write(json.dumps(answer) + "\n")
        except DriverError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
