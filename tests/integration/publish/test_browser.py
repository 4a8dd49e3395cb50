"""The compatibility page in a real Chromium."""

import re
import shutil
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from support import servers, torch_indexes, wheels
from support import wheelhouses as w
from support.browser import ask, changes
from support.tools import need, wheelmatrix

from wheelmatrix import wheelhouse
from wheelmatrix.release import files
from wheelmatrix.release.model import Absence, Failure

VARIANTS = {**w.VARIANTS, "cu130.all": "sm_80 sm_90 sm_100"}
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&{{7*7}}<!--"
SMI = """Tue Mar  4 10:00:00 2025
| NVIDIA-SMI 550.54.14              Driver Version: 550.54.14      CUDA Version: 12.4     |
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
|   0  NVIDIA A100-SXM4-80GB          On  |   00000000:07:00.0 Off |                    0 |
| N/A   30C    P0             61W /  400W |       0MiB /  81920MiB |      0%      Default |
"""
CONTRAST = """() => {
  const light = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => { const c = getComputedStyle(e).backgroundColor;
    return c === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : c; };
  const speaks = (e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const texts = [...document.querySelectorAll("body *")].filter((e) => e.checkVisibility() && speaks(e));
  const ratios = texts.map((e) => light(getComputedStyle(e).color) / light(behind(e)));
  return [light(behind(document.body)), Math.min(...ratios.map((r) => Math.max(r, 1 / r)))];
}"""


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("house")
    built = [w.record(folder, label, held) for label, held in VARIANTS.items()]
    built[1] = w.passed(built[1], "gpu", gpu="NVIDIA H200", gpu_arch="sm_90", driver="580.178.04")
    return w.write(folder, built)


@pytest.fixture(scope="module")
def site(house):
    wheelmatrix("publish", house, "--to", house / "site")
    with servers.file_server(house / "site") as server:
        yield server.url


def test_the_answer_says_how_it_is_known(visit, site):
    page = visit(site)
    assert ask(page, "H200", "12.4").startswith("Built and tested for your H200 The wheel is cu128.hopper")
    assert re.match("Built for your H100 .*cu128.hopper.* passed its tests on H200", ask(page, "H100", "550"))
    assert re.match("Runs on your B200 .*cu128.hopper.* at first use", ask(page, "B200", "570"))
    assert "driver 570 or newer (you have 550)" in ask(page, "B200", "550")
    assert page.is_hidden("#terminal")
    assert "not known" in ask(page, "Voodoo 3")
    assert "as nvidia-smi prints" in ask(page, "H100", "new")
    assert ask(page, "none").startswith("Built for your CPU")


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_from_a_paste_to_an_import_by_keyboard_alone(visit, site, venv, tool):
    page = visit(site, permissions=["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", SMI)
    for key in ("Tab", "Tab", "Control+V", *["Tab"] * 5, tool[0], "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_selector("#copy:text('Copied')")
    assert (page.input_value("#gpu"), page.input_value("#driver")) == ("A100", "550.54.14")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    line = page.evaluate("navigator.clipboard.readText()")
    assert line.startswith(tool)
    done = venv.shell(line)
    assert venv.imported() == "cu128.ampere 1.0", done.stderr


def test_the_page_beside_a_build_installs_from_its_folder(visit, tmp_path, venv):
    house = w.wheelhouse(tmp_path / "l'été 1", naming="suffix")
    wheelhouse.refresh_page(house)
    page = visit((house / "index.html").as_uri())
    ask(page, "MI250X")
    done = venv.shell(page.inner_text("#command"))
    assert venv.imported() == "rocm6.4 1.0", done.stderr


def test_package_python_and_torch_are_choices(visit, tmp_path):
    def tag(python):
        return f"{python}-{python}-manylinux_2_28_x86_64"

    built = [w.record(tmp_path, "cpu", name="alpha")]
    built += [w.record(tmp_path, "cu126.torch2.8", "sm_90", torch="2.8", tag=tag("cp311"))]
    built += [
        w.record(tmp_path, "cu126.torch2.9", "sm_90", torch="2.9", tag=tag(py)) for py in ("cp311", "cp312")
    ]
    wheelmatrix("publish", w.write(tmp_path, built), "--to", tmp_path / "site")
    page = visit((tmp_path / "site/index.html").as_uri())
    assert "alpha==1.0+cpu" in page.inner_text("#command")
    page.select_option("#project", label="demo")
    assert "cu126.torch2.9" in ask(page, "H100")
    page.select_option("#torch", "2.8")
    assert changes(page) == ["torch 2.9 (you have 2.8)", "Python 3.11 (you have 3.12)"]
    page.select_option("#python", "3.11")
    assert re.search(
        r"torch==2\.8\.\*.*/cu126 &&\n.*demo==1\.0\+cu126\.torch2\.8", page.inner_text("#command")
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_reads_well_on_a_phone(visit, site, scheme):
    page = visit(site, viewport={"width": 320, "height": 640}, color_scheme=scheme)
    ask(page, "H200", "550")
    page.click("#picker summary")
    assert page.evaluate(
        "[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert re.search(r"cu128.hopper\s+Tested", page.inner_text("tr[data-arch=sm_90]"))
    background, worst_contrast = page.evaluate(CONTRAST)
    assert (background < 0.5) == (scheme == "dark")
    assert worst_contrast >= 4.5


def test_it_reads_well_without_javascript(visit, site):
    page = visit(site, java_script_enabled=False)
    assert page.is_hidden("#picker")
    assert page.locator("tr[data-arch=sm_90] .mark").all_inner_texts() == ["Built", "No", "Tested", "No"]
    assert "pip install 'demo==1.0+cu128.hopper' --extra-index-url INDEX" in page.inner_text("main")
    assert page.get_attribute("h3 >> text=cu128.hopper", "href") == "cu128.hopper/"


def test_text_from_packages_stays_text(visit, tmp_path):
    house = tmp_path / "house"
    wheel = w.passed(w.record(house, "cu128", "sm_90"), "gpu", gpu=HOSTILE, gpu_arch="sm_90", driver=HOSTILE)
    failure = Failure(cell="cpu-cp310-x86_64", kind="compile", cause=HOSTILE)
    w.write(house, [replace(wheel, feature=HOSTILE), w.record(house, "rocm6.4", "gfx90a")], failed=(failure,))
    wheelmatrix("publish", house, "--to", tmp_path / "site", "--allow-partial")
    wheelmatrix("yank", "demo", "1.0+rocm6.4", "--from", tmp_path / "site", "--reason", HOSTILE)
    page = visit((tmp_path / "site/index.html").as_uri())
    assert ask(page, "H100").count(HOSTILE) == 2
    for where in (".notice", ".grid", ".facts"):
        assert HOSTILE in page.inner_text(where)
    assert "No wheel" in ask(page, "MI210")
    assert page.locator("img").count() == 0

    wheelhouse.refresh_page(house)
    beside = visit(f"{(house / 'index.html').as_uri()}#{urlencode({'gpu': HOSTILE, 'python': HOSTILE})}")
    assert HOSTILE in beside.inner_text(".absent")
    assert HOSTILE in ask(beside, "H100")
    assert beside.locator("img").count() == 0


def test_a_command_says_which_machine_it_is_for(visit, site):
    page = visit(site)
    scope = "The command is for Python 3.13 on Linux x86-64, with any CPU level and glibc 2.17 or newer."
    assert scope in ask(page, "H100", python="3.13")
    assert "Python 3.10 (you have 3.9)" in ask(page, "H100", python="3.9")
    assert "Linux x86-64 (you have Linux Arm64)" in ask(page, "GH200", python="3.13")
    assert page.is_hidden("#terminal")


def test_the_choices_are_in_the_address(visit, site):
    page = visit(site)
    answer = ask(page, "H100; T4", "550", python="3.11", installer="uv")
    page.wait_for_url("**/*installer=uv")
    again = visit(page.url)
    assert again.inner_text("#answer") == answer
    assert again.inner_text("#command") == page.inner_text("#command")


def test_a_visitor_whom_the_release_does_not_serve_is_sent_to_what_does(visit, tmp_path, venv):
    site = tmp_path / "site"
    variants = {"1.0": {"cu126": "sm_70 sm_90"}, "2.0": {"cu130": "sm_90", "cpu": ""}}
    for version, own in variants.items():
        house = w.wheelhouse(tmp_path / version, own, version=version)
        wheelmatrix("publish", house, "--to", site, "--accept-loss", "gpu,driver")
    page = visit((site / "index.html").as_uri())
    assert "This release has none for your Tesla V100" in ask(page, "V100", "550")
    page.click("#answer >> text=The CPU wheel")
    page.wait_for_selector("#answer :text('Built for your CPU')")
    assert "demo==2.0+cpu" in page.inner_text("#command")

    assert "driver 580 or newer (you have 550)" in ask(page, "H100", "550")
    page.click("#answer >> text=Release 1.0")
    page.wait_for_selector("h1 :text('1.0')")
    done = venv.shell(page.inner_text("#command"))
    assert venv.imported() == "cu126 1.0", done.stderr

    # The older release's page was written first, and still links to the newer one.
    page.click("nav >> text=2.0")
    page.wait_for_selector("h1 :text('2.0')")
    assert (page.input_value("#gpu"), page.input_value("#driver")) == ("H100", "550")


def test_a_yank_has_one_banner_and_the_builders_advice_is_not_published(visit, tmp_path):
    house = w.wheelhouse(tmp_path / "house")
    skipped = Absence(cell="cu130-cp310-x86_64", reason="set `torch-index` to build it")
    w.write(house, files.read(house).wheels, skipped=(skipped,))
    wheelmatrix("publish", house, "--to", tmp_path / "site", "--allow-partial")
    wheelmatrix("yank", "demo", "1.0", "--from", tmp_path / "site", "--reason", "wrong sums")
    page = visit((tmp_path / "site/releases/demo/1.0/index.html").as_uri())
    assert page.locator(".notice:visible").all_inner_texts() == ["This release was yanked: wrong sums"]
    assert "cu130-cp310-x86_64" in page.content()
    assert "torch-index" not in page.content()


def test_the_torch_comes_from_the_index_that_it_was_built_with(visit, tmp_path):
    wheel = w.record(tmp_path, "cu128", "sm_90", torch="2.9", torch_index="https://me:pw@torch.example/cu128")
    wheelhouse.refresh_page(w.write(tmp_path, [wheel]))
    page = visit((tmp_path / "index.html").as_uri())
    ask(page, "H100")
    first_line = page.inner_text("#command").splitlines()[0]
    assert first_line == "pip install 'torch==2.9.*' --index-url https://torch.example/cu128 &&"


def test_windows_and_macos_wheels_are_offered_to_those_systems_alone(visit, tmp_path):
    built = [
        w.record(tmp_path, "cu128", "sm_90"),
        w.record(tmp_path, "cu126", "sm_90", tag="cp310-abi3-win_amd64"),
        w.record(tmp_path, "cpu", tag="cp310-abi3-macosx_11_0_universal2"),
    ]
    wheelmatrix("publish", w.write(tmp_path, built), "--to", tmp_path / "site")
    page = visit((tmp_path / "site/index.html").as_uri())
    assert " cu128. " in ask(page, "H100")
    assert "on Windows x86-64" in ask(page, "H100", platform="win_amd64")
    assert page.inner_text("#command").startswith('pip install "demo==1.0+cu126"')
    assert "macOS 11.0 or newer" in ask(page, "none", platform="macos_arm64")
    assert "(you have Linux x86-64)" in ask(page, "none", platform="x86_64")


HOPPER = "NV_VARIANT_PROVIDER_FORCE_SM_ARCH=9.0 NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION=12.8"
HOPPER += " WHEELMATRIX_GPU=H100 WHEELMATRIX_DRIVER=570"


def offer_on_default_index(venv, name, version):
    offer(venv.python.parents[1] / "no-index", name, version, "usual")


@pytest.mark.parametrize(
    "where", [".one-command .terminal >> nth=0", ".one-command .terminal >> nth=1", "#terminal"]
)
def test_the_commands_for_wheel_variants_install_ours_with_its_dependency(visit, tmp_path, venv, where):
    offer_on_default_index(venv, "demo", "9.0")
    offer_on_default_index(venv, "helper", "1.0")
    house = w.wheelhouse(tmp_path / "house", naming="variant", headers="Requires-Dist: helper\n")
    (tmp_path / "site").mkdir()
    with servers.file_server(tmp_path / "site") as server:
        wheelmatrix("publish", house, "--to", tmp_path / "site", "--selector", server.url)
        page = visit(server.url)
        ask(page, "H100", "570")
        assert page.locator(".one-command").bounding_box()["y"] < page.locator("#picker").bounding_box()["y"]
        done = venv.shell(f"export {HOPPER}\n{page.inner_text(f'{where} >> code')}")
    assert venv.imported() == "cu128.hopper 1.0", done.stderr
    assert venv.shell("python -c 'import helper'").returncode == 0


def offer(index, name, version, origin):
    """Put a package on an index. Its ``ORIGIN`` tells it from its namesakes."""
    module = {f"{name.replace('-', '_')}.py": f"ORIGIN = {origin!r}"}
    wheels.wheel(index / name, module, name=name, version=version, tag="py3-none-any")
    links = [f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in (index / name).glob("*.whl")]
    (index / name / "index.html").write_text("".join(links))


@pytest.mark.parametrize("how", ["pip", "uv", "no script"])
def test_a_rocm_wheel_gets_torch_and_its_runtime_from_their_indexes_or_nothing(visit, tmp_path, venv, how):
    offer_on_default_index(venv, "torch", "2.9.0")
    offer_on_default_index(venv, "rocm-sdk-core", "7.14.9")
    served = tmp_path / "served"
    served.mkdir()
    with servers.file_server(served) as server:
        requires = "Requires-Dist: torch==2.9.0\nRequires-Dist: rocm-sdk-core==7.14.*\n"
        options = {"torch": "2.9", "torch_index": f"{server.url}/torch", "headers": requires}
        wheel = w.record(tmp_path / "house", "rocm7.1", "gfx942", **options)
        w.write(tmp_path / "house", [replace(wheel, runtime_index=f"{server.url}/amd")])
        wheelmatrix("publish", tmp_path / "house", "--to", served / "site")
        page = visit(f"{server.url}/site/", java_script_enabled=how != "no script")
        assert page.locator(".one-command").count() == 0
        if how == "no script":
            command = page.inner_text(".variants code").replace("INDEX", f"{server.url}/site/rocm7.1/")
        else:
            ask(page, "MI300X", installer=how)
            command = page.inner_text("#command")

        assert venv.shell(command).returncode != 0
        assert not list(venv.site.glob("*.dist-info"))

        for version in ("2.9.0+rocm7.1", "2.9.1+rocm7.1"):
            offer(served / "torch", "torch", version, "vendor")
        offer(served / "amd", "rocm-sdk-core", "7.14.0", "vendor")
        done = venv.shell(command)
    origins = venv.shell("python -c 'import demo, torch, rocm_sdk_core as r; print(torch.ORIGIN, r.ORIGIN)'")
    assert origins.stdout == "vendor vendor\n", done.stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_command_replaces_a_torch_for_another_toolkit(visit, tmp_path, venv, installer):
    served, house = tmp_path / "served", tmp_path / "house"
    torch_indexes.write(served)
    with servers.file_server(served) as server:
        venv.env |= torch_indexes.as_usual_index(server.url)
        options = {"torch": "2.9", "headers": "Requires-Dist: torch==2.9.*\n"}
        for_amd = w.record(house, "rocm6.4", "gfx942", torch_index=f"{server.url}/rocm/", **options)
        w.write(house, [for_amd, w.record(house, "cu128", "sm_90", **options)])
        wheelmatrix("publish", house, "--to", served / "site")
        page = visit(f"{server.url}/site/")
        venv.shell(f"pip install torch --index-url {server.url}/cpu/")

        ask(page, "H100", installer=installer, torch="2.9", torch_build="cpu")
        page.click("text=a torch built for CUDA 12")
        page.wait_for_selector("#answer:has-text('It replaces any torch')")
        done = venv.shell(page.inner_text("#command"))
        assert torch_indexes.installed(venv) == ["torch-2.9.1"], done.stderr

        assert "It replaces any torch" in ask(page, "MI300X", torch="")
        done = venv.shell(page.inner_text("#command"))
        assert torch_indexes.installed(venv) == ["torch-2.9.1+rocm6.4"], done.stderr

    assert "replaces" not in ask(page, "MI300X", torch="2.9", torch_build="rocm-6")
    assert "--force-reinstall" not in page.inner_text("#command")


@pytest.mark.parametrize("naming", ["none", "variant"])
def test_no_lead_command_takes_amds_names_from_the_usual_index(visit, tmp_path, naming):
    requires = "Requires-Dist: rocm-sdk-core==7.14.*\n"
    house = w.wheelhouse(tmp_path / "house", {"rocm7.1": "gfx942"}, naming=naming, headers=requires)
    wheelmatrix("publish", house, "--to", tmp_path / "site")
    page = visit((tmp_path / "site/index.html").as_uri())
    assert page.locator(".one-command").count() == 0
    ask(page, "MI300X")
    first_step = "pip install 'rocm-sdk-core==7.14.*' --index-url https://repo.amd.com/"
    assert page.inner_text("#command").startswith(first_step)


def test_a_wheel_variant_installs_from_beside_its_build(visit, tmp_path, venv):
    house = w.wheelhouse(tmp_path / "house", naming="variant")
    wheelhouse.refresh_page(house)
    page = visit((house / "index.html").as_uri())
    ask(page, "MI250X")
    need("curl")
    done = venv.shell(f"cd '{tmp_path}'\n{page.inner_text('#command')}")
    assert venv.imported() == "rocm6.4 1.0", done.stderr


def test_a_release_of_one_variant_leads_with_its_command(visit, tmp_path, venv):
    offer_on_default_index(venv, "demo", "9.0")
    wheel = w.record(tmp_path, "cu128", "sm_90", naming="none", index_folder="whl/cu128")
    wheelmatrix("publish", w.write(tmp_path, [wheel]), "--to", tmp_path / "site")
    w.check_links(w.snapshot(tmp_path / "site"))
    done = venv.shell(visit((tmp_path / "site/index.html").as_uri()).inner_text(".one-command code"))
    assert venv.imported() == "cu128 1.0", done.stderr


def test_the_one_command_takes_no_namesake_when_our_index_fails(visit, tmp_path, venv):
    offer_on_default_index(venv, "demo", "9.0")
    wheelmatrix("publish", w.wheelhouse(tmp_path, {"cu128": "sm_90"}), "--to", tmp_path / "site")
    command = visit((tmp_path / "site/index.html").as_uri()).inner_text(".one-command code")
    shutil.rmtree(tmp_path / "site")
    assert venv.shell(command).returncode != 0
    assert venv.shell("python -c 'import demo'").returncode != 0
