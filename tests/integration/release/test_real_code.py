"""The rule on published wheels, and on what a real nvcc makes."""

import pytest
from support.compilers import nvcc
from support.published import published
from support.tools import wheelmatrix, wheelmatrix_json

from wheelmatrix.compat.check import check
from wheelmatrix.release import records
from wheelmatrix.vendors import devices, gpu_rule
from wheelmatrix.wheel import inventory


def test_ctranslate2_lost_the_gtx_960m():
    old, new = published("ctranslate2-3.24.0"), published("ctranslate2-4.0.0")
    changes = wheelmatrix_json("diff", old, new, code=1)
    lost = [change["name"] for change in changes["lost"]]
    assert lost == ["sm_35", "sm_37", "sm_50", "sm_52", "driver-525", "driver-535"]
    assert changes["gained"] == []
    assert check(old, gpu="GTX 960M").verdict == "native"
    answer = wheelmatrix("check", new, "--gpu", "GTX 960M", code=1).stdout
    assert answer.startswith("no: holds sm_53 to sm_86 and PTX compute_86; yours is 5.0")


def test_which_library_of_bitsandbytes_would_serve():
    held = records.libraries(inventory.read(published("bitsandbytes")))

    def serving(gpu, driver=""):
        found = gpu_rule.judge(held, devices.find(gpu), driver)
        return found.verdict, [path.rpartition("_")[2].removesuffix(".so") for path in found.alternatives]

    assert serving("RTX 5090", "570") == ("native", ["cuda128"])
    assert serving("P100", "470") == ("native", ["cuda118"])
    assert serving("RX 5700") == ("native", ["rocm714", "rocm715"])
    assert serving("Thor", "580")[0] == "jit"
    assert serving("GTX 960M") == serving("MI50") == ("no", [])


@pytest.mark.parametrize(
    ("cuda", "flags", "verdict", "floor"),
    [
        ("12.8", "-gencode=arch=compute_90a,code=sm_90a", "native", "525"),
        ("12.8", "-gencode=arch=compute_90,code=sm_90 --compress-mode=size", "native", "550"),
        ("13.0", "-gencode=arch=compute_90,code=sm_90 --compress-mode=size", "native", "580"),
        ("12.8", "-gencode=arch=compute_89,code=sm_89", "no", ""),
        ("12.8", "-gencode=arch=compute_50,code=compute_50", "jit", "570"),
        ("13.0", "-arch=sm_80 -rdc=true", "jit", "580"),
        ("13.0", "-gencode=arch=compute_80,code=sm_80 -rdc=true", "no", ""),
    ],
)
def test_a_compiled_library_on_an_h200(tmp_path, cuda, flags, verdict, floor):
    (tmp_path / "k.cu").write_text("__global__ void k(int *x) { *x = 1; }\n")
    nvcc(cuda, "-shared", "-Xcompiler=-fPIC", *flags.split(), "k.cu", "-o", "libk.so", cwd=tmp_path)
    (found,) = check(tmp_path / "libk.so", gpu="H200", driver="580.178.04").gpus
    assert (found.verdict, found.driver) == (verdict, floor)
