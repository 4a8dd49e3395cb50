"""A wheel that links cuBLAS, which is a large download on both sides."""

import pytest
from support.projects import CUDA, KERNEL, Project, statuses, unpacked

SOURCE = "#include <cublas_v2.h>\n" + KERNEL.replace("42", "cublasGetCudartVersion()")


@pytest.mark.parametrize(
    ("cuda", "wheel"), [("12.8", "nvidia-cublas-cu12>=12.8"), ("13.0", "nvidia-cublas>=13.")]
)
def test_it_finds_nvidias_wheel_in_a_clean_environment(tmp_path, cuda, wheel):
    project = Project(tmp_path, {"k.cu": SOURCE}, libraries=["cudart", "cublas"])
    project.matrix({**CUDA, "cuda": cuda}, libraries=["cublas"]).build()
    files = unpacked(project.wheels[0])
    assert f"Requires-Dist: {wheel}" in next(files.glob("*/METADATA")).read_text()
    assert not any(files.glob("**/libcu*"))
    assert statuses(project.manifest["wheels"][0])["import"] == "passed"
