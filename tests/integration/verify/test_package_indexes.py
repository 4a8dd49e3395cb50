"""Where a test's torch comes from, and where its other dependencies do. The indexes are on loopback."""

import pytest
from support import servers, wheels
from support.projects import KERNEL, PYPROJECT, ROCM, Project, statuses
from support.smoke import ANY, LINUX, expect
from support.tools import need

TORCHES = {"rocm": "hip = '6.4.1'", "cuda": "cuda = '12.8'"}


def package(folder, name, version, files=None):
    files = {f"{name}/__init__.py": f"version = {version!r}", **(files or {})}
    wheels.wheel(folder, files, name=name, version=version, tag=ANY)


def torch(folder, version, kind):
    package(folder, "torch", version, {"torch/version.py": f"__version__ = {version!r}\n{TORCHES[kind]}"})


def demo(folder, init, *requires, files=None):
    metadata = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
    metadata += "".join(f"Requires-Dist: {line}\n" for line in requires)
    return wheels.wheel(folder, {"demo/__init__.py": init, **(files or {})}, tag=LINUX, metadata=metadata)


@pytest.fixture
def indexes(tmp_path, index, monkeypatch):
    """Like PyPI and PyTorch's index, which has a torch for ROCm and an old copy of a common package."""
    root = tmp_path / "indexes"
    torch(root / "usual/torch", "2.9.1", "cuda")
    package(root / "usual/requests", "requests", "2.32")
    torch(root / "rocm/torch", "2.9.0+rocm6.4", "rocm")
    package(root / "rocm/requests", "requests", "2.28")
    with servers.file_server(root) as server:
        for name in ("UV_FIND_LINKS", "UV_DEFAULT_INDEX", "PIP_FIND_LINKS"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("UV_INDEX_URL", f"{server.url}/usual/")
        yield server


@pytest.mark.parametrize("requirement", ["requests>=2.30", "requests"])
def test_only_torch_comes_from_torchs_index(tmp_path, indexes, requirement):
    init = "import requests, torch; assert (requests.version, torch.version) == ('2.32', '2.9.0+rocm6.4')"
    path = demo(tmp_path, init, "torch==2.9.*", requirement)
    expect(path, "import", "passed", torch_index=f"{indexes.url}/rocm/")


def test_a_rocm_wheel_is_not_tested_with_cudas_torch(tmp_path, indexes, monkeypatch):
    extension = wheels.library(wheels.bundle("gfx90a"), needed=("libc10.so", "libamdhip64.so.6"))
    path = demo(tmp_path, "", "torch==2.9.*", files={"demo/_C.so": extension})
    expect(path, "import", "not-run", "needs a torch for ROCm, which PyPI lacks")
    assert not indexes.requests
    monkeypatch.setenv("UV_INDEX", f"{indexes.url}/usual/")
    expect(path, "import", "not-run", "this is for cuda-12.8")


def test_a_build_tests_with_rocms_torch_also_where_it_compiled_without_one(tmp_path):
    need("hipcc")
    torch(tmp_path / "rocm/torch", "2.0.1+rocm5.4", "rocm")
    project = Project(tmp_path, {"k.cu": KERNEL, "pyproject.toml": f'{PYPROJECT}dependencies = ["torch"]\n'})
    is_for_rocm = "python -c 'import torch.version as torch; assert torch.hip'"
    with servers.file_server(tmp_path / "rocm") as index:
        project.matrix(ROCM, torch_index=index.url, smoke={"run": is_for_rocm})
        project.build(env={"UV_FIND_LINKS": str(tmp_path)})  # The machine's own folder may hold a torch.
    (record,) = project.manifest["wheels"]
    assert (statuses(record)["run"], record["torch_index"]) == ("passed", index.url)
