"""Downloading and unpacking Debian's packages, with no root and no dpkg."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import msgspec

from wheelmatrix.util import net, store, text
from wheelmatrix.util.errors import UnavailableError, WheelmatrixError

if sys.version_info >= (3, 12):
    import tarfile
else:
    # Extraction filters came with 3.11.4, and Debian 12 has 3.11.2.
    from backports import tarfile

_MIRROR = "https://deb.debian.org/debian"
_SNAPSHOTS = "https://snapshot.debian.org/archive/debian"
_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_SIZE = 60
_ATTEMPTS_PER_MIRROR = 2


class DebianPackage(msgspec.Struct, frozen=True):
    """An exact package. It has no URL, so any mirror can serve it."""

    file: str
    """Its path in the archive: ``pool/main/r/rocprim/librocprim-dev_6.4.3-2_all.deb``."""
    sha256: str

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.file).name

    def __str__(self) -> str:
        name, version, _machine = self.file_name.split("_")
        return f"{name}={version}=debian#{self.sha256}"


class RocmRelease(msgspec.Struct, frozen=True):
    """One table of ``debian.toml``."""

    snapshot: str
    llvm: str
    packages: dict[str, DebianPackage]


@functools.cache
def rocm_releases() -> dict[str, RocmRelease]:
    """The releases of ROCm that Debian has packages of, by their version."""
    content = resources.files(__package__).joinpath("debian.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, RocmRelease])


def download(package: DebianPackage, snapshot: str, *, offline: bool) -> Path:
    """The package's file in the cache. Its hash is checked each time."""
    path = store.cache_dir() / "downloads" / "debian" / package.file_name
    with store.locked(store.cache_dir() / "locks" / f"debian-{package.file_name}.lock"):
        if path.is_file() and store.file_digest(path) == package.sha256:
            return path
        if offline:
            raise UnavailableError(
                f"{package.file_name} is not in the cache, and this run is offline",
                "run once without --offline",
            )
        failures = []
        for mirror in _mirrors(snapshot):
            try:
                _fetch(f"{mirror.rstrip('/')}/{package.file}", package.sha256, path)
            except WheelmatrixError as error:
                failures.append(error.cause)
            else:
                return path
    raise UnavailableError(
        text.hide_logins(f"cannot get Debian's {package.file_name}: {'; '.join(failures)}"),
        "check the network; WHEELMATRIX_DEBIAN_MIRROR names a mirror of Debian's archive",
    )


@contextlib.contextmanager
def contents(path: Path) -> Iterator[tarfile.TarFile]:
    """The files of a package, to be read once from start to end."""
    with path.open("rb") as file:
        _seek_to_data(file)
        with tarfile.open(fileobj=file, mode="r|xz") as archive:
            yield archive


def _mirrors(snapshot: str) -> list[str]:
    chosen = os.environ.get("WHEELMATRIX_DEBIAN_MIRROR", "").split()
    return chosen or [_MIRROR, f"{_SNAPSHOTS}/{snapshot}"]


def _fetch(url: str, sha256: str, path: Path) -> None:
    with store.atomic(path) as partial:
        status = net.download(url, partial, attempts=_ATTEMPTS_PER_MIRROR)
        if status != 200:
            raise UnavailableError(f"{url} answers {status}")
        if store.file_digest(partial) != sha256:
            raise UnavailableError(f"what {url} gave does not have the pinned hash")


def _seek_to_data(file: BinaryIO) -> None:
    """Move to the tar file inside a package, which is an ``ar`` archive."""
    file.seek(len(_AR_MAGIC))
    while header := file.read(_AR_HEADER_SIZE):
        name, size = header[:16], int(header[48:58])
        if name.startswith(b"data.tar"):
            return
        padding = size % 2
        file.seek(size + padding, os.SEEK_CUR)
    raise UnavailableError(f"{file.name} holds no files", "run `wheelmatrix lock --update`")
