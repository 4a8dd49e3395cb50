"""The types and the parser that the command line shares with every selector."""

import pytest

from wheelmatrix.machine_facts import Machine, find_toolkit


def test_a_machines_versions_are_ordered_by_their_numbers():
    machine = Machine().replace(glibc="2.9", driver="1000.1", torch="2.10.1")
    assert machine.glibc < "2.28"
    assert machine.driver > "580"
    assert machine.torch.minor_release == "2.10"
    assert machine.with_rocm(["7.9", "7.14"]).with_its_rocm_in_torch().torch_rocm == "7.14"


@pytest.mark.parametrize(
    ("text", "toolkit"),
    [
        ("cu128", ("cuda", 12, 8)),
        ("2.9.1+cu130torch2.9", ("cuda", 13, 0)),
        ("cu92", ("cuda", 9, 2)),
        ("cuda-12.6", ("cuda", 12, 6)),
        ("nvidia/cuda:12.4.1-cudnn-devel", ("cuda", 12, 4)),
        ("CUDA 12080", ("cuda", 12, 8)),
        ("rocm6.2.4", ("rocm", 6, 2)),
        ("rocm10.1", ("rocm", 10, 1)),
        ("rocm64", ("rocm", 6, 4)),
        ("cu12", None),
        ("cuda12x", None),
        ("cudnn9.1", None),
        ("rocm10", None),
        ("cpu.v3", None),
    ],
)
def test_the_toolkit_that_a_text_names(text, toolkit):
    assert find_toolkit(text) == toolkit
