import pytest

from wheelmatrix.vendors import toolkit_facts as facts
from wheelmatrix.vendors.toolkit import Toolkit

named = Toolkit.from_name


@pytest.mark.parametrize(
    ("toolkit", "arch", "cause"),
    [
        ("cuda-10.2", "compute_80", "compute_80 needs CUDA 11.0; this cell has 10.2"),
        ("cuda-12.6", "sm_120", "sm_120 needs CUDA 12.8; this cell has 12.6"),
        ("cuda-12.8", "sm_103", "sm_103 needs CUDA 12.9; this cell has 12.8"),
        ("cuda-13.0", "sm_70", "the last toolkit with sm_70 is CUDA 12.9; this cell has 13.0"),
        ("cuda-14.0", "sm_70", "the last toolkit with sm_70 is CUDA 12.9; this cell has 14.0"),
        ("rocm-5.2", "gfx942:xnack+", "gfx942:xnack+ needs ROCm 5.7; this cell has 5.2"),
        ("rocm-6.4", "sm_80", "sm_80 is an NVIDIA arch; this cell has ROCm 6.4"),
        ("cuda-12.8", "sm_120a", ""),
        ("cuda-14.0", "sm_75", ""),
        ("cuda-14.0", "sm_130", ""),
        ("rocm-7.12", "gfx1250", ""),
    ],
)
def test_why_a_toolkit_lacks_an_arch(toolkit, arch, cause):
    assert facts.why_not(named(toolkit), arch) == cause


def test_why_not_agrees_with_the_sets():
    toolkits = (*facts.known("cuda"), *facts.known("rocm"))
    everything = frozenset().union(*map(facts.archs, toolkits))
    for toolkit in toolkits:
        assert {arch for arch in everything if not facts.why_not(toolkit, arch)} == facts.archs(toolkit)


def test_off_the_table():
    newer = named("cuda-99.0")
    assert (facts.archs(newer), facts.ptx_isa(newer)) == (None, "")
    assert facts.max_gcc(newer) == facts.max_gcc(facts.known("cuda")[-1])
    assert facts.archs(named("cuda-12.7")) == facts.archs(named("cpu")) == frozenset()


def test_aarch64_has_cuda_from_11_and_no_rocm():
    assert "sm_90" in facts.archs(named("cuda-12.8"), "aarch64")
    assert not facts.archs(named("cuda-10.2"), "aarch64")
    assert not facts.archs(named("rocm-6.4"), "aarch64")
