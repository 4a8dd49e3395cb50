"""A published project, unmodified, and a torch extension of our own."""

import os

import pytest
from support.projects import Project, statuses, unpacked, vendor_archs
from support.tools import ROOT, wheelmatrix_json

TORCH_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("tiny", ["op.cpp", "plain.cpp", "k.cu"])
setup(ext_modules=[extension], py_modules=[], cmdclass={"build_ext": BuildExtension})
"""
OPERATOR = """
#include <Python.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <torch/library.h>
void launch(float *data);
static void fill(at::Tensor data) {
  TORCH_CHECK(data.is_cuda(), "not on a GPU: ", data.device());
  launch(data.data_ptr<float>());
}
TORCH_LIBRARY(tiny, library) { library.def("fill", &fill); }
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC PyInit_tiny() { return PyModuleDef_Init(&module); }
"""
WITHOUT_PYTHON = "#include <torch/extension.h>\nat::Tensor twice(at::Tensor x) { return x * 2; }\n"
FILL = "__global__ void fill(float *x) { *x = 1; }\nvoid launch(float *x) { fill<<<1, 1>>>(x); }\n"


@pytest.mark.slow
def test_cuvec_has_exactly_the_requested_archs(tmp_path):
    out = tmp_path / "out"
    manifest = wheelmatrix_json("build", "-f", ROOT / "examples/cuvec", "-o", out, "--engine=local")
    assert [vendor_archs(out / record["file"]) for record in manifest["wheels"]] == [
        {"sm_80", "sm_86"},
        {"sm_90"},
    ]


@pytest.mark.skipif(not os.environ.get("CI"), reason="torch is a download of 3 GB; set CI=1 to run this")
def test_a_torch_extension_pins_its_torch_and_vendors_none_of_it(tmp_path):
    files = {"setup.py": TORCH_SETUP, "op.cpp": OPERATOR, "plain.cpp": WITHOUT_PYTHON, "k.cu": FILL}
    project = Project(tmp_path, files)
    assert "torch: VERSION" in project.matrix({"cuda": "13.0", "archs": ["sm_90"]}).build(code=2).stderr

    project.matrix({"cuda": "13.0", "archs": ["sm_90"], "torch": "2.14.1"}, python=["3.12"]).build()
    (wheel,) = project.wheels
    assert wheel.name == "tiny-1.0+cu130.torch2.14-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert vendor_archs(wheel) == {"sm_90"}
    files = unpacked(wheel)
    assert "Requires-Dist: torch==2.14.*" in next(files.glob("*/METADATA")).read_text()
    assert not any(files.glob("**/lib*.so*"))
    assert statuses(project.manifest["wheels"][0])["import"] == "passed"
    assert project.manifest["wheels"][0]["shared_across_pythons"] == ["plain.cpp"]
