"""Reusing device code, with each nvcc for which it is turned on."""

import pytest
from support.kernels import HEADER, INVISIBLE, MORE_VISIBLE, SOURCE, VISIBLE, compile_with

from wheelmatrix.matrix.cells import TOOLKITS_TESTED_FOR_REUSE

CHANGES = VISIBLE | MORE_VISIBLE


@pytest.fixture(scope="module", params=TOOLKITS_TESTED_FOR_REUSE)
def version(request):
    return request.param.removeprefix("cuda-")


@pytest.fixture(scope="module")
def machine(tmp_path_factory, version):
    folder = tmp_path_factory.mktemp("machine")
    compile_with(folder, "first", HEADER, version)
    assert compile_with(folder, "second", INVISIBLE + HEADER, version)[1]
    return folder


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_kernel_can_see_is_a_miss(machine, version, change):
    assert not compile_with(machine, "changed", HEADER.replace(*CHANGES[change]), version)[1]


@pytest.mark.parametrize("flags", ["", "-rdc=true"])
def test_reused_code_gives_the_object_of_a_real_compile(tmp_path, version, flags):
    options = {"version": version, "flags": flags, "archs": ["sm_80", "sm_90", "compute_90"]}
    compile_with(tmp_path, "first", HEADER, **options)
    reused, was_reused = compile_with(tmp_path, "second", INVISIBLE + HEADER, **options)
    assert was_reused
    assert compile_with(tmp_path, "real", INVISIBLE + HEADER, device_code_folder="", **options)[0] == reused


def test_damaged_code_is_a_miss(tmp_path):
    compile_with(tmp_path, "first", HEADER)
    assert list((tmp_path / "device-code").glob("*/*"))
    for stored in (tmp_path / "device-code").glob("*/*"):
        stored.write_bytes(stored.read_bytes()[:-9])
    assert not compile_with(tmp_path, "second", INVISIBLE + HEADER)[1]


@pytest.mark.parametrize(
    "options",
    [{"flags": "-lineinfo"}, {"flags": "-G"}, {"source": SOURCE.replace("2500", "2")}],
    ids=["lineinfo", "G", "light"],
)
def test_debug_information_and_light_kernels_are_not_kept(tmp_path, options):
    compile_with(tmp_path, "first", HEADER, **options)
    assert not (tmp_path / "device-code").exists()
