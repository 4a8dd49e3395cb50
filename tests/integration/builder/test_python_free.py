"""Whole builds, in which Pythons share the files that include their headers and use nothing of them."""

import pytest
from support.projects import CPU, CUDA, KERNEL, MODULE, Project

CMAKE_PYPROJECT = """
[build-system]
requires = ["scikit-build-core", "pybind11", "cmake", "ninja"]
build-backend = "scikit_build_core.build"

[project]
name = "tiny"
version = "1.0"
"""
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.24)
project(tiny LANGUAGES CXX)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(tiny bindings.cpp work.cpp)
install(TARGETS tiny DESTINATION .)
"""
COMMON = "#include <pybind11/pybind11.h>\n#include <vector>\nnamespace py = pybind11;\nint answer();\n"
BINDINGS = '#include "common.h"\nPYBIND11_MODULE(tiny, module) { module.def("answer", answer); }\n'
WORK = '#include "common.h"\nint answer() { return std::vector<int>{42}.front(); }\n'
SMOKE = {"run": 'python -c "import tiny; assert tiny.answer() == 42"'}


def shared_sources(project):
    return [wheel.get("shared_across_pythons", []) for wheel in project.manifest["wheels"]]


@pytest.mark.parametrize("is_on", [True, False])
def test_setuptools(tmp_path, is_on):
    """These Pythons were built with other flags each, which setuptools passes on."""
    files = {"k.cu": f"#include <Python.h>\n{KERNEL}", "host.cpp": "#include <Python.h>\nint host;\n"}
    project = Project(tmp_path, {"module.c": MODULE, **files}, host_flags=["-O3"])
    pythons = ["3.11", "3.12", "3.14t"] if is_on else ["3.11", "3.12"]
    project.matrix(
        CUDA, python=pythons, smoke=SMOKE, **{} if is_on else {"share_across_pythons": False}
    ).build()

    assert shared_sources(project) == [["host.cpp", "k.cu"] if is_on else []] * len(pythons)
    further = "1 compiled, 2 from the cache" if is_on else "3 compiled, 0 from the cache"
    assert project.log().count(f"objects: {further}") == (2 if is_on else len(pythons))


def test_cmake_and_pybind11(tmp_path):
    files = {"common.h": COMMON, "bindings.cpp": BINDINGS, "work.cpp": WORK}
    project = Project(tmp_path, {"pyproject.toml": CMAKE_PYPROJECT, "CMakeLists.txt": CMAKE_LISTS, **files})
    project.matrix(CPU, python=["3.11", "3.13"], smoke=SMOKE).build()
    assert shared_sources(project) == [["work.cpp"]] * 2
    assert "objects: 1 compiled, 1 from the cache" in project.log("*cp313*")
