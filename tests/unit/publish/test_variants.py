"""What a wheel variant claims, and in which indexes it is listed."""

import json
import zipfile

import pytest
from msgspec.structs import replace
from support import manifests, wheels
from support import wheelhouses as w
from variantlib.variant_dist_info import VariantDistInfo
from variantlib.variants_json import VariantsJson

from wheelmatrix.compat import rule, variants
from wheelmatrix.compat.needs import Needs
from wheelmatrix.compat.rule import Aspect
from wheelmatrix.machine_facts import Machine
from wheelmatrix.release import files, records
from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.wheel import inventory, names, rewrite, variant_json

PLAIN = f"demo-1.0-{w.ABI3}.whl"
ARM = "cp310-abi3-manylinux_2_17_aarch64"


def labels_in(site, index):
    listed = w.listed(w.snapshot(site), index)
    return sorted(names.variant_label(file) for file in listed if file.endswith(".whl"))


def variant_list(site, index):
    [url] = [f["url"] for f in json.loads((site / index / "demo/index.json").read_bytes())["files"][-1:]]
    assert url.endswith("/demo-1.0-variants.json")
    return json.loads((site / index / "demo" / url).read_bytes())


@pytest.mark.parametrize(
    ("held", "options", "platform", "floor", "claimed"),
    [
        ("sm_80 sm_86", {}, "x86_64", "12.0", "80_real 86_real"),
        ("sm_86", {}, "x86_64", "12.0", "86_real"),
        ("sm_90", {"cuda": "13.0"}, "x86_64", "13.0", "90_real"),
        ("sm_90", {"compression": "zstd"}, "x86_64", "12.4", "90_real"),
        # No Blackwell machine has a driver that is too old for this PTX, but an H100 may.
        ("sm_90 compute_90", {}, "x86_64", "12.0", "90_real 100_virtual 120_virtual"),
        ("sm_80 compute_80", {}, "x86_64", "12.0", "80_real 100_virtual 120_virtual"),
        ("sm_90 compute_90", {"cuda": "12.9"}, "x86_64", "12.0", "90_real 103_real 121_real"),
        ("compute_90", {}, "x86_64", "12.8", "90_virtual 100_virtual 120_virtual"),
        ("compute_86", {}, "x86_64", "12.8", "86_real 90_virtual 100_virtual 120_virtual"),
        # 100_real would also stand for 10.3, and 120_real for 12.1.
        ("sm_90a", {}, "x86_64", "12.0", "90_real"),
        ("sm_100a", {}, "x86_64", "12.8", "none"),
        ("sm_90a sm_120a", {}, "x86_64", "12.0", "90_real"),
        ("sm_100f", {"cuda": "12.9"}, "x86_64", "12.8", "100_real"),
        # On Arm, 80_real would also stand for Jetson Orin.
        ("sm_80 sm_90", {}, "aarch64", "12.0", "89_real 90_real"),
        ("sm_80 sm_87", {}, "aarch64", "12.0", "80_real 87_real"),
        ("sm_87", {}, "aarch64", "12.0", "none"),
    ],
)
def test_what_nvidia_code_may_claim(held, options, platform, floor, claimed):
    libraries = [manifests.library(manifests.shape(held, **options))]
    assert variants.properties(libraries, "cuda", "v1", platform) == {
        "nvidia": {"cuda_version_lower_bound": [floor], "sm_arch": claimed.split()}
    }


def test_a_gpu_that_only_some_kernels_run_on_is_not_claimed():
    libraries = [manifests.library("sm_80 sm_90", "sm_90")]
    assert variants.properties(libraries, "cuda", "v1", "x86_64")["nvidia"]["sm_arch"] == ["90_real"]
    assert not variants.is_chosen_by_uv(variants.properties([], "cuda", "v1", "x86_64"))


@pytest.mark.parametrize(
    ("held", "claimed"),
    [("gfx90a gfx942", "gfx90a gfx942"), ("gfx12-generic", "gfx1200 gfx1201"), ("gfx90a:xnack+", "none")],
)
def test_what_amd_code_may_claim(held, claimed):
    assert variants.properties([manifests.library(held)], "rocm", "v3", "x86_64") == {
        "amd": {"gfx_arch": claimed.split()},
        "x86_64": {"level": ["v3"]},
    }


def test_variantlib_accepts_the_wheels_and_makes_the_same_list(cli, house, site):
    built = [w.record(house, label, held, naming="variant") for label, held in w.VARIANTS.items()]
    built += [w.record(house, label, w.VARIANTS[label], naming="variant", tag=ARM) for label in w.VARIANTS]
    cli("publish", w.write(house, built), "--to", site)

    theirs = None
    for wheel in built:
        with zipfile.ZipFile(house / wheel.file) as archive:
            own = VariantDistInfo(
                archive.read("demo-1.0.dist-info/variant.json"), names.variant_label(wheel.file)
            )
            assert b"variant.json,sha256=" in archive.read("demo-1.0.dist-info/RECORD")
        theirs = theirs or VariantsJson(json.loads(own.to_str()))
        theirs.merge(own)
    assert VariantsJson(variant_list(site, "simple")).to_str() == theirs.to_str()
    assert len(theirs.variants) == 8


def test_the_same_bytes_are_listed_under_both_names(cli, house, site):
    done = cli("publish", w.wheelhouse(house, naming="variant"), "--to", site)
    held = w.snapshot(site)
    w.check_links(held)
    assert labels_in(site, "simple") == sorted(w.VARIANTS)
    for label in w.VARIANTS:
        assert w.listed(held, label) == [PLAIN]
        [entry] = json.loads(held[f"{label}/demo/index.json"])["files"]
        served = (site / label / "demo" / entry["url"]).read_bytes()
        assert served == (house / names.with_variant(PLAIN, label)).read_bytes()
    assert "under rocm6.4/ are for; --selector" in done["stderr"]
    chosen = cli("select", "demo", "--index", site, "--gpu", "H100", "--platform", "x86_64")
    assert (chosen["label"], chosen["url"].rpartition("/")[2]) == ("cu128.hopper", PLAIN)


@pytest.mark.parametrize(
    ("built", "expected"),
    [
        (
            {"cu128": {}, "cu128.extra": {"feature": "extra"}},
            {"simple": ["cu128"], "simple-extra": ["cu128.extra"]},
        ),
        ({"cu128.extra": {"feature": "extra"}}, {"simple": ["cu128.extra"], "simple-extra": ["cu128.extra"]}),
        (
            {"cu128.a": {"torch": "2.8"}, "cu128.b": {"torch": "2.9"}, "cpu.b": {"torch": "2.9"}},
            {"simple": [], "simple-torch2.8": ["cu128.a"], "simple-torch2.9": ["cpu.b", "cu128.b"]},
        ),
        (
            {"cu128": {"torch": "2.9"}, "cu130": {"torch": "2.9"}, "cpu": {"torch": "2.9"}},
            {
                "simple": [],
                "simple-torch2.9-cu12": ["cpu", "cu128"],
                "simple-torch2.9-cu13": ["cpu", "cu130"],
            },
        ),
        (
            {"cu128": {}, "rocm6.4": {}, "rocm7.0": {}},
            {"simple": ["cu128"], "simple-rocm6": ["rocm6.4"], "simple-rocm7": ["rocm7.0"]},
        ),
        ({"cu126": {}, "cu128": {}, "cu130": {}}, {"simple": ["cu128", "cu130"]}),
    ],
)
def test_variants_that_uv_cannot_tell_apart_never_share_an_index(cli, house, site, built, expected):
    code = {"cu": "sm_90", "ro": "gfx90a", "cp": ""}
    records = [
        w.record(house, label, code[label[:2]], naming="variant", **more) for label, more in built.items()
    ]
    cli("publish", w.write(house, records), "--to", site)
    assert {path.name: labels_in(site, path.name) for path in site.glob("simple*")} == expected
    for index, labels in expected.items():
        assert not labels or sorted(variant_list(site, index)["variants"]) == labels


def test_a_release_in_two_steps_keeps_every_listing(cli, tmp_path, site):
    steps = [("cu128.extra", {"feature": "extra"}), ("cu128", {}), ("cpu.extra", {"feature": "extra"})]
    for label, more in steps:
        house = w.wheelhouse(tmp_path / label, {label: "sm_90" * ("cu" in label)}, naming="variant", **more)
        cli("publish", house, "--to", site)
    assert labels_in(site, "simple") == ["cu128.extra"]
    assert labels_in(site, "simple-extra") == ["cpu.extra", "cu128.extra"]
    w.check_links(w.snapshot(site))


def test_a_wheel_for_another_system_is_listed_beside_the_variants(cli, house, site):
    windows = w.record(house, "cpu", naming="none", tag="cp310-abi3-win_amd64")
    linux = w.record(house, "cu128", "sm_90", naming="variant")
    cli("publish", w.write(house, [windows, linux]), "--to", site)
    assert w.listed(w.snapshot(site), "simple")[:2] == [linux.file, windows.file]


def test_a_renamed_wheel_is_not_published_as_another_variant(cli, house, site):
    wheel = w.record(house, "cu128", "sm_90", naming="variant")
    renamed = (house / wheel.file).rename(house / names.with_variant(wheel.file, "other"))
    with pytest.raises(FailedError, match=r"no variant\.json for the variant label other"):
        cli("publish", w.write(house, [replace(wheel, file=renamed.name)]), "--to", site)


def test_one_label_cannot_claim_two_things(cli, house, site):
    first = w.record(house, "cu128", "sm_90", naming="variant", tag="cp311-cp311-manylinux_2_17_x86_64")
    second = w.record(house, "cu128", "sm_80", naming="variant", tag="cp312-cp312-manylinux_2_17_x86_64")
    with pytest.raises(InputError, match="run on different machines"):
        cli("publish", w.write(house, [first, second]), "--to", site)
    assert not site.exists()


def test_variants_that_live_elsewhere(cli, house, tmp_path):
    w.wheelhouse(house, {"cu128": "sm_90"}, naming="variant")
    done = cli("publish", house, "--to", tmp_path / "a", "--base-url", "https://example.org/v1")
    assert labels_in(tmp_path / "a", "simple") == labels_in(tmp_path / "a", "cu128") == ["cu128"]
    assert "pip ignores these wheels" in done["stderr"]

    cli("publish", house, "--to", tmp_path / "b", "--base-url", "https://example.org/v1-{label}")
    assert f"https://example.org/v1-cu128/{PLAIN}#" in (tmp_path / "b/cu128/demo/index.html").read_text()


@pytest.fixture
def foreign(tmp_path):
    """Someone else's variant, with a property that we know nothing of."""
    claims = {"nvidia": {"cuda_version_lower_bound": ["12.6"], "sm_arch": ["80_real", "90_real"]}}
    metadata = variant_json.VariantMetadata.of("00ff", claims)
    metadata.variants["00ff"]["blas"] = {"library": ["mkl"]}
    content = {
        "demo/_kernels.so": wheels.library(wheels.fatbin("sm_80", "sm_90")),
        "demo-1.0.dist-info/variant.json": metadata.encode(),
    }
    path = wheels.wheel(tmp_path, content)
    return path.rename(path.with_name(names.with_variant(path.name, "00ff")))


def test_anyones_variant_is_inspected_checked_and_compared(cli, foreign):
    assert cli("inspect", foreign)["variants"]["00ff"]["blas"] == {"library": ["mkl"]}
    assert cli("check", foreign, "--gpu", "A100", "--python", "3.12")["verdict"] == "native"
    assert cli("diff", foreign, foreign)["lost"] == []


def test_check_holds_a_variant_to_its_cpu_level(house):
    wheel = w.record(house, "fast", naming="variant", cpu_level="v3")
    needs = Needs.of_inventory(inventory.read(house / wheel.file))
    assert [mismatch.aspect for mismatch in rule.mismatches(needs, Machine(cpu_level="v2"))] == [
        Aspect.CPU_LEVEL
    ]
    assert records.describe(house / wheel.file, inventory.read(house / wheel.file)).cpu_level == "v3"


def test_someone_elses_false_claims_are_refused(cli, foreign, tmp_path, site):
    def warnings(wheel):
        files.write(Manifest(wheels=(records.describe(wheel, inventory.read(wheel)),)), wheel.parent)
        return cli("publish", wheel.parent, "--to", site, "--dry-run", "--allow-untested")["warnings"]

    assert warnings(foreign) == []
    [cut] = rewrite.rewrite(foreign, [rewrite.Output(archs=("sm_90",))], tmp_path / "cut")
    with pytest.raises(FailedError, match="claims sm_80, sm_86, sm_89,"):
        warnings(cut)


@pytest.mark.parametrize(("options", "label"), [([], "00ff"), (["--label", "Big-One"], "big.one")])
def test_a_slice_claims_only_what_is_left(cli, foreign, tmp_path, options, label):
    cli("slice", foreign, "--archs", "sm_90", "-o", tmp_path / "out", *options)
    [sliced] = (tmp_path / "out").iterdir()
    assert sliced.name == names.with_variant(foreign.name, label)
    assert variant_json.read(sliced).variants == {
        label: {
            "nvidia": {"cuda_version_lower_bound": ["12.6"], "sm_arch": ["90_real"]},
            "blas": {"library": ["mkl"]},
        }
    }
