"""A conda Python's bytecode is valid as installed, since a container cannot write it again."""

import subprocess

from wheelmatrix.toolchain import conda, tools


def test_no_module_of_the_standard_library_is_compiled_again(tmp_path):
    conda.install_at(tmp_path, conda.solve(tools.SPECS))
    argv = [tmp_path / "bin/python", "-IBv", "-c", "import hashlib, pickle, shutil, subprocess, typing"]
    printed = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert ".pyc matches" in printed
    assert "bytecode is stale" not in printed
