"""What a visitor pastes into the compatibility page, in a real Chromium. The reports are made up."""

import platform
import sys

import pytest
from support import servers
from support import wheelhouses as w
from support.browser import paste

from wheelmatrix import machine_facts
from wheelmatrix.page import page as pages

OLD_TABLE = """\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 525.147.05   Driver Version: 525.147.05   CUDA Version: 12.0     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
|   0  {:<19} Off  | 00000000:01:00.0 Off |                  N/A |
| 30%   41C    P4    22W / 350W |      5MiB / 24576MiB |      0%      Default |
+-------------------------------+----------------------+----------------------+
""".format
HEADER = "| NVIDIA-SMI 570.86.15              Driver Version: 570.86.15      CUDA Version: 12.8     |\n"
ROW = """\
|   {}  {:<29} {:>4} |   00000000:01:00.0 Off |                  N/A |
| N/A   41C    P4             12W /  140W |     412MiB /  16376MiB |      0%      Default |
""".format
PROCESSES = """\
| Processes:                                                                              |
|    0   N/A  N/A      2231      G   /home/me/envs/a100/gfx90a/python            N/A      |
"""
PROBE = "platform: linux-x86_64 glibc 2.35\npython: 3.12.3\ntorch: none\n"
ROCMINFO = """\
HSA Agents
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
    L2:                      6144(0x1800) KB
  Name:                    gfx90a
  Marketing Name:          AMD Instinct MI210
      Name:                    amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-
  Name:                    gfx1100
      Name:                    amdgcn-amd-amdhsa--gfx1100
      Name:                    amdgcn-amd-amdhsa--gfx11-generic
"""


def table(*names, mode="Off"):
    return HEADER + "".join(ROW(number, name, mode) for number, name in enumerate(names)) + PROCESSES


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    house = tmp_path_factory.mktemp("house")
    variants = {**w.VARIANTS, "cu128.all": "sm_75 sm_80 sm_90"}
    built = [w.record(house, label, held, torch="2.9") for label, held in variants.items()]
    pages.write_beside(w.write(house, [*built, w.record(house, "cpu.v3", cpu_level="v3")]))
    with servers.file_server(house) as server:
        yield server.url


REPORTS = [
    (table("Tesla T4"), "Tesla T4", "570.86.15"),
    (table("NVIDIA RTX PRO 6000 Blac..."), "RTX PRO 6000 Blackwell", "570.86.15"),
    (table("NVIDIA H100 PCIe", "NVIDIA H100 PCIe", "NVIDIA T1000 8GB"), "H100; Quadro T1000", "570.86.15"),
    (OLD_TABLE("Tesla V100-SXM2..."), "Tesla V100", "525.147.05"),
    ("GPU 0: NVIDIA L4 (UUID: GPU-1)\nGPU 1: NVIDIA A10G (UUID: GPU-2)\n", "L4; A10G", ""),
    ("name, driver_version\nNVIDIA H200, 580.65.06\n", "H200", "580.65.06"),
    (
        PROBE + "gfx_target_version 0\ngfx_target_version 90010\ngfx_target_version 110501\n",
        "gfx90a; gfx1151",
        "",
    ),
    (PROBE, "None (CPU only)", ""),
    (PROBE + "Failed to initialize NVML: Driver/library version mismatch\n", "", ""),
    (ROCMINFO, "gfx90a:sramecc+:xnack-; gfx1100", ""),
]


def test_every_gpu_and_the_driver_are_read_and_nothing_else(visit, site):
    page = visit(site)
    for report, gpus, driver in REPORTS:
        page.fill("#driver", "")
        paste(page, report)
        assert (page.input_value("#gpu"), page.input_value("#driver")) == (gpus, driver)


def test_a_table_is_read_when_it_is_dropped_in_and_loses_its_line_breaks(visit, site):
    page = visit(site)
    page.fill("#gpu", table("Tesla T4", "NVIDIA A100 80GB PCIe"))
    assert (page.input_value("#gpu"), page.input_value("#driver")) == ("Tesla T4; A100", "570.86.15")


@pytest.mark.parametrize("name", ["NVIDIA GeForce ...", "NVIDIA RTX 6000..."])
def test_a_name_that_is_cut_too_short_gets_a_question_and_no_command(visit, site, name):
    page = visit(site)
    assert "nvidia-smi -L" in paste(page, OLD_TABLE(name))
    assert page.is_hidden("#terminal")
    assert "A100" in paste(page, "GPU 0: NVIDIA A100-PCIE-40GB (UUID: GPU-1)")
    assert page.input_value("#driver") == "525.147.05"


def test_the_wheel_serves_every_gpu_or_the_page_says_which_it_does_not(visit, site):
    page = visit(site)
    assert paste(page, table("NVIDIA H100 PCIe", "Tesla T4")).startswith("Holds code cu128.all")
    answer = paste(page, table("NVIDIA H100 PCIe", "NVIDIA GeForce GT 710"))
    assert answer.startswith("Not every GPU")
    assert "does not run on GeForce GT 710" in answer


def test_a_report_can_show_the_platform(visit, site):
    page = visit(site)
    assert "no wheel for Linux Arm64, only for Linux x86-64" in paste(page, table("NVIDIA GH200 480GB"))
    assert paste(page, table("NVIDIA H200")).startswith("Holds code")
    assert "no wheel for Windows" in paste(page, table("NVIDIA GeForce RTX 3090", mode="WDDM"))


def test_the_probe_line_answers_every_field(visit, site, venv):
    page = visit(site)
    probe = page.text_content("#probe")
    # This machine has no GPU, so stand-ins print what nvidia-smi and torch do.
    nvidia_smi = venv.python.with_name("nvidia-smi")
    nvidia_smi.write_text("#!/bin/sh\necho 'name, driver_version'\necho 'NVIDIA H100 80GB HBM3, 580.65.06'\n")
    nvidia_smi.chmod(0o755)
    assert paste(page, venv.shell(probe).stdout).startswith(("Holds code", "No wheel"))
    assert page.input_value("#torch") == ""

    (venv.site / "torch.py").write_text(
        "__version__ = '2.9.1+cu130'\nclass version: cuda, hip = '13.0', None\n"
    )
    paste(page, venv.shell(probe).stdout)
    expected = {
        "gpu": "H100",
        "driver": "580.65.06",
        "platform": platform.machine(),
        "python": f"3.{sys.version_info.minor}",
        "glibc": platform.libc_ver()[1],
        "level": machine_facts.cpu_level() or "v1",
        "torch": "2.9",
        "torch-build": "cuda-13",
    }
    assert {field: page.input_value(f"#{field}") for field in expected} == expected
