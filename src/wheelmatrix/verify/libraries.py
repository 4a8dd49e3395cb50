"""Whose a shared library is, going by its name."""

import fnmatch
import re

from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import sonames
from wheelmatrix.verify.options import Options

NOT_FOUND = re.compile(r"([^\s:/(]+): cannot open shared object file")


class LackingLibrary(UnavailableError):
    """This machine lacks a driver or runtime library. Code that does not need it can still be tested."""


def is_vendored(member: str) -> bool:
    """Whether a wheel's member lies where auditwheel puts other people's libraries."""
    return any(folder.endswith(".libs") for folder in member.split("/")[:-1])


def is_cudas(name: str) -> bool:
    """Whether it is one of NVIDIA's run-time libraries. A build vendors cuTENSOR, and none of the rest."""
    return bool(sonames.find(name, (*sonames.CUDA, "cutensor")))


def is_the_machines(name: str, options: Options) -> bool:
    """Whether the machine is meant to provide this library, so that a wheel need not."""
    return bool(
        sonames.find(name, (*sonames.NVIDIA_DRIVER, *sonames.AMD_DRIVER, *sonames.ROCM))
        or (options.runtime == "system" and is_cudas(name))
        or any(fnmatch.fnmatch(name, pattern) for pattern in options.excluded)
    )


def lack(what: str, error: str, options: Options) -> LackingLibrary | None:
    """The library that an error misses, if the machine is meant to provide it."""
    found = NOT_FOUND.search(error)
    if not (found and is_the_machines(found[1], options)):
        return None
    return LackingLibrary(
        f"{what} needs {found[1]}, which this machine lacks", "run `smoke` on one that has it"
    )


def is_shared(member: str) -> bool:
    """Whether a native file is a library, and not a program or an object."""
    return bool(re.search(r"\.so(\.[^/]*)?$", member))
