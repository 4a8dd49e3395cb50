"""What the tools and torch tell a build. No registry has a torch for ROCm, so a stand-in is patched here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from wheelmatrix.builder.workspace import gpu_queries
from wheelmatrix.builder.workspace.programs import answer_for_gpu
from wheelmatrix.planning import shown_gpus

TORCH = {
    "__init__.py": "from torch import cuda\ndef manual_seed(): return cuda.is_available()",
    "cuda/__init__.py": "def is_available(): return 'real'\n"
    "device_count = get_device_capability = get_device_properties = is_available",
}


def run(home, toolkit, archs, code, *arguments, **env):
    """Run Python code in a job's home. Returns how it ended, and the questions that it asked."""
    gpus = [gpu_queries._properties(gpu) for gpu in shown_gpus.for_archs(tuple(archs.split()))]
    description = {"toolkit": toolkit, "version": "12.8", "driver": "570.00", "gpus": gpus, "disputed": []}
    files = {answer_for_gpu.DESCRIPTION: json.dumps(description), "records/commands": ""}
    for name, content in (files | {f"torch/{name}": text for name, text in TORCH.items()}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    env = {"PYTHONPATH": os.fspath(Path(answer_for_gpu.__file__).parent), **env}
    argv = [sys.executable, "-c", f"from answer_for_gpu import *\n{code}", *arguments]
    done = subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True)
    return done, {path.name.removeprefix("asked-") for path in home.glob("records/asked-*")}


def nvidia_smi(home, line, **env):
    return run(home, "cuda", "sm_90a compute_75", "sys.exit(main('.', 'nvidia-smi'))", *line.split(), **env)


@pytest.mark.parametrize(
    ("line", "printed", "asked"),
    [
        ("--query-gpu=compute_cap --format=csv", "compute_cap\n7.5\n", {"first"}),
        ("-i 0 --query-gpu name,compute_cap --format=csv,noheader,nounits", "Tesla T4, 7.5\n", {"first"}),
        ("--query-gpu=driver_version --format=csv,noheader", "570.00\n", set()),
        ("-L", "GPU 0: Tesla T4 (UUID", {"first"}),
        ("", "CUDA Version: 12.8", {"first"}),
    ],
)
def test_nvidia_smi_shows_the_oldest_gpu(tmp_path, line, printed, asked):
    done, questions = nvidia_smi(tmp_path, line)
    assert printed in done.stdout
    assert questions == asked


@pytest.mark.parametrize("line", ["--query-gpu=memory.total --format=csv", "topo -m"])
def test_nvidia_smi_refuses_what_no_arch_tells(tmp_path, line):
    done, _ = nvidia_smi(tmp_path, line)
    assert (done.returncode, done.stdout) == (2, "")
    assert "CUDA_VISIBLE_DEVICES" in done.stderr
    assert nvidia_smi(tmp_path, line, CUDA_VISIBLE_DEVICES="")[0].stderr == "No devices were found\n"


@pytest.mark.parametrize(
    ("toolkit", "archs", "expression", "value", "asked"),
    [
        ("cpu", "", "cuda.is_available(), cuda.device_count()", "False 0", set()),
        ("cuda", "sm_80", "cuda.is_available(), torch.manual_seed()", "True real", set()),
        ("cuda", "sm_80 sm_90 compute_90", "cuda.device_count()", "2", {"count"}),
        ("cuda", "sm_80 sm_120f", "cuda.get_device_capability('cuda:1')", "(12, 0)", {"all"}),
        (
            "rocm",
            "gfx1100 gfx90a:xnack+",
            "cuda.get_device_properties(0).gcnArchName",
            "gfx90a:xnack+",
            {"first"},
        ),
        ("rocm", "gfx10-3-generic", "cuda.get_device_capability()", "(10, 3)", {"first"}),
    ],
)
def test_torch_has_a_gpu_for_each_arch(tmp_path, toolkit, archs, expression, value, asked):
    code = f"answer_for_torch('.')\nimport torch\nfrom torch import cuda\nprint({expression})"
    done, questions = run(tmp_path, toolkit, archs, code)
    assert (done.stdout.strip(), questions) == (value, asked), done.stderr
