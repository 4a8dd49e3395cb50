"""Which test results a wheel's record keeps, and what they amount to."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wheelmatrix.release.model import LEVELS, Evidence, Level, Manifest, Status, WheelRecord

_SEVERITY: dict[Status, int] = {"not-run": 0, "passed": 1, "failed": 2}


class _Test(NamedTuple):
    """What makes two results the results of one test. A record keeps one for each, in this order."""

    level_number: int
    python: str
    torch: str
    part: str
    gpu_arch: str
    gpu: str
    driver: str
    where: str
    """It names the image too."""
    command: str


def add(record: WheelRecord, results: Iterable[Evidence]) -> WheelRecord:
    """The record after a new run, whose results replace the earlier ones of the same tests.

    A test is the same only with the same command, so another command never erases a failure.
    """
    earlier = _mildest_first(_about(record, record.evidence))
    later = _mildest_first(_about(record, results))
    return _keep_last_of_each_test(record, [*earlier, *later])


def add_rebuilt(record: WheelRecord, results: Iterable[Evidence]) -> WheelRecord:
    """As ``add``, for a build. Nobody asked for its retry, so that clears no failure of an unchanged test."""
    failed = {(_test_of(each), each.inputs) for each in record.evidence if each.status == "failed"}
    return add(
        record,
        [each for each in results if each.level != "run" or (_test_of(each), each.inputs) not in failed],
    )


def combine(record: WheelRecord, results: Iterable[Evidence]) -> WheelRecord:
    """The record with results that came in no known order. Of two results of one test, the worse stays."""
    together = _about(record, [*record.evidence, *results])
    return _keep_last_of_each_test(record, _mildest_first(together))


def void(record: WheelRecord, change_since: Callable[[Evidence], str]) -> WheelRecord:
    """The record with ``not-run`` in place of each pass for which ``change_since`` names a change."""
    kept = []
    for result in record.evidence:
        change = change_since(result) if result.status == "passed" else ""
        if change:
            voided = Evidence(level=result.level, status="not-run", reason=change)
            voided = replace(voided, python=result.python, torch=result.torch, part=result.part)
            kept.append(replace(voided, image=result.image))
        else:
            kept.append(result)
    if tuple(kept) == record.evidence:
        return record
    return combine(replace(record, evidence=()), kept)


def with_run_due(record: WheelRecord, command: str) -> WheelRecord:
    """The record with a result of ``run`` if there is a command for it, which is how ``publish`` knows."""
    if not command:
        kept = [each for each in record.evidence if (each.level, each.status) != ("run", "not-run")]
        return replace(record, evidence=tuple(kept))
    if any(result.level == "run" for result in record.evidence):
        return record
    due = Evidence(level="run", status="not-run", reason="`smoke.run` has not run", command=command)
    return combine(record, [due])


def with_failures_of(earlier: Iterable[Manifest], manifest: Manifest) -> Manifest:
    """The manifest, remembering the failed tests of the wheels that it no longer lists."""
    listed = {wheel.sha256 for wheel in manifest.wheels}
    former = {result for each in earlier for result in all_failures(each) if result.sha256 not in listed}
    return replace(manifest, former_failures=tuple(_mildest_first(former)))


def all_failures(manifest: Manifest) -> list[Evidence]:
    """The failed tests of the wheels that a manifest lists or once listed, each naming its wheel's hash."""
    found = [result for result in manifest.former_failures if result.sha256]
    for wheel in manifest.wheels:
        found += [result for result in _about(wheel, wheel.evidence) if result.status == "failed"]
    return found


def gaps(record: WheelRecord, level: Level, pythons: Collection[str]) -> list[Evidence]:
    """Where a level is still to run. A pass on one of these Pythons says nothing of the others."""
    results = [result for result in _about(record, record.evidence) if result.level == level]
    # `smoke` tests with the one torch that it finds, and does not say which.
    with_any_torch = {
        (each.python, each.part) for each in results if each.status != "not-run" and not each.torch
    }
    found = []
    for result in results:
        is_covered = (result.python, result.part) in with_any_torch
        if result.status == "not-run" and result.python in pythons and not is_covered:
            found.append(result)
    return found


def is_bound(result: Evidence, record: WheelRecord) -> bool:
    """Whether a result is about this record's bytes. One that names no bytes is about its holder."""
    return result.sha256 in (record.sha256, "")


def status(record: WheelRecord, level: Level) -> Status:
    """How a level went for these very bytes. A failure anywhere outweighs a pass elsewhere."""
    worst: Status = "not-run"
    for result in record.evidence:
        counts = result.level == level and is_bound(result, record)
        if counts and _SEVERITY[result.status] > _SEVERITY[worst]:
            worst = result.status
    return worst


def failed_levels(record: WheelRecord) -> list[Level]:
    """The levels that a wheel failed somewhere."""
    return [level for level in LEVELS if status(record, level) == "failed"]


def failures(record: WheelRecord, gpu_arch: str) -> list[Evidence]:
    """The failures that speak against the wheel on this GPU arch: those on it, and those on no GPU."""
    found = []
    for result in record.evidence:
        failed = result.status == "failed" and is_bound(result, record)
        if failed and _processor(result.gpu_arch) in ("", _processor(gpu_arch)):
            found.append(result)
    return found


def _processor(gpu_arch: str) -> str:
    """``gfx90a`` for ``gfx90a:xnack-``."""
    return gpu_arch.partition(":")[0]


def _about(record: WheelRecord, results: Iterable[Evidence]) -> list[Evidence]:
    """The results that are about the record's bytes, each naming them."""
    return [replace(result, sha256=record.sha256) for result in results if is_bound(result, record)]


def _mildest_first(results: Iterable[Evidence]) -> list[Evidence]:
    # The encoded result settles ties, so that the order of the input never shows.
    return sorted(results, key=lambda each: (_SEVERITY[each.status], each.when, msgspec.json.encode(each)))


def _keep_last_of_each_test(record: WheelRecord, results: list[Evidence]) -> WheelRecord:
    """A level that ran somewhere with a Python no longer says that it did not run with it.

    Only a run in the same image does that for an image.
    """
    ran = set()
    for result in results:
        if result.status != "not-run":
            for image in ("", result.image):
                ran.add((result.level, result.python, result.torch, result.part, image))
                ran.add((result.level, result.python, "", "", image))
                ran.add((result.level, "", "", "", image))
        elif result.level == "run" and result.python:
            ran.add(("run", "", "", "", ""))  # It was tried, and its reason says more than that it is due.

    by_test = {}
    for result in results:
        setting = (result.level, result.python, result.torch, result.part, result.image)
        is_outdated = result.status == "not-run" and setting in ran
        if not is_outdated:
            by_test[_test_of(result)] = result
    record = replace(record, evidence=tuple(by_test[test] for test in sorted(by_test)))
    return _with_tested_verdicts(record) if record.kernels == "runtime" else record


def _with_tested_verdicts(record: WheelRecord) -> WheelRecord:
    """A wheel that compiles its kernels at run time is known to run only where ``gpu`` has passed."""
    passed_on = set()
    for result in record.evidence:
        if (result.level, result.status) == ("gpu", "passed"):
            passed_on.add(_processor(result.gpu_arch))
    runs_on = {
        arch: replace(support, verdict="jit" if arch in passed_on else "unknown")
        for arch, support in record.runs_on.items()
    }
    return replace(record, runs_on=runs_on)


def _test_of(result: Evidence) -> _Test:
    test = _Test(
        level_number=LEVELS.index(result.level),
        python=result.python,
        torch=result.torch,
        part=result.part,
        gpu_arch=result.gpu_arch,
        gpu=result.gpu,
        driver=result.driver,
        where=result.where,
        command=result.command,
    )
    if result.status == "not-run":
        # One reason is enough, however many machines could not run a level in an image, or without one.
        return test._replace(where=result.image, command="")
    return test
