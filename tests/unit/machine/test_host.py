import os
import platform
import sys

import pytest

from wheelmatrix import machine_facts
from wheelmatrix.machine import machine, python_env, resources
from wheelmatrix.machine_facts import Gpu
from wheelmatrix.util.errors import InputError

GIB = 1 << 30
NODES = "sys/class/kfd/kfd/topology/nodes"


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name in ("HSA_XNACK", "HSA_OVERRIDE_GFX_VERSION", "VIRTUAL_ENV", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)


def test_a_limit_on_a_cgroup_above_ours_holds(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/one",
        "sys/fs/cgroup/jobs/one/cpu.max": "max 100000",
        "sys/fs/cgroup/jobs/one/memory.max": "max",
        "sys/fs/cgroup/jobs/cpu.max": "250000 100000",
        "sys/fs/cgroup/jobs/memory.max": GIB // 2,
    }
    root = tree(tmp_path, files)
    assert (resources.cores(root), resources.memory(root)) == (3, GIB // 2)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    files = {
        "proc/self/cgroup": "5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 50000,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": GIB // 4,
    }
    root = tree(tmp_path, files)
    assert (resources.cores(root), resources.memory(root)) == (1, GIB // 4)


def test_without_limits_the_machine_counts(tmp_path):
    files = {
        "proc/self/cgroup": "5:memory:/\n3:cpu:/",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 2**63 - 4096,
    }
    root = tree(tmp_path, files)
    assert resources.cores(root) == 64
    assert resources.memory(root) == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


V2 = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3 = f"{V2} abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"
AVX512 = "avx512bw avx512cd avx512dq avx512f avx512vl"


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("flags\t\t: sse2", "v1"),
        (f"flags\t\t: {V2} avx {AVX512}", "v2"),
        (f"flags\t\t: {V3}", "v3"),
        (f"flags\t\t: {V3} {AVX512}", "v4"),
        ("Features\t: fp asimd", ""),
    ],
)
def test_cpu_level(tmp_path, line, level):
    assert machine_facts.cpu_level(tree(tmp_path, {"proc/cpuinfo": f"processor\t: 0\n{line}"})) == level


def test_rocm_is_found_in_the_usual_places(tmp_path, monkeypatch):
    for name in ("LD_LIBRARY_PATH", "ROCM_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert machine_facts.hip_runtimes([], tmp_path) == ()
    files = {
        "etc/ld.so.cache": "\0libamdhip64.so.5\0libc.so.6\0",
        "opt/rocm-6.4.1/lib/libamdhip64.so.6.4.60401": "",
        "site/_rocm_sdk_core/lib/libamdhip64.so.7": "",
    }
    tree(tmp_path, files)
    assert machine_facts.hip_runtimes([str(tmp_path / "site")], tmp_path) == ("5", "6.4", "7")


def test_the_release_of_rocm_is_read_beside_the_file_that_the_loader_knows(tmp_path, monkeypatch):
    for name in ("LD_LIBRARY_PATH", "ROCM_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    files = {
        "etc/ld.so.cache": "\0libamdhip64.so.6\0/usr/lib64/libamdhip64.so.6\0",
        "usr/lib64/libamdhip64.so.6.1.40093": "",
    }
    tree(tmp_path, files)
    assert machine_facts.hip_runtimes([], tmp_path) == ("6.1",)


def test_amd_gpus_come_from_the_kernel(tmp_path, monkeypatch):
    files = {
        f"{NODES}/0/properties": "cpu_cores_count 16\ngfx_target_version 0",
        f"{NODES}/2/properties": f"gfx_target_version 90010\ncapability {1 << 26}\ndrm_render_minor 128",
        f"{NODES}/10/properties": "gfx_target_version 100301",
        f"{NODES}/11/properties": "garbage",
        "sys/class/drm/renderD128/device/product_name": "AMD Instinct MI210",
    }
    root = tree(tmp_path, files)
    assert machine_facts.amd_gpus(root) == (
        Gpu("AMD Instinct MI210", "gfx90a:sramecc+:xnack-"),
        Gpu("gfx1031", "gfx1031"),
    )
    monkeypatch.setenv("HSA_XNACK", "1")
    assert machine_facts.amd_gpus(root)[0].arch == "gfx90a:sramecc+:xnack+"
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert machine_facts.amd_gpus(root)[1] == Gpu("gfx1031", "gfx1030")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert [gpu.name for gpu in machine_facts.amd_gpus(root)] == ["gfx1031"]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,0")
    assert [gpu.name for gpu in machine_facts.amd_gpus(root)] == ["AMD Instinct MI210"]


@pytest.mark.parametrize(
    ("lines", "toolkit"),
    [
        ("cuda: Optional[str] = '12.8'\nhip: Optional[str] = None", "cuda-12.8"),
        ("cuda = None\nhip = '6.4.43482-0f2d60242'", "rocm-6.4"),
        ("cuda = None\nhip: Optional[str] = '7.16.2'\nrocm: Optional[str] = '10.1.0'", "rocm-10.1"),
        ("cuda: Optional[str] = None", "cpu"),
    ],
)
def test_the_active_environments_torch_is_read_and_not_imported(tmp_path, monkeypatch, lines, toolkit):
    version = f"raise SystemExit\n__version__ = '2.9.1+local'\n{lines}"
    monkeypatch.setenv(
        "VIRTUAL_ENV", str(tree(tmp_path, {"lib/python3.14t/site-packages/torch/version.py": version}))
    )
    assert machine_facts.installed_torch(python_env.active().folders) == ("2.9.1", toolkit)
    assert python_env.active().python == "3.14t"


def test_this_machine():
    here = machine.describe(driver="12.4")
    assert here.driver == "550"
    assert here.python.removesuffix("t") == "{}.{}".format(*sys.version_info)
    assert (here.glibc, here.platform) == (platform.libc_ver()[1], platform.machine())


def test_of_another_machine_only_what_is_given_is_known():
    expected = machine_facts.Machine(gpus=(Gpu("Tesla T4", "sm_75"),), python="3.10", glibc="2.17")
    assert machine.describe("T4", python="cp310", glibc="manylinux_2_17") == expected
    with pytest.raises(InputError, match="not a Python version"):
        machine.describe("T4", python="2.7")
