"""Preparing a project's sdist for a release: the same bytes on every machine, and the release's version."""

import email.parser
import gzip
import io
import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheelmatrix.util.errors import FailedError

_EARLIEST_ZIP_TIME = 315532800  # A wheel that is built from the sdist takes its files' times.
_MAX_EDITED_BYTES = 1 << 20
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "meson.build")
_VERSION_FILES = ("version", "version.txt")
# These read the version of an sdist from its PKG-INFO.
_READS_PKG_INFO = re.compile(rb"setuptools[-_]scm|use_scm_version|hatch-vcs|versioningit|[\"']scm[\"']")


class Metadata(NamedTuple):
    name: str
    version: str
    requires_python: str


def metadata_of(pkg_info: bytes) -> Metadata:
    """The fields of a PKG-INFO file that a release needs."""
    headers = email.parser.BytesHeaderParser().parsebytes(pkg_info)
    if not headers["Name"] or not headers["Version"]:
        raise FailedError("the sdist has no PKG-INFO with a name and a version", "remove `sdist: true`")
    return Metadata(headers["Name"], headers["Version"], headers.get("Requires-Python", ""))


def read_metadata(sdist: Path) -> Metadata:
    with tarfile.open(sdist) as tar:
        for member in tar:
            if PurePosixPath(member.name).parts[1:] == ("PKG-INFO",):
                return metadata_of(_content(tar, member))
    return metadata_of(b"")


def rewrite(sdist: Path, version: str, folder: Path) -> Path:
    """Write the sdist into a folder under this version, without the times and owners of this machine."""
    old = read_metadata(sdist)
    top = f"{canonicalize_name(old.name).replace('-', '_')}-{version}"
    target = folder / f"{top}.tar.gz"
    would_build_this_version = version == old.version

    with (
        tarfile.open(sdist) as source,
        gzip.GzipFile(target, "wb", mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for member in sorted(source, key=lambda member: member.name):
            inner = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            entry = _normalized_entry(member, str(top / inner))
            if member.isdir() or member.issym():
                tar.addfile(entry)
                continue
            content = _content(source, member)
            if version != old.version and len(content) <= _MAX_EDITED_BYTES:
                edited = _with_version(inner, content, old.version, version)
                if inner.name != "PKG-INFO" and edited != content:
                    would_build_this_version = True
                if str(inner) in _BUILD_FILES and _READS_PKG_INFO.search(content):
                    would_build_this_version = True
                content = edited
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))

    if not would_build_this_version:
        # pip refuses an sdist that builds another version than its name promises.
        raise FailedError(
            f"the sdist cannot take the version {version}: no file of the project states {old.version}",
            "set the version with one of `patches`, or remove `sdist: true`",
        )
    return target


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member)
    return file.read() if file else b""


def _normalized_entry(member: tarfile.TarInfo, name: str) -> tarfile.TarInfo:
    """An entry with a fixed time and no owner. A hard link becomes a file of its own."""
    entry = tarfile.TarInfo(name)
    entry.mtime = _EARLIEST_ZIP_TIME
    entry.mode = 0o755 if member.mode & 0o100 else 0o644
    if member.isdir() or member.issym():
        entry.type = member.type
        entry.linkname = member.linkname
    return entry


def _with_version(path: PurePosixPath, content: bytes, old: str, new: str) -> bytes:
    """A file with the project's version replaced, if it is one of the usual places for that."""
    if path.name == "PKG-INFO":
        before = rb"^Version: "
    elif str(path) in _BUILD_FILES:
        before = rb"""\b(?i:_*version_*)["']?\s*[=:]\s*["']?"""
    elif path.name.lower() in _VERSION_FILES:
        before = rb"\A"
    elif path.suffix == ".py":
        before = rb"""^__version__\b[^"'\n]*["']"""
    else:
        return content
    pattern = rb"(" + before + rb")" + re.escape(old.encode()) + rb"(?![\w.+-])"
    return re.sub(pattern, lambda found: found[1] + new.encode(), content, count=1, flags=re.MULTILINE)
