"""Shares for the compilers and engines that the integration tests leave out."""

import pytest
from support.engines import need_engine, need_rocm
from support.machines import Machines
from support.projects import CUDA, PYPROJECT, ROCM, TORCH_FILES, Project

CMAKE_PYPROJECT = PYPROJECT.replace('"setuptools"', '"scikit-build-core"').replace(
    "setuptools.build_meta", "scikit_build_core.build"
)
# The generator is linked from an archive, and writes a header that a kernel needs. The kernels call one
# another, and the library is stripped as pybind11 does it.
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(tiny LANGUAGES C CUDA)
find_package(Python REQUIRED COMPONENTS Development.Module)
add_library(number STATIC number.c)
add_executable(generator generator.c)
target_link_libraries(generator number)
add_custom_command(OUTPUT number.h COMMAND generator > number.h DEPENDS generator)
Python_add_library(tiny MODULE WITH_SOABI module.c a.cu b.cu number.h)
target_include_directories(tiny PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(tiny PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
add_custom_command(TARGET tiny POST_BUILD COMMAND ${CMAKE_STRIP} $<TARGET_FILE:tiny>)
install(TARGETS tiny DESTINATION .)
"""
CMAKE_SOURCES = {
    "number.c": "int number(void) { return 42; }\n",
    "generator.c": """
        #include <stdio.h>
        int number(void);
        int main(void) { printf("#define NUMBER %d\\n", number()); }
    """,
    "a.cu": """
        #include "number.h"
        extern __device__ int helper();
        namespace { __global__ void kernel(int *out) { *out = helper(); } }
        void launch(int *out) { kernel<<<1, 1>>>(out); }
        extern "C" int answer() { return NUMBER; }
    """,
    "b.cu": "__device__ int helper() { return 7; }\n",
}
KERNEL = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
namespace {{ __global__ void kernel(int *out) {{ *out = 1; }} }}
void launch_{name}(int *out) {{ kernel<<<1, 1>>>(out); }}
extern "C" int {name}() {{ return 42; }}
"""


@pytest.mark.parametrize(
    ("build", "flags", "engine"),
    [(CUDA, [], "docker"), (ROCM, [], "local"), (ROCM, ["-fgpu-rdc"], "local")],
    ids=["cuda-in-a-container", "hip", "hip-rdc"],
)
def test_shares_of_an_older_commit_give_the_wheel_of_one_machine(tmp_path, build, flags, engine):
    if engine != "local":
        need_engine(engine)
    if "rocm" in build:
        need_rocm()
    files = {f"{name}.cu": KERNEL.format(name=name) for name in ("answer", "other")}
    project = Project(tmp_path, files, flags=flags).matrix(build, engine=engine)
    machines = Machines(project, tmp_path, in_containers=engine != "local")
    shares = [machines.precompile(number, 2)[0] for number in (1, 2)]
    project.write({"README": "a later commit"})

    from_shares = machines.build("--precompiled", *shares)
    assert "objects: 0 compiled, 3 from the cache" in project.log()
    assert from_shares == machines.build()


def test_shares_of_a_cmake_build_with_a_generator_and_separable_kernels(tmp_path):
    project = Project(tmp_path, {"pyproject.toml": CMAKE_PYPROJECT, "CMakeLists.txt": CMAKE, **CMAKE_SOURCES})
    (project.folder / "setup.py").unlink()
    machines = Machines(project.matrix({**CUDA, "cuda": "13.0"}), tmp_path)
    done = [machines.precompile(number, 2)[1]["done"] for number in (1, 2)]
    assert sorted(text for each in done for text in each.values()) == ["1 of 3 objects", "2 of 3 objects"]
    assert not list((tmp_path / "the shares").rglob("*.whl"))

    from_shares = machines.build("--precompiled", tmp_path / "the shares")
    assert "objects: 0 compiled, 5 from the cache" in project.log()
    assert project.answer() == 42
    assert from_shares == machines.build()


def test_shares_of_the_ninja_build_that_torch_writes(tmp_path):
    build = {"cuda": "13.0", "archs": ["sm_90"], "torch": "2.11"}
    project = Project(tmp_path, TORCH_FILES).matrix(build, build_requires=["ninja"])
    machines = Machines(project, tmp_path)
    done = [machines.precompile(number, 2)[1]["done"] for number in (1, 2)]
    assert [text for each in done for text in each.values()] == ["1 of 2 objects"] * 2

    from_shares = machines.build("--precompiled", tmp_path / "the shares")
    assert "[2/2]" in project.log()  # ninja's count
    assert "objects: 0 compiled, 2 from the cache" in project.log()
    assert from_shares == machines.build()
