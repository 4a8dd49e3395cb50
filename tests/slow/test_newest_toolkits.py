"""The releases of CUDA that come only as wheels, and the newest torch."""

import pytest
from support.machines import Machines
from support.projects import KERNEL, TORCH_FILES, Project, extension, statuses, unpacked

CALLS_THE_DRIVER_AND_NVRTC = """
#include <cuda.h>
#include <nvrtc.h>
extern "C" int versions(int *major, int *minor) { return nvrtcVersion(major, minor) + cuInit(0); }
"""


@pytest.mark.parametrize("version", ["13.3", "13.4"])
def test_a_release_that_conda_forge_lacks(tmp_path, version):
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix({"cuda": version, "archs": ["sm_90"]})
    project.build()
    (record,) = project.manifest["wheels"]
    assert record["provenance"]["compiler"].startswith(f"nvcc {version}.")
    assert (record["archs"], statuses(record)["import"]) == (["sm_90"], "passed")


def test_threads_do_not_change_the_wheel(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL})
    build = {"cuda": "13.5", "archs": ["sm_80", "sm_90"]}
    machines = Machines(project, tmp_path)

    project.matrix(build, jobs=1)
    (on_one_core,) = machines.build()
    project.matrix(build, jobs=2)
    assert machines.build() == [on_one_core]


def test_the_driver_and_a_library_can_be_linked(tmp_path):
    files = {"k.cu": KERNEL + CALLS_THE_DRIVER_AND_NVRTC}
    project = Project(tmp_path, files, libraries=("cudart_static", "cuda", "nvrtc"))
    stubs = {"LDFLAGS": "-L$CUDA_HOME/lib64/stubs"}
    project.matrix({"cuda": "13.5", "archs": ["sm_90"]}, libraries=["nvrtc"], env=stubs).build()
    (wheel,) = project.wheels
    metadata = next(unpacked(wheel).glob("*.dist-info/METADATA")).read_text()
    assert "Requires-Dist: nvidia-cuda-nvrtc>=13.5" in metadata
    assert b"libcuda.so.1" in extension(wheel).read_bytes()


@pytest.mark.parametrize(
    ("torch", "cuda", "platform"), [("2.16", "13.2", "x86_64"), ("2.11", "13.0", "aarch64")]
)
def test_a_torch_extension(tmp_path, torch, cuda, platform):
    project = Project(tmp_path, TORCH_FILES)
    build = {"cuda": cuda, "archs": ["sm_90"], "torch": torch, "platform": platform}
    project.matrix(build, smoke={"timeout": "20m"}).build()
    (record,) = project.manifest["wheels"]
    assert (record["archs"], statuses(record)["import"]) == (["sm_90"], "passed")
