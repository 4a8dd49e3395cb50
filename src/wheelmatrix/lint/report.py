"""The warnings and the bundled libraries of a release's wheels, as text and as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from wheelmatrix.release import diff_report
from wheelmatrix.release.model import ContentWarning, Manifest
from wheelmatrix.util import text
from wheelmatrix.wheel.sbom import Component

HOW_TO_IGNORE = "`ignore: [NAME]` in the matrix silences a warning"


def as_text(warning: ContentWarning) -> str:
    return f"{warning.name}: {text.one_line(warning.message)}\n  fix: {text.one_line(warning.fix)}"


def bundles(component: Component) -> str:
    return text.one_line(f"bundles {component.title}: {component.licence or 'licence unknown'}")


def grouped(warnings_by_subject: Mapping[str, Sequence[ContentWarning]]) -> dict[ContentWarning, str]:
    """Each warning once, with the cells or files that have it.

    Wheels differ in their file names and sizes, so the first one's wording stands for all of that name.
    """
    first: dict[tuple[str, int], ContentWarning] = {}
    subjects = defaultdict(list)
    for subject, warnings in warnings_by_subject.items():
        for index, warning in enumerate(warnings):
            key = warning.name, sum(earlier.name == warning.name for earlier in warnings[:index])
            subjects[first.setdefault(key, warning)].append(subject)
    return {warning: text.first_few(each) for warning, each in subjects.items()}


def of_release(manifest: Manifest) -> dict[ContentWarning, str]:
    return grouped({wheel.cell or wheel.file: wheel.warnings for wheel in manifest.wheels})


def markdown(manifest: Manifest) -> str:
    """Empty if no wheel has a warning or bundles anything."""
    plain = diff_report.plain
    warnings = [
        f"- **{warning.name}** {plain(warning.message)} in {plain(cells)}. Fix: {plain(warning.fix)}"
        for warning, cells in of_release(manifest).items()
    ]
    components = sorted({component for wheel in manifest.wheels for component in wheel.bundled})
    bundled = dict.fromkeys(
        f"- {plain(each.title)}: {plain(each.licence or 'unknown')}" for each in components
    )
    return _section("Warnings", warnings) + _section("Bundled libraries", bundled)


def _section(title: str, lines: Iterable[str]) -> str:
    body = "".join(f"{line}\n" for line in lines)
    return f"\n### {title}\n\n{body}" if body else ""
