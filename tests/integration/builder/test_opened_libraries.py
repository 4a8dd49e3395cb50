"""Wheels that open NVRTC at run time, installed as a user would, and made to compile with it."""

import os
import subprocess
import sys
import zipfile

import pytest
from support.projects import CUDA, Project
from uv import find_uv_bin

from wheelmatrix.toolchain import indexes

KERNEL = "__global__ void kernel() {}\n"
COMPILES = """
#include <dlfcn.h>
using Create = int (*)(void **, const char *, const char *, int, void *, void *);
using Compile = int (*)(void *, int, void *);

extern "C" int answer() {
    void *library = dlopen(NAME, RTLD_NOW), *program;
    if (!library) return -1;
    Create(dlsym(library, "nvrtcCreateProgram"))(&program, "__global__ void k() {}", "k.cu", 0, 0, 0);
    return Compile(dlsym(library, "nvrtcCompileProgram"))(program, 0, 0);
}
"""
LINKS = """
extern "C" int nvrtcCreateProgram(void **, const char *, const char *, int, void *, void *);
extern "C" int nvrtcCompileProgram(void *, int, void *);

extern "C" int answer() {
    void *program;
    nvrtcCreateProgram(&program, "__global__ void k() {}", "k.cu", 0, 0, 0);
    return nvrtcCompileProgram(program, 0, 0);
}
"""
# The program also embeds its kernel as data, as one written in Rust would.
SETUP_OF_PROGRAM = """
import os
from setuptools import Distribution, setup

assert not os.system("nvcc -fatbin k.cu -o k.fatbin")
numbers = ", ".join(map(str, open("k.fatbin", "rb").read()))
open("kernel.cpp", "w").write("unsigned char kernel[] = {1, %s};" % numbers)
assert not os.system("c++ program.cpp kernel.cpp -ldl -o program")


class WithProgram(Distribution):
    def has_ext_modules(self):
        return True


class Copy(Distribution().get_command_class("build_scripts")):
    def run(self):
        self.mkpath(self.build_dir)
        self.copy_file("program", self.build_dir)


setup(py_modules=[], scripts=["program"], distclass=WithProgram, cmdclass={"build_scripts": Copy})
"""
REPORT = """
import sys, tiny
print(tiny.answer(), *{line.split()[-1] for line in open("/proc/self/maps") if "nvrtc" in line})
"""


def opening(name):
    return COMPILES.replace("NAME", f'"{name}"')


def installed(project, venv):
    """The Python of a new environment with the wheel and its requirements."""
    (wheel,) = project.wheels
    subprocess.run([find_uv_bin(), "venv", "--python", sys.executable, venv], check=True)
    argv = [find_uv_bin(), "pip", "install", "--python", venv / "bin/python", wheel]
    subprocess.run(argv, check=True, env={**os.environ, **indexes.environment()})
    return venv / "bin/python"


@pytest.mark.parametrize(
    ("runtime", "source", "linked"),
    [
        ("pip", opening("libnvrtc.so.12"), []),
        ("pip", opening("libnvrtc.so"), []),
        pytest.param("bundle", opening("libnvrtc.so"), [], marks=pytest.mark.slow),
        ("bundle", LINKS, ["nvrtc"]),
    ],
    ids=["pip", "pip-unversioned", "bundle-unversioned", "bundle-linked"],
)
def test_nvrtc_compiles_after_a_plain_install(tmp_path, runtime, source, linked):
    project = Project(tmp_path, {"k.cu": KERNEL, "a.cpp": source}, libraries=["cudart_static", *linked])
    project.matrix(CUDA, libraries=["nvrtc"], runtime=runtime).build()
    python = installed(project, tmp_path / "venv")
    result, *loaded = subprocess.check_output([python, "-c", REPORT], text=True, cwd=tmp_path).split()
    assert result == "0"
    assert loaded
    assert all(path.startswith(str(tmp_path / "venv")) for path in loaded)


def test_a_library_that_python_code_opens_is_loaded_with_the_package(tmp_path):
    wrapper = "import ctypes, tiny\nctypes.CDLL('libnvrtc.so.12')\n"
    project = Project(tmp_path, {"k.cu": KERNEL + 'extern "C" int answer() { return 0; }', "jit.py": wrapper})
    setup = project.folder / "setup.py"
    setup.write_text(setup.read_text().replace("py_modules=[]", "py_modules=['jit']"))
    project.matrix(CUDA, libraries=["nvrtc"]).build()
    subprocess.run([installed(project, tmp_path / "venv"), "-c", "import jit"], check=True, cwd=tmp_path)


@pytest.mark.parametrize("runtime", ["pip", "bundle"])
def test_a_program_finds_the_library_from_bin(tmp_path, runtime):
    files = {
        "setup.py": SETUP_OF_PROGRAM,
        "k.cu": KERNEL,
        "program.cpp": opening("libnvrtc.so") + "int main() { return answer(); }",
    }
    project = Project(tmp_path, files)
    project.matrix(CUDA, libraries=["nvrtc"], runtime=runtime).build()
    subprocess.run([installed(project, tmp_path / "venv").with_name("program")], check=True)
    with zipfile.ZipFile(project.wheels[0]) as wheel:
        copies = [member for member in wheel.infolist() if member.file_size > 50_000_000]
    assert len(copies) == (runtime == "bundle")
