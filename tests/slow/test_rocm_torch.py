"""torch extensions for ROCm, with no `libraries:`, against the stand-in of ``support.rocm_torch``."""

import re

import pytest
import yaml
from support import rocm_torch
from support.projects import KERNEL, PYPROJECT, TORCH_FILES, Project, import_evidence, unpacked, vendor_archs
from support.servers import file_server
from support.tools import wheelmatrix_json

INCLUDES_WHAT_TORCH_DOES = """
#include <ATen/cuda/CUDAContext.h>
#include <ATen/native/cuda/CuFFTUtils.h>
#include <curand_kernel.h>
#include <hipcub/hipcub.hpp>
"""
CALLS_HIPBLASLT = "int create(hipblasLtHandle_t *handle) { return hipblasLtCreate(handle); }\n"
# For ROCm, `find_package(Torch)` includes these files, which every torch has, and links these targets.
LISTS = """
cmake_minimum_required(VERSION 3.26)
project(tiny C CXX HIP)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_path(of_torch LoadHIP.cmake PATHS ENV CMAKE_PREFIX_PATH PATH_SUFFIXES Caffe2/public REQUIRED)
include(${of_torch}/utils.cmake)
include(${of_torch}/LoadHIP.cmake)
if(NOT PYTORCH_FOUND_HIP)
  message(FATAL_ERROR "torch found no HIP")
endif()
python_add_library(tiny MODULE WITH_SOABI module.c k.hip)
target_link_libraries(tiny PRIVATE hip::amdhip64 MIOpen hiprtc::hiprtc roc::hipblaslt roc::hipblas
  hip::hipfft hip::hiprand roc::hipsparse roc::hipsolver)
install(TARGETS tiny DESTINATION .)
"""


@pytest.fixture(scope="module")
def build():
    with file_server(rocm_torch.index()) as server:
        yield {
            "rocm": "6.4",
            "archs": ["gfx942"],
            "torch": rocm_torch.VERSION,
            "torch-index": server.url,
            "python": rocm_torch.PYTHON,
            "toolchain": "conda",
        }


def test_a_published_extension_builds_and_imports(tmp_path, build):
    matrix = {
        "package": "torch-spline-conv==1.2.2",
        "engine": "local",
        "env": {"FORCE_ONLY_CUDA": "1"},
        "builds": [build],
    }
    (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    (record,) = wheelmatrix_json("build", "-f", tmp_path, "-o", tmp_path / "out")["wheels"]

    wheel = tmp_path / "out" / record["file"]
    assert wheel.name.endswith("manylinux_2_28_x86_64.whl")
    assert vendor_archs(wheel) == {"gfx942"}
    assert import_evidence(record)["status"] == "passed"
    site = unpacked(wheel)
    assert b"getCurrentHIPStream" in (site / "torch_spline_conv/_basis_cuda.so").read_bytes()
    assert not list(site.glob("*.libs/*"))
    assert any(source.endswith(".hip") for source in record["shared_across_pythons"])


def test_torchs_headers_compile_and_only_a_call_of_hipblaslt_needs_its_name(tmp_path, build):
    files = {
        "setup.py": TORCH_FILES["setup.py"],
        "module.cpp": "#include <ATen/cuda/CUDAContext.h>\n" + TORCH_FILES["module.cpp"],  # For g++.
        "k.cu": INCLUDES_WHAT_TORCH_DOES + TORCH_FILES["k.cu"],
    }
    project = Project(tmp_path, files)
    project.matrix(build).build()
    assert import_evidence(project.manifest["wheels"][0])["status"] == "passed"

    project.write({"k.cu": files["k.cu"] + CALLS_HIPBLASLT})
    project.build(code=1)
    (error,) = set(re.findall(r":\d+:\d+: (?:fatal )?error: (.*)", project.log()))
    assert error.endswith("is unavailable: add hipblaslt to `libraries:` in the matrix")


def test_cmake_finds_all_that_torch_asks_for(tmp_path, build):
    pyproject = PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    pyproject = pyproject.replace("setuptools", "scikit-build-core")
    project = Project(tmp_path, {"pyproject.toml": pyproject, "CMakeLists.txt": LISTS, "k.hip": KERNEL})
    project.matrix(build).build()

    (record,) = project.manifest["wheels"]
    assert import_evidence(record)["status"] == "passed"
    assert "libhipblaslt" not in import_evidence(record)["reason"]
