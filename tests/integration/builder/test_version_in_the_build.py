"""A version that only the build backend knows reaches the build, so that ``__version__`` is the wheel's."""

import os
import runpy

from support.projects import CPU, HOST, Project, unpacked
from support.tools import wheelmatrix, wheelmatrix_json
from support.workflows import git

PYPROJECT = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
# As many torch extensions do it: the version is a variable's, or else comes from git.
VERSION = """
import os, subprocess
version = os.environ.get("BUILD_VERSION") or subprocess.check_output(["git", "describe", "--tags"], text=True)
open("tiny_version.py", "w").write(f"__version__ = {version.strip()!r}; built = {os.environ['BUILT']!r}")
"""


def test_a_version_from_git_reaches_the_build_and_names_the_release_to_complete(tmp_path):
    project = Project(tmp_path, {"answer.cpp": HOST, "pyproject.toml": PYPROJECT})
    script = project.folder / "setup.py"
    arguments = "name='tiny', version=version.strip(), py_modules=['tiny_version']"
    script.write_text(VERSION + script.read_text().replace("py_modules=[]", arguments))
    env = {"BUILD_VERSION": "{version}+{label}", "BUILT": "{date} {commit} {toolkit:label} {{label}}"}
    project.matrix(CPU, version="{version}.$NUMBER", env=env)
    for command in ("init", "add .", "commit --message Start", "tag 1.4"):
        git(project.folder, *command.split())
    variables = {"NUMBER": "7", "WHEELMATRIX_DATE": "20270102"}

    wheelmatrix("lock", cwd=project.folder)  # It needs no build number.
    project.build(env=variables)
    (wheel,) = project.wheels
    told = runpy.run_path(os.fspath(unpacked(wheel) / "tiny_version.py"))
    commit = git(project.folder, "rev-parse", "--short=7", "HEAD").strip()
    assert wheel.name.startswith("tiny-1.4.7+cpu-")
    assert (told["__version__"], told["built"]) == ("1.4.7+cpu", f"20270102 {commit} cpu {{label}}")

    wheelmatrix("publish", project.output, "--to", tmp_path / "site")
    plan = ("plan", "-f", project.folder, "--missing-from", tmp_path / "site")
    assert wheelmatrix_json(*plan, env=variables)["cells"] == []

    # No file changes, and the job itself never asks git.
    git(project.folder, "tag", "--delete", "1.4")
    git(project.folder, "tag", "1.5")
    project.build(env=variables)
    assert [wheel.name.split("-")[1] for wheel in project.wheels] == ["1.5.7+cpu"]
