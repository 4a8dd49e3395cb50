"""Holding a finished build against ``supports:`` and against its baseline."""

from collections.abc import Sequence

import msgspec

from wheelmatrix.release import diff, supports
from wheelmatrix.release.model import Manifest


class ReleaseChecks(msgspec.Struct, frozen=True):
    """Which promises a release keeps."""

    broken: tuple[str, ...] = ()
    """A sentence for each that it does not. Any of them fails the build."""
    warnings: tuple[str, ...] = ()
    against_baseline: diff.Diff | None = None


def check(manifest: Manifest, baseline: Manifest | None, accepted_losses: Sequence[str]) -> ReleaseChecks:
    """Judge a release. A part of one, such as a shard, can be judged only after `merge`."""
    if manifest.pending:
        unchecked = "cells are pending, so --baseline is not checked; run `wheelmatrix diff` after `merge`"
        return ReleaseChecks(warnings=(unchecked,) if baseline else ())

    broken = []
    warnings = []
    # The user chose to go without some cells, or only a later test on a GPU can keep the promise.
    if manifest.skipped or any(wheel.kernels == "runtime" for wheel in manifest.wheels):
        warnings += supports.unmet(manifest)
    else:
        broken += supports.unmet(manifest)

    against_baseline = None
    if baseline:
        against_baseline = diff.compare(baseline, manifest, accepted_losses)
        broken += [f"lost since the baseline: {change}" for change in against_baseline.lost]
    return ReleaseChecks(tuple(broken), tuple(warnings), against_baseline)
