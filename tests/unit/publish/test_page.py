import re

import pytest
from msgspec.structs import replace
from support import wheelhouses as w

from wheelmatrix import wheelhouse
from wheelmatrix.page import page, view
from wheelmatrix.release import files
from wheelmatrix.release.model import Failure, Manifest, Support

H200 = {"gpu": "NVIDIA H200", "gpu_arch": "sm_90"}


@pytest.fixture
def hopper(house):
    return w.record(house, "cu128.hopper", "sm_90 compute_90")


def marks(*wheels):
    return {
        row.arch: (row.marks[0].kind, row.marks[0].note.replace("\xa0", " "))
        for row in view.grid_rows([wheels])
    }


def test_the_grid_tells_tested_from_code_from_jit(hopper):
    assert marks(hopper)["sm_90"] == ("native", "driver 525+")
    found = marks(w.passed(hopper, "gpu", **H200))
    assert found["sm_90"] == ("tested", "on H200, needs driver 525+")
    assert (found["sm_100"], found["sm_80"]) == (("jit", "driver 570+"), ("no", ""))


def test_a_test_is_credited_for_no_more_than_it_showed(hopper):
    loaded = w.passed(hopper, "load", **H200)
    assert marks(loaded, hopper)["sm_90"][1].startswith("on H200, load only, 1 of 2 wheels")
    assert marks(w.passed(loaded, "gpu", "failed", **H200))["sm_90"] == ("failed", "gpu test")
    assert marks(w.passed(hopper, "gpu", "not-run", **H200))["sm_90"][0] == "native"
    assert marks(replace(loaded, sha256="0" * 64))["sm_90"][0] == "native"


def test_the_grid_goes_by_the_rule_and_not_by_results_that_an_older_one_stored(hopper):
    stored = replace(hopper, runs_on={"sm_75": Support(verdict="native")})
    assert marks(stored) == marks(hopper)


def test_a_gpu_that_is_newer_than_the_table_gets_a_row_if_the_wheel_is_for_it(house):
    assert marks(w.record(house, "cu130", "sm_200"))["sm_200"][0] == "native"


def test_the_record_keeps_the_torch_index_without_its_login(house):
    wheel = w.record(house, "cu128", "sm_90", torch="2.9", torch_index="https://me:secret@torch.example/whl")
    assert wheel.torch_index == "https://***@torch.example/whl"


def test_only_an_arm_wheel_is_offered_for_a_jetson(house):
    for platform, kind in {"x86_64": "no", "aarch64": "jit"}.items():
        wheel = w.record(house, "cu128", "compute_80", tag=f"cp312-cp312-manylinux_2_28_{platform}")
        assert marks(wheel)["sm_87"][0] == kind


def test_the_page_beside_a_build_links_to_its_wheels_and_nothing_else(house):
    wheelhouse.refresh_page(w.wheelhouse(house))
    w.check_links(w.snapshot(house))
    links = re.findall(r'(?:href|src)="([^"]*)"', (house / page.NAME).read_text())
    assert sorted(link.replace("%2B", "+") for link in links) == [
        "data:,",
        *sorted(p.name for p in house.glob("*.whl")),
    ]


def test_a_build_that_made_nothing_still_has_a_page(house):
    files.write(Manifest(failed=(Failure(cell="cpu-cp312-x86_64", kind="compile", cause="<no>"),)), house)
    wheelhouse.refresh_page(house)
    assert re.search("cpu-cp312-x86_64.*failed.*&lt;no&gt;", (house / page.NAME).read_text())
