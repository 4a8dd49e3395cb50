"""The end of a build: its wheels, and each failure's cause and fix."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelmatrix.advice import common_traits
from wheelmatrix.cli import github, output
from wheelmatrix.planning.model import Plan
from wheelmatrix.release import evidence
from wheelmatrix.release.model import LEVELS, Failure, Manifest, WheelRecord
from wheelmatrix.util import text

_TEMPORARY_PATH = re.compile(r"\S*(?:tmp|cpython-|python3)\S*")
"""The paths in a message that differ from job to job."""


def wheels(manifest: Manifest) -> None:
    """Print the table of wheels."""
    rows = []
    for record in manifest.wheels:
        archs = " ".join(record.archs) or "-"
        rows.append((record.file, text.size(record.size), archs, _levels_that_ran(record)))
    if rows:
        output.table(("wheel", "size", "archs", "passed"), rows)


def remarks(manifest: Manifest) -> None:
    """Print what the shim repaired, which tests did not run or have failed, and which cells were skipped."""
    subjects_by_remark = defaultdict(list)
    for record in manifest.wheels:
        for note in record.notes:
            remark = note if note.startswith("warning: ") else f"the shim {note}"
            subjects_by_remark[remark].append(record.label)
        for item in record.evidence:
            if item.level in ("static", "import", "run") and item.status == "not-run":
                name = "smoke.run" if item.level == "run" else item.level
                subjects_by_remark[f"{name} was not run: {item.reason}"].append(record.cell)
            elif item.status == "failed":
                remark = f"warning: `publish` will refuse it, as it has failed {item.level}: {item.reason}"
                subjects_by_remark[remark].append(record.cell)
    for absence in manifest.skipped:
        subjects_by_remark[f"skipped: {absence.reason}"].append(absence.cell)

    # Remarks about the same labels or cells stand under one heading.
    remarks_by_heading = defaultdict(list)
    for remark, subjects in subjects_by_remark.items():
        heading = ", ".join(dict.fromkeys(subjects))
        remarks_by_heading[heading].append(remark)
    for heading, lines in remarks_by_heading.items():
        output.note("\n  ".join((heading, *lines)))


def failed(
    plan: Plan, manifest: Manifest, folder: Path, contexts: Mapping[str, Sequence[str]], rerun: Sequence[str]
) -> None:
    """Print each cause once, however many cells it failed, and then what those cells have in common."""
    by_cause: dict[object, list[Failure]] = defaultdict(list)
    for failure in manifest.failed:
        cause = _TEMPORARY_PATH.sub("", failure.cause)
        by_cause[failure.kind, cause, failure.archs].append(failure)
    for group in by_cause.values():
        _one_cause(group, folder, contexts.get(group[0].cell, ()), rerun)

    failed_cells = {failure.cell for failure in manifest.failed}
    passed_cells = {cell for record in manifest.wheels for cell in record.cells}
    in_common = common_traits.shared_by(plan.cells, failed_cells, passed_cells)
    if in_common:
        output.note(f"\n{in_common}")


def total(manifest: Manifest, folder: Path) -> None:
    """Print the last line: ``10 wheels in wheelhouse, 2 skipped``."""
    parts = [f"{text.plural(len(manifest.wheels), 'wheel')} in {folder}"]
    absent = {"failed": manifest.failed, "skipped": manifest.skipped, "pending": manifest.pending}
    for state, cells in absent.items():
        if cells:
            parts.append(f"{len(cells)} {state}")
    output.note(", ".join(parts))


def _one_cause(group: Sequence[Failure], folder: Path, context: Sequence[str], rerun: Sequence[str]) -> None:
    example = group[0]
    cells = ", ".join(failure.cell for failure in group)
    lines = [f"\nfailed: {cells}"]
    lines += [f"  | {line}".rstrip() for line in context]
    lines.append(f"  cause ({example.kind}): {example.cause}")
    if example.archs:
        lines.append(f"  guilty: {' '.join(example.archs)}")
    if example.fix:
        lines.append(f"  fix: {example.fix}")
    lines.append(f"  log: {folder / example.log}")
    lines.append(f"  rerun: {shlex.join([*rerun, '--only', example.cell])}")
    output.note("\n".join(lines))
    github.annotate(f"{example.kind}: {cells}", f"{example.cause}\n{example.fix}".strip())


def _levels_that_ran(record: WheelRecord) -> str:
    words = []
    for level in LEVELS:
        status = evidence.status(record, level)
        if status == "passed":
            words.append(str(level))
        elif status == "failed":
            words.append(f"{level}:FAILED")
    return " ".join(words)
