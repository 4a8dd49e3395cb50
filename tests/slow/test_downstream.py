"""Published projects, built from their sdists with no patch."""

import ctypes.util

import pytest
from support.engines import need_engine
from support.projects import statuses, vendor_archs
from support.tools import ROOT, wheelmatrix_json

# The folders in examples/, from the quickest to the slowest.
PROJECTS = [
    "pycuda",
    "cuvec",
    "deepspeed",
    "torchsort",
    "torch-scatter",
    "llama-cpp-python-hip",
    "lightgbm",
    "causal-conv1d",
    "gsplat",
    "llama-cpp-python",
]
# These are imported only on a machine that has a driver.
LINKED_AGAINST_THE_DRIVER = ("pycuda", "llama-cpp-python")


@pytest.mark.parametrize(
    ("project", "engine"), [("cuvec", "docker"), *((name, "local") for name in PROJECTS)]
)
def test_each_wheel_has_exactly_the_requested_archs(tmp_path, project, engine):
    if engine != "local":
        need_engine(engine)
    out = tmp_path / "out"
    manifest = wheelmatrix_json("build", "-f", ROOT / "examples" / project, "-o", out, "--engine", engine)
    assert len(manifest["wheels"]) == len(manifest["cells"])
    for record in manifest["wheels"]:
        assert vendor_archs(out / record["file"]) == set(record["requested"])
        lacks_driver = project in LINKED_AGAINST_THE_DRIVER and not ctypes.util.find_library("cuda")
        assert statuses(record)["import"] == ("not-run" if lacks_driver else "passed")
