"""The settings of one cell, after the top level, its entry and its feature are merged."""

from pathlib import Path
from typing import Literal

import msgspec

Engine = Literal["auto", "docker", "podman", "local"]
Naming = Literal["local", "suffix", "none"]
Runtime = Literal["pip", "system", "bundle"]
CpuLevel = Literal["v1", "v2", "v3", "v4"]


class Smoke(msgspec.Struct, frozen=True):
    imports: tuple[str, ...] = ()
    run: str = ""
    gpu: str = ""
    requires: tuple[str, ...] = ()
    timeout: float = 300


class Repair(msgspec.Struct, frozen=True):
    exclude: tuple[str, ...] = ()
    library_path: tuple[str, ...] = ()


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Paths stay as written, relative to the matrix file, and placeholders stay unexpanded."""

    package: str = "."
    source: str = ""
    env: dict[str, str] = {}
    cmake: dict[str, str] = {}
    config_settings: dict[str, tuple[str, ...]] = {}
    build_requires: tuple[str, ...] = ()
    before_all: tuple[str, ...] = ()
    before_build: tuple[str, ...] = ()
    arch_flags: Literal["auto", "replace", "keep"] = "auto"
    arch_coverage: Literal["every", "some"] = "every"
    """Whether every kernel-holding container must hold each requested arch, or some container."""
    slice: Literal["auto", "always", "never"] = "auto"
    jobs: int | None = None
    timeout: float | None = None
    """Seconds for one job."""

    engine: Engine = "auto"
    toolchain: Literal["conda", "image", "system"] = "conda"
    """When unset: ``image`` if ``image`` is given, else ``system`` for ROCm, else ``conda``."""
    image: str = ""
    manylinux: str = ""
    """Such as ``2_28``. Empty means 2_28 for conda, and the oldest that fits for other toolchains."""
    libraries: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    torch_index: str = ""

    naming: Naming = "local"
    runtime: Runtime = "pip"
    """When unset: ``pip`` for CUDA, else ``system``."""
    requires: tuple[str, ...] = ()
    repair: Repair = Repair()
    max_size: int | None = None
    smoke: Smoke = Smoke()


def resolve(base: Path, written: str) -> Path:
    """A path of the matrix file, which lies in ``base``."""
    return (base / Path(written).expanduser()).resolve()
