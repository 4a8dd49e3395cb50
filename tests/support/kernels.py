"""Compiling one kernel with one thread and with several."""

from support import shims
from wheelmatrix.util import store

HEADER = """
struct Pair { int first; short second; };
__device__ inline int twice(int x) { return 2 * x; }
__device__ int offset = 3;
"""
SOURCE = """
#include <outside.h>
extern "C" __global__ void kernel(const Pair pair, volatile int *out) { *out = twice(pair.first) + offset; }
"""


def compile_on(parent, threads, version, flags=""):
    """The kernel's object for two archs, from an empty cache. nvcc must have got the threads."""
    store.remove(parent / "objects")
    toolkit = shims.cuda(version, ["sm_80", "sm_90", "compute_90"])
    spy = parent / "nvcc"
    spy.write_text(f'#!/bin/sh\necho "$*" > last-call\nexec {toolkit["compilers"]["nvcc"]} "$@"\n')
    spy.chmod(0o755)
    toolkit["compilers"]["nvcc"] = str(spy)

    job = shims.Job(parent, files={"k.cu": SOURCE, "outside.h": HEADER}, **toolkit)
    job.run("touch --date=@0 k.cu outside.h")  # A line table holds the time of each source.
    job.run(f"WHEELMATRIX_NVCC_THREADS={threads} nvcc {flags} -I. -c k.cu -o k.o")
    assert ("--threads=" in (job.project / "last-call").read_text()) == (threads > 1)
    return (job.project / "k.o").read_bytes()
