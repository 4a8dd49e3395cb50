"""AMD and ROCm."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import amd_index, code, gpu_rule, libraries, sonames
from wheelmatrix.vendors.code import GpuLibrary, Image
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.vendors.vendor import (
    NO_GPU,
    Download,
    Obstacle,
    RuntimeWheel,
    ToolkitUse,
    VariantFeatures,
    Vendor,
)

FROM_DEBIAN = (Toolkit("rocm", 6, 4),)
"""The releases in toolchain/debian.toml."""
_FIRST_WHEEL = Toolkit("rocm", 7, 9)
_WITHOUT_RPMS = (Toolkit("rocm", 7, 9), Toolkit("rocm", 7, 10))
_FIRST_IN_RHEL_FOLDERS = Toolkit("rocm", 5, 3)
_FIRST_AMDROCM = Toolkit("rocm", 7, 11)
_FIRST_WITH_ONE_RCCL = Toolkit("rocm", 7, 13)
# Where each family of GPUs has its own libraries, a build can use any: they have the same symbols.
_FAMILY_OF_EVERY_RELEASE = "gfx94x"

# Headers that CUDA's torch brings with its dependencies, and that ROCm's expects ROCm to have.
_INCLUDED_BY_TORCH = ("hipblas", "hipcub", "hipfft", "hiprand", "hipsolver", "hipsparse", "rocthrust")
_FIRST_WITH_HIPBLASLT = Toolkit("rocm", 5, 7)
_FOR_TORCH_CMAKE = ("miopen", "rocblas", "rocsolver", "roctx")

_IN_AMDS_CORE_WHEEL = (
    "amd_comgr",
    "amd_smi",
    "amdhip64",
    "hiprtc",
    "hiprtc-builtins",
    "hsa-*",
    "rocdecode",
    "rocjpeg",
    "rocm-*",
    "rocm_*",
    "rocprofiler*",
    "roctracer64",
    "roctx64",
)


class Rocm(Vendor):
    kind = "rocm"
    title = "ROCm"
    company = "AMD"
    label = "rocm{major}.{minor}"
    arch_prefixes = ("gfx",)
    example_version = "6.4"
    example_archs = "gfx90a"

    compiler = "hipcc"
    first_compiler_wheel = _FIRST_WHEEL

    def default_toolchain(self, toolkit: Toolkit) -> Literal["auto"]:
        """A machine that has ROCm has all of its libraries, which are gigabytes to download."""
        return "auto"

    def download_for(self, use: ToolkitUse) -> Download | None:
        if use.toolkit >= _FIRST_WHEEL:
            return "pip"
        if use.toolkit in FROM_DEBIAN and not _beyond_debian(use):
            return "conda"
        return None

    def obstacles(self, use: ToolkitUse) -> list[Obstacle]:
        toolkit = use.toolkit
        found = []
        if use.runtime == "pip" and amd_index.needs_libraries_wheel(use.libraries):
            try:
                amd_index.libraries_project(toolkit, use.archs)
            except InputError as error:
                found.append(Obstacle(error.cause, error.fix))
        if use.toolchain == "conda" and toolkit in FROM_DEBIAN:
            found += _beyond_debian(use, libraries.unknown(use.libraries))
        if use.toolchain == "image" and not use.image and toolkit in _WITHOUT_RPMS:
            cause = f"AMD has no packages of {toolkit.title} to make an image from"
            found.append(Obstacle(cause, "remove `toolchain: image`, or name an image with `image:`"))
        return found

    def conda_warning(self, toolkit: Toolkit) -> str:
        if toolkit in FROM_DEBIAN:
            return ""
        return f"conda-forge may have no hipcc for {toolkit.title}; remove `toolchain: conda`"

    def image_arguments(self, toolkit: Toolkit, library_names: Sequence[str]) -> dict[str, str]:
        """``@RHEL@`` in a URL stands for the image's release of Red Hat, such as ``rhel8``."""
        version = toolkit.version
        wanted = libraries.select(self.kind, library_names).values()
        if toolkit < _FIRST_AMDROCM:
            packages = {"rocm-hip-runtime-devel"}
            for library in wanted:
                packages.update(library.rpm.split())
            system = "@RHEL@" if toolkit >= _FIRST_IN_RHEL_FOLDERS else "centos8"
            return {
                "REPOSITORY": f"https://repo.radeon.com/rocm/{system}/{version}/main",
                "KEY": "https://repo.radeon.com/rocm/rocm.gpg.key",
                "PACKAGES": " ".join(sorted(packages)),
                "ROOT": "/opt/rocm",
            }

        repository = "https://repo.amd.com/rocm/packages-multi-arch"
        key = "https://repo.amd.com/rocm/packages/gpg/rocm.gpg"
        family = ""
        if toolkit < amd_index.FIRST_FOR_ALL_GPUS:
            repository = "https://repo.amd.com/rocm/packages"
            family = f"-{_FAMILY_OF_EVERY_RELEASE}"
        elif toolkit >= amd_index.FIRST_ON_STABLE:
            repository = "https://stable.repo.amd.com/rocm/core/packages"
            key = "https://stable.repo.amd.com/rocm/gpg/packages.gpg"

        packages = {f"amdrocm-llvm-devel{version}", f"amdrocm-runtime-devel{version}"}
        for part in {part for library in wanted for part in library.amdrocm.split()}:
            serves_every_family = part == "rccl" and toolkit >= _FIRST_WITH_ONE_RCCL
            packages.add(f"amdrocm-{part}-devel{version}{'' if serves_every_family else family}")
        return {
            "REPOSITORY": f"{repository}/@RHEL@/x86_64",
            "KEY": key,
            "PACKAGES": " ".join(sorted(packages)),
            "ROOT": f"/opt/rocm/core-{version}",
        }

    root_variable = "ROCM_PATH"
    standard_path = "/opt/rocm"
    shim_roles = MappingProxyType({"bin/hipcc": "hipcc", "llvm/bin/clang++": "clang"})
    gpu_tools = (
        "bin/rocminfo",
        "bin/rocm_agent_enumerator",
        "bin/amdgpu-arch",
        "llvm/bin/amdgpu-arch",
        "llvm/bin/offload-arch",
    )
    cmake_arch_variables = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")

    def build_variables(self, root: str, cxx: str, archs: Sequence[str]) -> dict[str, str]:
        arch_lists = ("PYTORCH_ROCM_ARCH", "GPU_ARCHS", *self.cmake_arch_variables)
        return {
            **dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), root),
            "HIP_PLATFORM": "amd",  # Or hipcc becomes nvcc wherever that is on PATH.
            "HIPCXX": f"{root}/llvm/bin/clang++",
            **dict.fromkeys(arch_lists, ";".join(archs)),
            "HCC_AMDGPU_TARGET": ",".join(archs),
        }

    has_torch_on_pypi = False
    torch_gpu_libraries = frozenset({"libtorch_hip.so", "libc10_hip.so"})

    def libraries_for_torch(self, toolkit: Toolkit, *, for_cmake: bool) -> tuple[str, ...]:
        names: tuple[str, ...] = _INCLUDED_BY_TORCH
        if toolkit >= _FIRST_WITH_HIPBLASLT:
            names += ("hipblaslt",)
        if for_cmake:
            names += _FOR_TORCH_CMAKE
        return names

    def oldest_runtime(self, arch: str) -> Toolkit | None:
        release = code.rocm_floor([Image(arch)]).release
        return Toolkit(self.kind, *machine_facts.numbers(release)) if release else None

    runtime_libraries = sonames.ROCM
    bundled_libraries = sonames.ROCM
    visible_devices_variable = "HIP_VISIBLE_DEVICES"
    fails_beside_unserved_gpus = True
    calls_missing_code_damaged = True
    device_file = "/dev/kfd"

    def has_runtime_wheels(self, toolkit: Toolkit) -> bool:
        return toolkit >= _FIRST_WHEEL

    def runtime_wheel(self, soname: str, use: ToolkitUse, installed: Iterable[str]) -> RuntimeWheel | None:
        """AMD keeps no ABI from one minor release to the next, so the wheel is held to the toolkit's."""
        if not sonames.find(soname, sonames.ROCM):
            return None
        if sonames.find(soname, _IN_AMDS_CORE_WHEEL):
            project = amd_index.CORE
        else:
            project = amd_index.libraries_project(use.toolkit, use.archs)
        return RuntimeWheel(f"{project}=={use.toolkit.version}.*", f"{amd_index.folder_of(project)}/lib")

    def runtime_index(self, use: ToolkitUse) -> str:
        return use.toolchain_index or amd_index.public_url(use.toolkit, use.archs)

    def required_runtime(self, toolkit: Toolkit, *, has_torch: bool) -> str:
        return f"rocm{toolkit.major}"

    def container_flags(self, engine: str) -> list[str]:
        groups = device_groups() if engine == "docker" else ["keep-groups"]
        return ["--device=/dev/kfd", "--device=/dev/dri", *(f"--group-add={group}" for group in groups)]

    variant_namespace = "amd"
    is_detected_by_uv = False

    def variant_features(self, libraries: Sequence[GpuLibrary], platform: str) -> VariantFeatures:
        """The processors on which the wheel runs in every mode, since the provider reports no mode."""
        processors = [arch for arch in gpu_rule.gpu_archs() if arch.startswith(self.arch_prefixes)]
        served = [
            arch for arch in processors if gpu_rule.judge(libraries, Gpu(arch, arch)).verdict in gpu_rule.FULL
        ]
        return {"gfx_arch": served or [NO_GPU]}

    def false_claims(
        self, features: VariantFeatures, libraries: Sequence[GpuLibrary], platform: str
    ) -> list[str]:
        claimed = set(features.get("gfx_arch", ())).intersection(gpu_rule.gpu_archs())
        return [
            arch
            for arch in claimed
            if gpu_rule.judge(libraries, Gpu(arch, arch)).verdict in ("no", "partial")
        ]


def device_groups(dev: Path = Path("/dev")) -> list[str]:
    """The groups that may use AMD's GPUs, by number: an image may lack their names, or number them anew."""
    devices = [*dev.glob("kfd"), *dev.glob("dri/card*"), *dev.glob("dri/render*")]
    groups = {device.stat().st_gid for device in devices}
    return [str(group) for group in sorted(groups)]


def _beyond_debian(use: ToolkitUse, unknown: Sequence[str] = ()) -> list[Obstacle]:
    """What a build asks of a ROCm that is made from Debian's packages, and cannot have."""
    downloaded = f"the downloaded {use.toolkit.title}"
    instead = "remove `toolchain: conda`"
    found = []
    if use.runtime == "bundle":
        found.append(Obstacle(f"{downloaded} has only stubs of its libraries to bundle", instead))
    wanted = libraries.select("rocm", use.libraries)
    missing = [name for name, library in wanted.items() if not library.debian]
    missing += unknown
    if missing:
        found.append(Obstacle(f"{downloaded} cannot have {', '.join(missing)}", instead))
    return found
