"""Licences, debug information and warnings, with real compilers, packages and gdb."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.metadata import Metadata
from support import servers
from support.compilers import conda_prefix
from support.projects import CPU, CUDA, HOST, KERNEL, MODULE, PYPROJECT, Project, extension, unpacked
from support.tools import need, wheelmatrix, wheelmatrix_json

from wheelmatrix.binary import debug_info

LINKING = """
from setuptools import Extension, setup
extension = Extension("tiny", ["module.c", "a.cpp"], extra_compile_args=["-fopenmp"], extra_link_args={flags})
setup(ext_modules=[extension], py_modules=[])
"""
WITH_LIBRARIES = """
#include <omp.h>
extern "C" { void *fftw_malloc(unsigned long); const char *zlibVersion(); }
extern "C" int answer() { return omp_get_max_threads() + !fftw_malloc(1) + !zlibVersion(); }
"""
TEMPLATE = """
template <class T> __global__ void fill(T *out) { *out = 2; }
extern "C" void launch(int *out) { fill<<<1, 1>>>(out); }
"""
AT_IMPORT = "static int count, status = cudaGetDeviceCount(&count);\n"


def warnings(project):
    (record,) = project.manifest["wheels"]
    return {warning["name"]: warning["message"] for warning in record["warnings"]}


def bundled(project):
    """Each library's package, by the library's name without its version. Its texts must be in the wheel."""
    (record,), (wheel,) = project.manifest["wheels"], project.wheels
    (info,) = unpacked(wheel).glob("*.dist-info")
    declared = Metadata.from_email((info / "METADATA").read_bytes()).license_files or []
    found = {}
    for component in record["bundled"]:
        assert set(component["licence_files"]) <= set(declared)
        texts = [(info / "licenses" / name).read_text("latin-1") for name in component["licence_files"]]
        for library in component["libraries"]:
            found[library.partition(".so")[0]] = component | {"text": "".join(texts)}
    return found


def gdb(*commands, target, url="", cache=""):
    argv = [need("gdb"), "-nx", "-batch", "-iex", "set debuginfod enabled on"]
    argv += [word for command in commands for word in ("-ex", command)]
    env = {**os.environ, "DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": str(cache), "no_proxy": "*"}
    done = subprocess.run([*argv, "--args", *target], env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_libraries_from_the_toolchain_bring_their_licences(tmp_path):
    flags = ["-fopenmp", "-lquadmath", "-lfftw3", "-l:libz.a", "-l:libcudart_static.a"]
    files = {"setup.py": LINKING.format(flags=flags), "a.cpp": WITH_LIBRARIES, "k.cu": ""}
    project = Project(tmp_path, files | {"pyproject.toml": PYPROJECT + 'license = "MIT"\n'})
    summary = tmp_path / "summary.md"
    project.matrix(CUDA, conda=["fftw", "zlib"], kernels="runtime")
    done = project.build(env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)})

    found = bundled(project)
    # The CUDA runtime is on the command line, and the link takes nothing from it.
    assert sorted(found) == ["libfftw3", "libgomp", "libquadmath", "libz.a"]
    assert (found["libfftw3"]["licence"], found["libz.a"]["licence"]) == ("GPL-2.0-or-later", "Zlib")
    assert "GNU GENERAL PUBLIC LICENSE" in found["libgomp"]["text"]
    assert found["libquadmath"]["licence"] == "LGPL-2.1-or-later"
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in found["libquadmath"]["text"]
    assert "GCC RUNTIME LIBRARY EXCEPTION" in found["libgomp"]["text"]
    (info,) = unpacked(project.wheels[0]).glob("*.dist-info")
    expression = Metadata.from_email((info / "METADATA").read_bytes()).license_expression
    assert expression.startswith("MIT AND GPL-2.0-or-later AND ")
    assert [path.name for path in info.glob("sboms/*")] == ["wheelmatrix.cdx.json"]

    assert list(warnings(project)) == ["copyleft-licence"]
    assert "bundles libz.a (zlib " in done.stderr
    assert "::warning title=copyleft-licence" in done.stderr
    assert "**copyleft-licence** `it bundles libfftw3.so" in summary.read_text()
    assert (
        wheelmatrix_json("inspect", project.wheels[0])["warnings"]
        == project.manifest["wheels"][0]["warnings"]
    )


def test_libraries_from_the_machine_and_from_nowhere(tmp_path):
    sdk = tmp_path / "a/b/c/lib"
    sdk.mkdir(parents=True)
    source = "void *fftw_malloc(unsigned long n) { return 0; } const char *zlibVersion() { return 0; }"
    argv = [
        need("gcc"),
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-Wl,-soname,libmystery.so",
        "-o",
        sdk / "libmystery.so",
    ]
    subprocess.run(argv, input=source, text=True, check=True)
    flags = ["-fopenmp", f"-L{sdk}", "-lmystery", "-static-libstdc++"]
    opens_another = "import ctypes, tiny\nctypes.CDLL('libgomp.so.1')\n"
    files = {
        "setup.py": LINKING.format(flags=flags).replace("py_modules=[]", "py_modules=['front']"),
        "a.cpp": WITH_LIBRARIES + "void fail() { throw 1; }\n",
        "front.py": opens_another,
    }
    project = Project(tmp_path, files).matrix(CPU, toolchain="system", repair={"library-path": [str(sdk)]})
    project.build()

    found = bundled(project)
    assert found["libgomp"]["purl"].startswith("pkg:deb/")
    assert "GNU GENERAL PUBLIC LICENSE" in found["libstdc++.a"]["text"]
    assert found["libmystery"]["licence"] == ""
    assert sorted(warnings(project)) == ["exported-runtime", "second-runtime", "unknown-licence"]
    assert warnings(project)["unknown-licence"].startswith("it bundles libmystery.so, whose")

    # Each fix that the report gives ends its warning.
    files["setup.py"] = files["setup.py"].replace("'-fopenmp',", "'-fopenmp', '-Wl,--exclude-libs,ALL',")
    project.write(files | {"LICENSE.third-party": "libmystery is in the public domain."})
    repair = {"library-path": [str(sdk)], "exclude": ["libgomp.so*"]}
    project.matrix(CPU, toolchain="system", repair=repair).build()
    assert warnings(project) == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("libkernels.so", ["exported-runtime"]), ("libcudart.so.13", []), ("libdyn_cudart.so", [])],
)
def test_only_a_runtime_or_its_stand_in_may_export_it(tmp_path, name, expected):
    source = "void __cudaRegisterFatBinary(void) {}"
    compile_it = [need("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
    subprocess.run(compile_it, input=source, text=True, check=True)
    found = wheelmatrix_json("inspect", tmp_path / name)["warnings"]
    assert [warning["name"] for warning in found] == expected


def test_accidents_in_cuda_code_and_their_fixes(tmp_path):
    project = Project(tmp_path, {"k.cu": KERNEL + TEMPLATE + AT_IMPORT}, flags=["-G"])
    project.matrix(CUDA).build()
    assert sorted(warnings(project)) == ["exported-kernels", "starts-cuda", "unoptimised-kernels"]
    assert "NVIDIA" in bundled(project)["libcudart_static.a"]["text"]
    of_bytes = wheelmatrix_json("inspect", extension(project.wheels[0]))["warnings"]
    assert [warning["name"] for warning in of_bytes] == ["unoptimised-kernels", "exported-kernels"]

    # Not every call starts the driver.
    asks_version = "static int version, status = cudaRuntimeGetVersion(&version);\n"
    flags = ["-lineinfo", "-static-global-template-stub=true"]
    Project(tmp_path, {"k.cu": KERNEL + TEMPLATE + asks_version}, flags=flags).build()
    assert warnings(project) == {}


@pytest.mark.parametrize(
    ("build", "flags"),
    [(CUDA, ["-Xptxas", "-O0"]), ({"rocm": "6.4", "archs": ["gfx90a"], "toolchain": "conda"}, ["-O0"])],
)
def test_unoptimised_kernels_that_only_the_command_shows(tmp_path, build, flags):
    project = Project(tmp_path, {"k.cu": KERNEL}, flags=flags)
    project.matrix(build).build()
    assert warnings(project) == {
        "unoptimised-kernels": "the kernels of k.cu are compiled without optimisation, as with -G or -O0"
    }


def test_a_module_that_turns_the_gil_back_on(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, python="3.14t")
    project.build()
    assert warnings(project)["enables-gil"].startswith("importing tiny turns")

    single_phase = MODULE.replace("PyModuleDef_Init", "PyModule_Create")
    project.write({"module.c": single_phase})
    project.build()
    assert [each["name"] for each in wheelmatrix_json("inspect", project.wheels[0])["warnings"]] == [
        "enables-gil"
    ]

    declaring = (
        "PyObject *m = PyModule_Create(&module); PyUnstable_Module_SetGIL(m, Py_MOD_GIL_NOT_USED); return m;"
    )
    project.write({"module.c": single_phase.replace("return PyModule_Create(&module);", declaring)})
    project.build()
    assert warnings(project) == {}


def test_gdb_finds_split_symbols_in_the_published_index(tmp_path):
    large = KERNEL.replace("__global__", "__device__ int table[1 << 16] = {1};\n__global__")
    project = Project(tmp_path, {"k.cu": large}, libraries=["cudart_static", "gomp"])
    build = {"cuda": "12.8", "arch-sets": ["a", "b"]}
    project.matrix(build, arch_sets={"a": "sm_80", "b": "sm_90"}, debug_info="split").build()
    wheelmatrix("publish", project.output, "--to", tmp_path / "site")

    with servers.file_server(tmp_path / "site") as server:
        for number, wheel in enumerate(project.wheels):
            assert {size["debug_info"] for size in wheelmatrix_json("inspect", wheel)["sizes"]} == {0}
            call = f"import sys; sys.path.insert(0, {str(unpacked(wheel))!r}); import tiny; tiny.answer()"
            commands = ("set breakpoint pending on", "break answer", "run", "backtrace 2")
            python = [sys.executable, "-c", call]
            said = gdb(*commands, target=python, url=server.url, cache=tmp_path / f"cache-{number}")
            assert "answer () at " in said
            assert "k.cu:7" in said
            assert "module.c:4" in said
        assert "k.cu:7" not in gdb(*commands, target=python)

    before = {path.name: path.read_bytes() for path in project.wheels}
    project.output = tmp_path / "again"
    project.matrix(build, arch_sets={"a": "sm_80", "b": "sm_90"}, debug_info="split", env={"X": "1"}).build()
    assert {name: (project.output / name).read_bytes() for name in before} == before


def test_a_split_library_is_the_same_whatever_folder_its_debug_information_names(tmp_path):
    patchelf = conda_prefix("patchelf>=0.19") / "bin/patchelf"
    (tmp_path / "a.c").write_text("int answer() { return 42; }")

    def split(folder, source):
        library = tmp_path / "liba.so"
        argv = [need("gcc"), "-g", "-shared", f"-fdebug-prefix-map={tmp_path}={folder}", "a.c", "-o", library]
        subprocess.run(argv, cwd=tmp_path, check=True)
        subprocess.run([patchelf, "--set-rpath", "/long" * 2000, library], check=True)
        with library.open("r+b") as stream, (tmp_path / "symbols").open("w+b") as target:
            debug_info.split(stream, target, source)
        return library.read_bytes()

    assert split("/a", "one") == split("/b" * 3000, "one") != split("/a", "two")


def test_a_library_that_the_job_links_is_its_own_whatever_its_name(tmp_path):
    link = (
        "cc -r -fPIC -xc - -l:libz.a -o part.o && cc -shared part.o -Wl,-Map -Wl,own.map -o lib/libatomic.so"
    )
    hook = f"echo 'char *zlibVersion(); char *f() {{{{ return zlibVersion(); }}}}' | {link}"
    setup = LINKING.format(flags=[]).replace("py_modules=[]", "packages=['lib'], package_data={'': ['*.so']}")
    files = {"setup.py": setup, "a.cpp": HOST, "lib/__init__.py": ""}
    project = Project(tmp_path, files).matrix(CPU, conda=["zlib"], before_build=hook)
    project.build()
    assert list(bundled(project)) == ["libz.a"]


def test_split_says_where_the_project_has_stripped(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, debug_info="split", env={"LDFLAGS": "-s"})
    project.build()
    assert list(warnings(project)) == ["no-debug-info"]


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize(
    "flags", [[], ["-no-pie"], ["-gz"], ["-Wl,--build-id=none"], ["-Wl,--build-id=md5"], ["-fuse-ld=gold"]]
)
def test_a_split_program_runs_and_binutils_reads_both_files(tmp_path, flags, is_patched):
    program, symbols = tmp_path / "program", tmp_path / "symbols"
    (tmp_path / "a.c").write_text("#include <stdlib.h>\nint main() {\n  return abs(42);\n}\n")
    subprocess.run([need("gcc"), "-g3", *flags, "a.c", "-o", program], cwd=tmp_path, check=True)
    if is_patched:
        patchelf = conda_prefix("patchelf>=0.19") / "bin/patchelf"
        subprocess.run([patchelf, "--set-rpath", "/long" * 2000, program], check=True)
    size = program.stat().st_size
    with program.open("r+b") as stream, symbols.open("w+b") as target:
        build_id = debug_info.split(stream, target, "source")

    assert subprocess.run([program]).returncode == 42
    assert program.stat().st_size < size - 4000
    read = subprocess.run([need("readelf"), "-aW", program], capture_output=True, text=True)
    assert (read.stderr, ".debug_" in read.stdout) == ("", False)
    assert f"Build ID: {build_id}" in read.stdout
    place = Path(tmp_path, ".build-id", build_id[:2], f"{build_id[2:]}.debug")
    place.parent.mkdir(parents=True)
    symbols.rename(place)
    commands = (f"set debug-file-directory {tmp_path}", f"file {program}", "info line main")
    assert 'Line 2 of "a.c"' in gdb(*commands, target=["/bin/true"])
