"""Whose a shared library is, going by its name. auditwheel adds a hash to those that it vendors."""

import fnmatch
import re

from wheelmatrix.errors import UnavailableError
from wheelmatrix.verify.options import Options


def _named(stems: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)lib(?:{stems})(?:-[0-9a-f]{{8}})*\.so[^/]*$")


NVIDIA_DRIVER = _named(r"cuda|nvidia-[\w-]+|nvcuvid|nvoptix")
CUDA_RUNTIME = _named(
    r"cudart|cublas(?:Lt)?|cufftw?|curand|cusolver(?:Mg)?|cusparse(?:Lt)?|cudnn\w*|cufile|cupti|cutensor"
    r"|nccl|npp[a-z]+|nvJitLink|nvjpeg|nvrtc|nvToolsExt"
)
ROCM_RUNTIME = _named(
    r"amdhip64|amd_comgr|hsa-runtime64|MIOpen|rccl|roctx64|hiprtc|(?:hip|roc)(?:blas|fft|rand|solver|sparse)(?:lt)?"
)
TORCH = _named(r"torch(?:_cpu|_cuda|_cuda_linalg|_hip|_python|_global_deps)?|c10(?:_cuda|_hip)?")
NOT_FOUND = re.compile(r"([^\s:/(]+): cannot open shared object file")


class LackingLibrary(UnavailableError):
    """This machine lacks a driver or runtime library. Code that does not need it can still be tested."""


def is_vendored(member: str) -> bool:
    """Whether a wheel's member lies where auditwheel puts other people's libraries."""
    return any(folder.endswith(".libs") for folder in member.split("/")[:-1])


def is_the_machines(name: str, options: Options) -> bool:
    """Whether the machine is meant to provide this library, so that a wheel need not."""
    return bool(
        NVIDIA_DRIVER.search(name)
        or ROCM_RUNTIME.search(name)
        or (options.runtime == "system" and CUDA_RUNTIME.search(name))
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
