"""Installing the very files that were pinned, with the real uv."""

import hashlib
import sys
from pathlib import Path

import pytest
from support.smoke import isolate, python_wheel

from wheelmatrix.toolchain import sites
from wheelmatrix.toolchain.pin import Pin


@pytest.mark.parametrize("name", ["torch", "torchvision"])
def test_a_local_build_of_the_same_version_does_not_take_its_place(tmp_path, monkeypatch, name):
    index = isolate(tmp_path, monkeypatch)
    pinned = python_wheel(index, name=name, version="2.11.0")
    python_wheel(index, name=name, version="2.11.0+cpu")
    exact = [Pin.parse(f"{name}==2.11.0 --hash=sha256:{hashlib.sha256(pinned.read_bytes()).hexdigest()}")]

    site = sites.install(name, exact, Path(sys.executable))

    assert (site / f"{name}-2.11.0.dist-info").is_dir()
