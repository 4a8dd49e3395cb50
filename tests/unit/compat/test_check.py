import zipfile

import pytest
from support.wheels import bundle, fatbin, gpu_wheel, library, wheel

from wheelmatrix import machine_facts
from wheelmatrix.compat.check import check
from wheelmatrix.machine import machine
from wheelmatrix.util.errors import InputError

HERE = {"driver": "580", "glibc": "2.31", "python": "3.12", "platform": "x86_64", "cpu_level": "v2"}


@pytest.fixture
def here(monkeypatch):
    """Make this machine one with a T4."""

    def pretend(**facts):
        described = machine_facts.Machine(**{**HERE, "gpus": machine.describe("T4").gpus, **facts})
        monkeypatch.setattr(machine, "detect", lambda: described)

    pretend()
    return pretend


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tag": "cp39-cp39-manylinux_2_28_x86_64"}, "built for Python cp39-cp39; yours is 3.12"),
        ({"tag": "cp39-abi3-manylinux_2_34_x86_64"}, "needs glibc 2.34 or newer; yours is 2.31"),
        ({"tag": "py3-none-manylinux2014_aarch64"}, "built for aarch64; yours is x86_64"),
        ({"tag": "py3-none-musllinux_1_2_x86_64"}, "built for musl; yours is glibc 2.31"),
        ({"version": "1.0+cu128.v3.turing"}, "needs an x86-64-v3 CPU; yours is v2"),
        ({"name": "demo-cu128-v4"}, "needs an x86-64-v4 CPU; yours is v2"),
        (
            {"metadata": "Name: demo\nVersion: 1.0\nRequires-Python: >=3.13\n"},
            "needs Python >=3.13; yours is 3.12",
        ),
    ],
)
def test_this_machine_spoils_only_its_own_verdict(here, tmp_path, options, reason):
    path = gpu_wheel(tmp_path, "sm_75", **options)
    assert (check(path).verdict, check(path).reason) == ("no", reason)
    assert check(path, gpu="T4").verdict == "native"


def test_another_machine_has_the_facts_that_are_given(here, tmp_path):
    here(driver="470")
    path = gpu_wheel(tmp_path, "sm_75")
    assert check(path).fix == "update the driver to 525 or newer"
    assert check(path, driver="535").verdict == "native"
    assert check(path, gpu="T4").verdict == "native"
    result = check(path, gpu="A100", python="3.9", glibc="2.17")
    assert all(part in result.reason for part in ("glibc 2.28", "yours is 3.9", "yours is 8.0"))


@pytest.mark.parametrize(
    ("options", "torch", "toolkit", "reason"),
    [
        ({"requires": ["torch==2.9.*"]}, "2.9.1", "cuda-12.8", "runs its"),
        ({"requires": ["torch==2.9.1+cu128"]}, "2.9.1", "cuda-12.8", "runs its"),
        ({"requires": ["torch==2.9.*"]}, "", "", "runs its"),
        ({"requires": ["torch==2.9.*"]}, "2.8.0", "cuda-12.8", "built for torch==2.9.*; yours is 2.8.0"),
        ({"version": "1+cu12torch2.5cxx11abifalse"}, "2.8.0", "cuda-12.8", "built for torch==2.5.*"),
        ({}, "2.9.1", "cpu", "needs a CUDA build of torch; yours is cpu"),
    ],
)
def test_a_torch_extension_needs_its_torch(here, tmp_path, options, torch, toolkit, reason):
    here(torch=torch, torch_toolkit=toolkit)
    path = wheel(tmp_path, {"demo/_C.so": library(fatbin("sm_75"), needed=["libc10_cuda.so"])}, **options)
    assert check(path).reason.startswith(reason)


@pytest.mark.parametrize(
    ("installed", "needed", "fits"),
    [
        ((6,), ["libamdhip64.so.7"], False),
        ((6, 7), ["libamdhip64.so.7"], True),
        ((), ["libamdhip64.so.7"], True),
        ((6,), ["libamdhip64.so.7", "libc10_hip.so"], True),
        ((6,), ["libamdhip64-1a2b3c4d.so.7"], True),
    ],
)
def test_a_rocm_wheel_needs_its_major_version(here, tmp_path, installed, needed, fits):
    here(gpus=machine.describe("MI210").gpus, rocm=installed)
    result = check(wheel(tmp_path, {"demo/_C.so": library(bundle("gfx90a"), needed=needed)}))
    assert result.verdict == ("native" if fits else "no")
    assert (result.reason == "needs ROCm 7; yours is 6") != fits


def test_a_lone_library(here, tmp_path):
    (tmp_path / "libk.so").write_bytes(library(fatbin("sm_75"), versions=["GLIBC_2.4", "GLIBC_2.34"]))
    assert check(tmp_path / "libk.so").reason == "needs glibc 2.34 or newer; yours is 2.31"


def test_a_renamed_wheel_is_judged_by_the_tags_inside(here, tmp_path):
    path = gpu_wheel(tmp_path, "sm_75", tag="cp39-cp39-linux_x86_64").rename(tmp_path / "demo (1).whl")
    assert check(path).reason == "built for Python cp39-cp39; yours is 3.12"


def test_a_cpu_wheel_needs_no_gpu(here, tmp_path):
    here(gpus=())
    path = wheel(tmp_path, {"demo/_cpu.so": library()})
    assert check(path).verdict == "native"
    assert check(path, gpu="T4").verdict == "unknown"


@pytest.mark.parametrize("name", ["Fast.Kernels", "fast-kernels", "kern"])
def test_an_installed_distribution_is_read_and_not_run(tmp_path, monkeypatch, name):
    members = {
        "kern/__init__.py": "raise SystemExit",
        "kern/libk_cuda12.so": library(fatbin("sm_75")),
        "kern/libk_cuda13.so": library(fatbin("sm_90")),
        "kern/libscript.so": "INPUT(libk_cuda12.so)",
    }
    with zipfile.ZipFile(wheel(tmp_path, members, name="fast-kernels")) as archive:
        archive.extractall(tmp_path / "lib/python3.12/site-packages")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    result = check(name, gpu="T4")
    assert (result.target, result.verdict) == ("fast-kernels 1.0", "native")
    assert result.gpus[0].alternatives == ("kern/libk_cuda12.so",)


def test_an_editable_install_is_not_taken_for_one_without_gpu_code(tmp_path, monkeypatch):
    members = {"demo-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}'}
    with zipfile.ZipFile(wheel(tmp_path, members)) as archive:
        archive.extractall(tmp_path / "lib/python3.12/site-packages")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    with pytest.raises(InputError, match="does not list its libraries"):
        check("demo", gpu="T4")


@pytest.mark.parametrize("target", ["no-such-thing", "gone/demo.whl", ".", ""])
def test_a_target_that_is_not_there(target):
    with pytest.raises(InputError, match="neither a file nor an installed distribution"):
        check(target, gpu="T4")
