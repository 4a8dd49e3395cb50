"""The load level: a real driver loads an image from every kernel-holding container.

Containers in data sections are left out, as their library picks among them by itself.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix import text
from wheelmatrix.errors import FailedError, UnavailableError, WheelmatrixError
from wheelmatrix.gpu import archs, compat
from wheelmatrix.gpu.code import Shape
from wheelmatrix.verify import gpus, libraries, outcome
from wheelmatrix.verify.gpus import Device
from wheelmatrix.verify.room import Room
from wheelmatrix.wheel import inventory

# The error numbers that CUDA and HIP share, and that blame the code and not the machine.
_NO_IMAGE = 209
_FIXES = {
    200: "the container is damaged, or needs a newer driver",
    _NO_IMAGE: "add this GPU's arch to the build",
    218: "the PTX does not compile for this GPU",
    222: "its PTX is newer than the driver: update the driver, or add machine code for this GPU",
    300: "the container is damaged, or not for this GPU",
}


class _Container(NamedTuple):
    member: str
    shape: Shape
    data: bytes


class _Answer(msgspec.Struct, frozen=True):
    code: int
    error: str = ""
    member: str = ""
    held: tuple[str, ...] = ()


def test(wheel: Path, room: Room, device: Device) -> str:
    """Try the containers of this GPU's vendor, and say how many there were."""
    relocatable: dict[str, list[_Container]] = defaultdict(list)

    def linked() -> Iterator[list[_Container]]:
        for container in map(_Container._make, inventory.containers(wheel)):
            if gpus.vendor_of(container.shape.images[0].arch) != device.vendor:
                continue
            if container.shape.place == "relocatable":
                relocatable[container.member].append(container)
            elif container.shape.place == "linked" and container.shape.kernels:
                yield [container]

    answers: dict[str, list[_Answer]] = defaultdict(list)
    for answer in _ask(room, device, linked(), link=False):
        answers[answer.member].append(answer)
    for member in filter(libraries.is_shared, relocatable):
        answers[member] = _relink(answers[member], relocatable[member], room, device)
    if not any(answers.values()):
        raise UnavailableError("the wheel has no linked container with kernels")
    problems = {member: list(_problems(found, room, device)) for member, found in answers.items() if found}
    served = {compat.role(member) for member, found in problems.items() if not found}
    spare = [member for member, found in problems.items() if found and compat.role(member) in served]
    outcome.raise_worst(problem for member in problems if member not in spare for problem in problems[member])
    count = text.plural(sum(len(answers[member]) for member in problems if member not in spare), "container")
    return f"{count}; these alternatives do not load: {', '.join(sorted(spare))}" if spare else count


def _relink(
    answers: list[_Answer], inputs: Sequence[_Container], room: Room, device: Device
) -> list[_Answer]:
    """A device link drops PTX. When its product has no image, CUDA's runtime links the inputs anew."""
    holding = [container for container in inputs if container.shape.kernels]
    machine_code = tuple(arch for arch in _held(holding) if arch.startswith("sm_"))
    products = [answer for answer in answers if answer.held == machine_code and answer.code == _NO_IMAGE]
    if not holding or (machine_code and not products):
        return answers
    # The driver's linker passes over an input that has nothing for this GPU, and reports success.
    if unserved := [each for each in holding if not compat.candidates(_held([each]), device.arch)]:
        lack = _Answer(_NO_IMAGE, "there is no image", holding[0].member, _held(unserved[:1]))
        return answers if products else [*answers, lack]
    (relinked,) = _ask(room, device, [inputs], link=True)
    others = [answer for answer in answers if answer not in products]
    if 1 < len(products) <= len(holding) and not relinked.code:
        doubt = msgspec.structs.replace(
            products[0], code=-1, error="it is not known if a device link made it"
        )
        return [*others, relinked, doubt]
    return [*others, relinked, *products[1:]]


def _ask(room: Room, device: Device, groups: Iterable[Sequence[_Container]], *, link: bool) -> list[_Answer]:
    """Have the driver load each group, which is one container, or with ``link`` the inputs of a link."""
    path = room.folder / "containers"
    asked = []
    with path.open("wb") as file:
        for group in groups:
            header = json.dumps({"link": link, "sizes": [len(container.data) for container in group]})
            file.writelines([header.encode(), b"\n", *(container.data for container in group)])
            asked.append((group[0].member, _held(group)))
    result, lines = gpus.ask(room, str(device.index), str(path))
    if len(lines) < len(asked):
        ending = outcome.ending(result, room.options.smoke.timeout)
        if result.code == 1 and not result.timed_out:
            raise UnavailableError(f"the GPU cannot be used: the loader {ending}")
        raise FailedError(f"loading {asked[len(lines)][0]} {ending}")
    return [
        msgspec.structs.replace(msgspec.json.decode(line, type=_Answer), member=member, held=held)
        for (member, held), line in zip(asked, lines, strict=True)
    ]


def _held(containers: Iterable[_Container]) -> tuple[str, ...]:
    return archs.ordered(image.arch for container in containers for image in container.shape.images)


def _problems(answers: Sequence[_Answer], room: Room, device: Device) -> Iterator[WheelmatrixError]:
    """What one library's answers amount to."""
    bad = [answer for answer in answers if answer.code]
    if not bad:
        return
    first = next((answer for answer in bad if answer.code in _FIXES), bad[0])
    cause = (
        f"{first.member}: {len(bad)} of {text.plural(len(answers), 'container')} did not load on "
        f"{device.arch}; for one that holds {', '.join(first.held)}, {first.error}"
    )
    is_ragged = len(bad) < len(answers) and all(answer.code == _NO_IMAGE for answer in bad)
    if is_ragged and libraries.is_vendored(first.member):
        return  # Such as cuBLAS, which keeps the kernels for one arch in containers of their own.
    if is_ragged and room.options.partial:
        yield UnavailableError(cause, "`arch-coverage: some` allows that, so rely on the gpu level")
    elif first.code in _FIXES:
        yield FailedError(cause, _FIXES[first.code])
    else:
        yield UnavailableError(cause)
