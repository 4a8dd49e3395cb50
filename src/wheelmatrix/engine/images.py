"""The images that builds and tests run in: the user's, the stock manylinux one, and those made here."""

import configparser
import os
import tarfile
import tempfile
import time
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.cache import store
from wheelmatrix.engine import image_store
from wheelmatrix.engine.containers import SHORT_COMMAND_SECONDS, ContainerRuntime
from wheelmatrix.engine.protocol import Mount
from wheelmatrix.errors import UnavailableError
from wheelmatrix.gpu import drivers
from wheelmatrix.gpu.toolkit import Toolkit
from wheelmatrix.matrix.cells import Target
from wheelmatrix.toolchain import conda, gcc, indexes, vendor_rpms
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.protocol import RunsIn
from wheelmatrix.versions import PythonVersion

_USERLAND = ("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
_CLEAN_ROOM_LINKS = {"bin": "usr/bin", "lib": "lib64", "usr/bin/sh": "bash"}
_STOCK_IMAGE_VARIABLE = "WHEELMATRIX_MANYLINUX_IMAGE"
_RETRY_AFTER_SECONDS = 24 * 3600


class Image(NamedTuple):
    name: str
    """What the engine is told to run."""
    identity: str
    """Its name and hash, for the manifest and the job's key."""


class CleanRoomPackages(NamedTuple):
    sysroot: tuple[conda.Package, ...]
    old_runtime: tuple[conda.Package, ...]
    userland: tuple[conda.Package, ...]


def named(runtime: ContainerRuntime, name: str, pins: Pins) -> Image:
    """An image that the matrix names: here already or pulled, and the locked one if there is a lock."""
    digest = pins.image(name, lambda: digest_of(runtime, name, offline=pins.offline))
    repository = name.partition("@")[0]
    exact_name = f"{repository}@{digest}"
    hashes = image_store.find(runtime, name)
    if hashes is None or not hashes.include(digest):
        hashes = image_store.find_or_pull(runtime, exact_name, offline=pins.offline)
    return Image(name=hashes.id, identity=exact_name)


def digest_of(runtime: ContainerRuntime, name: str, *, offline: bool = False) -> str:
    """The hash of an image, which is pulled if it is not here."""
    return image_store.find_or_pull(runtime, name, offline=offline).portable


def stock_glibc(cell: Target, runs_in: RunsIn) -> str:
    """The newest glibc that a cell's stock image may have."""
    if runs_in == "image":
        return gcc.glibc(cell)
    # Downloaded compilers bring the policy's glibc. They, torch and the build requirements need this one.
    return max(gcc.glibc(cell), conda.GLIBC)


def manylinux_pin(glibc: str, platform: str, pins: Pins) -> str:
    """The exact name of the stock image for a glibc: the lock's choice, or else cibuildwheel's."""
    pinned = resources.files("cibuildwheel") / "resources" / "pinned_docker_images.cfg"
    table = configparser.ConfigParser(inline_comment_prefixes="#")
    table.read_string(pinned.read_text())

    # Not every policy has an image. cibuildwheel lists them from old to new.
    name = "manylinux2014"
    for listed in table[platform]:
        if listed.startswith("manylinux_") and drivers.numbers(listed) <= drivers.numbers(glibc):
            name = listed
    repository, _, default_digest = table[platform][name].partition("@")
    digest = pins.image(f"{name}_{platform}", lambda: default_digest)
    return f"{repository}@{digest}"


def manylinux(runtime: ContainerRuntime, glibc: str, pins: Pins) -> Image | None:
    """The stock manylinux image, or None if it cannot be had. A failed pull is not repeated for a day."""
    if own := os.environ.get(_STOCK_IMAGE_VARIABLE):
        hashes = image_store.find_or_pull(runtime, own, offline=pins.offline)
        return Image(name=hashes.id, identity=f"{own.partition('@')[0]}@{hashes.portable}")

    name = manylinux_pin(glibc, os.uname().machine, pins)
    image = Image(name=name, identity=name.rpartition("/")[2])
    if image_store.find(runtime, name):
        return image

    last_failure = store.cache_dir() / "downloads" / f"no-pull-{store.digest(runtime.name, name)[:12]}"
    if pins.offline or _is_recent(last_failure):
        return None
    try:
        image_store.find_or_pull(runtime, name)
    except UnavailableError:
        store.write(last_failure, "")
        return None
    return image


def clean_room_packages(glibc: str, platform: str, pins: Pins) -> CleanRoomPackages:
    """The conda packages that the clean room is made of."""
    # conda's Pythons need that much, whatever the wheel does.
    glibc = max(glibc, conda.GLIBC)
    return CleanRoomPackages(
        sysroot=pins.conda((f"sysroot_{conda.SUBDIRS[platform]}={glibc}",), platform),
        old_runtime=pins.conda(gcc.OLD_RUNTIME, platform),
        userland=pins.conda(_USERLAND, platform),
    )


def clean_room(runtime: ContainerRuntime, pins: Pins | None = None, glibc: str = conda.GLIBC) -> str:
    """A small image from conda-forge alone, which runs the real glibc and the oldest libstdc++."""
    pins = pins or Pins()
    packages = clean_room_packages(glibc, os.uname().machine, pins)

    def add_files(context: tarfile.TarFile) -> None:
        _add_system_libraries(context, packages, offline=pins.offline)
        _add_userland(context, packages, offline=pins.offline)

    return image_store.build(runtime, "clean-room", {}, packages, add_files)


def with_toolkit(
    runtime: ContainerRuntime,
    toolkit: Toolkit,
    base: Image,
    libraries: Sequence[str] = (),
    *,
    offline: bool = False,
) -> Image:
    """A manylinux image with the vendor's own packages for a toolkit, and for these of its libraries."""

    def add_files(context: tarfile.TarFile) -> None:
        if bundle := indexes.ca_bundle():
            context.add(bundle, "ca.pem")

    arguments = {"BASE": base.name, **vendor_rpms.build_arguments(toolkit, libraries)}
    name = image_store.build(runtime, toolkit.kind, arguments, add_files=add_files, offline=offline)
    # An image's id covers the time of its build. The recipe and the packages are the same on every runner.
    listing = runtime.run(name, ["rpm", "--query", "--all"], timeout=SHORT_COMMAND_SECONDS, split=True)
    image_id = image_store.find_or_pull(runtime, name).id
    if not listing.ok:
        return Image(name=image_id, identity=f"{name}@{image_id}")
    packages = store.digest(sorted(listing.output.split()))
    return Image(name=image_id, identity=f"{name}@rpms:{packages}")


def check_mounts(runtime: ContainerRuntime, image: Image, folders: Sequence[Path]) -> None:
    """Raise ``UnavailableError`` unless a container sees these folders. A pass holds for a day.

    Docker Desktop refuses a folder that is not shared with it, and Ubuntu's snap has a /tmp of its own.
    """
    key = store.digest(runtime.setup, os.getuid(), list(map(str, folders)))[:12]
    last_pass = store.cache_dir() / "locks" / f"mounts-{key}.passed"
    if _is_recent(last_pass):
        return
    for folder in folders:
        with tempfile.NamedTemporaryFile(dir=folder, prefix="mount-trial-") as marker:
            look = ["sh", "-c", 'test -e "$0"', marker.name]
            mounts = [Mount(folder)]
            trial = runtime.run(image.name, look, mounts=mounts, as_root=True, timeout=SHORT_COMMAND_SECONDS)
        if not trial.ok:
            reason = " ".join(trial.output.split())[:400] or "its container sees none of the files"
            raise UnavailableError(
                f"{runtime.name} cannot run a container that mounts {folder}: {reason}",
                "set TMPDIR and WHEELMATRIX_CACHE_DIR to folders that it may mount, or use `--engine local`",
            )
    store.write(last_pass, "")


def ready(runtime: ContainerRuntime, base: Image, python: PythonVersion) -> str:
    """Any image, with the layer that lets cibuildwheel build in it."""
    return image_store.build(runtime, "ready", {"BASE": base.name, "PYTHON": python_folder(python)})


def python_folder(python: PythonVersion) -> str:
    """The folder of a Python in a manylinux image's ``/opt/python``, such as ``cp314-cp314t``."""
    return f"{python.interpreter_tag}-{python.abi_tag}"


def _is_recent(stamp: Path) -> bool:
    return stamp.exists() and time.time() - stamp.stat().st_mtime <= _RETRY_AFTER_SECONDS


def _add_system_libraries(context: tarfile.TarFile, packages: CleanRoomPackages, *, offline: bool) -> None:
    """Add glibc, libstdc++ and libgcc to the clean room."""
    sysroot = conda.install("sysroot", packages.sysroot, offline=offline)
    old_runtime = conda.install("old-runtime", packages.old_runtime, offline=offline)
    glibc_libraries = sysroot.glob("*/sysroot/lib64/*.so*")
    gcc_libraries = old_runtime.glob("lib/lib[sg]*.so.*")
    for library in (*glibc_libraries, *gcc_libraries):
        context.add(library, f"root/lib64/{library.name}")


def _add_userland(context: tarfile.TarFile, packages: CleanRoomPackages, *, offline: bool) -> None:
    """Add a shell and the usual commands to the clean room, in ``/usr``."""
    with tempfile.TemporaryDirectory(dir=store.cache_dir()) as folder:
        conda.install_at(Path(folder), packages.userland, runs_at="/usr", offline=offline)
        for part in ("bin", "lib", "libexec"):
            context.add(Path(folder, part), f"root/usr/{part}")
    for name, target in _CLEAN_ROOM_LINKS.items():
        link = tarfile.TarInfo(f"root/{name}")
        link.type = tarfile.SYMTYPE
        link.linkname = target
        context.addfile(link)
