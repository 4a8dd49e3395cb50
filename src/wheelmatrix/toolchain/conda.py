"""Solving and installing conda-forge packages into the cache, with rattler and no conda program."""

# rattler and asyncio are slow to import, and a run with a warm cache needs neither.
import asyncio
import contextlib
import contextvars
import os
import shutil
import struct
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

import msgspec

from wheelmatrix.util import process, store, text
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.version import __version__

if TYPE_CHECKING:
    import rattler

GLIBC = "2.28"
"""The oldest glibc that the packages must run on, and the one that wheels are built for by default."""
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""conda's name for each platform."""
PACKAGE_INFO = "conda-meta/info"
"""In a prefix: a folder for each package, with its ``index.json`` and its ``licenses``."""

_T = TypeVar("_T")
_PROGRAM_SIZES = ".wheelmatrix-sizes.json"
# The magic number, the flags, and the time and size of the source. With no flags, Python compares those two.
_PYC_HEADER = struct.Struct("<4sIII")
# The solver is told of this machine in place of the real one, so that its answer holds everywhere.
_VIRTUAL_PACKAGES = {"__glibc": GLIBC, "__linux": "4.18", "__unix": "0"}

_Arguments = TypeVarTuple("_Arguments")


class NoSolutionError(UnavailableError):
    """The channel answered, and has no packages that meet the specs."""


class Package(msgspec.Struct, frozen=True, omit_defaults=True):
    """An exact package. It has no URL, so any mirror can serve it."""

    file: str
    """With its subdir: ``linux-64/ccache-4.14-h0_0.conda``."""
    sha256: str
    site_packages: str = ""
    """Where a Python keeps its packages, if not in the usual place."""

    @property
    def parts(self) -> tuple[str, str, str]:
        """Its name, version and build."""
        file_name = self.file.partition("/")[2]
        stem = file_name.removesuffix(".conda").removesuffix(".tar.bz2")
        name, version, build = stem.rsplit("-", 2)
        return name, version, build

    def __str__(self) -> str:
        return f"{'='.join(self.parts)}#{self.sha256}"


def solve(
    specs: Sequence[str], platform: str = "", *, fresh: bool = False, offline: bool = False
) -> tuple[Package, ...]:
    """The packages that meet these specs. The answer is kept, and given again unless ``fresh``."""
    subdir = SUBDIRS[platform or os.uname().machine]
    key = store.digest(sorted(specs), subdir)[:24]
    answer_file = store.cache_dir() / "downloads" / "solves" / f"{key}.json"
    with store.locked(store.cache_dir() / "locks" / f"solve-{key}.lock"):
        if not fresh:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(answer_file.read_bytes(), type=tuple[Package, ...])
        packages = _solve(specs, subdir, offline=offline)
        store.write(answer_file, msgspec.json.encode(packages))
    return packages


def _solve(specs: Sequence[str], subdir: str, *, offline: bool) -> tuple[Package, ...]:
    import rattler

    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _VIRTUAL_PACKAGES.items()
    ]
    with _explained(f"find {', '.join(specs)} on conda-forge"):
        repodata = store.cache_dir() / "downloads" / "repodata"
        gateway = rattler.Gateway(repodata, client=_client(offline=offline))
        subdirs = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
        records = _wait(rattler.solve([_channel()], specs, gateway, subdirs, virtual_packages=machine))
    packages = [_package(record) for record in records]
    return tuple(sorted(packages, key=lambda package: package.parts))


@contextlib.contextmanager
def _explained(task: str) -> Iterator[None]:
    from rattler.exceptions import SolverError

    try:
        yield
    except Exception as error:  # rattler's exceptions share no base class.
        kind = NoSolutionError if isinstance(error, SolverError) else UnavailableError
        raise kind(
            text.hide_logins(f"cannot {task}: {str(error).strip()}"),
            "check the versions and the network; WHEELMATRIX_CONDA_CHANNEL names a mirror of conda-forge",
        ) from None


def _client(*, offline: bool) -> "rattler.Client":
    import rattler
    from rattler.networking import AddHeadersMiddleware, RetryMiddleware

    def refuse(*_: str) -> None:
        raise UnavailableError("it is not in the cache, and this run is offline")

    if offline:
        # rattler has no offline switch, but it calls this hook before every request.
        return rattler.Client([AddHeadersMiddleware(refuse)])
    return rattler.Client([RetryMiddleware()])


def _wait(work: Coroutine[object, object, _T]) -> _T:
    """Run one of rattler's coroutines, and give it up when the run is interrupted."""
    import asyncio

    async def watch() -> _T:
        task = asyncio.ensure_future(work)
        while not task.done():
            await asyncio.wait([task], timeout=0.1)
            process.check_stopped()
        return task.result()

    with asyncio.Runner(loop_factory=JoiningLoop) as runner:
        return runner.run(watch())


class JoiningLoop(asyncio.SelectorEventLoop):
    """Does not close while another thread is still handing it a result.

    One of rattler's own threads does that. If Python exits before the thread has returned from the call,
    the process dies with SIGSEGV, and its exit code is lost. On one core that is common.
    """

    def __init__(self) -> None:
        self._handing_over = threading.RLock()
        super().__init__()

    def call_soon_threadsafe(
        self,
        callback: Callable[[*_Arguments], object],
        *args: *_Arguments,
        context: contextvars.Context | None = None,
    ) -> asyncio.Handle:
        with self._handing_over:
            return super().call_soon_threadsafe(callback, *args, context=context)

    def close(self) -> None:
        with self._handing_over:
            super().close()


def _channel() -> str:
    return os.environ.get("WHEELMATRIX_CONDA_CHANNEL") or "conda-forge"


def _package(record: "rattler.RepoDataRecord") -> Package:
    return Package(
        file=f"{record.subdir}/{record.file_name}",
        sha256=(record.sha256 or b"").hex(),
        site_packages=record.python_site_packages_path or "",
    )


def install(
    name: str,
    packages: Sequence[Package],
    adapt: Callable[[Path], object] | None = None,
    adapt_inputs: object = None,
    *,
    offline: bool = False,
) -> Path:
    """The cached prefix of exactly these packages.

    ``adapt`` may change the prefix once they are installed. ``adapt_inputs`` is all else that the
    result then depends on.
    """

    def fill(prefix: Path) -> None:
        install_at(prefix, packages, offline=offline)
        _keep_licences(prefix, packages)
        if adapt:
            adapt(prefix)
        store.write(prefix / _PROGRAM_SIZES, msgspec.json.encode(_program_sizes(prefix)))

    # What an earlier release installed is not trusted: its builds could change it.
    key = store.digest(packages, adapt_inputs, __version__, PACKAGE_INFO)
    return store.cached_folder("toolchains", f"{name}-{key[:12]}", fill, _is_intact)


def _keep_licences(prefix: Path, packages: Sequence[Package]) -> None:
    """conda leaves these in its downloads, which a build does not see and the cache may lose."""
    for package in packages:
        info = _downloads() / "-".join(package.parts) / "info"
        kept = prefix / PACKAGE_INFO / package.parts[0]
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(info / "index.json", kept / "index.json")
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", kept / "licenses", ignore_dangling_symlinks=True)


def _downloads() -> Path:
    return store.cache_dir() / "downloads" / "conda"


def _program_sizes(prefix: Path) -> dict[str, int]:
    sizes = {}
    for path in prefix.glob("**/bin/*"):
        if path.is_file():
            sizes[str(path.relative_to(prefix))] = path.stat().st_size
    return sizes


def _is_intact(prefix: Path) -> bool:
    """Whether every program is still there, at the size that it was installed with."""
    try:
        sizes = msgspec.json.decode((prefix / _PROGRAM_SIZES).read_bytes(), type=dict[str, int])
        return all((prefix / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, msgspec.DecodeError):
        return False


def install_at(
    prefix: Path, packages: Sequence[Package], *, runs_at: str | None = None, offline: bool = False
) -> None:
    """Install into ``prefix``, for use under the path ``runs_at`` if that is another."""
    import rattler

    records = [_record(package) for package in packages]
    with _explained(f"install {len(packages)} conda packages"):
        installing = rattler.install(
            records,
            prefix,
            cache_dir=_downloads(),
            client=_client(offline=offline),
            show_progress=False,
            execute_link_scripts=False,
            alternative_target_prefix=runs_at,
        )
        _wait(installing)
    for bytecode in prefix.glob("lib/python3*/**/__pycache__/*.pyc"):
        _correct_source_time(bytecode)


def _correct_source_time(bytecode: Path) -> None:
    """Make a .pyc file valid, if it is outdated only because packaging rounded its source's time.

    Otherwise a Python that is mounted read-only compiles the standard library again at every start.
    """
    source = bytecode.parents[1] / f"{bytecode.name.partition('.')[0]}.py"
    contents = bytecode.read_bytes()
    if not source.exists() or len(contents) < _PYC_HEADER.size:
        return
    magic, flags, time, size = _PYC_HEADER.unpack_from(contents)
    status = source.stat()
    actual_time = int(status.st_mtime)
    if flags == 0 and size == status.st_size and abs(actual_time - time) == 1:
        header = _PYC_HEADER.pack(magic, flags, actual_time, size)
        bytecode.unlink()  # It is a hard link into the downloads.
        bytecode.write_bytes(header + contents[_PYC_HEADER.size :])


def _record(package: Package) -> "rattler.RepoDataRecord":
    import rattler

    name, version, build = package.parts
    subdir, _, file_name = package.file.partition("/")
    build_number = 0  # Only the solver reads it.
    record = rattler.PackageRecord(
        name,
        version,
        rattler.BuildString(build),
        build_number,
        subdir,
        sha256=bytes.fromhex(package.sha256),
        python_site_packages_path=package.site_packages or None,
    )
    channel_url = rattler.Channel(_channel()).base_url.rstrip("/")
    return rattler.RepoDataRecord(record, file_name, f"{channel_url}/{package.file}", channel_url)
