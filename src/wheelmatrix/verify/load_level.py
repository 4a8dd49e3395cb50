"""The load level: a real driver loads an image from every kernel-holding container.

Containers in data sections are left out, as their library picks among them by itself.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError, UnavailableError, WheelmatrixError
from wheelmatrix.vendors import archs, gpu_rule, sonames
from wheelmatrix.vendors.code import Shape
from wheelmatrix.vendors.toolkit import vendor_of
from wheelmatrix.verify import attempt, gpu_driver, library_owners
from wheelmatrix.verify.gpu_driver import Device
from wheelmatrix.verify.sandbox import Sandbox
from wheelmatrix.wheel import inventory

_LOADED = 0
_IN_DOUBT = -1
_INVALID_IMAGE = 200
_NO_IMAGE = 209
# The error numbers that CUDA and HIP share, and that blame the code and not the machine.
_FIXES = {
    _INVALID_IMAGE: "the container is damaged, or needs a newer driver",
    _NO_IMAGE: "add this GPU's arch to the build",
    218: "the PTX does not compile for this GPU",
    222: "its PTX is newer than the driver: update the driver, or add machine code for this GPU",
    300: "the container is damaged, or not for this GPU",
}
_PROBE_GAVE_UP = 1


class _Container(NamedTuple):
    member: str
    shape: Shape
    data: bytes


class _Answer(msgspec.Struct, frozen=True):
    """What the driver said to a container, or to the inputs of a link."""

    code: int
    error: str = ""
    member: str = ""
    archs: tuple[str, ...] = ()


def test(wheel: Path, sandbox: Sandbox, device: Device) -> str:
    """Try the containers of this GPU's vendor, and say how many there were."""
    answers_by_member = _load_all(wheel, sandbox, device)
    if not answers_by_member:
        raise UnavailableError("the wheel has no linked container with kernels")

    problems = {}
    for member, answers in answers_by_member.items():
        if problem := _problem(answers, sandbox, device):
            problems[member] = problem

    # Libraries with one role, such as libx_cuda118.so and libx_cuda128.so, are alternatives: one must load.
    served_roles = {gpu_rule.role(member) for member in answers_by_member if member not in problems}
    unused = [member for member in problems if gpu_rule.role(member) in served_roles]
    attempt.raise_worst(problem for member, problem in problems.items() if member not in unused)

    count = sum(len(answers) for member, answers in answers_by_member.items() if member not in unused)
    remark = text.plural(count, "container")
    if unused:
        remark += f"; these alternatives do not load: {', '.join(sorted(unused))}"
    return remark


def _load_all(wheel: Path, sandbox: Sandbox, device: Device) -> dict[str, list[_Answer]]:
    """The driver's answers for each member that has kernels for its vendor."""
    relocatable: dict[str, list[_Container]] = defaultdict(list)

    # A generator, since the linked containers of a wheel may not fit in memory together.
    def linked_containers() -> Iterator[list[_Container]]:
        for member, shape, data in inventory.containers(wheel):
            if vendor_of(shape.images[0].arch) != device.vendor:
                continue
            if shape.place == "relocatable":
                relocatable[member].append(_Container(member, shape, data))
            elif shape.place == "linked" and shape.kernels:
                yield [_Container(member, shape, data)]

    answers: dict[str, list[_Answer]] = defaultdict(list)
    for answer in _ask(sandbox, device, linked_containers(), link=False):
        answers[answer.member].append(answer)
    for member, inputs in relocatable.items():
        if library_owners.is_shared(member):
            answers[member] = _with_relink(answers[member], inputs, sandbox, device)
    return {member: found for member, found in answers.items() if found}


def _with_relink(
    answers: list[_Answer], inputs: Sequence[_Container], sandbox: Sandbox, device: Device
) -> list[_Answer]:
    """A library's answers, with the relink that the CUDA runtime would make.

    A device link drops PTX. Where its product has no image for a GPU, the runtime links the inputs anew.
    """
    with_kernels = [container for container in inputs if container.shape.kernels]
    if not with_kernels:
        return answers

    # Nothing marks a link's product. It is known by holding just the machine code of the inputs.
    machine_code = tuple(arch for arch in _archs_of(with_kernels) if arch.startswith("sm_"))
    products = [answer for answer in answers if answer.archs == machine_code and answer.code == _NO_IMAGE]
    if machine_code and not products:
        return answers

    # The driver's linker passes over an input that has nothing for this GPU, and reports success.
    for container in with_kernels:
        held = _archs_of([container])
        if not gpu_rule.candidates(held, device.arch):
            if products:
                return answers
            return [*answers, _Answer(_NO_IMAGE, "there is no image", container.member, held)]

    (relinked,) = _ask(sandbox, device, [inputs], link=True)
    others = [answer for answer in answers if answer not in products]
    may_be_several_links = 1 < len(products) <= len(with_kernels)
    if may_be_several_links and relinked.code == _LOADED:
        doubt = replace(products[0], code=_IN_DOUBT, error="it is not known if a device link made it")
        return [*others, relinked, doubt]
    # The relink replaces one product only.
    return [*others, relinked, *products[1:]]


def _ask(
    sandbox: Sandbox, device: Device, groups: Iterable[Sequence[_Container]], *, link: bool
) -> list[_Answer]:
    """Have the driver load each group, which is one container, or with ``link`` the inputs of a link."""
    path = sandbox.folder / "containers"
    asked = []
    with path.open("wb") as file:
        for group in groups:
            header = json.dumps({"link": link, "sizes": [len(container.data) for container in group]})
            file.write(f"{header}\n".encode())
            file.writelines(container.data for container in group)
            asked.append((group[0].member, _archs_of(group)))

    result, lines = gpu_driver.ask(sandbox, device.vendor, str(device.index), str(path))
    if len(lines) < len(asked):
        ending = attempt.describe_failure(result, sandbox.options.smoke.timeout)
        if result.code == _PROBE_GAVE_UP and not result.timed_out:
            raise UnavailableError(f"the GPU cannot be used: the loader {ending}")
        member, _archs = asked[len(lines)]
        raise FailedError(f"loading {member} {ending}")

    answers = []
    for (member, held), line in zip(asked, lines, strict=True):
        answer = replace(msgspec.json.decode(line, type=_Answer), member=member, archs=held)
        may_be_missing = device.vendor.calls_missing_code_damaged and answer.code == _INVALID_IMAGE
        if may_be_missing and not gpu_rule.candidates(held, device.arch):
            answer = replace(answer, code=_NO_IMAGE)
        answers.append(answer)
    return answers


def _archs_of(containers: Iterable[_Container]) -> tuple[str, ...]:
    return archs.ordered(image.arch for container in containers for image in container.shape.images)


def _problem(answers: Sequence[_Answer], sandbox: Sandbox, device: Device) -> WheelmatrixError | None:
    """The error that the driver's answers for one library amount to, if any."""
    refused = [answer for answer in answers if answer.code != _LOADED]
    if not refused:
        return None

    code_errors = [answer for answer in refused if answer.code in _FIXES]
    example = (code_errors or refused)[0]
    cause = (
        f"{example.member}: {len(refused)} of {text.plural(len(answers), 'container')} did not load on "
        f"{device.arch}; for one that holds {', '.join(example.archs)}, {example.error}"
    )

    loads_in_part = len(refused) < len(answers) and all(answer.code == _NO_IMAGE for answer in refused)
    if loads_in_part and sonames.is_vendored(example.member):
        return None  # Such as cuBLAS, which keeps the kernels for one arch in containers of their own.
    if loads_in_part and sandbox.options.partial:
        return UnavailableError(cause, "`arch-coverage: some` allows that, so rely on the gpu level")
    if code_errors:
        return FailedError(cause, _FIXES[example.code])
    return UnavailableError(cause)
