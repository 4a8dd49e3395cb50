"""What PyPI refuses, found before the first upload: half a release cannot be taken back."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.metadata import Metadata, parse_email
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix import text
from wheelmatrix.manifest import tags
from wheelmatrix.manifest.model import WheelRecord
from wheelmatrix.publish import metadata

SIZE_LIMIT_MIB = 100
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
_PORTABLE = re.compile(r"any|manylinux(1|2010|2014)_\w+|(many|musl)linux_\d+_\d+_\w+|win\w+|macosx_\w+")


def faults(wheel: WheelRecord, path: Path, size_limit_mib: int, public: bool) -> list[str]:
    """Why this wheel would be refused. ``public`` adds the rules that other indexes do not share."""
    found = [*_of_name(wheel), *_of_content(wheel, path, public)]
    if (size := path.stat().st_size) > size_limit_mib << 20:
        found.append(
            f"it is {text.size(size)}, over the size limit of {size_limit_mib} MiB "
            "(use more arch sets, or --size-limit if the index allows you more)"
        )
    return [f"{wheel.file}: {fault}" for fault in found]


def _of_name(wheel: WheelRecord) -> Iterator[str]:
    if Version(wheel.version).local:
        yield f"PyPI takes no local version such as {wheel.version} (build with `naming: suffix` or `none`)"
    for platform in sorted({tag.platform for tag in tags.name_of(wheel.file).tags}):
        if not _PORTABLE.fullmatch(platform):
            yield f"PyPI takes no platform tag {platform} (it needs a manylinux wheel)"
    if not wheel.file.startswith(start := wheel.name.replace("-", "_") + "-"):
        yield f"the file name must start with the normalised name, {start}"


def _of_content(wheel: WheelRecord, path: Path, public: bool) -> Iterator[str]:
    data = bytes(metadata.read(path))
    try:
        core = Metadata.from_email(data)
    except ExceptionGroup as group:
        yield from (f"its METADATA is invalid: {error}" for error in group.exceptions)
        return
    if (canonicalize_name(core.name), core.version) != (wheel.name, Version(wheel.version)):
        yield f"its METADATA says {core.name} {core.version}"
    if len(core.summary or "") > _LONGEST_SUMMARY:
        yield f"its summary is longer than {_LONGEST_SUMMARY} characters"
    for requirement in core.requires_dist or ():
        if requirement.url:
            yield f"PyPI takes no dependency on a URL, as that on {requirement.name} is"
    for label in core.project_urls or ():
        if len(label) > _LONGEST_URL_LABEL:
            yield f"the Project-URL label {label!r} is longer than {_LONGEST_URL_LABEL} characters"
    if core.license and core.license_expression:
        yield "its METADATA has both License and License-Expression"
    yield from _of_archive(path, core)
    yield from _of_description(data)
    if public:
        from trove_classifiers import classifiers

        yield from (f"PyPI has no classifier {c!r}" for c in core.classifiers or () if c not in classifiers)


def _of_archive(path: Path, core: Metadata) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        yield "PyPI takes only stored and deflated zip members"
    licenses = {member.filename.partition(".dist-info/licenses/")[2] for member in members}
    yield from (
        f"its License-File {name} is not in it" for name in core.license_files or () if name not in licenses
    )


def _of_description(data: bytes) -> Iterator[str]:
    """Only reStructuredText, which is the default, can fail to render."""
    raw, _ = parse_email(data)
    description = raw.get("description", "").strip()
    if description and raw.get("description_content_type", "text/x-rst").lower().startswith("text/x-rst"):
        from readme_renderer import rst

        if rst.render(description) is None:
            yield "its description does not render as reStructuredText (`twine check` shows where)"
