"""What auditwheel leaves undone: RPATHs, debug information, requirements, and whose each library is."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelmatrix.binary import debug_info, finder
from wheelmatrix.binary.span import Span
from wheelmatrix.builder import command_log
from wheelmatrix.builder.command_log import Record
from wheelmatrix.builder.outside import Observation
from wheelmatrix.builder.results import Output
from wheelmatrix.builder.setups import Setup
from wheelmatrix.builder.siblings import Sibling
from wheelmatrix.builder.workspace import components, workspace
from wheelmatrix.planning.model import Target
from wheelmatrix.release import records
from wheelmatrix.release.model import DebugRecord
from wheelmatrix.shim import files
from wheelmatrix.toolchain import runtime
from wheelmatrix.util import process, store
from wheelmatrix.util.errors import FailedError
from wheelmatrix.vendors import gpu_rule, sonames
from wheelmatrix.vendors.code import GpuLibrary
from wheelmatrix.vendors.vendor import RuntimeWheel
from wheelmatrix.wheel import archive, inventory, linkage
from wheelmatrix.wheel.model import Inventory, NativeFile


def finish(
    wheel: Path,
    cell: Target,
    setup: Setup,
    commands: Sequence[Record],
    records_folder: Path,
    observation: Observation,
) -> Output:
    """Describe a repaired wheel. Changed libraries and debug files are written beside it."""
    contents = inventory.read(wheel)
    embedding = {library.path for library in contents.libraries if _only_embeds_its_code(library)}
    linked_by_the_job = {command.fingerprint for command in commands if command.fingerprint}
    linked = _linked_siblings(contents, setup)
    own = []
    patched = {}
    fingerprints = {}
    debug_files: list[DebugRecord] = []
    is_split = cell.options.debug_info == "split"

    with archive.opened(wheel) as members:
        for number, file in enumerate(contents.native):
            rpaths = _wanted_rpaths(file, cell, setup, linked)
            copy = wheel.with_name(f"member-{number}")
            with copy.open("wb") as output:
                output.writelines(members.chunks(members.members[file.path]))
            # The fingerprint survives the repair, so a library from {prefix} is known under its new name.
            if file.path in embedding or files.gpu_fingerprint(str(copy)) in linked_by_the_job:
                own.append(file.path)
            if rpaths != file.rpaths:
                _set_rpaths(copy, rpaths, setup)
                patched[file.path] = copy.name
            fingerprints[file.path] = files.host_fingerprint(str(copy))
            if cell.options.debug_info != "keep" and _has_debug_info(copy):
                if is_split:
                    debug_files.append(_split(copy, file.path, setup))
                else:
                    _strip(copy)
                patched[file.path] = copy.name
            if file.path not in patched:
                copy.unlink()

    is_bindings = linked and cell.toolkit.is_for_gpu and not gpu_rule.holds_kernels(contents.libraries)
    built = [command for command in commands if command.code == 0]
    python_free = {command.source for command in built if command.is_python_free}
    unoptimised = {command.source for command in built if command.is_unoptimised}
    return Output(
        wheel=wheel.name,
        patched=patched,
        own=tuple(own),
        requires=(*_requirements(contents.native, cell, setup), *_pins_of(linked.values())),
        borrowed=_kernels_of_siblings(cell, setup) if is_bindings else (),
        notes=command_log.notes(commands),
        python_free=tuple(sorted(python_free)),
        bundled=components.find(wheel, fingerprints, commands, records_folder, setup.built_against),
        debug_files=tuple(debug_files),
        without_debug_info=_lacking(debug_files, fingerprints, commands) if is_split else (),
        unoptimised=tuple(sorted(unoptimised)),
        observation=observation,
        checkout=setup.source.checkout,
    )


def _has_debug_info(library: Path) -> bool:
    with library.open("rb") as stream:
        file = finder.host_elf(Span.of_file(stream))
        return bool(file and debug_info.sections(file))


def _strip(library: Path) -> None:
    with library.open("r+b") as stream:
        debug_info.strip(stream)


def _split(library: Path, member: str, setup: Setup) -> DebugRecord:
    """Move a library's debug information into a file beside it."""
    unnamed = library.with_name("debug")
    with library.open("r+b") as stream, unnamed.open("w+b") as target:
        build_id = debug_info.split(stream, target, setup.source.code)
    # Two jobs may give one build id files that differ in temporary names.
    sha256 = store.file_digest(unnamed)
    file = unnamed.replace(library.with_name(f"{build_id}-{sha256[:8]}.debug"))
    size = file.stat().st_size
    return DebugRecord(file=file.name, sha256=sha256, size=size, build_id=build_id, library=member)


def _lacking(
    debug_files: Iterable[DebugRecord], fingerprints: Mapping[str, str], commands: Sequence[Record]
) -> tuple[str, ...]:
    """The files that the job linked, and that gave no debug file. Our forwarders count as vendored."""
    linked = {command.host_fingerprint for command in commands} - {""}
    own = {path for path, fingerprint in fingerprints.items() if fingerprint in linked}
    lacking = own - {each.library for each in debug_files}
    return tuple(sorted(path for path in lacking if not sonames.is_vendored(path)))


def _linked_siblings(contents: Inventory, setup: Setup) -> dict[str, Sibling]:
    """For each library that the wheel links, lacks, and gets from another package: that package's wheel."""
    own = {posixpath.basename(file.path) for file in contents.native}
    external = linkage.external_libraries(contents) - own
    return {name: each for each in setup.build_siblings for name in each.library_folders if name in external}


def _pins_of(linked: Iterable[Sibling]) -> list[str]:
    """Another build of a library may have another ABI, so a wheel requires the very one that it links."""
    return sorted({f"{sibling.contents.name}=={sibling.contents.version}" for sibling in linked})


def _kernels_of_siblings(cell: Target, setup: Setup) -> tuple[GpuLibrary, ...]:
    libraries = [
        each for sibling in setup.build_siblings for each in records.libraries(sibling.contents, cell.toolkit)
    ]
    return tuple(
        each for each in libraries if gpu_rule.holds_kernels([each]) and not sonames.is_vendored(each.path)
    )


def _only_embeds_its_code(library: GpuLibrary) -> bool:
    """Whether a file of the project has all its kernels as data, of which no link leaves a fingerprint."""
    if sonames.is_vendored(library.path):
        return False
    return {shape.embedded for shape in library.shapes if shape.kernels} == {True}


def _vendor_wheels(file: NativeFile, cell: Target, setup: Setup) -> list[RuntimeWheel]:
    """The wheels from which pip is to bring the toolkit's libraries that a file needs."""
    if cell.options.runtime != "pip":
        return []
    wheels = []
    for soname in file.needed:
        wheel = cell.vendor.runtime_wheel(soname, cell.toolkit_use, setup.toolchain.compilers.libraries)
        if wheel:
            wheels.append(wheel)
    return wheels


def _wanted_rpaths(
    file: NativeFile, cell: Target, setup: Setup, linked: Mapping[str, Sibling]
) -> tuple[str, ...]:
    """A file's relative RPATHs, followed by the ways to the other wheels whose libraries it needs.

    An absolute entry names a folder of the build machine, and is dropped.
    """
    rpaths = []
    folders = []
    for entry in file.rpaths:
        if vendored := _vendored_folder_from_data(file.path, entry):
            folders.append(vendored)
        elif entry.startswith(("$ORIGIN", "${ORIGIN}")):
            rpaths.append(entry)
    folders += [wheel.folder for wheel in _vendor_wheels(file, cell, setup)]
    folders += [linked[name].library_folders[name] for name in file.needed if name in linked]
    if sonames.has_torch(file.needed):
        folders.append("torch/lib")
    for folder in folders:
        rpaths += runtime.rpaths_to(file.path, folder, cell.python)
    without_repeats = dict.fromkeys(rpaths)
    return tuple(without_repeats)


def _vendored_folder_from_data(member: str, rpath: str) -> str:
    """``NAME.libs``, if an RPATH entry leads there from ``NAME.data``, which is installed elsewhere."""
    if not member.partition("/")[0].endswith(".data"):
        return ""
    target = posixpath.normpath(rpath.replace("$ORIGIN", posixpath.dirname(member)))
    return target if target.endswith(".libs") and "/" not in target else ""


def _set_rpaths(library: Path, rpaths: Sequence[str], setup: Setup) -> None:
    change = ["--force-rpath", "--set-rpath", ":".join(rpaths)] if rpaths else ["--remove-rpath"]
    result = process.run([workspace.tools(setup) / "bin/patchelf", *change, library])
    if not result.ok:
        raise FailedError(f"patchelf failed: {result.output.strip()}", "link without the absolute RPATH")


def _requirements(files: Collection[NativeFile], cell: Target, setup: Setup) -> tuple[str, ...]:
    """The dependencies that the wheel gains for its libraries."""
    # torch pins NVIDIA's wheels exactly, and a second opinion could only conflict.
    brought_by_torch = {pin.name for pin in setup.torch}
    requirements = set()
    for file in files:
        for wheel in _vendor_wheels(file, cell, setup):
            if canonicalize_name(Requirement(wheel.requirement).name) not in brought_by_torch:
                requirements.add(wheel.requirement)
    return tuple(sorted(requirements))
