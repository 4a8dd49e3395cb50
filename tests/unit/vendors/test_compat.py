import pytest
from support.manifests import library, shape

from wheelmatrix.vendors import devices, gpu_rule
from wheelmatrix.vendors.code import Image, Shape

H200_DRIVER = "580.178.04"


def judge(*libraries, gpu="H200", driver=""):
    return gpu_rule.judge(libraries, devices.find(gpu), driver)


@pytest.mark.parametrize(
    ("held", "cuda", "verdict", "loads"),
    [
        *[("sm_90", cuda, "native", "sm_90") for cuda in ("12.0", "12.8", "13.0", "13.2")],
        ("sm_90a", "12.8", "native", "sm_90a"),
        ("compute_90a", "12.8", "jit", "compute_90a"),
        *[(held, "12.8", "no", "") for held in ("sm_80", "sm_89", "sm_100", "compute_100")],
        ("sm_100f compute_100f", "12.9", "no", ""),
        ("compute_50", "12.8", "jit", "compute_50"),
        ("compute_80", "13.0", "jit", "compute_80"),
        ("compute_90", "13.1", "no", "compute_90"),
        ("compute_80", "13.2", "no", "compute_80"),
        ("sm_90 compute_90", "13.2", "native", "sm_90"),
        ("sm_90 sm_90a", "12.8", "native", "sm_90a"),
        ("sm_90a sm_90", "12.8", "native", "sm_90a"),
        ("sm_90 compute_90a", "12.8", "native", "sm_90"),
        ("compute_75 compute_86", "12.8", "jit", "compute_86"),
        ("compute_86 compute_75", "12.8", "jit", "compute_86"),
        ("compute_80 compute_100", "12.8", "jit", "compute_80"),
        ("sm_89 compute_75", "12.8", "jit", "compute_75"),
    ],
)
def test_what_was_measured_on_an_h200(held, cuda, verdict, loads):
    compression = "zstd" if cuda.startswith("13") else ""
    assert judge(library(shape(held, cuda, compression)), driver=H200_DRIVER).verdict == verdict
    assert gpu_rule.candidates(held.split(), "sm_90") == tuple(loads.split())


def test_measured_relocatable_ptx_is_compiled_and_the_link_stub_does_not_count():
    inputs = shape("sm_80 compute_80", "13.0", place="relocatable", count=2)
    held = library(shape("sm_80", "13.0"), inputs, shape("sm_75", "13.0", kernels=False))
    assert judge(held, driver=H200_DRIVER).verdict == "jit"
    assert judge(held, gpu="A100").verdict == "native"
    assert judge(held, gpu="T4").verdict == "no"


@pytest.mark.parametrize(("kept", "verdict"), [("sm_90", "native"), ("sm_80", "no")])
def test_measured_slices(kept, verdict):
    assert judge(library(shape(kept, count=9)), driver=H200_DRIVER).verdict == verdict


def test_relocatable_ptx_rescues_only_the_device_link_and_only_if_every_input_has_it():
    with_ptx = shape("sm_80 compute_80", place="relocatable")
    assert judge(library(shape("sm_80", count=3), with_ptx)).verdict == "partial"
    assert judge(library("sm_80", with_ptx, shape("sm_80", place="relocatable"))).verdict == "no"
    assert judge(library("sm_80", with_ptx), driver="550").fix.startswith("update the driver to 570")
    assert judge(library(with_ptx)).verdict == "jit"


@pytest.mark.parametrize(
    ("arch", "gpus"),
    [
        ("sm_35", "35 37"),
        ("sm_30", "30 35 37"),
        ("sm_50", "50 52"),
        ("sm_53", "53"),
        ("sm_60", "60 61"),
        ("sm_70", "70 75"),
        ("sm_72", "72"),
        ("sm_80", "80 86 89"),
        ("sm_87", "87"),
        ("sm_88", "88"),
        ("sm_100", "100 103 107"),
        ("sm_100a", "100"),
        ("compute_100a", "100"),
        ("sm_100f", "100 103 107"),
        ("compute_103f", "103 107"),
        ("sm_101", "101 110"),
        ("sm_110f", "101 110"),
        ("sm_120f", "120 121"),
        ("sm_121f", "121"),
        ("compute_89", "89 90 100 101 103 107 110 120 121"),
        ("gfx90a", "90a"),
        ("gfx90a:xnack+", "90a"),
        ("gfx9-generic", "900 902 904 909 90c"),
        ("gfx9-4-generic", "942 950"),
        ("gfx10-1-generic", "1010 1011 1012 1013"),
        ("gfx10-3-generic", "1030 1031 1032 1033 1034 1035 1036"),
        ("gfx11-generic", "1100 1101 1102 1103 1150 1151 1152 1153"),
        ("gfx12-generic", "1200 1201"),
    ],
)
def test_reach(arch, gpus):
    prefix = "gfx" if arch.startswith("gfx") else "sm_"
    assert gpu_rule.reach(arch) == tuple(prefix + gpu for gpu in gpus.split())


@pytest.mark.parametrize(
    ("held", "gpu", "verdict"),
    [
        ("", "sm_90", "no"),
        ("sm_86", "sm_88", "unknown"),
        ("sm_88", "sm_89", "unknown"),
        ("sm_86 compute_86", "sm_88", "jit"),
        ("sm_80 compute_80", "sm_87", "jit"),
        ("sm_120", "sm_122", "native"),
        ("sm_120f", "sm_122", "unknown"),
        ("sm_120f compute_120", "sm_130", "jit"),
        ("gfx90a", "gfx90a:sramecc+:xnack-", "native"),
        ("gfx90a:xnack+", "gfx90a", "unknown"),
        ("gfx90a:xnack+", "gfx90a:xnack+", "native"),
        ("gfx90a:xnack+", "gfx90a:xnack-", "no"),
        ("gfx90a:xnack+ gfx90a:xnack-", "gfx90a", "native"),
        ("gfx90a:sramecc-:xnack+ gfx90a:sramecc-:xnack-", "gfx90a:sramecc+", "no"),
        ("gfx1030", "gfx1031", "no"),
        ("gfx9-4-generic", "gfx940", "unknown"),
        ("gfx11-generic", "gfx1170", "unknown"),
        ("gfx10-3-generic", "gfx1170", "no"),
        ("compute_50", "gfx90a", "no"),
    ],
)
def test_a_request_alone(held, gpu, verdict):
    assert gpu_rule.serves(held.split(), gpu) == verdict


def test_orin_may_run_desktop_code_only_from_cuda_13_2():
    assert judge(library(shape("sm_86", "13.0")), gpu="Orin").verdict == "no"
    assert judge(library(shape("sm_86", "13.2")), gpu="Orin").verdict == "unknown"


@pytest.mark.parametrize(
    ("held", "floor", "too_old"),
    [
        (shape("sm_75", "11.2"), "450.80.02", "450.51.06"),
        (shape("sm_75", "12.8"), "525", "520.61.05"),
        (shape("sm_75", "12.8", "lz4"), "525", "470"),
        (shape("sm_75", "12.8", "zstd"), "550", "535.104.05"),
        (shape("sm_75", "13.2"), "580", "575.57.08"),
        (shape("compute_75", "12.8"), "570", "565"),
        (shape("compute_75", "13.2"), "595", "590.48.01"),
        (Shape((Image("sm_75"), Image("compute_90", isa="9.0"))), "580", "570"),
    ],
)
def test_driver_floors(held, floor, too_old):
    assert judge(library(held), gpu="T4").driver == floor
    assert judge(library(held), gpu="T4", driver=floor).verdict in gpu_rule.FULL
    refused = judge(library(held), gpu="T4", driver=too_old)
    assert refused.verdict == "no"
    assert refused.fix.startswith(f"update the driver to {floor}")


def test_a_driver_must_know_the_gpu():
    assert judge(library(shape("compute_80", "12.0")), gpu="RTX 5090").driver == "570"


def test_ptx_newer_than_the_table_is_never_promised():
    held = library(Shape((Image("compute_90", isa="9.9"),)))
    assert judge(held, driver="615.71.09").verdict == "no"
    assert judge(held, driver="700").verdict == "unknown"


def test_each_container_is_judged():
    ragged = library(shape("sm_80 sm_86", count=5), shape("sm_80", count=2), shape("sm_90a"))
    found = judge(ragged, gpu="8.6")
    assert found.verdict == "partial"
    assert "in 1 of its 8 containers" in found.reason
    assert judge(library("sm_80 sm_86", "sm_80"), gpu="8.6").verdict == "native"
    assert judge(library("sm_90", "compute_80")).verdict == "jit"


def test_containers_in_data_count_as_one():
    held = library(shape("sm_80", place="data", count=40), shape("sm_90", place="data", count=40))
    assert [judge(held, gpu=gpu).verdict for gpu in ("A100", "H100", "T4")] == ["native", "native", "no"]


def test_the_reason_gives_a_range_only_where_it_cannot_mislead():
    held = library("sm_53 sm_60 sm_70 sm_86 compute_86")
    assert judge(held, gpu="GTX 960M").reason == "holds sm_53 to sm_86 and PTX compute_86; yours is 5.0"
    assert judge(held, gpu="A100").reason.startswith("holds sm_53, sm_60, sm_70, sm_86 and")


def test_one_of_several_alternatives_is_enough():
    held = [
        library(shape("sm_60 sm_90", "12.0"), path="b/libb_cuda120.so"),
        library(shape("sm_90 sm_120", "13.0"), path="b/libb_cuda130.so"),
        library("gfx942", path="b/libb_rocm64.so"),
        library("gfx942 gfx950", path="b/libb_rocm70.so"),
        library(path="b/libb_xpu.so", unread=("sycl",)),
    ]
    assert judge(*held).alternatives == ("b/libb_cuda120.so", "b/libb_cuda130.so")
    assert judge(*held).driver == "525"
    assert judge(*held, driver="550").alternatives == ("b/libb_cuda120.so",)
    assert judge(*held, gpu="MI355X").alternatives == ("b/libb_rocm70.so",)
    assert judge(*held, gpu="RTX 5090", driver="570").fix == "update the driver to 580 or newer"
    assert "sm_60, sm_90, sm_120" in judge(*held, gpu="5.0").reason
    assert judge(*held, gpu="5.0").verdict == "no"


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ("cuda_v12/libg.so", "cuda_v13/libg.so", "native"),
        ("_ops_cu118.abi3.so", "_ops_cu128.abi3.so", "native"),
        ("libb_cuda118_nocublaslt.so", "libb_cuda12.4.so", "native"),
        ("libk_cuda1.so", "libk_cuda2.so", "partial"),
        ("liba_cuda12.so", "libb_cuda12.so", "partial"),
        ("_attention_sm80.so", "_attention_sm90.so", "native"),
        ("sm80/ops.so", "sm90/ops.so", "native"),
        ("_attention_sm80.so", "_gemm_sm90.so", "partial"),
    ],
)
def test_alternatives_differ_only_in_the_toolkit_or_arch_of_their_names(first, second, verdict):
    assert judge(library("sm_80", path=first), library("sm_90", path=second)).verdict == verdict


def test_unrelated_libraries_must_all_run():
    found = judge(library("sm_80", path="a/_cuda.so"), library("sm_90", path="a/_ops.so"))
    assert found.verdict == "partial"
    assert found.reason == "a/_cuda.so holds sm_80; yours is 9.0; only a/_ops.so would run"


def test_a_bundled_library_neither_spoils_nor_saves_a_build():
    blas = library("sm_80 sm_90", "sm_90a", path="a.libs/libcublasLt.so", bundled=True)
    assert judge(library("sm_80"), blas, gpu="A100").verdict == "native"
    assert judge(library("sm_80"), blas, gpu="H100").verdict == "no"
    assert judge(library("sm_75"), blas, gpu="T4").verdict == "partial"


def test_what_cannot_be_read_is_unknown():
    assert judge().verdict == "unknown"
    assert judge(library(unread=("external",)), gpu="MI300X").verdict == "unknown"
    assert judge(library("sm_80", unread=("lto",))).verdict == "unknown"
    assert judge(library("sm_90", unread=("lto",))).verdict == "native"
    assert judge(library("gfx90a")).reason == "holds only AMD code (gfx90a); yours is 9.0"


@pytest.mark.parametrize(
    ("kept", "whole", "changed"),
    [
        ("sm_80", "sm_80 sm_89", "sm_89"),
        ("sm_80 sm_86", "sm_80 sm_86 sm_90 compute_90", ""),
        ("sm_90 compute_90", "sm_80 sm_90 compute_90", ""),
        ("sm_90", "sm_90 sm_90a", "sm_90"),
        ("sm_120 compute_100", "sm_120 compute_100 compute_110", "sm_101 sm_110"),
        ("sm_100a", "sm_100a sm_100f", "sm_100"),
        ("gfx90a:xnack+", "gfx90a:xnack+ gfx90a:xnack-", ""),
        ("gfx12-generic", "gfx12-generic gfx1201", "gfx1201"),
    ],
)
def test_changed_choices(kept, whole, changed):
    assert gpu_rule.changed_choices(kept.split(), whole.split()) == tuple(changed.split())
