"""From a matrix to verified wheels, with real compilers on each engine."""

import json
import os
import pwd
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.compilers import cuda_prefix
from support.engines import debian_image, need_engine, need_rocm
from support.projects import (
    CPU,
    CUDA,
    HOST,
    KERNEL,
    ROCM,
    Project,
    extension,
    statuses,
    unpacked,
    vendor_archs,
)
from support.tools import ROOT, lacking, need, wheelmatrix_json
from uv import find_uv_bin

import wheelmatrix as api

MODERN_CXX = """
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <thread>
extern "C" int answer() {
  int value = 0;
  std::thread([&] { std::stringstream text("40"); text >> value; }).join();
  try { throw std::runtime_error("2"); } catch (std::exception &e) { value += std::stoi(e.what()); }
  return std::filesystem::exists("/") ? value : 0;
}
"""


@pytest.mark.end_to_end
def test_the_example_gives_cuda_rocm_and_cpu_wheels(tmp_path):
    only = [f"--only={label}-cp312-*" for label in ("cu130.*", "rocm*", "cpu")]
    manifest = wheelmatrix_json(
        "build", "-f", ROOT / "matrix.yaml", "-o", tmp_path / "out", "--engine=local", *only
    )

    found = {
        record["label"]: vendor_archs(tmp_path / "out" / record["file"]) for record in manifest["wheels"]
    }
    assert found == {
        "cu130.ampere": {"sm_80", "sm_86"},
        "cu130.hopper": {"sm_90", "compute_90"},
        "rocm6.4.cdna": {"gfx90a", "gfx942"},
        "cpu": set(),
    }
    assert manifest == json.loads((tmp_path / "out/manifest.json").read_text())
    assert len(manifest["pending"]) == 8
    for record in manifest["wheels"]:
        assert set(record["archs"]) == set(record["requested"]) == found[record["label"]]
        assert statuses(record)["static"] == statuses(record)["import"] == "passed"
        assert statuses(record)["cpu"] == "not-run"
        assert record["warnings"] == []
        assert record["needs_rocm"] == (6 if record["label"].startswith("rocm") else 0)
        metadata = (
            unpacked(tmp_path / "out" / record["file"]) / f"saxpy-1.0+{record['label']}.dist-info/METADATA"
        )
        assert f"Version: 1.0+{record['label']}\n" in metadata.read_text()


@pytest.mark.parametrize("engine", ["local", "docker", "podman"])
def test_modern_cxx_is_truly_manylinux_2_28(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    project = Project(tmp_path, {"a.cpp": MODERN_CXX})
    check = {"LDFLAGS": "-Wl,-rpath,/opt/absolute -Wl,-rpath,$ORIGIN/kept"}
    hook = "true" if engine == "local" else "test ! -e /host"
    project.matrix(CPU, engine=engine, env=check, before_build=hook).build()

    (wheel,) = project.wheels
    assert wheel.name.endswith("manylinux_2_28_x86_64.whl")
    dynamic = subprocess.check_output([need("readelf"), "-dV", extension(wheel)], text=True)
    assert max(int(n) for n in re.findall(r"GLIBCXX_3\.4\.(\d+)", dynamic)) <= 24
    assert max(int(n) for n in re.findall(r"GLIBC_2\.(\d+)", dynamic)) <= 28
    assert re.findall(r"r(?:un)?path: \[(.*)\]", dynamic) == ["$ORIGIN/kept"]
    assert project.answer() == 42
    (record,) = project.manifest["wheels"]
    assert statuses(record)["import"] == "passed"
    assert record["provenance"]["engine"] == engine


def test_cuda_builds_in_a_container_and_shares_objects_with_the_local_engine(tmp_path):
    need_engine("docker")
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix({**CUDA, "archs": ["sm_80", "sm_90"]})
    project.build("--engine=docker")
    assert vendor_archs(project.wheels[0]) == {"sm_80", "sm_90"}
    assert project.manifest["wheels"][0]["provenance"]["image"]

    # The module reads Python.h, and the image has a Python of its own.
    project.build("--engine=local")
    assert "objects: 1 compiled, 1 from the cache" in project.log()


def test_without_the_stock_image_a_stand_in_shares_every_object_with_the_local_engine(tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(f'#!/bin/sh\n[ "$1" != pull ] && exec {need(need_engine("docker"))} "$@"\n')
    docker.chmod(0o755)
    no_registry = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "WHEELMATRIX_MANYLINUX_IMAGE": ""}
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix(CUDA)
    assert "stands in" in project.build("--engine=docker", env=no_registry).stderr

    project.build("--engine=local")
    assert "objects: 0 compiled, 2 from the cache" in project.log()


def test_rocm_builds_in_an_image_that_has_no_python(tmp_path):
    image = debian_image("trixie", "rocm:5.7", "hipcc libamdhip64-dev")
    project = Project(tmp_path, {"k.cu": KERNEL})
    sets = {"vega": ["gfx906"], "rdna": ["gfx1030", "gfx1100"]}
    project.matrix(
        {"rocm": "5.7", "arch-sets": list(sets), "image": image}, arch_sets=sets, engine="auto"
    ).build()

    assert [vendor_archs(wheel) for wheel in project.wheels] == [{"gfx1030", "gfx1100"}, {"gfx906"}]
    assert {statuses(record)["import"] for record in project.manifest["wheels"]} == {"passed"}


def test_hipcc_leaves_nothing_in_the_temporary_folder(tmp_path):
    need_rocm()
    (scratch := tmp_path / "scratch").mkdir()
    Project(tmp_path, {"k.cu": KERNEL}).matrix(ROCM).build(env={"TMPDIR": str(scratch)})
    assert [path.name for path in scratch.iterdir() if not path.name.startswith("wheelmatrix-")] == []


def test_the_systems_own_nvcc(tmp_path):
    need("g++")
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix(CUDA, toolchain="system", engine="auto")
    project.build(env={"CUDA_HOME": str(cuda_prefix("12.8"))})
    assert vendor_archs(project.wheels[0]) == {"sm_80"}
    assert project.manifest["wheels"][0]["provenance"]["packages"] == []


def test_unavailable_cells_stop_the_build_before_it_compiles_unless_skipped(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST})
    project.matrix(CPU, {**ROCM, "rocm": "5.3"}, {**CPU, "platform": "aarch64", "toolchain": "system"})
    refused = project.build(code=3)
    assert "needs hipcc of ROCm 5.3" in refused.stderr
    assert "needs an aarch64 machine" in refused.stderr
    assert not project.output.exists()

    project.build("--skip-unavailable")
    assert len(project.wheels) == 1
    assert len(project.manifest["skipped"]) == 2


def test_a_named_image_never_falls_back(tmp_path):
    need_engine("docker")
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, engine="auto", image="wheelmatrix-test/absent:1")
    assert "needs the image wheelmatrix-test/absent:1" in project.build("--offline", code=3).stderr


@pytest.mark.parametrize(
    ("mode", "flags", "expected"),
    [
        ("auto", ["-arch=native"], {"sm_80", "sm_90"}),
        ("auto", [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (70, 80, 90)], {"sm_80", "sm_90"}),
        ("replace", ["-gencode", "arch=compute_70,code=sm_70"], {"sm_80", "sm_90"}),
        (
            "keep",
            [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (70, 80, 90)],
            {"sm_70", "sm_80", "sm_90"},
        ),
    ],
)
def test_arch_flags(tmp_path, mode, flags, expected):
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=flags)
    project.matrix({**CUDA, "archs": ["sm_80", "sm_90"]}, arch_flags=mode).build()
    assert vendor_archs(project.wheels[0]) == expected


def test_a_wheel_that_lacks_an_arch_stays_out(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=["-gencode=arch=compute_80,code=sm_80"])
    done = project.matrix({**CUDA, "archs": ["sm_80", "sm_90"]}).build(code=1)
    assert not project.wheels
    assert "sm_90" in project.manifest["failed"][0]["cause"]
    assert "--only cu128-cp" in done.stderr


def test_arch_coverage_some_allows_a_kernel_for_one_arch_only(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL, "hopper.cu": "__global__ void hopper() {}\n"})
    pin = '*FLAGS, *["-gencode=arch=compute_90a,code=sm_90a"] * (source == "hopper.cu"), "-c"'
    project.write({"setup.py": (project.folder / "setup.py").read_text().replace('*FLAGS, "-c"', pin)})
    build = {**CUDA, "archs": ["sm_80", "sm_90a"]}
    assert "arch-coverage: some" in project.matrix(build, arch_flags="replace").build(code=1).stderr
    done = project.matrix(build, arch_flags="replace", arch_coverage="some").build()
    assert "compiling" not in done.stderr
    runs_on = project.manifest["wheels"][0]["runs_on"]
    assert (runs_on["sm_80"]["verdict"], runs_on["sm_90"]["verdict"]) == ("partial", "native")


def test_a_gpu_cell_that_compiles_no_gpu_code_names_the_switch(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST})
    project.write({"setup.py": (project.folder / "setup.py").read_text() + 'os.getenv("TINY_FORCE_CUDA")\n'})
    project.matrix(CUDA).build(code=1)
    (failure,) = project.manifest["failed"]
    assert failure["kind"] == "no-gpu-at-build"
    assert "TINY_FORCE_CUDA" in failure["fix"]


def test_the_advice_for_a_hook_of_the_project_that_fails_works(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST})
    settings = '[tool.cibuildwheel]\nbefore-all = "another-distributions-installer gcc"\n'
    project.write({"pyproject.toml": (project.folder / "pyproject.toml").read_text() + settings})
    assert 'env: {CIBW_BEFORE_ALL: ""}' in project.matrix(CPU).build(code=1).stderr

    # The matrix's own hook is not blamed on the project.
    project.matrix(CPU, env={"CIBW_BEFORE_ALL": ""}, before_all="false")
    assert "CIBW_BEFORE_ALL" not in project.build(code=1).stderr
    project.matrix(CPU, env={"CIBW_BEFORE_ALL": ""}).build()


def test_gcc_finds_the_toolkit_without_being_told(tmp_path):
    source = (
        '#include <cuda_runtime.h>\nextern "C" int answer() { int n; cudaRuntimeGetVersion(&n); return n; }'
    )
    project = Project(tmp_path, {"a.cpp": source})
    script = (project.folder / "setup.py").read_text()
    project.write({"setup.py": script.replace('language="c++"', 'language="c++", libraries=["cudart"]')})
    project.matrix({"cuda": "12.8", "kernels": "runtime"}).build()
    assert statuses(project.manifest["wheels"][0])["import"] == "passed"


def test_a_project_that_links_libpython_gets_a_wheel_that_does_not_need_it(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}, libraries=["cudart_static", "python3.12"])
    project.matrix(CUDA, python=["3.12"]).build()
    assert b"libpython" not in extension(project.wheels[0]).read_bytes()


def test_a_cpu_cell_that_wants_a_toolkit_is_told_that_it_has_none(tmp_path):
    project = Project(tmp_path, {"a.cpp": "#include <cuda.h>\n"}).matrix(CPU)
    assert "This is a CPU cell" in project.build(code=1).stderr


@pytest.mark.parametrize("engine", ["local", "docker"])
def test_a_pure_wheel_is_named_as_such(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    project = Project(tmp_path, {"setup.py": "import setuptools\nsetuptools.setup(py_modules=[])\n"})
    project.matrix(CPU, CUDA, engine=engine).build(code=1)
    assert sorted(failure["kind"] for failure in project.manifest["failed"]) == [
        "no-gpu-at-build",
        "pure-wheel",
    ]


def test_the_public_functions(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}).matrix(CUDA)
    assert [cell.label for cell in api.plan(project.folder / "matrix.yaml").cells] == ["cu128"]
    (record,) = api.build(project.folder / "matrix.yaml", project.output).wheels
    wheel = project.output / record.file
    assert api.inspect(wheel).libraries[0].sass == ("sm_80",)
    assert [api.check(wheel, gpu=gpu).verdict for gpu in ("A100", "H100")] == ["native", "no"]


def test_an_ordinary_user_builds_with_an_installed_wheelmatrix_from_an_awkward_path():
    need_engine("docker")
    if os.getuid():
        lacking("becoming another user needs root")
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(prefix="mes données ") as name:
        home, uv = Path(name), find_uv_bin()
        subprocess.run([uv, "venv", "--quiet", "--python=/usr/bin/python3", home / "venv"], check=True)
        install = [uv, "pip", "install", "--quiet", "--link-mode=copy", f"--python={home / 'venv'}", ROOT]
        subprocess.run(install, check=True)
        project = Project(home, {"k.cu": KERNEL}).matrix(CUDA, engine="docker")
        subprocess.run(["chown", "-R", "nobody", home], check=True)
        inherited = {"SSL_CERT_FILE", "HTTPS_PROXY", "WHEELMATRIX_MANYLINUX_IMAGE"}
        env = {name: os.environ[name] for name in os.environ.keys() & inherited}
        done = subprocess.run(
            [home / "venv/bin/wheelmatrix", *project.arguments()],
            env={**env, "HOME": name, "PATH": f"{Path(need('docker')).parent}:/usr/bin:/bin"},
            cwd=home,
            user=nobody.pw_uid,
            group=nobody.pw_gid,
            extra_groups=[Path("/var/run/docker.sock").stat().st_gid],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "will run again" not in done.stderr  # It was observed.
        assert {path.lstat().st_uid for path in home.rglob("*")} == {nobody.pw_uid}
        assert statuses(project.manifest["wheels"][0])["import"] == "passed"
        assert vendor_archs(project.wheels[0]) == {"sm_80"}
