"""One matrix.yaml becomes CUDA, ROCm and CPU wheels, a verified manifest and a package index.

The names in ``__all__`` are the whole public Python interface. Every submodule is private.
"""

from wheelmatrix.api import add_nox_sessions, build, check, inspect, plan
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError, WheelmatrixError
from wheelmatrix.version import __version__

__all__ = [
    "FailedError",
    "InputError",
    "UnavailableError",
    "WheelmatrixError",
    "__version__",
    "add_nox_sessions",
    "build",
    "check",
    "inspect",
    "plan",
]
