"""The end of a build: its wheels, and each failure's cause and fix."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelmatrix import text
from wheelmatrix.builder import failures
from wheelmatrix.cli import github, output
from wheelmatrix.manifest import records
from wheelmatrix.manifest.model import LEVELS, Failure, Manifest, WheelRecord
from wheelmatrix.matrix.cells import Plan

_TEMPORARY = re.compile(r"\S*(?:tmp|cpython-|python3)\S*")
"""The paths in a message that differ from job to job."""


def wheels(manifest: Manifest) -> None:
    if manifest.wheels:
        rows = ((r.file, text.size(r.size), " ".join(r.archs) or "-", _evidence(r)) for r in manifest.wheels)
        output.table(("wheel", "size", "archs", "passed"), rows)


def remarks(manifest: Manifest) -> None:
    """What the shim repaired, which imports did not run, and which cells were skipped."""
    subjects = defaultdict(list)
    for record in manifest.wheels:
        for note in record.notes:
            subjects["the shim " + note].append(record.label)
        for item in record.evidence:
            if item.level == "import" and item.status == "not-run":
                subjects[f"import was not run: {item.reason}"].append(record.cell)
    for absence in manifest.skipped:
        subjects[f"skipped: {absence.reason}"].append(absence.cell)
    headings = defaultdict(list)
    for remark, names in subjects.items():
        headings[", ".join(dict.fromkeys(names))].append(remark)
    for heading, lines in headings.items():
        output.note("\n  ".join((heading, *lines)))


def failed(
    plan: Plan, manifest: Manifest, folder: Path, contexts: Mapping[str, Sequence[str]], rerun: Sequence[str]
) -> None:
    """Each cause once, however many cells it failed."""
    groups: dict[object, list[Failure]] = defaultdict(list)
    for failure in manifest.failed:
        groups[failure.kind, _TEMPORARY.sub("", failure.cause), failure.archs].append(failure)
    for first, *others in groups.values():
        cells = ", ".join(failure.cell for failure in (first, *others))
        lines = [
            *(f"  | {line}".rstrip() for line in contexts.get(first.cell, ())),
            f"  cause ({first.kind}): {first.cause}",
            *([f"  guilty: {' '.join(first.archs)}"] if first.archs else []),
            *([f"  fix: {first.fix}"] if first.fix else []),
            f"  log: {folder / first.log}",
            f"  rerun: {shlex.join([*rerun, '--only', first.cell])}",
        ]
        output.note("\n".join([f"\nfailed: {cells}", *lines]))
        github.annotate(f"{first.kind}: {cells}", f"{first.cause}\n{first.fix}".strip())
    passed = {cell for record in manifest.wheels for cell in record.cells}
    if shared := failures.shared_by(plan.cells, {failure.cell for failure in manifest.failed}, passed):
        output.note(f"\n{shared}")


def total(manifest: Manifest, folder: Path) -> None:
    absent = {"failed": manifest.failed, "skipped": manifest.skipped, "pending": manifest.pending}
    counts = "".join(f", {len(cells)} {word}" for word, cells in absent.items() if cells)
    output.note(f"{text.plural(len(manifest.wheels), 'wheel')} in {folder}{counts}")


def _evidence(record: WheelRecord) -> str:
    statuses = {level: records.status(record, level) for level in LEVELS}
    shown = (
        level if status == "passed" else f"{level}:FAILED"
        for level, status in statuses.items()
        if status != "not-run"
    )
    return " ".join(shown)
