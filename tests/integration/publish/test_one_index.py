"""Real uv with wheel variants and real pip with the selector, against one URL on loopback."""

import base64
import hashlib
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support import installers, servers, wheels
from support import wheelhouses as w
from support.installers import Choices
from support.tools import wheelmatrix

from wheelmatrix.publish.selector.backend import transfer
from wheelmatrix.publish.selector.backend.refusal import Refusal
from wheelmatrix.release.model import Absence

PYTHON = f"3.{sys.version_info.minor}"
CONTENT = b"a wheel"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with installers.variant_index(tmp_path_factory.mktemp("variants"), [PYTHON]) as server:
        yield server


@pytest.mark.parametrize(
    ("gpu", "cuda", "expected"),
    [
        ("9.0", "12.4", Choices("cu128.hopper", "cu128.hopper", "cu128.hopper")),
        ("9.0", "13.0", Choices("cu130.hopper", "cu130.hopper", "cu130.hopper")),
        # sm_100a does not run here, and the PTX of another variant does.
        ("10.3", "13.0", Choices("cu128.ampere", "cu128.ampere", "cu128.ampere")),
        ("6.0", "12.4", Choices("", "", "")),
        ("gfx90a", "", Choices("rocm6.4", "rocm6.4", "rocm6.4")),
    ],
)
def test_each_installer_takes_a_wheel_that_runs(index, venv, gpu, cuda, expected):
    assert installers.choices(index, venv, PYTHON, gpu, cuda) == expected


def test_uv_turns_to_the_selector_and_gets_that_wheels_own_dependencies(tmp_path, venv):
    wheels.wheel(tmp_path / "pypi", {"runtime.py": ""}, name="runtime", tag="py3-none-any")
    held = {"cu128": "sm_100a"}
    with installers.variant_index(tmp_path, [PYTHON], held, headers="Requires-Dist: runtime\n") as server:
        options = f"--preview-features wheel-variants --index {server.url}/simple/ -f '{tmp_path}/pypi'"
        variables = installers.machine_variables("10.0", "12.8")
        assert installers.installed_by(f"uv pip install demo {options}", venv, variables) == "cu128"
    assert (venv.site / "runtime.py").exists()


@pytest.mark.parametrize(("gpu", "label"), [("none", "cpu"), ("A100", "cu128"), ("9.0", "cu128")])
def test_uv_gets_one_wheel_and_its_dependencies_with_or_without_the_selectors_help(
    tmp_path, venv, gpu, label
):
    """uv runs the selector ahead of time, whether or not it then takes a variant."""
    built = []
    for name, held in (("cpu", ""), ("cu128", "sm_80 sm_90")):
        wheels.wheel(tmp_path / "pypi", {f"for_{name}.py": ""}, name=f"for-{name}", tag="py3-none-any")
        requires = f"Requires-Dist: for-{name}\n"
        built.append(w.record(tmp_path / "house", name, held, naming="variant", headers=requires))
    with servers.file_server(tmp_path / "site") as server:
        wheelmatrix(
            "publish", w.write(tmp_path / "house", built), "--to", tmp_path / "site", "--selector", server.url
        )
        options = f"--preview-features wheel-variants --index {server.url}/simple/ -f '{tmp_path}/pypi'"
        variables = installers.machine_variables(gpu, "12.8" if gpu == "9.0" else "")
        variables.setdefault("NV_VARIANT_PROVIDER_FORCE_SM_ARCH", "3.0")
        assert installers.installed_by(f"uv pip install demo {options}", venv, variables) == label
    assert [path.name for path in venv.site.glob("for_*.py")] == [f"for_{label}.py"]
    (digest,) = {path.split("/")[2] for path in server.requests if path.endswith(".whl")}
    assert next(wheel for wheel in built if wheel.label == label).sha256.startswith(digest)


@pytest.mark.parametrize(("gpu", "cuda", "label"), [("none", "", "cpu.extra"), ("8.0", "12.8", "")])
def test_a_groups_index_has_a_selector_of_its_own_in_place_of_the_cpu_variant(
    tmp_path, venv, gpu, cuda, label
):
    house, site = tmp_path / "house", tmp_path / "site"
    built = [w.record(house, "cpu", naming="variant"), w.record(house, "cu128", "sm_80", naming="variant")]
    for name, held in (("cpu.extra", ""), ("cu128.extra", "sm_90")):
        built.append(w.record(house, name, held, naming="variant", feature="extra"))
    with servers.file_server(site) as server:
        wheelmatrix("publish", w.write(house, built), "--to", site, "--selector", server.url)
        w.check_links(w.snapshot(site))
        command = (
            f"uv pip install demo --preview-features wheel-variants --index-url {server.url}/simple-extra/"
        )
        assert installers.installed_by(command, venv, installers.machine_variables(gpu, cuda)) == label


@pytest.mark.parametrize("why", ["yanked", "pending"])
def test_a_gpu_gets_no_cpu_wheel_while_the_gpu_wheels_are_away(tmp_path, venv, why):
    house, site = tmp_path / "house", tmp_path / "site"
    cpu = w.record(house, "cpu", naming="variant")
    if why == "pending":
        w.write(house, [cpu], pending=(Absence(cell="cu128-cp310-x86_64"),))
    else:
        w.write(house, [cpu, w.record(house, "cu128", "sm_90", naming="variant")])
    with servers.file_server(site) as server:
        wheelmatrix("publish", house, "--to", site, "--selector", server.url, "--allow-partial")
        if why == "yanked":
            wheelmatrix("yank", "demo", "1.0", "--from", site, "--variant", "cu128")
        command = f"uv pip install demo --preview-features wheel-variants --index-url {server.url}/simple/"
        assert installers.installed_by(command, venv, installers.machine_variables("9.0", "12.8")) == ""


def test_a_lock_needs_no_gpu_where_the_variants_have_the_same_dependencies(tmp_path, venv):
    wheels.wheel(tmp_path / "pypi", {"runtime.py": ""}, name="runtime", tag="py3-none-any")
    with installers.variant_index(tmp_path, [PYTHON], headers="Requires-Dist: runtime\n") as server:
        options = f"--index-url {server.url}/simple/ -f '{tmp_path}/pypi'"
        done = venv.shell(f"echo demo | uv pip compile --quiet --no-annotate --no-header - {options}")
    assert done.stdout.split() == ["demo==1.0", "runtime==1.0"], done.stderr


def test_the_selector_fetches_wheels_that_live_elsewhere(tmp_path, venv):
    house = w.wheelhouse(tmp_path / "assets", naming="variant")
    with servers.file_server(house) as assets, servers.file_server(tmp_path / "site") as pages:
        options = ("--base-url", assets.url, "--selector", pages.url)
        wheelmatrix("publish", house, "--to", tmp_path / "site", *options)
        done = venv.shell(f"WHEELMATRIX_GPU=A100 pip install demo --index-url {pages.url}/simple/")
    assert venv.imported() == "cu128.ampere 1.0", done.stderr
    assert len(assets.requests) == 1


def test_the_selector_reads_the_gpu_and_stops_where_it_sees_none(index, venv):
    smi = venv.python.with_name("nvidia-smi")
    smi.write_text("#!/bin/sh\necho No devices were found\nexit 6\n")
    smi.chmod(0o755)
    install = f"CUDA_VISIBLE_DEVICES= pip install demo --index-url {index.url}/simple/"
    if (
        subprocess.run(
            [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], capture_output=True
        ).returncode
        == 0
    ):
        pytest.skip("this machine's own driver would answer before the stand-in for nvidia-smi")
    done = venv.shell(install)
    assert "no GPU is visible" in done.stderr
    assert "Traceback" not in done.stderr
    assert venv.imported() == ""

    smi.write_text("#!/bin/sh\necho 'NVIDIA A10, 550.54.14, 8.6'\n")
    venv.shell(install)
    assert venv.imported() == "cu128.ampere 1.0"


def test_pip_shows_the_selector_the_installed_torch_and_uv_does_not(tmp_path, venv):
    house, site = tmp_path / "house", tmp_path / "site"
    minors = ("2.8", "2.9")
    w.write(house, [w.record(house, f"cu128.torch{m}", "sm_90", naming="variant", torch=m) for m in minors])
    (venv.site / "torch").mkdir()
    (venv.site / "torch/version.py").write_text("__version__ = '2.8.0+cu128'\ncuda = '12.8'\n")
    with servers.file_server(site) as server:
        wheelmatrix("publish", house, "--to", site, "--selector", server.url)
        options = f"demo --index-url {server.url}/simple/"
        done = venv.shell(f"WHEELMATRIX_GPU=H100 uv pip install {options}")
        assert "cannot see which torch" in done.stderr
        venv.shell(f"WHEELMATRIX_GPU=H100 pip install {options}")
    assert venv.imported() == "cu128.torch2.8 1.0"


def test_the_selector_refuses_bytes_that_were_not_published(tmp_path, venv):
    with installers.variant_index(tmp_path, [PYTHON], {"cpu": ""}) as server:
        for served in server.site.rglob("*_x86_64.whl"):
            shutil.copyfile(wheels.wheel(tmp_path / "other", {"demo/__init__.py": ""}), served)
        done = venv.shell(f"pip install demo --index-url {server.url}/simple/")
    assert "has the wrong sha256 hash" in done.stderr
    assert not (venv.site / "demo").exists()


def test_install_takes_a_variant_straight_from_the_wheelhouse(index, venv):
    options = ("--index", index.house, "--gpu", "A100", "--installer", "uv")
    wheelmatrix("install", "demo", *options, env=venv.env)
    assert venv.imported() == "cu128.ampere 1.0"


@pytest.fixture
def served(tmp_path):
    """A folder with one file, and a function that has the selector download that from a URL."""
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a.whl").write_bytes(CONTENT)

    def fetch(root):
        target = tmp_path / "a.whl"
        target.unlink(missing_ok=True)
        transfer.fetch(f"{root}/a.whl", hashlib.sha256(CONTENT).hexdigest(), target)
        return target.read_bytes()

    fetch.folder = tmp_path / "served"
    return fetch


@pytest.mark.parametrize("setting", ["http_proxy", "ALL_PROXY", "PIP_PROXY", "pip.conf"])
def test_the_download_goes_through_the_proxy(served, monkeypatch, tmp_path, setting):
    class Proxy(servers.Files):
        def translate_path(self, path):
            return super().translate_path(urlsplit(path).path)

    with servers.file_server(served.folder, Proxy) as proxy, servers.dead_port() as port:
        if setting == "pip.conf":
            (tmp_path / "pip.conf").write_text(f"[global]\nproxy = {proxy.url}\n")
            monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        else:
            monkeypatch.setenv(setting, proxy.url)
        assert served(f"http://{servers.HOST}:{port}") == CONTENT


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_the_download_trusts_the_named_ca_and_no_other(served, monkeypatch, tmp_path, variable):
    context, certificate = servers.self_signed(tmp_path)
    with servers.file_server(served.folder, tls=context) as server:
        with pytest.raises(Refusal, match="name the CA bundle"):
            served(server.url)
        monkeypatch.setenv(variable, str(certificate))
        assert served(server.url) == CONTENT


def test_the_download_logs_in_and_outlasts_transient_errors(served, tmp_path):
    login = "Basic " + base64.b64encode(b"me:hunter2").decode()
    unsteady = servers.faults_on("GET", 503, "drop")
    with servers.file_server(served.folder) as server, servers.proxy(server.server_port) as front:
        front.fault = lambda *request: unsteady(*request) if request[2]["Authorization"] == login else 401
        with pytest.raises(Refusal, match=r"401.*\n.*\.netrc"):
            served(front.url)
        (tmp_path / ".netrc").write_text(f"machine {servers.HOST} login me password hunter2\n")
        (tmp_path / ".netrc").chmod(0o600)
        assert served(front.url) == CONTENT
