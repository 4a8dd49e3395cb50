"""Each row of the CUDA table that conda-forge has a compiler for."""

import pytest
from support import compilers, kernels
from support.nvcc_facts import check_row

LTO = "-dc -gencode=arch=compute_80,code=lto_80 -gencode=arch=compute_90,code=lto_90"


@pytest.mark.parametrize("version", ["12.0", "12.1", "12.2", "12.4", "12.6", "12.9", "13.1", "13.2"])
def test_a_row_is_what_its_nvcc_says(version, tmp_path):
    host = ("gxx_linux-64=12", "sysroot_linux-64=2.28")
    prefix = compilers.conda_prefix(f"cuda-version={version}", "cuda-nvcc", "cuda-cudart-dev", *host)
    check_row(version, prefix, tmp_path)


@pytest.mark.parametrize("flags", ["", "-rdc=true", "-lineinfo", LTO])
@pytest.mark.parametrize("version", ["12.0", "12.2", "12.6", "12.9", "13.2"])
def test_threads_do_not_change_the_object(tmp_path, version, flags):
    assert kernels.compile_on(tmp_path, 2, version, flags) == kernels.compile_on(tmp_path, 1, version, flags)
