"""Real uv with wheel variants, real pip with the selector, and `select`, on over 100 machines."""

import pytest
from support import installers, servers

from wheelmatrix import machine_facts
from wheelmatrix.toolchain import pythons
from wheelmatrix.util.versions import PythonVersion
from wheelmatrix.vendors import devices

PYTHONS = ("3.11", "3.12", "3.14t")
CAPABILITIES = ("6.0", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0", "12.1")
CUDA_OF_DRIVERS = ("11.8", "12.2", "12.8", "13.0")


def is_possible(gpu, cuda):
    """A driver that is older than a GPU does not see it."""
    first_cuda = devices.families()[devices.find(gpu).arch].cuda
    return machine_facts.numbers(cuda) >= machine_facts.numbers(first_cuda)


MACHINES = [(gpu, cuda) for gpu in CAPABILITIES for cuda in CUDA_OF_DRIVERS if is_possible(gpu, cuda)]
MACHINES += [("gfx90a", ""), ("gfx1100", "")]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with installers.variant_index(tmp_path_factory.mktemp("variants"), PYTHONS) as server:
        yield server


@pytest.mark.parametrize("python", PYTHONS)
def test_they_choose_the_same_wheel_or_a_safe_one(index, tmp_path, python):
    assert len(MACHINES) * len(PYTHONS) >= 100
    venv = servers.Venv(tmp_path / "venv", pythons.provide(PythonVersion.parse(python)))
    differences = {}
    for gpu, cuda in MACHINES:
        made = installers.choices(index, venv, python, gpu, cuda)
        assert made.pip == made.select, (gpu, cuda)
        if made.uv != (made.select or "cpu"):
            differences[gpu, cuda] = (made.uv, made.select)
    assert differences == {
        # sm_100a cannot be claimed, so uv takes the PTX of another variant.
        ("10.0", "12.8"): ("cu128.ampere", "cu128.blackwell"),
        ("10.0", "13.0"): ("cu128.ampere", "cu128.blackwell"),
        # uv cannot read an AMD GPU.
        ("gfx90a", ""): ("cpu", "rocm6.4"),
    }
