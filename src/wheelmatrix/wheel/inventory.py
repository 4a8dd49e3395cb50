"""Reading what a wheel, a lone library or an installed distribution holds. None of its code is run.

Files in a format that cannot be read, and that may hold GPU code all the same, are listed as skipped.
"""

import csv
import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipInfo

import msgspec

from wheelmatrix.binary import finder, limits, windows
from wheelmatrix.binary.span import Span, located
from wheelmatrix.util import process
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import archs, counterparts
from wheelmatrix.vendors.code import Shape
from wheelmatrix.wheel import archive, binaries, metadata, variant_json
from wheelmatrix.wheel.archive import Archive
from wheelmatrix.wheel.binaries import Binary
from wheelmatrix.wheel.model import Inventory, SkippedFile

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_MOST_THREADS = 4
INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
# The group that matches is the module's name. A plain libfoo.so is a library that something loads.
_MODULE_FILE = re.compile(
    r"(\w+)\.py|(\w+)\.(?:cpython|abi3|pypy)[\w-]*\.so|(?!lib)(\w+)\.so|(\w+)(?:\.[\w-]+)?\.pyd"
)

_EDITABLE = re.compile(r'"editable":\s*true')
# An environment has tens of thousands of these, and none is worth opening.
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".inl")

SKIPPED_KINDS = {
    "macos": "a macOS library",
    "windows": "named like a Windows library",
    "ptx": "PTX text",
    "portable": "SPIR-V, Metal or LLVM code",
    "packed": "named like a library or GPU code, and in an unknown format",
    "archive": "an archive or a compressed file",
}
"""The description of each kind of skipped file."""

_MACH_O_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_GIT_LFS_POINTER = b"version https://git-lfs"
_COMPRESSION = r"(?:\.(?:gz|xz|bz2|zst|zstd|lz4|lzma|br))"
# Libraries, GPU code, ROCm's and AOTriton's archives of kernels, and TensorRT's engines.
_CODE_NAME = re.compile(
    rf"\.(?:so(?:\.\d+)*|a|cubin|fatbin|hsaco|co|kpack|aks2|engine|ltoir|optixir){_COMPRESSION}?$"
)
_KIND_BY_NAME = {
    "macos": re.compile(r"\.dylib$"),
    "windows": re.compile(r"\.(?:dll|pyd)$"),
    "ptx": re.compile(rf"\.ptx{_COMPRESSION}?$"),
    "portable": re.compile(r"\.(?:spv|spirv|metallib|bc)$"),
    "archive": re.compile(rf"\.(?:zip|tar|tgz|7z|whl|jar)$|{_COMPRESSION}$"),
}
_COMPRESSED_DATA = re.compile(
    rf"\.(?:csv|tsv|txt|json|jsonl|xml|yaml|html|js|css|svg|npy|pkl|pickle|arff|log|\d){_COMPRESSION}$"
)
_TESTS_OR_DOCS_FOLDER = re.compile(
    r"(?:^|/)(?:tests?|testing|examples?|samples?|benchmarks?|docs?|tutorials?)/"
)
_TEXT = re.compile(rb"[\t\n\r -~]*")


class UnlistedError(InputError):
    """An installation does not say where its libraries are."""


def read(path: Path, *, symbols: bool = False, traits: bool = False) -> Inventory:
    """The inventory of a wheel, a library, a static archive or a file of GPU code.

    ``symbols`` asks for the dynamic symbols of its ELF files too, and ``traits`` for what ``lint`` needs.
    """
    read_binary = functools.partial(binaries.read, symbols=symbols, with_traits=traits)
    with located(path.name or str(path)):
        if _is_wheel(path):
            with archive.opened(path) as wheel:
                return _read_wheel(path, wheel, read_binary)
        with path.open("rb") as file:
            span = Span.of_file(file)
            binary = read_binary(_file_name(path), span, limits.Budget(span.size))
            return _with_contents(Inventory(_file_name(path), span.size), [binary], {})


def read_installed(distribution: "Distribution") -> Inventory:
    """The inventory of the files that the installer recorded."""
    listed = recorded_names(distribution)
    folder = site_folder(distribution)
    paths = {name: folder / name for name in listed if not name.endswith(_SOURCE_SUFFIXES)}
    # Slim images delete files, and leave them in the record.
    present = {name: path for name, path in paths.items() if path.is_file()}
    packaging = Inventory(
        file=f"{distribution.name} {distribution.version}",
        size=0,
        name=distribution.name,
        version=distribution.version,
        requires=tuple(distribution.requires or ()),
    )
    result = _read_files(packaging, present)

    is_editable = _EDITABLE.search(distribution.read_text("direct_url.json") or "")
    if not result.native and not result.libraries and (is_editable or not listed):
        raise UnlistedError(
            f"{distribution.name} does not list its libraries, as an editable installation may not",
            "give the path of the library",
        )
    return result


def containers(path: Path) -> Iterator[tuple[str, Shape, bytes]]:
    """Each container that holds an image: its member's name, its shape, and its bytes."""
    budget = limits.Budget(path.stat().st_size)
    with located(path.name):
        for name, span in binary_files(path):
            with located(name):
                for found in finder.scan(span, budget):
                    if isinstance(found, str):
                        continue
                    shape = binaries.shape_of(found)
                    if shape.images:
                        yield name, shape, b"".join(found.container.span.chunks())


def recorded_names(distribution: "Distribution") -> list[str]:
    """The paths of a distribution's files, relative to its site folder."""
    # Distribution.files would do, but from Python 3.12 on it asks the disk about every file.
    record = distribution.read_text("RECORD") or ""
    names = [row[0] for row in csv.reader(record.splitlines()) if row]
    return names or [str(file) for file in distribution.files or ()]


def site_folder(distribution: "Distribution") -> Path:
    """The folder to which the paths in a distribution's RECORD are relative."""
    return Path(str(distribution.locate_file("")))


def _is_wheel(path: Path) -> bool:
    """Return True for a wheel and False for a binary. Any other file is refused."""
    if path.exists() and not path.is_file():
        raise InputError("it is not a file", "name a wheel or a library")
    with path.open("rb") as file:
        head = file.read(finder.HEAD)
        is_dos_file = head.startswith(windows.MAGIC) and not windows.is_pe(Span.of_file(file))
    if finder.is_binary(head) and not is_dos_file:
        return False
    if head.startswith(archive.MAGIC):
        return True
    raise InputError(
        "it is neither a wheel nor a library for Linux or Windows" if head else "it is empty",
        "name a wheel, an ELF file, a DLL, a static archive or a fatbin; if it is a download, fetch it again",
    )


def _read_wheel(
    path: Path, wheel: Archive, read_binary: Callable[[str, Span, limits.Budget], Binary]
) -> Inventory:
    packaging = _read_packaging(path, wheel)
    heads = _read_heads(wheel)
    budget = limits.Budget(wheel.size)

    def read_member(member: ZipInfo) -> Binary:
        with located(member.filename), wheel.extracted(member) as span:
            return read_binary(member.filename, span, budget)

    # Inflating takes most of the time and frees the interpreter, so threads share the members.
    with process.ThreadPool(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        found = list(pool.map(read_member, _binary_members(wheel, packaging, heads)))
    return _with_contents(packaging, found, heads)


def _read_packaging(path: Path, wheel: Archive) -> Inventory:
    folder = metadata.dist_info(wheel)
    headers = metadata.Headers.of(wheel, f"{folder}/METADATA")
    variant = variant_json.read_from(wheel)
    return Inventory(
        file=_file_name(path),
        size=wheel.size,
        name=headers.first("Name"),
        version=headers.first("Version"),
        dist_info=folder,
        tags=metadata.tags(metadata.Headers.of(wheel, f"{folder}/WHEEL")),
        requires=headers.all("Requires-Dist"),
        requires_python=headers.first("Requires-Python"),
        modules=_top_level_modules(wheel.members),
        variants=variant.variants if variant else {},
    )


def _file_name(path: Path) -> str:
    """The name as text that can be printed, even if it is not UTF-8."""
    return os.fsencode(path.name).decode(errors="replace")


def _top_level_modules(members: Iterable[str]) -> tuple[str, ...]:
    modules = set()
    for member in members:
        *folders, file = INSTALLED_AT_TOP.sub("", member).split("/")
        module_file = _MODULE_FILE.fullmatch(file)
        if module_file:
            module = next(filter(None, module_file.groups()))
            modules.add(folders[0] if folders else module)
    return tuple(sorted(module for module in modules if module.isidentifier()))


def _read_heads(wheel: Archive) -> dict[str, bytes]:
    """The first bytes of each member."""
    heads = {}
    for name, member in wheel.members.items():
        with located(name):
            heads[name] = wheel.head(member, finder.HEAD)
    return heads


def _binary_members(wheel: Archive, packaging: Inventory, heads: Mapping[str, bytes]) -> list[ZipInfo]:
    """The members that are binaries, the largest first, so that the threads finish together."""
    members = [wheel.members[name] for name in _names_to_read(packaging, heads)]
    return sorted(members, key=lambda member: member.compress_size, reverse=True)


def _names_to_read(packaging: Inventory, heads: Mapping[str, bytes]) -> list[str]:
    """The binary files. Those for Windows count only in a wheel for Windows: pip itself carries some."""
    names = [name for name, head in heads.items() if finder.is_binary(head)]
    if packaging.is_for_windows:
        return names
    return [name for name in names if not heads[name].startswith(windows.MAGIC)]


def _with_contents(packaging: Inventory, found: Sequence[Binary], heads: Mapping[str, bytes]) -> Inventory:
    """Complete an inventory with its binaries. ``heads`` has the first bytes of every file, binary or not."""
    native = sorted((binary.native for binary in found if binary.native), key=lambda file: file.path)
    arch_bytes: Counter[str] = Counter()
    for binary in found:
        arch_bytes.update(binary.arch_bytes)

    traits = [binary.traits for binary in found if binary.traits]
    native_paths = {file.path for file in native}
    skipped_files = []
    for name, head in sorted(heads.items()):
        # What starts like a DLL was read only if it proved to be one.
        was_read = name in native_paths if head.startswith(windows.MAGIC) else finder.is_binary(head)
        kind = "" if was_read else _skipped_kind(name, head)
        if kind:
            skipped_files.append(SkippedFile(name, kind))

    return msgspec.structs.replace(
        packaging,
        native=tuple(native),
        libraries=tuple(counterparts.among_files(binaries.libraries(found))),
        arch_bytes={arch: arch_bytes[arch] for arch in archs.ordered(arch_bytes)},
        skipped=tuple(skipped_files),
        kernel_sources=tuple(sorted(filter(_is_kernel_source, heads))),
        traits=tuple(sorted(traits, key=lambda each: each.path)),
    )


def _skipped_kind(path: str, head: bytes) -> str:
    """The kind of a file that is of no format that we read; empty if it surely holds no GPU code."""
    if not head:
        return ""
    if head.startswith(_MACH_O_MAGICS):
        return "macos"
    name = posixpath.basename(path).lower()
    if _CODE_NAME.search(name):
        # A linker script, or a symbolic link that was packed as a file, is a short text.
        is_text = _TEXT.fullmatch(head) and not head.startswith(_GIT_LFS_POINTER)
        return "" if is_text and ".so" in name else "packed"
    if _COMPRESSED_DATA.search(name) or _TESTS_OR_DOCS_FOLDER.search(path):
        return ""
    for kind, pattern in _KIND_BY_NAME.items():
        if pattern.search(name):
            return kind
    return ""


def _is_kernel_source(path: str) -> bool:
    """Whether a package may compile this file at run time.

    Headers do not count: torch ships hundreds, only for others to build against.
    """
    return path.endswith((".cu", ".hip")) and not _TESTS_OR_DOCS_FOLDER.search(path)


def _read_files(packaging: Inventory, files: Mapping[str, Path]) -> Inventory:
    """An inventory with the contents of these installed files, which are given by their names."""
    heads = {}
    for name, path in files.items():
        with path.open("rb") as file:
            heads[name] = file.read(finder.HEAD)
    sizes = {name: files[name].stat().st_size for name in _names_to_read(packaging, heads)}
    budget = limits.Budget(sum(sizes.values()))

    found = []
    for name in sizes:
        with located(name), files[name].open("rb") as file:
            found.append(binaries.read(name, Span.of_file(file), budget))
    return _with_contents(msgspec.structs.replace(packaging, size=budget.size), found, heads)


def binary_files(path: Path) -> Iterator[tuple[str, Span]]:
    """The name and the contents of each binary file in a wheel; or of a lone one."""
    if not _is_wheel(path):
        with path.open("rb") as file:
            yield _file_name(path), Span.of_file(file)
        return
    with archive.opened(path) as wheel:
        for member in _binary_members(wheel, _read_packaging(path, wheel), _read_heads(wheel)):
            with wheel.extracted(member) as span:
                yield member.filename, span
