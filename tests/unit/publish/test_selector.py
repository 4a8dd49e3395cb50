"""The selector's table and backend, in this process. Real installers run it in the integration tests."""

import contextlib
import email
import itertools
import json
import re
import tarfile

import msgspec
import pytest
from msgspec.structs import replace
from support import wheelhouses as w

from wheelmatrix import machine_facts
from wheelmatrix.compat import choose
from wheelmatrix.machine import machine as machines
from wheelmatrix.machine_facts import FoundGpus, Gpu, Machine
from wheelmatrix.publish.index import catalog
from wheelmatrix.publish.selector import sdist as selector_sdist
from wheelmatrix.publish.selector.backend import facts, lookup
from wheelmatrix.publish.selector.backend.refusal import Refusal
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers, gpu_rule

ROOT = "https://example.org/wheels"
VARIANTS = {
    "cu128.ampere": "sm_80 sm_86 compute_80",
    "cu128.hopper": "sm_90",
    "cu130.new": "sm_90 sm_100a",
    "rocm6.4": "gfx90a gfx11-generic",
    "cpu": "",
}
MACHINE = {"platform": ["x86_64"], "python": ["3.12"], "glibc": ["2.31"], "cpu_level": ["v3"]}


def table_of(wheels):
    """The table as the backend gets it: through JSON."""
    links = {wheel.file: selector_sdist.WheelLink("") for wheel in wheels}
    return json.loads(msgspec.json.encode(selector_sdist.describe_release("demo", "1.0", wheels, links)))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    built = [w.record(folder, label, held, naming="variant") for label, held in VARIANTS.items()]
    return built + [w.record(folder, f"cpu.{v}", naming="variant", cpu_level=v) for v in ("v3", "v4")]


@pytest.fixture(scope="module")
def table(wheels):
    return table_of(wheels)


@pytest.fixture
def chosen(monkeypatch):
    """The label that the backend chooses with these variables, on a machine with no GPU and no torch."""
    monkeypatch.setattr(machine_facts, "nvidia_gpus", lambda *_: FoundGpus())
    monkeypatch.setattr(machine_facts, "amd_gpus", lambda *_: ())
    monkeypatch.setattr(machine_facts, "hip_runtimes", lambda _: ())
    monkeypatch.setattr(machine_facts, "cpu_level", lambda: "v3")
    monkeypatch.setattr(facts.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(facts, "_package_folders", list)

    def run(table, **variables):
        for name in ("gpu", "driver", "rocm", "torch", "feature"):
            monkeypatch.setenv(f"WHEELMATRIX_{name.upper()}", variables.get(name, ""))
        return lookup.choose(table, facts.read(table))["label"]

    return run


def test_the_table_gives_the_answers_of_select(wheels, table):
    archs = [[arch] for arch in gpu_rule.gpu_archs()] + [
        [],
        ["sm_130"],
        ["sm_80", "sm_90"],
        ["sm_90", "gfx1036"],
    ]
    answers = set()
    for gpus, driver in itertools.product(archs, ("470", "525", "550.54", "570", "580", "615")):
        if driver != "580" and not any(gpu.startswith("sm_") for gpu in gpus):
            continue
        machine = Machine(python="3.12", platform="x86_64", glibc="2.31", cpu_level="v3", driver=driver)
        best = choose.best(wheels, machine.replace(gpus=tuple(Gpu(g, g) for g in gpus)), choose.Criteria())
        try:
            label = lookup.choose(table, facts.Facts(MACHINE, gpus, driver, ""))["label"]
        except Refusal:
            label = None
        assert label == (best.wheel.label if isinstance(best, choose.Choice) else None), (gpus, driver)
        answers.add(label)
    assert answers == {None, *VARIANTS, "cpu.v3"} - {"cpu"}


@pytest.mark.parametrize(
    ("held", "served"), [("sm_200", ["sm_200", "sm_201"]), ("compute_200", ["sm_200", "sm_201", "sm_210"])]
)
def test_code_for_an_unknown_generation_serves_the_gpus_that_select_says(house, held, served):
    wheel = w.record(house, "cu130", held, naming="variant")
    table = table_of([wheel])
    for gpu in ("sm_190", "sm_200", "sm_201", "sm_210"):
        best = choose.best([wheel], Machine(gpus=(Gpu(gpu, gpu),)), choose.Criteria())
        assert isinstance(best, choose.Choice) == (gpu in served)
        with contextlib.nullcontext() if gpu in served else pytest.raises(Refusal):
            lookup.choose(table, facts.Facts(MACHINE, [gpu], "", ""))


@pytest.mark.parametrize(
    ("fact", "value", "why"),
    [
        ("python", "3.9", "has no wheel for Python 3.9"),
        ("python", "3.14t", "has no wheel for Python 3.14t"),
        ("platform", "darwin", "has no wheel for the platform darwin"),
        ("glibc", "2.12", "has no wheel for glibc 2.12; it needs 2.17 or newer"),
        ("glibc", "none", "has no wheel for glibc none"),
    ],
)
def test_a_machine_that_nothing_fits_is_explained(table, fact, value, why):
    with pytest.raises(Refusal, match=f"no wheel of demo 1.0 fits this machine(.|\n)*cu128.hopper: {why}"):
        lookup.choose(table, facts.Facts(MACHINE | {fact: [value]}, ["sm_90"], "580", ""))


@pytest.mark.parametrize(
    "gpu", ["H100", "9.0", "90", "sm_90", "sm_90a", "NVIDIA H100 80GB HBM3", '"h100"\r', "Tesla H100,H200"]
)
@pytest.mark.parametrize(("driver", "label"), [("12.4", "cu128.hopper"), ("580.65.06", "cu130.new")])
def test_the_variables_as_people_type_them(chosen, table, gpu, driver, label):
    assert chosen(table, gpu=gpu, driver=driver) == label


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({}, "no GPU is visible.*\n.*docker build.*WHEELMATRIX_GPU=none"),
        ({"gpu": "T4"}, "cpu: is a CPU wheel(.|\n)*cu128.hopper: on sm_75: "),
        ({"gpu": "H100", "driver": "470"}, "needs driver 525 or newer; yours is 470"),
        ({"gpu": "RTX 6000"}, "does not name exactly one GPU"),
        ({"gpu": "12.8"}, "does not name exactly one GPU"),
        ({"gpu": "MI210", "rocm": "new"}, "is not a ROCm version"),
        ({"gpu": "toaster"}, "does not name exactly one GPU"),
        ({"gpu": "gfx1999"}, "gfx1999 was not known"),
        ({"gpu": "H100", "driver": "new"}, "is not an NVIDIA driver version"),
    ],
)
def test_it_never_guesses(chosen, table, variables, why):
    with pytest.raises(Refusal, match=why):
        chosen(table, **variables)


def test_with_no_driver_to_ask_it_takes_the_wheel_that_needs_the_oldest(chosen, table):
    assert chosen(table, gpu="H100") == "cu128.hopper"


def test_a_cpu_wheel_is_given_on_request_or_where_there_is_no_other(chosen, wheels, table):
    assert chosen(table, gpu="none") == "cpu.v3"
    assert chosen(table_of([wheel for wheel in wheels if "cpu" in wheel.label])) == "cpu.v3"


def test_a_combined_wheel_with_a_cpu_build_needs_no_gpu(chosen, wheels):
    combined = replace(wheels[1], toolkit="", parts={"cpu": (), "cuda-12.8": ()})
    assert chosen(table_of([combined])) == chosen(table_of([combined]), gpu="H100") == combined.label


def test_a_broken_driver_is_not_taken_for_another_gpu(chosen, table, monkeypatch):
    broken = FoundGpus(fault="the NVIDIA driver fails")
    monkeypatch.setattr(machine_facts, "nvidia_gpus", lambda *_: broken)
    monkeypatch.setattr(machine_facts, "amd_gpus", lambda *_: [Gpu("gfx1103", "gfx1103")])
    with pytest.raises(Refusal, match="the NVIDIA driver fails"):
        chosen(table)
    assert machines.detect().gpus == ()


@pytest.mark.parametrize("radeon", [Gpu("gfx1103", "gfx1103"), Gpu("gfx1103", "gfx1100")])
@pytest.mark.parametrize(
    ("card", "label"),
    [("sm_120", "cu128.ampere"), ("sm_86", "cu128.ampere"), ("sm_75", None), ("", "rocm6.4")],
)
def test_an_integrated_gpu_counts_only_where_there_is_no_card(
    chosen, wheels, table, monkeypatch, radeon, card, label
):
    nvidia = FoundGpus((Gpu(card, card),), "580") if card else FoundGpus()
    monkeypatch.setattr(machine_facts, "nvidia_gpus", lambda *_: nvidia)
    monkeypatch.setattr(machine_facts, "amd_gpus", lambda *_: [radeon])
    best = choose.best(wheels, machines.detect(), choose.Criteria())
    if label is None:
        assert not isinstance(best, choose.Choice)
        with pytest.raises(Refusal, match="fits this machine"):
            chosen(table)
    else:
        assert (chosen(table), best.wheel.label, best.unserved, best.advice) == (label, label, (), "")


def test_an_amd_gpu_without_code_is_to_be_hidden(wheels):
    gpus = (Gpu("Radeon Graphics", "gfx1036"), Gpu("Radeon RX 7900 XTX", "gfx1100"))
    best = choose.best(wheels, Machine(gpus=gpus), choose.Criteria())
    assert best.unserved == ()
    assert best.advice.endswith("Radeon Graphics (gfx1036); run with HIP_VISIBLE_DEVICES=1")


def test_the_advice_keeps_the_numbers_of_gpus_that_were_picked_already(wheels, monkeypatch):
    gpus = [Gpu("Radeon Graphics", "gfx1036"), Gpu("Radeon RX 7900 XTX", "gfx1100")]
    monkeypatch.setattr(machine_facts, "nvidia_gpus", lambda *_: FoundGpus())
    monkeypatch.setattr(machine_facts, "amd_gpus", lambda *_: gpus)
    monkeypatch.setattr(machine_facts, "hip_runtimes", lambda _: ("6.4",))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3,2")
    assert choose.best(wheels, machines.detect(), choose.Criteria()).advice.endswith("DEVICES=2")


@pytest.mark.parametrize(
    ("variable", "written", "expected"),
    [
        ("gpu", "GeForce GTX 960 Laptop", "sm_50"),
        ("gpu", "g5.12xlarge", "sm_86"),
        ("gpu", "GA102 [GeForce RTX 3090]", "sm_86"),
        ("gpu", "AMD Radeon RX 6800 (navi21, LLVM 15.0.7, DRM 3.49)", "gfx1030"),
        ("gpu", "gfx90a:xnack-", "gfx90a:xnack-"),
        ("driver", "cu128", "570"),
        ("driver", "12040", "550"),
        ("driver", "KMD Version: 610.43.02", "610.43.02"),
        ("driver", "CUDA UMD Version     : 13.3", "610"),
    ],
)
def test_it_reads_a_name_as_the_command_line_does(chosen, table, monkeypatch, variable, written, expected):
    monkeypatch.setenv("WHEELMATRIX_GPU", "H100")
    monkeypatch.setenv(f"WHEELMATRIX_{variable.upper()}", written)
    read = facts.read(table)
    if variable == "gpu":
        assert read.gpus == [devices.find(written).arch] == [expected]
    else:
        assert read.driver == drivers.parse(written) == expected


def test_the_mode_of_an_amd_gpu_decides(chosen, house):
    modes = {"rocm6.4.on": "gfx90a:xnack+", "rocm6.4.off": "gfx90a:xnack-"}
    table = table_of([w.record(house, label, held, naming="variant") for label, held in modes.items()])
    assert chosen(table, gpu="gfx90a:sramecc+:xnack+") == "rocm6.4.on"
    assert chosen(table, gpu="gfx90a:sramecc+:xnack-") == "rocm6.4.off"


@pytest.mark.parametrize(
    ("label", "held", "gpu", "torch", "build"),
    [("rocm6.4", "gfx90a", "MI210", "2.9", "rocm6.4"), ("cu130", "sm_90", "H100", "2.9", "cu130")],
)
def test_it_does_not_let_the_installer_bring_the_wrong_torch(chosen, house, label, held, gpu, torch, build):
    table = table_of([w.record(house, label, held, naming="variant", torch=torch)])
    fix = rf"pip install 'torch==2.9.\*' --index-url \S+/{build}`.*WHEELMATRIX_TORCH=2.9\+{build}"
    for told in ("", torch):
        with pytest.raises(Refusal, match=fix):
            chosen(table, gpu=gpu, torch=told)
    assert chosen(table, gpu=gpu, torch=f"{torch}+{build}") == label


@pytest.mark.parametrize(
    ("required", "known", "torch"),
    [
        ("torch>=2.4", {}, "2.9+rocm6.4"),
        ("torchvision", {}, "2.9+rocm6.4"),
        ("torch<2.8", {}, "2.7+rocm6.3"),
        ("torch==2.11.0", {"toolkit": "", "torch": "2.11"}, "2.11+rocm7.2"),
    ],
)
def test_a_rocm_wheel_that_names_no_torch_build_still_gets_rocms(chosen, house, required, known, torch):
    wheel = w.record(house, "rocm6.4", "gfx90a", naming="variant", headers=f"Requires-Dist: {required}\n")
    table = table_of([replace(wheel, **known)])
    with pytest.raises(Refusal, match=re.escape(f"WHEELMATRIX_TORCH={torch}")) as refusal:
        chosen(table, gpu="MI210")
    assert f"/whl/{torch.partition('+')[2]}`" in str(refusal.value)
    assert chosen(table, gpu="MI210", torch=torch) == "rocm6.4"


def test_a_wheel_for_both_vendors_is_not_tied_to_rocms_torch(chosen, house):
    wheel = w.record(house, "cu128", "sm_90", naming="variant", headers="Requires-Dist: torch\n")
    assert chosen(table_of([replace(wheel, toolkit="", archs=("sm_90", "gfx90a"))]), gpu="H100") == "cu128"


def test_it_names_amds_index_until_amds_wheels_are_there(chosen, house, tmp_path, monkeypatch):
    requires = "Requires-Dist: rocm-sdk-core==7.9.*\nRequires-Dist: rocm-smi-helper\n"
    table = table_of([w.record(house, "rocm7.9", "gfx942", naming="variant", headers=requires)])
    with pytest.raises(Refusal, match=r"install 'rocm-sdk-core==7.9.\*' --index-url \S+amd.com/\S+gfx94X"):
        chosen(table, gpu="MI300X")
    assert chosen(table, gpu="MI300X", rocm="7.9") == "rocm7.9"
    (tmp_path / "_rocm_sdk_core").mkdir()
    monkeypatch.setattr(facts, "_package_folders", lambda: [str(tmp_path)])
    assert chosen(table, gpu="MI300X") == "rocm7.9"


def test_the_torch_decides_and_is_never_guessed(chosen, house, tmp_path, monkeypatch):
    labels = ("cu128.torch2.8", "cu128.torch2.9", "cu130.torch2.9")
    built = [w.record(house, label, "sm_90", naming="variant", torch=label[11:]) for label in labels]
    table = table_of(built)
    h100 = {"gpu": "H100", "driver": "580"}
    with pytest.raises(Refusal, match="cannot see which torch"):
        chosen(table, **h100)
    assert chosen(table_of(built[:1]), **h100) == "cu128.torch2.8"
    assert chosen(table, torch="2.8", **h100) == "cu128.torch2.8"
    assert chosen(table, torch="2.9.1+cu126", **h100) == "cu128.torch2.9"
    with pytest.raises(Refusal, match="no wheel for a torch built for cpu; it needs cuda-12"):
        chosen(table, torch="2.9.1+cpu", **h100)

    (tmp_path / "torch").mkdir()
    version = "__version__ = '2.9.0a0+git1'\ncuda: Optional[str] = '13.0'\nhip: Optional[str] = None\n"
    (tmp_path / "torch/version.py").write_text(version)
    monkeypatch.setattr(facts, "_package_folders", lambda: [str(tmp_path)])
    assert chosen(table, **h100) == "cu130.torch2.9"


def test_a_feature_is_given_on_request(chosen, house):
    both = [w.record(house, f"cpu{f and '.'}{f}", naming="variant", feature=f) for f in ("extra", "")]
    assert chosen(table_of(both)) == "cpu"
    assert chosen(table_of(both), feature="extra") == "cpu.extra"


def test_a_driver_and_its_cuda_version_are_inverses():
    assert [drivers.first_cuda_with(d) for d in ("450.80.02", "525", "551", "570")] == [
        "11.0",
        "12.0",
        "12.5",
        "12.8",
    ]


def selector_in(site, version="1.0"):
    """The members of the sdist that `simple/` lists, and its entry there."""
    entries = json.loads((site / "simple/demo/index.json").read_bytes())["files"]
    [entry] = [entry for entry in entries if entry["filename"] == f"demo-{version}.tar.gz"]
    with tarfile.open(site / "simple/demo" / entry["url"]) as archive:
        return {m.name.partition("/")[2]: archive.extractfile(m).read() for m in archive}, entry


def offered(site, version="1.0"):
    table = json.loads(selector_in(site, version)[0]["wheelmatrix_selector/table.json"])
    assert all((site / wheel["url"].removeprefix(f"{ROOT}/")).is_file() for wheel in table["wheels"])
    return sorted(wheel["label"] for wheel in table["wheels"])


def test_the_selector_describes_the_project_but_claims_no_variants_dependency(cli, house, site):
    headers = "Summary: Sums\nRequires-Dist: for-{}\nLicense-File: LICENSE\n\nThe long story.\n"
    labels = ("cpu.a", "cpu.b")
    w.write(
        house, [w.record(house, label, naming="variant", headers=headers.format(label)) for label in labels]
    )
    [sdist] = cli("publish", house, "--to", site, "--selector", ROOT)["sdists"]
    assert (sdist["file"], sdist["status"], sdist["indexes"]) == ("demo-1.0.tar.gz", "new", ["simple"])
    info = email.message_from_bytes(selector_in(site)[0]["PKG-INFO"])
    assert (info["Metadata-Version"], info["Dynamic"], info["Summary"]) == ("2.2", "Requires-Dist", "Sums")
    assert (info["Requires-Dist"], info["License-File"], info.get_payload()) == (
        None,
        None,
        "The long story.\n",
    )

    before = w.snapshot(site)
    for same_root in (f"{ROOT}/", f"{ROOT}/index.html", f"{ROOT}/simple/"):
        assert (
            cli("publish", house, "--to", site, "--selector", same_root)["sdists"][0]["status"] == "present"
        )
    assert w.snapshot(site) == before


@pytest.mark.parametrize(
    ("label", "held", "stated"), [("cu128", "sm_90", True), ("rocm6.4", "gfx90a", False)]
)
def test_a_lock_tool_is_told_only_of_a_torch_that_pypi_has(cli, house, site, label, held, stated):
    wheel = w.record(
        house, label, held, naming="variant", torch="2.9", headers="Requires-Dist: torch==2.9.*\n"
    )
    cli("publish", w.write(house, [wheel]), "--to", site, "--selector", ROOT)
    info = email.message_from_bytes(selector_in(site)[0]["PKG-INFO"])
    expected = ("torch==2.9.*", None) if stated else (None, "Requires-Dist")
    assert (info["Requires-Dist"], info["Dynamic"]) == expected


def test_the_selector_follows_later_wheels_yanks_and_releases(cli, tmp_path, site):
    def publish(label, *options, version="1.0"):
        house = w.wheelhouse(tmp_path / version / label, {label: ""}, naming="variant", version=version)
        cli("publish", house, "--to", site, *options)

    publish("cpu.a", "--selector", ROOT)
    publish("cpu.b")
    assert offered(site) == ["cpu.a", "cpu.b"]
    cli("yank", "demo", "1.0", "--variant", "cpu.a", "--from", site)
    assert (offered(site), selector_in(site)[1]["yanked"]) == (["cpu.b"], False)
    cli("yank", "demo", "1.0", "--from", site, "--reason", "broken")
    assert (offered(site), selector_in(site)[1]["yanked"]) == (["cpu.a", "cpu.b"], "broken")
    publish("cpu.c", version="2.0")
    assert offered(site, "2.0") == ["cpu.c"]
    w.check_links(w.snapshot(site))


def test_an_older_release_that_listed_its_cpu_variant_keeps_its_links(cli, tmp_path, site, monkeypatch):
    def publish(version):
        house = w.wheelhouse(
            tmp_path / version, {"cpu": "", "cu128": "sm_90"}, naming="variant", version=version
        )
        cli("publish", house, "--to", site, "--selector", ROOT)

    with monkeypatch.context() as as_it_was:
        as_it_was.setattr(catalog.Release, "is_fallback", lambda *_: False)
        publish("1.0")
    publish("2.0")
    w.check_links(w.snapshot(site))
    assert not [name for name in w.listed(w.snapshot(site), "simple") if name.endswith("-cpu.whl")]


@pytest.mark.parametrize(
    ("naming", "url", "why"),
    [
        ("local", ROOT, "naming: variant"),
        ("suffix", ROOT, "naming: variant"),
        ("variant", "example.org", "not the http"),
        ("variant", "https://me:secret@example.org/", "holds a login"),
    ],
)
def test_a_selector_that_could_not_work_is_refused(cli, house, site, naming, url, why):
    with pytest.raises(InputError, match=why):
        cli("publish", w.wheelhouse(house, {"cpu": ""}, naming=naming), "--to", site, "--selector", url)
    assert not site.exists()
