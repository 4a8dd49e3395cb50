"""Which source a cell gets, and what each one is asked for."""

import os
import subprocess
import threading

import pytest
from support.tools import wheelmatrix, wheelmatrix_json

from wheelmatrix.planning import planner, toolchain_rules
from wheelmatrix.toolchain import debian, indexes, prefix, probe, rocm, runtime
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.toolchain.preinstalled import PreinstalledToolchain
from wheelmatrix.toolchain.protocol import Compilers
from wheelmatrix.toolchain.toolchains import Toolchains
from wheelmatrix.util import process
from wheelmatrix.util.errors import InputError, UnavailableError
from wheelmatrix.vendors import libraries, torch
from wheelmatrix.vendors.rocm import FROM_DEBIAN
from wheelmatrix.vendors.toolkit import Toolkit


def planned(folder, build):
    (folder / "matrix.yaml").write_text(f"builds: [{{{build}}}]")
    return planner.plan(folder)


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("build", "toolchain", "runtime_from"),
    [
        ("cuda: 13.2, archs: 90", "conda", "pip"),
        ("cuda: 13.3, archs: 90", "pip", "pip"),
        ("rocm: 5.7, archs: gfx90a", "auto", "system"),
        ("rocm: 7.14, archs: gfx90a", "auto", "system"),
        ("rocm: 6.4, archs: gfx90a, runtime: pip", "auto", "system"),
        ("rocm: 7.14, archs: gfx90a, toolchain: pip", "pip", "pip"),
        ("rocm: 7.14, archs: gfx90a, toolchain: pip, runtime: system", "pip", "system"),
        ("rocm: 10.0, archs: gfx90a, runtime: pip", "auto", "pip"),
        ("cpu: true, toolchain: pip", "pip", "system"),
    ],
)
def test_defaults(tmp_path, build, toolchain, runtime_from):
    (cell,) = planned(tmp_path, build).cells
    assert (cell.options.toolchain, cell.options.runtime) == (toolchain, runtime_from)


def test_the_versions_of_one_entry_may_have_different_sources(tmp_path):
    cells = planned(tmp_path, "cuda: [13.0, 13.5], archs: 90").cells
    assert [cell.options.toolchain for cell in cells] == ["conda", "pip"]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        ("cuda: 12.8, archs: 90, toolchain: pip", "from CUDA 13.0 on"),
        ("rocm: 6.4, archs: gfx90a, toolchain: pip", "from ROCm 7.9 on"),
        ("rocm: 7.12, archs: [gfx942, gfx1201], toolchain: pip, libraries: hipblas", "not of one family"),
        ("cuda: 13.5, archs: 90, libraries: cublass", "has no library cublass"),
        ("rocm: 6.4, archs: gfx90a, toolchain: conda, libraries: hipblaslt", "cannot have hipblaslt"),
        ("rocm: 7.10, archs: gfx942, toolchain: image", "no packages of ROCm 7.10"),
        ("rocm: 6.4, archs: gfx90a, toolchain: conda, runtime: bundle", "only stubs"),
    ],
)
def test_plan_refuses_what_no_machine_can_provide(tmp_path, build, words):
    with pytest.raises(InputError) as error:
        planned(tmp_path, build)
    assert words in error.value.sentence


@pytest.mark.parametrize(
    ("build", "words"),
    [
        ("rocm: 7.1, archs: gfx90a, engine: local", "only a machine that has ROCm 7.1"),
        ("rocm: 7.1, archs: gfx90a, toolchain: conda", "may have no hipcc"),
        ("rocm: 7.1, archs: gfx90a, toolchain: image, engine: local", "cannot run on `engine: local`"),
        ("rocm: 7.1, archs: gfx90a, torch: 2.10", "from https://download.pytorch.org/whl/rocm7.1 first"),
        ("rocm: 5.7, archs: gfx90a, toolchain: system, libraries: hipblas", "the machine must have"),
        ("cuda: 12.8, archs: 90, image: mine, libraries: nccl", "mine must have nccl"),
        ("cuda: 12.8, archs: 90, toolchain: image, libraries: novel", "cannot install novel"),
    ],
)
def test_plan_warns_of_what_depends_on_the_machine(tmp_path, build, words):
    (warning,) = planned(tmp_path, build).warnings
    assert words in warning


def test_a_torch_that_the_table_may_lack_is_a_warning(tmp_path):
    _from_pypi, unlisted = planned(tmp_path, "rocm: 7.14, archs: gfx942, torch: 2.16").warnings
    assert "do not list torch 2.16 for ROCm 7.14" in unlisted


@pytest.mark.parametrize(
    ("build", "toolchain"),
    [
        ("rocm: 6.3", "image"),
        ("rocm: 6.4, torch: 2.9, libraries: [hipfft, hiprand, hipsolver, hipsparse]", "conda"),
        ("rocm: 6.4, libraries: hipblaslt", "image"),
        ("rocm: 6.4, runtime: bundle", "image"),
        ("rocm: 7.2", "image"),
        ("rocm: 7.14", "pip"),
    ],
)
def test_plan_names_the_toolchain_of_a_machine_with_no_rocm(tmp_path, build, toolchain):
    planned(tmp_path, f"{build}, archs: gfx90a")
    (cell,) = wheelmatrix_json("plan", "-f", tmp_path)["cells"]
    assert (cell["toolchain"], cell["prefers_installed"]) == (toolchain, True)


def test_plan_knows_that_a_vendors_image_needs_a_newer_manylinux(tmp_path):
    old = "archs: gfx90a, manylinux: 2014"
    (warning,) = planned(tmp_path, f"rocm: 7.1, {old}").warnings
    assert "only a machine that has ROCm 7.1" in warning
    with pytest.raises(InputError, match="only for manylinux 2_28 or later"):
        planned(tmp_path, f"rocm: 7.1, toolchain: image, {old}")
    assert planned(tmp_path, f"rocm: 7.1, image: mine, {old}").warnings == ()


def test_plan_refuses_code_that_its_torchs_rocm_cannot_load(tmp_path):
    with pytest.raises(InputError, match=r"gfx11-generic needs ROCm 6\.4, and torch 2\.7 brings ROCm 6\.3"):
        planned(tmp_path, "rocm: 6.4, torch: 2.7, archs: gfx11-generic")
    for mended in ("torch: 2.8", "torch: 2.7+rocm6.4", "torch: 2.7, torch-index: /srv/amd"):
        assert planned(tmp_path, f"rocm: 6.4, {mended}, archs: gfx11-generic").cells


def test_every_rocm_of_torch_has_a_toolchain_on_a_plain_machine(tmp_path):
    toolkits = {kit for version in torch.releases() for kit in torch.toolkits(version, "x86_64")}
    versions = sorted(toolkit.version for toolkit in toolkits if toolkit.kind == "rocm")
    plan = planned(tmp_path, f"rocm: {versions}, archs: gfx90a")
    assert plan.warnings == ()
    assert {toolchain_rules.on_plain_machine(cell) for cell in plan.cells} == {"conda", "pip", "image"}
    assert "system, else image" in wheelmatrix("plan", "-f", tmp_path).stdout


@pytest.mark.parametrize(
    ("build", "arguments", "words"),
    [
        ("rocm: 7.1", "--format=github", ""),
        ("rocm: 7.1", "--format=gitlab", "can start none"),
        ("rocm: 7.1, toolchain: system", "--format=github", "a hosted runner has no ROCm 7.1"),
        ("rocm: 7.1, toolchain: system", "--format=github --runner=x86_64=mine", ""),
    ],
)
def test_a_pipeline_warns_of_what_a_hosted_runner_cannot_build(tmp_path, build, arguments, words):
    planned(tmp_path, f"{build}, archs: gfx90a")
    warnings = wheelmatrix("plan", "-f", tmp_path, *arguments.split()).stderr
    assert words in warnings if words else not warnings


@pytest.mark.parametrize("toolkit", ["cuda: 13.5, archs: 90", "rocm: 6.4, archs: gfx90a"])
def test_one_list_may_name_both_vendors_libraries(tmp_path, toolkit):
    assert planned(tmp_path, f"{toolkit}, libraries: [cuBLAS, hipBLAS]").warnings == ()


def test_the_tables_agree_on_what_debian_has():
    releases = debian.rocm_releases()
    assert [toolkit.version for toolkit in FROM_DEBIAN] == list(releases)
    named = {package for library in libraries.of("rocm").values() for package in library.debian.split()}
    for release in releases.values():
        assert named <= release.packages.keys()


@pytest.mark.parametrize(
    ("build", "installed", "options", "runs_in"),
    [
        ("rocm: 6.4", "6.4.1", {}, "machine"),
        ("rocm: 6.4", "6.3.0", {}, "anywhere"),
        ("rocm: 6.4", "6.4.1", {"engine": "docker"}, "anywhere"),
        ("rocm: 6.4", "6.4.1", {"use_machine": False}, "anywhere"),
        ("rocm: 6.4, torch: 2.9", "6.4.1", {}, "anywhere"),  # It lacks the headers that torch's include.
        ("rocm: 7.1", "7.1.0", {}, "machine"),
        ("rocm: 7.1", "6.4.1", {}, "image"),
        ("rocm: 7.1", "7.1.0", {"engine": "podman"}, "image"),
        ("rocm: 7.1", "6.4.1", {"engine": "local"}, "machine"),  # The build then says what the machine has.
    ],
)
def test_the_machines_own_rocm_comes_first(tmp_path, monkeypatch, build, installed, options, runs_in):
    compilers = Compilers(cc="cc", cxx="c++", gcc=12)

    def on_this_machine(toolkit):
        if not installed.startswith(toolkit.version):
            raise UnavailableError("another version")
        return compilers

    monkeypatch.setattr(probe, "on_this_machine", on_this_machine)
    (cell,) = planned(tmp_path, f"{build}, archs: gfx90a").cells
    assert Toolchains(Pins(), **options).runs_in(cell) == runs_in


def test_a_current_rocm_is_known_by_its_release_and_not_by_hips_version(tmp_path):
    write_program(tmp_path / "core/bin/hipcc", "echo HIP version: 7.15.0")
    write_program(
        tmp_path / "g++", "case $1 in -print*) echo /opt/rh/ts/usr/lib/gcc/x/14/libgcc.a;; *) echo 14;; esac"
    )
    (tmp_path / "gcc").symlink_to("g++")
    (tmp_path / "core/.info").mkdir()
    (tmp_path / "core/.info/version").write_text("10.0.0\n")
    (tmp_path / "core/lib/llvm/amdgcn").mkdir(parents=True)
    (tmp_path / "core/lib/libamdhip64.so").touch()

    def run(argv):
        env = {"ROCM_PATH": str(tmp_path / "core"), "PATH": f"{tmp_path}:{tmp_path}/core/bin:{os.defpath}"}
        return process.run(argv, env=env, split=True)

    with pytest.raises(UnavailableError, match=r"needs hipcc of ROCm 7\.15"):
        probe.in_image(run, Toolkit("rocm", 7, 15), "mine")
    compilers = probe.in_image(run, Toolkit("rocm", 10, 0), "mine")
    toolchain = PreinstalledToolchain(source="image", identity="", compilers=compilers, policy="")
    assert toolchain.flags("/home").hip == ("--gcc-toolchain=/opt/rh/ts/usr",)
    links = rocm.RocmKit().links(toolchain, "/home")
    assert links["rocm/lib/libamdhip64.so"] == f"{tmp_path}/core/lib/libamdhip64.so"
    assert links["rocm/lib/llvm"] == "../llvm"
    assert links["rocm/amdgcn"] == links["rocm/llvm/amdgcn"] == f"{tmp_path}/core/lib/llvm/amdgcn"


@pytest.mark.parametrize(
    ("arguments", "passed_on"),
    [
        ("-c a.cpp b.c -o a.cpp", "-O3 -c -x hip a.cpp -x none -x c b.c -x none -o a.cpp"),
        ("-O1 -x c++ -c a.cpp", "-O1 -x c++ -c a.cpp"),
        (
            "--amdgpu-target=gfx90a a.o",
            "--hip-link --rtlib=compiler-rt -unwindlib=libgcc --offload-arch=gfx90a a.o",
        ),
    ],
)
def test_our_hipcc_calls_clang_as_amds_does(tmp_path, arguments, passed_on):
    prefix.copy_script("hipcc.sh", tmp_path / "rocm/bin/hipcc")
    write_program(tmp_path / "bin/clang++", 'shift; echo "$*"')
    argv = [tmp_path / "rocm/bin/hipcc", *arguments.split()]
    assert subprocess.check_output(argv, text=True, env={"PATH": os.defpath}).strip() == passed_on


@pytest.mark.parametrize(
    ("build", "index", "libraries_wheel"),
    [
        ("rocm: 7.9, archs: gfx942", "repo.amd.com/rocm/whl/gfx94X-dcgpu/", "-gfx94X-dcgpu"),
        ("rocm: 7.13, archs: [gfx1200, gfx1201]", "repo.amd.com/rocm/whl/gfx120X-all/", "-gfx120X-all"),
        ("rocm: 7.14, archs: [gfx942, gfx1201]", "repo.amd.com/rocm/whl-multi-arch/", ""),
        ("rocm: 10.0, archs: gfx942", "stable.repo.amd.com/rocm/whl-next/", ""),
    ],
)
def test_amds_index_and_wheels_by_release(tmp_path, build, index, libraries_wheel):
    (cell,) = planned(tmp_path, f"{build}, toolchain: pip").cells
    version = cell.toolkit.version
    assert cell.vendor.runtime_index(cell.toolkit_use) == runtime.index_of(cell) == f"https://{index}"
    assert cell.vendor.runtime_wheel("libamdhip64.so.7", cell.toolkit_use, ()) == (
        f"rocm-sdk-core=={version}.*",
        "_rocm_sdk_core/lib",
    )
    assert cell.vendor.runtime_wheel("libhipblas.so.3", cell.toolkit_use, ()) == (
        f"rocm-sdk-libraries{libraries_wheel}=={version}.*",
        f"_rocm_sdk_libraries{libraries_wheel.replace('-', '_')}/lib",
    )
    assert cell.vendor.runtime_wheel("libm.so.6", cell.toolkit_use, ()) is None


@pytest.mark.parametrize(("cuda", "gcc"), [((10, 2), "8"), ((11, 3), "10"), ((12, 3), "12"), ((13, 5), "13")])
def test_an_image_gets_a_gcc_that_its_nvcc_takes(cuda, gcc):
    assert image_arguments(Toolkit("cuda", *cuda), ())["GCC"] == gcc


@pytest.mark.parametrize(
    ("toolkit", "name", "packages"),
    [
        (Toolkit("cuda", 12, 8), "cuDNN", {"libcudnn9-devel-cuda-12", "cuda-compiler-12-8"}),
        (Toolkit("rocm", 6, 4), "rccl", {"rccl-devel", "rocm-hip-runtime-devel"}),
        (Toolkit("rocm", 7, 12), "rccl", {"amdrocm-rccl-devel7.12-gfx94x", "amdrocm-llvm-devel7.12"}),
        (Toolkit("rocm", 7, 13), "rccl", {"amdrocm-rccl-devel7.13"}),
        (Toolkit("rocm", 7, 14), "hipblas", {"amdrocm-blas-devel7.14", "amdrocm-hipblas-common-devel7.14"}),
    ],
)
def test_an_image_gets_the_named_libraries(toolkit, name, packages):
    assert packages <= set(image_arguments(toolkit, [name])["PACKAGES"].split())


def test_cccl_is_left_to_the_runtimes_package_since_its_own_was_renamed():
    assert "cccl" not in image_arguments(Toolkit("cuda", 13, 3), ["cccl"])["PACKAGES"]


@pytest.mark.parametrize(
    ("build", "present", "absent"),
    [
        ("rocm: 7.1, torch: 2.10", {"rocthrust-devel", "hipblaslt-devel", "miopen-hip-devel"}, set()),
        ("rocm: 5.6, torch: 2.1, python: 3.11", {"hipsparse-devel"}, {"hipblaslt-devel"}),
        ("rocm: 7.1", {"rocm-hip-runtime-devel"}, {"hipblas-devel"}),
    ],
)
def test_an_image_gets_what_torch_needs_only_for_torch(tmp_path, build, present, absent):
    (cell,) = planned(tmp_path, f"{build}, archs: gfx90a").cells
    arguments = image_arguments(cell.toolkit, toolchain_rules.image_libraries(cell))
    assert set(arguments["PACKAGES"].split()) & (present | absent) == present


@pytest.mark.parametrize(
    ("rocm", "repository", "key"),
    [
        ((5, 2), "repo.radeon.com/rocm/centos8/5.2/main", "repo.radeon.com/rocm/rocm.gpg.key"),
        ((7, 2), "repo.radeon.com/rocm/@RHEL@/7.2/main", "repo.radeon.com/rocm/rocm.gpg.key"),
        ((7, 11), "repo.amd.com/rocm/packages/@RHEL@/x86_64", "repo.amd.com/rocm/packages/gpg/rocm.gpg"),
        (
            (10, 0),
            "stable.repo.amd.com/rocm/core/packages/@RHEL@/x86_64",
            "stable.repo.amd.com/rocm/gpg/packages.gpg",
        ),
    ],
)
def test_amds_repository_and_key_by_release(rocm, repository, key):
    arguments = image_arguments(Toolkit("rocm", *rocm), ())
    assert (arguments["REPOSITORY"], arguments["KEY"]) == (f"https://{repository}", f"https://{key}")


def test_an_offline_run_leaves_another_thread_online(monkeypatch):
    monkeypatch.delenv("UV_OFFLINE", raising=False)
    offline = Pins(offline=True)
    seen = []
    other = threading.Thread(target=lambda: seen.append(indexes.environment(offline=Pins().offline)))
    other.start()
    other.join()
    assert indexes.environment(offline=offline.offline)["UV_OFFLINE"] == "1"
    assert "UV_OFFLINE" not in seen[0]


def image_arguments(toolkit, names):
    return toolkit.vendor.image_arguments(toolkit, names)
