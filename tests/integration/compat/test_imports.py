"""``check`` against an environment, held against what the real dynamic loader then does.

The libraries are miniatures with the names of torch's and CUDA's, since the real ones take gigabytes.
tests/slow/test_published_verdicts.py puts published extensions beside a real torch.
"""

import functools
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import wheels
from support.tools import need, wheelmatrix, wheelmatrix_json

from wheelmatrix.compat.check import check

STRING = "#include <string>\n"
CHECK_FAIL = STRING + "namespace c10 { void checkFail(const std::string &)"
OLD_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0"
TO_CUBLAS = "-Wl,-rpath,$ORIGIN/../nvidia/cublas/lib"
USES_TORCH = CHECK_FAIL + '; }\nvoid run() { c10::checkFail("x"); }'
USES_CUBLAS = 'extern "C" void cublasNewer();\nvoid run() { cublasNewer(); }'
# By name: the soname, the source, the library that it links, and further flags.
LIBRARIES = {
    "torch": ("libc10.so", CHECK_FAIL + " {} }", None),
    "torch with old ABI": ("libc10.so", CHECK_FAIL + " {} }", None, OLD_ABI),
    "later torch": (
        "libc10.so",
        STRING + "namespace c10 { void checkFail(const std::string &, int) {} }",
        None,
    ),
    "split torch": ("libtorch_cuda_cu.so", CHECK_FAIL + " {} }", None),
    "extension for split torch": ("_C.so", USES_TORCH, "split torch"),
    "extension": ("_C.so", USES_TORCH, "torch"),
    "extension with old ABI": ("_C.so", USES_TORCH, "torch with old ABI", OLD_ABI),
    "cublas": ("libcublas.so.99", 'extern "C" void cublasNewer() {}', None),
    "older cublas": ("libcublas.so.99", 'extern "C" void cublasOlder() {}', None),
    "without a path": ("_C.so", USES_CUBLAS, "cublas"),
    "with a RUNPATH": ("_C.so", USES_CUBLAS, "cublas", TO_CUBLAS, "-Wl,--enable-new-dtags"),
    "with an RPATH": ("_C.so", USES_CUBLAS, "cublas", TO_CUBLAS, "-Wl,--disable-new-dtags"),
    "executable stack": ("_C.so", "void run() {}", None, "-Wl,-z,execstack"),
}
INIT = "import pathlib\nLIBRARY = pathlib.Path(__file__).with_name('_C.so')\n"
IMPORT = "import ctypes, os, demo; ctypes.CDLL(demo.LIBRARY, os.RTLD_NOW)"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @functools.cache
    def compiled(name):
        soname, source, linked, *flags = LIBRARIES[name]
        path = tmp_path_factory.mktemp("library") / soname
        inputs = ["-xc++", "-", "-xnone", *([compiled(linked)] if linked else [])]
        argv = [need("g++"), "-shared", "-fPIC", f"-Wl,-soname,{soname}", *inputs, *flags, "-o", path]
        subprocess.run(argv, input=source, text=True, check=True, capture_output=True)
        return path

    return compiled


class Venv:
    def __init__(self, folder, compiled):
        self.folder = folder
        self.site = folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
        self.site.mkdir(parents=True)
        self.compiled = compiled

    def wheel(self, name, files, **options):
        return wheels.wheel(self.folder, files, name=name, tag="py3-none-any", **options)

    def install(self, name, files):
        with zipfile.ZipFile(self.wheel(name, files)) as archive:
            archive.extractall(self.site)

    def install_torch(self, which):
        init = "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libc10.so')\n"
        library = self.compiled(which).read_bytes()
        files = {"__init__.py": init, "version.py": "__version__ = '2.9.1'", "lib/libc10.so": library}
        self.install("torch", {f"torch/{name}": data for name, data in files.items()})

    def install_cublas(self, which="cublas"):
        self.install(
            "nvidia-cublas", {"nvidia/cublas/lib/libcublas.so.99": self.compiled(which).read_bytes()}
        )

    def demo(self, which, prelude=""):
        return {"demo/__init__.py": prelude + INIT, "demo/_C.so": self.compiled(which).read_bytes()}

    def verdict_on(self, which, prelude=""):
        """Install the extension, and see that check's answer is the loader's, for the wheel too."""
        files = self.demo(which, prelude)
        on_wheel = check(self.wheel("demo", files), gpu="T4", python=self.folder)
        self.install("demo", files)
        result = check("demo", gpu="T4", python=self.folder)
        environment = {**os.environ, "PYTHONPATH": str(self.site)}
        loaded = subprocess.run([sys.executable, "-S", "-c", IMPORT], env=environment, capture_output=True)
        assert (result.verdict == "no") == (loaded.returncode != 0), loaded.stderr
        assert (on_wheel.verdict, on_wheel.reason) == (result.verdict, result.reason)
        return result


@pytest.fixture
def venv(tmp_path, compiled, monkeypatch):
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return Venv(tmp_path, compiled)


@pytest.mark.parametrize(
    ("extension", "torch", "reason"),
    [
        ("extension", "torch", "holds no GPU code"),
        ("extension with old ABI", "torch with old ABI", "holds no GPU code"),
        ("extension", "later torch", "demo/_C.so needs the symbol c10::checkFail (_ZN3c109checkFailE"),
        ("extension for split torch", "torch", "needs libtorch_cuda_cu.so, which the installed torch lacks"),
        ("extension with old ABI", "torch", "wrong C++ ABI: it has _GLIBCXX_USE_CXX11_ABI=0"),
        ("extension", "torch with old ABI", "wrong C++ ABI: it has _GLIBCXX_USE_CXX11_ABI=1"),
    ],
)
def test_an_extension_beside_a_torch(venv, extension, torch, reason):
    venv.install_torch(torch)
    assert reason in venv.verdict_on(extension, "import torch\n").reason


def test_only_an_installed_extension_misses_its_torch(venv):
    files = venv.demo("extension")
    assert check(venv.wheel("demo", files), gpu="T4", python=venv.folder).verdict == "unknown"
    venv.install("demo", files)
    assert "needs torch, which is not installed" in check("demo", gpu="T4", python=venv.folder).reason


def test_a_missing_cuda_library(venv):
    result = venv.verdict_on("with a RUNPATH")
    assert result.reason == "demo/_C.so needs libcublas.so.99, which is not installed"
    assert result.fix.startswith("install 'nvidia-cublas==99.*'")


def test_a_wheel_may_bring_its_libraries_by_a_requirement(venv):
    wheel = venv.wheel("demo", venv.demo("with a RUNPATH"), requires=["nvidia-cublas"])
    result = check(wheel, gpu="T4", python=venv.folder)
    assert (result.verdict, result.notes) == (
        "unknown",
        ("demo/_C.so needs libcublas.so.99, which is not installed yet",),
    )


def test_a_library_that_is_installed_out_of_the_loaders_sight(venv):
    venv.install_cublas()
    assert "where the loader does not look" in venv.verdict_on("without a path").reason
    preload = "import ctypes\nctypes.CDLL(__path__[0] + '/../nvidia/cublas/lib/libcublas.so.99')\n"
    assert venv.verdict_on("without a path", preload).verdict == "unknown"


def test_a_cuda_library_that_is_too_old(venv):
    venv.install_cublas("older cublas")
    result = venv.verdict_on("with a RUNPATH")
    assert "needs the symbol cublasNewer" in result.reason
    assert result.fix == "install a newer libcublas.so.99"


def test_an_older_library_on_the_path_shadows_a_runpath_and_not_an_rpath(venv, compiled, monkeypatch):
    venv.install_cublas()
    folder = compiled("older cublas").parent
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    result = venv.verdict_on("with a RUNPATH")
    assert f"that file shadows {venv.site}/nvidia/cublas/lib/libcublas.so.99" in result.reason
    assert result.fix.startswith(f"take {folder} out of LD_LIBRARY_PATH")
    assert venv.verdict_on("with an RPATH").notes == ()


def test_a_shadow_that_has_every_symbol_is_only_noted(venv, compiled, monkeypatch):
    venv.install_cublas()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(compiled("cublas").parent))
    (note,) = venv.verdict_on("with a RUNPATH").notes
    assert "shadows the environment's" in note


def test_the_systems_copy_counts_only_where_the_package_does_not_load_its_own(venv, compiled):
    (venv.folder / "lib/libcublas.so.99").write_bytes(compiled("older cublas").read_bytes())
    venv.install_cublas()
    venv.install("demo", venv.demo("without a path"))
    assert "that file shadows" in check("demo", gpu="T4", python=venv.folder).reason
    venv.install("demo", venv.demo("without a path", "import torch\n"))
    result = check("demo", gpu="T4", python=venv.folder)
    assert (result.verdict, result.notes) == ("unknown", ())


def test_an_optional_binding_does_not_stop_the_package(venv, compiled):
    venv.install_torch("torch")
    venv.install("demo", venv.demo("extension") | {"demo/_blas.so": compiled("without a path").read_bytes()})
    result = check("demo", gpu="T4", python=venv.folder)
    assert result.verdict == "unknown"
    assert result.notes[0].startswith("an optional part will not load: demo/_blas.so needs libcublas.so.99")


def test_an_executable_stack_stops_the_import_from_glibc_2_41_on(venv):
    wheel = venv.wheel("demo", venv.demo("executable stack"))
    assert "asks for an executable stack" in check(wheel, gpu="T4", glibc="2.41").reason
    earlier = check(wheel, gpu="T4", glibc="2.40")
    assert earlier.verdict == "unknown"
    assert "will not load with glibc 2.41" in earlier.notes[0]


def test_with_no_argument_every_gpu_package_is_checked(venv):
    venv.install_torch("later torch")
    venv.install("demo", venv.demo("extension"))
    venv.install("kernels", {"kernels/k_sm75.cubin": wheels.cubin("sm_75"), "kernels/gone.so": "x"})
    (venv.site / "kernels/gone.so").unlink()
    venv.install("damaged", {"damaged/a.so": wheels.library(wheels.fatbin("sm_75"))[:300]})
    venv.install("plain", {"plain/_C.so": wheels.library()})
    venv.install("editable", {"editable-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}'})
    shutil.copytree(venv.site / "plain", venv.site / "leftover-1.0.dist-info")

    active = {"VIRTUAL_ENV": str(venv.folder)}
    report = wheelmatrix_json("check", "--gpu", "T4", env=active, code=1)
    verdicts = {package["target"]: package["verdict"] for package in report["packages"]}
    assert verdicts == {"damaged 1.0": "unknown", "demo 1.0": "no", "kernels 1.0": "native"}
    assert (report["verdict"], report["unchecked"]) == ("no", ["editable"])
    assert "\nno: demo 1.0: demo/_C.so needs the symbol" in wheelmatrix("check", env=active, code=1).stdout
