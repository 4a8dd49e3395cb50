import pytest
from msgspec.structs import replace
from support import wheelhouses
from support.wheels import fatbin, gpu_wheel, wheel

from wheelmatrix import wheelhouse
from wheelmatrix.cli.main import main
from wheelmatrix.release import diff, evidence, files
from wheelmatrix.release.model import LEVELS, Evidence
from wheelmatrix.util.errors import InputError
from wheelmatrix.verify import foreign_wheels

WINDOWS, MACOS = "cp312-cp312-win_amd64", "cp312-cp312-macosx_14_0_arm64"


@pytest.fixture
def house(tmp_path):
    return wheelhouses.wheelhouse(tmp_path / "house", {"cu128": "sm_90", "cpu": ""})


def foreign(tmp_path, version="1.0+cpu", tag=WINDOWS, members=None, **options):
    members = {"demo/__init__.py": "", **(members or {})}
    return wheel(tmp_path / "elsewhere", members, version=version, tag=tag, **options)


def statuses(record):
    return {result.level: result.status for result in record.evidence}


def test_wheels_of_other_systems_join_with_only_the_static_level(house, tmp_path):
    foreign(tmp_path, "1.0+cu128", members={"demo/kernels.fatbin": fatbin("sm_90")})
    foreign(tmp_path, "1.0", MACOS)
    built = files.read(house)
    assert main(["add", str(tmp_path / "elsewhere"), "-o", str(house)]) == 0

    manifest = files.read(house)
    windows, macos = manifest.wheels[len(built.wheels) :]
    assert replace(manifest, wheels=built.wheels) == built
    assert (windows.label, windows.toolkit, windows.archs) == ("cu128", "cuda-12.8", ("sm_90",))
    assert (macos.label, macos.toolkit) == ("cpu", "cpu")
    assert statuses(windows) == dict.fromkeys(set(LEVELS) - {"run"}, "not-run") | {"static": "passed"}
    assert windows.file.replace("+", "%2B") in (house / "index.html").read_text()
    assert [change.name for change in diff.compare(manifest, built).lost] == [
        "macosx_14_0_arm64",
        "win_amd64",
    ]


def test_added_wheels_pass_the_same_gate_into_the_same_index(house, tmp_path, capsys):
    (added,) = foreign_wheels.add([foreign(tmp_path)], house)
    site = tmp_path / "site"
    assert main(["publish", str(house), "--to", str(site), "--require", "import"]) == 1
    assert f"{added.file} has not passed the level import" in capsys.readouterr().err
    assert main(["publish", str(house), "--to", str(site), "--require", "static"]) == 0
    assert added.file in (site / "cpu/demo/index.html").read_text()


def test_a_wheel_that_fails_static_is_recorded_and_stops_the_release(house, tmp_path):
    mislabelled = foreign(tmp_path, members={"demo/kernels.fatbin": fatbin("sm_90")})
    assert main(["add", str(mislabelled), "-o", str(house)]) == 1
    assert main(["publish", str(house), "--to", str(tmp_path / "site")]) == 1
    (house / mislabelled.name).unlink()
    assert main(["add", str(foreign(tmp_path)), "-o", str(house)]) == 0


def test_adding_again_changes_nothing_and_keeps_evidence(house, tmp_path):
    path = foreign(tmp_path)
    (added,) = foreign_wheels.add([path], house)
    manifest = files.read(house)
    tested = evidence.add(added, [Evidence(level="import", status="passed")])
    files.write(replace(manifest, wheels=(*manifest.wheels[:-1], tested)), house)
    (again,) = foreign_wheels.add([path, house / path.name], house)
    assert statuses(again) == statuses(tested)
    assert len(files.read(house).wheels) == len(manifest.wheels)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"version": "1.1+cpu"}, "another version than the release"),
        ({"name": "other"}, "another project than the release"),
        ({"members": {"demo/more.py": ""}}, "there already, with other bytes"),
        ({"tag": MACOS, "metadata": "Name: demo\nVersion: 2\n"}, "its METADATA says"),
    ],
)
def test_what_does_not_belong_is_refused_and_nothing_is_written(house, tmp_path, options, cause):
    foreign_wheels.add([foreign(tmp_path / "first")], house)
    before = {path.name: path.read_bytes() for path in house.iterdir() if path.is_file()}
    with pytest.raises(InputError, match=cause):
        foreign_wheels.add([foreign(tmp_path / "good", "1.0", MACOS), foreign(tmp_path, **options)], house)
    assert {path.name: path.read_bytes() for path in house.iterdir() if path.is_file()} == before


def test_a_folder_of_added_wheels_merges_with_any_build(house, tmp_path):
    (added,) = foreign_wheels.add([foreign(tmp_path)], tmp_path / "windows")
    merged = wheelhouse.merge_folders([tmp_path / "windows", house], tmp_path / "merged")
    assert merged.plan == files.read(house).plan
    assert added in merged.wheels


def test_a_suffixed_name_joins_its_project(house, tmp_path):
    (added,) = foreign_wheels.add([foreign(tmp_path, "1.0", name="demo-cu126")], house)
    assert (added.project, added.label, added.toolkit) == ("demo", "cu126", "cuda-12.6")


def test_diff_takes_variant_wheels(tmp_path):
    def variant(*archs):
        path = gpu_wheel(tmp_path / archs[0], *archs)
        return diff.load(path.rename(path.with_name(f"{path.stem}-cu128.whl")))

    assert [change.name for change in diff.compare(variant("sm_75", "sm_90"), variant("sm_90")).lost] == [
        "sm_75"
    ]


@pytest.mark.parametrize(
    ("version", "requires", "variant"),
    [
        ("1.0+pt28cu128", [], ("cuda-12.8", "2.8", "v1")),
        ("1.0+cu12torch2.10cxx11abitrue", [], ("", "2.10", "v1")),
        ("1.0+cpu.v3", ["torch ==2.9.*"], ("cpu", "2.9", "v3")),
        ("1.0+rocm6.4", ["torch>=2.4", "torch==2.9.1; extra == 'test'"], ("rocm-6.4", "", "v1")),
    ],
)
def test_the_variant_is_read_from_the_label_and_the_pins(tmp_path, version, requires, variant):
    (added,) = foreign_wheels.add([foreign(tmp_path, version, requires=requires)], tmp_path / "house")
    assert (added.toolkit, added.torch, added.cpu_level) == variant


def test_a_wheel_with_the_code_of_several_toolkits_claims_none(tmp_path):
    members = {f"demo/{cuda}.fatbin": fatbin("sm_90", toolkit=cuda) for cuda in ("11.8", "12.8")}
    (added,) = foreign_wheels.add([foreign(tmp_path, "1.0", members=members)], tmp_path / "house")
    assert (added.toolkit, added.label) == ("", "")


def test_a_windows_wheel_takes_no_index_away_from_the_linux_wheels(tmp_path):
    house = wheelhouses.wheelhouse(tmp_path / "house", {"cu128.all": "sm_80 sm_90", "cu128.hopper": "sm_90"})
    foreign_wheels.add([foreign(tmp_path, "1.0+cu128", members={"demo/k.fatbin": fatbin("sm_90")})], house)
    assert main(["publish", str(house), "--to", str(tmp_path / "site")]) == 0
    listing = (tmp_path / "site/cu128/demo/index.html").read_text()
    assert ("win_amd64" in listing, "manylinux" in listing) == (True, True)
