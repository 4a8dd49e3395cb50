"""A release's support table in Markdown, and its place in a project's documentation."""

import difflib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wheelmatrix import machine_facts
from wheelmatrix.release import evidence, records, releases
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers, gpu_rule

BEGIN = "<!-- wheelmatrix table -->"
END = "<!-- /wheelmatrix table -->"

_REMARKS = {"jit": "by JIT", "partial": "some kernels only", "unknown": "unverified"}


def render(manifest: Manifest) -> str:
    """Two tables: the builds for each GPU, and what each build needs. Neither changes with the version."""
    in_order = sorted(
        manifest.wheels, key=lambda wheel: (_title(wheel), records.name_of(wheel.file).platform)
    )
    builds = releases.group_by(in_order, _title)

    gpu_rows = []
    for gpu_arch in gpu_rule.gpu_archs():
        examples = devices.examples(gpu_arch)
        entries = [_entry(title, wheels, gpu_arch) for title, wheels in builds.items()]
        if examples and any(entries):
            gpu_rows.append((devices.short(gpu_arch), ", ".join(examples), ", ".join(filter(None, entries))))

    need_rows: list[tuple[str, ...]] = []
    for title, wheels in builds.items():
        need_rows += _needs(title, wheels)

    tables = []
    if gpu_rows:
        tables.append(_markdown(("GPU arch", "For example", "Builds"), gpu_rows))
    tables.append(_markdown(("Build", "Platform", "glibc", "Python"), need_rows))
    return "\n".join(tables)


def insert(document: str, table: str, origin: str) -> str:
    """The document with the table between its marks, in the document's own line endings."""
    before, _, rest = document.partition(BEGIN)
    _, end_mark, after = rest.partition(END)
    if not end_mark or document.count(BEGIN) > 1:
        raise InputError(
            f"{origin} does not mark one place for the table",
            f"put the lines {BEGIN} and {END} where it belongs",
        )
    marked = f"{BEGIN}\n\n{table}\n{END}"
    if "\r\n" in document:
        marked = marked.replace("\n", "\r\n")
    return before + marked + after


def drift(path: Path, table: str) -> list[str]:
    """The lines of a diff from the table in a file to this one; none if the file is up to date."""
    old, _encoding = _read(path)
    new = insert(old, table, str(path))
    lines = difflib.unified_diff(
        old.splitlines(), new.splitlines(), str(path), "the wheels", lineterm="", n=0
    )
    return list(lines)


def update(path: Path, table: str) -> None:
    """Put the table into a file, which keeps its encoding and its permissions."""
    old, encoding = _read(path)
    new = insert(old, table, str(path))
    with store.atomic(path.resolve()) as temporary:
        temporary.write_bytes(new.encode(encoding, "surrogateescape"))
        shutil.copymode(path, temporary)


def _read(path: Path) -> tuple[str, str]:
    """A document's text and encoding. Bytes that are not UTF-8 are carried along unread."""
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding, "surrogateescape"), encoding
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid {encoding}: {error.reason}", "save it as UTF-8") from None


def _title(wheel: WheelRecord) -> str:
    """The wheel's label or, for one that something else built, whatever stands in for that."""
    local_version = wheel.version.partition("+")[2]
    variant_label = records.name_of(wheel.file).variant
    label = wheel.name if wheel.pure else wheel.label  # A pure package has no variants.
    title = label or variant_label or local_version or wheel.name or wheel.file.partition("-")[0]
    harmless = re.sub(r"[^\w.+-]", "_", title)
    return f"`{harmless}`"


def _entry(title: str, wheels: Sequence[WheelRecord], gpu_arch: str) -> str:
    """A build on one GPU; empty if it does not run there. It promises only what holds for all its wheels."""
    # A macOS wheel may share the label of a CUDA build, and takes nothing away from it.
    wheels = [wheel for wheel in wheels if wheel.libraries or wheel.archs or not wheel.added] or wheels
    supports = [records.support(wheel, gpu_arch) for wheel in wheels]
    worst = max((support.verdict for support in supports), key=gpu_rule.VERDICTS.index)
    if worst == "no" or any(evidence.failures(wheel, gpu_arch) for wheel in wheels):
        return ""

    remarks = []
    if worst in _REMARKS:
        remarks.append(_REMARKS[worst])
    if driver := drivers.newest(support.driver for support in supports):
        remarks.append(f"driver {machine_facts.numbers(driver)[0]}+")
    if rocm := drivers.newest(support.rocm or "" for support in supports):
        remarks.append(f"ROCm {rocm}+")
    return f"{title} ({'; '.join(remarks)})" if remarks else title


def _needs(title: str, wheels: Sequence[WheelRecord]) -> Iterator[tuple[str, ...]]:
    """A build's rows in the second table: one for each platform and glibc."""

    def platform_and_glibc(wheel: WheelRecord) -> tuple[str, str]:
        return records.name_of(wheel.file).platform, records.glibc(wheel)

    for (platform, glibc), alike in releases.group_by(wheels, platform_and_glibc).items():
        pythons = [
            python
            for python in records.pythons(alike)
            if any(records.fits_tags(wheel, python) for wheel in alike)
        ]
        yield title, re.sub(r"\W", "_", platform), f"{glibc}+" if glibc else "", ", ".join(pythons)


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
