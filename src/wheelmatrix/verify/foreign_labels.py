"""Reading the label of a wheel that something else built, such as ``+cu128torch2.8`` or ``demo-cuda12x``."""

import re
from collections.abc import Iterable

from wheelmatrix import machine_facts
from wheelmatrix.vendors.toolkit import CPU, Toolkit
from wheelmatrix.wheel import metadata

_SUFFIXED_NAME = re.compile(r"(?P<project>.+?)-(?P<label>(?:cu\d|cuda|rocm|cpu\b|gpu\b).*)")
_CPU = re.compile(r"(?<![a-z])cpu(?![a-z])")
_TORCH = re.compile(r"(?:torch|(?<![a-z])pt)(?P<major>\d)(?:\.(?P<minor>\d+)|(?P<run_on>\d\d?)(?!\d))")
# How many numbers an operator needs to fix the minor version. Unlike ~=2.8.0, ~=2.8 takes later ones.
_NUMBERS_THAT_PIN = {"==": 2, "~=": 3}


def split_suffix(name: str) -> tuple[str, str]:
    """A normalised name's project and label: ``demo`` and ``cu128``. The label is empty if it has none."""
    parts = _SUFFIXED_NAME.fullmatch(name)
    if parts is None:
        return name, ""
    return parts["project"], parts["label"].replace("-", ".")


def toolkit(label: str) -> Toolkit | None:
    """The toolkit that a label names in full; None for ``cu12``, and for a label that names none."""
    return Toolkit.named_in(label) or (CPU if _CPU.search(label) else None)


def torch(label: str) -> str:
    """The minor version of torch in a label, as ``torch2.8`` or ``pt28``; empty if it names none."""
    found = _TORCH.search(label)
    if found is None:
        return ""
    return f"{found['major']}.{found['minor'] or found['run_on']}"


def pinned_torch(requirements: Iterable[str]) -> str:
    """The minor version of torch to which a wheel's metadata ties it; empty if it takes several."""
    for requirement in metadata.requirements(requirements):
        if requirement.name != "torch" or requirement.marker:
            continue
        for clause in requirement.specifier:
            numbers = machine_facts.numbers(clause.version.partition("+")[0])
            if clause.operator in _NUMBERS_THAT_PIN and len(numbers) >= _NUMBERS_THAT_PIN[clause.operator]:
                return f"{numbers[0]}.{numbers[1]}"
    return ""


def cpu_level(label: str) -> str:
    """The x86-64 level that a label such as ``cpu.v3`` names, or else the lowest."""
    named = {"v2", "v3", "v4"} & set(label.split("."))
    return max(named, default="v1")
