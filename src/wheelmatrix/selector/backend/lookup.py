"""Looking a machine up in the table. The table holds the rule's answers, and its wheels in their order."""

from __future__ import annotations

from typing import Any, NamedTuple

from wheelmatrix import machine_facts

from .facts import Facts
from .refusal import Refusal

NEWER_GPU = "newer"
"""The table's key for an NVIDIA GPU of a later major version than any that it knows."""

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


class _Fit(NamedTuple):
    """How well a wheel runs. Smaller is better, field by field."""

    unserved_gpus: int = 0
    verdict_rank: int = 0
    risked_driver: tuple[int, ...] = ()
    """The driver that it needs, where the machine's is not known."""


class _Mismatch(NamedTuple):
    closeness: int
    reason: str


def choose(table: dict[str, Any], machine: Facts) -> dict[str, Any]:
    """The entry of the best wheel for the machine."""
    fitting = []
    closest: dict[str, _Mismatch] = {}
    for wheel in table["wheels"]:
        outcome = _mismatch(wheel, machine) or _on_gpus(table, wheel, machine)
        if isinstance(outcome, _Fit):
            fitting.append((outcome, wheel))
        else:
            closest[wheel["label"]] = max(outcome, closest.get(wheel["label"], outcome))
    if not fitting:
        raise _nothing_fits(table, machine, closest)
    _require_known_torch(table, machine, [wheel for _, wheel in fitting])
    # Of equals, min takes the first.
    _, best = min(fitting, key=lambda pair: pair[0])
    _require_prerequisites(best, machine)
    return dict(best)


def _mismatch(wheel: dict[str, Any], machine: Facts) -> _Mismatch | None:
    """The first thing against a wheel, other than its GPU code."""
    if wheel["needs_gpu"] and not machine.gpus:
        return _Mismatch(0, "is for a GPU, and WHEELMATRIX_GPU asks for a CPU wheel")
    if machine.gpus and wheel["gpu_code"] is None:
        return _Mismatch(0, "is a CPU wheel, which a machine with a GPU gets only with WHEELMATRIX_GPU=none")
    if machine.feature and machine.feature != wheel["feature"]:
        return _Mismatch(0, f"does not have the feature {machine.feature}")

    for closeness, (fact, title) in enumerate(_TITLES.items(), start=1):
        accepted = wheel["accepts"].get(fact)
        ours = machine.values.get(fact)
        if accepted is None or ours is None or set(ours).intersection(accepted):
            continue
        reason = f"has no wheel for {title} {' or '.join(ours)}"
        if accepted and fact not in ("platform", "python"):
            or_newer = " or newer" if len(accepted) > 1 else ""
            reason += f"; it needs {accepted[0]}{or_newer}"
        return _Mismatch(closeness, reason)
    return None


def _on_gpus(table: dict[str, Any], wheel: dict[str, Any], machine: Facts) -> _Fit | _Mismatch:
    """A wheel fits if it runs on any of the GPUs. Its verdict is the worst among those."""
    if not machine.gpus:
        return _Fit()
    answers = table["gpu_code"][wheel["gpu_code"]]
    ranks = []
    floors = []
    reasons = []
    for gpu in machine.gpus:
        answer = answers.get(gpu) or answers.get(_key_of(gpu, table["gpu_archs"]))
        if answer is None:
            reasons.append(f"{gpu} was not known when this release was made")
            continue
        needed_rocm = answer.get("rocm")
        rocm = _rocm_release(wheel, machine)
        if needed_rocm and not machine_facts.at_least(rocm, needed_rocm["release"]):
            needs = f"{needed_rocm['cause']} needs ROCm {needed_rocm['release']} or newer"
            reasons.append(f"on {gpu}: {needs}; yours is {rocm}")
            continue
        runs = [
            (floor, rank) for floor, rank in answer["runs"] if machine_facts.at_least(machine.driver, floor)
        ]
        if runs:
            floor, rank = runs[-1] if machine.driver else runs[0]
            ranks.append(rank)
            floors.append(machine_facts.numbers(floor))
        elif answer["runs"]:
            oldest, _ = answer["runs"][0]
            cause = f", for {answer['driver_function']}" if "driver_function" in answer else ""
            reasons.append(f"on {gpu}: needs driver {oldest} or newer{cause}; yours is {machine.driver}")
        else:
            reasons.append(f"on {gpu}: {answer['reason']}")
    if not ranks:
        return _Mismatch(len(_TITLES) + 1, "; ".join(reasons))
    # With no driver to ask, the wheel that needs the oldest one runs wherever another would.
    return _Fit(len(reasons), max(ranks), () if machine.driver else max(floors))


def _rocm_release(wheel: dict[str, Any], machine: Facts) -> str:
    """The release of ROCm that would load a wheel's code; empty if it is not known. torch brings its own."""
    accepts = wheel["accepts"]
    releases = machine.values.get("torch_rocm_release" if "torch" in accepts else "rocm_release", [])
    if "rocm" in accepts:
        releases = [release for release in releases if release.partition(".")[0] in accepts["rocm"]]
    return max(releases, key=machine_facts.numbers, default="")


def _key_of(gpu: str, known_archs: list[str]) -> str:
    """The table's key for a GPU that it does not list as it is."""
    if not gpu.startswith("sm_"):
        return gpu.partition(":")[0]  # Its modes make no difference to this wheel.
    newest_major = max(_major(arch) for arch in known_archs if arch.startswith("sm_"))
    return NEWER_GPU if _major(gpu) > newest_major else gpu


def _major(arch: str) -> int:
    return int(arch.partition("_")[2]) // 10


def _require_known_torch(table: dict[str, Any], machine: Facts, fitting: list[dict[str, Any]]) -> None:
    """Refuse to choose among wheels for different torches."""
    if "torch" in machine.values:
        return
    torches = set()
    for wheel in fitting:
        accepts = wheel["accepts"]
        if accepts.get("torch"):
            torches.add((accepts["torch"][0], tuple(accepts["torch_toolkit"])))
    if len(torches) > 1:
        labels = ", ".join(sorted({wheel["label"] for wheel in fitting}))
        raise Refusal(
            f"cannot see which torch you use, and {table['name']} has wheels for several: {labels}",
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


def _nothing_fits(table: dict[str, Any], machine: Facts, closest: dict[str, _Mismatch]) -> Refusal:
    lines = "".join(f"\n  - {label}: {mismatch.reason}" for label, mismatch in sorted(closest.items()))
    return Refusal(
        f"no wheel of {table['name']} {table['version']} fits this machine ({machine.describe()}):{lines}",
        "change what is named above, or try another release; if the wheel is for another machine, "
        "describe that with WHEELMATRIX_GPU, WHEELMATRIX_DRIVER, WHEELMATRIX_ROCM and WHEELMATRIX_TORCH",
    )
