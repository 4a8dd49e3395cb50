import pytest
from support.manifests import library, manifest, record
from support.wheels import gpu_wheel

from wheelmatrix.release import diff
from wheelmatrix.util.errors import InputError


def compare(old, new, *accept):
    return diff.compare(manifest(*old), manifest(*new), accept)


def names(changes):
    return [change.name for change in changes]


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ([record("sm_50 sm_75")], [record("sm_75")], ["sm_50", "sm_52"]),
        ([record("sm_80 sm_86")], [record("sm_80")], []),
        ([record("sm_120 compute_120")], [record("sm_120a")], ["sm_121"]),
        ([record("gfx906 gfx1010")], [record("gfx906")], ["gfx1010"]),
        ([record("sm_75")], [record("sm_75", cuda="13.0")], ["driver-580"]),
        ([record("sm_75")], [record("sm_75", glibc="2_34")], ["glibc-2.34"]),
        ([record("")], [record("", cpu_level="v3")], ["cpu-level-v3"]),
        ([record(python="cp39"), record()], [record()], ["python-3.9"]),
        ([record(python="cp314", abi="abi3")], [record(python="cp314")], ["python-3.15"]),
        ([record(), record(platform="aarch64")], [record()], ["aarch64"]),
        ([record(torch="2.8"), record(torch="2.9")], [record(torch="2.9")], ["torch-2.8"]),
        ([record(), record("", label="cpu")], [record()], ["cpu"]),
        ([record("sm_75 sm_90")], [record("sm_75", label="a"), record("sm_90", label="b")], []),
    ],
)
def test_what_one_way_is_lost_the_other_way_is_gained(old, new, lost):
    assert (names(compare(old, new).lost), compare(old, new).gained) == (lost, ())
    floors = {"driver-580": "driver-525", "glibc-2.34": "glibc-2.28", "cpu-level-v3": "cpu-level-v1"}
    back = compare(new, old)
    assert (back.lost, names(back.gained)) == ((), [floors.get(name, name) for name in lost])


def test_gpus_are_compared_even_if_no_python_is_shared():
    changes = compare([record("sm_75 sm_90", python="cp311")], [record("sm_90")])
    assert (names(changes.lost), names(changes.gained)) == (["sm_75", "python-3.11"], ["python-3.12"])


def test_a_loss_on_one_python_is_found():
    new = [record("sm_90", python="cp311"), record("sm_75 sm_90")]
    (lost,) = compare([record("sm_75 sm_90", python="cp311"), record("sm_75 sm_90")], new).lost
    assert str(lost) == "sm_75: compute capability 7.5 (T4, RTX 2080): native -> no (with Python 3.11)"


def test_a_floor_that_rises_for_some_gpus_names_them():
    old = [record("sm_75", label="a"), record("sm_90", label="b")]
    (lost,) = compare(old, [old[0], record("sm_90", cuda="13.0", label="b")]).lost
    assert str(lost) == "driver-580: needs driver 580 or newer on sm_90; it was 525"


def test_running_in_part_is_a_loss_and_jit_is_a_change():
    ragged = record(libraries=(library("sm_75 sm_90", "sm_90"),))
    assert names(compare([record("sm_75 sm_90")], [ragged]).lost) == ["sm_75"]
    changes = compare([record("sm_90 compute_90", cuda="12.0")], [record("compute_90", cuda="12.0")])
    assert (changes.lost, names(changes.changed)) == ((), ["sm_90"])


@pytest.mark.parametrize(
    ("accept", "accepted"),
    [
        *[(name, ["sm_50"]) for name in ("sm_50", "5.0", "GTX 960M")],
        *[(name, ["sm_50", "sm_52"]) for name in ("Maxwell", "sm_50, sm_52")],
        *[(name, ["driver-580"]) for name in ("driver-580", "driver", "580")],
        *[(name, ["python-3.9"]) for name in ("python-3.9", "Python 3.9", "cp39", "3.9")],
        *[(name, []) for name in ("driver-570", "sm_75", "nonsense")],
    ],
)
def test_a_loss_is_accepted_by_name(accept, accepted):
    old = [record("sm_50 sm_75", python=python) for python in ("cp39", "cp312")]
    changes = compare(old, [record("sm_75", cuda="13.0")], accept)
    assert names(changes.accepted) == accepted
    assert {*names(changes.lost), *accepted} == {"sm_50", "sm_52", "driver-580", "python-3.9"}
    assert changes.unused == (() if accepted else (accept,))


def test_a_wheel_under_any_name_or_a_folder_of_wheels(tmp_path):
    old = gpu_wheel(tmp_path, "sm_75", "sm_90").rename(tmp_path / "old.whl")
    new = gpu_wheel(tmp_path / "new", "sm_90").parent
    assert names(diff.compare(diff.load(old), diff.load(new)).lost) == ["sm_75"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no manifest and no wheel"):
        diff.load(tmp_path / "empty")


def test_one_project_does_not_make_up_for_anothers_loss():
    other = record("sm_75 sm_90", label="other", project="other")
    old, new = ([record(archs, project="demo"), other] for archs in ("sm_75 sm_90", "sm_90"))
    (lost,) = compare(old, new).lost
    assert (lost.name, lost.only) == ("sm_75", ("demo",))
