"""The ``slice`` command: cutting a finished wheel down to fewer archs, with its refusals and warnings."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.binary import slicing
from wheelmatrix.compat import variants
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.text import first_few
from wheelmatrix.vendors import archs, gpu_rule, spellings
from wheelmatrix.vendors.code import GpuLibrary, held_archs
from wheelmatrix.wheel import inventory, names, rewrite
from wheelmatrix.wheel.model import Inventory
from wheelmatrix.wheel.names import Naming


class SliceResult(NamedTuple):
    path: Path
    before: Inventory
    after: Inventory
    warnings: list[str]


def slice_wheel(wheel: Path, arch_lists: Iterable[str], folder: Path, label: str = "") -> SliceResult:
    """Write a wheel with only these archs, which may be in any spelling, into a folder."""
    wanted = archs.ordered(arch for arch_list in arch_lists for arch in spellings.parse_archs(arch_list))
    before = inventory.read(wheel)
    _check_possible(before, wanted)

    output = rewrite.Output(label.lower(), _naming(wheel), archs=wanted)
    (path,) = rewrite.rewrite(wheel, [output], folder)
    variants.update_metadata(path)

    after = inventory.read(path)
    return SliceResult(path, before, after, _warnings(before, after, wanted))


def _check_possible(wheel: Inventory, wanted: tuple[str, ...]) -> None:
    """Refuse what is no Linux wheel, or does not hold all of these archs."""
    if not wheel.dist_info:
        raise InputError(f"{wheel.file} is not a wheel", "slice takes wheels only")
    if wheel.is_for_windows:
        raise InputError(f"{wheel.file} is for Windows", "slice takes Linux wheels only; build each arch set")
    held = archs.ordered(held_archs(wheel.libraries))
    if not held:
        raise InputError(f"{wheel.file} holds no GPU code that can be sliced", "see `wheelmatrix inspect`")

    lacking = [arch for arch in wanted if not any(slicing.matches_arch(image, arch) for image in held)]
    if lacking:
        serving = gpu_rule.candidates(held, lacking[0].replace("compute_", "sm_"))
        fix = f"for the GPUs of {lacking[0]}, keep {serving[0]}" if serving else "choose among those"
        raise InputError(f"{wheel.file} does not hold {', '.join(lacking)}; it holds {', '.join(held)}", fix)


def _naming(wheel: Path) -> Naming:
    """A wheel variant's label is replaced. Any other wheel gets the label in its version."""
    has_own_label = names.variant_label(wheel.name) not in ("", names.NULL_LABEL)
    return "variant" if has_own_label else "local"


def _warnings(before: Inventory, after: Inventory, wanted: tuple[str, ...]) -> list[str]:
    """What may surprise the user in a slice."""
    return [*_changed_choices(before, frozenset(wanted)), *_other_archs(after, frozenset(wanted))]


def _changed_choices(wheel: Inventory, wanted: frozenset[str]) -> list[str]:
    paths_by_gpus: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for library in wheel.libraries:
        gpus = _gpus_with_another_image(library, wanted)
        if gpus:
            paths_by_gpus[gpus].append(library.path)
    return [
        f"{', '.join(gpus)} GPUs will now load another image than before from {first_few(paths, 1)}; "
        "that may be slower, or wrong if the host code expects the archs that it was compiled for"
        for gpus, paths in paths_by_gpus.items()
    ]


def _gpus_with_another_image(library: GpuLibrary, wanted: frozenset[str]) -> tuple[str, ...]:
    gpus: set[str] = set()
    for shape in library.shapes:
        if shape.kernels and shape.place == "linked":
            kept = slicing.kept_archs(shape.archs, wanted)
            gpus.update(gpu_rule.changed_choices(kept, shape.archs))
    return archs.ordered(gpus)


def _other_archs(wheel: Inventory, wanted: frozenset[str]) -> list[str]:
    others: set[str] = set()
    paths = []
    for library in wheel.libraries:
        unwanted = set(library.listed_archs) - wanted
        if unwanted:
            others |= unwanted
            paths.append(library.path)
    if not others:
        return []
    return [
        f"{', '.join(archs.ordered(others))} stayed in {first_few(paths, 1)}: "
        "a container keeps what ties with or stands in for a wanted arch, and never less than one image"
    ]
