"""Kernels that a library picks by GPU, and kernels that are missing, as real compilers name them."""

import os
import subprocess

import pytest
from support.compilers import nvcc
from support.tools import need

from wheelmatrix.compat.check import check

TEMPLATE = "template <int Arch> __global__ void scan(float *x) { *x = Arch; }\n"
# By object: its arch, and its source.
UNITS = {
    "gemm80": (80, "namespace sm80 { __global__ void gemm(float *x) { *x = 1; } }"),
    "gemm100": (100, "namespace sm100 { __global__ void gemm(float *x) { *x = 2; } }"),
    "scan80": (80, TEMPLATE + "template __global__ void scan<80>(float *);"),
    "scan100": (100, TEMPLATE + "template __global__ void scan<100>(float *);"),
}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for name, (arch, source) in UNITS.items():
        (folder / f"{name}.cu").write_text(source)
        flags = ["-c", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{arch},code=sm_{arch}"]
        nvcc("12.8", *flags, f"{name}.cu", cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("units", "verdicts"),
    [
        ("gemm80 gemm100 scan80 scan100", ["native", "native", "no"]),
        ("gemm80 gemm100 scan80", ["native", "partial", "no"]),
        ("gemm80 scan100", ["partial", "partial", "no"]),
    ],
)
def test_cuda_files_for_one_arch_each(objects, tmp_path, units, verdicts):
    library = tmp_path / "libk.so"
    files = [f"{unit}.o" for unit in units.split()]
    subprocess.run([need("g++"), "-shared", *files, "-o", library], cwd=objects, check=True)
    assert [check(library, gpu=gpu).verdict for gpu in ("A100", "B200", "H100")] == verdicts


def test_hip_files_for_one_arch_each(tmp_path):
    environment = {**os.environ, "HIP_PLATFORM": "amd"}
    for arch in ("gfx908", "gfx90a"):
        source = f"#include <hip/hip_runtime.h>\n__global__ void gemm_{arch}(float *x) {{ *x = 1; }}\n"
        (tmp_path / f"{arch}.hip").write_text(source)
        argv = [need("hipcc"), "-c", "-fPIC", f"--offload-arch={arch}", f"{arch}.hip", "-o", f"{arch}.o"]
        subprocess.run(argv, cwd=tmp_path, env=environment, check=True)
    subprocess.run(
        [need("g++"), "-shared", "gfx908.o", "gfx90a.o", "-o", "libk.so"], cwd=tmp_path, check=True
    )
    verdicts = [check(tmp_path / "libk.so", gpu=gpu).verdict for gpu in ("MI100", "MI210", "MI300X")]
    assert verdicts == ["native", "native", "no"]
