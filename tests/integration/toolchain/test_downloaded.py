"""Builds with the toolchains that need no set-up: NVIDIA's wheels, ROCm 6.4, and the cross compiler."""

import json
import re

import pytest
from support import arm
from support.engines import need_engine, need_rocm
from support.projects import HOST, KERNEL, Project, extension, import_evidence, statuses, vendor_archs
from support.tools import need, wheelmatrix, wheelmatrix_json

from wheelmatrix.util import store

USES_THE_HEADERS = """
#include <cuda.h>
#include <thrust/version.h>
__global__ void kernel(int *out) { *out = 1; }
extern "C" int answer() { return CUDA_VERSION; }
"""

HIP_CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(tiny LANGUAGES C CXX HIP)
find_package(hipblas REQUIRED)
find_package(hipcub REQUIRED)
find_package(hipfft REQUIRED)
find_package(hiprand REQUIRED)
find_package(hipsolver REQUIRED)
find_package(hipsparse REQUIRED)
find_package(rocthrust REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(tiny MODULE WITH_SOABI module.c kernel.hip)
target_link_libraries(tiny PRIVATE roc::hipblas hip::hipcub roc::rocthrust
  hip::hipfft hip::hiprand roc::hipsolver roc::hipsparse)
install(TARGETS tiny DESTINATION .)
"""
HIP_PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "tiny"
version = "1.0"
"""
# The string stream needs a newer libstdc++ than manylinux_2_28 has, unless the link is treated as gcc's is.
HIP_KERNEL = """
#include <hip/hip_runtime.h>
#include <hipblas/hipblas.h>
#include <hipcub/warp/warp_reduce.hpp>
#include <hipfft/hipfft.h>
#include <hiprand/hiprand.h>
#include <hipsolver/hipsolver.h>
#include <hipsparse/hipsparse.h>
#include <thrust/complex.h>
#include <sstream>
static_assert(HIP_VERSION_MAJOR == 6 && HIP_VERSION_MINOR == 4);
__global__ void kernel(float *out) {
    __shared__ hipcub::WarpReduce<float, 32>::TempStorage storage;
    *out = hipcub::WarpReduce<float, 32>(storage).Sum(thrust::complex<float>(out[0], out[1]).real());
}
extern "C" int answer() {
    hipblasHandle_t handle;
    std::stringstream text;
    text << hipblasCreate(&handle);
    text << hipfftCreate(nullptr) << hiprandGetVersion(nullptr);
    text << hipsolverCreate(nullptr) << hipsparseCreate(nullptr);
    return text.str().size();
}
"""
# With no arch of its own, a compiler that is not the shim would choose gfx906.
WAYS_TO_CLANG = """
printf '#if __HIP_DEVICE_COMPILE__ && !__gfx942__\\n#error not the shim\\n#endif\\n' > "$TMPDIR/a.hip"
for compiler in amdclang++ "$(hipconfig -l)/clang" "$ROCM_PATH/lib/llvm/bin/clang++" hipcc; do
    "$compiler" -x hip -nogpuinc -nogpulib -c "$TMPDIR/a.hip" -o "$TMPDIR/a.o"
done
helper=$ROCM_PATH/bin/hipcc_cmake_linker_helper
"$helper" "$(hipconfig -l)" -nogpuinc -nogpulib -c "$TMPDIR/a.hip" -o "$TMPDIR/a.o"
"""
# What `dnf install extra-devel` would leave in the image.
INSTALL_EXTRA = """
mkdir -p /usr/include /usr/lib64
echo 'extern "C" int extra();' > /usr/include/extra.h
echo 'int extra(void) { return 7; }' | cc -shared -fPIC -x c - -o /usr/lib64/libextra.so
"""


def test_cuda_13_5_comes_from_nvidias_wheels_of_one_release(tmp_path):
    project = Project(tmp_path, {"k.cu": USES_THE_HEADERS}, libraries=("cudart",))
    project.matrix({"cuda": "13.5", "archs": ["sm_107"]})
    lock = wheelmatrix_json("lock", "-f", project.folder / "matrix.yaml")
    project.build("--locked")

    (record,) = project.manifest["wheels"]
    assert (record["archs"], record["provenance"]["toolchain"]) == (["sm_107"], "pip")
    assert statuses(record)["import"] == "passed"
    versions = dict(line.split("==") for line in record["provenance"]["packages"] if "==" in line)
    # NVIDIA may publish one part of a release again, as 13.5.79.post1.
    parts = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt")
    assert len({versions[name].partition(".post")[0] for name in parts}) == 1
    assert versions["nvidia-cuda-runtime"].startswith("13.5.")
    (wheels,) = [pins for key, pins in lock["requirements"].items() if "cuda-toolkit" in key]
    assert all("--hash=sha256:" in pin for pin in wheels)
    assert "auditwheel" in lock["requirements"]


def test_rocm_6_4_builds_with_its_libraries_and_no_installation(tmp_path):
    files = {"CMakeLists.txt": HIP_CMAKE, "pyproject.toml": HIP_PYPROJECT, "kernel.hip": HIP_KERNEL}
    project = Project(tmp_path, files)
    libraries = ["hipBLAS", "rocThrust", "hipCUB", "hipFFT", "hipRAND", "hipSOLVER", "hipSPARSE"]
    build = {"rocm": "6.4", "archs": ["gfx942"], "libraries": libraries}
    project.matrix(build, toolchain="conda", before_build=WAYS_TO_CLANG)
    project.build()

    (wheel,) = project.wheels
    (record,) = project.manifest["wheels"]
    assert wheel.name.endswith("manylinux_2_28_x86_64.whl")
    assert (vendor_archs(wheel), record["needs_rocm"]) == ({"gfx942"}, 6)
    needed = set(re.findall(rb"lib\w+\.so\.\d+", extension(wheel).read_bytes()))
    assert {b"libhipblas.so.2", b"libamdhip64.so.6"} <= needed
    assert {b"libhipfft.so.0", b"libhiprand.so.1", b"libhipsolver.so.0", b"libhipsparse.so.1"} <= needed
    imported = import_evidence(record)
    assert imported["status"] == "passed"
    assert re.fullmatch(
        r"with libamdhip64\.so\.6\S* from conda-forge and against stubs of libhipblas, .*", imported["reason"]
    )
    # The toolchain's real path in a command would make the wheel depend on where the cache lies.
    commands = "".join(re.findall(r"wheelmatrix: ran in .*", project.log()))
    assert "libamdhip64" in commands
    assert f"{store.cache_dir()}/toolchains/rocm" not in commands


@pytest.mark.parametrize(
    ("arch", "flags", "version"),
    [("gfx942", ["-Werror"], 5), ("gfx11-generic", [], 6), ("gfx942", ["-mcode-object-version=4"], 4)],
)
def test_rocm_code_objects_are_version_5_unless_another_is_needed(tmp_path, arch, flags, version):
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=flags)
    project.matrix({"rocm": "6.4", "archs": [arch]}, toolchain="conda").build()
    # An ELF header for AMD's HSA, whose next byte counts the versions from 2.
    found = re.findall(rb"\x7fELF\x02\x01\x01\x40(.)", extension(project.wheels[0]).read_bytes())
    assert {byte[0] + 2 for byte in found} == {version}


@pytest.mark.parametrize(
    ("at_import", "code", "words"),
    [
        ("int version; if (hipRuntimeGetVersion(&version) != hipSuccess) abort();", 0, "from conda-forge"),
        ("int version; if (hipRuntimeGetVersion(&version) == hipSuccess) abort();", 1, "SIGABRT"),
        # This function came with HIP 6.4, and conda-forge's runtime may be older.
        ("(void) hipEventRecordWithFlags(nullptr, nullptr, 0);", 0, "libamdhip64"),
    ],
)
def test_a_real_hip_runtime_judges_the_import(tmp_path, at_import, code, words):
    source = f"{KERNEL}__attribute__((constructor)) static void start() {{ {at_import} }}\n"
    project = Project(tmp_path, {"k.cu": source}).matrix(
        {"rocm": "6.4", "archs": ["gfx942"]}, toolchain="conda"
    )
    errors = project.build(code=code).stderr
    assert words in (errors if code else import_evidence(project.manifest["wheels"][0])["reason"])


@pytest.mark.slow
def test_clang_sees_the_headers_and_libraries_of_the_image(tmp_path):
    need_engine("docker")
    source = "#include <extra.h>\n" + KERNEL.replace("42", "extra()")
    project = Project(tmp_path, {"k.cu": source}, flags=["-lextra"])
    project.matrix({"rocm": "6.4", "archs": ["gfx942"]}, engine="docker", before_all=INSTALL_EXTRA).build()
    assert "from conda-forge" in import_evidence(project.manifest["wheels"][0])["reason"]


def test_a_rocm_that_needs_an_image_is_locked_by_its_base_and_asks_for_an_engine(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix({"rocm": "7.1", "archs": ["gfx942"]}, engine="auto")
    # With no program on PATH, there is no docker and no podman.
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(need("git"))
    env = {"PATH": str(programs), "WHEELMATRIX_MANYLINUX_IMAGE": ""}
    lock = wheelmatrix_json("lock", "-f", project.folder / "matrix.yaml", env=env)
    assert (list(lock["images"]), lock["debian"]) == (["manylinux_2_28_x86_64"], {})
    assert "this machine lacks ROCm 7.1" in project.build("--locked", code=3, env=env).stderr


def test_the_lock_pins_debians_packages_by_hash(tmp_path):
    project = Project(tmp_path, {}).matrix({"rocm": "6.4", "archs": ["gfx942"], "libraries": ["hipblas"]})
    lock = wheelmatrix_json("lock", "-f", project.folder / "matrix.yaml")
    (packages,) = lock["debian"].values()
    assert any("libhipblas-dev" in package["file"] for package in packages)
    assert all(len(package["sha256"]) == 64 for package in packages)
    assert any("hip-runtime-amd" in key for key in lock["conda"])
    assert "://" not in json.dumps(lock)


def test_an_aarch64_wheel_is_built_here_and_tested_under_qemu(tmp_path):
    need("qemu-aarch64")
    project = arm.project(tmp_path, "setuptools", cuda=False)
    project.matrix({"cpu": True, "platform": "aarch64"}, smoke=arm.SMOKE).build()
    wheelmatrix("smoke", project.output, "-f", project.folder / "matrix.yaml", "--level", "cpu")

    (wheel,) = project.wheels
    (record,) = project.manifest["wheels"]
    assert wheel.name.endswith("manylinux_2_28_aarch64.whl")
    assert arm.machine_of(wheel) == "AArch64"
    passed = {item["level"]: item["reason"] for item in record["evidence"] if item["status"] == "passed"}
    assert "qemu" in passed["import"]
    assert "qemu" in passed["cpu"]


def test_without_qemu_an_aarch64_cell_is_unavailable(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix({"cpu": True, "platform": "aarch64"})
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(need("git"))
    assert "install qemu-user" in project.build(code=3, env={"PATH": str(programs)}).stderr


def test_a_library_that_the_machines_rocm_lacks_is_named_before_the_build(tmp_path):
    need_rocm()
    project = Project(tmp_path, {"k.cu": KERNEL})
    project.matrix({"rocm": "5.2", "archs": ["gfx906"], "libraries": ["hipsparselt"]})
    refused = project.build(code=3).stderr
    assert "needs hipsparselt of ROCm 5.2" in refused
