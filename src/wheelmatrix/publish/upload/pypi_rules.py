"""What PyPI refuses, found before the first upload: half a release cannot be taken back."""

import configparser
import re
import zipfile
from collections.abc import Iterator
from email.utils import parseaddr
from pathlib import Path
from typing import NamedTuple

from packaging.metadata import Metadata, parse_email
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix.release.model import WheelRecord
from wheelmatrix.util import text
from wheelmatrix.wheel import metadata, names
from wheelmatrix.wheel.archive import opened
from wheelmatrix.wheel.metadata import Headers

SIZE_LIMIT_MIB = 100
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
# PyPI takes a larger file that inflates by more than this ratio for a zip bomb.
_HIGHEST_COMPRESSION_RATIO = 50
_RATIO_COUNTS_ABOVE = 64 << 20
_PORTABLE_TAG = re.compile(
    r"""any | win32 | win_(amd64|arm64|ia64) | linux_armv[67]l | (ios|android|pyemscripten)_\d+_\w+
    | (manylinux(1|2010|2014) | (many|musl)linux_\d+_\d+)
      _(x86_64|i686|aarch64|armv7l|ppc64(le)?|s390x|riscv64)
    | macosx_(10_\d+|\d\d_0)_\w+""",
    re.VERBOSE,
)
_EMAIL_ADDRESS = re.compile(
    r"""[^\s@.",\[\]]+ (\.[^\s@.",\[\]]+)*
    @ ([^\W_]([\w-]*[^\W_])?\.)+
    (?!(arpa|invalid|local|localhost|onion|test)$) [\w-]*[^\W\d_]  # These names are reserved.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WEB_ADDRESS = re.compile(r"https?:.*", re.IGNORECASE)
_COMMAND_NAME = re.compile(r"[\w.-]+")


class Limits(NamedTuple):
    """What a repository takes."""

    size_mib: int = SIZE_LIMIT_MIB
    public: bool = True
    """Whether it is PyPI, which has some rules that other indexes do not share."""

    @property
    def size(self) -> int:
        return self.size_mib << 20


def faults(wheel: WheelRecord, path: Path, limits: Limits) -> list[str]:
    """Why this wheel would be refused."""
    headers = metadata.read_metadata(path)
    found = [*_name_faults(wheel), *metadata_faults(headers, limits.public), *_archive_faults(path, headers)]
    if limits.public:
        found += _entry_point_faults(path)
    stated_name = headers.first("Name")
    stated_version = headers.first("Version")
    if canonicalize_name(stated_name) != wheel.name or not _is_version(stated_version, wheel.version):
        found.append(f"its METADATA says {stated_name} {stated_version}")
    found += _size_faults(path, limits, "use more arch sets, or `naming: variant` with --selector URL")
    return [f"{wheel.file}: {fault}" for fault in found]


def sdist_faults(path: Path, version: str, limits: Limits) -> list[str]:
    """Why an sdist would be refused, apart from the metadata that it shares with its wheels."""
    found = _size_faults(path, limits, "leave files out of it")
    if Version(version).local:
        found.append(f"PyPI takes no local version such as {version}")
    return [f"{path.name}: {fault}" for fault in found]


def _is_version(stated: str, expected: str) -> bool:
    try:
        return Version(stated) == Version(expected)
    except ValueError:
        return False


def _size_faults(path: Path, limits: Limits, remedy: str) -> list[str]:
    size = path.stat().st_size
    if size <= limits.size:
        return []
    return [
        f"it is {text.size(size)}, over the size limit of {limits.size_mib} MiB "
        f"({remedy}, or --size-limit if the index allows you more)"
    ]


def _name_faults(wheel: WheelRecord) -> Iterator[str]:
    name = names.parse(wheel.file)
    if name.variant:
        yield "PyPI takes no wheel variants (publish them to a static index, and upload with --selector URL)"
    if Version(wheel.version).local:
        yield f"PyPI takes no local version such as {wheel.version} (build with `naming: suffix` or `none`)"
    for platform in sorted({tag.platform for tag in name.tags}):
        if not _PORTABLE_TAG.fullmatch(platform):
            is_for_macos = platform.startswith("macosx")
            wanted = "a minor version of 0 from macOS 11 on" if is_for_macos else "a manylinux wheel"
            yield f"PyPI takes no platform tag {platform} (it needs {wanted})"
    normalised_start = wheel.name.replace("-", "_") + "-"
    if not wheel.file.startswith(normalised_start):
        yield f"the file name must start with the normalised name, {normalised_start}"


def metadata_faults(headers: Headers, public: bool) -> Iterator[str]:
    """Why this METADATA or PKG-INFO would be refused, as twine sends it."""
    sent = Headers(bytes(headers))
    if not _has_license_files(headers):
        sent.remove("License-File")
    try:
        core = Metadata.from_email(bytes(sent))
    except ExceptionGroup as group:
        for error in group.exceptions:
            yield f"its METADATA is invalid: {error}"
        return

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
    if not _description_renders(bytes(sent)):
        yield "its description does not render as reStructuredText (`twine check` shows where)"
    if public:
        yield from _refused_by_pypi_alone(core)


def _refused_by_pypi_alone(core: Metadata) -> Iterator[str]:
    from trove_classifiers import classifiers

    for classifier in core.classifiers or ():
        if classifier not in classifiers:
            yield f"PyPI has no classifier {classifier!r}"

    for field in (core.author_email, core.maintainer_email):
        _, address = parseaddr(field or "")
        if _is_given(address) and not _EMAIL_ADDRESS.fullmatch(address):
            yield f"{address!r} in its METADATA is not an e-mail address"

    project_urls = core.project_urls or {}
    if "" in project_urls:
        yield "a Project-URL has no label"
    pages = [url for url in (core.home_page, core.download_url) if url and _is_given(url)]
    for url in (*pages, *project_urls.values()):
        if not _WEB_ADDRESS.fullmatch(url):
            yield f"{url!r} in its METADATA is not an http or https URL"


def _is_given(value: str) -> bool:
    """distutils wrote UNKNOWN for a missing field, and PyPI drops that."""
    return value not in ("", "UNKNOWN")


def _entry_point_faults(path: Path) -> Iterator[str]:
    with opened(path) as archive:
        content = metadata.read_small_member(archive, f"{metadata.dist_info(archive)}/entry_points.txt")
    groups = configparser.ConfigParser(delimiters=("=",))
    groups.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        groups.read_string(content.decode(), "entry_points.txt")
    except (configparser.Error, UnicodeError) as error:
        yield f"its entry points cannot be read: {error}"
        return
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name in groups[group]:
            if not _COMMAND_NAME.fullmatch(name):
                yield f"PyPI takes no command called {name!r} (use letters, digits, and . - _)"


def _has_license_files(headers: Headers) -> bool:
    """Whether License-File counts. setuptools wrote it before version 2.4 had it, and twine drops those."""
    try:
        return Version(headers.first("Metadata-Version")) >= Version("2.4")
    except ValueError:
        return False


def _description_renders(data: bytes) -> bool:
    """Only reStructuredText, which is the default, can fail to render."""
    fields, _ = parse_email(data)
    description = fields.get("description", "").strip()
    content_type = fields.get("description_content_type", "text/x-rst")
    if not description or not content_type.lower().startswith("text/x-rst"):
        return True
    # Importing docutils is slow.
    from readme_renderer import rst

    return rst.render(description) is not None


def _archive_faults(path: Path, headers: Headers) -> Iterator[str]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        yield "PyPI takes only stored and deflated zip members"

    inflated = sum(member.file_size for member in members)
    ratio = inflated / path.stat().st_size
    if inflated > _RATIO_COUNTS_ABOVE and ratio > _HIGHEST_COMPRESSION_RATIO:
        yield (
            f"it inflates {ratio:.0f} times, to {text.size(inflated)}, and PyPI allows a compression ratio "
            f"of {_HIGHEST_COMPRESSION_RATIO} (if slicing left the zeros, build with `slice: never`)"
        )

    if _has_license_files(headers):
        licenses = {member.filename.partition(".dist-info/licenses/")[2] for member in members}
        for name in headers.all("License-File"):
            if name not in licenses:
                yield f"its License-File {name} is not in it"
