"""The table of GPUs, and looking one up by its name."""

import functools
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import archs

_MOST_SUGGESTIONS = 4


class Family(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The GPUs of one arch. ``devices.toml`` explains the fields."""

    generation: str
    cuda: str = ""
    generic: str = ""
    integrated: bool = False
    names: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()


@functools.cache
def families() -> dict[str, Family]:
    """Every known GPU arch, NVIDIA's and then AMD's, from old to new."""
    return msgspec.convert(_read_table("devices.toml"), dict[str, Family])


def examples(arch: str) -> tuple[str, ...]:
    """The best known GPUs of an arch, by their short names."""
    family = families().get(arch)
    if family is None:
        return ()
    brand = re.compile(r"^(GeForce|Tesla|Instinct|Radeon(?= RX)) ")
    return tuple(brand.sub("", name) for name in family.names[:2])


def is_jetson(arch: str) -> bool:
    family = families().get(arch)
    return family is not None and family.generation == "Jetson"


def short(arch: str) -> str:
    """``8.6`` for ``sm_86``; an AMD arch as it is."""
    parsed = archs.parse(arch)
    if isinstance(parsed, archs.NvidiaArch):
        return parsed.capability
    return arch


def find(name: str) -> Gpu:
    """The GPU of a product name, code name, cloud instance type, compute capability or arch."""
    found = matches(name)
    by_arch: dict[str, Gpu] = {}
    for gpu in found:
        by_arch.setdefault(gpu.arch, gpu)
    if len(by_arch) == 1:
        return found[0]

    name = name[: machine_facts.LONGEST_NAME]
    if found and machine_facts.CUT_SHORT.fullmatch(name.strip()):
        raise InputError(
            f"the GPU name {name!r} is ambiguous: it is cut too short",
            "give the full name, which `nvidia-smi -L` prints",
        )
    if found:
        choices = ", ".join(str(gpu) for gpu in by_arch.values())
        raise InputError(f"the GPU name {name!r} is ambiguous: {choices}", "give the full name, or the arch")

    cause = f"unknown GPU {name!r}"
    suggestions = names().similar(name)[:_MOST_SUGGESTIONS]
    if suggestions:
        cause += f"; did you mean {', '.join(suggestions)}?"
    raise InputError(
        cause,
        "give a name such as T4 or MI300X, or an arch such as 8.6, sm_86 or gfx90a; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` and `rocminfo` print it",
    )


def matches(name: str) -> tuple[Gpu, ...]:
    """Every GPU that a name may mean. The name is ambiguous if their archs differ."""
    return tuple(names().matches(name))


def preferred(gpus: Iterable[Gpu]) -> list[Gpu]:
    """The GPUs that a machine is judged by, each once. Beside a card, an integrated GPU is not among them."""
    return machine_facts.preferred(gpus, names().integrated)


def lookup_tables() -> dict[str, object]:
    """All the data that ``matches`` uses, ready for JSON."""
    return names().lookup_tables()


@functools.cache
def names() -> machine_facts.GpuNames:
    return machine_facts.GpuNames(*name_tables())


def name_tables() -> tuple[dict[str, Any], dict[str, str]]:
    """What ``GpuNames`` is made from."""
    return _read_table("devices.toml"), _read_table("instances.toml")


@functools.cache
def _read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
