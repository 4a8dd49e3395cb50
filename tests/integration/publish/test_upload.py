"""Real twine against a real pypiserver, which would overwrite any file if it were asked to."""

import os
import signal
import subprocess

import pytest
from passlib.apache import HtpasswdFile
from support import servers
from support import wheelhouses as w
from support.tools import command, wheelmatrix, wheelmatrix_json

PASSWORD = "pypi-AgEIcHlwaS5vcmc"
LOGIN = {"TWINE_USERNAME": "me", "TWINE_PASSWORD": PASSWORD}
TWO = {"cu128.ampere": "sm_80", "cu128.hopper": "sm_90"}


@pytest.fixture(scope="module")
def pypiserver(tmp_path_factory):
    packages, logins = tmp_path_factory.mktemp("packages"), tmp_path_factory.mktemp("logins") / "htpasswd"
    users = HtpasswdFile(str(logins), new=True)
    users.set_password("me", PASSWORD)
    users.save()
    options = (
        "--overwrite",
        "--disable-fallback",
        "--backend",
        "simple-dir",
        "-P",
        logins,
        "-i",
        servers.HOST,
    )
    with servers.python_server("-m", "pypiserver", "run", packages, *options, "-p") as port:
        yield packages, port


@pytest.fixture
def index(pypiserver):
    packages, port = pypiserver
    for path in packages.iterdir():
        path.unlink()
    with servers.proxy(port) as front:
        front.held = lambda: w.snapshot(packages)
        front.uploads = lambda: sum(method == "POST" for method, _ in front.requests)
        yield front


@pytest.fixture
def house(tmp_path):
    return w.wheelhouse(tmp_path / "house", TWO, naming="suffix")


def wheels_in(house):
    return {path.name: path.read_bytes() for path in house.glob("*.whl")}


def test_an_upload_installs_and_can_be_repeated(index, house, venv):
    def statuses(*options):
        return {
            x["status"]
            for x in wheelmatrix_json("publish", house, "--to", index.url, *options, env=LOGIN)["wheels"]
        }

    assert (statuses("--dry-run"), index.uploads()) == ({"new"}, 0)
    assert (statuses(), index.uploads()) == ({"new"}, 2)
    assert (statuses(), index.uploads()) == ({"present"}, 2)
    assert index.held() == wheels_in(house)
    venv.shell(f"uv pip install demo-cu128-hopper --index-url {index.url}/simple/")
    assert venv.imported() == "cu128.hopper 1.0"


@pytest.mark.parametrize(
    ("last", "why"),
    [
        ({"naming": "local"}, "local version"),
        ({"naming": "suffix", "tag": "cp310-abi3-linux_x86_64"}, "platform tag"),
        ({"naming": "suffix", "padding": 1 << 20}, "size limit"),
        ({"naming": "none", "tag": "cp310-abi3-manylinux_2_28_x86_64"}, "two variants"),
    ],
)
def test_one_unfit_wheel_stops_all_before_the_first_request(index, tmp_path, last, why):
    house = tmp_path / "house"
    w.write(house, [w.record(house, "cpu", naming="none"), w.record(house, "rocm6.4", "gfx90a", **last)])
    assert (
        why in wheelmatrix("publish", house, "--to", index.url, "--size-limit", 1, env=LOGIN, code=1).stderr
    )
    assert index.requests == []


def test_a_selector_goes_up_in_place_of_wheels_that_are_too_large(index, tmp_path, venv):
    house = tmp_path / "variants"
    linux = [w.record(house, label, held, naming="variant", padding=1 << 20) for label, held in TWO.items()]
    windows = w.record(house, "cpu", naming="none", tag="cp310-abi3-win_amd64")
    w.write(house, [*linux, windows], sdists=(w.sdist(house),))
    upload = ("publish", house, "--to", index.url, "--size-limit", 1)
    assert "--selector URL" in wheelmatrix(*upload, env=LOGIN, code=1).stderr

    with servers.file_server(tmp_path / "site") as static:
        upload = (*upload, "--selector", static.url)
        assert "fails until it is published there" in wheelmatrix(*upload, "--dry-run", env=LOGIN).stderr
        wheelmatrix("publish", house, "--to", tmp_path / "site", "--selector", static.url)
        assert "demo-1.0.tar.gz stays behind" in wheelmatrix(*upload, env=LOGIN).stderr
        assert sorted(index.held()) == [windows.file, "demo-1.0.tar.gz"]
        assert index.held()["demo-1.0.tar.gz"] in w.snapshot(tmp_path / "site").values()
        venv.shell(f"WHEELMATRIX_GPU=H100 pip install demo --index-url {index.url}/simple/")
    assert venv.imported() == "cu128.hopper 1.0"


def test_a_release_takes_no_wheel_of_another_source(index, tmp_path):
    def upload(python, source, code=0, **variables):
        house = tmp_path / python
        wheel = w.record(house, "cpu", naming="none", tag=f"{python}-{python}-manylinux_2_17_x86_64")
        w.write(house, [w.built_from(wheel, source)], sdists=(w.sdist(house),) * (python == "cp311"))
        dry_run = ["--dry-run"] * (python != "cp311")
        return wheelmatrix(
            "publish", house, "--to", index.url, *dry_run, env=LOGIN | variables, code=code
        ).stderr

    upload("cp311", "one")
    assert "demo-1.0.tar.gz" in index.held()
    assert "the source differs" in upload("cp312", "two", code=1)
    assert "source" not in upload("cp312", "one")
    assert "cannot be told" in upload("cp312", "two", WHEELMATRIX_CACHE_DIR=str(tmp_path / "elsewhere"))


def test_other_bytes_under_a_published_name_stop_all(index, pypiserver, house):
    w.record(pypiserver[0], "cu128.hopper", "sm_90 compute_90", naming="suffix")
    assert "other bytes" in wheelmatrix("publish", house, "--to", index.url, env=LOGIN, code=1).stderr
    assert index.uploads() == 0


def test_passing_errors_are_retried_and_nothing_arrives_twice(index, house):
    index.fault = servers.faults_on("POST", 429, "drop", "lose")
    wheelmatrix("publish", house, "--to", index.url.replace("//", f"//me:{PASSWORD}@"))
    assert index.held() == wheels_in(house)
    assert index.uploads() == 4


def test_a_refusal_is_not_retried(index, house):
    index.fault = servers.faults_on("POST", 409)
    assert "a new version" in wheelmatrix("publish", house, "--to", index.url, env=LOGIN, code=1).stderr
    assert index.uploads() == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_upload_goes_on_later(index, house, number):
    def interrupt(method, *_):
        if method == "POST" and index.uploads() == 2:
            publisher.send_signal(number)
            publisher.wait()
            return 400
        return None

    index.fault = interrupt
    publisher = subprocess.Popen(command("publish", house, "--to", index.url), env=os.environ | LOGIN)
    assert publisher.wait() == (130 if number == signal.SIGTERM else -number)
    assert len(index.held()) == 1
    wheelmatrix("publish", house, "--to", index.url, env=LOGIN)
    assert index.held() == wheels_in(house)


def test_a_wrong_or_missing_login_is_named_and_not_shown(index, house):
    done = wheelmatrix("publish", house, "--to", index.url.replace("//", "//me:wrong%2Fsecret@"), code=1)
    assert "TWINE_PASSWORD" in done.stderr
    assert "secret" not in done.stdout + done.stderr
    assert "no credentials" in wheelmatrix("publish", house, "--to", index.url, code=3).stderr
    assert index.held() == {}


def test_one_variant_or_the_sdist_alone_is_uploaded(index, tmp_path):
    house = tmp_path / "subset"
    plain, labelled = w.record(house, "cu128", "sm_90", naming="none"), w.record(house, "cu130", "sm_90")
    w.write(house, [plain, labelled], sdists=(w.sdist(house),))
    upload = ("publish", house, "--to", index.url)
    assert "local version" in wheelmatrix(*upload, env=LOGIN, code=1).stderr

    wheelmatrix(*upload, "--only", "*.tar.gz", env=LOGIN)
    assert list(index.held()) == ["demo-1.0.tar.gz"]
    assert "stays behind" not in wheelmatrix(*upload, "--only", "cu128", env=LOGIN).stderr
    assert sorted(index.held()) == [plain.file, "demo-1.0.tar.gz"]
