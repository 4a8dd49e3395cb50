"""What a wheel needs of a machine, from its bytes or from its record in a manifest."""

import re
from typing import Self

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelmatrix import machine_facts
from wheelmatrix.release import evidence, records, releases
from wheelmatrix.release.model import Evidence, WheelRecord
from wheelmatrix.vendors import devices, gpu_rule, sonames
from wheelmatrix.vendors.code import GpuLibrary, Verdict
from wheelmatrix.vendors.toolkit import Kind, Toolkit, vendors
from wheelmatrix.wheel import linkage, metadata, variant_json
from wheelmatrix.wheel.model import Inventory, SkippedFile
from wheelmatrix.wheel.names import WheelName

# A name or version is untrusted text, and no file name is longer than this.
_LONGEST_NAME = 255
# The CPU level in a label, as in 1.0+cu128.v3.turing or demo-cu128-v4.
_CPU_LEVEL_IN_LABEL = re.compile(r"[+_-](?:cpu|cu\d+|rocm\d)[\w.-]*?[._-](v[234])(?![a-z0-9])")
_TORCH_IN_LABEL = re.compile(r"\+.*torch(\d\.\d+)")
_CUDA_12_WHEEL = re.compile(r"nvidia-.+-cu1[12]")


class TorchNeed(msgspec.Struct, frozen=True):
    """The torch that an extension was built against."""

    versions: SpecifierSet
    kinds: tuple[Kind, ...] = ()
    """The GPU toolkits that torch must have been built with."""
    toolkit: Toolkit | None = None
    """The extension's own GPU toolkit, where it is known. Torch's must have the same major version."""
    hip: int = 0
    """The major version of the HIP runtime that the extension links, and that torch must bring."""


class Needs(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that decides where a wheel or a library runs. An empty field asks for nothing."""

    name: WheelName | None = None
    """The file name, for its tags. A lone library and an installed distribution have none."""
    platforms: frozenset[str] = frozenset()
    requires_python: str = ""
    glibc: str = ""
    cpu_level: str = ""
    rocm: int = 0
    """The major version of ROCm."""
    bundles_rocm: bool = False
    needs_arm_server: bool = False
    """Whether it uses CUDA for Arm servers, which before CUDA 13 differs from Jetson's."""
    torch: TorchNeed | None = None
    executable_stack: tuple[str, ...] = ()
    """The libraries that ask for one."""
    libraries: tuple[GpuLibrary, ...] = ()
    kernel_sources: tuple[str, ...] = ()
    skipped: tuple[SkippedFile, ...] = ()
    """With ``kernel_sources``, what may serve a GPU that ``libraries`` do not. A manifest records neither,
    so an installer goes by the compiled kernels alone."""
    failed_tests: tuple[Evidence, ...] = ()
    tested_verdicts: tuple[tuple[str, Verdict], ...] | None = None
    """For a wheel that compiles its kernels at run time: the verdict on each GPU arch of its vendor."""

    @classmethod
    def of_inventory(cls, inventory: Inventory) -> Self:
        """The needs of a wheel, library or installed distribution, as its bytes show them."""
        name = records.name_of(records.proper_name(inventory)) if inventory.tags else None
        platforms = {name.platform} if name else {file.machine for file in inventory.native}
        # pip goes by the tag. The symbols may ask for more, but only in libraries that are never loaded.
        tagged_glibc = name.glibc if name else ""
        return cls(
            name=name,
            platforms=frozenset(platforms),
            requires_python=inventory.requires_python,
            glibc=tagged_glibc or linkage.glibc_of_symbols(inventory),
            cpu_level=variant_json.cpu_level(inventory.variants) or _cpu_level_in_label(inventory),
            rocm=linkage.needs_rocm(inventory),
            bundles_rocm=linkage.bundles_rocm(inventory),
            needs_arm_server="aarch64" in platforms and _requires_cuda_12_wheels(inventory.requires),
            torch=_torch_of_inventory(inventory),
            executable_stack=_with_executable_stack(inventory),
            libraries=records.libraries(inventory),
            kernel_sources=inventory.kernel_sources,
            skipped=inventory.skipped,
        )

    @classmethod
    def of_record(cls, wheel: WheelRecord) -> Self:
        """The needs of a wheel in a manifest."""
        name = records.name_of(wheel.file)
        failed = [item for item in wheel.evidence if item.status == "failed"]
        tested_verdicts = None
        if wheel.kernels == "runtime":
            tested_verdicts = tuple((arch, support.verdict) for arch, support in wheel.runs_on.items())
        return cls(
            name=name,
            platforms=frozenset({name.platform}),
            requires_python=wheel.requires_python,
            glibc=records.glibc(wheel),
            cpu_level=wheel.cpu_level,
            rocm=wheel.needs_rocm,
            bundles_rocm=wheel.bundles_rocm,
            needs_arm_server=name.platform == "aarch64" and _uses_cuda_for_arm_servers(wheel),
            torch=_torch_of_record(wheel),
            libraries=wheel.libraries,
            tested_verdicts=tested_verdicts,
            failed_tests=tuple(item for item in failed if evidence.is_bound(item, wheel)),
        )


def is_for_gpu(wheel: WheelRecord) -> bool:
    """Whether a wheel was built with a GPU toolkit, or holds kernels."""
    return (
        wheel.toolkit not in ("", "cpu")
        or wheel.kernels == "runtime"
        or gpu_rule.holds_kernels(wheel.libraries)
    )


def _uses_cuda_for_arm_servers(wheel: WheelRecord) -> bool:
    """Whether a wheel is known to use CUDA for Arm servers, and not Jetson's.

    The toolkit of a machine or of a user's image may be Jetson's. Those that wheelmatrix installs never are.
    """
    passes = [result for result in wheel.evidence if result.level == "gpu" and result.status == "passed"]
    if any(devices.is_jetson(result.gpu_arch) for result in passes):
        return False
    if _requires_cuda_12_wheels(wheel.requires or ()):
        return True
    toolkit, made = releases.toolkit_of(wheel), wheel.provenance
    if not made or not toolkit or not toolkit.vendor.is_only_for_arm_servers(toolkit):
        return False
    return made.toolchain == "conda" or made.image.startswith("wheelmatrix-cuda:")


def _requires_cuda_12_wheels(requires: tuple[str, ...]) -> bool:
    always = [each for each in metadata.requirements(requires) if not metadata.is_for_an_extra(each)]
    return any(_CUDA_12_WHEEL.fullmatch(canonicalize_name(each.name)) for each in always)


def _with_executable_stack(inventory: Inventory) -> tuple[str, ...]:
    """The shared libraries that ask for an executable stack, and have no alternative that does not."""
    libraries = [file for file in inventory.native if linkage.is_shared_library(file.path)]
    sound_roles = {gpu_rule.role(file.path) for file in libraries if not file.executable_stack}
    return tuple(file.path for file in libraries if gpu_rule.role(file.path) not in sound_roles)


def _cpu_level_in_label(inventory: Inventory) -> str:
    name_and_version = f"{inventory.name} {inventory.version}"[:_LONGEST_NAME]
    level = _CPU_LEVEL_IN_LABEL.search(name_and_version.lower())
    return level[1] if level else ""


def _torch_of_record(wheel: WheelRecord) -> TorchNeed | None:
    if not wheel.torch:
        return None
    versions = _minor_release(wheel.torch)
    if wheel.torch_abi == "stable":
        versions = _from_minor_release(wheel.torch)
    toolkit = releases.toolkit_of(wheel)
    if toolkit is None or not toolkit.is_for_gpu:
        return TorchNeed(versions)
    return TorchNeed(versions, (toolkit.kind,), toolkit)


def _torch_of_inventory(inventory: Inventory) -> TorchNeed | None:
    """The torch that a wheel is tied to. It is tied only if it links torch's libraries and has no copy."""
    external = linkage.external_libraries(inventory)
    if not sonames.has_torch(external):
        return None
    versions = required_torch(inventory.requires)
    label = _TORCH_IN_LABEL.search(inventory.version[:_LONGEST_NAME])
    if not versions and label:
        versions = _minor_release(label[1])
    kinds = tuple(kind for kind, vendor in vendors().items() if vendor.torch_gpu_libraries & external)
    return TorchNeed(versions, kinds, hip=linkage.linked_hip(inventory))


def required_torch(requires: tuple[str, ...]) -> SpecifierSet:
    """The torch versions that METADATA asks for unconditionally."""
    versions = SpecifierSet()
    for requirement in metadata.requirements(requires):
        if canonicalize_name(requirement.name) == "torch" and not requirement.marker:
            # A machine's torch is compared without its label, such as +cu128.
            versions &= re.sub(r"\+[^,]*", "", str(requirement.specifier))
    return versions


def _minor_release(version: str) -> SpecifierSet:
    return SpecifierSet(f"=={_major_and_minor(version)}.*")


def _from_minor_release(version: str) -> SpecifierSet:
    return SpecifierSet(f">={_major_and_minor(version)}")


def _major_and_minor(version: str) -> str:
    return ".".join(str(number) for number in machine_facts.numbers(version)[:2]) or "0"
