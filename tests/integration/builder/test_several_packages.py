"""A library's wheel and thin bindings, with real compilers."""

import json
import shutil
import zipfile

import pytest
import yaml
from support.checkouts import write
from support.engines import need_engine
from support.projects import CPU, CUDA, KERNEL, MODULE, PYPROJECT, PYTHON, statuses
from support.tools import wheelmatrix

from wheelmatrix.wheel import inventory

BASE_SETUP = """
import os, subprocess
from setuptools import setup

command = ["c++", "-fPIC", "-xc++"]
if "CUDA_HOME" in os.environ:
    command = ["nvcc", "-Xcompiler=-fPIC", "-cudart=shared"]
os.makedirs("wm_base/lib", exist_ok=True)
library = ["-Xlinker", "-soname=libbase.so", "-o", "wm_base/lib/libbase.so"]
subprocess.check_call([*command, "-shared", "base.cu", *library])
data = {"wm_base": ["lib/*", "include/*"]}
computed = ["six"]
setup(packages=["wm_base"], package_data=data, has_ext_modules=lambda: True, install_requires=computed)
"""
BASE_INIT = """
import ctypes, six
ctypes.CDLL(f"{__path__[0]}/lib/libbase.so")
"""
TOP_SETUP = """
import wm_base
from setuptools import Extension, setup

(home,) = wm_base.__path__
paths = {"include_dirs": [f"{home}/include"], "library_dirs": [f"{home}/lib"], "libraries": ["base"]}
setup(ext_modules=[Extension("tiny", ["module.c"], **paths)], py_modules=[])
"""
TESTS = "[tool.cibuildwheel]\ntest-command = 'python -c \"import tiny\"'\n"


def farm(folder, entry, **settings):
    base = PYPROJECT.replace("tiny", "wm-base") + 'dynamic = ["dependencies"]\n'
    module = MODULE.replace("int answer(void);", "#include <base.h>").replace(
        "(answer())", "(answer() + MORE)"
    )
    files = {
        "base/pyproject.toml": base,
        "base/setup.py": BASE_SETUP,
        "base/base.cu": KERNEL if "cuda" in entry else 'extern "C" int answer() { return 42; }\n',
        "base/wm_base/__init__.py": BASE_INIT,
        "base/wm_base/include/base.h": "int answer(void);\n#define MORE 0\n",
        "top/pyproject.toml": PYPROJECT.replace('"setuptools"]', '"setuptools", "wm_base>=1"]'),
        "top/setup.py": TOP_SETUP,
        "top/module.c": module,
        "front/pyproject.toml": PYPROJECT.replace("tiny", "wm-front") + 'dependencies = ["tiny"]\n',
        "front/wm_front.py": "from tiny import answer\n",
    }
    write(folder, files)
    return {
        "python": PYTHON,
        "engine": "local",
        "builds": [entry | {"package": ["top", "base"]}],
        **settings,
    }


def build(folder, matrix, *flags, code=0):
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    done = wheelmatrix("build", *flags, cwd=folder, code=code)
    manifest = json.loads((folder / "wheelhouse/manifest.json").read_text())
    return done, {record["project"]: record for record in manifest["wheels"]}


def test_bindings_link_the_library_of_another_package_and_follow_its_headers(tmp_path):
    matrix = farm(tmp_path, CPU)
    _, records = build(tmp_path, matrix, "--only=*-top-*")
    wheel = tmp_path / "wheelhouse" / records["tiny"]["file"]
    (extension,) = inventory.read(wheel).native
    assert (extension.rpaths, "libbase.so" in extension.needed) == (("$ORIGIN/wm_base/lib",), True)
    assert records["tiny"]["requires"] == ["wm-base==1.0+cpu"]

    write(tmp_path, {"base/wm_base/include/base.h": "int answer(void);\n#define MORE 1\n"})
    test = {"run": "python -c 'import wm_front; assert wm_front.answer() == 43'"}
    matrix["builds"].insert(0, {"package": "front", "pure": True, "smoke": test})
    done, records = build(tmp_path, matrix, "--offline")
    assert "rebuilding: the wheel of wm-base changed" in done.stderr
    assert statuses(records["wm-front"])["run"] == "passed"


@pytest.mark.slow
@pytest.mark.containers
def test_with_suffixes_a_lock_and_the_projects_own_tests_in_a_container(tmp_path):
    matrix = farm(tmp_path, CPU, naming="suffix", engine=need_engine("docker"))
    matrix["builds"].append({"package": "front", "pure": True, "sdist": True})
    with (tmp_path / "top/pyproject.toml").open("a") as file:
        file.write(f'dependencies = ["wm-base"]\n{TESTS}')
    (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    wheelmatrix("lock", cwd=tmp_path)
    assert "wm_base" not in (tmp_path / "matrix.lock").read_text().replace("-", "_")

    done, records = build(tmp_path, matrix, "--locked")
    assert records["tiny"]["requires"] == ["wm-base-cpu", "wm-base-cpu==1.0"]
    assert {statuses(record)["import"] for record in records.values()} == {"passed"}
    assert "it requires tiny, whose wheels have names such as tiny-cpu" in done.stderr
    wheelmatrix("smoke", "--level=import", "--require=import", cwd=tmp_path)


@pytest.mark.slow
def test_bindings_with_no_kernels_run_where_the_library_does(tmp_path):
    matrix = farm(tmp_path, CUDA, supports=["A100"])
    (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    shares = wheelmatrix("build", "--precompile=1/1", "-o", "share", "--json", cwd=tmp_path)
    assert "built against the wheel of wm-base" in shares.stdout

    _, records = build(tmp_path, matrix)
    assert records["tiny"]["runs_on"] == records["wm-base"]["runs_on"] != {}
    with zipfile.ZipFile(tmp_path / "wheelhouse" / records["tiny"]["file"]) as archive:
        assert not [name for name in archive.namelist() if "libbase" in name]
    wheelmatrix("smoke", "--level=static", "--level=load", cwd=tmp_path)
    wheelmatrix("publish", "wheelhouse", "--to", "site", cwd=tmp_path)

    write(tmp_path, {"top/skipped.cu": KERNEL})
    done, records = build(tmp_path, matrix, code=1)
    assert ("no-gpu-at-build" in done.stderr, list(records)) == (True, ["wm-base"])


CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(tiny C)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_path(HEADERS base.h REQUIRED)
find_library(BASE base REQUIRED)
python_add_library(tiny MODULE module.c WITH_SOABI)
target_include_directories(tiny PRIVATE ${HEADERS})
target_link_libraries(tiny PRIVATE ${BASE})
install(TARGETS tiny DESTINATION .)
"""


@pytest.mark.slow
def test_cmake_finds_a_sibling_that_only_the_index_has(tmp_path, monkeypatch):
    matrix = farm(tmp_path, CPU)
    (tmp_path / "top/setup.py").unlink()
    backend = PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    pyproject = backend.replace('"setuptools"', '"scikit-build-core", "wm-base"')
    write(tmp_path, {"top/pyproject.toml": pyproject, "top/CMakeLists.txt": CMAKE})
    build(tmp_path, matrix, "--only=*-base-*")
    shell = wheelmatrix(
        "build", "--shell=*-top-*", cwd=tmp_path, input="python -c 'import wm_base; print(6*7)'"
    )
    assert "42" in shell.stdout
    wheelmatrix("publish", "wheelhouse", "--to", "site", "--allow-partial", cwd=tmp_path)
    shutil.rmtree(tmp_path / "wheelhouse")

    _, records = build(tmp_path, matrix, "--missing-from=site")
    assert {name: statuses(record)["import"] for name, record in records.items()} == {"tiny": "passed"}
    smoke = ["smoke", "--level=import", "--require=import"]
    wheelmatrix(*smoke, cwd=tmp_path, env={"UV_INDEX": (tmp_path / "site/cpu").as_uri()})
    for name in ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    assert "it needs wm-base, whose wheel was published" in wheelmatrix(*smoke, cwd=tmp_path, code=1).stderr
