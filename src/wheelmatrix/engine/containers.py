"""Docker and podman: finding one, running a command in it, and leaving nothing behind."""

import atexit
import contextlib
import os
import resource
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from wheelmatrix import process
from wheelmatrix.engine.protocol import Log, Mount
from wheelmatrix.errors import UnavailableError
from wheelmatrix.toolchain import indexes

if TYPE_CHECKING:
    import docker

_OWNER = "wheelmatrix.owner"
_RUN = "wheelmatrix.run"
_PODMAN_START_SECONDS = 60
_GPU_FLAGS = {
    ("docker", "cuda"): ["--gpus=all"],
    ("podman", "cuda"): ["--device=nvidia.com/gpu=all"],
    ("docker", "rocm"): ["--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"],
    ("podman", "rocm"): ["--device=/dev/kfd", "--device=/dev/dri", "--group-add=keep-groups"],
}


class Containers:
    """One container engine. Its API, through the docker SDK, manages; its command line runs."""

    def __init__(self, name: str, client: "docker.DockerClient", rootless: bool) -> None:
        self.name, self.client = name, client
        self.root_is_me = rootless or os.getuid() == 0

    def run(
        self,
        image: str,
        argv: process.Argv,
        *,
        mounts: Sequence[Mount] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float | None = None,
        log: Log | None = None,
        gpus: Literal["", "cuda", "rocm"] = "",
        as_root: bool = False,
        split: bool = False,
    ) -> process.Result:
        """Run a command as the calling user, with this machine's network and index settings."""
        user = "0:0" if as_root or self.root_is_me else f"{os.getuid()}:{os.getgid()}"
        settings = indexes.environment()
        options = [
            f"--user={user}",
            # Index settings may hold logins, so their values stay off the command line.
            *(f"--env={name}" for name in settings),
            *(f"--env={name}={value}" for name, value in (env or {}).items()),
            *([f"--workdir={cwd}"] if cwd else []),
            *_GPU_FLAGS.get((self.name, gpus), []),
        ]
        with self.tracked(mounts) as flags:
            command = [self.name, "run", "--entrypoint=", *flags, *options, image, *argv]
            return process.run(command, env={**os.environ, **settings}, timeout=timeout, log=log, split=split)

    @contextlib.contextmanager
    def tracked(self, mounts: Sequence[Mount]) -> Iterator[list[str]]:
        """The flags for a container that is removed when the block ends, however it ends."""
        label = f"{_RUN}={uuid.uuid4().hex}"
        flags = ["--network=host", f"--label={label}", f"--label={_OWNER}={process.owner()}"]
        writable = dict.fromkeys(indexes.local_paths(), False) | dict(mounts)
        flags += [f"--volume={path}:{path}:{'rw' if rw else 'ro'}" for path, rw in writable.items()]
        flags.append("--security-opt=label=disable")
        if self.name == "podman":  # Its default limits may be more than this user can have.
            limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
            hard = {name: resource.getrlimit(number)[1] for name, number in limits.items()}
            flags += [f"--ulimit={name}={_capped(limit)}:{_capped(limit)}" for name, limit in hard.items()]
        try:
            yield flags
        finally:
            for container in self._labelled(label):
                self._remove(container)

    def reap(self) -> None:
        """Remove the containers of runs that were killed."""
        for container, owner in self._labelled(_OWNER).items():
            if process.is_dead(owner):
                self._remove(container)

    def _labelled(self, label: str) -> dict[str, str]:
        with contextlib.suppress(OSError, _sdk_error()):  # The engine died, and its containers with it.
            found = self.client.api.containers(all=True, filters={"label": label})
            return {container["Id"]: container["Labels"].get(_OWNER, "") for container in found}
        return {}

    def _remove(self, container: str) -> None:
        with contextlib.suppress(OSError, _sdk_error()):
            self.client.api.kill(container)  # podman's forced removal would wait ten seconds first
        with contextlib.suppress(OSError, _sdk_error()):
            self.client.api.remove_container(container, v=True, force=True)


def connect(name: str) -> Containers:
    """The engine of this name; for ``auto``, docker and then podman."""
    reasons = []
    for candidate in ("docker", "podman") if name == "auto" else (name,):
        try:
            return _connect(candidate, only_here=name == "auto")
        except UnavailableError as error:
            reasons.append(error.cause)
    raise UnavailableError("; ".join(reasons), "install and start docker or podman, or use `--engine local`")


def _connect(name: str, *, only_here: bool) -> Containers:
    if not shutil.which(name):
        raise UnavailableError(f"{name} is not installed")
    import docker

    try:
        client = _docker_client() if name == "docker" else _podman_client()
        info = client.info()
    except (OSError, docker.errors.DockerException) as error:
        if "Permission denied" in str(error):
            raise UnavailableError(f"this user may not use {name} (join the docker group)") from None
        raise UnavailableError(f"{name} does not answer") from None
    if only_here and info.get("Name") != os.uname().nodename:  # It could not mount the cache.
        raise UnavailableError(f"{name} runs on another machine, {info.get('Name')}")
    return Containers(name, client, rootless="rootless" in str(info.get("SecurityOptions")))


def _docker_client() -> "docker.DockerClient":
    import docker

    # The SDK must talk to the daemon that the command line does, which a context may choose.
    context = process.run(["docker", "context", "inspect", "--format={{.Endpoints.docker.Host}}"], split=True)
    host = {"DOCKER_HOST": context.output.strip()} if context.ok else {}
    return docker.from_env(environment={**host, **os.environ}, timeout=600)


def _podman_client() -> "docker.DockerClient":
    """podman has no daemon, so its API is served for as long as this process lives."""
    import docker

    lifetime = contextlib.ExitStack()
    atexit.register(lifetime.close)
    socket = Path(lifetime.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "podman.sock")
    argv = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    is_running = lifetime.enter_context(process.serving(argv))
    deadline = time.monotonic() + _PODMAN_START_SECONDS
    while not socket.exists() and is_running() and time.monotonic() < deadline:
        process.check_stopped()
        time.sleep(0.02)
    return docker.DockerClient(f"unix://{socket}", timeout=600)


def _sdk_error() -> type[Exception]:
    import docker

    return docker.errors.DockerException


def _capped(limit: int) -> int:
    return 32768 if limit < 0 else min(limit, 32768)
