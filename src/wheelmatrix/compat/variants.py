"""A wheel's variant properties, made from its bytes by the compatibility rule.

An installer takes a wheel if the machine has one of the values listed for each feature. NVIDIA's
values are coarse: ``80_real`` stands for every GPU from 8.0 to 8.9, and ``100_virtual`` for every
GPU of major version 10. So a value is claimed only if the wheel fully runs on all that it stands for.
"""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace

from wheelmatrix.planning.model import Variant
from wheelmatrix.release import records
from wheelmatrix.util.versions import Platform
from wheelmatrix.vendors import archs, devices, drivers, gpu_rule
from wheelmatrix.vendors.code import GpuLibrary, Verdict
from wheelmatrix.vendors.devices import Gpu
from wheelmatrix.vendors.toolkit import Kind
from wheelmatrix.wheel import inventory, names, rewrite, variant_json
from wheelmatrix.wheel.variant_json import Properties, VariantMetadata

NO_GPU = "none"
"""A value that no machine has. It is claimed by a GPU wheel for which every other would be false."""

_OLDEST_ARCH = 50
_OLDEST_CUDA = "11.0"
"""NVIDIA's provider reports nothing older than these."""
# It is documented neither where this capability's code runs, nor what runs on it. Holding that
# against a wheel would leave no way to claim any desktop Ampere GPU.
_UNDOCUMENTED_ARCH = 88


def add_metadata(wheel: Path, variant: Variant, own: Collection[str] | None = None) -> Path:
    """Give a freshly built wheel its ``variant.json``, and return its path, which may be a new one.

    ``own`` names the members that the build compiled.
    """
    toolkit = variant.toolkit
    cuda = toolkit.version if toolkit.kind == "cuda" else ""
    libraries = records.libraries(inventory.read(wheel), cuda, own)
    platform = names.parse(wheel.name).platform
    claimed = properties(libraries, toolkit.kind, variant.cpu_level, platform)

    # A release gives each label one set of properties, and those of another platform differ.
    label = names.as_variant_label(variant.label)
    if platform != Platform.X86_64:
        label += f".{platform}"
    return _write_metadata(wheel, label, VariantMetadata.of(label, claimed))


def update_metadata(wheel: Path) -> None:
    """Make the ``variant.json`` of anyone's wheel true again after slicing, if it has one."""
    old = variant_json.read(wheel)
    if old is None or len(old.variants) != 1:
        return
    [(old_label, old_properties)] = old.variants.items()
    name = names.parse(wheel.name)
    libraries = records.libraries(inventory.read(wheel))

    claimed = dict(old_properties)
    if "nvidia" in claimed:
        claimed["nvidia"] = _narrowed(claimed["nvidia"], _nvidia_features(libraries, name.platform))
    if "amd" in claimed:
        claimed["amd"] = claimed["amd"] | _amd_features(libraries)
    _write_metadata(wheel, name.variant, replace(old, variants={name.variant or old_label: claimed}))


def properties(libraries: Sequence[GpuLibrary], kind: Kind, cpu_level: str, platform: str) -> Properties:
    """What a wheel with these libraries may claim."""
    claimed: Properties = {}
    match kind:
        case "cuda":
            claimed["nvidia"] = _nvidia_features(libraries, platform)
        case "rocm":
            claimed["amd"] = _amd_features(libraries)
        case "cpu":
            pass
        case _:
            assert_never(kind)

    # A CPU wheel states even the lowest level. Without any property it would have to take the label
    # "null", which only one wheel of a release can have.
    if kind == "cpu" or cpu_level != "v1":
        if platform == Platform.AARCH64:
            claimed["aarch64"] = {"version": ["8a"]}
        else:
            claimed["x86_64"] = {"level": [cpu_level]}
    return claimed


def is_chosen_by_uv(claimed: Properties) -> bool:
    """Whether there is a machine for which uv takes this variant. It cannot see AMD GPUs."""
    return "amd" not in claimed and claimed.get("nvidia", {}).get("sm_arch") != [NO_GPU]


def false_claims(claimed: Properties, libraries: Sequence[GpuLibrary], platform: str) -> list[str]:
    """The GPU archs that someone else's wheel claims, although some of its kernels do not run there."""
    nvidia = claimed.get("nvidia", {})
    floor = min(nvidia.get("cuda_version_lower_bound", ()), key=drivers.numbers, default=_OLDEST_CUDA)
    values = set(nvidia.get("sm_arch", ()))
    verdicts = {}
    for number, gpu in _nvidia_gpus(platform).items():
        major, minor = divmod(number, 10)
        matching = {f"{major}0_virtual", *(f"{major}{older}_real" for older in range(minor + 1))}
        if values & matching:
            verdicts[gpu.arch] = _verdict_at_floor(libraries, gpu, floor)
    for arch in set(claimed.get("amd", {}).get("gfx_arch", ())).intersection(gpu_rule.gpu_archs()):
        verdicts[arch] = gpu_rule.judge(libraries, Gpu(arch, arch)).verdict
    return list(archs.ordered(arch for arch, verdict in verdicts.items() if verdict in ("no", "partial")))


def _verdict_at_floor(libraries: Sequence[GpuLibrary], gpu: Gpu, cuda: str) -> Verdict:
    """The verdict with the oldest driver that meets a floor and knows the GPU."""
    oldest_cuda = drivers.newest([cuda, devices.families()[gpu.arch].cuda])
    return gpu_rule.judge(libraries, gpu, drivers.shipped_with(oldest_cuda)).verdict


def _nvidia_features(libraries: Sequence[GpuLibrary], platform: str) -> dict[str, list[str]]:
    """The GPUs to claim, and the oldest driver, which the format spells as its CUDA version.

    There is one driver floor for all GPUs. It is that of the least demanding, and a GPU that needs
    more, as for compiling PTX, is not claimed. A GPU that no older driver knows needs no such care.
    """
    gpus = _nvidia_gpus(platform)
    judgements = [gpu_rule.judge(libraries, gpu) for gpu in gpus.values()]
    floors = [judgement.driver for judgement in judgements if judgement.verdict in gpu_rule.FULL]
    if not floors:
        return {"sm_arch": [NO_GPU]}
    cuda = drivers.newest([_OLDEST_CUDA, drivers.first_cuda_with(min(floors, key=drivers.numbers))])

    verdicts = {number: _verdict_at_floor(libraries, gpu, cuda) for number, gpu in gpus.items()}
    held = {image.arch for library in libraries for shape in library.shapes for image in shape.images}
    return {"cuda_version_lower_bound": [cuda], "sm_arch": _arch_values(verdicts, held) or [NO_GPU]}


def _arch_values(verdicts: Mapping[int, Verdict], held: set[str]) -> list[str]:
    """The true values of ``sm_arch``, given the verdict on each capability and the archs that are held."""
    served = {number for number, verdict in verdicts.items() if verdict in gpu_rule.FULL}
    native = {number for number, verdict in verdicts.items() if verdict == "native"}

    values: list[str] = []
    covered: set[int] = set()
    for number in sorted(served):
        major = number // 10
        same_major = {other for other in verdicts if other // 10 == major}
        meant = {other for other in same_major if other >= number}
        if not meant <= served:
            continue
        has_own_code = not held.isdisjoint(f"sm_{number}{suffix}" for suffix in ("", "a", "f"))
        if number not in native and meant == same_major:
            # This form ranks below machine code, so another variant with that wins.
            values.append(f"{major}0_virtual")
        elif has_own_code or number not in covered:
            # An installer prefers the value nearest to its GPU, so each arch that is held is named.
            values.append(f"{number}_real")
        covered |= meant
    return values


def _nvidia_gpus(platform: str) -> dict[int, Gpu]:
    """By capability, as in 86, the GPUs that a machine of this platform may have."""
    gpus = {}
    for arch, family in devices.families().items():
        if not arch.startswith("sm_"):
            continue
        number = int(arch.removeprefix("sm_"))
        is_possible = family.generation != "Jetson" or platform == Platform.AARCH64
        if is_possible and number >= _OLDEST_ARCH and number != _UNDOCUMENTED_ARCH:
            gpus[number] = Gpu(arch, arch)
    return gpus


def _amd_features(libraries: Sequence[GpuLibrary]) -> dict[str, list[str]]:
    """The processors on which the wheel runs in every mode, since the provider reports no mode."""
    processors = [arch for arch in gpu_rule.gpu_archs() if arch.startswith("gfx")]
    served = [
        arch for arch in processors if gpu_rule.judge(libraries, Gpu(arch, arch)).verdict in gpu_rule.FULL
    ]
    return {"gfx_arch": served or [NO_GPU]}


def _narrowed(old: dict[str, list[str]], new: dict[str, list[str]]) -> dict[str, list[str]]:
    """The new NVIDIA features over the old. The author may have had reasons for a higher driver floor."""
    features = old | new
    floors = [*old.get("cuda_version_lower_bound", ()), *new.get("cuda_version_lower_bound", ())]
    if floors:
        features["cuda_version_lower_bound"] = [drivers.newest(floors)]
    return features


def _write_metadata(wheel: Path, file_label: str, metadata: VariantMetadata) -> Path:
    output = rewrite.Output(file_label, "variant", dist_info_files={variant_json.NAME: metadata.encode()})
    with tempfile.TemporaryDirectory(dir=wheel.parent, prefix=".") as scratch:
        [written] = rewrite.rewrite(wheel, [output], Path(scratch))
        final = written.replace(wheel.with_name(written.name))
    if final != wheel:
        wheel.unlink()
    return final
