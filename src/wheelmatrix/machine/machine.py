"""A machine, as far as it decides which wheels run on it."""

import platform
import re
from collections.abc import Sequence

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.machine import python_env
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers
from wheelmatrix.vendors.devices import Gpu

# As in 3.12, 3.12.4, cp312 and python3.14t.
_PYTHON = re.compile(r"(?:python|cp|py)? ?3\.?(\d\d?)(?:\.\d+)?(t?)")
# As in 2.28, "glibc 2.28" and manylinux_2_28.
_GLIBC = re.compile(r"(?:glibc|manylinux)?[ _-]?2[._](\d\d?)")


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """The facts that decide which wheels run. What is empty is absent, or not known."""

    gpus: tuple[Gpu, ...] = ()
    driver: str = ""
    """NVIDIA's."""
    rocm: tuple[int, ...] = ()
    """The major versions that are installed, on a machine with an AMD GPU."""
    rocm_releases: tuple[str, ...] = ()
    """Those of them whose minor version is known too, such as ``6.1``."""
    hip_numbers: tuple[int, ...] = ()
    """The numbers of its AMD GPUs, where ``HIP_VISIBLE_DEVICES`` has picked them."""
    fault: str = ""
    """Why ``gpus`` may be incomplete."""
    glibc: str = ""
    python: str = ""
    platform: str = ""
    cpu_level: str = ""
    torch: str = ""
    torch_toolkit: str = ""
    """What the torch was built with: ``cuda-12.8``, ``rocm-6.4`` or ``cpu``."""


def detect() -> Machine:
    """This machine."""
    found = machine_facts.detect_gpus(devices.names())
    gpus = tuple(Gpu(*device) for device in found.gpus)
    environment = python_env.active()
    has_amd_gpu = not all(gpu.is_nvidia for gpu in gpus)
    runtimes = machine_facts.hip_runtimes(environment.folders) if has_amd_gpu else ()
    machine = Machine(
        gpus=gpus,
        driver=found.driver,
        hip_numbers=machine_facts.visible_numbers("HIP_VISIBLE_DEVICES"),
        fault=found.fault,
        glibc=machine_facts.installed_glibc(),
        platform=platform.machine(),
        cpu_level=machine_facts.cpu_level(),
    )
    return with_environment(_with_rocm(machine, runtimes), environment)


def describe(
    gpu: str | None = None,
    driver: str | None = None,
    python: str | None = None,
    glibc: str | None = None,
    rocm: str | None = None,
) -> Machine:
    """This machine with some facts replaced. A ``gpu`` means another one, of which only the rest is known."""
    given = {}
    if driver is not None:
        given["driver"] = drivers.parse(driver)
    if python is not None:
        given["python"] = _parse_python(python)
    if glibc is not None:
        given["glibc"] = _parse_glibc(glibc)
    base = detect() if gpu is None else Machine(gpus=(devices.find(gpu),))
    if rocm is not None:
        base = _with_rocm(base, [_parse_rocm(rocm)])
    return msgspec.structs.replace(base, **given)


def with_environment(machine: Machine, environment: python_env.Environment) -> Machine:
    """The machine with the Python and the torch of an environment."""
    torch, torch_toolkit = machine_facts.installed_torch(environment.folders)
    return msgspec.structs.replace(
        machine, python=environment.python, torch=torch, torch_toolkit=torch_toolkit
    )


def parse_torch(text: str) -> tuple[str, str]:
    """The version and the toolkit that a torch's version names: ``2.9+cu128`` is ``2.9`` for ``cuda-12.8``.

    The toolkit is empty if the label names none.
    """
    version, toolkit = machine_facts.parse_torch(text)
    if not version:
        raise InputError(f"{text[:80]!r} is not a torch version", "give one such as 2.9 or 2.9+cu128")
    return version, toolkit


def _with_rocm(machine: Machine, runtimes: Sequence[str]) -> Machine:
    """The machine with these HIP runtimes, each a version such as ``6.1`` or only a major one."""
    majors = sorted({drivers.numbers(version)[0] for version in runtimes})
    releases = [version for version in runtimes if "." in version]
    return msgspec.structs.replace(machine, rocm=tuple(majors), rocm_releases=tuple(releases))


def _parse_rocm(text: str) -> str:
    """The version of a ROCm's HIP runtime."""
    if runtime := machine_facts.parse_rocm(text):
        return runtime
    raise InputError(f"{text[:80]!r} is not a ROCm version", "give one such as 6.1")


def _parse_python(text: str) -> str:
    spelling = _PYTHON.fullmatch(text.strip().lower())
    if spelling is None:
        raise InputError(f"{text[:80]!r} is not a Python version", "give one such as 3.12")
    minor, free_threaded = spelling.groups()
    return f"3.{minor}{free_threaded}"


def _parse_glibc(text: str) -> str:
    spelling = _GLIBC.fullmatch(text.strip().lower())
    if spelling is None:
        raise InputError(f"{text[:80]!r} is not a glibc version", "give one such as 2.28")
    return f"2.{spelling[1]}"
