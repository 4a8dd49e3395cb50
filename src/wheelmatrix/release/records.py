"""Making a wheel's record from its bytes, and asking a record where the wheel runs."""

import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import UNSET
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelmatrix.machine_facts import Gpu
from wheelmatrix.release import contents
from wheelmatrix.release.model import Support, WheelRecord
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import InputError
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.vendors import archs, gpu_rule
from wheelmatrix.vendors.code import GpuLibrary, Image, Shape, Verdict
from wheelmatrix.vendors.toolkit import CPU, Kind, Toolkit, vendor_of
from wheelmatrix.wheel import archive, linkage, names, sbom, variant_json
from wheelmatrix.wheel.model import Inventory

if TYPE_CHECKING:
    from wheelmatrix.planning.model import WheelSpec

# auditwheel puts a hash into the name of a library that it vendors: libcudart-1f2e.so.13.0.88.
_CUDA_RUNTIME = re.compile(r"libcudart(?:-\w+)?\.so\.(?P<version>\d+(?:\.\d+)?)")
_LABEL_OF_EVERYTHING = "all"
"""Names the index of a combined wheel that has no label of its own."""

_KNOWN_MINORS = range(8, 16)
_FIRST_FREE_THREADED = 13
_CPYTHON_TAG = re.compile(r"cp3(?P<minor>\d\d?)")


def describe(
    wheel: Path, inventory: Inventory, spec: "WheelSpec | None" = None, own: Collection[str] | None = None
) -> WheelRecord:
    """The record of a wheel, without evidence. ``own`` names the members that the build compiled."""
    toolkit = spec.toolkit if spec and not spec.packaging.is_combined else CPU
    gpu_libraries = libraries(inventory, toolkit, own)
    with archive.opened(wheel) as opened:
        sizes = {name: member.file_size for name, member in opened.members.items()}
        bundled = sbom.components_in(opened)
        payload = _payload(opened, inventory.dist_info) if spec else ""

    record = WheelRecord(
        file=wheel.name,
        sha256=store.file_digest(wheel),
        size=wheel.stat().st_size,
        name=inventory.name,
        project=inventory.name,
        version=inventory.version,
        requires_python=inventory.requires_python,
        requires=tuple(map(text.hide_logins, inventory.requires)),
        glibc="" if name_of(proper_name(inventory)).glibc else linkage.glibc_of_symbols(inventory),
        needs_rocm=linkage.needs_rocm(inventory),
        bundles_rocm=linkage.bundles_rocm(inventory),
        cpu_level=variant_json.cpu_level(inventory.variants) or "v1",
        archs=_compiled_archs(gpu_libraries),
        contents=contents.listing(sizes),
        bundled=tuple(bundled),
        payload=payload,
        libraries=gpu_libraries,
        runs_on=_runs_on(gpu_libraries),
    )
    if spec is None:
        return record
    return _with_spec(record, spec)


def _payload(wheel: archive.Archive, dist_info: str) -> str:
    """RECORD has the digest of every file, and the static level checks that it is right."""
    rows = b"".join(wheel.chunks(wheel.members[f"{dist_info}/RECORD"])).splitlines()
    of_bill = f"{dist_info}/{sbom.NAME},".encode()
    return store.digest([row for row in rows if not row.startswith(of_bill)])


def _compiled_archs(gpu_libraries: Iterable[GpuLibrary]) -> tuple[str, ...]:
    found: list[str] = []
    for library in gpu_libraries:
        if library.bundled is not True:
            found += [*library.sass, *library.ptx, *library.amdgpu]
    return archs.ordered(found)


def _runs_on(gpu_libraries: tuple[GpuLibrary, ...]) -> dict[str, Support]:
    runs_on = {}
    for gpu_arch in gpu_rule.gpu_archs():
        result = judge(gpu_libraries, gpu_arch)
        if result.verdict != "no":
            runs_on[gpu_arch] = result
    return runs_on


def _with_spec(record: WheelRecord, spec: "WheelSpec") -> WheelRecord:
    project = record.name
    if spec.packaging.naming == "suffix":
        project = _without_suffix(record.name, spec.label)
    torch_minor = ".".join(spec.torch.split(".")[:2])
    requires_rocm = bool(linkage.rocm_packages(record.requires or ()))
    torch_index = spec.torch_index
    if not spec.vendor.has_torch_on_pypi and linkage.torch_packages(record.requires or ()):
        torch_index = torch_index or spec.options.torch_index  # It may have been built without torch.
    if spec.expect.kernels == "runtime" and spec.toolkit.is_for_gpu:
        record = _with_runtime_kernels(record, spec.toolkit.kind)
    record = replace(
        record,
        cell=spec.id,
        cells=spec.cell_ids,
        project=project,
        label=spec.label,
        index_folder=spec.index_folder,
        toolkit=str(spec.toolkit),
        torch=torch_minor,
        torch_index=text.hide_logins(torch_index),
        runtime_index=text.hide_logins(spec.options.toolchain_index) if requires_rocm else "",
        torch_abi=spec.expect.torch_abi,
        pure=spec.packaging.is_pure,
        feature=spec.feature,
        cpu_level=spec.cpu_level,
        arch_set=spec.arch_set,
        requested=spec.archs,
        ignored_warnings=tuple(
            sorted({name for part in spec.parts for name in part.expect.ignored_warnings})
        ),
    )
    if not spec.packaging.is_combined:
        return record
    # It needs the machine's ROCm only if no part can do without.
    is_of_one_vendor = len({cell.toolkit.kind for cell in spec.cells}) == 1
    needs_rocm = record.needs_rocm if is_of_one_vendor else 0
    return replace(record, label=spec.label or _LABEL_OF_EVERYTHING, toolkit="", needs_rocm=needs_rocm)


def _without_suffix(name: str, label: str) -> str:
    """``saxpy`` for the name ``saxpy-cu128-hopper`` and the label ``cu128.hopper``."""
    words = re.findall(r"[A-Za-z0-9]+", label)
    suffix = "".join(f"[-_.]+{word}" for word in words)
    return re.sub(f"{suffix}$", "", name, flags=re.IGNORECASE)


def _with_runtime_kernels(record: WheelRecord, kind: Kind) -> WheelRecord:
    """Its bytes do not tell which of its vendor's GPUs it runs on. ``evidence`` fills in those tested."""
    vendors_gpus = [arch for arch in gpu_rule.gpu_archs() if vendor_of(arch).kind == kind]
    runs_on = {arch: _with_imports("unknown", record, arch) for arch in vendors_gpus}
    return replace(record, kernels="runtime", runs_on=runs_on)


def _with_imports(verdict: Verdict, record: WheelRecord, gpu_arch: str) -> Support:
    """A verdict that comes of testing, with the driver that the wheel's imports need."""
    gpu = Gpu(gpu_arch, gpu_arch)
    return _as_support(
        gpu_rule.with_imports(gpu_rule.Judgement(verdict, ""), record.libraries, gpu, driver="")
    )


def _as_support(judgement: gpu_rule.Judgement) -> Support:
    return Support(
        verdict=judgement.verdict,
        driver=judgement.driver,
        driver_function=judgement.driver_function or UNSET,
        rocm=judgement.rocm.release or UNSET,
    )


def libraries(
    inventory: Inventory, toolkit: Toolkit = CPU, own: Collection[str] | None = None
) -> tuple[GpuLibrary, ...]:
    """The wheel's GPU libraries, with what their code does not say: who built them, and with which CUDA."""
    needed = {file.path: file.needed for file in inventory.native}
    compiled = None if own is None else inventory.libraries_among(own)
    built_with = toolkit.version if toolkit.vendor.oldest_driver(toolkit) else ""
    completed = []
    for library in inventory.libraries:
        if library.holds_code and compiled is not None and library.path not in compiled:
            completed.append(replace(library, bundled=True))
            continue
        # The CUDA version decides the oldest driver. Failing the build's, that of the linked runtime serves.
        version = built_with or _runtime_version(needed.get(library.path, ()))
        if version and not gpu_rule.toolkit_floor(library):
            completed.append(_made_with(library, version))
        else:
            completed.append(library)
    return tuple(completed)


def _runtime_version(needed: Iterable[str]) -> str:
    for soname in needed:
        if found := _CUDA_RUNTIME.search(soname):
            return found["version"]
    return ""


def _made_with(library: GpuLibrary, cuda_version: str) -> GpuLibrary:
    """The library, with this CUDA version noted on all its machine code."""
    shapes = []
    for shape in library.shapes:
        images = []
        for image in shape.images:
            is_machine_code = image.arch.startswith("sm_")
            images.append(replace(image, toolkit=cuda_version) if is_machine_code else image)
        shapes.append(replace(shape, images=tuple(images)))
    return replace(library, shapes=tuple(shapes))


def support(record: WheelRecord, gpu_arch: str) -> Support:
    """Where a wheel runs by today's rule, which may know more GPUs than the one that filled ``runs_on``."""
    if record.kernels == "runtime":
        tested = record.runs_on.get(gpu_arch.partition(":")[0], Support(verdict="no"))
        return _with_imports(tested.verdict, record, gpu_arch)
    if record.libraries:
        return judge(record.libraries, gpu_arch)
    # A record may list archs alone. It is then judged as one container that holds them all.
    container = Shape(tuple(Image(arch) for arch in record.archs))
    return judge((GpuLibrary(record.file, shapes=(container,)),), gpu_arch)


@functools.lru_cache(maxsize=1 << 14)
def judge(gpu_libraries: tuple[GpuLibrary, ...], gpu_arch: str) -> Support:
    """The rule's result on one GPU arch. The wheels of one variant hold the same, and are judged once."""
    if not gpu_rule.holds_kernels(gpu_libraries):
        return Support(verdict="no")
    return _as_support(gpu_rule.judge(gpu_libraries, Gpu(gpu_arch, gpu_arch)))


# Parsing names and tags is slow, and a comparison or a page asks about each wheel thousands of times.
@functools.lru_cache(maxsize=1 << 14)
def name_of(file: str) -> names.WheelName:
    """The parts of a wheel's name."""
    return names.parse(file)


def glibc(record: WheelRecord) -> str:
    """The oldest glibc that a wheel runs on; empty if that is not known."""
    return name_of(record.file).glibc or record.glibc


def proper_name(inventory: Inventory) -> str:
    """A wheel's file name; for one saved as ``old.whl`` or the like, a name with the tags inside it."""
    try:
        name_of(inventory.file)
    except InputError:
        # A file name joins the alternatives for each part of a tag with dots, as in py2.py3-none-any.
        columns = zip(*(tag.split("-") for tag in inventory.tags), strict=False)
        parts = [".".join(sorted(set(column))) for column in columns]
        return "-".join(["renamed", "0", *parts]) + ".whl"
    return inventory.file


def fits_tags(record: WheelRecord, python: str, platform: str = "") -> bool:
    """Whether pip would take the wheel for this Python and, if one is given, this platform."""
    if platform and name_of(record.file).platform not in (platform, "any"):
        return False
    return _supports(record.file, python) and allows_python(record.requires_python, python)


def serves(record: WheelRecord, label: str, python: str, platform: str) -> bool:
    """Whether a wheel is the one for a cell, also in a plan that gives its cells other ids."""
    # The cells of a combined wheel have labels of their own, with which their ids start.
    labels = {record.label.lower(), *(cell.partition("-")[0].lower() for cell in record.cells)}
    is_for_glibc = not name_of(record.file).is_for_musl
    return label.lower() in labels and is_for_glibc and fits_tags(record, python, platform)


@functools.lru_cache(maxsize=1 << 16)
def _supports(file: str, python: str) -> bool:
    return name_of(file).supports(PythonVersion.parse(python))


@functools.lru_cache(maxsize=1024)
def allows_python(requires_python: str, python: str) -> bool:
    """Whether ``Requires-Python`` admits some release of this minor version. pip ignores an invalid one."""
    try:
        wanted = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    number = PythonVersion.parse(python).number
    return wanted.contains(f"{number}.0") or wanted.contains(f"{number}.99")


def pythons(wheels: Iterable[WheelRecord]) -> list[str]:
    """The Pythons worth asking about, for these wheels."""
    return pythons_near(name_of(wheel.file) for wheel in wheels)


def pythons_near(wheel_names: Iterable[names.WheelName]) -> list[str]:
    """In order: the known Pythons, and any other that a tag names."""
    minors = set(_KNOWN_MINORS)
    for name in wheel_names:
        for tag in name.tags:
            if cpython := _CPYTHON_TAG.fullmatch(tag.interpreter):
                minors.add(int(cpython["minor"]))

    versions = []
    for minor in sorted(minors):
        versions.append(PythonVersion(3, minor))
        if minor >= _FIRST_FREE_THREADED:
            versions.append(PythonVersion(3, minor, free_threaded=True))
    return [str(version) for version in versions]
