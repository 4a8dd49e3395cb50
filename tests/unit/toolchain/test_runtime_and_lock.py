from fnmatch import fnmatch

import pytest
from support.cells import cu128_spec

from wheelmatrix.builder.workspace.programs import run_auditwheel
from wheelmatrix.config.settings import Repair, Settings
from wheelmatrix.planning import planner
from wheelmatrix.toolchain import indexes, lockfile, runtime
from wheelmatrix.toolchain.pin import Pin
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors.cuda import nvidia_wheel
from wheelmatrix.vendors.toolkit import Toolkit

# The first released format. Every later release must open it.
LOCK_1 = """{
  "conda": {"x86_64: make": [{"file": "linux-64/make-4.4.1-hb9d3cd8_2.conda", "sha256": "ab"}]},
  "images": {"mine:1": "sha256:cd"},
  "requirements": {"cp312-x86_64: six": ["six==1.16.0 --hash=sha256:ef"]},
  "schema": 1,
  "sdists": {"a==1": "a-1.tar.gz#01"}
}"""


@pytest.mark.parametrize(
    ("soname", "cuda", "requirement", "folder"),
    [
        ("libcudart.so.12", (12, 8), "nvidia-cuda-runtime-cu12>=12.8,<13", "nvidia/cuda_runtime/lib"),
        ("libcudart.so.11.0", (11, 8), "nvidia-cuda-runtime-cu11>=11.8,<12", "nvidia/cuda_runtime/lib"),
        ("libcublasLt.so.13", (13, 0), "nvidia-cublas==13.*", "nvidia/cu13/lib"),
        ("libcufft.so.11", (12, 8), "nvidia-cufft-cu12>=11.3,<12", "nvidia/cufft/lib"),
        ("libcudnn.so.9", (13, 0), "nvidia-cudnn-cu13==9.*", "nvidia/cudnn/lib"),
    ],
)
def test_nvidia_wheels(soname, cuda, requirement, folder):
    assert nvidia_wheel(soname, Toolkit("cuda", *cuda), ["libcufft.so.11.3.3.83"]) == (
        requirement,
        folder,
    )


@pytest.mark.parametrize(
    "soname", ["libcuda.so.1", "libm.so.6", "libcudart-1a2b3c4d.so.12.8.90", "libnvjpeg2k.so.0"]
)
def test_other_libraries_need_no_wheel(soname):
    assert nvidia_wheel(soname, Toolkit("cuda", 12, 8), []) is None


@pytest.mark.parametrize(
    ("build", "left", "vendored"),
    [
        ("rocm: 6.4, archs: gfx90a", "amdhip64 rocblas hipblaslt drm_amdgpu", "rocksdb roca hippo hsail shm"),
        ("cuda: 12.8, archs: 90", "cuda nvidia-ml cublasLt nppial nvfatbin", "nvjpeg2k cublasmp cudarto"),
        ("cuda: 12.8, archs: 90, torch: 2.8", "torch_cuda c10 shm", "torch_tensorrt torchaudio"),
        ("cuda: 12.8, archs: 90, runtime: bundle", "cuda", "cudart cublas"),
    ],
)
def test_only_the_vendors_libraries_are_left_out_of_a_wheel(tmp_path, build, left, vendored):
    (tmp_path / "matrix.yaml").write_text(f"python: 3.12\nbuilds: [{{{build}}}]")
    patterns = runtime.never_vendored(planner.plan(tmp_path).cells[0])
    names = f"{left} {vendored}".split()
    assert [name for name in names if any(fnmatch(f"lib{name}.so.1", p) for p in patterns)] == left.split()


@pytest.mark.parametrize(
    ("member", "way"), [("a.so", ""), ("p/q/a.so", "../../"), ("p-1.data/platlib/p/a.so", "../")]
)
def test_relative_rpath(member, way):
    assert runtime.relative_rpath(member, "nvidia/cu13/lib") == f"$ORIGIN/{way}nvidia/cu13/lib"


@pytest.mark.parametrize(
    ("member", "rpaths", "holders", "added"),
    [
        ("a.so", [], ["p/lib"], ["$ORIGIN/p/lib"]),
        ("p/lib/a.so", ["/build/lib"], ["lib", "p/lib"], ["$ORIGIN"]),
        ("p/a.so", ["${ORIGIN}/../p/lib"], ["p/lib"], []),
        ("p/a.so", [], ["p/cu12", "p/cu13"], []),
        ("p/a.so", [], [], []),
    ],
)
def test_a_library_gets_the_way_to_its_sibling(member, rpaths, holders, added):
    names = [f"{folder}/libb.so" for folder in holders]
    assert run_auditwheel.missing_rpaths(member, ["libc.so.6", "libb.so"], rpaths, names) == added


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_lock_format_opens(tmp_path, encoding):
    (path := tmp_path / "matrix.lock").write_text(LOCK_1, encoding, newline="\r\n")
    pins = lockfile.Pins(lockfile.read(path), strict=True)
    assert str(pins.conda(["make"], "x86_64")[0]) == "make=4.4.1=hb9d3cd8_2#ab"
    assert pins.image("mine:1", pytest.fail) == "sha256:cd"
    assert pins.sdist("a==1", pytest.fail) == "a-1.tar.gz#01"
    assert pins.requirements("cp312-x86_64: six", pytest.fail) == (Pin.parse("six==1.16.0 --hash=sha256:ef"),)


@pytest.mark.parametrize(
    ("content", "words"), [('{"schema": 2}', "newer"), ("<<<<<<< HEAD", "damaged"), ("[]", "damaged")]
)
def test_a_bad_lock_is_explained(tmp_path, content, words):
    (path := tmp_path / "matrix.lock").write_text(content)
    with pytest.raises(InputError, match=words):
        lockfile.read(path)


def test_pips_settings_reach_uv_and_containers(tmp_path, monkeypatch):
    (bundle := tmp_path / "ca.pem").touch()
    (config := tmp_path / "pip.conf").write_text(
        "[global]\nindex_url = https://me:pw@mirror.example/simple\n"
    )
    for name in ("UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    env = indexes.environment()
    assert env["UV_INDEX_URL"] == env["PIP_INDEX_URL"] == "https://me:pw@mirror.example/simple"
    assert env["PIP_CERT"] == str(bundle)
    assert bundle in indexes.local_paths()
    assert indexes.with_login("https://mirror.example/a.tar.gz") == "https://me:pw@mirror.example/a.tar.gz"
    assert indexes.with_login("https://other.example/a.tar.gz") == "https://other.example/a.tar.gz"


@pytest.mark.parametrize(
    ("content", "is_named"),
    [
        (b"\0libcurand.so.10\0", True),
        (b"\0lib%s.so\0curand\0", True),
        (b"\0curandCreateGenerator\0", True),
        (b"load_library('curand')", True),
        (b"/rustc/0123/library/core cudacurandcublas", True),
        (b"\0_Z6kernelP17curandStateXORWOW\0", False),
        (b"# It uses curand on the device.", False),
    ],
)
def test_a_library_is_opened_only_by_a_file_that_names_it(content, is_named):
    assert run_auditwheel.names_library(content, "curand") == is_named


@pytest.mark.parametrize(
    ("settings", "provided"),
    [
        ({"runtime": "pip"}, {"cufft", "cufftw", "cufftMp", "cutensor", "cutensorMg", "cutensornet"}),
        ({"runtime": "system"}, {"cufftMp", "cutensor", "cutensorMg", "cutensornet"}),
        ({"repair": Repair(exclude=("libcutensor*", "libcufftw.so.11"))}, {"cufft", "cufftMp"}),
    ],
)
def test_which_opened_libraries_a_wheel_gets(settings, provided):
    cell = cu128_spec(Settings(libraries=("cuFFT", "cutensor", "hipblas"), **settings))
    assert set(runtime.provided_if_opened(cell)) == provided


def test_a_script_finds_site_packages_from_bin():
    rpaths = runtime.rpaths_to("demo-1.0.data/scripts/demo", "nvidia/cu13/lib", "3.14t")
    assert rpaths[0] == "$ORIGIN/../lib/python3.14t/site-packages/nvidia/cu13/lib"
    assert "$ORIGIN/../lib/python3.11/site-packages/nvidia/cu13/lib" in rpaths
