"""Choosing a wheel, by looking the machine up in the table that wheelmatrix's ``answer_table`` describes."""

from __future__ import annotations

from typing import Any, NamedTuple

from wheelmatrix import machine_facts

from .facts import Facts
from .refusal import Refusal

# In this order a wheel is held against the facts, so one that fails later came closer.
_TITLES = {
    "platform": "the platform",
    "python": "Python",
    "glibc": "glibc",
    "cpu_level": "a CPU of level",
    "torch": "torch",
    "torch_toolkit": "a torch built for",
    "rocm": "ROCm",
}
# An installer hides what a backend prints unless it fails, so nobody could be warned of `partial`.
_INSTALLED_VERDICTS = ("native", "jit", "unknown")


class _Fit(NamedTuple):
    """How well a wheel runs. Smaller is better, field by field."""

    unserved_gpus: int = 0
    verdict_rank: int = 0
    risked_driver: tuple[int, ...] = ()
    """The driver that it needs, where the machine's is not known."""


class _Mismatch(NamedTuple):
    closeness: int
    reason: str


def choose(release: dict[str, Any], machine: Facts) -> dict[str, Any]:
    """Return the entry of the best wheel for the machine."""
    table = release["table"]
    fitting = []
    closest: dict[str, _Mismatch] = {}
    for wheel in release["wheels"]:
        outcome = _mismatch(table, wheel["terms"], machine) or _on_gpus(table, wheel["terms"], machine)
        if isinstance(outcome, _Fit):
            fitting.append((outcome, wheel))
        else:
            closest[wheel["label"]] = max(outcome, closest.get(wheel["label"], outcome))
    if not fitting:
        raise _nothing_fits(release, machine, closest)
    _require_known_torch(release, machine, [wheel for _, wheel in fitting])
    # Of equals, min takes the first, which is the most preferred.
    _, best = min(fitting, key=lambda pair: pair[0])
    _require_prerequisites(best, machine)
    return dict(best)


def _accepted(table: dict[str, Any], terms: dict[str, Any]) -> dict[str, list[str]]:
    """Return the values that a wheel accepts, for each fact that matters to it."""
    return {fact: table["value_sets"][place] for fact, place in terms["accepts"].items()}


def _mismatch(table: dict[str, Any], terms: dict[str, Any], machine: Facts) -> _Mismatch | None:
    """Return the first thing against a wheel, other than its GPU code."""
    if terms["needs_gpu"] and not machine.gpus:
        return _Mismatch(0, "is for a GPU, and WHEELMATRIX_GPU asks for a CPU wheel")
    if machine.gpus and terms["gpus"] is None:
        return _Mismatch(0, "is a CPU wheel, which a machine with a GPU gets only with WHEELMATRIX_GPU=none")
    if machine.feature and machine.feature != terms["feature"]:
        return _Mismatch(0, f"does not have the feature {machine.feature}")

    accepted_by_fact = _accepted(table, terms)
    for closeness, (fact, title) in enumerate(_TITLES.items(), start=1):
        accepted = accepted_by_fact.get(fact)
        ours = machine.values.get(fact)
        if accepted is None or ours is None or set(ours).intersection(accepted):
            continue
        reason = f"has no wheel for {title} {' or '.join(ours)}"
        if accepted and fact not in ("platform", "python"):
            or_newer = " or newer" if len(accepted) > 1 else ""
            reason += f"; it needs {accepted[0]}{or_newer}"
        return _Mismatch(closeness, reason)
    if terms["failed_a_test"]:
        return _Mismatch(len(_TITLES) + 1, "failed a test")
    return None


def _on_gpus(table: dict[str, Any], terms: dict[str, Any], machine: Facts) -> _Fit | _Mismatch:
    """A wheel fits if it runs on any of the GPUs. Its verdict is the worst among those."""
    if not machine.gpus:
        return _Fit()
    answers = table["gpu_answers"][terms["gpus"]]
    rocm = _rocm_release(_accepted(table, terms), machine)
    steps = []
    reasons = []
    for gpu in machine.gpus:
        fallback = "newer" if gpu in table["newer_archs"] else gpu.partition(":")[0]
        answer = answers.get(gpu) or answers.get(fallback)
        if answer is None:
            reasons.append(f"{gpu} was not known when this release was made")
            continue
        step = _step_reached(answer, machine.driver, rocm)
        if isinstance(step, str):
            reasons.append(f"on {gpu}: {step}")
        else:
            steps.append(step)
    if not steps:
        return _Mismatch(len(_TITLES) + 2, "; ".join(reasons))

    rank = max(table["verdicts"].index(step["verdict"]) for step in steps)
    # With no driver to ask, the wheel that needs the oldest one runs wherever another would.
    risked_driver = () if machine.driver else max(machine_facts.numbers(step["driver"]) for step in steps)
    return _Fit(len(reasons), rank, risked_driver)


def _step_reached(answer: dict[str, Any], driver: str, rocm: str) -> dict[str, str] | str:
    """Return the step of a GPU's answer that the machine reaches, or else the reason why there is none."""
    if not machine_facts.at_least(rocm, answer.get("rocm", "")):
        return f"{answer['rocm_cause']} needs ROCm {answer['rocm']} or newer; yours is {rocm}"
    steps: list[dict[str, str]] = answer.get("steps", [])
    steps = [step for step in steps if step["verdict"] in _INSTALLED_VERDICTS]
    if not steps:
        return str(answer["reason"])
    oldest = steps[-1]
    if not driver:
        return oldest
    for step in steps:
        if machine_facts.at_least(driver, step["driver"]):
            return step
    cause = f", for {answer['driver_function']}" if "driver_function" in answer else ""
    return f"needs driver {oldest['driver']} or newer{cause}; yours is {driver}"


def _rocm_release(accepted: dict[str, list[str]], machine: Facts) -> str:
    """The release of ROCm that would load a wheel's code; empty if it is not known. torch brings its own."""
    releases = machine.values.get("torch_rocm_release" if "torch" in accepted else "rocm_release", [])
    if "rocm" in accepted:
        releases = [release for release in releases if release.partition(".")[0] in accepted["rocm"]]
    return max(releases, key=machine_facts.numbers, default="")


def _require_known_torch(release: dict[str, Any], machine: Facts, fitting: list[dict[str, Any]]) -> None:
    """Refuse to choose among wheels for different torches."""
    if "torch" in machine.values:
        return
    torches = set()
    for wheel in fitting:
        accepted = _accepted(release["table"], wheel["terms"])
        if accepted.get("torch"):
            torches.add((accepted["torch"][0], *accepted.get("torch_toolkit", ())))
    if len(torches) > 1:
        labels = ", ".join(sorted({wheel["label"] for wheel in fitting}))
        raise Refusal(
            f"cannot see which torch you use, and {release['name']} has wheels for several: {labels}",
            "install torch first, or name it, as in WHEELMATRIX_TORCH=2.9.1+cu128 (uv hides it in any case)",
        )


def _require_prerequisites(wheel: dict[str, Any], machine: Facts) -> None:
    """Refuse where the installer would go on to take the wrong packages from its usual index."""
    torch = wheel["torch_first"]
    if torch and "torch_toolkit" not in machine.values:
        cause = f"{wheel['label']} needs a torch for {torch['build']}, and the one on PyPI is not"
        variable = f"WHEELMATRIX_TORCH={torch['version']}+{torch['build']}"
        raise Refusal(cause, _install_first(torch["command"], variable))
    if wheel["rocm_first"] and not machine.has_rocm_packages:
        cause = f"{wheel['label']} needs AMD's ROCm wheels, which are not on PyPI"
        release = wheel["toolkit"].partition("-")[2]
        raise Refusal(cause, _install_first(wheel["rocm_first"], f"WHEELMATRIX_ROCM={release or 7}"))


def _install_first(command: str, variable: str) -> str:
    return f"first run `{command}`; uv hides what is installed, so with uv also set {variable}"


def _nothing_fits(release: dict[str, Any], machine: Facts, closest: dict[str, _Mismatch]) -> Refusal:
    lines = "".join(f"\n  - {label}: {mismatch.reason}" for label, mismatch in sorted(closest.items()))
    title = f"{release['name']} {release['version']}"
    return Refusal(
        f"no wheel of {title} fits this machine ({machine.describe()}):{lines}",
        "change what is named above, or try another release; if the wheel is for another machine, "
        "describe that with WHEELMATRIX_GPU, WHEELMATRIX_DRIVER, WHEELMATRIX_ROCM and WHEELMATRIX_TORCH",
    )
