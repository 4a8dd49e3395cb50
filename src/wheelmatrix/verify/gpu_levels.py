"""The load and gpu levels, which need a real driver and credit only the GPU that they ran on."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix import process, text
from wheelmatrix.errors import FailedError, UnavailableError, WheelmatrixError
from wheelmatrix.gpu import archs, compat
from wheelmatrix.gpu.code import Shape
from wheelmatrix.verify import commands, libraries, outcome
from wheelmatrix.verify.install import Installed
from wheelmatrix.verify.room import Room
from wheelmatrix.wheel import inventory as inventories
from wheelmatrix.wheel.model import Inventory

VENDORS = {"cuda": "NVIDIA", "rocm": "AMD"}
_VISIBLE = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "HIP_VISIBLE_DEVICES"}
# The error numbers that CUDA and HIP share, and that blame the code and not the machine.
_NO_IMAGE = 209
_FIXES = {
    200: "the container is damaged, or needs a newer driver",
    _NO_IMAGE: "add this GPU's arch to the build",
    218: "the PTX does not compile for this GPU",
    222: "its PTX is newer than the driver: update the driver, or add machine code for this GPU",
    300: "the container is damaged, or not for this GPU",
}
_EAGER = {"CUDA_MODULE_LOADING": "EAGER", "HIP_ENABLE_DEFERRED_LOADING": "0"}


class Device(msgspec.Struct, frozen=True):
    index: int
    name: str
    arch: str
    driver: str

    @property
    def vendor(self) -> str:
        return vendor_of(self.arch)


class _Answer(msgspec.Struct, frozen=True):
    code: int
    error: str = ""


class _Request(NamedTuple):
    """One container to load or, if it has several shapes, a library's relocatable ones to link."""

    member: str
    shapes: tuple[Shape, ...]

    @property
    def is_link(self) -> bool:
        return self.shapes[0].place == "relocatable"

    @property
    def archs(self) -> tuple[str, ...]:
        return archs.ordered(image.arch for shape in self.shapes for image in shape.images)


def vendor_of(arch: str) -> str:
    return "rocm" if arch.startswith("gfx") else "cuda"


def vendors(inventory: Inventory) -> list[str]:
    """Whose GPUs a wheel has code for."""
    shapes = (shape for library in inventory.libraries for shape in library.shapes)
    return sorted({vendor_of(image.arch) for shape in shapes for image in shape.images})


def devices(room: Room) -> list[Device]:
    """The GPUs of the room's vendor, as its driver lists them."""
    result, lines = _ask(room)
    if not result.ok or not lines:
        why = outcome.last_words(result.output) or ("none is listed" if result.ok else "its driver crashed")
        raise UnavailableError(
            f"no {VENDORS[room.gpus]} GPU here ({why})", "run `smoke` on a machine with one"
        )
    return [msgspec.json.decode(line, type=Device) for line in lines]


def require_intended(requested: Sequence[str], device: Device) -> None:
    """A wheel that was built for other GPUs has not failed on this one."""
    if requested and compat.serves(requested, device.arch) == "no":
        raise UnavailableError(f"built for {', '.join(requested)}, and this GPU is {device.arch}")


def test_load(wheel: Path, room: Room, device: Device) -> str:
    """Have the driver load an image from every kernel-holding container."""
    file = room.folder / "containers"
    requests = _write_requests(wheel, device.vendor, file)
    if not requests:
        raise UnavailableError("the wheel has no linked container with kernels")
    result, lines = _ask(room, str(device.index), str(file))
    answers = [msgspec.json.decode(line, type=_Answer) for line in lines]
    if len(answers) < len(requests):
        ending = outcome.ending(result, room.options.smoke.timeout)
        if result.code == 1 and not result.timed_out:
            raise UnavailableError(f"the GPU cannot be used: the loader {ending}")
        raise FailedError(f"loading {requests[len(answers)].member} {ending}")
    results = list(zip(requests, answers, strict=True))
    problems = [
        problem
        for member in dict.fromkeys(request.member for request in requests)
        for problem in _problems([pair for pair in results if pair[0].member == member], room, device)
    ]
    if problems:
        raise next((problem for problem in problems if isinstance(problem, FailedError)), problems[0])
    return text.plural(sum(not request.is_link for request in requests), "container")


def test_gpu(installed: Installed, device: Device, present: Sequence[Device]) -> str:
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


def _ask(room: Room, *args: str) -> tuple[process.Result, list[str]]:
    assert room.interpreter
    cwd = room.empty_folder()
    report = cwd / "report"
    report.touch()
    result = room.run(
        [room.interpreter, "-I", room.probe("driver"), report, room.gpus, *args], cwd=cwd, env=_EAGER
    )
    return result, report.read_text().splitlines()


def _write_requests(wheel: Path, vendor: str, path: Path) -> list[_Request]:
    """Containers in data sections are left out: their library picks among them by itself."""
    requests = []
    relocatable: dict[str, list[tuple[Shape, bytes]]] = {}
    with path.open("wb") as file:

        def add(member: str, containers: Sequence[tuple[Shape, bytes]]) -> None:
            request = _Request(member, tuple(shape for shape, _ in containers))
            header = {"link": request.is_link, "sizes": [len(data) for _, data in containers]}
            file.writelines([json.dumps(header).encode(), b"\n", *(data for _, data in containers)])
            requests.append(request)

        for member, shape, data in inventories.containers(wheel):
            if not shape.images or vendor_of(shape.images[0].arch) != vendor:
                continue
            if shape.place == "linked" and shape.kernels:
                add(member, [(shape, data)])
            elif shape.place == "relocatable" and libraries.is_shared(member):
                relocatable.setdefault(member, []).append((shape, data))
        for member, containers in relocatable.items():
            if any(shape.kernels for shape, _ in containers):
                add(member, containers)
    return requests


def _problems(
    results: list[tuple[_Request, _Answer]], room: Room, device: Device
) -> Iterator[WheelmatrixError]:
    """What one library's answers amount to."""
    loads = [pair for pair in results if not pair[0].is_link]
    bad = [pair for pair in loads if pair[1].code]
    for link in (pair for pair in results if pair[0].is_link):
        # A device link drops PTX. When its one container has no image, the runtime links the inputs anew.
        machine_code = tuple(arch for arch in link[0].archs if arch.startswith("sm_"))
        outputs = [pair for pair in loads if pair[0].archs == machine_code]
        unloaded = [pair for pair in outputs if pair[1].code == _NO_IMAGE]
        if len(unloaded) > 1 and not link[1].code:
            yield UnavailableError(
                f"{link[0].member}: cannot tell which containers its relocatable PTX replaces"
            )
        if unloaded or not (outputs or machine_code):
            bad = [pair for pair in bad if pair not in unloaded] + ([link] if link[1].code else [])
    if not bad:
        return
    request, answer = bad[0]
    total = max(len(loads), len(bad))
    cause = (
        f"{request.member}: {len(bad)} of {text.plural(total, 'container')} did not load on {device.arch}: "
        f"{answer.error} for one that holds {', '.join(request.archs)}"
    )
    is_ragged = len(bad) < total and all(answer.code == _NO_IMAGE for _, answer in bad)
    if is_ragged and libraries.is_vendored(request.member):
        return  # Such as cuBLAS, which keeps the kernels for one arch in containers of their own.
    if is_ragged and room.options.partial:
        yield UnavailableError(cause, "`arch-coverage: some` allows that, so rely on the gpu level")
    elif blamed := [answer.code for _, answer in bad if answer.code in _FIXES]:
        yield FailedError(cause, _FIXES[blamed[0]])
    else:
        yield UnavailableError(cause)
