"""Real pip and real uv, against a published index behind a plain web server."""

import base64
import shutil

import pytest
from msgspec.structs import replace
from support import servers, torch_indexes, wheels
from support import wheelhouses as w
from support.tools import wheelmatrix, wheelmatrix_json

TOOLS = {"pip": "pip install", "uv": "uv pip install"}
VARIANTS = {**w.VARIANTS, "cu128.all": "sm_80 sm_86 sm_90 compute_90"}
each_tool = pytest.mark.parametrize("tool", TOOLS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("index")
    folder = root / "un été à part"
    for version in ("1.0", "2.0"):
        wheelmatrix("publish", w.wheelhouse(root / version, VARIANTS, version=version), "--to", folder)
    wheelmatrix("yank", "demo", "2.0", "--variant", "cpu", "--from", folder, "--reason", "wrong sums")
    return folder


@pytest.fixture
def server(site):
    with servers.file_server(site) as running:
        yield running


@each_tool
@pytest.mark.parametrize(
    ("index", "installed"),
    [("cu128.hopper", "cu128.hopper 2.0"), ("cu128", "cu128.all 2.0"), ("cpu", "cpu 1.0")],
)
def test_each_index_gives_its_own_variant(server, venv, tool, index, installed):
    done = venv.shell(f"{TOOLS[tool]} demo --index-url {server.url}/{index}/")
    assert venv.imported() == installed, done.stderr
    assert any(path.endswith(".whl.metadata") for path in server.requests)


@each_tool
def test_a_pin_still_gets_a_yanked_release_and_the_reason(server, venv, tool):
    done = venv.shell(f"{TOOLS[tool]} demo==2.0+cpu --index-url {server.url}/cpu/")
    assert venv.imported() == "cpu 2.0"
    assert "wrong sums" in done.stderr


@each_tool
def test_the_json_pages_work_where_a_server_offers_them(site, venv, tool):
    with servers.file_server(site, servers.JsonFiles) as server:
        done = venv.shell(f"{TOOLS[tool]} demo --index-url {server.url}/cpu/")
    assert venv.imported() == "cpu 1.0", done.stderr


@each_tool
def test_wheels_that_live_elsewhere(tmp_path, venv, tool):
    house = w.wheelhouse(tmp_path / "assets")
    with servers.file_server(house) as assets, servers.file_server(tmp_path / "site") as pages:
        wheelmatrix("publish", house, "--to", tmp_path / "site", "--base-url", assets.url)
        done = venv.shell(f"{TOOLS[tool]} demo --index-url {pages.url}/rocm6.4/")
    assert venv.imported() == "rocm6.4 1.0", done.stderr


@each_tool
@pytest.mark.end_to_end
def test_install_takes_the_right_variant_and_changes_to_another(site, server, venv, tool):
    wheelmatrix("install", "demo", "--index", server.url, "--gpu", "MI210", "--installer", tool, env=venv.env)
    assert venv.imported() == "rocm6.4 2.0"
    env = {**venv.env, "VIRTUAL_ENV": ""}
    options = ("--gpu", "A100", "--installer", tool, "--python", venv.python)
    done = wheelmatrix_json("install", "demo<2", "--index", site, *options, env=env)
    assert venv.imported() == "cu128.ampere 1.0"
    assert done["command"][-1] == f"demo @ {done['url']}#sha256={done['sha256']}"


@each_tool
def test_install_refuses_bytes_that_were_not_published(site, tmp_path, venv, tool):
    changed = shutil.copytree(site, tmp_path / "changed")
    [victim] = changed.rglob("demo-2.0+rocm6.4-*.whl")
    w.record(victim.parent, "rocm6.4", "gfx90a", version="2.0", padding=10)
    with servers.file_server(changed) as server:
        options = ("--index", server.url, "--gpu", "gfx90a", "--installer", tool)
        done = wheelmatrix("install", "demo", *options, env=venv.env, code=1)
    assert "hash" in done.stderr.lower()
    assert venv.imported() == ""


def test_install_keeps_two_suffix_variants_apart(tmp_path, venv):
    (venv.site / "pip").unlink()
    options = ("demo", "--index", w.wheelhouse(tmp_path / "house", naming="suffix"))
    assert "uv pip install" in wheelmatrix("install", *options, "--cpu", "--dry-run", env=venv.env).stdout
    assert venv.imported() == ""
    wheelmatrix("install", *options, "--cpu", env=venv.env)
    assert (
        "uninstall demo-cpu" in wheelmatrix("install", *options, "--gpu", "H100", env=venv.env, code=1).stderr
    )
    assert venv.imported() == "cpu 1.0"


def test_the_torch_of_the_target_environment_decides(tmp_path, venv):
    house = tmp_path / "house"
    w.write(house, [w.record(house, f"cu128.torch{minor}", "sm_90", torch=minor) for minor in ("2.8", "2.9")])
    (venv.site / "torch").mkdir()
    (venv.site / "torch/version.py").write_text("__version__ = '2.8.0+cu128'\ncuda = '12.8'\n")
    options = ("demo", "--index", house, "--gpu", "H100", "--python", venv.python.parents[1])
    assert wheelmatrix_json("select", *options)["label"] == "cu128.torch2.8"
    assert wheelmatrix_json("select", *options, "--torch", "2.9.1")["label"] == "cu128.torch2.9"


@each_tool
def test_install_takes_torch_and_rocm_from_their_own_indexes(tmp_path, venv, tool):
    """The usual index has namesakes of both, as PyPI does."""
    for index, name, version in [
        ("usual", "torch", "2.9.1"),
        ("usual", "rocm_sdk_core", "7.9.9"),
        ("torch", "torch", "2.9.0+rocm7.9"),
        ("amd", "rocm_sdk_core", "7.9.0"),
    ]:
        folder = tmp_path / "indexes" / index / name.replace("_", "-")
        wheels.wheel(folder, {f"{name}.py": index}, name=name, version=version, tag="py3-none-any")
    with servers.file_server(tmp_path / "indexes") as server:
        requires = "Requires-Dist: torch==2.9.*\nRequires-Dist: rocm-sdk-core==7.9.*\n"
        house = tmp_path / "house"
        wheel = w.record(
            house, "rocm7.9", "gfx942", torch="2.9", torch_index=f"{server.url}/torch/", headers=requires
        )
        w.write(house, [replace(wheel, runtime_index=f"{server.url}/amd/")])
        usual = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), f"{server.url}/usual/")
        options = ("--index", house, "--gpu", "MI300X", "--installer", tool)
        wheelmatrix("install", "demo", *options, env=venv.env | usual)
    assert venv.imported() == "rocm7.9 1.0"
    assert [(venv.site / name).read_text() for name in ("torch.py", "rocm_sdk_core.py")] == ["torch", "amd"]


@pytest.fixture
def torches(tmp_path, venv):
    torch_indexes.write(tmp_path / "indexes")
    with servers.file_server(tmp_path / "indexes") as server:
        venv.env |= torch_indexes.as_usual_index(server.url)
        yield server.url


@each_tool
def test_install_replaces_cudas_torch_when_it_is_asked_to(tmp_path, venv, torches, tool):
    house = tmp_path / "house"
    requires = "Requires-Dist: torch>=2.9\nRequires-Dist: torchvision\n"
    wheel = w.record(
        house, "rocm6.4", "gfx942", torch="2.9", torch_index=f"{torches}/rocm/", headers=requires
    )
    w.write(house, [replace(wheel, torch_abi="stable")])
    install = ("install", "demo", "--index", house, "--gpu", "MI300X", "--installer", tool)
    assert "--force-reinstall" not in wheelmatrix(*install, "--dry-run", env=venv.env).stdout

    venv.shell("pip install torch==2.9.1 torchvision")
    venv.env["PIP_EXTRA_INDEX_URL"] = f"{torches}/usual/"
    assert "--torch 2.9+cu128 or" in wheelmatrix(*install, env=venv.env, code=1).stderr
    assert torch_indexes.installed(venv) == ["torch-2.9.1", "torchvision-0.24.1"]
    wheelmatrix(*install, "--torch", "2.9+rocm6.4", env=venv.env)
    assert torch_indexes.installed(venv) == ["torch-2.9.1+rocm6.4", "torchvision-0.24.1+rocm6.4"]
    assert "--force-reinstall" not in wheelmatrix(*install, "--dry-run", env=venv.env).stdout


def test_install_keeps_a_torch_that_the_wheel_is_not_tied_to(tmp_path, venv, torches):
    house = w.wheelhouse(tmp_path / "house", {"rocm6.4": "gfx942"}, headers="Requires-Dist: torch\n")
    venv.shell("pip install torch")
    done = wheelmatrix("install", "demo", "--index", house, "--gpu", "MI300X", env=venv.env)
    assert "cannot use an AMD GPU; to replace your torch" in done.stderr
    assert torch_indexes.installed(venv) == ["torch-2.14.0"]


def test_a_private_and_unsteady_index(server, venv):
    login = "Basic " + base64.b64encode(b"me:hunter2-secret").decode()
    unsteady = servers.faults_on("GET", 503, "drop")
    with servers.proxy(server.server_port) as front:
        front.fault = lambda *request: unsteady(*request) if request[2]["Authorization"] == login else 401
        assert "401" in wheelmatrix("select", "demo", "--index", front.url, "--cpu", code=2).stderr
        url = front.url.replace("//", "//me:hunter2-secret@")
        done = wheelmatrix("install", "demo", "--index", url, "--cpu", "--json", env=venv.env)
    assert venv.imported() == "cpu 1.0"
    assert "hunter2" not in done.stdout + done.stderr
