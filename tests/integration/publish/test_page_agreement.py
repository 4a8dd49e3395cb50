"""In a real Chromium, the page reads names and picks wheels as `select` does."""

import random
import re

import pytest
from msgspec.structs import replace
from support import wheelhouses as w
from support.browser import ask, changes, large_release

from wheelmatrix import wheelhouse
from wheelmatrix.compat import choose
from wheelmatrix.machine_facts import Machine
from wheelmatrix.release import files
from wheelmatrix.release.model import Support
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import devices, drivers, torch

# Fills in the form, and reads the wheel out of the command.
FILL_IN = """cases => cases.map((fields) => {
  for (const [id, value] of Object.entries(fields)) {
    const field = document.getElementById(id);
    field.value = value;
    if (field.value !== value) throw new Error(`${id} has no option ${value}`);
  }
  document.getElementById("installer").dispatchEvent(new Event("input", { bubbles: true }));
  const file = document.getElementById("command").textContent.match(/[^/]+\\.whl/)?.[0] ?? "";
  return [decodeURIComponent(file), document.getElementById("answer").textContent];
})"""
GPUS = ["T4", "A100", "RTX 3090", "L40S", "H100", "B200", "RTX 5090", "GTX 1080", "V100", "sm_130", "sm_141"]
GPUS += ["MI210", "MI300X", "gfx1100", "gfx1030", "gfx90a:xnack-", "gfx90a:sramecc+:xnack+"]
GPUS += ["Radeon 780M", "gfx90c:xnack-"]
GPUS += ["A100", "H100"]  # Twice, so that enough of the random machines get a wheel.
DRIVERS = [
    "",
    "",
    "450",
    "450.36.06",
    "470.82",
    "525.60.13",
    "535",
    "550.54.14",
    "12.6",
    "570",
    "580.65",
    "615",
]
WORDS = {"native": "Built", "jit": "Runs on|Built and", "partial": "Only partly", "unknown": "May not"}
# Follows each change that a dead end offers, and gives the answers to which they lead.
FOLLOW = """fields => {
  const go = (fragment) => {
    location.replace(fragment);
    dispatchEvent(new Event("hashchange"));
    return document.getElementById("answer").textContent;
  };
  go(`#${new URLSearchParams(fields)}`);
  return [...document.querySelectorAll("#answer .change")].map((link) => link.hash).map(go);
}"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    house = large_release(tmp_path_factory.mktemp("large"))
    wheelhouse.refresh_page(house)
    return house


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A release of the cases that a large regular one lacks."""
    house = tmp_path_factory.mktemp("odd")
    built = [
        w.record(house, "cu118", "sm_61 sm_70 compute_70", tag="cp38-abi3-manylinux_2_17_x86_64"),
        w.record(house, "cu128.fast", "sm_80 sm_90a", feature="fast"),
        w.record(house, "cu130.v4", "sm_90 sm_100f", cpu_level="v4"),
        w.record(house, "cu130.free", "sm_86", tag="cp314-cp314t-manylinux_2_34_x86_64"),
        w.passed(w.record(house, "cu128.flaky", "sm_75 sm_89"), "gpu", "failed", gpu_arch="sm_89"),
        w.passed(w.record(house, "cu130.broken", "sm_75 sm_120"), "import", "failed"),
        replace(w.record(house, "rocm6.4", "gfx90a gfx11-generic"), needs_rocm=6),
        w.record(house, "cpu"),
    ]
    stable = w.record(house, "cu130.stable", "sm_75 sm_86", torch="2.9")
    built.append(replace(stable, torch_abi="stable"))
    combined = w.record(house, "cu128.all", "sm_100 sm_120", tag="cp312-cp312-manylinux_2_17_x86_64")
    built.append(replace(combined, toolkit="", parts={"cpu": (), "cuda-12.8": ("demo/_kernels.so",)}))
    at_run_time = w.record(house, "cu128.nvrtc", tag="cp313-cp313-manylinux_2_17_x86_64")
    verdicts = {"sm_90": Support(verdict="native"), "sm_61": Support(verdict="unknown")}
    built.append(replace(at_run_time, kernels="runtime", runs_on=verdicts))
    # One of its two libraries has no code for an A100, and the other needs a newer driver on a B200.
    whole = w.record(house, "cu126.parts", "sm_80 sm_100")
    second = w.record(tmp_path_factory.mktemp("second"), "cu128", "compute_90").libraries[0]
    built.append(replace(whole, libraries=(*whole.libraries, replace(second, path="demo/_more.so"))))
    calling = w.record(house, "cu128.calls", "sm_86", tag="cp39-cp39-manylinux_2_17_x86_64")
    (library,) = calling.libraries
    library = replace(library, driver_function="cuMemcpyBatchAsync")
    built.append(replace(calling, libraries=(library,), requires_python=""))
    wheelhouse.refresh_page(w.write(house, built))
    return house


def random_fields(rng, hidden):
    fields = {
        "gpu": "; ".join(rng.sample(GPUS, rng.choice([0, 1, 1, 1, 1, 2, 3]))) or "none",
        "driver": rng.choice(DRIVERS),
        "platform": rng.choice(["x86_64"] * 5 + ["aarch64"]),
        "python": rng.choice(["3.9", "3.10", "3.11", "3.12", "3.12", "3.13", "3.14", "3.14t"]),
        "glibc": rng.choice(["", "", "2.17", "2.28", "2.35"]),
        "level": rng.choice(["v1", "v3", "v4"]),
        "torch": rng.choice(["", "", "2.7", "2.8", "2.9", "2.10"]),
        "torch-build": rng.choice(["", "", "cuda-12", "cuda-13", "rocm-6", "rocm-7", "cpu"]),
        "rocm": rng.choice(["none", "6", "6.1", "6.3", "6.4", "7"]),
        "feature": rng.choice(["", "", "", "fast"]),
    }
    if fields["platform"] == "aarch64":
        fields["level"] = "v1"
        fields["torch-build"] = fields["torch-build"] or "cuda-12"
    return {name: value for name, value in fields.items() if name not in hidden}


def machine_of(fields):
    names = [name for name in fields["gpu"].split("; ") if name != "none"]
    version, build = fields.get("torch", ""), fields.get("torch-build", "")
    if not version:
        toolkit = ""
    elif not build:
        toolkit = str(torch.on_pypi(version))
    else:
        toolkit = build if build == "cpu" else f"{build}.4"
    return Machine(
        gpus=tuple(devices.find(name) for name in names),
        driver=fields["driver"] and drivers.parse(fields["driver"]),
        platform=fields["platform"],
        python=fields["python"],
        glibc=fields["glibc"] or "2.99",
        cpu_level=fields["level"],
        torch=version,
        torch_toolkit=toolkit,
        rocm=(int(fields["rocm"][0]),) if fields["rocm"] != "none" else (),
        rocm_releases=(fields["rocm"],) if "." in fields["rocm"] else (),
    )


@pytest.mark.parametrize(("release", "hidden", "count"), [("large", ["feature"], 300), ("odd", [], 500)])
def test_the_page_picks_the_wheel_that_select_does(visit, request, release, hidden, count):
    house = request.getfixturevalue(release)
    wheels = files.read(house).wheels
    rng = random.Random(0)
    cases = [random_fields(rng, hidden) for _ in range(count)]
    shown = visit((house / "index.html").as_uri()).evaluate(FILL_IN, cases)

    verdicts = []
    for fields, (file, answer) in zip(cases, shown, strict=True):
        chosen = choose.best(
            wheels, machine_of(fields), choose.Criteria(feature=fields.get("feature") or None)
        )
        if isinstance(chosen, choose.Choice):
            badge = "Not for every GPU" if chosen.unserved else WORDS[chosen.verdict]
            if chosen.wheel.needs_rocm and fields["rocm"] == "none":
                badge = "Install ROCm"
            assert ("HIP_VISIBLE_DEVICES" in answer) == bool(chosen.advice), fields
            assert file == chosen.wheel.file, fields
            assert re.match(badge, answer), fields
            verdicts.append(chosen.verdict)
        else:
            assert (file, answer[:8]) == ("", "No wheel"), fields
        assert not re.search("undefined|null|NaN|for \\.", answer), fields
    assert count / 4 < len(verdicts) < count * 0.9
    assert {"native", "jit"} <= set(verdicts)


@pytest.mark.parametrize(
    ("release", "hidden"), [pytest.param("large", ["feature"], marks=pytest.mark.slow), ("odd", [])]
)
def test_every_change_that_a_dead_end_names_leads_to_a_wheel(visit, request, release, hidden):
    page = visit((request.getfixturevalue(release) / "index.html").as_uri())
    rng = random.Random(1)
    followed = 0
    # A browser allows 200 changes of the address in ten seconds.
    for fields in [random_fields(rng, hidden) for _ in range(50)]:
        for answer in page.evaluate(FOLLOW, fields):
            assert re.search("The wheel is", answer), fields
            followed += 1
    assert followed > 10


def test_a_dead_end_names_the_nearest_changes_and_keeps_the_table_filtered(visit, tmp_path):
    pairs = [("cu126", "2.7"), ("cu128", "2.8"), ("cu130", "2.9"), ("cu130", "2.10")]
    built = [w.record(tmp_path, f"{cuda}.torch{each}", "sm_90", torch=each) for cuda, each in pairs]
    wheelhouse.refresh_page(w.write(tmp_path, built))
    page = visit((tmp_path / "index.html").as_uri())
    assert ask(page, "H100", torch="2.8", torch_build="cuda-13").startswith("No wheel")
    assert changes(page) == ["torch 2.9 (you have 2.8)", "a torch built for CUDA 12 (you have CUDA 13)"]
    assert page.locator(".variants h3:visible").all_inner_texts() == ["cu130.torch2.9", "cu128.torch2.8"]
    page.click("#answer >> text=CUDA 12")
    page.wait_for_selector("#answer:has-text('The wheel is cu128.torch2.8')")


def generated_names():
    rng = random.Random(0)
    products = [name for family in devices.families().values() for name in (*family.names, *family.chips)]
    forms = [
        "NVIDIA {}",
        "{} Laptop GPU",
        "{}-SXM4-80GB",
        "8x {}",
        "GRID {}-16Q",
        "{} Gaming Trio",
        "Apple {}",
    ]
    forms += ["GPU 0: {} (UUID: GPU-1)", "{} MIG 1g.5gb", "AMD {} Series", "TU104 [{}] (rev a1)", "{}/MI250"]
    names = list(products)
    for name in products:
        names.append(rng.choice(forms).format(name))
        names.append(
            rng.choice([name.upper(), name.replace(" ", ""), name.split()[-1], name.replace(" ", "_")])
        )
        names.append(f"NVIDIA {name}"[: rng.randrange(8, 24)] + "...")
    names += ["RTX 6000", "RTX PRO 6000", "Apple M4", "M4 Max", "g5.12xlarge", "p5.48xlarge", "constructor"]
    names += [
        "8.6",
        "86",
        "SM_90a",
        "cuda 12.8",
        "13.1",
        "sm_130",
        "gfx90a:xnack-:sramecc+",
        "gfx90a:xnack+:xnack-",
    ]
    return [*names, "AMD Radeon Graphics (RADV GFX1151)", "NVIDIA GeForce ...", "...", "", "ＲＴＸ ４０９０"]  # noqa: RUF001


def test_the_page_reads_names_as_select_does(visit, odd):
    names = generated_names()
    page = visit((odd / "index.html").as_uri())
    read = page.evaluate("names => names.map((name) => onePerArch(gpusNamed(name)).map(describeGpu))", names)
    for name, gpus in zip(names, read, strict=True):
        first_of_each_arch = {gpu.arch: str(gpu) for gpu in reversed(devices.matches(name))}
        assert sorted(gpus) == sorted(first_of_each_arch.values()), name
    assert len(names) > 1000

    assert "ambiguous" in ask(page, "RTX 6000")
    assert "not known" in ask(page, "Apple M4")
    assert "your RTX PRO 6000 Blackwell" in ask(page, "RTX PRO 6000")


def test_the_page_reads_drivers_as_select_does(visit, odd):
    def parsed(text):
        try:
            return drivers.parse(text)
        except InputError:
            return None

    texts = ["550", "r550", "550.54.14", "535.x", "Driver Version: 572.16", "CUDA 12.4", "cu128", "new", "55"]
    texts += ["KMD Version: 610.43.02", "CUDA UMD Version: 13.3", "nvidia-driver-570"]
    texts += [f"{major}.{minor}" for major in range(7, 16) for minor in range(10)]
    read = visit((odd / "index.html").as_uri()).evaluate("texts => texts.map(readDriver)", texts)
    assert dict(zip(texts, read, strict=True)) == {text: parsed(text) for text in texts}


def test_a_large_release_fits_the_window_and_follows_the_choices(visit, large):
    fits = "[...document.querySelectorAll('html, .scroll')].every((e) => e.scrollWidth <= e.clientWidth)"
    assert len(files.read(large).wheels) == 245
    page = visit((large / "index.html").as_uri(), viewport={"width": 1200, "height": 800})
    assert page.evaluate(fits)

    ask(page, "H100", "580", torch="2.9")
    shown = page.locator(".variants h3:visible").all_inner_texts()
    assert "cu128.torch2.9.hopper" in shown
    assert not [label for label in shown if "torch2.9" not in label or label.startswith(("cu130", "rocm"))]
    assert page.evaluate(fits)

    page.check(".filter input")
    assert page.locator(".variants h3:visible").count() == 49
    assert page.evaluate(fits)


def test_the_page_names_what_asks_for_a_newer_driver_or_rocm(visit, odd):
    page = visit((odd / "index.html").as_uri())
    answer = ask(page, "RTX 3090", "535", python="3.9")
    assert "driver 570 or newer, for cuMemcpyBatchAsync (you have 535)" in answer
    assert "ROCm 6.4 or newer (you have 6.1)" in ask(page, "gfx1100", python="3.12", rocm="6.1")


def test_torch_from_pypi_gets_the_wheel_for_its_own_cuda(visit, large):
    page = visit((large / "index.html").as_uri())
    assert " cu128.torch2.9.hopper." in ask(page, "H100", "580", torch="2.9")
    assert " cu130.torch2.9.hopper." in ask(page, "H100", "580", torch_build="cuda-13")
    assert "a torch built for ROCm 7 (you have CUDA 13)" in ask(page, "MI300X")
    assert "ROCm 7 or 10 (you have 6)" in ask(page, "MI300X", torch_build="rocm-7", rocm="6")
