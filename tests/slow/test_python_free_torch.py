"""With each real torch, files that include torch/extension.h are compiled once for all Pythons."""

import pytest
from support.projects import PYPROJECT, Project

LISTS = """
cmake_minimum_required(VERSION 3.26)
project(tiny C CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Torch REQUIRED)
python_add_library(tiny MODULE WITH_SOABI module.c op.cpp k.cu)
target_link_libraries(tiny PRIVATE ${TORCH_LIBRARIES})
install(TARGETS tiny DESTINATION .)
"""
OPERATOR = (
    '#include <torch/extension.h>\nextern "C" int answer() { return torch::ones(42).sum().item<int>(); }\n'
)
KERNEL = "#include <torch/extension.h>\n__global__ void kernel(float *x) { *x = abs(*x); }\n"


@pytest.mark.parametrize("torch", ["2.11", "2.14.1"])
def test_a_second_python_compiles_only_the_module(tmp_path, torch):
    pyproject = PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    pyproject = pyproject.replace("setuptools", "scikit-build-core")
    files = {"pyproject.toml": pyproject, "CMakeLists.txt": LISTS, "op.cpp": OPERATOR, "k.cu": KERNEL}
    smoke = {"run": 'python -c "import torch, tiny; assert tiny.answer() == 42"'}
    project = Project(tmp_path, files)
    project.matrix({"cuda": "13.0", "archs": ["sm_90"], "torch": torch}, python=["3.11", "3.12"], smoke=smoke)
    project.build()
    assert [wheel["shared_across_pythons"] for wheel in project.manifest["wheels"]] == [
        ["k.cu", "op.cpp"]
    ] * 2
    assert "objects: 1 compiled, 2 from the cache" in project.log("*cp312*")
