"""The images that docker or podman holds: looking one up, pulling it, building it and removing it."""

import contextlib
import re
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from wheelmatrix import process, text
from wheelmatrix.cache import store
from wheelmatrix.engine.containers import ContainerRuntime
from wheelmatrix.errors import UnavailableError

_LABEL = "wheelmatrix.image"
_SECONDS_IN_A_DAY = 24 * 3600
_LINES_SHOWN = 15
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Hashes(NamedTuple):
    """The hashes that one image goes by."""

    id: str
    """The engine's own, which every image has."""
    in_registries: tuple[str, ...]
    """Those of the registries that it came from; none if it was made here."""

    @property
    def portable(self) -> str:
        """The hash to pin: one that another machine can pull, if there is one."""
        return self.in_registries[0] if self.in_registries else self.id

    def include(self, digest: str) -> bool:
        return digest == self.id or digest in self.in_registries


def find(runtime: ContainerRuntime, name: str) -> Hashes | None:
    """The hashes of an image, if it is here."""
    import docker

    with _explained(f"look for the image {name}"):
        try:
            attributes = runtime.client.images.get(name).attrs
        except docker.errors.NotFound:
            return None
    references = attributes.get("RepoDigests") or ()
    return Hashes(attributes["Id"], tuple(reference.partition("@")[2] for reference in references))


def find_or_pull(runtime: ContainerRuntime, name: str, *, offline: bool = False) -> Hashes:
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


def build(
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
            with _explained(f"build the image {tag}"):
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
    with _explained("list the images"):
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
        with _explained(f"remove the image {tag}"):
            runtime.client.api.remove_image(tag)
        _use_stamp(tag).unlink(missing_ok=True)
    return len(tags)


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


def _proxy_variables(runtime: ContainerRuntime) -> dict[str, str]:
    variables = runtime.network_variables()
    return {name: value for name, value in variables.items() if name.lower().endswith("_proxy")}


def _use_stamp(tag: str) -> Path:
    """An empty file whose time is that of an image's last use, which the engines do not keep."""
    key = tag.rpartition(":")[2]
    return store.cache_dir() / "locks" / f"image-{key}.used"


def _last_used(tag: str, created: float) -> float:
    try:
        return _use_stamp(tag).stat().st_mtime
    except FileNotFoundError:
        return created


def _cannot_pull(name: str, reason: str) -> UnavailableError:
    return UnavailableError(
        f"needs the image {name}, which is not here and cannot be pulled: {reason}",
        "check its name and tag, since vendors delete old ones, and your access to its registry",
    )


@contextlib.contextmanager
def _explained(task: str) -> Iterator[None]:
    """Turn the SDK's errors into one that names the task."""
    import docker

    try:
        yield
    except docker.errors.BuildError as error:
        printed = "".join(chunk.get("stream", "") for chunk in error.build_log)
        lines = [line for line in _COLOUR.sub("", printed).splitlines() if line.strip()]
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
