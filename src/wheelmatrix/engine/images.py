"""The images that builds and tests run in: the user's, the stock manylinux one, and those built here.

They are looked up, pulled, built and removed through docker or podman.
"""

import configparser
import contextlib
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from wheelmatrix import machine_facts
from wheelmatrix.engine.containers import SHORT_COMMAND_SECONDS, ContainerRuntime
from wheelmatrix.engine.protocol import Mount
from wheelmatrix.planning.model import Target
from wheelmatrix.toolchain import conda, gcc
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.protocol import RunsIn
from wheelmatrix.util import net, process, store, text
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.vendors.toolkit import Toolkit

_USERLAND = ("bash", "coreutils", "diffutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
_CLEAN_ROOM_LINKS = {"bin": "usr/bin", "lib": "lib64", "usr/bin/sh": "bash"}
_STOCK_IMAGE_VARIABLE = "WHEELMATRIX_MANYLINUX_IMAGE"

_LABEL = "wheelmatrix.image"
_SECONDS_IN_A_DAY = 24 * 3600
_LINES_SHOWN = 15


class Image(NamedTuple):
    name: str
    """What the engine is told to run."""
    identity: str
    """Its name and hash, for the manifest and the job's key."""


class CleanRoomPackages(NamedTuple):
    sysroot: tuple[conda.Package, ...]
    old_runtime: tuple[conda.Package, ...]
    userland: tuple[conda.Package, ...]


class Hashes(NamedTuple):
    """The hashes that one image goes by."""

    id: str
    """The engine's own hash, which every image has."""
    in_registries: tuple[str, ...]
    """Its digests in the registries that it came from; none if it was built here."""

    @property
    def portable(self) -> str:
        """The hash to pin: one that another machine can pull, if there is one."""
        return self.in_registries[0] if self.in_registries else self.id

    def include(self, digest: str) -> bool:
        return digest == self.id or digest in self.in_registries


def named(runtime: ContainerRuntime, name: str, pins: Pins) -> Image:
    """An image that the matrix names: here already or pulled, and the locked one if there is a lock."""
    digest = pins.image(name, lambda: digest_of(runtime, name, offline=pins.offline))
    repository = name.partition("@")[0]
    exact_name = f"{repository}@{digest}"
    hashes = find(runtime, name)
    if hashes is None or not hashes.include(digest):
        hashes = _find_or_pull(runtime, exact_name, offline=pins.offline)
    return Image(name=hashes.id, identity=exact_name)


def digest_of(runtime: ContainerRuntime, name: str, *, offline: bool = False) -> str:
    """The hash of an image, which is pulled if it is not here."""
    return _find_or_pull(runtime, name, offline=offline).portable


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
        if listed.startswith("manylinux_") and machine_facts.numbers(listed) <= machine_facts.numbers(glibc):
            name = listed
    repository, _, default_digest = table[platform][name].partition("@")
    digest = pins.image(f"{name}_{platform}", lambda: default_digest)
    return f"{repository}@{digest}"


def manylinux(runtime: ContainerRuntime, glibc: str, pins: Pins) -> Image | None:
    """The stock manylinux image, or None if it cannot be pulled. A failed pull is not repeated for a day."""
    if own := os.environ.get(_STOCK_IMAGE_VARIABLE):
        hashes = _find_or_pull(runtime, own, offline=pins.offline)
        return Image(name=hashes.id, identity=f"{own.partition('@')[0]}@{hashes.portable}")

    name = manylinux_pin(glibc, os.uname().machine, pins)
    image = Image(name=name, identity=name.rpartition("/")[2])
    if find(runtime, name):
        return image

    last_failure = store.cache_dir() / "downloads" / f"no-pull-{store.digest(runtime.name, name)[:12]}"
    if pins.offline or _is_from_last_day(last_failure):
        return None
    try:
        _find_or_pull(runtime, name)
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

    return build_image(runtime, "clean-room", {}, packages, add_files)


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
        if bundle := net.ca_bundle():
            context.add(bundle, "ca.pem")

    arguments = {"BASE": base.name, **toolkit.vendor.image_arguments(toolkit, libraries)}
    name = build_image(runtime, toolkit.kind, arguments, add_files=add_files, offline=offline)
    # An image's id covers the time of its build. The recipe and the packages are the same on every runner.
    listing = runtime.run(name, ["rpm", "--query", "--all"], timeout=SHORT_COMMAND_SECONDS, split=True)
    image_id = _find_or_pull(runtime, name).id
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
    if _is_from_last_day(last_pass):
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
    """Add to an image the layer that lets cibuildwheel build in it, and return the new image's name."""
    return build_image(runtime, "ready", {"BASE": base.name, "PYTHON": python_folder(python)})


def python_folder(python: PythonVersion) -> str:
    """The folder of a Python in a manylinux image's ``/opt/python``, such as ``cp314-cp314t``."""
    return f"{python.interpreter_tag}-{python.abi_tag}"


def find(runtime: ContainerRuntime, name: str) -> Hashes | None:
    """The hashes of an image, if it is here."""
    import docker

    with _errors_explained(f"look for the image {name}"):
        try:
            attributes = runtime.client.images.get(name).attrs
        except docker.errors.NotFound:
            return None
    references = attributes.get("RepoDigests") or ()
    return Hashes(attributes["Id"], tuple(reference.partition("@")[2] for reference in references))


def build_image(
    runtime: ContainerRuntime,
    recipe: str,
    arguments: dict[str, str],
    inputs: object = None,
    add_files: Callable[[tarfile.TarFile], object] | None = None,
    *,
    offline: bool = False,
) -> str:
    """Build the image of a recipe in ``docker/`` unless it is here, and return its name.

    ``add_files`` adds to the build context, and ``inputs`` must stand for all that it adds.
    ``offline`` is for a recipe that downloads.
    """
    files = _recipe_files(recipe)
    contents = [path.read_bytes() for path in files.values()]
    key = store.digest(contents, arguments, inputs)[:12]
    tag = f"wheelmatrix-{recipe}:{key}"

    with store.locked(store.cache_dir() / "locks" / f"image-{key}.lock"):
        store.write(_use_stamp(tag), "")
        if find(runtime, tag):
            return tag
        if offline:
            raise UnavailableError(f"the image {tag} is not here", "run once without --offline")
        with tempfile.TemporaryFile(dir=store.cache_dir()) as context_file:
            with tarfile.open(fileobj=context_file, mode="w") as context:
                for name, path in files.items():
                    context.add(path.resolve(), name)
                if add_files:
                    add_files(context)
            context_file.seek(0)
            with _errors_explained(f"build the image {tag}"):
                runtime.client.images.build(
                    fileobj=context_file,
                    custom_context=True,
                    tag=tag,
                    buildargs=_proxy_variables(runtime) | arguments,
                    labels={_LABEL: recipe},
                    network_mode="host",
                    rm=True,
                    forcerm=True,
                )
    return tag


def remove_built(runtime: ContainerRuntime, older_than_days: float | None = None) -> int:
    """Remove the images that wheelmatrix built, or those of them unused for so long. Returns how many."""
    with _errors_explained("list the images"):
        images = runtime.client.api.images(filters={"label": _LABEL})
    cutoff = time.time() - (older_than_days or 0) * _SECONDS_IN_A_DAY

    tags = []
    for image in images:
        for tag in image["RepoTags"] or ():
            # A user's image inherits the label if it is built on one of ours.
            is_ours = tag.removeprefix("localhost/").startswith("wheelmatrix-")
            if is_ours and _last_used(tag, image["Created"]) <= cutoff:
                tags.append(tag)

    # In this order a `ready` image goes before the image that it is built on.
    for tag in sorted(tags, key=lambda tag: "wheelmatrix-ready:" not in tag):
        with _errors_explained(f"remove the image {tag}"):
            runtime.client.api.remove_image(tag)
        _use_stamp(tag).unlink(missing_ok=True)
    return len(tags)


def _find_or_pull(runtime: ContainerRuntime, name: str, *, offline: bool = False) -> Hashes:
    """The hashes of an image, which is pulled if it is not here."""
    if hashes := find(runtime, name):
        return hashes
    if offline:
        raise _cannot_pull(name, "this run is offline")
    # The command line pulls, since it knows the user's registry logins.
    pull = process.run([runtime.name, "pull", "--quiet", name])
    if pull.ok and (hashes := find(runtime, name)):
        return hashes
    raise _cannot_pull(name, pull.output.strip()[-300:])


def _cannot_pull(name: str, reason: str) -> UnavailableError:
    return UnavailableError(
        f"needs the image {name}, which is not here and cannot be pulled: {reason}",
        "check its name and tag, since vendors delete old ones, and your access to its registry",
    )


def _is_from_last_day(stamp: Path) -> bool:
    return stamp.exists() and time.time() - stamp.stat().st_mtime <= _SECONDS_IN_A_DAY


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


@contextlib.contextmanager
def _errors_explained(task: str) -> Iterator[None]:
    """Turn the SDK's errors into one that names the task."""
    import docker

    try:
        yield
    except docker.errors.BuildError as error:
        printed = "".join(chunk.get("stream", "") for chunk in error.build_log)
        plain = text.without_terminal_codes(printed)
        lines = [line for line in plain.splitlines() if line.strip()]
        # Docker's own lines, about its steps, are not the cause.
        lines = [line for line in lines if not line.startswith((" --->", "Removing intermediate"))]
        last_lines = "".join(f"\n  | {line}" for line in lines[-_LINES_SHOWN:])
        raise UnavailableError(
            text.hide_logins(f"cannot {task}: {error.msg.strip()}{last_lines}"),
            "if a package cannot be fetched, check the version, the network and the proxy",
        ) from None
    except (OSError, docker.errors.DockerException) as error:
        fix = "check that the engine runs and has disk space"
        raise UnavailableError(f"cannot {task}: {error}", fix) from None


def _recipe_files(recipe: str) -> dict[str, Path]:
    """A recipe's Dockerfile, and its script if it has one, by their names in the build context."""
    package = Path(__file__).parent
    folder = package / "recipes"
    if not folder.is_dir():  # This is a checkout, not an installed wheel.
        folder = package.parents[2] / "docker"
    files = {"Dockerfile": folder / f"{recipe}.Dockerfile"}
    script = folder / f"{recipe}.sh"
    if script.exists():
        files[script.name] = script
    return files


def _use_stamp(tag: str) -> Path:
    """An empty file whose time is that of an image's last use, which the engines do not keep."""
    key = tag.rpartition(":")[2]
    return store.cache_dir() / "locks" / f"image-{key}.used"


def _proxy_variables(runtime: ContainerRuntime) -> dict[str, str]:
    variables = runtime.network_variables()
    return {name: value for name, value in variables.items() if name.lower().endswith("_proxy")}


def _last_used(tag: str, created: float) -> float:
    try:
        return _use_stamp(tag).stat().st_mtime
    except FileNotFoundError:
        return created
