"""``inspect``, ``check`` and ``slice``: the commands for one wheel or library."""

import argparse
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelmatrix import api, machine_facts
from wheelmatrix.cli import options, output
from wheelmatrix.util import text
from wheelmatrix.vendors import archs
from wheelmatrix.vendors.code import GpuLibrary, Shape
from wheelmatrix.wheel.inventory import SKIPPED_KINDS
from wheelmatrix.wheel.model import Inventory
from wheelmatrix.wheel.variant_json import Properties

if TYPE_CHECKING:
    from wheelmatrix.compat.check import CheckResult, EnvironmentResult
    from wheelmatrix.lint.room import FileSize
    from wheelmatrix.machine_facts import Machine

_MOST_SHAPES = 8
# With more files of GPU code than this, those that hold the same are summed up on one line.
_MOST_LIBRARIES = 20
_MOST_GROUPS = 10
_PLACES = {"relocatable": "relocatable", "data": "loaded by the library itself"}
_UNREAD = {
    "lto": "intermediate code for link-time optimisation",
    "sycl": "SYCL code",
    "spirv": "SPIR-V code",
    "external": "a reference to code in an external archive",
    "unknown": "code of an unknown kind",
}

_MOST_ALTERNATIVES = 10


def configure_inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="a wheel, a library, a static archive, or a file of GPU code"
    )
    parser.add_argument("--all", action="store_true", help="list every file, however many there are")
    options.add_json_flag(parser)


def run_inspect(args: argparse.Namespace) -> int:
    from wheelmatrix.lint import report  # Slow to import, and `check` does without.

    inventory, review = api.review(args.file)
    if args.json:
        output.json(_inventory_as_json(inventory) | review._asdict())
        return 0
    _show_inventory(inventory, args.all)
    _show_room(inventory, review.sizes, args.all)
    _show_claims(inventory.variants)
    lines = [
        *map(report.bundles, review.bundled),
        *(f"warning: {report.as_text(each)}" for each in review.warnings),
    ]
    if lines:
        output.result("\n".join(["", *lines]))
    return 0


def _show_room(inventory: Inventory, sizes: Sequence["FileSize"], every_file: bool) -> None:
    """Print the largest binary files. The last rows stand for the other binaries, and for all other files."""

    def row(title: str, files: Sequence["FileSize"]) -> tuple[str, ...]:
        totals = (
            sum(each.zipped for each in files),
            sum(each.size for each in files),
            sum(each.gpu_code for each in files),
            sum(each.debug_info for each in files),
        )
        return title, *(text.size(total) if total else "-" for total in totals)

    notable = [each for each in sizes[:_MOST_GROUPS] if each.zipped >= inventory.size / 100]
    shown = sizes if every_file else notable
    rows = [row(each.path, [each]) for each in shown]
    if others := sizes[len(shown) :]:
        rows.append(row(text.plural(len(others), "smaller file"), others))
    if inventory.dist_info:
        rest = inventory.size - sum(each.zipped for each in sizes)
        rows.append(("all other files", text.size(rest), "", "", ""))
    if sizes:
        output.result()
        output.table(("file", "takes", "unpacked", "GPU code", "debug info"), rows)


def _inventory_as_json(inventory: Inventory) -> dict[str, object]:
    unread = [
        {"path": library.path, "kinds": library.unread} for library in inventory.libraries if library.unread
    ]
    unread += [{"path": file.path, "kinds": (file.kind,)} for file in inventory.skipped]
    return {
        "file": inventory.file,
        "size": inventory.size,
        "name": inventory.name,
        "version": inventory.version,
        "tags": inventory.tags,
        "variants": inventory.variants,
        "archs": inventory.archs,
        "arch_bytes": inventory.arch_bytes,
        "libraries": [
            library for library in inventory.libraries if library.shapes or library.driver_function
        ],
        "unread": unread,
        "kernel_sources": inventory.kernel_sources,
    }


def _show_inventory(inventory: Inventory, every_file: bool) -> None:
    output.result(f"{_one_line(inventory.file)}  {text.size(inventory.size)}")
    if not any(library.holds_code for library in inventory.libraries):
        native_files = text.plural(len(inventory.native), "native file")
        if inventory.skipped:
            output.result(f"found nothing in {native_files}, and could not read the files below")
        else:
            output.result(f"no GPU code in {native_files}")

    if every_file or len(inventory.libraries) <= _MOST_LIBRARIES:
        for library in inventory.libraries:
            _show_library(library)
    else:
        _show_summary(inventory.libraries)
    _show_other_files(inventory, every_file)

    if inventory.arch_bytes:
        output.result()
        rows = [(arch, text.size(size)) for arch, size in inventory.arch_bytes.items()]
        output.table(("arch", "stored size"), rows)


def _show_library(library: GpuLibrary) -> None:
    images = [image for shape in library.shapes for image in shape.images]
    isa_versions = _versions(image.isa for image in images if image.arch in library.ptx)
    shapes = [_describe_shape(shape, library) for shape in library.shapes[:_MOST_SHAPES]]
    other_shapes = library.shapes[_MOST_SHAPES:]
    if other_shapes:
        shapes.append(f"{sum(shape.count for shape in other_shapes)} of other shapes, which --json lists")

    output.result(f"\n{_one_line(library.path)}")
    _show_fact("machine code", " ".join(library.sass))
    _show_fact("PTX", " ".join(library.ptx) + (f" (ISA {isa_versions})" if isa_versions else ""))
    _show_fact("AMD", " ".join(library.amdgpu))
    _show_fact("code object", _versions(str(image.code_object) for image in images if image.code_object))
    _show_fact("CUDA", _versions(image.toolkit for image in images))
    _show_fact("compression", ", ".join(sorted({image.compression for image in images if image.compression})))
    for index, shape in enumerate(shapes):
        _show_fact("" if index else "containers", shape)
    _show_fact("driver call", library.driver_function or "")
    _show_fact("not read", _describe_unread(library))


def _show_fact(title: str, value: str) -> None:
    if value:
        output.result(f"  {title:<14}{value}")


def _show_summary(libraries: Sequence[GpuLibrary]) -> None:
    """One line for all the files that hold the same archs."""
    paths_by_contents: dict[str, list[str]] = defaultdict(list)
    for library in libraries:
        contents = " ".join(library.listed_archs) or _describe_unread(library) or "no kernels"
        if library.listed_archs and library.unread:
            contents += f", and {_describe_unread(library)}"
        paths_by_contents[contents].append(library.path)
    groups = sorted(paths_by_contents.items(), key=lambda group: len(group[1]), reverse=True)

    rows = [(f"{len(paths):,}", contents, _where(paths)) for contents, paths in groups[:_MOST_GROUPS]]
    other_files = sum(len(paths) for _, paths in groups[_MOST_GROUPS:])
    if other_files:
        rows.append((f"{other_files:,}", "other archs", ""))
    output.result(f"\n{len(libraries):,} files hold GPU code; --all and --json list each")
    output.table(("files", "hold", "in"), rows)


def _show_other_files(inventory: Inventory, every_file: bool) -> None:
    paths_by_kind: dict[str, list[str]] = defaultdict(list)
    for file in inventory.skipped:
        paths_by_kind[f"not read ({SKIPPED_KINDS[file.kind]})"].append(file.path)
    if inventory.kernel_sources:
        paths_by_kind["kernel sources"] = list(inventory.kernel_sources)

    if paths_by_kind:
        output.result()
    for title, paths in paths_by_kind.items():
        names = [_one_line(path) for path in paths]
        listed = ", ".join(names) if every_file else text.first_few(names)
        output.result(f"{title}: {listed}")


def _show_claims(properties_by_label: dict[str, Properties]) -> None:
    """What a wheel variant says of itself, which is what an installer goes by."""
    for label, properties in properties_by_label.items():
        output.result(f"\nvariant {_one_line(label)}")
        for namespace, features in properties.items():
            for feature, values in features.items():
                output.result(_one_line(f"  {namespace} :: {feature} :: {', '.join(values)}"))


def _describe_shape(shape: Shape, library: GpuLibrary) -> str:
    held = archs.ordered(shape.archs)
    listed = "all of these" if held == library.listed_archs else " ".join(held)
    remarks = []
    if shape.embedded:
        remarks.append("embedded")
    if shape.place in _PLACES:
        remarks.append(_PLACES[shape.place])
    if not shape.kernels:
        remarks.append("no kernels")
    if shape.stand_ins:
        remarks.append(f"has counterparts for {' '.join(shape.stand_ins)}")
    description = f"{shape.count} with {listed}"
    return f"{description} ({', '.join(remarks)})" if remarks else description


def _describe_unread(library: GpuLibrary) -> str:
    return "; ".join(_UNREAD[kind] for kind in library.unread)


def _where(paths: list[str]) -> str:
    """The one file, or the folder that all lie in."""
    if len(paths) == 1:
        return paths[0]
    return f"{posixpath.commonpath(paths) or '.'}/"


def _versions(versions: Iterable[str]) -> str:
    return ", ".join(sorted(set(versions) - {""}, key=machine_facts.numbers))


def _one_line(name: str) -> str:
    return name.replace("\n", "\\n")


def configure_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="FILE",
        help="a wheel, a library, or an installed distribution's name (default: every GPU package installed)",
    )
    parser.add_argument(
        "--gpu",
        help="judge for another machine, with this GPU: T4, 'RTX 4090', MI300X, 8.6, g5.xlarge, gfx1010",
    )
    parser.add_argument(
        "--driver", metavar="VERSION", help="the NVIDIA driver (550.54.14) or its CUDA (12.4)"
    )
    parser.add_argument(
        "--python", metavar="VERSION", help="the Python, such as 3.12, or the path of an environment"
    )
    parser.add_argument("--glibc", metavar="VERSION", help="the glibc, such as 2.28")
    parser.add_argument("--rocm", metavar="VERSION", help="the ROCm, such as 6.1")
    options.add_json_flag(parser)


def run_check(args: argparse.Namespace) -> int:
    facts = {
        "gpu": args.gpu,
        "driver": args.driver,
        "python": args.python,
        "glibc": args.glibc,
        "rocm": args.rocm,
    }
    result: CheckResult | EnvironmentResult
    if args.target is None:
        result = api.check_environment(**facts)
        if not args.json:
            _show_environment(result)
    else:
        result = api.check(args.target, **facts)
        if not args.json:
            _show_check(result)
    if args.json:
        output.json(result)

    if result.verdict == "partial":
        output.warn("only part of it will run")
    elif result.verdict == "unknown":
        output.warn("it cannot be told whether it will run")
    return 1 if result.verdict == "no" else 0


def _show_check(result: "CheckResult") -> None:
    output.result(f"{result.verdict}: {result.reason}")
    output.result(f"  on:  {_describe(result.machine)}")
    alternatives = list(dict.fromkeys(path for gpu in result.gpus for path in gpu.alternatives))
    for path in alternatives[:_MOST_ALTERNATIVES]:
        output.result(f"  via: {path}")
    if len(alternatives) > _MOST_ALTERNATIVES:
        output.result(f"  via: {len(alternatives) - _MOST_ALTERNATIVES} more, which --json lists")
    _show_advice(result)


def _show_environment(result: "EnvironmentResult") -> None:
    output.result(f"{result.environment}\n  on:  {_describe(result.machine)}\n")
    if not result.packages:
        output.result("no installed package holds GPU code, or links torch or a GPU toolkit")
    for package in result.packages:
        output.result(f"{package.verdict}: {package.target}: {package.reason}")
        _show_advice(package)
    if result.unchecked:
        output.result(f"\nnot checked, as they do not list their files: {', '.join(result.unchecked)}")


def _show_advice(result: "CheckResult") -> None:
    if result.fix:
        output.result(f"  fix: {result.fix}")
    for note in result.notes:
        output.result(f"  note: {note}")


def _describe(machine: "Machine") -> str:
    """The facts that are known of a machine, on one line."""
    facts = {
        "driver": machine.driver,
        "ROCm": " and ".join(machine.rocm_releases or map(str, machine.rocm)),
        "Python": machine.python,
        "glibc": machine.glibc,
        "CPU": machine.cpu_level,
        "torch": machine.torch,
    }
    parts = [str(gpu) for gpu in dict.fromkeys(machine.gpus)]
    parts += [f"{name} {value}" for name, value in facts.items() if value]
    return ", ".join(parts)


def configure_slice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheel", type=Path, metavar="WHEEL", help="the wheel to cut down; it is left as it is"
    )
    parser.add_argument(
        "--archs",
        required=True,
        action="append",
        metavar="LIST",
        help="the archs to keep, in any spelling: sm_80,sm_86 or '8.0;9.0+PTX' or gfx90a",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("sliced"), metavar="DIR", help="default: sliced"
    )
    parser.add_argument(
        "--label",
        default="",
        help="add this to the version, as in 1.0+LABEL; for a wheel variant, its new label",
    )
    options.add_json_flag(parser)


def run_slice(args: argparse.Namespace) -> int:
    path, before, after, warnings = api.slice_wheel(args.wheel, args.archs, args.output, label=args.label)
    for warning in warnings:
        output.warn(warning)
    if args.json:
        output.json({"file": str(path), "size": after.size, "archs": after.archs, "warnings": warnings})
    else:
        output.note(f"{text.size(before.size)} -> {text.size(after.size)}, with {' '.join(after.archs)}")
        output.result(str(path))
    return 0
