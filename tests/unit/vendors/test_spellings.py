import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import archs, toolkit_facts
from wheelmatrix.vendors.spellings import parse_archs, parse_toolkit, spell
from wheelmatrix.vendors.toolkit import Toolkit

CUDA_128 = Toolkit("cuda", 12, 8)
CUDA_130 = Toolkit("cuda", 13, 0)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("8.0;8.6;8.9;9.0a", "sm_80 sm_86 sm_89 sm_90a"),
        ("7.5;8.0+PTX", "sm_75 sm_80 compute_80"),
        ("10.0;12.0+PTX", "sm_100 sm_120 compute_120"),
        ("9.0a;10.0f;12.0f", "sm_90a sm_100f sm_120f"),
        ("9.0a+ptx", "sm_90a compute_90a"),
        ("9.0 + PTX", "sm_90 compute_90"),
        ("8.7 10.0 10.0a 12.1+PTX", "sm_87 sm_100 sm_100a sm_121 compute_121"),
        ("3.7;3.5+PTX;5.3;5.2+PTX", "sm_35 sm_37 sm_52 sm_53 compute_35 compute_52"),
        ("35-real;70-real;75", "sm_35 sm_70 sm_75"),
        ("75;100f;110f", "sm_75 sm_100f sm_110f"),
        ("60 61 62", "sm_60 sm_61 sm_62"),
        ("90a-real 100f-real 121-virtual 120a", "sm_90a sm_100f sm_120a compute_121"),
        ("70,80", "sm_70 sm_80"),
        ("sm_75, sm_80, SM_86;", "sm_75 sm_80 sm_86"),
        ("-gencode arch=compute_53,code=sm_53", "sm_53"),
        ("-gencode arch=compute_80,code=sm_86", "sm_86"),
        ("-gencode=arch=compute_90,code=compute_90", "compute_90"),
        ("-gencode arch=compute_53,code=[sm_53,compute_53]", "sm_53 compute_53"),
        (r"--generate-code=arch=compute_80,code=\"sm_80,compute_80\"", "sm_80 compute_80"),
        ("-gencode;arch=compute_37,code=sm_37;-gencode;arch=compute_50,code=sm_50", "sm_37 sm_50"),
        ("-arch=sm_90a", "sm_90a"),
        ("-arch sm_80", "sm_80"),
        ("-arch=compute_80", "compute_80"),
        ("-arch=compute_80 -code=sm_86", "sm_86"),
        ("--gpu-architecture=compute_80 --gpu-code=sm_80,sm_86", "sm_80 sm_86"),
        ("-gpu=cc80,cc89", "sm_80 sm_89"),
        ("sm70 sm90a SM120", "sm_70 sm_90a sm_120"),
        ("SM 75, SM12.1, CC 10.3", "sm_75 sm_103 sm_121"),
        ("compute capability 8.6", "sm_86"),
        ("sm100.sm120.blackwell", "sm_100 sm_120"),
        ("sm80.sm86.sm90a", "sm_80 sm_86 sm_90a"),
        ("Ampere", "sm_80 sm_86"),
        ("Pascal;Volta+PTX", "sm_60 sm_61 sm_70 compute_70"),
        ("Kepler Kepler+Tesla Maxwell+Tegra Volta+Tegra", "sm_35 sm_37 sm_53 sm_72"),
        ('TORCH_CUDA_ARCH_LIST="8.0 9.0+PTX"', "sm_80 sm_90 compute_90"),
        ("export CUDAARCHS=80", "sm_80"),
        ("-DCMAKE_CUDA_ARCHITECTURES='80;90-virtual'", "sm_80 compute_90"),
        ("-DCUDA_ARCH_BIN=7.5,8.0 -DCUDA_ARCH_PTX=8.6", "sm_75 sm_80 compute_86"),
        ("-DSM=80,86", "sm_80 sm_86"),
        ("CUDA_GENERATION=Turing CUDA_COMPUTE_CAP=80", "sm_75 sm_80"),
        ("gfx906;gfx90a;GFX1102", "gfx906 gfx90a gfx1102"),
        ("--offload-arch=gfx908 --offload-arch=gfx90a:xnack-", "gfx908 gfx90a:xnack-"),
        ("--amdgpu-target=gfx900", "gfx900"),
        ("gfx906:xnack-:sramecc+", "gfx906:sramecc+:xnack-"),
        ("amdgcn-amd-amdhsa--gfx908:sramecc+:xnack-", "gfx908:sramecc+:xnack-"),
        ("gfx90a_xnack gfx90a_noxnack", "gfx90a:xnack+ gfx90a:xnack-"),
        ("gfx90a-xnack-", "gfx90a:xnack-"),
        ("gfx94X-dcgpu gfx94X-all gfx950-dcgpu", "gfx942 gfx950"),
        ("gfx103x-dgpu", "gfx1030 gfx1031 gfx1032 gfx1034"),
        ("gfx115X", "gfx1150 gfx1151 gfx1152 gfx1153"),
        ("gfx11-generic gfx12-5-generic gfx1250-strict", "gfx11-generic gfx1250-strict gfx12-5-generic"),
        ("rdna3", "gfx1100 gfx1101 gfx1102 gfx1103"),
        ("navi10, Navi 14", "gfx1010 gfx1012"),
        ("torch[device-gfx1151]", "gfx1151"),
        ("HSA_OVERRIDE_GFX_VERSION=10.3.0", "gfx1030"),
        ("HSA_OVERRIDE_GFX_VERSION=9.0.10", "gfx90a"),
        ("PYTORCH_ROCM_ARCH=gfx90a;gfx942", "gfx90a gfx942"),
        ("THEROCK_AMDGPU_FAMILIES=gfx120X-all", "gfx1200 gfx1201"),
    ],
)
def test_a_spelling_has_one_meaning(text, meaning):
    assert parse_archs(text) == tuple(meaning.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("native", "machine that builds"),
        ("--offload-arch=native", "machine that builds"),
        ("Auto", "machine that builds"),
        ("Common", "each build system"),
        ("Manual", "names no arch"),
        ("OFF", "names no arch"),
        ("CDNA", "first generation"),
        ("CUDA 8.0", "toolkit or a compute capability"),
        ("9.0.a", "write 9.0a"),
        ("100fg-real", "not an arch"),
        ("48", "has sm_48"),
        ("compute_51", "has compute_51"),
        ("80a", "has sm_80a"),
        ("8", "such as 8.0"),
        ("8.10", "not an arch"),
        ("12.1(2.0)", "not an arch"),
        ("compute_", "finds none"),
        ("compute_No CUDA Devices found.", "finds none"),
        ("gfx000", "for the CPU"),
        ("gfx902-xnack", "gfx902:xnack+ or gfx902:xnack-"),
        ("gfx1030:xnack+", "no feature xnack"),
        ("gfx90a:xnack+:xnack-", "both on and off"),
        ("gfx90a:turbo+", "no feature turbo"),
        ("gfx", "not an AMD target"),
        ("all", "without a CUDA version"),
        (" ; ", "empty"),
        ("80 " * 2000, "too long"),
        ("\u0668.\u0660", "not an arch"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError) as caught:
        parse_archs(text)
    assert cause in str(caught.value)


def test_keywords_and_names_follow_the_toolkit():
    assert parse_archs("all-major", CUDA_130) == (
        *("sm_75", "sm_80", "sm_90", "sm_100", "sm_110", "sm_120"),
        "compute_120",
    )
    assert parse_archs("-arch=all", CUDA_128) == parse_archs("All", CUDA_128)
    assert parse_archs("Blackwell", CUDA_128) == ("sm_100", "sm_120")
    assert parse_archs("gfx115x", Toolkit("rocm", 6, 0)) == ("gfx1150", "gfx1151")


def test_an_arch_off_the_table_needs_a_toolkit_off_the_table():
    assert parse_archs("13.0", Toolkit("cuda", 14, 0)) == ("sm_130",)
    with pytest.raises(InputError, match="has sm_130"):
        parse_archs("13.0", CUDA_130)


def test_the_styles_of_the_build_systems():
    names = ["compute_120", "sm_120", "sm_90a", "sm_80", "sm_100f"]
    assert spell(names, "cmake") == "80-real;90a-real;100f-real;120-real;120-virtual"
    assert spell(names, "torch") == "8.0;9.0a;10.0;12.0+PTX"
    assert spell(names, "numbers") == "80,90a,100f,120"
    assert spell(["gfx1030", "gfx90a:xnack+"], "cmake") == "gfx90a:xnack+;gfx1030"
    assert spell(["gfx1030", "gfx90a"], "numbers") == "gfx90a,gfx1030"


@SEEDED
@given(st.lists(st.sampled_from(sorted(toolkit_facts.archs(CUDA_130))), min_size=1), st.sampled_from(" ,;"))
def test_what_is_spelt_reads_back(names, separator):
    assert parse_archs(separator.join(names)) == parse_archs(spell(names, "cmake")) == archs.ordered(names)


@SEEDED
@given(
    st.lists(st.sampled_from(["sm", "gfx", "_", "9", "0", "a", ".", "+ptx", ":xnack+", "-", "=", " ", "x"]))
)
def test_any_text_gives_canonical_archs_or_a_refusal(pieces):
    try:
        names = parse_archs("".join(pieces))
    except InputError as error:
        names = ()
        fix = error.fix
        assert fix
    assert all(str(archs.parse(name)) == name for name in names)


@pytest.mark.parametrize(
    ("version", "spellings"),
    [
        ("cuda-12.8", "12.8 12-8 12.8.1 cu128 +cu128torch2.8 12080 nvidia/cuda:12.8.1-devel-ubuntu22.04"),
        ("cuda-13.0", "13.0.88 cuda13.0 cuda130 +cu130torch29 pytorch/manylinux2_28-builder:cuda13.0"),
        ("cuda-13.0", "+cuda13.0.sm100.sm120.blackwell CU130"),
        ("cuda-12.9", "V12.9.41"),
        ("cuda-12.1", "cuda_12.1.r12.1/compiler.32688072_0"),
        ("cuda-12.6", "+pt270cu126"),
        ("cuda-11.8", "+cu118torch2.1cxx11abiTRUE"),
        ("cuda-11.6", "_cuda116"),
        ("cuda-11.0", "cu110 pytorch/manylinux-cuda110"),
        ("cuda-9.1", "9010 cu91"),
        ("cuda-7.5", "-cuda75"),
        ("rocm-5.4", "5.4.x 5.4.50400 rocm5.4 rocm/dev-ubuntu-22.04:5.4.2"),
        ("rocm-7.0", "+rocm7.0.0.dev0.abc123"),
        ("rocm-7.9", "7.9.0-preview"),
        ("rocm-7.10", "7.10"),
        ("rocm-6.1", "6.1.40093-f61212abc"),
        ("rocm-10.0", "rocm10.0.0"),
    ],
)
def test_toolkit_spellings(version, spellings):
    assert {str(parse_toolkit(text, version[:4])) for text in spellings.split()} == {version}


@pytest.mark.parametrize("text", ["12", "cu12", "-cuda12x", "12.x", "+cu12torch2.5cxx11abiFalse"])
def test_a_major_version_alone_is_refused(text):
    with pytest.raises(InputError, match="no minor version"):
        parse_toolkit(text, "cuda")


@pytest.mark.parametrize(
    ("text", "kind"),
    [("latest", "cuda"), ("rocm6.4", "cuda"), ("cu128", "rocm"), ("rocm/dev-ubuntu-22.04", "rocm")],
)
def test_other_text_is_no_version(text, kind):
    with pytest.raises(InputError, match="is not a"):
        parse_toolkit(text, kind)
