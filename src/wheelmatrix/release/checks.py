"""The release checks: whether a release keeps ``supports:``, and what it lost against its baseline."""

from collections.abc import Sequence

import msgspec

from wheelmatrix.machine_facts import Gpu
from wheelmatrix.release import diff, evidence, merge, records, releases
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.vendors import devices, gpu_rule


class ReleaseChecks(msgspec.Struct, frozen=True):
    """Which promises a release keeps."""

    broken: tuple[str, ...] = ()
    """A sentence for each that it does not. Any of them fails the build."""
    warnings: tuple[str, ...] = ()
    against_baseline: diff.Diff | None = None


def unmet_supports(manifest: Manifest) -> list[str]:
    """A sentence for each promised GPU that some Python or platform has no fully working wheel for."""
    # One project's wheel keeps no promise for another. A project with no GPU code is there to help those.
    projects = releases.group_by(manifest.wheels, lambda wheel: wheel.project)
    with_gpu_code = {
        name: wheels for name, wheels in projects.items() if any(wheel.archs for wheel in wheels)
    }
    if len(with_gpu_code) < 2:
        return _unmet_by([wheel for wheel in manifest.wheels if not wheel.pure], manifest, subject="wheel")

    sentences = []
    for name, wheels in with_gpu_code.items():
        sentences += _unmet_by(wheels, manifest, subject=f"wheel of {name}")
    return sentences


def _unmet_by(wheels: Sequence[WheelRecord], manifest: Manifest, subject: str) -> list[str]:
    wheels_by_target = _by_target(wheels, manifest)
    sentences = []
    for name in manifest.supports:
        gpu = devices.find(name)
        unserved_targets = []
        their_wheels: list[WheelRecord] = []
        for target, candidates in wheels_by_target.items():
            if not any(_serves(wheel, gpu) for wheel in candidates):
                unserved_targets.append(target)
                their_wheels += candidates
        if unserved_targets:
            promised = name if name == gpu.arch else f"{name} ({gpu.arch})"
            sentence = f"supports: no {subject} fully runs on {promised} for {', '.join(unserved_targets)}"
            sentences.append(sentence + _nearest_miss(their_wheels, gpu))
    return sentences


def _by_target(wheels: Sequence[WheelRecord], manifest: Manifest) -> dict[str, Sequence[WheelRecord]]:
    """The wheels that install on each planned Python and platform, under a name for a sentence."""
    of_other_projects = merge.built_cells(manifest.wheels) - merge.built_cells(wheels)
    targets = dict.fromkeys(
        (cell.python, cell.platform) for cell in manifest.cells if cell.id not in of_other_projects
    )
    if not targets:
        return {"any Python": wheels}
    return {
        f"Python {python} on {platform}": [
            wheel for wheel in wheels if records.fits_tags(wheel, python, platform)
        ]
        for python, platform in targets
    }


def _serves(wheel: WheelRecord, gpu: Gpu) -> bool:
    return records.support(wheel, gpu.arch).verdict in gpu_rule.FULL and not evidence.failures(
        wheel, gpu.arch
    )


def _nearest_miss(wheels: Sequence[WheelRecord], gpu: Gpu) -> str:
    """What is wrong with the wheel that comes closest; empty if none runs there at all."""

    def distance(wheel: WheelRecord) -> int:
        return gpu_rule.VERDICTS.index(records.support(wheel, gpu.arch).verdict)

    with_kernels = [wheel for wheel in wheels if gpu_rule.holds_kernels(wheel.libraries)]
    nearest = min(with_kernels, key=distance, default=None)
    if nearest is None or records.support(nearest, gpu.arch).verdict == "no":
        return ""
    if failures := evidence.failures(nearest, gpu.arch):
        return f"; {nearest.file} failed its {failures[0].level} test"
    return f"; {nearest.file}: {gpu_rule.judge(nearest.libraries, gpu).reason}"


def check(
    manifest: Manifest, baseline: Manifest | None, accepted_losses: Sequence[str], *, is_shard: bool = False
) -> ReleaseChecks:
    """Judge a release. A part of one is only compared with the same cells, and a shard only after `merge`."""
    if manifest.pending and is_shard:
        unchecked = "cells are pending, so --baseline is not checked; run `wheelmatrix diff` after `merge`"
        return ReleaseChecks(warnings=(unchecked,) if baseline else ())

    broken = []
    warnings = []
    unmet = [] if manifest.pending or manifest.published else unmet_supports(manifest)
    # The user chose to go without some cells, or only a later test on a GPU can keep the promise.
    if manifest.skipped or any(wheel.kernels == "runtime" for wheel in manifest.wheels):
        warnings += unmet
    else:
        broken += unmet

    against_baseline = None
    if baseline:
        against_baseline = diff.compare(baseline, manifest, accepted_losses)
        broken += [f"lost since the baseline: {change}" for change in against_baseline.lost]
    return ReleaseChecks(tuple(broken), tuple(warnings), against_baseline)
