"""A change of an outside header reaches the GPU code, even where only an attribute or a NaN shows it."""

import pytest
from support import shims

HEADER = """
constexpr int cluster = 4, registers = 32, blocks = 2, threads = 64;
#define NOT_A_NUMBER __builtin_nanf("1")
"""
SOURCE = """
#include <outside.h>
__global__ void __cluster_dims__(cluster, 1, 1) clustered(int *out) { *out = 1; }
__global__ void __launch_bounds__(64, 1, blocks) bounded(float *out) { *out = NOT_A_NUMBER; }
__global__ void __block_size__((threads, 1, 1)) sized(int *out) { *out = 2; }
__global__ void __maxnreg__(registers) limited() {
#pragma unroll
    for (int i = 0; i < 2500; i++) asm volatile("// as much PTX as a real kernel has");
}
"""
# The text of the header before and after, and what the PTX must then hold.
CHANGES = [
    ("cluster = 4", "cluster = 2", b".reqnctapercluster 2,"),
    ("registers = 32", "registers = 40", b".maxnreg 40"),
    ("blocks = 2", "blocks = 3", b".maxclusterrank 3"),
    ("threads = 64", "threads = 96", b".reqntid 96,"),
    ('nanf("1")', 'nanf("2")', b"%d" % 0x7FC00002),
    ("NUMBER __builtin", "NUMBER -__builtin", b"%d" % (0xFFC00001 - 2**32)),
]


def compiled(machine, header):
    files = {"k.cu": SOURCE, machine / "shared/outside.h": header}
    job = shims.Job(machine, files=files, **shims.cuda("13.0", ["compute_90"]))
    job.run(f"nvcc --no-compress -I{machine}/shared -c k.cu -o k.o")
    return (job.project / "k.o").read_bytes()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return tmp_path_factory.mktemp("machine")


@pytest.fixture(scope="module")
def first_object(machine):
    return compiled(machine, HEADER)


@pytest.mark.parametrize(("old", "new", "ptx"), CHANGES, ids=[new for _, new, _ in CHANGES])
def test_a_changed_constant_gives_a_new_kernel(machine, first_object, old, new, ptx):
    assert ptx not in first_object
    assert ptx in compiled(machine, HEADER.replace(old, new))
