"""Asking real uv, real pip and `select` which wheel variant a machine gets from one index."""

import contextlib
import os
import shlex
import shutil
from typing import NamedTuple

from support import servers
from support import wheelhouses as w
from support.tools import wheelmatrix
from wheelmatrix.compat import check, choose
from wheelmatrix.machine_facts import Machine
from wheelmatrix.publish.client import selection
from wheelmatrix.publish.client.selection import Index
from wheelmatrix.release import files
from wheelmatrix.util.errors import FailedError
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.vendors import devices, drivers

VARIANTS = {
    "cu126.volta": "sm_70 sm_75",
    "cu128.ampere": "sm_80 sm_86 compute_80",
    "cu128.hopper": "sm_90a",
    "cu130.hopper": "sm_90",
    "cu128.blackwell": "sm_100a sm_120",
    "rocm6.4": "gfx90a",
    "cpu": "",
}


class Choices(NamedTuple):
    """The label that each one took; empty where it refused."""

    uv: str
    pip: str
    select: str


@contextlib.contextmanager
def variant_index(folder, pythons, held_by_label=VARIANTS, **options):
    """Serve an index of wheel variants with its selector. The server has its ``house`` and ``site``."""
    house, site = folder / "house", folder / "site"
    tags = [
        f"{p.interpreter_tag}-{p.abi_tag}-manylinux_2_17_x86_64" for p in map(PythonVersion.parse, pythons)
    ]
    built = [
        w.record(house, label, held, naming="variant", tag=tag, **options)
        for label, held in held_by_label.items()
        for tag in tags
    ]
    w.write(house, built)
    with servers.file_server(site) as server:
        wheelmatrix("publish", house, "--to", site, "--selector", server.url)
        server.house, server.site = house, site
        yield server


def machine_variables(gpu, cuda):
    """What makes the selector, and uv's own provider, see this GPU and a driver for this CUDA version."""
    variables = {"WHEELMATRIX_GPU": gpu, "WHEELMATRIX_DRIVER": cuda}
    if cuda:
        variables["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = gpu
        variables["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = cuda
    return variables


def installed_by(command, venv, variables):
    """The label of the demo that a command installs into an empty environment."""
    for old in venv.site.glob("demo*"):
        shutil.rmtree(old)
    assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    done = venv.shell(f"{assignments} {command}")
    if done.returncode:
        assert "fits this machine" in done.stderr, done.stderr
    return venv.imported().partition(" ")[0]


def choices(server, venv, python, gpu, cuda):
    """What each one chooses. None may choose a wheel that `check` refuses."""
    variables = machine_variables(gpu, cuda)
    index = f"--index-url {server.url}/simple/"
    driver = drivers.parse(cuda) if cuda else ""
    glibc = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    machine = Machine(gpus=(devices.find(gpu),), driver=driver, python=python, platform="x86_64", glibc=glibc)
    try:
        wanted = selection.requirement("demo")
        selected = selection.select(wanted, Index(server.url), machine, choose.Criteria()).label
    except FailedError:
        selected = ""
    made = Choices(
        uv=installed_by(f"uv pip install demo --preview-features wheel-variants {index}", venv, variables),
        pip=installed_by(f"pip install demo {index}", venv, variables),
        select=selected,
    )

    # The CPU wheel needs no GPU. `check` says only that it cannot tell where its kernels come from.
    abi = PythonVersion.parse(python).abi_tag
    for wheel in files.read(server.house).wheels:
        if wheel.label in made and f"-{abi}-" in wheel.file:
            verdict = check.check(
                server.house / wheel.file, gpu=gpu, driver=driver or None, python=python
            ).verdict
            assert verdict in (("unknown",) if wheel.label == "cpu" else ("native", "jit")), (
                wheel.file,
                gpu,
                cuda,
            )
    return made
