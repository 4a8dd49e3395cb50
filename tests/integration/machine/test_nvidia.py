"""Reading NVIDIA GPUs through stand-ins for libcuda and nvidia-smi, some of them broken."""

import subprocess

import pytest
from support.tools import need, wheelmatrix_json
from support.wheels import gpu_wheel

from wheelmatrix import machine_facts
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.vendors import devices

LIBCUDA = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int cuInit(int flags) { INIT; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, device ? "Tesla T4" : "NVIDIA H100 80GB HBM3");
    return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? (device ? 7 : 9) : (device ? 5 : 0);
    return 0;
}
"""
BOTH = (Gpu("NVIDIA H100 80GB HBM3", "sm_90"), Gpu("Tesla T4", "sm_75"))


@pytest.fixture
def driver(tmp_path, monkeypatch):
    def install(init="return 0", smi=""):
        argv = [
            need("gcc"),
            "-shared",
            "-fPIC",
            f"-DINIT={init}",
            "-xc",
            "-",
            "-o",
            tmp_path / "libcuda.so.1",
        ]
        subprocess.run(argv, input=LIBCUDA, text=True, check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


@pytest.mark.parametrize(("module", "expected"), [("550.54.14", "550.54.14"), ("540.4.0", "550")])
def test_the_driver_is_the_newer_of_the_module_and_libcuda(driver, tmp_path, module, expected):
    driver()
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {module}  Thu Feb 22 01:44:30 UTC 2024\n"
    )
    assert machine_facts.nvidia_gpus(devices.names(), tmp_path) == (BOTH, expected, "")


@pytest.mark.parametrize(
    ("init", "fault"), [("abort()", "crashed"), ("for (;;) pause()", "hung"), ("return 803", "reboot")]
)
def test_a_broken_driver_is_a_fault_and_no_error(driver, monkeypatch, init, fault):
    driver(init)
    monkeypatch.setattr(machine_facts, "TIMEOUT", 1.0 if fault == "hung" else 30.0)
    found = machine_facts.nvidia_gpus(devices.names())
    assert found.gpus == ()
    assert fault in found.fault


@pytest.mark.parametrize(
    ("smi", "expected"),
    [
        ("echo 'Tesla T4, 535.104.05, 7.5'", (BOTH[1:], "535.104.05", "")),
        ("case $1 in *cap) exit 2;; esac; echo 'Tesla T4, 470.86'", (BOTH[1:], "470.86", "")),
        ("echo 'No devices were found'; exit 6", ((), "", "")),
        (
            "echo 'Failed to initialize NVML'; exit 18",
            ((), "", "nvidia-smi failed: Failed to initialize NVML"),
        ),
    ],
)
def test_nvidia_smi_stands_in_where_libcuda_is_a_stub(driver, smi, expected):
    driver("return 34", smi)
    assert machine_facts.nvidia_gpus(devices.names()) == expected


def test_check_judges_every_gpu_of_this_machine(driver, tmp_path):
    driver()
    result = wheelmatrix_json("check", gpu_wheel(tmp_path, "sm_90", tag="py3-none-any"))
    assert [(gpu["arch"], gpu["verdict"]) for gpu in result["gpus"]] == [("sm_90", "native"), ("sm_75", "no")]
    assert result["verdict"] == "partial"
    assert "Tesla T4: holds sm_90; yours is 7.5" in result["reason"]


@pytest.mark.parametrize(("init", "verdict", "code"), [("return 100", "no", 1), ("abort()", "unknown", 0)])
def test_check_without_a_working_gpu(driver, tmp_path, init, verdict, code):
    driver(init)
    result = wheelmatrix_json("check", gpu_wheel(tmp_path, "sm_90", tag="py3-none-any"), code=code)
    assert result["verdict"] == verdict
    assert "--gpu" in result["fix"]
