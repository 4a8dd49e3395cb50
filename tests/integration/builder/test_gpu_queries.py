"""Builds that ask which GPU they are for."""

import json
import re
import zipfile

import pytest
from support.engines import need_engine
from support.projects import CPU, HOST, KERNEL, PYPROJECT, TORCH_FILES, Project, vendor_archs
from support.tools import need

TWO_SETS = {"cuda": "12.8", "arch-sets": {"old": ["sm_75"], "new": ["sm_90"]}}
TORCH_SETS = {**TWO_SETS, "cuda": "13.0", "torch": "2.11"}
DIVIDED = "each arch set is compiled alone"
COMPUTE_CAP = "nvidia-smi --query-gpu=compute_cap --format=csv,noheader"


def asking(folder, code, files=None):
    """A project whose setup.py runs ``code``, and puts the value of ``told`` into the wheel."""
    project = Project(folder, files or {"k.cu": KERNEL})
    script = (project.folder / "setup.py").read_text().replace("py_modules=[]", "py_modules=['told']")
    start = f"import json, os, subprocess\n{code}\nopen('told.py', 'w').write(repr(json.dumps(told)))\n"
    project.write({"setup.py": start + script})
    return project


def told(project):
    """What the build of each wheel was told, by the last part of the wheel's label."""
    found = {}
    for record in project.manifest["wheels"]:
        with zipfile.ZipFile(project.output / record["file"]) as wheel:
            found[record["label"].rpartition(".")[2]] = json.loads(eval(wheel.read("told.py")))
    return found


def test_each_arch_set_is_told_its_own_gpu_however_it_is_built(tmp_path):
    project = asking(tmp_path, f"told = subprocess.getoutput('{COMPUTE_CAP}')").matrix(TWO_SETS)
    assert DIVIDED in project.build().stderr
    assert told(project) == {"old": "7.5", "new": "9.0"}
    assert "up to date: 2 cells" in project.build().stderr

    whole = {wheel: wheel.read_bytes() for wheel in project.wheels}
    for wheel, content in whole.items():
        wheel.unlink()
        assert "compiling" not in project.build().stderr
        assert wheel.read_bytes() == content

    project.output = tmp_path / "part"
    project.build("--only", "cu128.old")
    assert project.wheels[0].read_bytes() in whole.values()
    assert "up to date: 1 cell" in project.build().stderr


@pytest.mark.parametrize("use", ["str", "int"], ids=["it reaches the wheel", "the build fails on it"])
def test_a_script_that_reads_the_compute_cap_unseen_gets_each_sets_own(tmp_path, use):
    project = asking(tmp_path, f"told = {use}(os.environ['CUDA_' + 'COMPUTE_CAP'])")
    assert DIVIDED in project.matrix(TWO_SETS).build().stderr
    assert {name: int(value) for name, value in told(project).items()} == {"old": 75, "new": 90}


@pytest.mark.slow
def test_shares_precompile_each_arch_set_of_a_build_that_asks(tmp_path):
    project = asking(tmp_path, f"told = subprocess.getoutput('{COMPUTE_CAP}')").matrix(TWO_SETS)
    project.output = tmp_path / "share"
    project.build("--precompile", "1/1")
    project.output = tmp_path / "wheelhouse"
    project.build("--precompiled", tmp_path / "share")
    assert re.findall(r"objects: (\d+) compiled", project.log()) == ["0", "0"]


def test_sets_with_the_same_answer_share_a_compile_until_the_answer_changes(tmp_path):
    project = asking(tmp_path, "told = os.environ['CUDA_COMPUTE_CAP']")
    sets = {"a": ["sm_75", "sm_90"], "b": ["sm_75", "sm_100"]}
    assert DIVIDED not in project.matrix({**TWO_SETS, "arch-sets": sets}).build().stderr
    assert told(project) == {"a": "75", "b": "75"}

    # The job has the same archs as before, and so the same key.
    project.matrix({**TWO_SETS, "arch-sets": {**sets, "c": ["sm_100"]}}).build()
    assert told(project) == {"a": "75", "b": "75", "c": "100"}


def test_a_command_for_the_gpu_that_was_shown_gets_all_archs_of_the_set(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=["-arch=sm_ASKED"])
    script = (project.folder / "setup.py").read_text()
    asked = "' + subprocess.getoutput('$CUDA_HOME/bin/__nvcc_device_query') + '"
    project.write({"setup.py": script.replace("ASKED", asked)})
    project.matrix({"cuda": "12.8", "archs": ["sm_75", "sm_90"]}).build()
    assert any("was told sm_75" in note for note in project.manifest["wheels"][0]["notes"])
    assert vendor_archs(project.wheels[0]) == {"sm_75", "sm_90"}


@pytest.mark.slow
def test_torch_answers_the_project_and_its_own_questions_cost_no_compile(tmp_path):
    project = asking(tmp_path, "import torch\ntold = torch.cuda.is_available()", TORCH_FILES)
    assert DIVIDED not in project.matrix(TORCH_SETS).build().stderr
    assert told(project) == {"old": True, "new": True}

    code = """
import torch
torch.manual_seed(0)
properties = torch.cuda.get_device_properties(torch.device("cuda", torch.cuda.current_device()))
told = [torch.cuda.get_device_capability(), properties.major, torch.cuda.get_device_name("cuda:0")]
told += [torch.cuda.device_count(), torch.cuda.is_bf16_supported() if properties.major > 7 else None]
del os.environ["TORCH_CUDA_ARCH_LIST"]
"""
    project = asking(tmp_path / "arch", code, TORCH_FILES)
    project.matrix(TORCH_SETS).build()
    assert told(project) == {
        "old": [[7, 5], 7, "Tesla T4", 1, None],
        "new": [[9, 0], 9, "NVIDIA H100", 1, True],
    }


def test_a_cpu_job_does_not_see_the_machines_gpu(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    (programs / "nvidia-smi").write_text("#!/bin/sh\necho 8.6\n")
    (programs / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    project = asking(tmp_path, f"told = subprocess.getstatusoutput('{COMPUTE_CAP}')", {"a.cpp": HOST})
    project.matrix(CPU).build()
    assert told(project) == {"cpu": [6, "No devices were found"]}


@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_hooks_are_answered_and_the_projects_tests_are_not(tmp_path, engine):
    project = Project(
        tmp_path, {"k.cu": KERNEL, "torch/__init__.py": "", "torch/cuda.py": "is_available = bool"}
    )
    command = (
        'test -z "$CUDA_VISIBLE_DEVICES$CUDA_COMPUTE_CAP" && ! command -v nvidia-smi | grep wheelmatrix/'
    )
    project.write({"pyproject.toml": f"{PYPROJECT}[tool.cibuildwheel]\ntest-command = '{command}'\n"})
    hooks = ["nvidia-smi -L", "python -c 'import torch.cuda; assert torch.cuda.is_available()'"]
    project.matrix(TWO_SETS, before_build=hooks, engine=engine if engine == "local" else need_engine(engine))
    assert DIVIDED in project.build().stderr


def test_amds_tools_list_the_archs_of_each_set(tmp_path):
    tools = ["rocm_agent_enumerator", "$ROCM_PATH/llvm/bin/amdgpu-arch", "rocminfo | grep -o 'gfx.*' | uniq"]
    project = asking(tmp_path, f"told = [subprocess.getoutput(tool).split() for tool in {tools}]")
    sets = {"instinct": ["gfx90a", "gfx942"], "radeon": ["gfx1100"]}
    project.matrix({"rocm": "6.4", "arch-sets": sets}, toolchain="conda").build()
    assert told(project) == {name: [archs] * len(tools) for name, archs in sets.items()}


def test_a_crate_that_reads_the_compute_cap_has_asked(tmp_path):
    need("cargo")
    crate = tmp_path / "outside"
    (crate / "src").mkdir(parents=True)
    (crate / "Cargo.toml").write_text('[package]\nname = "k"\nversion = "0.1.0"\n')
    (crate / "src/lib.rs").write_text("")
    main = 'fn main() { println!("cargo:warning=cap={}", std::env::var("CUDA_COMPUTE_CAP").unwrap()); }'
    (crate / "build.rs").write_text(main)
    cargo = f"cargo build --offline --target-dir target --manifest-path {crate}/Cargo.toml"
    code = f"told = subprocess.getoutput('rm -rf target; {cargo}').partition('cap=')[2][:2]"
    project = asking(tmp_path, code)
    project.matrix(TWO_SETS).build()
    assert told(project) == {"old": "75", "new": "90"}


@pytest.mark.parametrize("platform", ["x86_64", pytest.param("aarch64", marks=pytest.mark.slow)])
def test_cmakes_native_archs_are_the_jobs(tmp_path, platform):
    need("qemu-aarch64")
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        set(CMAKE_CUDA_ARCHITECTURES native)
        project(tiny LANGUAGES C CXX CUDA)
        message("native is ${CMAKE_CUDA_ARCHITECTURES_NATIVE}.")
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        Python_add_library(tiny MODULE WITH_SOABI module.c k.cu)
        install(TARGETS tiny DESTINATION .)
    """
    pyproject = PYPROJECT.replace("setuptools.build_meta", "scikit_build_core.build")
    pyproject = pyproject.replace("setuptools", "scikit-build-core")
    project = Project(tmp_path, {"k.cu": KERNEL, "CMakeLists.txt": cmake, "pyproject.toml": pyproject})
    project.matrix({"cuda": "13.0", "archs": ["sm_80", "sm_90"], "platform": platform}).build()
    assert "native is 80-real;90-real." in project.log()
    assert vendor_archs(project.wheels[0]) == {"sm_80", "sm_90"}
