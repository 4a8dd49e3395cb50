"""A release's support table in Markdown, and its place in a project's documentation."""

import re
from collections.abc import Iterable, Sequence

from wheelmatrix.errors import InputError
from wheelmatrix.gpu import compat, devices, drivers
from wheelmatrix.manifest import records, tags
from wheelmatrix.manifest.model import Manifest, WheelRecord

BEGIN, END = "<!-- wheelmatrix table -->", "<!-- /wheelmatrix table -->"
_REMARKS = {"native": "", "jit": "by JIT", "partial": "some kernels only", "unknown": "unverified"}


def render(manifest: Manifest) -> str:
    """Two tables: the builds for each GPU, and what each build needs. Neither changes with the version."""
    builds: dict[str, list[WheelRecord]] = {}
    for wheel in sorted(
        manifest.wheels, key=lambda wheel: (_title(wheel), tags.name_of(wheel.file).platform)
    ):
        builds.setdefault(_title(wheel), []).append(wheel)
    gpus = []
    for arch in compat.gpu_archs():
        entries = [entry for title, wheels in builds.items() if (entry := _entry(title, wheels, arch))]
        if entries and devices.examples(arch):
            gpus.append((devices.short(arch), ", ".join(devices.examples(arch)), ", ".join(entries)))
    needs = (row for title, wheels in builds.items() for row in _needs(title, wheels))
    tables = [_table(("GPU arch", "For example", "Builds"), gpus)] if gpus else []
    return "\n".join([*tables, _table(("Build", "Platform", "glibc", "Python"), needs)])


def insert(document: str, table: str, origin: str) -> str:
    """The document with the table between its marks, in the document's own line endings."""
    before, _, rest = document.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found or document.count(BEGIN) > 1:
        raise InputError(
            f"{origin} does not mark one place for the table",
            f"put the lines {BEGIN} and {END} where it belongs",
        )
    newline = "\r\n" if "\r\n" in document else "\n"
    return before + f"{BEGIN}\n\n{table}\n{END}".replace("\n", newline) + after


def _title(wheel: WheelRecord) -> str:
    title = wheel.label or wheel.version.partition("+")[2] or wheel.name or wheel.file.partition("-")[0]
    return "`" + re.sub(r"[^\w.+-]", "_", title) + "`"


def _entry(title: str, wheels: Sequence[WheelRecord], arch: str) -> str:
    """A build on one GPU. It promises only what holds for all its wheels."""
    supports = [records.support(wheel, arch) for wheel in wheels]
    verdict = max((support.verdict for support in supports), key=compat.VERDICTS.index)
    if verdict == "no" or any(records.failures(wheel, arch) for wheel in wheels):
        return ""
    driver = drivers.numbers(drivers.newest(support.driver for support in supports))
    remarks = "; ".join(filter(None, [_REMARKS[verdict], f"driver {driver[0]}+" if driver else ""]))
    return f"{title} ({remarks})" if remarks else title


def _needs(title: str, wheels: Sequence[WheelRecord]) -> Iterable[tuple[str, ...]]:
    places: dict[tuple[str, str], list[WheelRecord]] = {}
    for wheel in wheels:
        name = tags.name_of(wheel.file)
        places.setdefault((name.platform, name.glibc), []).append(wheel)
    for (platform, glibc), there in places.items():
        pythons = [python for python in tags.pythons(there) if any(tags.fits(w, python) for w in there)]
        yield title, re.sub(r"\W", "_", platform), f"{glibc}+" if glibc else "", ", ".join(pythons)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
