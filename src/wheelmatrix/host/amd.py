"""This machine's AMD GPUs, from the kernel driver's topology, and the ROCm that is installed."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wheelmatrix.gpu.archs import AmdArch
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.host import sysfs

HIP_RUNTIME = re.compile(r"libamdhip64\.so\.(\d{1,3})\b")
"""Its number is ROCm's major version."""
_SRAM_ECC = 1 << 26  # HSA_CAP_SRAM_EDCSUPPORTED
_SWITCHABLE_XNACK = ("gfx90a", "gfx942", "gfx950")
_WITH_MODES = ("gfx906", "gfx908", *_SWITCHABLE_XNACK)


def detect(root: Path = sysfs.ROOT) -> tuple[Gpu, ...]:
    """The GPUs as ROCm would see them, ``HSA_OVERRIDE_GFX_VERSION`` and ``HSA_XNACK`` included."""
    gpus = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    for node in sorted(nodes, key=lambda path: path.parent.name.zfill(8)):
        facts = {
            key: int(value) for key, value in re.findall(r"^(\w+) (\d+)$", sysfs.read(node), re.MULTILINE)
        }
        if version := facts.get("gfx_target_version"):  # 0 for a CPU
            processor = _processor(version)
            arch = str(AmdArch(processor, _modes(root, processor, facts.get("capability", 0))))
            name = sysfs.read(
                root / f"sys/class/drm/renderD{facts.get('drm_render_minor')}/device/product_name"
            )
            gpus.append(Gpu(name or processor, arch))
    return tuple(gpus)


def runtimes(sites: Iterable[str], root: Path = sysfs.ROOT) -> tuple[int, ...]:
    """The major versions of the HIP runtimes that the loader knows, or that lie in the usual places."""
    folders = [
        *root.glob("opt/rocm*/lib"),
        *(Path(name) for name in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if name),
        *(Path(home, "lib") for name in ("ROCM_PATH", "CONDA_PREFIX") if (home := os.environ.get(name))),
        *(Path(site, "_rocm_sdk_core/lib") for site in sites),
    ]
    names = [path.name for folder in folders for path in folder.glob("libamdhip64.so.*")]
    known = " ".join((sysfs.read(root / "etc/ld.so.cache"), *names))
    return tuple(sorted({int(major) for major in HIP_RUNTIME.findall(known)}))


def _processor(version: int) -> str:
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    if override := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")):
        major, minor, stepping = map(int, override.groups())
    return f"gfx{major}{minor:x}{stepping:x}"


def _modes(root: Path, processor: str, capability: int) -> tuple[str, ...]:
    """The modes that can be told. One that is left out makes code that depends on it ``unknown``."""
    if processor not in _WITH_MODES:
        return ()
    ecc = "sramecc+" if capability & _SRAM_ECC else "sramecc-"
    if os.environ.get("HSA_XNACK") == "1":
        return (ecc, "xnack+") if processor in _SWITCHABLE_XNACK else (ecc,)
    return (ecc,) if sysfs.read(root / "sys/module/amdgpu/parameters/noretry") == "0" else (ecc, "xnack-")
