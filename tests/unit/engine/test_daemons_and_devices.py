import os

import pytest

from wheelmatrix.engine import containers
from wheelmatrix.vendors import rocm

DESKTOP = {"Name": "docker-desktop", "OperatingSystem": "Docker Desktop"}


@pytest.mark.parametrize(
    ("info", "is_here", "is_rootless"),
    [
        ({"Name": os.uname().nodename}, True, False),
        ({"Name": os.uname().nodename, "SecurityOptions": ["name=rootless"]}, True, True),
        ({"Name": os.uname().nodename, "SecurityOptions": ["name=seccomp"], "Rootless": True}, True, True),
        ({"Name": "another-machine", "OperatingSystem": "Ubuntu 24.04 LTS"}, False, False),
        ({**DESKTOP, "KernelVersion": "6.10.14-linuxkit"}, True, True),
        ({**DESKTOP, "KernelVersion": "5.15.167.4-microsoft-standard-WSL2"}, True, False),
    ],
)
def test_what_a_daemon_says_of_itself(info, is_here, is_rootless):
    assert (containers.runs_here(info), containers.is_rootless(info)) == (is_here, is_rootless)


def test_a_container_joins_the_groups_that_own_the_amd_devices(tmp_path):
    assert rocm.device_groups(tmp_path) == []
    (tmp_path / "kfd").touch()
    assert rocm.device_groups(tmp_path) == [str((tmp_path / "kfd").stat().st_gid)]
