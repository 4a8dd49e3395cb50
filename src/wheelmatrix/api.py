"""The public functions. docs/python.md says what they promise.

Each imports what it needs when it is called, so that ``import wheelmatrix`` and every command start quickly.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelmatrix.util.errors import FailedError, InputError

if TYPE_CHECKING:
    from wheelmatrix.builder.context import Collaborators
    from wheelmatrix.builder.progress import Progress
    from wheelmatrix.builder.request import Request
    from wheelmatrix.builder.run import Outcome
    from wheelmatrix.compat.check import CheckResult, EnvironmentResult
    from wheelmatrix.compat.slicer import SliceResult
    from wheelmatrix.planning.model import Plan
    from wheelmatrix.release.model import Manifest
    from wheelmatrix.wheel.model import Inventory

StrPath = str | os.PathLike[str]


def plan(file: StrPath = "matrix.yaml") -> "Plan":
    """Expand and check a matrix file. All of its faults are raised in one ``InputError``."""
    from wheelmatrix.planning import planner

    return planner.plan(Path(file))


def inspect(file: StrPath) -> "Inventory":
    """The GPU code in a wheel or a library."""
    from wheelmatrix.wheel import inventory

    return inventory.read(Path(file))


def check(
    file: StrPath,
    *,
    gpu: str | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    glibc: str | None = None,
    rocm: str | None = None,
) -> "CheckResult":
    """Whether a wheel, library or installed distribution runs here, or on the GPU and driver named.

    ``python`` is a version, or the path of an environment to check against.
    """
    from wheelmatrix.compat import check

    return check.check(file, gpu=gpu, driver=driver, python=python, glibc=glibc, rocm=rocm)


def check_environment(
    *,
    gpu: str | None = None,
    driver: str | None = None,
    python: StrPath | None = None,
    glibc: str | None = None,
    rocm: str | None = None,
) -> "EnvironmentResult":
    """``check`` for every GPU package in an environment. Only the command line promises this."""
    from wheelmatrix.compat import check

    return check.check_environment(gpu=gpu, driver=driver, python=python, glibc=glibc, rocm=rocm)


def slice_wheel(wheel: StrPath, archs: Sequence[str], output: StrPath, *, label: str = "") -> "SliceResult":
    """Write a wheel with only some of its archs into a folder. Only the command line promises this."""
    from wheelmatrix.compat import slicer

    return slicer.slice_wheel(Path(wheel), archs, Path(output), label)


def build(
    file: StrPath = "matrix.yaml",
    output: StrPath = "wheelhouse",
    *,
    engine: str | None = None,
    only: str | Sequence[str] = (),
    shard: str | None = None,
    precompiled: Sequence[StrPath] = (),
    skip_unavailable: bool = False,
    fail_fast: bool = False,
    locked: bool = False,
    offline: bool = False,
    baseline: StrPath | None = None,
    accept_loss: str | Sequence[str] = (),
    _collaborators: "Collaborators | None" = None,
) -> "Manifest":
    """Build a matrix, silently.

    A failed cell raises nothing: it is in the manifest's ``failed``. If every cell was built, and the wheels
    still break a promise of ``supports:`` or lose to the baseline, that is a ``FailedError``.
    """
    from wheelmatrix.builder.progress import Progress
    from wheelmatrix.builder.request import Request
    from wheelmatrix.planning import shards

    request = Request(
        output=Path(output),
        engine=engine,
        only=_as_tuple(only),
        shard=shards.parse(shard, os.environ) if shard else None,
        precompiled=tuple(map(Path, precompiled)),
        skip_unavailable=skip_unavailable,
        fail_fast=fail_fast,
        locked=locked,
        offline=offline,
        baseline=Path(baseline) if baseline else None,
        accepted_losses=_as_tuple(accept_loss),
    )
    manifest, promises = build_plan(plan(file), request, Progress(), _collaborators)
    if promises.broken and not manifest.failed:
        raise FailedError("\n".join(promises.broken), "add the archs that are missing, or drop the promise")
    return manifest


def build_plan(
    plan: "Plan", request: "Request", progress: "Progress", collaborators: "Collaborators | None" = None
) -> "Outcome":
    """What ``build`` and the command line both do. It is not public."""
    import msgspec

    from wheelmatrix.builder import run
    from wheelmatrix.builder.context import Collaborators
    from wheelmatrix.builder.request import ENGINES

    if request.engine not in (None, *ENGINES):
        raise InputError(f"there is no engine {request.engine}", f"choose from {', '.join(ENGINES)}")
    output = request.output.resolve()
    return run.build(
        plan, msgspec.structs.replace(request, output=output), progress, collaborators or Collaborators()
    )


def _as_tuple(values: str | Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def add_nox_sessions(
    file: StrPath = "matrix.yaml",
    output: StrPath = "wheelhouse",
    *,
    build_args: Sequence[str] = (),
    publish_args: Sequence[str] = (),
    install: Sequence[str] = (),
) -> None:
    """Give a noxfile the sessions ``build``, ``smoke`` and ``publish``, and ``build-LABEL`` for each label.

    ``build_args`` and ``publish_args`` are used when nox is given no arguments after ``--``. The sessions run
    the wheelmatrix that the noxfile imported, unless ``install`` says what pip should install for them.
    """
    from wheelmatrix.ci import nox_sessions

    nox_sessions.add(Path(file), Path(output), build_args, publish_args, install)
