"""A comparison of two releases, as lines for a terminal and as Markdown for a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from wheelmatrix.release.contents import FileChange, WheelChange
from wheelmatrix.release.diff import Change, Diff
from wheelmatrix.util import text

NOTHING = "nothing lost, nothing gained"
_MOST_FILES = 10
_MOST_WHEELS_NAMED = 3
# GitHub drops a summary of over 1 MiB, and a comment of over 64 KiB.
_MOST_ROWS = 100


def lines(changes: Diff) -> list[str]:
    """A line for each change, the losses first."""
    found = [f"{title:9}{change}" for title, change in _support(changes)]
    for wheel in changes.wheels:
        if wheel.has_new_size:
            found.append(f"{'size':9}{wheel.file}: {_growth(wheel.old_size, wheel.size)}")
    found += [f"{title:9}{name}{rest}" for title, name, rest in _contents(changes.wheels)]
    return [text.one_line(line) for line in found] or [NOTHING]


def markdown(changes: Diff) -> str:
    parts = ["### Compared with the last release"]
    if not changes.has_earlier:
        parts.append(
            "**Nothing was compared:** the index has no earlier release. Is its URL that of its root?"
        )
        return "\n\n".join(parts)
    if changes.is_partial:
        parts.append("This build has only some of the cells, and is compared with the same ones.")
    support = [f"- **{title}** {plain(str(change))}" for title, change in _support(changes)]
    parts.append("\n".join(support) or "No GPU, driver, Python or platform is lost or gained.")

    by_growth = sorted(changes.wheels, key=lambda wheel: -abs(wheel.size - wheel.old_size))
    rows = []
    for wheel in by_growth[:_MOST_ROWS]:
        growth = _growth(wheel.old_size, wheel.size)
        rows.append(f"| {plain(wheel.file)} | {f'**{growth}**' if wheel.has_new_size else growth} |")
    if rows:
        parts.append("\n".join(["| Wheel | Size |", "|---|---|", *rows]))
    contents = [f"- **{title}** {plain(name + rest)}" for title, name, rest in _contents(changes.wheels)]
    if contents:
        parts.append("\n".join(contents[:_MOST_ROWS]))
    if max(len(by_growth), len(contents)) > _MOST_ROWS:
        parts.append("`wheelmatrix diff --json` lists the rest.")
    return "\n\n".join(parts)


def _support(changes: Diff) -> Iterator[tuple[str, Change]]:
    for title in ("lost", "accepted", "changed", "gained"):
        for change in getattr(changes, title):
            yield title, change


def _contents(wheels: Sequence[WheelChange]) -> Iterator[tuple[str, str, str]]:
    """Each change of files and dependencies once, however many wheels have it: its kind, subject and rest."""
    wheels_by_change: dict[tuple[str, str], list[str]] = defaultdict(list)
    details: dict[tuple[str, str], str] = {}
    for wheel in wheels:
        changes = [("requires", f"+ {line}", "") for line in wheel.requires_added]
        changes += [("requires", f"- {line}", "") for line in wheel.requires_removed]
        changes += _files(wheel.files or ())
        for title, name, detail in changes:
            wheels_by_change[title, name].append(wheel.file)
            details.setdefault((title, name), detail)

    for (title, name), files in wheels_by_change.items():
        where = ""
        if len(files) < len(wheels):
            where = (
                f" (in {', '.join(files) if len(files) <= _MOST_WHEELS_NAMED else f'{len(files)} wheels'})"
            )
        yield title, name, details[title, name] + where


def _files(changes: Sequence[FileChange]) -> Iterable[tuple[str, str, str]]:
    for change in changes[:_MOST_FILES]:
        if change.old_size is None:
            yield "file", f"+ {change.path}", f": {text.size(change.size or 0)}"
        elif change.size is None:
            yield "file", f"- {change.path}", ""
        else:
            yield "file", f"~ {change.path}", f": {_growth(change.old_size, change.size)}"
    rest = changes[_MOST_FILES:]
    if rest:
        gone = sum(change.size is None for change in rest)
        yield "file", f"and {len(rest)} more, of which {gone} are gone", ""


def _growth(old_size: int, size: int) -> str:
    sizes = f"{text.size(old_size)} -> {text.size(size)}"
    if not old_size:
        return sizes
    ratio = size / old_size
    return f"{sizes} ({ratio:.1f} times as large)" if ratio >= 2 else f"{sizes} ({ratio - 1:+z.0%})"


def plain(words: str) -> str:
    """Text that Markdown shows as it is. A pull request chooses the names of its files."""
    # In a code span nothing is a link or a mention. A table still ends its cell at a bar.
    return "`" + re.sub(r"[`|]", "?", text.one_line(words)) + "`"
