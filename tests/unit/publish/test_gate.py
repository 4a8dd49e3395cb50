import uuid

import pytest
from msgspec.structs import replace
from support import wheelhouses as w
from support import wheels

from wheelmatrix.release import files, records
from wheelmatrix.release.model import Absence, Failure, Provenance
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.wheel import inventory

CELL = "cu128.hopper-cp310-x86_64"
ABSENT = {
    "failed: bad asm": {"failed": (Failure(cell=CELL, kind="compile", cause="bad asm"),)},
    "was skipped: no ROCm": {"skipped": (Absence(cell=CELL, reason="no ROCm"),)},
    "is pending": {"pending": (Absence(cell=CELL),)},
    "has no wheel": {"cells": (w.planned(CELL),)},
}


@pytest.fixture
def wheel(house):
    made = w.record(house, "cu128.ampere", "sm_80")
    w.write(house, [made])
    return made


@pytest.fixture
def refused(cli, house, site):
    def check(why, *options):
        with pytest.raises(FailedError, match=why):
            cli("publish", house, "--to", site, *options)
        assert not site.exists()

    return check


@pytest.mark.parametrize("state", ABSENT)
def test_an_absent_cell_stops_the_release_unless_allowed(cli, house, site, wheel, refused, state):
    w.edit(house, **ABSENT[state])
    refused(f"{CELL} {state}")
    refused(state, "--dry-run")
    assert f"warning: {CELL} {state}" in cli("publish", house, "--to", site, "--allow-partial")["stderr"]
    assert w.listed(w.snapshot(site), "cu128.ampere") == [wheel.file]


def test_a_broken_promise_stops_even_a_partial_release(house, wheel, refused):
    w.edit(house, supports=("A100", "T4"))
    refused("1 fault.*\n.*T4", "--allow-partial")


def test_a_changed_or_missing_wheel_stops_the_release(house, wheel, refused):
    with (house / wheel.file).open("ab") as file:
        file.write(b"\0")
    refused("differs from the manifest", "--allow-partial")
    (house / wheel.file).unlink()
    refused("not in .*wheelhouse", "--allow-partial")


def test_failed_evidence_stops_the_release(house, wheel, refused):
    wheel = w.passed(wheel, "load", gpu="A100", gpu_arch="sm_80")
    w.write(house, [w.passed(wheel, "load", "failed", gpu="A10", gpu_arch="sm_86", reason="error 209")])
    refused("failed the level load: error 209", "--allow-partial")


def test_a_required_level_must_have_passed_on_these_bytes(cli, house, site, wheel, refused):
    w.write(house, [w.passed(wheel, "gpu", "not-run", reason="no GPU here")])
    refused("has not passed the level gpu: no GPU here", "--require", "static", "--require", "gpu")
    tested = w.passed(wheel, "gpu")
    w.write(house, [replace(tested, evidence=tuple(replace(e, sha256="0" * 64) for e in tested.evidence))])
    refused("has not passed", "--require", "gpu")
    w.write(house, [tested, w.record(house, "cpu")])
    assert len(cli("publish", house, "--to", site, "--require", "gpu")["wheels"]) == 2


def test_a_gpu_level_is_not_met_for_want_of_gpu_wheels(house, refused):
    w.wheelhouse(house, {"cpu": ""})
    refused("has not passed the level gpu", "--require", "gpu")


def test_a_loss_against_the_baseline_stops_the_release(house, wheel, refused):
    w.edit(house, lost=("sm_75 on Python 3.12",))
    refused("lost since the baseline: sm_75", "--allow-partial")


def test_wheels_of_two_sources_are_no_release(cli, house, site, wheel, refused):
    other = w.record(house, "cpu")
    w.write(house, [w.built_from(wheel, "one"), w.built_from(other, "two")])
    refused("the source differs between", "--allow-partial")
    w.write(house, [w.built_from(wheel, "one"), w.built_from(other, "two", package="other")])
    assert len(cli("publish", house, "--to", site)["wheels"]) == 2


def test_a_published_release_takes_no_wheel_of_another_source(cli, house, site, wheel):
    cli("publish", w.write(house, [w.built_from(wheel, "one")]), "--to", site)
    before = w.snapshot(site)
    later = w.record(house, "cpu")
    with pytest.raises(FailedError, match="source"):
        cli("publish", w.write(house, [w.built_from(later, "two")]), "--to", site)
    assert w.snapshot(site) == before
    cli("publish", w.write(house, [w.built_from(later, "one")]), "--to", site)


def test_an_empty_manifest_is_no_release(house, refused):
    w.write(house, [])
    refused("lists no wheel", "--allow-partial")


def test_all_faults_come_at_once(house, wheel, refused):
    w.edit(house, supports=("T4",), **ABSENT["is pending"])
    refused("3 faults", "--require", "cpu")


def only(wheel, *levels):
    return replace(wheel, evidence=tuple(each for each in wheel.evidence if each.level in levels))


@pytest.mark.parametrize("level", ["static", "import", "run"])
def test_what_needs_no_gpu_must_have_passed_unless_the_publisher_opts_out(
    cli, house, site, wheel, refused, level
):
    others = only(wheel, *{"static", "import"} - {level})
    w.write(house, [w.passed(others, level, "not-run", reason="no driver")])
    refused(f"(?s)has not passed the level {level}: no driver.*--allow-untested")
    refused("1 fault", "--allow-untested", "--require", level)
    assert f"level {level}" in cli("publish", house, "--to", site, "--allow-untested")["stderr"]


def test_an_import_on_one_python_is_none_on_the_wheels_others(cli, house, site, wheel, refused):
    wheel = w.passed(only(wheel, "static"), "import", python="3.11")
    w.write(house, [w.passed(wheel, "import", "not-run", python="3.10")])
    refused("import on Python 3.10")
    # No cell is for this one.
    w.write(house, [w.passed(wheel, "import", "not-run", python="3.14")])
    cli("publish", house, "--to", site)


@pytest.mark.parametrize("platform", ["win_amd64", "macosx_14_0_arm64", "musllinux_1_2_x86_64"])
def test_a_wheel_for_another_system_is_exempt_and_named(cli, house, site, platform):
    wheel = only(w.record(house, "cpu", tag=f"cp310-abi3-{platform}"), "static")
    w.write(house, [wheel])
    assert f"{wheel.file} is for another system" in cli("publish", house, "--to", site)["stderr"]


@pytest.fixture
def release(cli, tmp_path, site):
    def publish(version, held_by_label, *options, **more):
        house = w.wheelhouse(tmp_path / uuid.uuid4().hex, held_by_label, version=version, **more)
        return cli("publish", house, "--to", site, *options)

    return publish


@pytest.mark.parametrize(
    ("held", "tag", "name"),
    [
        ({"cu128": "sm_90"}, w.ABI3, "sm_80"),
        ({"cu130": "sm_80 sm_90"}, w.ABI3, "driver-580"),
        ({"cu128": "sm_80 sm_90"}, "cp311-abi3-manylinux_2_17_x86_64", "python-3.10"),
        ({"cu128": "sm_80 sm_90"}, "cp310-abi3-manylinux_2_34_x86_64", "glibc-2.34"),
    ],
)
def test_a_loss_against_the_index_is_refused_until_it_is_accepted(release, site, held, tag, name):
    release("1.0", {"cu128": "sm_80 sm_90"})
    before = w.snapshot(site)
    with pytest.raises(FailedError, match=f"(?s)lost since 1.0: {name}.*--accept-loss {name}") as refusal:
        release("2.0", held, tag=tag)
    assert w.snapshot(site) == before
    accepted = refusal.value.fix.rpartition(" ")[2]
    assert (
        f"accepted: lost since 1.0: {name}"
        in release("2.0", held, "--accept-loss", accepted, tag=tag)["stderr"]
    )
    # Neither a repeat nor the next release loses it again.
    release("2.0", held, tag=tag)
    release("3.0", held, tag=tag)


def test_one_folder_can_lose_what_the_release_keeps(release):
    release("1.0", {"cu126": "sm_80 sm_90", "cu128": "sm_80 sm_90"})
    with pytest.raises(FailedError, match=r"lost under cu128/ since 1\.0: sm_80"):
        release("2.0", {"cu126": "sm_80 sm_90", "cu128": "sm_90"})


def test_a_folder_is_held_against_the_last_release_that_it_served(release):
    release("1.0", {"cu126": "sm_80 sm_90", "cu128": "sm_80 sm_90"})
    release("2.0", {"cu126": "sm_80 sm_90"})
    with pytest.raises(FailedError, match=r"lost under cu128/ since 1\.0: sm_80"):
        release("3.0", {"cu126": "sm_80 sm_90", "cu128": "sm_90"})


def test_a_yanked_release_or_a_prerelease_hides_no_loss(cli, release, site):
    release("1.0", {"cu128": "sm_80 sm_90"})
    release("2.0", {"cu128": "sm_90"}, "--accept-loss", "gpu")
    cli("yank", "demo", "2.0", "--from", site)
    release("3.0rc1", {"cu128": "sm_90"}, "--accept-loss", "gpu")
    release("3.0rc2", {"cu128": "sm_90"})
    with pytest.raises(FailedError, match=r"since 1\.0: sm_80"):
        release("3.0", {"cu128": "sm_90"})


def test_a_wheel_outside_the_manifest_stays_behind(cli, house, site, wheel):
    stray = w.record(house, "cpu")
    assert f"{stray.file} is not in the manifest" in cli("publish", house, "--to", site)["stderr"]
    assert [path.name for path in site.rglob("*.whl")] == [wheel.file]


def test_a_wheel_whose_plus_was_encoded_goes_out_under_its_own_name(cli, house, site, wheel):
    (house / wheel.file).rename(house / wheel.file.replace("+", "%2B"))
    cli("publish", files.locate(house), "--to", site)
    assert [path.name for path in site.rglob("*.whl")] == [wheel.file]


@pytest.mark.parametrize("label", ["../up", "a/b", ".hidden", "files", "Releases", "a b", "a\n"])
def test_a_label_must_be_fit_to_name_a_folder(cli, house, site, wheel, label):
    w.edit(house, wheels=(replace(wheel, label=label),))
    with pytest.raises(InputError, match=r"folder|own files"):
        cli("publish", house, "--to", site)
    assert not site.exists()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--to", "ftp://127.0.0.1/x"], "no static index can be kept"),
        (["--to", ""], "no static index can be kept"),
        (["--to", "wheelhouse/manifest.json"], "is not a folder"),
        (["--to", "site", "--base-url", "example.org/x"], "not the http"),
        (["--to", "site", "--base-url", "https://example.org/x?sig=1"], "not the http"),
        (["--to", "site", "--base-url", "https://me:pw@example.org/x"], "holds a login"),
        (["--to", "site", "--size-limit", "5"], "only for uploads"),
        (["--to", "http://127.0.0.1:9/", "--base-url", "https://example.org/"], "for a static index"),
    ],
)
def test_bad_options(cli, tmp_path, monkeypatch, wheel, options, why):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=why):
        cli("publish", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["wheelhouse"]


def test_a_wheel_that_an_earlier_version_audited_is_audited_again(house, refused):
    path = wheels.wheel(house, {"demo/_k.so": wheels.library(executable_stack=True)})
    record = replace(records.describe(path, inventory.read(path)), cell=CELL)
    record = w.passed(w.passed(record, "static"), "import")
    w.write(house, [replace(record, provenance=Provenance(wheelmatrix="0.1.0"))])
    refused("executable stack")


def test_two_versions_in_one_wheelhouse_are_each_held_against_the_index(cli, release, house, site):
    release("1.0", {"cu128": "sm_90"})
    w.write(house, [w.record(house, "cu128", "sm_90", version=version) for version in ("2.0", "3.0")])
    assert len(cli("publish", house, "--to", site)["wheels"]) == 2
