"""Values as people pin and paste them, several packages, and hooks that would change the machine."""

import json

import pytest
from support.checkouts import write
from support.matrices import faults, planned

from wheelmatrix.builder.dependencies import torch_warning
from wheelmatrix.vendors import torch

PYTORCH = "https://download.pytorch.org/whl/"


def only_cell(folder, **entry):
    (cell,) = planned(folder, json.dumps({"builds": [entry]})).cells
    return cell


@pytest.mark.parametrize(
    ("key", "pasted", "plain"),
    [
        ("archs", '-DCOMPUTE_CAPABILITY="80;90"', "80 90"),
        ("archs", "ARG MY_GPUS='8.0 9.0+PTX'", "8.0 9.0+PTX"),
        ("archs", 'ENV TORCH_CUDA_ARCH_LIST "8.0;9.0"', "80 90"),
        ("archs", 'ENV ANYTHING="8.0;9.0" \\', "80 90"),
        ("archs", "ARG CUDA_ARCH_PTX=8.0", "compute_80"),
        ("archs", "-D SMS:STRING=80,90", "80 90"),
        ("archs", "SMS ?= 80 90", "80 90"),
        ("archs", 'set(CMAKE_CUDA_ARCHITECTURES "80;90" CACHE STRING "")', "80 90"),
        ("archs", 'export ARCHS="${ARCHS:-8.0;9.0}"', "80 90"),
        ("archs", "--build-arg torch_cuda_arch_list='8.0 9.0'", "80 90"),
        ("cuda", "ARG CUDA_VERSION=12.6.3", "12.6"),
        ("cuda", "export CUDA_HOME=/usr/local/cuda-12.6", "12.6"),
        ("cuda", "ENV CU_VERSION cu126", "12.6"),
        ("cuda", "12.6.3-cudnn-devel-ubuntu22.04", "12.6"),
        ("cuda", "12.6.3-devel-rockylinux8", "12.6"),
        ("cuda", "2.7.1-cuda12.6-cudnn9-devel", "12.6"),
        ("cuda", "FROM nvidia/cuda:12.6.3-devel-ubi8 AS build", "12.6"),
        ("python", "cp310-cp310", "3.10"),
        ("python", "cp313-cp313t", "3.13t"),
        ("python", "/opt/python/cp311-cp311/bin/python", "3.11"),
        ("python", 'CIBW_BUILD="cp311-*"', "3.11"),
        ("python", "ARG PYTHON_VERSION=3.10", "3.10"),
        ("python", "python:3.11-slim-bookworm", "3.11"),
        ("torch", "ENV TORCH_VERSION=2.9.1", "2.9.1"),
        ("torch", 'TORCH="torch==2.9.1+cu128"', "2.9.1+cu128"),
        ("torch", "pytorch/pytorch:2.9.1-cuda12.8-cudnn9-devel", "2.9.1+cu128"),
    ],
)
def test_a_pasted_line_means_its_value(tmp_path, key, pasted, plain):
    entry = {"cuda": "12.8", "archs": "80"}
    assert only_cell(tmp_path, **entry | {key: pasted}) == only_cell(tmp_path, **entry | {key: plain})


@pytest.mark.parametrize("pasted", ["ARG ROCM_VERSION=6.4.1", "6.4-complete", "rocm6.4_ubuntu24.04_py3.12"])
def test_a_pasted_rocm(tmp_path, pasted):
    cell = only_cell(tmp_path, rocm=pasted, archs="ARG ROCM_DOCKER_ARCH='gfx90a;gfx942'")
    assert (cell.label, cell.archs) == ("rocm6.4", ("gfx90a", "gfx942"))


@pytest.mark.parametrize(
    ("toolkit", "pin", "index", "requirement", "dependency"),
    [
        ("13.0", "2.11.0+cu130", "", "===2.11.0", "==2.11.*"),
        ("12.9", "2.9.1+cu128", "", "===2.9.1", "==2.9.*"),
        ("12.9", "2.9+cu126", "cu126", "==2.9.1+cu126", "==2.9.*"),
        ("12.9", "2.7", "cu128", "==2.7.1", "==2.7.*"),
        ("12.1", "2.7", "", "===2.7.1", "==2.7.*"),
        ("13.1", "2.11", "", "===2.11.0", "==2.11.*"),
        ("12.8", "2.8.0.dev20250428", "nightly/cu128", "==2.8.0.dev20250428", "==2.8.0.dev20250428"),
        ("13.0", "2.10.0rc1+cu130", "test/cu130", "==2.10.0rc1+cu130", "==2.10.0rc1"),
    ],
)
def test_where_a_pinned_torch_comes_from(tmp_path, toolkit, pin, index, requirement, dependency):
    cell = only_cell(tmp_path, cuda=toolkit, archs="80", torch=pin)
    assert cell.label.startswith(f"cu{toolkit.replace('.', '')}.torch{torch.minor(pin.partition('+')[0])}")
    assert cell.torch_index == (index and PYTORCH + index)
    assert cell.torch_requirement == f"torch{requirement}"
    assert torch.dependency_on(cell.torch) == f"torch{dependency}"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("cuda: 12.9, torch: 2.7", "so its cu128 build is used; write 2.7+cu128"),
        ("cuda: 12.9, torch: 2.7+cu128", None),
        ("cuda: 12.8, torch: 2.11", f"built for CUDA 13.0; its users must install torch from {PYTORCH}cu128"),
        ("cuda: 13.3, torch: 2.13.0+cu133", "unless torch-index names another"),
    ],
)
def test_what_plan_says_of_a_torch(tmp_path, entry, words):
    warnings = planned(tmp_path, f"archs: 80\nbuilds: [{{{entry}}}]").warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_a_build_of_another_major_version_is_refused_until_it_is_excluded(tmp_path):
    text = "builds: [{cuda: [12.8, 13.0], torch: [2.11.0+cu130, 2.10], archs: 80}]\n"
    ((_, message),) = faults(tmp_path, text)
    assert "exclude {cuda: 12.8, torch: 2.11.0+cu130}" in message
    assert len(planned(tmp_path, text + "exclude: {cuda: 12.8, torch: 2.11.0+cu130}").cells) == 3


@pytest.mark.parametrize(
    ("requires", "brings"),
    [
        (["torch>=2,<2.12"], "torch 2.11.0"),
        (["numpy", "Torch"], f"torch {torch.releases()[-1]}"),
        (["torch<2.11"], None),
        (["torch", "torch<2.11"], None),
        (["torch; extra == 'train'", "torchvision"], None),
    ],
)
def test_a_dependency_that_would_bring_a_torch_of_another_cuda(tmp_path, requires, brings):
    warning = torch_warning(requires, only_cell(tmp_path, cuda="12.8", archs="80"))
    assert brings in warning if brings else not warning


def test_several_packages_may_share_their_labels(tmp_path):
    text = """
        package: [., ops/scatter, cuvec==6.0.1, "git+https://me:pw@example.org/rope.git@a/b", k-1.0.tar.gz]
        builds: [{cuda: 12.8, arch-sets: {a: 80, b: 90}, python: [3.11, 3.12]}]
        exclude: {package: ops/scatter, arch-set: b}
    """
    plan = planned(tmp_path, text)
    assert {cell.label for cell in plan.cells} == {"cu128.a", "cu128.b"}
    assert plan.cells[0].id == "cu128.a-root-cp311-x86_64"
    assert sorted({job.family for job in plan.jobs}) == [
        "cu128.a-scatter-x86_64",
        *(f"cu128.a_b-{name}-x86_64" for name in ("cuvec", "k", "root", "rope")),
    ]


def test_ids_name_a_package_only_where_they_must(tmp_path):
    def ids(builds):
        return [cell.id for cell in planned(tmp_path, f"builds: [{builds}]").cells]

    assert ids("{cpu: true, package: a}, {cuda: 12.8, archs: 80, package: b}")[0] == "cpu-cp312-x86_64"
    assert ids("{cpu: true, package: a/python}, {cpu: true, package: b/python}") == [
        "cpu-a_python-cp312-x86_64",
        "cpu-b_python-cp312-x86_64",
    ]


def test_each_package_with_gpu_code_must_keep_the_promise(tmp_path):
    text = """
        supports: A100
        builds: [{cuda: 12.8, archs: 80, package: a}, {cuda: 12.8, archs: 90, package: b}, {cpu: true}]
    """
    ((_, message),) = faults(tmp_path, text)
    assert "A100 (sm_80) for b with Python 3.12 on x86_64\n" in message


@pytest.mark.parametrize(
    ("hook", "named"),
    [
        ("dnf -y install foo-devel", "dnf -y install"),
        ("true && DEBIAN_FRONTEND=noninteractive apt-get install x", "apt-get install"),
        ("sudo true", "sudo"),
        ("cp libx.so /usr/local/lib/", "cp libx.so /usr/local/lib/"),
        ("echo x >> /etc/ld.so.conf", ">> /etc"),
        ("cmake -B b && make -C b -j2 install", "make -C b -j2 install"),
        ("bash {project}/tools/prepare.sh", "yum install"),
        ("cmake -B b -DCMAKE_INSTALL_PREFIX={prefix} && make -C b install", None),
        ("cp /usr/include/zlib.h . && pip install numpy  # not dnf install", None),
        ("echo use dnf install > /dev/null", None),
    ],
)
def test_a_hook_that_would_change_the_machine(tmp_path, hook, named):
    write(tmp_path, {"tools/prepare.sh": "#!/bin/sh\nyum install -y foo\n"})
    text = f"builds: [{{cpu: true}}]\nbefore-all: {json.dumps(hook)}\n"
    warnings = planned(tmp_path, text + "engine: local").warnings
    assert [f":2: before-all runs `{named}`" in warning for warning in warnings] == [True] * bool(named)
    assert planned(tmp_path, text + "engine: docker").warnings == ()


def test_the_projects_own_hooks_count_too(tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.cibuildwheel.linux]\nbefore-all = 'yum install -y foo'\n"})
    (warning,) = planned(tmp_path, "builds: [{cpu: true}]").warnings
    assert "for cibuildwheel runs `yum install`, which would change this machine if no container" in warning
    assert planned(tmp_path, "builds: [{cpu: true}]\nenv: {CIBW_BEFORE_ALL: ''}").warnings == ()
