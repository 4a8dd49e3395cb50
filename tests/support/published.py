"""Published wheels, downloaded once into the cache, and what the vendors' tools find in them."""

import json
import subprocess
import sys
from pathlib import Path

from wheelmatrix.util import store

WHEELS = json.loads((Path(__file__).parents[1] / "data/published-wheels.json").read_text())


def download(requirement, platform):
    def fill(folder):
        options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--platform={platform}"]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", "-q", *options, "-d", folder, requirement], check=True
        )

    (path,) = store.cached_folder("test-wheels", requirement.replace("==", "-"), fill).glob("*.whl")
    return path


def published(prefix):
    """The listed wheel whose file name starts so."""
    (case,) = (case for case in WHEELS if case["file"].startswith(prefix))
    path = download(case["requirement"], case["platform"])
    assert store.file_digest(path) == case["sha256"]
    return path


def torch_environment(prefix):
    """Make this folder an environment that sees a cached torch 2.11, and return its own site folder."""

    def fill(folder):
        options = ["--only-binary=:all:", "--python-version=3.11", "--no-compile", f"--target={folder}"]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, "torch==2.11.0"], check=True)

    site = prefix / "lib/python3.11/site-packages"
    site.mkdir(parents=True)
    (site / "torch.pth").write_text(str(store.cached_folder("test-wheels", "installed-torch-2.11.0", fill)))
    return site
