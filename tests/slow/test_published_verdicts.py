"""``check`` on large published wheels, and on published extensions beside a real torch."""

import json
import zipfile

import pytest
from support.published import download, torch_environment
from support.tools import ROOT

from wheelmatrix.compat import rule
from wheelmatrix.compat.check import check
from wheelmatrix.compat.needs import Needs
from wheelmatrix.vendors import devices
from wheelmatrix.wheel import inventory

CASES = json.loads((ROOT / "tests/data/published-verdicts.json").read_text())["wheels"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["requirement"])
def test_the_verdicts_on_a_published_wheel(case):
    needs = Needs.of_inventory(inventory.read(download(case["requirement"], case["platform"])))
    assert {gpu: rule.on_gpu(needs, devices.find(gpu)).verdict for gpu in case["verdicts"]} == case[
        "verdicts"
    ]


@pytest.mark.parametrize(
    ("version", "platform", "verdict", "reason"),
    [
        ("0.26.0", "manylinux_2_28_x86_64", "native", "runs its sm_90"),
        (
            "0.24.1",
            "manylinux_2_28_x86_64",
            "no",
            "needs the symbol c10::cuda::c10_cuda_check_implementation",
        ),
        ("0.29.1", "manylinux_2_28_x86_64", "no", "needs the symbol torch_new_stable_ivalue"),
        ("0.15.2", "manylinux1_x86_64", "no", "the wrong C++ ABI"),
    ],
)
def test_torchvision_beside_torch_2_11(tmp_path, version, platform, verdict, reason):
    site = torch_environment(tmp_path)
    with zipfile.ZipFile(download(f"torchvision=={version}", platform)) as wheel:
        wheel.extractall(site)
    result = check("torchvision", gpu="H100", python=tmp_path)
    assert result.verdict == verdict
    assert reason in result.reason
