"""Whether the wheels keep the promises of ``supports:``."""

from collections.abc import Sequence

from wheelmatrix.gpu import compat, devices
from wheelmatrix.gpu.devices import Gpu
from wheelmatrix.manifest import records, tags
from wheelmatrix.manifest.model import Manifest, WheelRecord


def unmet(manifest: Manifest) -> list[str]:
    """A sentence for each promised GPU that some Python or platform has no fully working wheel for."""
    targets = dict.fromkeys((cell.python, cell.platform) for cell in manifest.cells)
    fitting = {
        f"Python {python} on {platform}": [w for w in manifest.wheels if tags.fits(w, python, platform)]
        for python, platform in targets
    } or {"any Python": list(manifest.wheels)}
    sentences = []
    for name in manifest.supports:
        gpu = devices.find(name)
        lacking = {
            target: wheels for target, wheels in fitting.items() if not any(_serves(w, gpu) for w in wheels)
        }
        if lacking:
            promised = name if name == gpu.arch else f"{name} ({gpu.arch})"
            near = _nearest([wheel for wheels in lacking.values() for wheel in wheels], gpu)
            sentences.append(f"supports: no wheel fully runs on {promised} for {', '.join(lacking)}{near}")
    return sentences


def _serves(wheel: WheelRecord, gpu: Gpu) -> bool:
    return records.support(wheel, gpu.arch).verdict in compat.FULL and not records.failures(wheel, gpu.arch)


def _nearest(wheels: Sequence[WheelRecord], gpu: Gpu) -> str:
    """What is wrong with the wheel that comes closest."""
    holding = [wheel for wheel in wheels if compat.holds_kernels(wheel.libraries)]
    best = min(
        holding, key=lambda w: compat.VERDICTS.index(records.support(w, gpu.arch).verdict), default=None
    )
    if best is None or records.support(best, gpu.arch).verdict == "no":
        return ""
    if failed := records.failures(best, gpu.arch):
        return f"; {best.file} failed its {failed[0].level} test"
    return f"; {best.file}: {compat.judge(best.libraries, gpu).reason}"
