"""What is downloaded is checked, and no login is kept."""

import hashlib
import sys
from pathlib import Path

import pytest
from support.servers import file_server

from wheelmatrix.toolchain import debian, indexes, lockfile, sites, tools
from wheelmatrix.toolchain.lockfile import Lock, Pins
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.util.errors import UnavailableError, WheelmatrixError
from wheelmatrix.vendors.cuda import nvidia_wheel
from wheelmatrix.vendors.toolkit import Toolkit

PACKAGE = debian.DebianPackage("pool/a_1_all.deb", hashlib.sha256(b"whole").hexdigest())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path / "cache"))


def serve(folder, content):
    (folder / "pool").mkdir(parents=True, exist_ok=True)
    (folder / PACKAGE.file).write_bytes(content)


def test_a_package_with_another_hash_is_refused_and_the_next_mirror_is_tried(tmp_path, monkeypatch):
    serve(tmp_path / "wrong", b"other")
    serve(tmp_path / "right", b"whole")
    with file_server(tmp_path) as server:
        with_login = server.url.replace("://", "://me:sesame@")
        monkeypatch.setenv("WHEELMATRIX_DEBIAN_MIRROR", f"{with_login}/wrong")
        with pytest.raises(UnavailableError, match="pinned hash") as error:
            debian.download(PACKAGE, "", offline=False)
        assert "sesame" not in error.value.sentence
        assert not any(tmp_path.glob("cache/downloads/debian/*"))

        monkeypatch.setenv("WHEELMATRIX_DEBIAN_MIRROR", f"{server.url}/gone {server.url}/right")
        path = debian.download(PACKAGE, "", offline=False)
    assert debian.download(PACKAGE, "", offline=True).read_bytes() == b"whole"

    path.write_bytes(b"damaged")
    with pytest.raises(UnavailableError, match="offline"):
        debian.download(PACKAGE, "", offline=True)


@pytest.mark.parametrize(
    "url",
    [
        "https://me:sesame@host.example/a.whl",
        "https://me:ses@me@host.example:8443/a.whl",
        "git+https://sesame@host.example/a.git@v1",
        "https://host.example/a.whl?token=sesame",
    ],
)
def test_a_login_stays_out_of_the_lock_and_comes_back_for_the_download(tmp_path, url):
    written = f"a @ {url}"
    pins = Pins()
    pins.requirements(f"cp312: {written}", lambda: (Pin.parse(f"{written} --hash=sha256:00"),))
    pins.sdist(written, lambda: "a-1.tar.gz#00")
    lockfile.write(pins.used, tmp_path / "matrix.lock")
    assert "ses" not in (tmp_path / "matrix.lock").read_text()

    locked = Pins(lockfile.read(tmp_path / "matrix.lock"), strict=True)
    (pin,) = locked.requirements(f"cp312: {written}", pytest.fail)
    assert indexes.restore_login(str(pin), [written]) == f"{written} --hash=sha256:00"


@pytest.mark.parametrize(
    ("line", "name", "version", "url"),
    [
        ("Six==1.16.0 --hash=sha256:00 --hash=sha256:11", "six", "1.16.0", ""),
        ("torch==2.9.1+cu128", "torch", "2.9.1+cu128", ""),
        ("a @ https://***@host.example/a.whl --hash=sha256:00", "a", "", "https://***@host.example/a.whl"),
        ("/a/folder", "", "", ""),
        ("-e ../folder", "", "", ""),
    ],
)
def test_a_pin_is_written_as_uv_listed_it(line, name, version, url):
    pin = Pin.parse(line)
    assert (str(pin), pin.name, pin.version, pin.url) == (line, name, version, url)


def test_a_git_requirement_keeps_its_login_once_its_branch_is_a_commit():
    written = "a @ git+https://me:sesame@host.example/a.git@main"
    locked = "a @ git+https://***@host.example/a.git@0123"
    assert indexes.restore_login(locked, [written]) == written.replace("main", "0123")
    assert (
        indexes.restore_login(locked.replace("host.", "other."), [written])
        == "a @ git+https://other.example/a.git@0123"
    )


def test_an_older_lock_with_a_login_in_a_key_still_answers():
    written = "a @ https://me:sesame@host.example/a.tar.gz"
    pins = Pins(Lock(sdists={written: "a.tar.gz#00"}), strict=True)
    assert pins.sdist(written, pytest.fail) == "a.tar.gz#00"
    assert "sesame" not in str(pins.used)


def test_the_lock_pins_auditwheel_and_an_older_lock_need_not():
    pinned = Lock(requirements={"auditwheel": ("auditwheel==6.0",)})
    assert tools.auditwheel(Pins(pinned, strict=True)) == (Pin.parse("auditwheel==6.0"),)
    assert tools.auditwheel(Pins(Lock(), strict=True))[0].requirement.startswith("auditwheel==")


def test_a_failed_install_gives_its_cause_and_not_the_list():
    requirements = [Pin.parse(f"absent-{number}==1 --hash=sha256:{number:064}") for number in range(50)]
    with pytest.raises(WheelmatrixError) as error:
        sites.install("build-requires", requirements, Path(sys.executable), offline=True)
    assert "not found in the cache" in error.value.cause
    assert "sha256" not in error.value.cause
    assert error.value.cause.count("absent-") < 10


def test_the_old_nvtx_library_is_asked_of_a_wheel_that_has_it():
    wheel = nvidia_wheel("libnvToolsExt.so.1", Toolkit("cuda", 12, 4), [])
    assert wheel.requirement == "nvidia-nvtx-cu12>=12.4,<12.9"
