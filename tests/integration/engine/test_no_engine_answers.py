"""A machine that has the docker client and no daemon."""

import gc
import os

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
