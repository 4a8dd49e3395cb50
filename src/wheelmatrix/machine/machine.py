"""Making a ``Machine`` from this host, and from what a user says of it or of another."""

import re

from wheelmatrix import machine_facts
from wheelmatrix.machine import python_env
from wheelmatrix.machine_facts import Machine
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers

# As in 3.12, 3.12.4, cp312 and python3.14t.
_PYTHON = re.compile(r"(?:python|cp|py)? ?3\.?(\d\d?)(?:\.\d+)?(t?)")
# As in 2.28, "glibc 2.28" and manylinux_2_28.
_GLIBC = re.compile(r"(?:glibc|manylinux)?[ _-]?2[._](\d\d?)")


def detect() -> Machine:
    """This machine."""
    found = machine_facts.detect_gpus(devices.names())
    machine = Machine.without_gpus().replace(
        gpus=found.gpus,
        driver=found.driver,
        hip_numbers=machine_facts.visible_numbers("HIP_VISIBLE_DEVICES"),
        fault=found.fault,
    )
    environment = python_env.active()
    if machine.has_amd_gpu:
        machine = machine.with_rocm(machine_facts.hip_runtimes(environment.folders))
    return with_environment(machine, environment)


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
        base = base.with_rocm([_parse_rocm(rocm)])
    return base.replace(**given)


def with_environment(machine: Machine, environment: python_env.Environment) -> Machine:
    """The machine with the Python and the torch of an environment."""
    torch, torch_toolkit = machine_facts.installed_torch(environment.folders)
    return machine.replace(python=environment.python, torch=torch, torch_toolkit=torch_toolkit)


def parse_torch(text: str) -> tuple[str, str]:
    """The version and the toolkit that a torch's version names: ``2.9+cu128`` is ``2.9`` for ``cuda-12.8``.

    The toolkit is empty if the label names none.
    """
    version, toolkit = machine_facts.parse_torch(text)
    if not version:
        raise InputError(f"{text[:80]!r} is not a torch version", "give one such as 2.9 or 2.9+cu128")
    return version, toolkit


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
