import pytest
from support.wheels import bundle, fatbin, library, ptx_text

from wheelmatrix.binary import disabling
from wheelmatrix.vendors import gpu_rule
from wheelmatrix.wheel import inventory


@pytest.mark.parametrize(
    ("content", "gpu_arch"),
    [
        (library(fatbin("sm_80", "compute_80"), relocatable=[fatbin("compute_80")]), "sm_90"),
        (library(data=fatbin("sm_90")), "sm_90"),
        (fatbin("sm_90a"), "sm_90"),
    ],
    ids=["linked", "data", "loose"],
)
def test_disabled_cuda_kernels_fit_no_gpu_and_come_back(tmp_path, content, gpu_arch):
    path = tmp_path / "kernels"
    path.write_bytes(content)
    assert gpu_rule.serves(inventory.read(path).archs, gpu_arch) != "no"
    with disabling.kernels_disabled(path):
        (held,) = inventory.read(path).libraries
        archs = [image.arch for shape in held.shapes for image in shape.images]
        assert archs
        assert gpu_rule.serves(archs, gpu_arch) == "no"
    assert path.read_bytes() == content


def test_disabled_ptx_text_has_no_valid_target(tmp_path):
    path = tmp_path / "kernels"
    content = library(data=ptx_text("sm_80", "kernel"))
    path.write_bytes(content)
    with disabling.kernels_disabled(path):
        assert path.read_bytes() == content.replace(b"sm_80", b"sm_00")
    assert path.read_bytes() == content


@pytest.mark.parametrize("compression", ["", "zstd"])
def test_a_disabled_hip_bundle_lists_no_code_object(tmp_path, compression):
    path = tmp_path / "kernels"
    content = bundle("gfx90a", compression=compression)
    path.write_bytes(content)
    with disabling.kernels_disabled(path):
        assert path.read_bytes().startswith(b"__CLANG_OFFLOAD_BUNDLE__" + bytes(8))
    assert path.read_bytes() == content
