"""Finding the GPUs that a test can use, and the gpu level, which credits only the one that it ran on."""

import os
from collections.abc import Sequence

import msgspec

from wheelmatrix import process
from wheelmatrix.errors import FailedError, UnavailableError
from wheelmatrix.gpu import compat
from wheelmatrix.verify import commands, outcome
from wheelmatrix.verify.install import Installed
from wheelmatrix.verify.room import Room, Vendor
from wheelmatrix.wheel.model import Inventory

VENDORS: dict[Vendor, str] = {"cuda": "NVIDIA", "rocm": "AMD"}
_VISIBLE = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "HIP_VISIBLE_DEVICES"}
_EAGER = {"CUDA_MODULE_LOADING": "EAGER", "HIP_ENABLE_DEFERRED_LOADING": "0"}


class Device(msgspec.Struct, frozen=True):
    index: int
    name: str
    arch: str
    driver: str

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self.arch)


def vendor_of(arch: str) -> Vendor:
    return "rocm" if arch.startswith("gfx") else "cuda"


def vendors(inventory: Inventory) -> list[Vendor]:
    """Whose GPUs a wheel has code for."""
    shapes = (shape for library in inventory.libraries for shape in library.shapes)
    return sorted({vendor_of(image.arch) for shape in shapes for image in shape.images})


def devices(room: Room) -> list[Device]:
    """The GPUs of the room's vendor, as its driver lists them."""
    result, lines = ask(room)
    if not result.ok or not lines:
        trouble = "its driver does not answer" if result.timed_out else "its driver crashed"
        why = outcome.last_words(result.output) or ("none is listed" if result.ok else trouble)
        raise UnavailableError(
            f"no {VENDORS[room.gpus]} GPU here ({why})", "run `smoke` on a machine with one"
        )
    return [msgspec.json.decode(line, type=Device) for line in lines]


def require_intended(requested: Sequence[str], device: Device) -> None:
    """A wheel that was built for other GPUs has not failed on this one."""
    if requested and compat.serves(requested, device.arch) == "no":
        raise UnavailableError(f"built for {', '.join(requested)}, and this GPU is {device.arch}")


def test(installed: Installed, device: Device, present: Sequence[Device]) -> str:
    """Run ``smoke.gpu``. Where several kinds of GPU are present, it sees only this kind."""
    smoke = installed.room.options.smoke
    env = {}
    alike = [other for other in present if (other.name, other.arch) == (device.name, device.arch)]
    if len(alike) < len(present):
        variable = _VISIBLE[device.vendor]
        chosen = "" if installed.room.image else os.environ.get(variable, "")
        env[variable] = ",".join(chosen.split(",")[d.index] if chosen else str(d.index) for d in alike)
    result = commands.run(installed, smoke.gpu, env=env).result
    if not result.ok:
        raise FailedError(f"`{smoke.gpu}` {outcome.ending(result, smoke.timeout)}")
    return ""


def ask(room: Room, *args: str) -> tuple[process.Result, list[str]]:
    """Run the driver probe, and return its answers."""
    assert room.interpreter
    cwd = room.empty_folder()
    report = cwd / "report"
    report.touch()
    result = room.run(
        [room.interpreter, "-I", room.probe("driver"), report, room.gpus, *args], cwd=cwd, env=_EAGER
    )
    return result, report.read_text().splitlines()
