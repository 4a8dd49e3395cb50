"""Docker and podman: finding one, running a command in it, and leaving nothing behind.

The docker SDK is slow to import, so it is imported only where it is used.
"""

import atexit
import contextlib
import os
import re
import resource
import shlex
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelmatrix.engine.protocol import Log, Mount
from wheelmatrix.toolchain import indexes
from wheelmatrix.util import net, process, store, text
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors.vendor import Vendor

if TYPE_CHECKING:
    import docker

NO_ENGINE_FIX = "install and start docker or podman, or use `--engine local`"
SHORT_COMMAND_SECONDS = 300

_OWNER_LABEL = "wheelmatrix.owner"
_RUN_LABEL = "wheelmatrix.run"
_API_TIMEOUT_SECONDS = 600
_PODMAN_START_SECONDS = 60
_QUOTED_CHARACTERS = 400
_HIGHEST_ULIMIT = 32768
# At its own path, this machine's bundle would cover the image's, and no hook could update that one.
_CA_BUNDLE_IN_CONTAINER = "/wheelmatrix-ca-bundle.pem"
# The docker and podman programs read these themselves, so they cannot hand them on from their environment.
_CLIENT_VARIABLES = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD", "DOCKER_HOST")
_USER_NAME = "wheelmatrix"
_PODMAN_AS_DOCKER = re.compile(r"^Client:\s+Podman Engine|Emulate Docker CLI using podman", re.MULTILINE)


class ContainerRuntime:
    """A connection to docker or podman.

    Images and containers are managed through its API. Commands run through its command line, which
    streams their output and passes signals on.
    """

    def __init__(self, name: str, client: "docker.DockerClient", info: Mapping[str, Any]) -> None:
        """``info`` is what ``docker info`` says."""
        self.name = name
        self.client = client
        self.setup = [
            shutil.which(name),
            *(info.get(key) for key in ("Name", "ServerVersion", "DockerRootDir")),
        ]
        """What tells this installation of the engine from another."""
        self.root_is_user = is_rootless(info) or os.getuid() == 0
        """Whether the files that a container's root writes belong to the calling user."""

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
        gpus: Vendor | None = None,
        as_root: bool = False,
        home: Path | None = None,
        split: bool = False,
    ) -> process.Result:
        """Run a command as the calling user, with this machine's network and index settings.

        With ``home``, which lies in one of the mounts, a user whom the image does not know gets an account.
        """
        user = "0:0" if as_root else self._callers_ids()
        options = ["--entrypoint=", f"--user={user}", *(gpus.container_flags(self.name) if gpus else ())]
        if home and user != "0:0":
            options += _account_flags(home)
        if cwd:
            options.append(f"--workdir={cwd}")

        # Any user of the machine can read a command line, so it names variables and holds no values.
        client_env = dict(os.environ)
        for name, value in {**self.network_variables(), **(env or {})}.items():
            if name in _CLIENT_VARIABLES:
                options.append(f"--env={name}={value}")
            else:
                options.append(f"--env={name}")
                client_env[name] = value

        with self.tracked(mounts) as flags:
            command = [self.name, "run", *flags, *options, image, *argv]
            return process.run(command, env=client_env, timeout=timeout, log=log, split=split)

    def reclaim(self, image: str, folder: Path, *shared_folders: Path) -> None:
        """Give the calling user what a container wrote into folders, so that it can be deleted.

        In ``folder`` that is everything: tar, run by root, keeps the owners that an archive names. In
        ``shared_folders``, which may hold other users' files, it is only what root owns.
        """
        chown = ["chown", "--no-dereference", "--recursive", self._callers_ids()]
        commands = []
        if os.getuid() != 0 and _has_foreign_files(folder):
            commands.append(shlex.join([*chown, str(folder)]))
        if shared_folders and not self.root_is_user:
            commands.append(shlex.join([*chown, "--from=0", *map(str, shared_folders)]))
        if not commands:
            return

        mounts = [Mount(path, writable=True) for path in (folder, *shared_folders)]
        # This must also happen after an interrupt.
        with process.cleaning_up(), contextlib.suppress(UnavailableError):
            script = "; ".join(commands)
            self.run(image, ["sh", "-c", script], mounts=mounts, as_root=True, timeout=SHORT_COMMAND_SECONDS)

    def network_variables(self, *, offline: bool = False) -> dict[str, str]:
        """This machine's index, proxy and certificate settings, as a container needs them."""
        variables = indexes.environment(offline=offline)
        bundle = net.ca_bundle()
        for name, value in variables.items():
            if bundle and value == str(bundle):
                variables[name] = _CA_BUNDLE_IN_CONTAINER
        return variables

    @contextlib.contextmanager
    def tracked(self, mounts: Sequence[Mount]) -> Iterator[list[str]]:
        """The flags for a container that is removed when the block ends, however it ends."""
        run_label = f"{_RUN_LABEL}={uuid.uuid4().hex}"
        flags = [
            "--network=host",
            f"--label={run_label}",
            f"--label={_OWNER_LABEL}={process.owner()}",
            # SELinux would keep the container out of the mounts.
            "--security-opt=label=disable",
            *_volume_flags(mounts),
        ]
        if self.name == "podman":
            flags += _ulimit_flags()
        try:
            yield flags
        finally:
            for container in self._owners_of_labelled(run_label):
                self._remove(container)

    def remove_abandoned(self) -> None:
        """Remove the containers of runs that were killed."""
        for container, owner in self._owners_of_labelled(_OWNER_LABEL).items():
            if process.is_dead(owner):
                self._remove(container)

    def _callers_ids(self) -> str:
        """The user and group that the calling user is in a container."""
        return "0:0" if self.root_is_user else f"{os.getuid()}:{os.getgid()}"

    def _owners_of_labelled(self, label: str) -> dict[str, str]:
        """The containers that have a label, each with the process that started it."""
        import docker

        try:
            containers = self.client.api.containers(all=True, filters={"label": label})
        except (OSError, docker.errors.DockerException):
            return {}  # The daemon died, and its containers with it.
        return {container["Id"]: container["Labels"].get(_OWNER_LABEL, "") for container in containers}

    def _remove(self, container: str) -> None:
        import docker

        # Without the kill, podman's forced removal would wait ten seconds first.
        with contextlib.suppress(OSError, docker.errors.DockerException):
            self.client.api.kill(container)
        with contextlib.suppress(OSError, docker.errors.DockerException):
            self.client.api.remove_container(container, v=True, force=True)


def connect(name: str) -> ContainerRuntime:
    """Connect to ``docker`` or ``podman``; for ``auto``, to the first of them that runs on this machine."""
    reasons = []
    for candidate in candidates(name):
        try:
            return connect_to(candidate, must_be_here=name == "auto")
        except UnavailableError as error:
            reasons.append(error.cause)
    raise UnavailableError("; ".join(reasons), NO_ENGINE_FIX)


def candidates(name: str) -> tuple[str, ...]:
    """The engines that a name stands for, in the order in which they are tried."""
    return ("docker", "podman") if name == "auto" else (name,)


def connect_to(name: str, *, must_be_here: bool) -> ContainerRuntime:
    """Connect to ``docker`` or ``podman``."""
    if not shutil.which(name):
        raise UnavailableError(f"{name} is not installed")
    if name == "docker":
        # The SDK leaves its socket open when it cannot connect, so the command line tries first.
        version = process.run(["docker", "version"], timeout=_API_TIMEOUT_SECONDS, split=True)
        if _PODMAN_AS_DOCKER.search(f"{version.output}\n{version.errors}"):
            # Under docker's name, cibuildwheel would take it for a docker that is too old.
            return connect_to("podman", must_be_here=must_be_here)
        if not version.ok:
            raise _no_answer("docker", version.errors)
    import docker

    with contextlib.ExitStack() as on_failure:
        try:
            client = _docker_client() if name == "docker" else _podman_client()
            on_failure.callback(client.close)
            info = client.info()
        except (OSError, docker.errors.DockerException) as error:
            raise _no_answer(name, str(error)) from None
        if must_be_here and not runs_here(info):
            raise UnavailableError(f"{name} runs on another machine, {info.get('Name')}")
        on_failure.pop_all()
    return ContainerRuntime(name, client, info)


def runs_here(info: Mapping[str, Any]) -> bool:
    """Whether the daemon that gave this ``docker info`` can mount this machine's folders."""
    # Docker Desktop runs in a virtual machine with a name of its own, and shares the user's folders.
    if info.get("OperatingSystem") == "Docker Desktop":
        return True
    return info.get("Name") == os.uname().nodename


def is_rootless(info: Mapping[str, Any]) -> bool:
    """Whether the daemon that gave this ``docker info`` maps a container's root to the calling user."""
    # Docker Desktop for Linux does so too. Under WSL, where the kernel is Microsoft's, it does not.
    is_docker_desktop_vm = str(info.get("KernelVersion")).endswith("-linuxkit")
    # podman has a field for it, and docker a security option.
    return (
        is_docker_desktop_vm or bool(info.get("Rootless")) or "rootless" in str(info.get("SecurityOptions"))
    )


def _account_flags(home: Path) -> list[str]:
    """The flags that give the calling user a name and a home. Many packages ask for both on import."""
    uid, gid = os.getuid(), os.getgid()
    tables = {
        "passwd": f"root:x:0:0::/root:/bin/sh\n{_USER_NAME}:x:{uid}:{gid}::{home}:/bin/sh\n",
        "group": f"root:x:0:\n{_USER_NAME}:x:{gid}:\n",
    }
    flags = [f"--env=HOME={home}", f"--env=USER={_USER_NAME}", f"--env=LOGNAME={_USER_NAME}"]
    for name, content in tables.items():
        store.write(home / f".{name}", content)
        flags.append(f"--volume={home}/.{name}:/etc/{name}:ro")
    return flags


def _has_foreign_files(folder: Path) -> bool:
    for parent, folders, files in os.walk(folder):
        if any(Path(parent, name).lstat().st_uid != os.getuid() for name in (*folders, *files)):
            return True
    return False


def _volume_flags(mounts: Sequence[Mount]) -> list[str]:
    """The flags for these mounts, and for the files that the index settings name."""
    flags = []
    is_writable = dict.fromkeys(indexes.local_paths(), False)
    if bundle := net.ca_bundle():
        is_writable.pop(bundle, None)
        flags.append(f"--volume={_shareable_copy(bundle)}:{_CA_BUNDLE_IN_CONTAINER}:ro")
    for mount in mounts:
        is_writable[mount.path] = mount.writable
    for path, writable in is_writable.items():
        mode = "rw" if writable else "ro"
        flags.append(f"--volume={path}:{path}:{mode}")
    return flags


def _shareable_copy(file: Path) -> Path:
    """A copy of a file in the cache. Docker Desktop for Linux mounts nothing from outside the user's home."""
    content = file.read_bytes()
    copy = store.cache_dir() / "downloads" / f"{store.digest(content)[:12]}-{file.name}"
    if not copy.exists():
        store.write(copy, content)
    return copy


def _ulimit_flags() -> list[str]:
    """Limits that this user can have. podman's own defaults may be higher, and then it does not start."""
    flags = []
    for name, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
        _, limit = resource.getrlimit(kind)
        if limit == resource.RLIM_INFINITY or limit > _HIGHEST_ULIMIT:
            limit = _HIGHEST_ULIMIT
        flags.append(f"--ulimit={name}={limit}:{limit}")
    return flags


def _no_answer(name: str, errors: str) -> UnavailableError:
    if name == "docker" and "permission denied" in errors.lower():
        return UnavailableError("this user may not use docker (join the docker group)")
    plain = text.without_terminal_codes(errors)
    quote = " ".join(text.redact(plain).split())
    if not quote:
        return UnavailableError(f"{name} does not answer")
    # Warnings come first, and the cause last.
    return UnavailableError(f"{name} does not answer ({quote[-_QUOTED_CHARACTERS:]})")


def _docker_client() -> "docker.DockerClient":
    import docker

    # The SDK must talk to the daemon that the command line does, which a context may choose.
    environment = dict(os.environ)
    context = process.run(["docker", "context", "inspect", "--format={{.Endpoints.docker.Host}}"], split=True)
    if context.ok:
        environment.setdefault("DOCKER_HOST", context.output.strip())
    return docker.from_env(environment=environment, timeout=_API_TIMEOUT_SECONDS)


def _podman_client() -> "docker.DockerClient":
    """podman has no daemon, so its API is served for as long as this process lives."""
    import docker

    lifetime = contextlib.ExitStack()
    atexit.register(lifetime.close)
    # A socket's path may have 108 bytes at most, so TMPDIR may be too long.
    folder = lifetime.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
    address = Path(folder, "podman.sock")
    errors_file = Path(folder, "errors.log")
    serve = ["podman", "system", "service", "--time=0", f"unix://{address}"]
    is_running = lifetime.enter_context(process.serving(serve, errors_file))

    deadline = time.monotonic() + _PODMAN_START_SECONDS
    while not _is_listening(address):
        if not is_running():
            raise _no_answer("podman", errors_file.read_text(errors="replace"))
        if time.monotonic() > deadline:
            raise UnavailableError(f"podman did not start within {_PODMAN_START_SECONDS} s")
        process.check_stopped()
        time.sleep(0.02)
    return docker.DockerClient(f"unix://{address}", timeout=_API_TIMEOUT_SECONDS)


def _is_listening(address: Path) -> bool:
    """Whether a Unix socket accepts a connection. Its file exists a moment before it does."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(address)) == 0
