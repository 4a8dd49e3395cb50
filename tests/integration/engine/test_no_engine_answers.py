"""A machine that has the program of docker or podman, and gets no answer from it."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.tools import need

from wheelmatrix.engine import containers
from wheelmatrix.util.errors import UnavailableError

pytestmark = pytest.mark.engine_lookup


def test_a_failed_connection_is_explained_and_leaves_no_socket_open(tmp_path, monkeypatch):
    need("docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon.sock")
    gc.collect()
    open_before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    with pytest.raises(UnavailableError, match=r"docker does not answer \(.*no-daemon\.sock"):
        containers.connect("docker")

    assert len(os.listdir("/proc/self/fd")) == open_before  # noqa: PTH208
    gc.collect()  # A socket that was dropped while open would warn now, and warnings are errors.


def test_an_error_that_is_no_utf8_is_quoted(tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_bytes(b"#!/bin/sh\necho 'Acc\xe8s interdit' >&2; exit 1\n")
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match=r"docker does not answer \(Acc\?s interdit\)"):
        containers.connect("docker")


def test_a_podman_that_never_listens_and_ignores_sigterm_is_given_up(tmp_path, monkeypatch):
    script = f"#!/bin/sh\ntrap '' TERM; echo $$ > {tmp_path}/pid; exec sleep 600\n"
    (podman := tmp_path / "podman").write_text(script)
    podman.chmod(0o755)
    connect = (
        "from wheelmatrix.engine import containers\n"
        "containers._PODMAN_START_SECONDS = 1\n"
        "containers.connect('podman')"
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    done = subprocess.run([sys.executable, "-c", connect], capture_output=True, text=True, timeout=120)
    assert "podman did not start within 1 s" in done.stderr
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
