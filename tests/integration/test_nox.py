"""The sessions that a user's noxfile gets, run by nox itself."""

import subprocess
import sys

import pytest
from support.projects import CPU, CUDA, HOST, Project
from support.tools import ROOT, wheelmatrix


def nox(folder, *args, code=0):
    done = subprocess.run([sys.executable, "-m", "nox", *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.end_to_end
def test_a_label_is_built_tested_and_published(tmp_path):
    project = Project(tmp_path, {"host.cpp": HOST}).matrix(CPU, CUDA)
    wheelmatrix("init", "--nox", cwd=project.folder)
    listed = nox(project.folder, "--list")
    for session in ("* build", "* smoke", "- publish", "- build-cpu", "- build-cu128"):
        assert f"\n{session} -> " in listed

    nox(project.folder, "-s", "build-cpu")
    (wheel,) = (project.folder / "wheelhouse").glob("*.whl")
    nox(project.folder, "-s", "smoke", "--", "--level", "static")
    nox(project.folder, "-s", "publish", "--", "--to", "site", "--allow-partial")
    assert wheel.name in (project.folder / "site/cpu/tiny/index.html").read_text()
    assert "up to date" in nox(project.folder, "-s", "build", "--", "--only", "cpu")

    (project.folder / "matrix.yaml").write_text("builds: [{cdua: 12.8}]")
    assert "did you mean cuda?" in nox(project.folder, "-s", "build", code=1)


def test_our_own_noxfile_needs_only_what_it_declares():
    """`scripts/nox` loads it in an environment that has none of our other dependencies."""
    code = (
        "import runpy, sys, nox; before = set(sys.modules); runpy.run_path('noxfile.py'); "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {name for name in done.stdout.split() if "cython" not in name}
    assert imported - {"nox", "packaging", "typing_extensions"} == {"wheelmatrix", "msgspec", "yaml"}
