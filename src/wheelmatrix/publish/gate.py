"""The gate: every reason why a wheelhouse must not go out, found before anything is written."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from msgspec.structs import replace

from wheelmatrix.compat.needs import is_for_gpu
from wheelmatrix.publish.index import catalog
from wheelmatrix.release import evidence, merge, records
from wheelmatrix.release.checks import unmet_supports
from wheelmatrix.release.model import Level, Manifest, Provenance, ReleaseFile, Status, WheelRecord
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.util.versions import Platform

NEW_VERSION = "a published file never changes: give the release a new version"
_GPU_LEVELS = ("load", "gpu")
_MOST_FAULTS_LISTED = 20
_SHOWN_DIGEST = 12


class _Check(NamedTuple):
    faults: list[str]
    fix: str


def check(
    manifest: Manifest,
    folder: Path,
    require: Collection[Level] = (),
    *,
    allow_partial: bool = False,
    allow_untested: bool = False,
    others: Sequence[WheelRecord] = (),
) -> list[str]:
    """Refuse a wheelhouse that is not fit to go out; else return what its publisher should know.

    ``others`` are wheels of the release that do not go out now: the index has them, or ``--only`` left them.
    """
    records = manifest.files
    for record in records:
        if not re.fullmatch(catalog.SEGMENT, unquote(record.file)):
            raise InputError(f"the manifest names {record.file!r}, which is no wheel's file name")

    empty = [] if manifest.wheels else ["the manifest lists no wheel"]
    unbuilt = list(_unbuilt_cells(manifest))
    losses = [f"lost since the baseline: {loss}" for loss in manifest.lost]
    untested = list(_untested(manifest, except_for=require))
    by_file = {wheel.file: wheel for wheel in (*others, *manifest.wheels)}
    whole = replace(manifest, wheels=tuple(by_file.values()))
    unmet = unmet_supports(whole)
    # Of a wheel that was adopted, or that lies in another index, nothing says where it runs.
    is_all_known = {each.file for each in manifest.published} <= by_file.keys()
    checks = [
        _Check(empty, "run `wheelmatrix build`"),
        _Check([] if allow_partial else unbuilt, "build or merge the missing cells, or pass --allow-partial"),
        _Check(
            unmet if is_all_known else [], "add the archs to the matrix, or take the GPU out of `supports`"
        ),
        _Check(losses, "restore what was lost, or build again with --accept-loss"),
        _Check(list(_mixed_sources(manifest)), "build every wheel of a release from the same source"),
        _Check(list(_stale_additions(manifest)), "`wheelmatrix add` the wheel that is of the present source"),
        _Check(list(_damaged_files(records, folder)), "build again, or fetch the wheels again"),
        _Check(
            list(_failed_tests(manifest)),
            "correct the wheel or, if the test was at fault, run `wheelmatrix smoke --forget LEVEL`",
        ),
        _Check(
            [] if allow_untested else untested,
            "run `wheelmatrix build` again, or `smoke` on a machine that can; or pass --allow-untested",
        ),
        _Check(
            list(_missing_tests(manifest, require)),
            "run `wheelmatrix smoke` on a machine that can, and merge its evidence",
        ),
    ]
    faults = [fault for each in checks for fault in each.faults]
    fixes = [each.fix for each in checks if each.faults]
    refuse(faults, "; ".join(fixes))

    listed = {locate(folder, wheel.file) for wheel in whole.wheels}
    unlisted = sorted(set(folder.glob("*.whl")) - listed)
    left_behind = [f"{path.name} is not in the manifest, and stays behind" for path in unlisted]
    exempt = [
        f"{wheel.file} is for another system, so it goes out without an import test"
        for wheel in manifest.wheels
        if _is_for_another_system(wheel) and evidence.status(wheel, "import") == "not-run"
    ]
    unchecked = [f"{sentence}, unless a published wheel does" for sentence in unmet]
    return [*unbuilt, *unchecked, *untested, *exempt, *left_behind]


def refuse(faults: Sequence[str], fix: str) -> None:
    """Stop the publication, if there are faults."""
    if faults:
        raise refusal(faults, fix)


def refusal(faults: Sequence[str], fix: str) -> FailedError:
    """The error that lists why a release was not published."""
    lines = list(faults[:_MOST_FAULTS_LISTED])
    if len(faults) > len(lines):
        lines.append(f"and {len(faults) - len(lines)} more")
    listing = "".join(f"\n  - {line}" for line in lines)
    return FailedError(f"the release was not published ({text.plural(len(faults), 'fault')}):{listing}", fix)


def locate(folder: Path, file: str) -> Path:
    """A file of the wheelhouse, also where a download turned its ``+`` into ``%2B``."""
    plain = folder / file
    encoded = folder / quote(file)
    return encoded if encoded.exists() and not plain.exists() else plain


def variant_conflicts(wheels: Iterable[WheelRecord]) -> list[str]:
    """Why pip could pick the wrong one of these wheels of a release, if one index listed them all.

    pip tells wheels apart by Python and platform alone. So they must all be of one variant, and two
    for the same Python and platform, as with two glibc tags, must hold the same archs.
    """
    faults = []
    first_wheel = None
    first_for_target: dict[tuple[str, str], WheelRecord] = {}
    for wheel in wheels:
        first_wheel = first_wheel or wheel
        conflicting = []
        if _identity(first_wheel) != _identity(wheel):
            conflicting.append(first_wheel)
        for target in sorted(targets(wheel)):
            other = first_for_target.setdefault(target, wheel)
            if other.archs != wheel.archs:
                conflicting.append(other)
        if conflicting:
            faults.append(f"{conflicting[0].file} and {wheel.file} are two variants of one release")
    return faults


def targets(wheel: WheelRecord) -> set[tuple[str, str]]:
    """Each Python and platform that the wheel was made for, as in ``("cp312-cp312", "x86_64")``."""
    name = records.name_of(wheel.file)
    return {(f"{tag.interpreter}-{tag.abi}", name.platform) for tag in name.tags}


def _identity(wheel: WheelRecord) -> tuple[str, str, str]:
    return wheel.name, wheel.version, wheel.label


def _unbuilt_cells(manifest: Manifest) -> Iterator[str]:
    for failure in manifest.failed:
        yield f"{failure.cell} failed: {failure.cause or failure.kind}"
    for skipped in manifest.skipped:
        yield _with_reason(f"{skipped.cell} was skipped", skipped.reason)
    for pending in manifest.pending:
        yield _with_reason(f"{pending.cell} is pending", pending.reason)
    accounted_for = merge.built_cells(manifest.wheels) | merge.unbuilt_cells(manifest)
    accounted_for |= {each.cell for each in manifest.published}
    for cell in manifest.cells:
        if cell.id not in accounted_for:
            yield f"{cell.id} has no wheel"


def _mixed_sources(manifest: Manifest) -> Iterator[str]:
    """A fault for each package whose wheels were not all built from one source snapshot."""
    examples: dict[tuple[str, str, str], tuple[str, Provenance]] = {}
    for wheel in manifest.wheels:
        if (made := wheel.provenance) and made.source:
            examples.setdefault((made.package, made.source, made.checkout), (wheel.file, made))
    for (file, made), (other_file, other) in itertools.combinations(examples.values(), 2):
        if made.package == other.package and not made.has_source_of(other):
            digests = [(each.checkout or each.source)[:_SHOWN_DIGEST] for each in (made, other)]
            yield f"the source differs between {file} ({digests[0]}) and {other_file} ({digests[1]})"


def _stale_additions(manifest: Manifest) -> Iterator[str]:
    """A wheel that was built elsewhere is taken to be of the source that the release had when it joined."""
    present = set(manifest.sources.values())
    for wheel in manifest.wheels:
        if wheel.provenance:
            present.update((wheel.provenance.source, *wheel.provenance.former_sources))
    for wheel in manifest.wheels:
        if wheel.added_to and wheel.added_to not in present:
            yield f"{wheel.file} was added before the source changed"


def _damaged_files(records: Iterable[ReleaseFile], folder: Path) -> Iterator[str]:
    for record in records:
        path = locate(folder, record.file)
        if not path.is_file():
            yield f"{record.file} is in the manifest, but not in {folder}"
        elif store.file_digest(path) != record.sha256:
            yield f"{record.file} has changed: its sha256 hash differs from the manifest's"


def _failed_tests(manifest: Manifest) -> Iterator[str]:
    for wheel in manifest.wheels:
        for level in evidence.failed_levels(wheel):
            yield _with_reason(f"{wheel.file} failed the level {level}", _reason(wheel, level, "failed"))


def _untested(manifest: Manifest, except_for: Collection[Level]) -> Iterator[str]:
    """The tests that need no GPU and no emulator, and that a wheel has not passed on each of its Pythons."""
    python_of_cell = {cell.id: cell.python for cell in manifest.cells}
    for wheel in manifest.wheels:
        levels: list[Level] = ["static"]
        if not _is_for_another_system(wheel):
            levels.append("import")
            if any(result.level == "run" for result in wheel.evidence):
                levels.append("run")
        pythons = {python_of_cell[cell] for cell in merge.cells_of(wheel) if cell in python_of_cell}

        for level in levels:
            fault = f"{wheel.file} has not passed the level {level}"
            if evidence.status(wheel, level) != "not-run":
                for gap in evidence.gaps(wheel, level, pythons)[:1]:
                    yield _with_reason(f"{fault} on Python {gap.python}", gap.reason.partition("\n")[0])
            elif level not in except_for:
                yield _with_reason(fault, _reason(wheel, level, "not-run"))


def _is_for_another_system(wheel: WheelRecord) -> bool:
    """Whether it is for none of the systems that wheelmatrix can import a wheel on."""
    name = records.name_of(wheel.file)
    return name.is_for_musl or name.platform not in ("any", *Platform)


def _missing_tests(manifest: Manifest, required: Collection[Level]) -> Iterator[str]:
    gpu_wheels = [wheel for wheel in manifest.wheels if is_for_gpu(wheel)]
    for level in dict.fromkeys(required):
        # CPU wheels are excused from the GPU levels, unless that would leave nothing to ask.
        only_gpu_wheels = level in _GPU_LEVELS and bool(gpu_wheels)
        for wheel in gpu_wheels if only_gpu_wheels else manifest.wheels:
            if evidence.status(wheel, level) == "not-run":
                fault = f"{wheel.file} has not passed the level {level}"
                yield _with_reason(fault, _reason(wheel, level, "not-run"))


def _reason(wheel: WheelRecord, level: Level, status: Status) -> str:
    """The first line of the first reason that the evidence gives for this status."""
    for result in wheel.evidence:
        reason = result.reason.strip()
        if reason and (result.level, result.status) == (level, status):
            return reason.splitlines()[0]
    return ""


def _with_reason(fault: str, reason: str) -> str:
    return f"{fault}: {reason}" if reason else fault
