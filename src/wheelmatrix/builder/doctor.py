"""What this machine can build and test."""

import functools
import os
import shutil
from collections.abc import Callable

import msgspec

from wheelmatrix.builder import slots
from wheelmatrix.builder.workspace import scratch
from wheelmatrix.engine import containers
from wheelmatrix.machine import machine, resources
from wheelmatrix.toolchain import conda, indexes, probe, pythons, sites, tools
from wheelmatrix.util import process, store, text, versions
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import Platform
from wheelmatrix.verify import smoke

_USUAL_PROGRAM_FOLDERS = ("/usr/local/cuda/bin", "/opt/rocm/bin", "/opt/rocm/core/bin")


class Check(msgspec.Struct, frozen=True):
    name: str
    available: bool
    detail: str
    """What there is, or what is missing and how to get it."""


def examine() -> list[Check]:
    """Look at the machine, its engines, its sources of compilers, and the levels that it can run."""
    # Each of these describes what it finds, or raises UnavailableError.
    examinations: dict[str, Callable[[], str]] = {
        "machine": _machine,
        "disk": _disk,
        "GPUs": _gpus,
        "engine local": lambda: "needs nothing",
        "engine docker": functools.partial(_engine, "docker"),
        "engine podman": functools.partial(_engine, "podman"),
        "toolchain conda": _conda,
        "toolchain pip": _pip,
        "toolchain system, CUDA": functools.partial(
            _system, "nvcc", "install the CUDA toolkit, or use conda's"
        ),
        "toolchain system, ROCm": functools.partial(
            _system, "hipcc", "ROCm 6.4, and 7.9 on, are downloaded; other releases need docker or podman"
        ),
        "platform aarch64": _aarch64,
    }
    checks = [_run(name, examination) for name, examination in examinations.items()]
    for level, lack in smoke.lacking().items():
        checks.append(Check(f"level {level}", available=not lack, detail=lack or "runs here"))
    return checks


def _run(name: str, examination: Callable[[], str]) -> Check:
    try:
        return Check(name, available=True, detail=examination())
    except UnavailableError as error:
        return Check(name, available=False, detail=error.sentence)


def _machine() -> str:
    cores = text.plural(resources.cores(), "core")
    memory = text.size(resources.memory())
    compilers = text.plural(slots.capacity(), "compiler")
    return f"{os.uname().machine}, {cores}, {memory}: {compilers} at once"


def _disk() -> str:
    store.cache_dir().mkdir(parents=True, exist_ok=True)
    descriptions = []
    for folder in (store.cache_dir(), scratch.root()):
        free = text.size(shutil.disk_usage(folder).free)
        descriptions.append(f"{free} free in {folder}")
    return "; ".join(descriptions)


def _gpus() -> str:
    found = machine.detect()
    if not found.gpus:
        raise UnavailableError(found.fault or "none found", "building needs none")
    descriptions = [f"{gpu.name} ({gpu.arch})" for gpu in found.gpus]
    if found.driver:
        descriptions.append(f"driver {found.driver}")
    return ", ".join(descriptions)


def _engine(name: str) -> str:
    about = containers.connect(name).client.version()
    return f"version {about['Version']}"


def _conda() -> str:
    conda.solve(tools.SPECS, fresh=True, offline=indexes.is_set_offline())
    return "conda-forge answers, so CUDA 12.0 and later and the CPU need no installation"


def _pip() -> str:
    exact = sites.resolve_binaries(["cuda-toolkit"], os.uname().machine, dependencies=False)
    return f"the index has NVIDIA's wheels up to CUDA {sites.version_of('cuda-toolkit', exact)}"


def _system(program: str, fix: str) -> str:
    folders = os.pathsep.join((os.environ.get("PATH", ""), *_USUAL_PROGRAM_FOLDERS))
    path = shutil.which(program, path=folders)
    if path is None:
        raise UnavailableError(f"{program} is not installed", fix)
    env = {**os.environ, "HIP_PLATFORM": "amd"}  # Without it, hipcc becomes nvcc wherever that is on PATH.
    version_text = process.run([path, "--version"], env=env, timeout=60).output
    return f"{probe.release(version_text) or program} at {path}"


def _aarch64() -> str:
    if versions.build_machine() == Platform.AARCH64:
        return "builds natively"
    return f"cross-compiles, with {pythons.qemu(Platform.AARCH64)}"
