"""Ask a GPU driver: ``driver.py REPORT cuda|rocm [DEVICE CONTAINERS]``.

Without a device it lists them. With one, it loads each container of the file CONTAINERS, in which a line
of JSON comes before each one's bytes. The report has a line of JSON for each answer.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import re
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

HIP_NAMES = [f"libamdhip64.so{version}" for version in ("", ".7", ".6", ".5")]
SUCCESS = 0
JIT_INPUT_FATBINARY = 2
HIP_DEVICE_NAME_SIZE = 256
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


class DriverError(Exception):
    def __init__(self, message: str, code: int = -1) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    """What CUDA's driver and HIP's runtime have in common."""

    prefix = ""

    def __init__(self, names: list[str]) -> None:
        """Start the first of these libraries that works."""
        errors: list[DriverError] = []
        for name in names:
            try:
                self.library = ctypes.CDLL(name)
                self.call("Init", 0)
                return
            except OSError as error:
                errors.append(DriverError(str(error)))
            except DriverError as error:
                # A library that is there and does not start says more than one that is missing.
                errors.insert(0, error)
        raise errors[0]

    def call(self, function: str, *args: Any) -> None:
        if not hasattr(self.library, self.prefix + function):
            raise DriverError(f"the driver has no {self.prefix}{function}")
        code = getattr(self.library, self.prefix + function)(*args)
        if code != SUCCESS:
            raise DriverError(f"{self.prefix}{function} gave {code} ({self.error_name(code)})", code)

    def number(self, function: str, *args: Any) -> int:
        """Call a function whose first argument receives an integer."""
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
        major = self.number("DeviceGetAttribute", CAPABILITY_MAJOR, device)
        minor = self.number("DeviceGetAttribute", CAPABILITY_MINOR, device)
        return f"sm_{major}{minor}"

    def version(self) -> str:
        """The driver's own version if NVML gives it, else the newest CUDA that the driver knows."""
        text = ctypes.create_string_buffer(96)
        try:
            nvml = ctypes.CDLL("libnvidia-ml.so.1")
            if nvml.nvmlInit_v2() == SUCCESS and nvml.nvmlSystemGetDriverVersion(text, len(text)) == SUCCESS:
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
        """Link relocatable containers as the CUDA runtime would, and load the result."""
        state, linked, size = c_void_p(), c_void_p(), c_size_t()
        no_options = (0, None, None)
        self.call("LinkCreate_v2", *no_options, byref(state))
        try:
            for image in images:
                length = c_size_t(len(image))
                self.call("LinkAddData_v2", state, JIT_INPUT_FATBINARY, image, length, b"", *no_options)
            self.call("LinkComplete", state, byref(linked), byref(size))
            self.load(linked)
        finally:
            self.call("LinkDestroy", state)


class Hip(Driver):
    prefix = "hip"

    def __init__(self) -> None:
        # From ROCm 7.14 on, AMD's packages install under /opt/rocm/core.
        installed = [str(path) for path in sorted(Path("/opt/rocm").glob("core*/lib/libamdhip64.so.?"))]
        own = os.environ.get("WHEELMATRIX_HIP_RUNTIME")
        super().__init__([own] if own else [*HIP_NAMES, "/opt/rocm/lib/libamdhip64.so", *installed])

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
        found = re.search(rb"gfx[0-9a-f]{3,4}(:[a-z]+[+-])*", properties.raw[HIP_DEVICE_NAME_SIZE:])
        if not found:
            raise DriverError("hipGetDeviceProperties names no gfx target")
        return found[0].decode()

    def version(self) -> str:
        number = self.number("RuntimeGetVersion")
        return f"HIP {number // 10_000_000}.{number // 100_000 % 100}"

    def use(self, index: int) -> None:
        self.call("SetDevice", index)


def read_requests(path: str) -> Iterator[tuple[dict[str, Any], list[Any]]]:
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


def list_devices(driver: Cuda | Hip) -> Iterator[dict[str, Any]]:
    version = driver.version()
    for index in range(driver.count()):
        yield {"index": index, "name": driver.name(index), "arch": driver.arch(index), "driver": version}


def load_containers(driver: Cuda | Hip, device: int, path: str) -> Iterator[dict[str, Any]]:
    driver.use(device)
    for request, images in read_requests(path):
        try:
            if request["link"] and isinstance(driver, Cuda):
                driver.link(images)
            else:
                driver.load(images[0])
        except DriverError as error:
            yield {"code": error.code, "error": str(error)}
        else:
            yield {"code": SUCCESS}


def main(report: str, vendor: str, device: str = "", containers: str = "") -> None:
    drivers: dict[str, type[Cuda | Hip]] = {"cuda": Cuda, "rocm": Hip}
    driver = drivers[vendor]()
    answers = load_containers(driver, int(device), containers) if device else list_devices(driver)
    # Each line is written at once, so that after a crash the count of answers names the container.
    with Path(report).open("w", buffering=1) as file:
        for answer in answers:
            file.write(json.dumps(answer) + "\n")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except DriverError as driver_error:
        sys.exit(str(driver_error))
