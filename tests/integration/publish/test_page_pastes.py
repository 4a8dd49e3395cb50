"""What a visitor pastes into the compatibility page, in a real Chromium. The reports are made up."""

import platform
import shutil
import sys

import pytest
from msgspec.structs import replace
from support import servers
from support import wheelhouses as w
from support.browser import ask, paste

from wheelmatrix import machine_facts, wheelhouse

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
HEADER_610 = "| NVIDIA-SMI 610.43.02              KMD Version: 610.43.02     CUDA UMD Version: 13.3     |\n"
ROW = """\
|   {}  {:<29} {:>4} |   00000000:01:00.0 Off |                  N/A |
| N/A   41C    P4             12W /  140W |     412MiB /  16376MiB |      0%      Default |
""".format
PROCESSES = """\
| Processes:                                                                              |
|    0   N/A  N/A      2231      G   /home/me/envs/a100/gfx90a/python            N/A      |
"""
PROBE = "platform: linux-x86_64 glibc 2.35\npython: 3.12.3\ntorch: none\nrocm: none\n"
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
AMD_SMI = """\
| AMD-SMI 26.2.0+0a1b2c3d      amdgpu version: 6.16.6   ROCm version: 10.1.0   |
| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |
| 0000:1b:00.0    AMD Instinct MI300X | 0 %      38 °C   0           131/750 W |
|   0       0       2        SPX/NPS1 | 0 %        N/A           283/196592 MB |
"""


def table(*names, mode="Off"):
    return HEADER + "".join(ROW(number, name, mode) for number, name in enumerate(names)) + PROCESSES


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    house = tmp_path_factory.mktemp("house")
    variants = {**w.VARIANTS, "cu128.all": "sm_75 sm_80 sm_90"}
    built = [w.record(house, label, held, torch="2.9") for label, held in variants.items()]
    wheelhouse.refresh_page(w.write(house, [*built, w.record(house, "cpu.v3", cpu_level="v3")]))
    with servers.file_server(house) as server:
        yield server.url


REPORTS = [
    (table("Tesla T4"), "Tesla T4", "570.86.15"),
    (table("NVIDIA RTX PRO 6000 Blac..."), "RTX PRO 6000 Blackwell", "570.86.15"),
    (table("NVIDIA H100 PCIe", "NVIDIA H100 PCIe", "NVIDIA T1000 8GB"), "H100; Quadro T1000", "570.86.15"),
    (HEADER_610 + ROW(0, "NVIDIA B200", "On"), "B200", "610.43.02"),
    (OLD_TABLE("Tesla V100-SXM2..."), "Tesla V100", "525.147.05"),
    ("GPU 0: NVIDIA L4 (UUID: GPU-1)\nGPU 1: NVIDIA A10G (UUID: GPU-2)\n", "L4; A10G", ""),
    ("name, driver_version\nNVIDIA H200, 580.65.06\n", "H200", "580.65.06"),
    (
        PROBE + "gfx_target_version 0\ngfx_target_version 90010\ngfx_target_version 110501\n",
        "gfx90a; gfx1151",
        "",
    ),
    (PROBE + "nvidia-smi: 0 name, driver_version\n[Unknown Error], [N/A]\n", "", ""),
    (PROBE, "None (CPU only)", ""),
    (PROBE + "Failed to initialize NVML: Driver/library version mismatch\n", "", ""),
    (ROCMINFO, "gfx90a:sramecc+:xnack-; gfx1100", ""),
    # With HSA_OVERRIDE_GFX_VERSION, the kernel and rocminfo give two archs for one GPU.
    (PROBE + "gfx_target_version 100301\n  Name: gfx1030\n", "gfx1030", ""),
    (PROBE + "gfx_target_version 110003\n  Name: gfx1100\n", "gfx1100", ""),
    (
        PROBE + "gfx_target_version 110003\n  Name: gfx1100\nNVIDIA L4, 580.65.06\n",
        "L4; gfx1103",
        "580.65.06",
    ),
    (AMD_SMI, "Instinct MI300X", ""),
]


def test_every_gpu_and_the_driver_are_read_and_nothing_else(visit, site):
    page = visit(site)
    for report, gpus, driver in REPORTS:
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
    assert paste(page, table("NVIDIA H100 PCIe", "Tesla T4")).count("The wheel is cu128.all")
    answer = paste(page, table("NVIDIA H100 PCIe", "NVIDIA GeForce GT 710"))
    assert answer.startswith("Not for every GPU")
    assert "does not run on your GeForce GT 710" in answer


def test_a_report_can_show_the_platform(visit, site):
    page = visit(site)
    assert "Linux x86-64 (you have Linux Arm64)" in paste(page, table("NVIDIA GH200 480GB"))
    assert paste(page, table("NVIDIA H200")).startswith("Built for your H200")
    assert "(you have Windows x86-64)" in paste(page, table("NVIDIA GeForce RTX 3090", mode="WDDM"))


@pytest.fixture(scope="module")
def amd_site(tmp_path_factory):
    """A release whose ROCm wheels use the machine's ROCm."""
    house = tmp_path_factory.mktemp("amd")
    built = [
        replace(w.record(house, "rocm6.4", "gfx942 gfx1100 gfx1103"), needs_rocm=6),
        replace(w.record(house, "rocm7.1", "gfx942 gfx1100 gfx1103"), needs_rocm=7),
        w.record(house, "cu128", "compute_90"),
    ]
    wheelhouse.refresh_page(w.write(house, built))
    with servers.file_server(house) as server:
        yield server.url


MI300X = "HSA Agents\n  Name: gfx942\n      Name: amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-\n"


def test_an_amd_visitor_is_asked_for_their_rocm_or_told_to_install_it(visit, amd_site):
    page = visit(amd_site)
    assert paste(page, MI300X).startswith("Which ROCm is installed?")
    assert page.is_hidden("#terminal")
    page.click("text=I have ROCm 6")
    page.wait_for_selector("#answer:has-text('The wheel is rocm6.4')")
    assert "The wheel is rocm7.1" in paste(page, "HIP version: 7.0.51831\n== hipconfig\n")
    assert "The wheel is rocm6.4" in paste(page, "6.4.43484-123eb5128")
    assert "The wheel is rocm7.1" in paste(page, AMD_SMI)

    page.select_option("#rocm", label="not installed")
    assert page.inner_text("#answer .mark") == "Install ROCm 7 or 10 first"
    assert page.locator("#answer .native").count() == 0


def test_an_integrated_gpu_has_no_say_beside_a_card(visit, amd_site):
    page = visit(amd_site)
    laptop = "gfx_target_version 110003\nnvidia-smi: 0 name, driver_version\n"
    answer = paste(page, PROBE + laptop + "NVIDIA GeForce RTX 5070 Laptop GPU, 580.65.06\n")
    assert answer.startswith("Runs on your GeForce RTX 5070")
    assert "gfx1103" not in answer
    lspci = "01:00.0 VGA compatible controller: NVIDIA Corporation Device 2f58 (rev a1)\n"
    assert "is not known here" in paste(page, f"{lspci}65:00.0 Display controller: AMD Radeon 780M\n")
    assert ask(page, "T4; Radeon 780M").startswith("No wheel")
    assert ask(page, "H100; Radeon Vega 8; gfx90c:xnack-").startswith("Runs on your H100 ")
    assert ask(page, "Radeon 780M", rocm="7").startswith("Built for your Radeon 780M")

    assert "HIP_VISIBLE_DEVICES" not in ask(page, "RX 7900 XTX; Radeon 780M")
    answer = ask(page, "RX 7900 XTX; Radeon 610M")
    assert answer.startswith("Built for your Radeon RX 7900 XTX")
    assert "Set HIP_VISIBLE_DEVICES" in answer


def test_a_paste_keeps_nothing_of_the_machine_before(visit, amd_site):
    page = visit(amd_site)

    def machine():
        return [page.input_value(f"#{field}") for field in ("driver", "platform", "rocm", "glibc", "python")]

    fresh = machine()
    page.select_option("#rocm", "6")
    page.select_option("#installer", "uv")
    assert "The wheel is rocm6.4" in paste(page, MI300X)
    for report in (table("NVIDIA GeForce RTX 3090", mode="WDDM"), PROBE.replace("3.12", "3.11")):
        paste(page, report)
        assert machine() != fresh
        paste(page, MI300X)
        assert machine() == fresh
    assert page.input_value("#installer") == "uv"


@pytest.fixture
def probe(venv, tmp_path):
    """Runs a page's line where there is no `python`. No GPU is here, so a script plays nvidia-smi."""
    venv.python.with_name("python3").unlink()
    venv.python.rename(venv.python.with_name("python3"))
    for program in ("sh", "grep"):
        venv.python.with_name(program).symlink_to(shutil.which(program))
    venv.env["PATH"] = str(venv.python.parent)

    def run(page, nvidia_smi=""):
        if nvidia_smi:
            venv.python.with_name("nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
            venv.python.with_name("nvidia-smi").chmod(0o755)
        done = venv.shell(page.text_content("#probe"))
        assert (done.returncode, done.stderr) == (0, "")
        return paste(page, done.stdout)

    return run


def install_torch(venv, label, cuda=None, hip=None, rocm=None):
    """A torch whose import raises."""
    (venv.site / "torch").mkdir(exist_ok=True)
    (venv.site / "torch/__init__.py").write_text("raise OSError('libcudnn.so.9: cannot open')")
    toolkits = {"cuda": cuda, "hip": hip, "rocm": rocm}
    lines = [f"{name}: Optional[str] = {version!r}" for name, version in toolkits.items()]
    (venv.site / "torch/version.py").write_text("\n".join([f"__version__ = '2.9.1{label}'", *lines]))


def test_the_probe_line_answers_every_field(visit, site, venv, probe):
    page = visit(site)
    assert page.locator("#not-sure").bounding_box()["y"] < page.locator("#gpu").bounding_box()["y"]
    probe(page)
    assert (page.input_value("#gpu"), page.input_value("#torch")) == ("None (CPU only)", "")

    install_torch(venv, "+cu130", cuda="13.0")
    probe(page, "echo 'name, driver_version'; echo 'NVIDIA H100 80GB HBM3, 580.65.06'")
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

    builds = {"rocm-10": {"hip": "7.16.1", "rocm": "10.1.0"}, "rocm-6": {"hip": "6.4.4"}, "cpu": {}}
    for build, toolkits in builds.items():
        install_torch(venv, "", **toolkits)
        probe(page)
        assert page.input_value("#torch-build") == build

    page.click("#not-sure summary")
    page.check("#for-windows")
    assert page.inner_text("#probe").startswith("python -c")
    # cmd.exe and PowerShell give these a meaning inside double quotes.
    assert not set(page.inner_text("#probe").removeprefix('python -c "').removesuffix('"')) & set('"$`%!')


def test_the_probe_line_finds_the_rocm_that_the_release_serves(visit, amd_site, venv, probe, tmp_path):
    for version in ("7", "7.99.70990", "9.0.90000"):
        (tmp_path / f"libamdhip64.so.{version}").touch()
    venv.env["LD_LIBRARY_PATH"] = str(tmp_path)
    page = visit(amd_site)
    probe(page)
    assert page.input_value("#rocm") == "7.99"


def test_a_broken_driver_is_named_and_is_not_taken_for_no_gpu(visit, site, probe):
    page = visit(site)
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    for script, quoted in {f"echo '{mismatch}'; exit 18": mismatch, "exit 139": "exit code 139"}.items():
        assert probe(page, script).startswith("Name your GPU")
        assert quoted in page.inner_text("#driver-fault")
    assert probe(page, "echo 'No devices were found'; exit 6").startswith("Built for your CPU")
    assert page.is_hidden("#driver-fault")

    for report in (mismatch, f"{PROBE}gfx_target_version 110003\nnvidia-smi: 18 {mismatch}\n"):
        assert paste(page, report).startswith("Name your GPU")
        assert page.is_visible("#driver-fault")
