import pytest
from msgspec.structs import replace
from support import wheelhouses as w

from wheelmatrix.compat import choose
from wheelmatrix.machine import machine as machines
from wheelmatrix.machine_facts import Machine
from wheelmatrix.publish.client import selection
from wheelmatrix.publish.client.selection import Index
from wheelmatrix.release import files
from wheelmatrix.release.model import Manifest, Provenance
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError
from wheelmatrix.vendors import devices

HERE = Machine(python="3.12", platform="x86_64", glibc="2.31", cpu_level="v3")
VARIANTS = {
    "cu128.ampere": ("sm_80 compute_80", {}),
    "cu128.hopper": ("sm_90", {}),
    "cu128.all": ("sm_80 sm_90", {"padding": 5000}),
    "cu130.all": ("sm_90 sm_100", {"padding": 9000}),
    "rocm6.4": ("gfx90a", {}),
    "cpu.v1": ("", {}),
    "cpu.v3": ("", {"cpu_level": "v3", "padding": 100}),
    "cpu.v4": ("", {"cpu_level": "v4"}),
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    return [w.record(folder, label, held, **options) for label, (held, options) in VARIANTS.items()]


@pytest.fixture(autouse=True)
def _this_machine(monkeypatch):
    monkeypatch.setattr(machines, "detect", lambda: HERE)


def machine(*gpus, **facts):
    return HERE.replace(gpus=tuple(map(devices.find, gpus)), **facts)


def best(wheels, there, **wish):
    """The choice, or else each variant's reason."""
    outcome = choose.best(wheels, there, choose.Criteria(**wish))
    if isinstance(outcome, choose.Choice):
        return outcome
    return {label: mismatch.reason for label, mismatch in outcome.items()}


def test_the_installed_rocm_decides_among_rocm_wheels(tmp_path):
    both = [replace(w.record(tmp_path, f"rocm{n}.1", "gfx90a"), needs_rocm=n) for n in (6, 7)]
    assert best(both, machine("MI210")).wheel.label == "rocm7.1"
    assert best(both, machine("MI210", rocm=(6,))).wheel.label == "rocm6.1"
    assert best(both, machine("MI210", rocm=(5,)))["rocm6.1"] == "needs ROCm 6; yours is 5"


@pytest.mark.parametrize(
    ("there", "label", "why"),
    [
        (machine("H100", driver="580"), "cu130.all", "its toolkit is newer"),
        (machine("H100", driver="570"), "cu128.hopper", "it is smaller"),
        (machine("H100"), "cu130.all", "needs driver 580"),
        (machine("B200", driver="580"), "cu130.all", "machine code needs no JIT"),
        (machine("B200", driver="570"), "cu128.ampere", "PTX"),
        (machine("A100", "H100", driver="580"), "cu128.all", "machine code"),
        (machine("MI210"), "rocm6.4", "gfx90a"),
        (machine(), "cpu.v3", "more of this CPU"),
        (machine(cpu_level="v2"), "cpu.v1", "level v1"),
    ],
)
def test_the_best_wheel_and_why(wheels, there, label, why):
    for order in (wheels, wheels[::-1]):
        choice = best(order, there)
        assert choice.wheel.label == label
        assert why in choice.reason


@pytest.mark.parametrize(
    ("there", "why"),
    [
        (machine("T4"), "yours is 7.5"),
        (machine("H100", driver="470"), "needs driver 525"),
        (machine("H100", python="3.9"), "no wheel for Python 3.9"),
        (machine("H100", python="3.14t"), "no wheel for Python 3.14t"),
        (machine("H100", platform="aarch64"), "no wheel for aarch64"),
        (machine("H100", glibc="2.12"), "needs glibc 2.17; yours is 2.12"),
        (machine("H100", glibc=""), "another C library"),
    ],
)
def test_why_nothing_fits(wheels, there, why):
    reasons = best(wheels, there)
    assert set(reasons) == set(VARIANTS)
    assert why in reasons["cu128.hopper"]


def test_a_machine_with_a_gpu_gets_a_cpu_wheel_only_on_request(wheels):
    assert "--cpu" in best(wheels, machine("T4"))["cpu.v1"]
    assert best(wheels, machine("H100"), cpu=True).wheel.label == "cpu.v3"


def test_a_gpu_that_is_left_out_is_named(wheels):
    choice = best(wheels, machine("H100", "gfx1031"))
    assert choice.wheel.label == "cu130.all"
    assert "gfx1031" in choice.unserved[0]


def test_the_reason_comes_from_the_wheel_that_came_closest(house):
    both = [
        w.record(house, "cu128", "sm_90", tag=f"{p}-{p}-manylinux_2_17_x86_64") for p in ("cp312", "cp313")
    ]
    assert "yours is 7.5" in best(both, machine("T4"))["cu128"]


@pytest.mark.parametrize(
    ("torch", "toolkit", "label"),
    [
        ("", "", "cu130.torch2.10"),
        ("2.9.1", "cuda-13.0", "cu130.torch2.9"),
        ("2.9.1", "cuda-12.6", "cu128.torch2.9"),
        ("2.9.1", "cpu", None),
        ("2.1.0", "cuda-13.0", None),
    ],
)
def test_the_installed_torch_decides(house, torch, toolkit, label):
    labels = ("cu128.torch2.9", "cu130.torch2.9", "cu130.torch2.10")
    built = [w.record(house, name, "sm_90", torch=name[11:]) for name in labels]
    outcome = best(built, machine("H100", torch=torch, torch_toolkit=toolkit))
    assert outcome.wheel.label == label if label else all("torch" in why for why in outcome.values())


def test_a_feature_is_given_on_request(house):
    both = [w.record(house, "cpu", padding=500), w.record(house, "cpu.extra", feature="extra")]
    assert best(both, machine()).wheel.label == "cpu"
    assert best(both, machine(), feature="extra").wheel.label == "cpu.extra"


def test_a_wheel_that_failed_on_this_gpu_is_passed_over(wheels):
    failed = [
        w.passed(wheel, "gpu", "failed", gpu_arch="sm_90") if "cu130" in wheel.label else wheel
        for wheel in wheels
    ]
    assert best(failed, machine("H100")).wheel.label == "cu128.hopper"
    assert best(failed, machine("B200")).wheel.label == "cu130.all"


def test_releases_are_taken_as_pip_takes_them(cli, tmp_path, site):
    for version, held in {"1.0": "sm_75 sm_90", "2.0": "sm_90", "3.0": "sm_90", "4.0rc1": "sm_90"}.items():
        house = w.wheelhouse(tmp_path / version, {"cu128": held}, version=version)
        cli("publish", house, "--to", site, "--accept-loss", "T4")
    cli("yank", "demo", "3.0", "--from", site, "--reason", "broken")

    def select(wanted, gpu="H100"):
        chosen = cli("select", wanted, "--index", site, "--gpu", gpu)
        return chosen["version"], *chosen["warnings"]

    assert select("Demo") == ("2.0+cu128",)
    assert select("demo<2") == select("demo==1.0+cu128") == ("1.0+cu128",)
    assert select("demo>=4.0rc1") == ("4.0rc1+cu128",)
    assert select("demo==3.0")[1].endswith("was yanked: broken")
    assert select("demo", "T4") == ("1.0+cu128", "the newer release 2.0 has no wheel for this machine")
    with pytest.raises(FailedError, match=r"in 2.0:\n  - cu128: on .*yours is 6.0"):
        select("demo", "P100")
    with pytest.raises(FailedError, match="no release of demo>5"):
        select("demo>5")
    with pytest.raises(FailedError, match=r"no package dmeo\n.*it has demo"):
        select("dmeo")
    with pytest.raises(InputError, match="not the folder of one variant"):
        cli("select", "demo", "--index", site / "cu128")


def test_a_wheelhouse_serves_as_an_index(cli, house):
    w.wheelhouse(house, naming="suffix")
    chosen = cli("select", "demo", "--index", house, "--gpu", "8.6", "--driver", "12.4", "--python", "3.13")
    assert (chosen["name"], chosen["url"]) == ("demo-cu128-ampere", (house / chosen["file"]).as_uri())
    assert cli("select", "demo-cpu", "--index", house.as_uri())["label"] == "cpu"


def test_a_broken_driver_is_not_taken_for_no_gpu(cli, house, monkeypatch):
    monkeypatch.setattr(machines, "detect", lambda: HERE.replace(fault="the NVIDIA driver hung"))
    with pytest.raises(UnavailableError, match="driver hung"):
        cli("select", "demo", "--index", w.wheelhouse(house))
    assert cli("select", "demo", "--index", house, "--cpu")["label"] == "cpu"


def test_a_login_goes_only_to_the_index():
    index = Index("https://me:secret@example.org/wheels/index.html")
    assert (
        index.with_login("https://example.org/wheels/a.whl") == "https://me:secret@example.org/wheels/a.whl"
    )
    assert index.with_login("https://example.com/a.whl") == "https://example.com/a.whl"


@pytest.mark.parametrize("name", ["", "a b", "demo @ https://example.org/a.whl", "demo; os_name == 'nt'"])
def test_a_name_must_be_a_plain_requirement(name):
    with pytest.raises(InputError, match="not the name of a package"):
        selection.requirement(name)


@pytest.mark.parametrize(("torch", "toolkit"), [("2.9", "cu130"), ("2.9+cu128", "cu128")])
def test_the_label_of_a_named_torch_decides_the_toolkit(cli, house, torch, toolkit):

    built = [w.record(house, f"{cuda}.torch2.9", "sm_90", torch="2.9") for cuda in ("cu128", "cu130")]
    files.write(Manifest(wheels=tuple(built)), house)
    chosen = cli("select", "demo", "--index", house, "--gpu", "H100", "--torch", torch)
    assert chosen["label"] == f"{toolkit}.torch2.9"


@pytest.mark.parametrize(
    ("label", "toolchain", "verdict"),
    [("cu126", "conda", "unknown"), ("cu126", "system", "native"), ("cu130", "conda", "native")],
)
def test_cuda_12_for_arm_servers_is_not_known_to_run_on_a_jetson(house, label, toolchain, verdict):
    wheel = w.record(house, label, "sm_87 sm_90", tag="cp310-abi3-manylinux_2_28_aarch64")
    wheel = replace(wheel, provenance=Provenance(toolchain=toolchain))

    def on(gpu, record):
        return choose.best([record], Machine(gpus=(devices.find(gpu),)), choose.Criteria()).verdict

    assert (on("Orin", wheel), on("GH200", wheel)) == (verdict, "native")
    assert on("Orin", w.passed(wheel, "gpu", gpu_arch="sm_87")) == "native"
