"""Whose a shared library is, going by its name: the wheel's, a dependency's or the machine's."""

import fnmatch
import re

from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors import sonames
from wheelmatrix.verify.smoke_options import Options

NOT_FOUND = re.compile(r"(?P<library>[^\s:/(]+): cannot open shared object file")
"""The dynamic loader's message for a library that it cannot find."""

# torch loads the driver itself, so a package that uses the GPU as it is imported fails in torch's words.
_TORCH_HAS_NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system"
_SHARED_LIBRARY = re.compile(r"\.so(\.[^/]*)?$")


class MissingSystemLibrary(UnavailableError):
    """This machine lacks a driver or runtime library. Code that does not need it can still be tested."""


class MissingDriver(MissingSystemLibrary):
    """A library links NVIDIA's driver, and this machine has none."""


def is_shared(member: str) -> bool:
    """Whether a native file is named as a library, and not as a program, an object or debug symbols."""
    return _SHARED_LIBRARY.search(member) is not None and not member.endswith((".debug", ".dbg"))


def is_vendored(member: str) -> bool:
    """Whether a wheel's member lies where auditwheel puts other people's libraries."""
    *folders, _file = member.split("/")
    return any(folder.endswith(".libs") for folder in folders)


def is_cuda_runtime(name: str) -> bool:
    """Whether it is one of NVIDIA's run-time libraries. A build vendors cuTENSOR, and none of the rest."""
    return bool(sonames.find(name, (*sonames.CUDA, "cutensor")))


def is_system_library(name: str, options: Options) -> bool:
    """Whether the machine is meant to provide this library, so that a wheel need not."""
    if sonames.find(name, (*sonames.NVIDIA_DRIVER, *sonames.AMD_DRIVER, *sonames.ROCM)):
        return True
    if options.runtime == "system" and is_cuda_runtime(name):
        return True
    return any(fnmatch.fnmatch(name, pattern) for pattern in options.excluded)


def missing_system_library(what: str, error: str, options: Options) -> MissingSystemLibrary | None:
    """The error to raise if ``what`` failed for want of a library that the machine is meant to provide."""
    may_need_driver = options.toolkit is None or options.toolkit.kind == "cuda"
    if may_need_driver and _TORCH_HAS_NO_DRIVER in error:
        cause = f"{what} needs the NVIDIA driver, which this machine lacks"
        return MissingSystemLibrary(cause, "run `smoke` on one that has it")
    not_found = NOT_FOUND.search(error)
    if not_found is None or not is_system_library(not_found["library"], options):
        return None
    is_driver = sonames.find(not_found["library"], sonames.NVIDIA_DRIVER)
    return (MissingDriver if is_driver else MissingSystemLibrary)(
        f"{what} needs {not_found['library']}, which this machine lacks", "run `smoke` on one that has it"
    )
