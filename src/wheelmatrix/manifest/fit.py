"""Whether a wheel or library suits a machine in everything but its GPU."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from wheelmatrix.gpu import compat, sonames
from wheelmatrix.gpu.drivers import newest, numbers
from wheelmatrix.host import amd
from wheelmatrix.host.machine import Machine
from wheelmatrix.manifest import tags
from wheelmatrix.wheel.model import Inventory

_LONGEST_NAME = 255
_CPU_LEVEL = re.compile(r"[+_-](?:cpu|cu\d+|rocm\d)[\w.-]*?[._-](v[234])(?![a-z0-9])")
_TORCH_LABEL = re.compile(r"\+.*torch(\d\.\d+)")


class Problem(NamedTuple):
    reason: str
    fix: str


def problems(held: Inventory, machine: Machine) -> list[Problem]:
    """What keeps it from installing or importing. What is not known of the machine is not held against it."""
    found = [problem for find in (_platform, _python, _cpu, _torch) for problem in find(held, machine)]
    if reason := rocm_clash(needs_rocm(held), machine):
        found.append(Problem(reason, f"use a build for ROCm {machine.rocm[-1]}, or install the one it needs"))
    return found


def needs_rocm(held: Inventory) -> int:
    """The major version of ROCm that the machine must have; 0 if it needs none, or uses torch's."""
    libraries = {library.path for library in held.libraries}
    has_alternatives = len(set(map(compat.role, libraries))) < len(libraries)
    majors = {int(found[1]) for name in _linked(held) if (found := amd.HIP_RUNTIME.fullmatch(name))}
    return 0 if has_alternatives or sonames.has_torch(_linked(held)) else max(majors, default=0)


def rocm_clash(needed: int, machine: Machine) -> str:
    """Where no ROCm was found, it may be yet to come."""
    if needed and machine.rocm and needed not in machine.rocm:
        return f"needs ROCm {needed}; yours is {' and '.join(map(str, machine.rocm))}"
    return ""


def _linked(held: Inventory) -> set[str]:
    """The libraries that it needs and does not bring."""
    return {name for file in held.native for name in file.needed} - {file.soname for file in held.native}


def _platform(held: Inventory, machine: Machine) -> Iterator[Problem]:
    name = tags.name_of(tags.proper_name(held)) if held.tags else None
    platforms = {name.platform} if name else {file.machine for file in held.native}
    if machine.platform and platforms and platforms.isdisjoint({machine.platform, "any"}):
        reason = f"built for {', '.join(sorted(platforms))}; yours is {machine.platform}"
        yield Problem(reason, f"use a build for {machine.platform}")
    if machine.glibc and name and all(tag.platform.startswith("musllinux") for tag in name.tags):
        yield Problem(f"built for musl; yours is glibc {machine.glibc}", "use a manylinux build")
    # A tag is what pip goes by. The symbols may ask for more only in libraries that are never loaded.
    symbols = (v[6:] for file in held.native for v in file.versions if re.match(r"GLIBC_\d", v))
    glibc = (name.glibc if name else "") or newest(symbols)
    if machine.glibc and numbers(machine.glibc)[:2] < numbers(glibc)[:2]:
        reason = f"needs glibc {glibc} or newer; yours is {machine.glibc}"
        yield Problem(reason, "use a newer distribution or container image, or a build for an older glibc")


def _python(held: Inventory, machine: Machine) -> Iterator[Problem]:
    if not machine.python or not held.tags:
        return
    name, fix = tags.name_of(tags.proper_name(held)), f"use a wheel for Python {machine.python}"
    if not name.supports(machine.python):
        built = ", ".join(sorted({f"{tag.interpreter}-{tag.abi}" for tag in name.tags}))
        yield Problem(f"built for Python {built}; yours is {machine.python}", fix)
    elif not tags.allows(held.requires_python, machine.python):
        yield Problem(f"needs Python {held.requires_python}; yours is {machine.python}", fix)


def _cpu(held: Inventory, machine: Machine) -> Iterator[Problem]:
    level = _CPU_LEVEL.search(f"{held.name} {held.version}"[:_LONGEST_NAME].lower())
    if level and machine.cpu_level and machine.cpu_level < level[1]:
        reason = f"needs an x86-64-{level[1]} CPU; yours is {machine.cpu_level}"
        yield Problem(reason, f"use a build for {machine.cpu_level} or lower")


def _torch(held: Inventory, machine: Machine) -> Iterator[Problem]:
    """Only an extension that links torch's libraries, and does not bring them, is tied to one torch."""
    if not machine.torch or not sonames.has_torch(linked := _linked(held)):
        return
    wanted = _torch_wanted(held)
    try:
        suits = wanted.contains(machine.torch, prereleases=True)
    except InvalidVersion:
        suits = True
    if not suits:
        reason = f"built for torch{wanted}; yours is {machine.torch}"
        yield Problem(reason, f"install torch{wanted}, or use a build for torch {machine.torch}")
    for library, kind, title in (("cuda", "cuda", "CUDA"), ("hip", "rocm", "ROCm")):
        if linked & {f"libtorch_{library}.so", f"libc10_{library}.so"} and kind not in machine.torch_toolkit:
            reason = f"needs a {title} build of torch; yours is {machine.torch_toolkit}"
            yield Problem(reason, f"install torch for {title}")


def _torch_wanted(held: Inventory) -> SpecifierSet:
    from packaging.requirements import InvalidRequirement, Requirement

    label = _TORCH_LABEL.search(held.version[:_LONGEST_NAME])
    wanted = SpecifierSet()
    for line in held.requires:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if requirement.name.lower() == "torch" and not requirement.marker:
            wanted &= re.sub(r"\+[^,]*", "", str(requirement.specifier))
    return wanted or SpecifierSet(f"=={label[1]}.*" if label else "")
