"""Choosing the wheel of a release that suits a machine best, and saying why."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wheelmatrix import machine_facts
from wheelmatrix.compat import rule
from wheelmatrix.compat.needs import Needs, is_for_gpu
from wheelmatrix.compat.rule import Aspect, Mismatch
from wheelmatrix.machine_facts import Machine
from wheelmatrix.release import releases
from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util import text
from wheelmatrix.vendors import devices, gpu_rule
from wheelmatrix.vendors.code import Verdict
from wheelmatrix.vendors.toolkit import CPU, vendors


class Criteria(NamedTuple):
    """What the user asks for, beyond a wheel that runs."""

    cpu: bool = False
    """A CPU wheel, even on a machine with a GPU."""
    feature: str | None = None


class Choice(NamedTuple):
    """A wheel that runs on a machine."""

    wheel: WheelRecord
    verdict: Verdict
    reason: str
    unserved: tuple[str, ...] = ()
    """Why it does not run on some of a machine's several GPUs."""
    advice: str = ""
    """What to do so that it runs."""


class Rank(NamedTuple):
    """A wheel's place among those that run equally well. Smaller is better, field by field."""

    feature: bool
    toolkit: tuple[int, ...]
    torch: tuple[int, ...]
    cpu_level: tuple[int, ...]
    size: int
    file: str


def best(wheels: Iterable[WheelRecord], machine: Machine, criteria: Criteria) -> Choice | dict[str, Mismatch]:
    """The best wheel. If none fits, what stands against each variant, by its label."""
    choices: list[Choice] = []
    mismatches: dict[str, list[Mismatch]] = defaultdict(list)
    for wheel in wheels:
        outcome = evaluate(wheel, machine, criteria)
        if isinstance(outcome, Choice):
            choices.append(outcome)
        else:
            mismatches[wheel.label or wheel.file].append(outcome)

    if not choices:
        # Of a variant's wheels, the one that came closest has the most useful reason.
        return {label: max(found) for label, found in mismatches.items()}

    winner, *others = sorted(choices, key=_order)
    for runner_up in others:
        if runner_up.wheel.label != winner.wheel.label:
            comparison = f"preferred to {runner_up.wheel.label}, as {_advantage(winner, runner_up)}"
            return winner._replace(reason=f"{winner.reason}; {comparison}")
    return winner


def evaluate(wheel: WheelRecord, machine: Machine, criteria: Criteria) -> Choice | Mismatch:
    """How one wheel runs on a machine, or the first thing that stands against it."""
    unwanted = _why_unwanted(wheel, machine, criteria)
    if unwanted:
        return Mismatch(Aspect.REQUEST, unwanted)

    # An installer must not gamble, so a CPU whose level is not known counts as the lowest.
    machine = machine.replace(cpu_level=machine.cpu_level or "v1")
    needs = Needs.of_record(wheel)
    mismatch = next(rule.mismatches(needs, machine), None)
    if mismatch:
        return _reword_for_variant(mismatch, needs, machine)

    if wheel.pure:
        return Choice(wheel, "native", "a pure Python wheel, which suits every machine")
    if not is_for_gpu(wheel) or _is_wanted_for_its_cpu_part(wheel, machine, criteria):
        return Choice(wheel, "native", f"a CPU wheel of level {wheel.cpu_level}, for Python {machine.python}")
    return _on_gpus(wheel, needs, machine)


def preference(wheel: WheelRecord) -> Rank:
    """The order among wheels that run equally well."""
    built_with = releases.toolkit_of(wheel) or CPU
    return Rank(
        feature=bool(wheel.feature),
        toolkit=(list(vendors()).index(built_with.kind), -built_with.major, -built_with.minor),
        torch=_highest_first(wheel.torch or "0"),
        cpu_level=_highest_first(wheel.cpu_level),
        size=wheel.size,
        file=wheel.file,
    )


def _is_wanted_for_its_cpu_part(wheel: WheelRecord, machine: Machine, criteria: Criteria) -> bool:
    """Whether this is a combined wheel with a CPU build, and that build is the one that would be used."""
    return "cpu" in wheel.parts and (criteria.cpu or not machine.gpus)


def _why_unwanted(wheel: WheelRecord, machine: Machine, criteria: Criteria) -> str:
    """Why a wheel is not of the kind that the user is after; empty if it is."""
    if is_for_gpu(wheel) and not _is_wanted_for_its_cpu_part(wheel, machine, criteria):
        if criteria.cpu:
            return "is for a GPU, and you asked for a CPU wheel"
        if not machine.gpus:
            return "is for a GPU, and this machine has none (describe one with --gpu)"
    elif machine.gpus and not (criteria.cpu or wheel.pure):
        return "is a CPU wheel, which a machine with a GPU gets only with --cpu"
    if criteria.feature is not None and criteria.feature != wheel.feature:
        return f"does not have the feature {criteria.feature}"
    return ""


def _reword_for_variant(mismatch: Mismatch, needs: Needs, machine: Machine) -> Mismatch:
    """Word a mismatch for a whole variant, which has a wheel for each Python and platform."""
    if mismatch.aspect == Aspect.PLATFORM:
        return mismatch._replace(reason=f"has no wheel for {machine.platform}")
    if mismatch.aspect == Aspect.PYTHON:
        return mismatch._replace(reason=f"has no wheel for Python {machine.python}")
    if mismatch.aspect == Aspect.LIBC and needs.glibc and machine.glibc:
        return mismatch._replace(reason=f"needs glibc {needs.glibc}; yours is {machine.glibc}")
    return mismatch


def _on_gpus(wheel: WheelRecord, needs: Needs, machine: Machine) -> Choice | Mismatch:
    """Judge a wheel on each GPU. It is a choice if it runs on any, with the worst verdict of those."""
    served: list[Choice] = []
    unserved: list[str] = []
    for gpu in devices.preferred(machine.gpus):
        judgement = rule.on_gpu(needs, gpu, machine.driver, rule.rocm_release(needs, machine))
        reason = f"on {gpu}: {judgement.reason}"
        if judgement.verdict == "no":
            unserved.append(reason)
        else:
            served.append(Choice(wheel, judgement.verdict, reason))

    if not served:
        return Mismatch(Aspect.GPU, "; ".join(unserved))
    worst = max(served, key=lambda choice: gpu_rule.VERDICTS.index(choice.verdict))
    return worst._replace(unserved=tuple(unserved), advice=rule.advice_on_other_amd_gpus(needs, machine))


def _order(choice: Choice) -> tuple[int, int, Rank]:
    """The sort key of a choice: first the one that serves the most GPUs, then the best verdict."""
    return len(choice.unserved), gpu_rule.VERDICTS.index(choice.verdict), preference(choice.wheel)


def _advantage(winner: Choice, runner_up: Choice) -> str:
    """The first difference between two choices, in the order in which they are compared."""
    if len(winner.unserved) < len(runner_up.unserved):
        return "it runs on more of this machine's GPUs"
    if winner.verdict != runner_up.verdict:
        if runner_up.verdict == "jit":
            return "machine code needs no JIT"
        return f"that one's verdict is {runner_up.verdict}"

    ours = preference(winner.wheel)
    theirs = preference(runner_up.wheel)
    if ours.feature != theirs.feature:
        return "it has no optional feature"
    if ours.toolkit != theirs.toolkit:
        return "its toolkit is newer"
    if ours.torch != theirs.torch:
        return "its torch is newer"
    if ours.cpu_level != theirs.cpu_level:
        return "it uses more of this CPU"
    if ours.size != theirs.size:
        return f"it is smaller ({text.size(ours.size)} against {text.size(theirs.size)})"
    return "the two are equals"


def _highest_first(version: str) -> tuple[int, ...]:
    return tuple(-number for number in machine_facts.numbers(version))
