"""The load and gpu levels against a stand-in driver. benchmarks/gpu_agreement.py uses a real one."""

import os
import subprocess
from pathlib import Path

import pytest
from support.smoke import LINUX, compiled, evidence, expect, native_wheel, python_wheel
from support.tools import ROOT, need
from support.wheels import bundle, fatbin, library, wheel

from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.verify import smoke

STANDIN = (ROOT / "tests/support/standin_driver.c").read_text()
# Stands for a kernel launch: it hands the library's own first container to the driver.
LAUNCHER = """
#include <dlfcn.h>
extern const char code[] __attribute__((visibility("hidden")));
int launch(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module;
    int (*init)(), (*retain)(), (*use)(), (*load)();
    init = dlsym(driver, "cuInit"), retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
    use = dlsym(driver, "cuCtxSetCurrent"), load = dlsym(driver, "cuModuleLoadData");
    return init(0) || retain(&context, 0) || use(context) || load(&module, code);
}
"""
LAUNCH = "python -c 'import demo; assert demo.lib.launch() == 0'"
USE_THE_GPU = 'import ctypes; assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0'


@pytest.fixture(autouse=True)
def driver(tmp_path, monkeypatch, index):
    folder = tmp_path / "driver"
    folder.mkdir()
    (folder / "libcuda.so.1").write_bytes(compiled(STANDIN))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("STANDIN_GPUS", "sm_90")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return folder


def cuda_wheel(folder, *containers):
    return native_wheel(folder, compiled(LAUNCHER, containers=containers or (fatbin("sm_90"),)))


def test_load_credits_the_gpu_and_skips_link_stubs(tmp_path):
    path = cuda_wheel(tmp_path, fatbin("sm_80", "sm_90"), fatbin("sm_90"), fatbin("sm_75", kernels=False))
    found = expect(path, "load", "passed", "2 containers")
    assert (found.gpu, found.gpu_arch) == ("Stand-in sm_90", "sm_90")
    assert found.driver
    assert smoke.lacking()["load"] == ""


def test_one_container_without_an_image_fails(tmp_path):
    path = cuda_wheel(tmp_path, fatbin("sm_90"), fatbin("sm_80"))
    expect(path, "load", "failed", "demo/libdemo.so: 1 of 2 containers", "holds sm_80")
    expect(path, "load", "not-run", "arch-coverage", partial=True)


def test_a_vendored_library_may_be_ragged_but_must_serve(tmp_path):
    ragged = library(fatbin("sm_90"), fatbin("sm_80"))
    expect(wheel(tmp_path, {"demo.libs/libx.so": ragged}), "load", "passed")
    expect(wheel(tmp_path, {"demo.libs/libx.so": library(fatbin("sm_80"))}), "load", "failed")


def test_one_of_several_alternatives_must_load(tmp_path):
    old, new = library(fatbin("sm_80")), library(fatbin("sm_90"))
    files = {"demo/libx_cuda118.so": old, "demo/libx_cuda128.so": new}
    expect(wheel(tmp_path, files), "load", "passed", "1 container;", "do not load: demo/libx_cuda118.so")
    expect(wheel(tmp_path, {**files, "demo/liby_cuda128.so": old}), "load", "failed", "liby_cuda128")
    expect(wheel(tmp_path, dict.fromkeys(files, old)), "load", "failed")


@pytest.mark.parametrize(
    ("linked", "relocatable", "status"),
    [
        (["sm_80"], ["sm_80 compute_80"], "passed"),
        ([], ["compute_80"], "passed"),
        ([], ["compute_100"], "failed"),
        (["sm_80"], ["sm_80"], "failed"),
        (["sm_80"], ["sm_80 compute_80", "sm_80"], "failed"),
        (["sm_80", "sm_75"], ["sm_80 compute_80"], "failed"),
        (["sm_80", "sm_80"], ["sm_80 compute_80"], "failed"),
        (["sm_80", "sm_80"], ["sm_80 compute_80", "sm_80 compute_80"], "not-run"),
    ],
)
def test_relocatable_ptx_replaces_only_the_product_of_its_link(tmp_path, linked, relocatable, status):
    code = library(*map(fatbin, linked), relocatable=[fatbin(*held.split()) for held in relocatable])
    expect(wheel(tmp_path, {"demo/libx.so": code}), "load", status)


def test_a_wheel_built_for_other_gpus_has_not_failed(tmp_path):
    path = cuda_wheel(tmp_path, fatbin("sm_80"))
    found = evidence(path, "load", "gpu", gpu="false", archs=("sm_80",))
    assert [(item.status, item.reason) for item in found] == 2 * [
        ("not-run", "built for sm_80, and this GPU is sm_90")
    ]
    expect(path, "load", "failed", archs=("sm_80", "sm_90"))


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        ("crash", "failed", "loading demo/libdemo.so crashed with SIGSEGV"),
        ("hang", "failed", "timed out"),
        ("222", "failed", "update the driver"),
        ("2", "not-run", "gave 2"),
    ],
)
def test_trouble_in_the_driver(tmp_path, monkeypatch, how, status, words):
    monkeypatch.setenv("STANDIN_LOAD", how)
    expect(cuda_wheel(tmp_path), "load", status, words, timeout=10 if how == "hang" else 120)


def test_nothing_passes_without_a_gpu_gpu_code_or_a_command(tmp_path, monkeypatch):
    expect(python_wheel(tmp_path), "load", "not-run", "no GPU code")
    expect(cuda_wheel(tmp_path, fatbin("sm_90", kernels=False)), "load", "not-run")
    expect(cuda_wheel(tmp_path), "gpu", "not-run", "smoke.gpu")
    monkeypatch.setenv("STANDIN_GPUS", "")
    for level in ("load", "gpu"):
        expect(cuda_wheel(tmp_path), level, "not-run", "no NVIDIA GPU", gpu="true")


def test_the_gpu_command(tmp_path):
    path = cuda_wheel(tmp_path)
    assert expect(path, "gpu", "passed", gpu=LAUNCH).command == LAUNCH
    expect(path, "gpu", "failed", "exited with 1: wrong sum", gpu="python -c 'exit(\"wrong sum\")'")


@pytest.mark.parametrize(
    "command",
    [
        "true",
        "python -c 'import demo'",
        f"python -c 'import demo; {USE_THE_GPU}'",
        "python -c 'import demo; demo.lib.launch()'",
    ],
)
def test_a_command_that_does_not_need_the_wheels_kernels_proves_nothing(tmp_path, command):
    expect(
        cuda_wheel(tmp_path), "gpu", "not-run", "also passes with the wheel's kernels disabled", gpu=command
    )


def test_a_command_that_works_only_once_does_not_pass(tmp_path):
    expect(cuda_wheel(tmp_path), "gpu", "failed", gpu=f"mkdir {tmp_path}/once")


CUDA = Toolkit("cuda", 12, 8)
DRIVER = """
import ctypes, os
assert os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
driver = ctypes.CDLL("libcuda.so.1")
ARGUMENTS = [ctypes.c_long(number) for number in range(1, 12)]
"""
BY_NAME = "def go(): assert driver.cuLaunchKernel(*ARGUMENTS) == 0"
BY_ADDRESS = """
def go():
    address = ctypes.c_void_p()
    assert driver.cuGetProcAddress_v2(b"cuLaunchKernel", ctypes.byref(address), 12000, 0, None) == 0
    assert ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_long] * 11)(address.value)(*ARGUMENTS) == 0
"""
LINKED = (
    "int cuLaunchKernel(); int go(void) { return cuLaunchKernel(1L,2L,3L,4L,5L,6L,7L,8L,9L,10L,11L) != 0; }"
)
GO = "python -c 'import demo; demo.go()'"


@pytest.mark.parametrize("launch", [BY_NAME, BY_ADDRESS], ids=["dlsym", "cuGetProcAddress"])
def test_kernels_made_at_run_time_pass_if_the_wheels_python_code_launches_one(tmp_path, launch):
    path = python_wheel(tmp_path, DRIVER + launch)
    expect(path, "gpu", "passed", "own code launched", gpu=GO, toolkit=CUDA)
    expect(path, "gpu", "not-run", "launched no kernel", gpu="python -c 'import demo'", toolkit=CUDA)
    by_the_test = "python -c 'from demo import *; assert driver.cuLaunchKernel(*ARGUMENTS) == 0'"
    expect(path, "gpu", "not-run", "launched no kernel", gpu=by_the_test, toolkit=CUDA)


def test_kernels_made_at_run_time_pass_if_the_wheels_library_launches_one(tmp_path, driver):
    linked = compiled(LINKED, f"-L{driver}", "-l:libcuda.so.1")
    path = native_wheel(tmp_path, linked)
    command = "test \"$CUDA_VISIBLE_DEVICES\" != -1 && python -c 'import demo; assert demo.lib.go() == 0'"
    expect(path, "gpu", "passed", gpu=command, toolkit=CUDA, runtime_kernels=True)


def test_a_launch_that_fails_or_that_torch_makes_does_not_count(tmp_path, driver):
    failing = python_wheel(tmp_path / "a", DRIVER + "def go(): driver.cuLaunchKernel(*ARGUMENTS[::-1])")
    expect(failing, "gpu", "not-run", "launched no kernel", gpu=GO, toolkit=CUDA)

    torch = tmp_path / "libtorch_cuda.so"
    torch.write_bytes(compiled(LINKED, f"-L{driver}", "-l:libcuda.so.1"))
    through_torch = python_wheel(
        tmp_path / "b", DRIVER + f"def go(): assert ctypes.CDLL('{torch}').go() == 0"
    )
    expect(through_torch, "gpu", "not-run", "launched no kernel", gpu=GO, toolkit=CUDA)


def test_a_test_of_kernels_made_at_run_time_must_need_the_gpu(tmp_path):
    expect(
        python_wheel(tmp_path), "gpu", "not-run", "GPU hidden", gpu="python -c 'import demo'", toolkit=CUDA
    )


def test_a_linux_driver_says_nothing_about_a_windows_wheel(tmp_path):
    path = wheel(tmp_path, {"demo/k.fatbin": fatbin("sm_90")}, tag="py3-none-win_amd64")
    expect(path, "load", "not-run", "win_amd64")


def test_the_commands_tools_do_not_hide_an_undeclared_dependency(tmp_path, index):
    python_wheel(index, name="tool")
    expect(
        cuda_wheel(tmp_path), "gpu", "passed", gpu=f"python -c 'import tool' && {LAUNCH}", requires=("tool",)
    )
    expect(python_wheel(tmp_path, "import tool"), "import", "failed", "'tool'", requires=("tool",))


def test_each_kind_of_gpu_is_tested_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "sm_90,sm_80,sm_90")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    command = f'test "$CUDA_VISIBLE_DEVICES" = 4,6 && {LAUNCH}'
    found = evidence(cuda_wheel(tmp_path), "load", "gpu", gpu=command)
    assert {(item.level, item.gpu_arch): item.status for item in found} == {
        ("load", "sm_90"): "passed",
        ("load", "sm_80"): "failed",
        ("gpu", "sm_90"): "passed",
        ("gpu", "sm_80"): "failed",
    }


def test_hip_bundles_from_hipcc(tmp_path, driver, monkeypatch):
    hipcc = need("hipcc")
    headers = Path(hipcc).resolve().parents[1] / "include"
    (driver / "libamdhip64.so").write_bytes(compiled(STANDIN, "-D__HIP_PLATFORM_AMD__", f"-I{headers}"))
    (tmp_path / "k.hip").write_text("#include <hip/hip_runtime.h>\n__global__ void k(int *x) { *x = 1; }\n")
    argv = [hipcc, "-shared", "-fPIC", "--offload-arch=gfx90a", "k.hip", "-o", "k.so"]
    subprocess.run(
        argv, cwd=tmp_path, env={**os.environ, "HIP_PLATFORM": "amd"}, check=True, capture_output=True
    )
    path = wheel(tmp_path, {"demo/libk.so": (tmp_path / "k.so").read_bytes()}, tag=LINUX)
    monkeypatch.setenv("STANDIN_GPUS", "gfx90a:sramecc+:xnack-,gfx1030")
    good, bad = evidence(path, "load")
    assert (good.status, good.gpu_arch, good.driver) == ("passed", "gfx90a", "HIP 6.4")
    assert (bad.status, bad.gpu_arch) == ("failed", "gfx1030")
    assert "hipErrorNoBinaryForGpu" in bad.reason


def hip_standin():
    headers = Path(need("hipcc")).resolve().parents[1] / "include"
    return compiled(STANDIN, "-D__HIP_PLATFORM_AMD__", f"-I{headers}")


def test_todays_hip_calls_a_missing_arch_invalid_and_that_is_no_damage(tmp_path, driver, monkeypatch):
    (driver / "libamdhip64.so").write_bytes(hip_standin())
    monkeypatch.setenv("STANDIN_GPUS", "gfx90a")
    monkeypatch.setenv("STANDIN_NEW_HIP", "1")
    path = wheel(tmp_path, {"demo/libk.so": library(bundle("gfx90a"), bundle("gfx942"))}, tag=LINUX)
    expect(path, "load", "failed", "1 of 2", "add this GPU's arch")
    expect(path, "load", "not-run", "arch-coverage", partial=True)
    monkeypatch.setenv("STANDIN_LOAD", "200")
    expect(path, "load", "failed", "damaged", partial=True)


@pytest.mark.parametrize(("package", "folder"), [("rocm_sdk_core", "_rocm_sdk_core"), ("torch", "torch")])
def test_the_gpus_are_asked_through_the_hip_runtime_that_the_wheel_brings(
    tmp_path, index, monkeypatch, package, folder
):
    monkeypatch.setenv("STANDIN_GPUS", "gfx90a")
    wheel(index, {f"{folder}/lib/libamdhip64.so.7": hip_standin()}, name=package, tag=LINUX)
    metadata = f"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\nRequires-Dist: {package}\n"
    path = wheel(tmp_path, {"demo/libk.so": library(bundle("gfx90a"))}, tag=LINUX, metadata=metadata)
    assert expect(path, "load", "passed", torch=package == "torch").gpu == "Stand-in gfx90a"
