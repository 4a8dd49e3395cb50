"""The warnings and the bundled libraries of a release's wheels, as text and as Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from wheelmatrix.release import diff_report
from wheelmatrix.release.model import ContentWarning, Manifest
from wheelmatrix.util import text
from wheelmatrix.wheel.sbom import Component

HOW_TO_IGNORE = "`ignore: [NAME]` in the matrix silences a warning"


def as_text(warning: ContentWarning, where: str = "") -> str:
    """``where`` names the cells or files that have it."""
    lines = f"{warning.name}: {text.one_line(warning.message)}\n  fix: {text.one_line(warning.fix)}"
    return f"{lines}\n  in: {where}" if where else lines


def bundles(component: Component) -> str:
    return text.one_line(f"bundles {component.title}: {component.licence or 'licence unknown'}")


def grouped(warnings_by_subject: Mapping[str, Sequence[ContentWarning]]) -> dict[ContentWarning, str]:
    """Each warning once, with the cells or files that have it.

    Where messages differ only in sizes and versions, the first stands for all.
    """
    first: dict[tuple[str, str], ContentWarning] = {}
    subjects = defaultdict(list)
    for subject, warnings in warnings_by_subject.items():
        for warning in warnings:
            key = warning.name, re.sub(r"[\d.,]+(?: \wiB)?", "", warning.message)
            subjects[first.setdefault(key, warning)].append(subject)
    return {warning: text.first_few(each) for warning, each in subjects.items()}


def of_release(manifest: Manifest) -> dict[ContentWarning, str]:
    return grouped({wheel.cell or wheel.file: wheel.warnings for wheel in manifest.wheels})


def markdown(manifest: Manifest) -> str:
    """Empty if no wheel has a warning or bundles anything."""
    plain = diff_report.plain
    warnings = []
    for warning, cells in of_release(manifest).items():
        fix = plain(warning.fix.replace("`", ""))  # It may name a file, so it is no Markdown either.
        warnings.append(f"- **{warning.name}** {plain(warning.message)} in {plain(cells)}. Fix: {fix}")
    components = sorted({component for wheel in manifest.wheels for component in wheel.bundled})
    bundled = dict.fromkeys(
        f"- {plain(each.title)}: {plain(each.licence or 'unknown')}" for each in components
    )
    return _section("Warnings", warnings) + _section("Bundled libraries", bundled)


def _section(title: str, lines: Iterable[str]) -> str:
    body = "".join(f"{line}\n" for line in lines)
    return f"\n### {title}\n\n{body}" if body else ""
