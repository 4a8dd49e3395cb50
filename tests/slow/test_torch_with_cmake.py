"""A torch extension that scikit-build-core builds, and that leaves it to CMake to find torch."""

from support.projects import PYPROJECT, TORCH_FILES, Project, statuses

LISTS = """
cmake_minimum_required(VERSION 3.26)
project(tiny CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Torch REQUIRED)
python_add_library(tiny MODULE WITH_SOABI module.cpp k.cu)
target_link_libraries(tiny PRIVATE ${TORCH_LIBRARIES})
install(TARGETS tiny DESTINATION .)
"""


def test_find_package_finds_the_jobs_torch(tmp_path):
    pyproject = PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    pyproject = pyproject.replace("setuptools", "scikit-build-core")
    project = Project(tmp_path, TORCH_FILES | {"pyproject.toml": pyproject, "CMakeLists.txt": LISTS})
    project.matrix({"cuda": "13.0", "archs": ["sm_90"], "torch": "2.11"}, python=["3.12"]).build()
    (record,) = project.manifest["wheels"]
    assert (record["archs"], statuses(record)["import"]) == (["sm_90"], "passed")
