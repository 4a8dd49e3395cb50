"""The facts about this machine that decide which wheel it gets, spelt as the table spells them.

``WHEELMATRIX_GPU``, ``WHEELMATRIX_DRIVER``, ``WHEELMATRIX_ROCM`` and ``WHEELMATRIX_TORCH`` replace what
is read.
"""

from __future__ import annotations

import os
import platform
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from wheelmatrix import machine_facts

from .refusal import Refusal

_NO_GPU = ("none", "cpu")


class Facts(NamedTuple):
    values: dict[str, list[str]]
    """By the name of a fact, what this machine has. A fact that is not known is left out."""
    gpus: list[str]
    """The archs of the GPUs that it is judged by, as in ``sm_86`` and ``gfx90a:xnack-``."""
    driver: str
    """NVIDIA's; empty if it is not known."""
    feature: str
    has_rocm_packages: bool = False
    """Whether AMD's ROCm wheels are installed, or the user vouches for a ROCm."""

    def describe(self) -> str:
        parts = [" and ".join(self.gpus) or "no GPU"]
        if self.driver:
            parts.append(f"driver {self.driver}")
        parts.append(f"Python {self.values['python'][0]}")
        if "torch" in self.values:
            parts.append(f"torch {self.values['torch'][0]}")
        return ", ".join(parts)


def read(release: dict[str, Any]) -> Facts:
    """This machine. A GPU is looked for only if the release has wheels for one."""
    machine = machine_facts.Machine.without_gpus().replace(python=_python())
    if any("torch" in wheel["terms"]["accepts"] or wheel["torch_first"] for wheel in release["wheels"]):
        machine = _with_torch(machine)
    if release["for_gpus"] and _variable("WHEELMATRIX_GPU").lower() not in _NO_GPU:
        machine = _with_gpus(machine, release)
    if machine.has_amd_gpu:
        machine = machine.with_rocm(_hip_runtimes())

    has_rocm_packages = any(
        Path(folder, machine_facts.ROCM_PACKAGE).is_dir() for folder in _package_folders()
    )
    has_rocm_packages |= bool(_variable("WHEELMATRIX_ROCM"))
    archs = list(dict.fromkeys(gpu.arch for gpu in machine.gpus))
    return Facts(
        _table_values(machine), archs, machine.driver, _variable("WHEELMATRIX_FEATURE"), has_rocm_packages
    )


def _table_values(machine: machine_facts.Machine) -> dict[str, list[str]]:
    """The known facts of a machine, as the table spells them."""
    values: dict[str, list[str]] = {
        "platform": [_platform(machine.glibc)],
        "python": [machine.python],
        "cpu_level": [machine.cpu_level or "v1"],  # A CPU that is no x86 has no level.
        "glibc": [machine.glibc.minor_release],
        "torch": [machine.torch.minor_release],
        "torch_toolkit": [machine.torch_toolkit.partition(".")[0]],
        "torch_rocm_release": [machine.torch_rocm],
        "rocm": [str(major) for major in machine.rocm],
        "rocm_release": [*machine.rocm_releases],
    }
    return {fact: spellings for fact, spellings in values.items() if any(spellings)}


def _variable(name: str) -> str:
    # In an environment file or a Dockerfile, quotes and a carriage return easily become part of a value.
    return os.environ.get(name, "").strip().strip("'\"")


def _platform(glibc: str) -> str:
    if sys.platform != "linux":
        return sys.platform
    return platform.machine() if glibc else f"musl_{platform.machine()}"


def _python() -> str:
    if sys.implementation.name != "cpython":
        return sys.implementation.name
    threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{sys.version_info.major}.{sys.version_info.minor}{threading}"


def _with_gpus(machine: machine_facts.Machine, release: dict[str, Any]) -> machine_facts.Machine:
    names = machine_facts.GpuNames(*release["gpu_names"])
    driver = _named_driver()
    gpus = _named_gpus(names)
    if not gpus:
        found = machine_facts.detect_gpus(names)
        # Nobody would see a warning that the GPU that is left may not be the one that is meant.
        if found.fault or not found.gpus:
            if any(wheel["terms"]["needs_gpu"] for wheel in release["wheels"]):
                raise _no_gpu(release, found.fault)
            return machine
        gpus = list(found.gpus)
        driver = driver or found.driver
    elif not driver and any(gpu.is_nvidia for gpu in gpus):
        driver = machine_facts.nvidia_gpus(names).driver

    return machine.replace(gpus=tuple(machine_facts.preferred(gpus, names.integrated)), driver=driver)


def _no_gpu(release: dict[str, Any], fault: str) -> Refusal:
    cause = f"no GPU is visible, so it cannot tell which wheel of {release['name']} you need"
    if fault:
        cause += f" ({fault})"
    fix = (
        "where the GPU is hidden, as in `docker build` or when you make a lock file, name the one that will "
        "be used: WHEELMATRIX_GPU=H100 (or 9.0, or gfx90a), and WHEELMATRIX_DRIVER=550 if you know it"
    )
    if not all(wheel["terms"]["needs_gpu"] for wheel in release["wheels"]):
        fix += "; for the CPU wheel, set WHEELMATRIX_GPU=none"
    return Refusal(cause, fix)


def _named_gpus(names: machine_facts.GpuNames) -> list[machine_facts.Gpu]:
    written = _variable("WHEELMATRIX_GPU")
    if not written:
        return []
    # One name may hold commas too, as Mesa's do.
    parts = [written] if "(" in written else written.split(",")
    gpus = []
    for part in parts:
        arch = names.arch_of(part)
        if not arch:
            raise Refusal(
                f"WHEELMATRIX_GPU={part!r} does not name exactly one GPU",
                "give a name such as T4 or MI300X, a compute capability such as 8.6, "
                "a target such as gfx90a, or none",
            )
        gpus.append(machine_facts.Gpu(arch, arch))
    return gpus


def _named_driver() -> str:
    written = _variable("WHEELMATRIX_DRIVER")
    driver = machine_facts.parse_driver(written)
    if written and not driver:
        raise Refusal(
            f"WHEELMATRIX_DRIVER={written!r} is not an NVIDIA driver version",
            "give what nvidia-smi prints: the driver (550.54.14 or 550) or its CUDA version (12.4)",
        )
    return driver


def _hip_runtimes() -> tuple[str, ...]:
    written = _variable("WHEELMATRIX_ROCM")
    named = machine_facts.parse_rocm(written)
    if written and not named:
        raise Refusal(f"WHEELMATRIX_ROCM={written!r} is not a ROCm version", "give one such as 7.1")
    return (named,) if named else machine_facts.hip_runtimes(_package_folders())


def _with_torch(machine: machine_facts.Machine) -> machine_facts.Machine:
    written = _variable("WHEELMATRIX_TORCH")
    if written:
        version, toolkit = machine_facts.parse_torch(written)
    else:
        version, toolkit = machine_facts.installed_torch(_package_folders())
    if written and not version:
        raise Refusal(
            f"WHEELMATRIX_TORCH={written!r} is not a torch version", "give one such as 2.9 or 2.9.1+cu128"
        )

    return machine.replace(torch=version, torch_toolkit=toolkit)


def _package_folders() -> list[str]:
    """Where the packages of the environment being installed into lie, if the installer lets that be seen.

    pip takes them off ``sys.path``, but runs the environment's own interpreter. uv runs another, and
    nothing says for certain which environment it has in mind.
    """
    user_site = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    return [*user_site, sysconfig.get_path("platlib"), *site.getsitepackages(), *sys.path]
