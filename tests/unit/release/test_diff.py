import re

import pytest
from msgspec.structs import replace
from support.manifests import library, manifest, planned, record
from support.tools import wheelmatrix
from support.wheels import gpu_wheel, noise, wheel

from wheelmatrix.release import contents, diff
from wheelmatrix.release.model import Absence, Failure, Manifest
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


def partial(*wheels, pending=("cu130-cp311-x86_64",), **fields):
    whole = manifest(*wheels, **fields)
    absent = tuple(Absence(cell=cell) for cell in pending)
    return replace(whole, cells=(*whole.cells, *map(planned, pending)), pending=absent)


RELEASE = [
    record("sm_75 sm_80"),
    record("sm_75 sm_80", python="cp311"),
    record("sm_90 sm_100", cuda="13.0", label="cu130"),
    record("", label="cpu"),
]


def test_a_build_of_some_cells_is_compared_with_the_same_cells():
    same = diff.compare(manifest(*RELEASE), partial(RELEASE[2]))
    assert (same.lost, same.gained, same.is_partial, len(same.wheels)) == ((), (), True, 1)
    assert diff.compare(manifest(*RELEASE), Manifest(wheels=(RELEASE[2],))).lost == ()
    assert names(diff.compare(manifest(*RELEASE), partial(record("sm_80"))).lost) == ["sm_75"]
    added = diff.compare(manifest(*RELEASE), partial(record("sm_120", label="new")))
    assert diff.compare(manifest(RELEASE[0]), partial(RELEASE[2])).lost == ()
    assert (added.lost, names(added.gained)[0]) == ((), "sm_120")


def test_a_failed_cell_is_a_loss_and_a_python_that_was_not_tried_is_none():
    failed = partial(RELEASE[2], pending=("cpu-cp312-x86_64", "cu128-cp312-x86_64"))
    failed = replace(failed, pending=failed.pending[1:], failed=(Failure(cell="cpu-cp312-x86_64", kind="x"),))
    assert names(diff.compare(manifest(*RELEASE), failed).lost) == ["cpu"]
    old, new = record(python="cp311", abi="abi3"), record(abi="abi3")
    assert diff.compare(manifest(old, RELEASE[2]), partial(new, pending=("cu128-cp311-x86_64",))).lost == ()


def test_leaving_last_nights_torch_behind_is_no_loss():
    old, new = (record(torch=minor, requires=(f"torch=={minor}.0.dev1",)) for minor in ("2.17", "2.18"))
    assert compare([old], [new]).lost == ()


def test_size_files_and_dependencies(tmp_path):
    same = {"demo/__init__.py": "", "demo/data.bin": noise(0, 20_000)}
    old_files = same | {"demo/gone.py": "", "demo.libs/libz-0123abcd.so.1": "z"}
    new_files = same | {
        "demo/data.bin": noise(1, 2_000_000),
        "demo/`a`|<b>.py": "",
        "demo.libs/libz-456789ef.so.1": "z",
    }
    old = wheel(tmp_path, old_files, requires=["NumPy >= 1", "six"])
    new = wheel(tmp_path, new_files, version="2.0", requires=["numpy>=1", "scipy"])

    lines = wheelmatrix("diff", old, new).stdout.splitlines()
    assert re.fullmatch(r"size +demo-2\.0\S+: .* -> 1\.9 MiB \(9\d\.\d times as large\)", lines[0])
    assert [line.partition(":")[0] for line in lines[1:]] == [
        "requires + scipy",
        "requires - six",
        "file     ~ demo/data.bin",
        "file     + demo/`a`|<b>.py",
        "file     - demo/gone.py",
    ]
    markdown = wheelmatrix("diff", old, new, "--format", "markdown").stdout
    assert "times as large)** |" in markdown
    assert "- **file** `+ demo/?a??<b>.py: 0 B`" in markdown
    assert wheelmatrix("diff", old, old).stdout == "nothing lost, nothing gained\n"


def test_a_wheel_with_thousands_of_files_is_listed_and_compared_by_folder():
    few = {"demo/__init__.py": 1, **{f"demo/include/a/{number}.h": 100 for number in range(200)}}
    many = few | {f"demo/include/b/{number}.h": 100 for number in range(5000)}
    assert contents.listing(many) == {
        "demo/__init__.py": 1,
        "demo/include/a/": 20_000,
        "demo/include/b/": 500_000,
    }
    old, new = (record(contents=contents.listing(sizes)) for sizes in (few, many))
    assert contents.compare(old, new).files == (contents.FileChange("demo/include/b/", None, 500_000),)
    assert contents.compare(record(), new).files is None
