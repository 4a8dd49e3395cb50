import json
import shutil
import zipfile
from pathlib import Path

import pytest
from support import wheelhouses as w
from support import wheels

from wheelmatrix.publish.index import catalog, listings
from wheelmatrix.release import evidence, files, records
from wheelmatrix.release.model import Absence, Manifest
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.wheel import inventory

AMPERE, HOPPER = {"cu128.ampere": "sm_80"}, {"cu128.hopper": "sm_90"}
FROZEN = Path(__file__).with_name("index-schema-1")


def name_of(label, version="1.0", name="demo"):
    return f"{name}-{version}+{label}-{w.ABI3}.whl"


@pytest.fixture
def release(cli, tmp_path_factory, site):
    def publish(variants, *options, **wheel_options):
        house = w.wheelhouse(tmp_path_factory.mktemp("house"), variants, **wheel_options)
        return cli("publish", house, "--to", site, *options)

    return publish


def test_each_variant_has_an_index_of_its_own(cli, house, site):
    cli("publish", w.wheelhouse(house), "--to", site)
    held = w.snapshot(site)
    w.check_links(held)
    for label in w.VARIANTS:
        assert w.listed(held, label) == [name_of(label)]
        assert json.loads(held[f"{label}/index.json"])["projects"] == [{"name": "demo"}]
    assert not (site / "cu128").exists()
    [entry] = json.loads(held["cpu/demo/index.json"])["files"]
    assert (entry["requires-python"], entry["size"]) == (">=3.10", (house / name_of("cpu")).stat().st_size)
    assert "%2B" in entry["url"]
    assert b'data-requires-python="&gt;=3.10"' in held["cpu/demo/index.html"]
    with zipfile.ZipFile(house / name_of("cpu")) as archive:
        [served] = site.rglob(name_of("cpu") + ".metadata")
        assert served.read_bytes() == archive.read("demo-1.0+cpu.dist-info/METADATA")


def test_a_dry_run_says_the_same_and_writes_nothing(release, site):
    foreseen = release(AMPERE, "--dry-run")
    assert not site.exists()
    assert foreseen["wheels"] == release(AMPERE)["wheels"]
    assert foreseen["wheels"][0]["indexes"] == ["cu128.ampere", "cu128"]


def test_a_repeat_touches_nothing(release, site):
    release(w.VARIANTS)
    before = {path: path.stat().st_ino for path in site.rglob("*") if path.suffix != ".lock"}
    assert {wheel["status"] for wheel in release(w.VARIANTS)["wheels"]} == {"present"}
    assert {path: path.stat().st_ino for path in site.rglob("*") if path.suffix != ".lock"} == before


def test_a_repeat_restores_what_was_lost(release, site):
    release(AMPERE)
    whole = w.snapshot(site)
    next(site.rglob("*.whl")).write_bytes(b"cut")
    shutil.rmtree(site / "cu128")
    release(AMPERE)
    assert w.snapshot(site) == whole


def test_earlier_releases_and_other_packages_stay_without_being_read(release, site):
    release(AMPERE, version="1.10")
    release(AMPERE, name="other")
    for old in site.rglob("*.whl*"):
        old.unlink()
    release(AMPERE, version="1.9")
    release(AMPERE, version="2.0rc1")
    held = w.snapshot(site)
    assert w.listed(held, "cu128.ampere") == [name_of("cu128.ampere", v) for v in ("1.9", "1.10", "2.0rc1")]
    assert w.listed(held, "cu128", "other") == [name_of("cu128.ampere", name="other")]
    assert files.read(site / "releases/demo").wheels[0].version == "1.10+cu128.ampere"
    assert files.read(site / "releases/demo/1.9").wheels[0].version == "1.9+cu128.ampere"


def test_one_wheelhouse_may_hold_several_packages(cli, house, site):
    w.write(
        house, [w.record(house, "cpu"), w.record(house, "rocm6.4", "gfx90a", name="My_Pkg", version="1!2")]
    )
    cli("publish", house, "--to", site)
    w.check_links(w.snapshot(site))
    assert [cell.label for cell in files.read(site / "releases/my-pkg").cells] == ["rocm6.4"]


def test_the_root_of_many_packages_links_to_their_pages(cli, house, site):
    w.write(house, [w.record(house, "cpu", name=f"demo{number}") for number in range(11)])
    cli("publish", house, "--to", site)
    root = (site / "index.html").read_text()
    assert ("<article" in root, root.count('href="releases/')) == (False, 11)
    w.check_links(w.snapshot(site))


def test_a_published_file_never_changes(release, site):
    release(AMPERE)
    before = w.snapshot(site)
    with pytest.raises(FailedError, match="already published with other bytes"):
        release(HOPPER | {"cu128.ampere": "sm_80 sm_86"})
    assert w.snapshot(site) == before


@pytest.mark.parametrize(
    "rival", [{"naming": "none"}, {"tag": "cp310-abi3-manylinux_2_34_x86_64"}, {"version": "1.0+gabc"}]
)
def test_no_index_lists_two_variants_of_one_release(release, rival):
    release({"cu128": "sm_80"})
    with pytest.raises(FailedError, match="two variants of one release"):
        release({"cu128": "sm_90"}, **rival)


def test_a_release_gains_wheels_and_evidence(cli, house, site):
    ampere = w.record(house, "cu128.ampere", "sm_80")
    w.write(house, [ampere], pending=(Absence(cell="cu128.hopper-cp310-x86_64"),))
    cli("publish", house, "--to", site, "--allow-partial")
    assert files.read(site / "releases/demo").pending
    w.write(house, [w.passed(ampere, "cpu"), w.record(house, "cu128.hopper", "sm_90")])
    assert [wheel["status"] for wheel in cli("publish", house, "--to", site)["wheels"]] == ["present", "new"]
    published = files.read(site / "releases/demo")
    assert not published.pending
    assert [evidence.status(wheel, "cpu") for wheel in published.wheels] == ["passed", "not-run"]


@pytest.mark.parametrize(
    ("variants", "widest"),
    [
        (
            {"cu128.a": "sm_80", "cu128.all": "sm_80 sm_90", "cu130.b": "sm_90"},
            {"cu128.all": "cu128", "cu130.b": "cu130"},
        ),
        ({"cu128.a": "sm_80", "cu128.b": "sm_80 sm_86"}, {"cu128.b": "cu128"}),
        ({"cu128.a": "sm_80", "cu128.h": "sm_90"}, {}),
        ({"cu128.ptx": "sm_80 compute_80", "cu128.h": "sm_90"}, {}),
        ({"cu128.all": "sm_80 sm_90", "cu128.ptx": "sm_90 compute_90"}, {}),
        ({"cu128": "sm_80", "cu128.all": "sm_80 sm_90"}, {}),
        ({"rocm6.4.a": "gfx90a", "rocm6.4.b": "gfx908 gfx90a"}, {"rocm6.4.b": "rocm6.4"}),
    ],
)
def test_the_widest_variant_covers_all_the_others(house, variants, widest):
    assert listings.aliases(files.read(w.wheelhouse(house, variants))) == widest


@pytest.mark.parametrize(
    "other", [{"torch": "2.9"}, {"feature": "extra"}, {"tag": "cp310-abi3-manylinux_2_17_aarch64"}]
)
def test_more_archs_do_not_cover_another_axis(house, other):
    both = [w.record(house, "cu128.all", "sm_80 sm_90"), w.record(house, "cu128.a", "sm_80", **other)]
    assert listings.aliases(Manifest(wheels=tuple(both))) == {}


def test_the_oldest_cpu_level_is_the_widest(house):
    levels = tuple(w.record(house, f"cpu.{level}", cpu_level=level) for level in ("v1", "v3"))
    assert listings.aliases(Manifest(wheels=levels)) == {"cpu.v1": "cpu"}


def test_a_survivor_of_a_partial_release_is_not_the_widest(house):
    w.write(house, [w.record(house, "cu128.a", "sm_80")], pending=(Absence(cell="cu128.all-cp310-x86_64"),))
    assert listings.aliases(files.read(house)) == {}


def test_the_toolkits_index_follows_later_variants(release, site):
    release(AMPERE)
    release(HOPPER)
    assert w.listed(w.snapshot(site), "cu128") == [name_of("cu128.ampere")]
    release({"cu128.all": "sm_80 sm_90"})
    assert w.listed(w.snapshot(site), "cu128") == [name_of("cu128.all")]


def test_an_index_that_misses_a_release_keeps_the_last_and_is_named(release, site):
    release(AMPERE)
    done = release(AMPERE | HOPPER, version="2.0")
    assert (
        "2.0 is not listed under cu128/: those who install from there will go on getting 1.0"
        in done["stderr"]
    )
    assert w.listed(w.snapshot(site), "cu128") == [name_of("cu128.ampere")]


def test_a_project_names_its_index_folders(release, site):
    for toolkit in ("cu121", "cu124"):
        release({toolkit: "sm_80"}, naming="variant", index_folder=f"whl/{toolkit}")
    release({"cu128.pt28": "sm_80"}, name="other", index_folder="torch-2.8.0+cu128")
    held = w.snapshot(site)
    w.check_links(held)
    assert w.listed(held, "whl/cu121") == w.listed(held, "whl/cu124") == [f"demo-1.0-{w.ABI3}.whl"]
    assert w.listed(held, "torch-2.8.0+cu128", "other") == [name_of("cu128.pt28", name="other")]
    assert name_of("cu128.pt28", name="other").encode() in held["torch-2.8.0+cu128.html"]
    assert not list(site.glob("cu1*"))


def test_two_variants_cannot_share_a_folder(release):
    with pytest.raises(FailedError, match="two variants of one release"):
        release(AMPERE | HOPPER, index_folder="whl")


def test_a_page_of_someone_else_is_not_overwritten_later_either(release, site):
    release(AMPERE)
    (site / "simple/other").mkdir(parents=True)
    (site / "simple/other/index.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite it"):
        release(AMPERE, name="other", naming="variant")


def test_an_sdist_is_listed_beside_the_wheels_of_its_own_release(cli, house, site):
    other = w.record(house, "cpu", name="other", tag="cp311-abi3-manylinux_2_17_x86_64")
    both = [w.record(house, "cpu"), other]
    w.write(house, both, sdists=(w.sdist(house),))
    assert [sdist["indexes"] for sdist in cli("publish", house, "--to", site)["sdists"]] == [["cpu"]]
    held = w.snapshot(site)
    w.check_links(held)
    assert w.listed(held, "cpu") == [name_of("cpu"), "demo-1.0.tar.gz"]
    assert w.listed(held, "cpu", "other") == [other.file]

    w.write(house, both, sdists=(w.sdist(house, content="packed again"),))
    cli("publish", house, "--to", site)
    assert w.snapshot(site) == held
    cli("yank", "demo", "1.0", "--from", site)
    assert (site / "cpu/demo/index.html").read_text().count("data-yanked") == 2


def test_suffix_names_share_one_project(release, site):
    release(AMPERE | HOPPER, naming="suffix")
    assert len(w.listed(w.snapshot(site), "cu128.hopper", "demo-cu128-hopper")) == 1
    assert len(files.read(site / "releases/demo").wheels) == 2


def test_wheels_built_by_something_else(cli, house, site):
    paths = [wheels.gpu_wheel(house, "sm_80", version="1.0+cu121"), wheels.gpu_wheel(house, "sm_90")]
    files.write(Manifest(wheels=tuple(records.describe(p, inventory.read(p)) for p in paths)), house)
    assert [
        wheel["indexes"] for wheel in cli("publish", house, "--to", site, "--allow-untested")["wheels"]
    ] == [
        ["cu121"],
        ["default"],
    ]


def test_wheels_may_live_elsewhere(release, site):
    release(AMPERE, "--base-url", "https://example.org/v1.0")
    [entry] = json.loads((site / "cu128/demo/index.json").read_bytes())["files"]
    assert entry["url"] == f"https://example.org/v1.0/demo-1.0%2Bcu128.ampere-{w.ABI3}.whl"
    assert entry["core-metadata"] is False
    assert not list(site.rglob("*.whl*"))


@pytest.mark.parametrize("page", ["index.html", "cu128/demo/index.html"])
def test_someone_elses_pages_are_not_overwritten(release, site, page):
    (site / page).parent.mkdir(parents=True)
    (site / page).write_text("mine")
    with pytest.raises(InputError, match="would overwrite it"):
        release(AMPERE)
    assert w.snapshot(site) == {page: b"mine"}


def test_yanking_marks_a_release_until_it_is_undone(cli, release, site):
    release(AMPERE, version="0.9")
    release(AMPERE)
    before = w.snapshot(site)
    cli("yank", "Demo", "1.0.0", "--from", site, "--reason", 'wrong "<sums>"')
    release(AMPERE)
    assert [f["yanked"] for f in json.loads((site / "cu128/demo/index.json").read_bytes())["files"]] == [
        False,
        'wrong "<sums>"',
    ]
    assert (
        'data-yanked="wrong &quot;&lt;sums&gt;&quot;"' in (site / "cu128.ampere/demo/index.html").read_text()
    )
    assert files.read(site / "releases/demo").wheels[0].version == "0.9+cu128.ampere"
    cli("yank", "demo", "1.0", "--from", site, "--undo")
    assert w.snapshot(site) == before


@pytest.mark.parametrize("which", [["1.0", "--variant", "cu128.hopper"], ["1.0+cu128.hopper"]])
def test_yanking_one_variant(cli, release, site, which):
    release(AMPERE | HOPPER)
    assert cli("yank", "demo", *which, "--from", site)["files"] == [name_of("cu128.hopper")]
    assert 'data-yanked=""' in (site / "cu128.hopper/demo/index.html").read_text()
    assert "data-yanked" not in (site / "cu128.ampere/demo/index.html").read_text()


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["nope", "1.0"], "no package nope"),
        (["demo", "7"], "no release 7"),
        (["demo", "one"], "not a version"),
        (["demo", "1.0+cu130"], "no variant cu130"),
    ],
)
def test_yanking_what_is_not_there(cli, site, words, why):
    shutil.copytree(FROZEN, site)
    with pytest.raises(InputError, match=why):
        cli("yank", *words, "--from", site)
    assert w.snapshot(site) == w.snapshot(FROZEN)


def test_an_index_of_schema_1_opens_for_ever(cli, release, site):
    """The fixture was written by the first release of wheelmatrix. Never change it: add one per schema."""
    shutil.copytree(FROZEN, site)
    release(HOPPER, version="2.0")
    entries = json.loads((site / "cu128/demo/index.json").read_bytes())["files"]
    assert [entry["filename"] for entry in entries] == [
        name_of("cu128.hopper", v) for v in ("0.9", "1.0", "2.0")
    ]
    assert (entries[0]["yanked"], entries[0]["url"][:20]) == ("broken", "https://example.org/")
    assert entries[1]["url"].startswith(f"../../files/{entries[1]['hashes']['sha256'][:20]}/")
    chosen = cli("select", "demo<2", "--index", site, "--gpu", "H100", "--platform", "x86_64")
    assert chosen["file"] == name_of("cu128.hopper")


def test_an_index_of_schema_1_moves_to_the_present_one_and_keeps_its_files(release, site):
    shutil.copytree(FROZEN, site)
    release(HOPPER, version="2.0")
    before = w.snapshot(site)
    assert json.loads(before[catalog.KEY])["schema"] == catalog.SCHEMA
    release(HOPPER, "--selector", "https://example.org/", version="3.0", naming="variant")
    after = w.snapshot(site)
    assert json.loads(after[catalog.KEY])["schema"] == catalog.SCHEMA
    assert before.keys() <= after.keys()
    for index in ("cu128", "cu128.hopper"):
        assert w.listed(after, index) == [*w.listed(before, index), f"demo-3.0-{w.ABI3}.whl"]


@pytest.mark.parametrize("path", [FROZEN / catalog.KEY, *sorted(FROZEN.parent.glob("catalog-schema-*.json"))])
def test_the_stored_format_changes_only_with_its_schema(path):
    data = path.read_bytes()
    assert catalog.encode(catalog.decode(data, "")) == data


def test_the_present_schema_has_a_frozen_sample():
    sample = json.loads(FROZEN.with_name(f"catalog-schema-{catalog.SCHEMA}.json").read_text())
    assert sample.keys() == set(catalog.Catalog.__struct_fields__)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"schema":1', '"schema":99', "upgrade wheelmatrix"),
        ('"schema":1', '"schema":', "damaged"),
        ('"variant":"cu128.hopper"', '"variant":"../../up"', "damaged"),
        ('"version":"0.9"', '"version":"old"', "damaged"),
        ("https://example.org", "javascript:alert(1)", "damaged"),
        ('"unsettled":[]', '"unsettled":[["demo","7"]]', "damaged"),
    ],
)
def test_a_catalog_that_cannot_be_read_is_left_alone(release, site, old, new, why):
    shutil.copytree(FROZEN, site)
    (site / catalog.KEY).write_text((FROZEN / catalog.KEY).read_text().replace(old, new))
    before = w.snapshot(site)
    with pytest.raises(InputError, match=why):
        release(HOPPER, version="2.0")
    assert w.snapshot(site) == before
