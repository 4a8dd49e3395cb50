"""Whether the wheels can be told apart and published under the names that the plan gives them."""

from collections import defaultdict
from collections.abc import Sequence

from wheelmatrix.config.faults import Faults
from wheelmatrix.planning import shared_indexes, wheels
from wheelmatrix.planning.expansion import Origin
from wheelmatrix.planning.model import Variant
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import torch
from wheelmatrix.wheel import names


def check_names(origins: Sequence[Origin], faults: Faults) -> None:
    """Add the faults of ``label``, ``index-folder`` and ``naming: variant``, and say how uv will choose."""
    by_package: dict[str, list[Origin]] = defaultdict(list)
    for origin in origins:
        settings = origin.settings
        if settings.label or settings.index_folder or settings.naming == "variant":
            by_package[settings.package].append(origin)

    for own in by_package.values():
        one_per_label = list({origin.cell.label: origin for origin in own}.values())
        for origin in one_per_label:
            _check_names(origin, faults)
        _check_folders(one_per_label, faults)
        _check_labels(own, faults)
        _announce_groups([origin for origin in one_per_label if _is_wheel_variant(origin)], faults)


def _check_names(origin: Origin, faults: Faults) -> None:
    cell = origin.cell
    line = origin.line_of("label")
    if not cell.label:
        cause = f"label: {origin.settings.label} is empty for {cell.toolkit.title}"
        faults.add(line, cause, "add {toolkit:label}, or give this entry a label of its own")
        return
    try:
        names.check_label(cell.label)
    except InputError as error:
        faults.add(line, error.cause, error.fix)
    if _is_wheel_variant(origin) and cell.label.lower() == names.NULL_LABEL:
        faults.add(line, "the label null is for a wheel that suits every machine", "choose another")
    if _is_wheel_variant(origin) and origin.settings.kernels == "runtime" and cell.toolkit.is_for_gpu:
        faults.add(
            origin.line_of("naming"),
            "with `kernels: runtime`, a wheel's bytes do not tell which GPUs a wheel variant may claim",
            "use `naming: local`, `suffix` or `none`",
        )
    if "{torch" in origin.settings.label and not cell.torch:
        faults.warn(line, f"the label {cell.label} has no torch to name; give its entry a label of its own")

    own_index = cell.index_folder or cell.label
    if origin.settings.index_folder and not cell.index_folder:
        cause = f"index-folder: {origin.settings.index_folder} is empty for {cell.label}"
        faults.add(origin.line_of("index_folder"), cause, "add {label} or {toolkit:label}")
    elif shared_indexes.is_reserved(own_index):
        key = "index_folder" if cell.index_folder else "label"
        faults.add(origin.line_of(key), f"an index keeps its own files under {own_index}", "choose another")


def _is_wheel_variant(origin: Origin) -> bool:
    return origin.settings.naming == "variant"


def _check_folders(origins: Sequence[Origin], faults: Faults) -> None:
    """pip would pick at random among two variants in one folder."""
    label_by_folder: dict[str, str] = {}
    for origin in origins:
        cell = origin.cell
        folder = cell.index_folder or cell.label
        first_label = label_by_folder.setdefault(folder.lower(), cell.label)
        if first_label != cell.label:
            faults.add(
                origin.line_of("index_folder"),
                f"{first_label} and {cell.label} would both be listed under {folder}/",
                "put a placeholder for what sets them apart in index-folder",
            )


def _check_labels(origins: Sequence[Origin], faults: Faults) -> None:
    """A label stands for one variant, also across Pythons and platforms."""
    first_by_label: dict[str, Origin] = {}
    archs_by_file_label: dict[tuple[str, str], tuple[str, ...]] = {}
    for origin in origins:
        cell = origin.cell
        first = first_by_label.setdefault(cell.label.lower(), origin).cell
        if first.id != cell.id and _axes(first.variant) != _axes(cell.variant):
            faults.add(
                origin.line_of("label"),
                f"the label {cell.label} stands for two variants",
                "put a placeholder for what sets them apart in label",
            )
        archs = archs_by_file_label.setdefault((cell.label, cell.platform), cell.archs)
        if _is_wheel_variant(origin) and archs != cell.archs:
            faults.add(
                origin.entry.location.line,
                f"{cell.label} has other archs for another Python, and a wheel variant has one set",
                "give each list of archs a name in arch-sets",
            )


def _axes(variant: Variant) -> tuple[object, ...]:
    minor_torch = torch.minor(variant.torch) if variant.torch else ""
    return variant.label, variant.toolkit, minor_torch, variant.cpu_level


def _announce_groups(origins: Sequence[Origin], faults: Faults) -> None:
    """Say which wheel variants uv cannot tell apart, and where they go instead of the main index."""
    if not origins:
        return
    line = origins[0].line_of("naming")
    variants = [origin.cell.variant for origin in origins]
    indexes = shared_indexes.assign(variants)

    labels_by_index: dict[str, list[str]] = defaultdict(list)
    for label, own_indexes in indexes.items():
        if shared_indexes.MAIN not in own_indexes:
            for index in own_indexes:
                labels_by_index[index].append(label)
    for index, group in labels_by_index.items():
        faults.warn(
            line,
            "uv cannot tell variants apart by torch, ROCm or feature, so this group gets its own index, "
            f"{index}/: {', '.join(group)}",
        )

    # Machine code of one major CUDA version runs on the same drivers.
    newest_twin: dict[tuple[object, ...], Variant] = {}
    for variant in sorted(variants, key=lambda variant: variant.toolkit, reverse=True):
        toolkit = variant.toolkit
        traits = (*indexes[variant.label], toolkit.kind, toolkit.major, variant.archs, variant.cpu_level)
        twin = newest_twin.setdefault(traits, variant)
        if twin is not variant:
            faults.warn(
                line,
                f"where uv cannot tell {variant.label} from {twin.label}, it gets {twin.label}; "
                f"{variant.label} has only its own index",
            )


def check_collisions(origins: Sequence[Origin], faults: Faults) -> None:
    _check_distinct_labels(origins, faults)
    _check_unlabelled_wheels(origins, faults)


def _check_distinct_labels(origins: Sequence[Origin], faults: Faults) -> None:
    """A cell is asked for once, and a label stands for one variant."""
    first_by_id: dict[str, Origin] = {}
    first_by_label: dict[tuple[str, str], Origin] = {}
    for origin in origins:
        cell = origin.cell
        same_id = first_by_id.setdefault(cell.id, origin)
        if same_id is not origin:
            _report_collision(origin, same_id, faults)
            continue

        # A feature `x` and an arch set `x` give one label, even when their Pythons differ.
        same_label = first_by_label.setdefault((origin.settings.package, cell.label), origin)
        other = same_label.cell
        if other.feature != cell.feature or other.arch_set != cell.arch_set:
            _report_collision(origin, same_label, faults)


def _report_collision(origin: Origin, earlier: Origin, faults: Faults) -> None:
    if earlier.entry is origin.entry:
        where = "this entry gives it twice"
    else:
        where = f"the entry on line {earlier.entry.location.line} has it too"

    if origin.settings.label and earlier.cell.variant != origin.cell.variant:
        fix = "put a placeholder for what sets them apart in label"
    elif earlier.cell.torch != origin.cell.torch:
        fix = "keep one patch release of each torch version"
    elif earlier.cell.variant.torch_build != origin.cell.variant.torch_build:
        fix = "keep one build of each torch version for a toolkit"
    else:
        fix = "give each variant an arch set or a feature with a name of its own, or remove the repeat"
    faults.add(origin.entry.location.line, f"the label {origin.cell.label} collides: {where}", fix)


def _check_unlabelled_wheels(origins: Sequence[Origin], faults: Faults) -> None:
    """With ``naming: none``, only the package, the Python and the platform are in a wheel's name."""
    first_by_file_name: dict[object, Origin] = {}
    for origin in origins:
        cell = origin.cell
        if origin.settings.naming != "none":
            continue
        file_name = (origin.settings.package, cell.python_version, cell.platform)
        first = first_by_file_name.setdefault(file_name, origin)
        is_one_wheel = wheels.file_key(origin) == wheels.file_key(first)
        if first.cell.label != cell.label and not is_one_wheel:
            cause = f"with `naming: none`, {first.cell.label} and {cell.label} would have one file name"
            fix = (
                "keep `naming: none` for one variant at most, "
                "or use `naming: variant`, which lists each under that file name in an index of its own"
            )
            faults.add(origin.line_of("naming"), cause, fix)
