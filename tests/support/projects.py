"""Tiny projects to build with real compilers, and ways to look at what came out."""

import io
import json
import os
import re
import subprocess
import sys
import textwrap
import uuid
import zipfile
from pathlib import Path

import yaml
from elftools.elf.elffile import ELFFile

from support.compilers import cuobjdump, new_bundler
from support.tools import wheelmatrix
from wheelmatrix.util import store

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "tiny"
version = "1.0"
"""

# As most plain setuptools projects do it: the GPU compiler is called by hand, with Python's headers.
SETUP = """
import os, subprocess, sysconfig
from glob import glob
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS, HOST_FLAGS, LIBRARIES, ABI3 = {flags!r}, {host_flags!r}, {libraries!r}, {abi3!r}


class Build(build_ext):
    def build_extension(self, extension):
        os.makedirs(self.build_temp, exist_ok=True)
        cuda, hip = os.environ.get("CUDA_HOME"), os.environ.get("HIP_PLATFORM")
        for source in sorted(glob("*.cu")):
            target = f"{{self.build_temp}}/{{source}}.o"
            compiler = ["hipcc", "-fPIC"] if hip else [f"{{cuda}}/bin/nvcc", "-Xcompiler", "-fPIC"]
            include = "-I" + sysconfig.get_path("include")
            subprocess.check_call([*compiler, include, "-Iinclude", *FLAGS, "-c", source, "-o", target])
            extension.extra_objects.append(target)
        if extension.extra_objects and hip:
            objects = self.compiler.compile(extension.sources, self.build_temp) + extension.extra_objects
            os.makedirs(self.build_lib, exist_ok=True)
            subprocess.check_call(["hipcc", "-shared", *FLAGS, *objects, "-o", self.get_ext_fullpath("tiny")])
            return
        if extension.extra_objects:
            extension.library_dirs.append(f"{{cuda}}/lib64")
            extension.libraries += LIBRARIES
        super().build_extension(extension)


sources = ["module.c", *sorted(glob("*.cpp"))]
extension = Extension("tiny", sources, extra_compile_args=HOST_FLAGS, language="c++", py_limited_api=ABI3)
options = {{"bdist_wheel": {{"py_limited_api": "cp311"}}}} if ABI3 else {{}}
setup(ext_modules=[extension], py_modules=[], cmdclass={{"build_ext": Build}}, options=options)
"""

MODULE = """
#include <Python.h>
int answer(void);
static PyObject *ask(PyObject *self, PyObject *none) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", ask, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, 0, methods};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModuleDef_Init(&module); }
"""
KERNEL = """
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
__global__ void kernel(int *out) { *out = 1; }
extern "C" int answer() { return 42; }
"""
HOST = 'extern "C" int answer() { return 42; }\n'
TORCH_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("tiny", ["module.cpp", "k.cu"])
setup(ext_modules=[extension], py_modules=[], cmdclass={"build_ext": BuildExtension})
"""
TORCH_KERNEL = """
#include <c10/cuda/CUDAStream.h>
__global__ void kernel() {}
extern "C" int answer() {
    kernel<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>();
    return 42;
}
"""
TORCH_FILES = {
    "setup.py": TORCH_SETUP,
    "k.cu": TORCH_KERNEL,
    "module.cpp": MODULE.replace("int answer(", 'extern "C" int answer('),
}
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
CUDA = {"cuda": "12.8", "archs": ["sm_80"]}
ROCM = {"rocm": "5.2", "archs": ["gfx906"], "toolchain": "system"}
CPU = {"cpu": True}


class Project:
    """A package with its matrix. Its sources are unique, so no earlier run's objects serve it."""

    def __init__(self, folder, files, *, flags=(), host_flags=(), libraries=("cudart_static",), abi3=False):
        self.folder = Path(folder, "tiny")
        self.output = Path(folder, "wheelhouse")
        self._nonce = f"// {uuid.uuid4()}\n"
        script = SETUP.format(flags=[*flags], host_flags=[*host_flags], libraries=[*libraries], abi3=abi3)
        self.write({"pyproject.toml": PYPROJECT, "setup.py": script, "module.c": MODULE, **files})

    def write(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(content) + self._nonce * name.endswith((".cu", ".cpp", ".c")))

    def matrix(self, *builds, **settings):
        settings = {key.replace("_", "-"): value for key, value in settings.items()}
        content = {"python": [PYTHON], "engine": "local", "builds": list(builds), **settings}
        (self.folder / "matrix.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return self

    def arguments(self, *args):
        return ["build", "-f", self.folder / "matrix.yaml", "-o", self.output, *args]

    def build(self, *args, **options):
        return wheelmatrix(*self.arguments(*args), **options)

    @property
    def manifest(self):
        return json.loads((self.output / "manifest.json").read_text())

    @property
    def wheels(self):
        return sorted(self.output.glob("*.whl"))

    def log(self, pattern="*"):
        return "".join(path.read_text() for path in sorted(self.output.glob(f"logs/{pattern}.log")))

    def answer(self):
        """What the wheel for this Python says."""
        (wheel,) = self.wheels
        folder = unpacked(wheel)
        argv = [sys.executable, "-c", "import tiny; print(tiny.answer())"]
        return int(subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=True).stdout)


def unpacked(wheel):
    folder = wheel.parent.parent / f"unpacked-{uuid.uuid4().hex}"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def extension(wheel):
    (library,) = unpacked(wheel).glob("**/*.so")
    return library


def vendor_archs(wheel):
    """The archs in a wheel, as cuobjdump or clang-offload-bundler sees them."""
    found = set()
    for library in unpacked(wheel).glob("**/*.so"):
        found |= set(re.findall(r"\.(sm_\w+)\.cubin", cuobjdump("--list-elf", library)))
        found |= {f"compute_{n}" for n in re.findall(r"\.sm_(\w+)\.ptx", cuobjdump("--list-ptx", library))}
        if section := ELFFile(io.BytesIO(library.read_bytes())).get_section_by_name(".hip_fatbin"):
            (bundle := library.with_suffix(".bundle")).write_bytes(section.data())
            argv = [new_bundler(), "--list", "--type=o", f"--input={bundle}"]
            found |= set(re.findall(r"gfx\w+", subprocess.check_output(argv, text=True)))
    return found


def statuses(record):
    return {item["level"]: item["status"] for item in record["evidence"]}


def import_evidence(record):
    (imported,) = [item for item in record["evidence"] if item["level"] == "import"]
    return imported


def empty_cache(folder):
    """The environment of a builder that has downloaded everything, and has built and installed nothing."""
    shared = store.cache_dir() / "downloads"
    shared.mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "downloads").symlink_to(shared)
    return {"WHEELMATRIX_CACHE_DIR": os.fspath(folder)}
