"""Installing the torch that was pinned, with the real uv."""

import hashlib
import sys
from pathlib import Path

from support.matrices import planned
from support.smoke import isolate, python_wheel

from wheelmatrix.toolchain import requirements
from wheelmatrix.toolchain.lockfile import Pins


def test_a_cpu_build_of_the_same_version_does_not_take_its_place(tmp_path, monkeypatch):
    index = isolate(tmp_path, monkeypatch)
    monkeypatch.setattr(requirements, "_own_python", lambda *_: Path(sys.executable))
    monkeypatch.setattr(requirements.torch, "index_of", lambda _: "")
    pinned = python_wheel(index, files={"torch/version.py": "cuda = '13.0'"}, name="torch", version="2.11.0")
    python_wheel(index, files={"torch/version.py": "cuda = None"}, name="torch", version="2.11.0+cpu")
    exact = [f"torch==2.11.0 --hash=sha256:{hashlib.sha256(pinned.read_bytes()).hexdigest()}"]
    (cell,) = planned(tmp_path, "python: 3.12\nbuilds: {cuda: 13.0, torch: 2.11, archs: 80}").cells

    site = requirements.install_torch(cell, exact, Pins())

    assert (site / "torch-2.11.0.dist-info").is_dir()
