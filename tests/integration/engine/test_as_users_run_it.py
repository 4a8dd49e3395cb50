"""Whole builds in an image like the stock one. CI runs them as root, and as an ordinary user."""

import os
import subprocess

import pytest
from support import stock_image
from support.engines import need_engine
from support.projects import CPU, HOST, PYPROJECT, PYTHON, Project, statuses
from support.tools import need

from wheelmatrix.builder.workspace import scratch
from wheelmatrix.util import store

pytestmark = pytest.mark.containers

each_engine = pytest.mark.parametrize("engine", ["docker", "podman"])

# As torch's compiler package and many others do.
ASKS_FOR_ITS_USER = """
import getpass, grp, os, pathlib, pwd
assert getpass.getuser() == pwd.getpwuid(os.getuid()).pw_name and grp.getgrgid(os.getgid())
(pathlib.Path.home() / ".cache/tiny").mkdir(parents=True, exist_ok=True)
"""
UNPACK = """
mkdir -p release/lib && touch release/lib/data
tar --owner=4321 --group=4321 --mode=go-w -c release | tar -C {} -x
"""
FINDS_PYTHON = """
cmake_minimum_required(VERSION 3.12)
project(finding NONE)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(Python REQUIRED COMPONENTS Interpreter)
set(Python_ADDITIONAL_VERSIONS 3.14)
find_package(PythonInterp 3.14 QUIET)
message(STATUS "found ${Python3_VERSION_MINOR} ${Python_VERSION_MINOR} ${PYTHON_VERSION_MINOR}")
"""


def with_module(project, content):
    setup = (project.folder / "setup.py").read_text().replace("py_modules=[]", "py_modules=['extra']")
    project.write({"setup.py": setup, "extra.py": content})
    return project


def wrapped(folder, name, script):
    """An environment in which this script stands before an engine's program."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


@each_engine
def test_a_wheel_that_asks_for_its_user_imports_and_unpacked_files_are_deleted(tmp_path, engine):
    project = with_module(Project(tmp_path, {"a.cpp": HOST}), ASKS_FOR_ITS_USER)
    name = tmp_path.name.replace("_", "")
    hook = UNPACK.format("{prefix}") + f"touch {{prefix}}/release/{name}"
    smoke = {"import": ["tiny", "extra"], "run": UNPACK.format('"$VIRTUAL_ENV"')}
    project.matrix(CPU, engine=need_engine(engine), before_all=hook, smoke=smoke).build()

    passed = statuses(project.manifest["wheels"][0])
    assert (passed["import"], passed["run"]) == ("passed", "passed")
    assert not list(scratch.root().glob(f"*/wheelmatrix/prefix/release/{name}"))
    if os.getuid():
        assert {path.lstat().st_uid for path in store.cache_dir().glob("objects/*")} == {os.getuid()}


@each_engine
def test_git_accepts_the_checkout_when_an_sdist_is_made(tmp_path, engine):
    project = Project(tmp_path, {"a.cpp": HOST})
    setup = (project.folder / "setup.py").read_text()
    version = "version=subprocess.check_output(['git', 'describe', '--tags'], text=True).strip(), "
    dynamic = PYPROJECT.replace('version = "1.0"', 'dynamic = ["version"]')
    project.write({"pyproject.toml": dynamic, "setup.py": setup.replace("setup(ext", f"setup({version}ext")})
    project.matrix(CPU, engine=need_engine(engine), sdist=True)
    git = [need("git"), "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "3.4"]):
        subprocess.run([*git, *words], cwd=project.folder, check=True, capture_output=True)
    project.build()
    assert [sdist["version"] for sdist in project.manifest["sdists"]] == ["3.4"]


def test_the_images_other_pythons_and_its_locale_do_not_reach_a_build(tmp_path):
    image = ["docker", "run", "--rm", "--network=host", stock_image.NAME]
    need_engine("docker")
    sort = "printf 'a\\nB\\n' | sort | tr -d '\\n'"
    assert subprocess.check_output([*image, "sh", "-c", f"{sort}; python3.14 -V"]).startswith(
        b"aBPython 3.14"
    )

    source = "#include <zlib.h>\n" + HOST.replace("42", "ZLIB_VER_MAJOR")
    project = Project(tmp_path, {"a.cpp": source, "finding/CMakeLists.txt": FINDS_PYTHON})
    hooks = ["cmake -S finding -B finding/made", f'test "$({sort})" = Ba']
    project.matrix(CPU, engine="docker", build_requires=["cmake"], before_build=hooks).build()
    minor = PYTHON.partition(".")[2]
    assert f"found {minor} {minor} {minor}" in project.log()


def test_the_headers_of_the_stock_image_do_not_reach_a_wheel_for_an_older_glibc(tmp_path):
    source = "#if __has_include(<zlib.h>)\n#error the image's headers are in sight\n#endif\n" + HOST
    project = Project(tmp_path, {"a.cpp": source})
    project.matrix(CPU, engine=need_engine("docker"), manylinux="2014").build()
    assert "manylinux_2_17" in project.wheels[0].name


DENIES_MOUNTS = """
case "$*" in *--volume=*) echo 'docker: Error response from daemon: Mounts denied' >&2; exit 125;; esac
exec {real} "$@"
"""
# As Ubuntu's snap does: it mounts a folder of that name, but its own.
MOUNTS_ANOTHER_TMP = 'ours=--volume={scratch}:; exec {real} "${{@/#$ours/--volume={empty}:}}"'


@pytest.mark.parametrize(
    ("script", "reason"), [(DENIES_MOUNTS, "Mounts denied"), (MOUNTS_ANOTHER_TMP, "sees none of the files")]
)
def test_auto_passes_over_an_engine_that_cannot_mount(tmp_path, script, reason):
    (empty := tmp_path / "empty").mkdir()
    script = script.format(real=need(need_engine("docker")), scratch=scratch.root(), empty=empty)
    env = wrapped(tmp_path, "docker", script)
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, engine="auto")
    if reason == "Mounts denied":
        wrapped(tmp_path, "podman", "exit 125")
        fallback = "local"
    else:
        fallback = need_engine("podman")

    said = project.build(env=env).stderr
    assert f"engine: {fallback}, since docker cannot run a container that mounts" in said
    assert reason in said
    assert project.manifest["wheels"][0]["provenance"]["engine"] == fallback
    assert reason in project.build("--engine=docker", env=env, code=3).stderr


def test_a_docker_that_is_podman_is_used_as_podman(tmp_path):
    env = wrapped(tmp_path, "docker", f'exec {need(need_engine("podman"))} "$@"')
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, engine="auto")
    project.build(env=env)
    assert project.manifest["wheels"][0]["provenance"]["engine"] == "podman"
