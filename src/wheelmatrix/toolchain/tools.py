"""The programs that every build gets, on any engine and with any compilers."""

import importlib.metadata
from collections.abc import Sequence
from pathlib import Path

from wheelmatrix.toolchain import conda, sites
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors.toolkit import Toolkit

SPECS = ("python=3.12", "ccache>=4.12", "patchelf>=0.19", "bash", "tar", "which")
"""The shim's Python, the compiler cache, and what auditwheel and cibuildwheel call."""

_AUDITWHEEL = ("auditwheel", "packaging", "pyelftools")


def packages(pins: Pins, *, git: bool) -> tuple[conda.Package, ...]:
    """The exact tools. They run on this machine, whatever platform the wheel is for."""
    with_git = (*SPECS, "git")
    has_both_or_neither = pins.locks_conda(with_git, pins.machine) == pins.locks_conda(SPECS, pins.machine)
    if not has_both_or_neither and (pins.strict or not git):
        # An older lock file has only one of the two. Without ours, a build uses the machine's or image's git.
        git = pins.locks_conda(with_git, pins.machine)
    specs = with_git if git else SPECS
    return pins.conda(specs, pins.machine)


def install(exact: Sequence[conda.Package], pins: Pins) -> Path:
    """The cached prefix of the tools that ``packages`` chose."""
    return conda.install("tools", exact, offline=pins.offline)


def strace(pins: Pins) -> tuple[conda.Package, ...]:
    """The exact tracer. It shapes no wheel, so a lock file without it holds."""
    return pins.conda(("strace>=6.6",), pins.machine, optional=True)


def install_strace(pins: Pins) -> Path:
    """The cached prefix of the tracer."""
    return conda.install("strace", strace(pins), offline=pins.offline)


def hip_runtime(toolkit: Toolkit, pins: Pins) -> tuple[conda.Package, ...]:
    """conda-forge's newest HIP runtime up to this ROCm. It only tests wheels, so a lock without it holds."""
    spec = f"hip-runtime-amd>={toolkit.major},<{toolkit.major}.{toolkit.minor + 1}"
    return pins.conda((spec,), pins.machine, optional=True)


def install_hip_runtime(toolkit: Toolkit, pins: Pins) -> Path | None:
    """The cached folder of that runtime and all that it links, or None if it cannot be downloaded."""
    try:
        return conda.install("hip-runtime", hip_runtime(toolkit, pins), offline=pins.offline) / "lib"
    except (conda.NoSolutionError, UnavailableError):
        return None


def auditwheel(pins: Pins) -> tuple[Pin, ...]:
    """The exact auditwheel and its dependencies: the lock's, or those installed with wheelmatrix."""

    def installed() -> tuple[Pin, ...]:
        return tuple(Pin.parse(f"{name}=={importlib.metadata.version(name)}") for name in _AUDITWHEEL)

    return pins.requirements("auditwheel", installed, optional=True)


def install_auditwheel(tools_prefix: Path, pins: Pins) -> Path:
    """The cached folder of auditwheel, for the Python among the tools."""
    return sites.install("auditwheel", auditwheel(pins), tools_prefix / "bin/python", offline=pins.offline)
