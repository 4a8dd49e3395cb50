import os

import pytest
from support.smoke import evidence, python_wheel
from support.tools import lacking, wheelmatrix_json
from support.wheels import gpu_wheel

from wheelmatrix.engine import containers, images
from wheelmatrix.engine.protocol import ContainerImage
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.util.versions import PythonVersion

pytestmark = [pytest.mark.engine_lookup, pytest.mark.containers]

ON_OLD_GLIBC = "import os; assert os.confstr('CS_GNU_LIBC_VERSION') == 'glibc 2.28'"


@pytest.fixture(scope="module")
def container():
    try:
        engine = containers.connect("auto")
    except UnavailableError as error:
        lacking(error.cause)
    yield ContainerImage(engine, images.clean_room(engine))
    engine.client.close()


def test_the_import_runs_in_the_image_and_sees_none_of_our_files(tmp_path, container, monkeypatch):
    monkeypatch.setenv("UV_INDEX", "http://me:hunter22@127.0.0.1:9/")
    init = f"{ON_OLD_GLIBC}; assert not os.path.exists({str(tmp_path)!r})"
    init += "; assert 'hunter22' not in str(os.environ)"
    python_wheel(tmp_path, init, tag="cp312-none-any")
    manifest = wheelmatrix_json("smoke", tmp_path, "--level", "import", "--image", container[1], cwd=tmp_path)
    (found,) = manifest["wheels"][0]["evidence"]
    assert (found["status"], found["where"]) == ("passed", f"{container[1]} on {os.uname().nodename}")


@pytest.mark.parametrize(
    ("init", "tag", "status", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "py3-none-any", "failed", "SIGSEGV"),
        ("", "py3-none-manylinux_2_31_x86_64", "not-run", "needs glibc 2.31, and 2.28 is here"),
    ],
)
def test_faults_in_the_image(tmp_path, container, init, tag, status, words):
    (found,) = evidence(
        python_wheel(tmp_path, init, tag=tag), "import", python=PythonVersion(3, 12), container=container
    )
    assert (found.status, words in found.reason) == (status, True), found.reason


def test_an_image_with_no_gpu_runtime_is_not_run(tmp_path, container):
    (found,) = evidence(
        gpu_wheel(tmp_path, "gfx90a"), "load", python=PythonVersion(3, 12), container=container
    )
    assert (found.status, "no AMD GPU" in found.reason) == ("not-run", True), found.reason
