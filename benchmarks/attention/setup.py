"""Compiles attention.cu once for each head size, on all cores, against the installed torch's headers."""

import importlib.util
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HEAD_SIZES = (96, 128)
CUDA_HOME = os.environ["CUDA_HOME"]
NVCC = os.environ.get("NVCC", f"{CUDA_HOME}/bin/nvcc").split()
ARCHS = [arch.replace(".", "") for arch in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]
TORCH = os.environ.get("TORCH_FOLDER") or Path(importlib.util.find_spec("torch").origin).parent


def compile_kernels(size):
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ARCHS]
    flags = ["-O3", "-std=c++20", "-Xcompiler", "-fPIC", f"-I{TORCH}/include", f"-DHEAD_SIZE={size}"]
    subprocess.check_call([*NVCC, *targets, *flags, "-c", "attention.cu", "-o", f"{size}.o"])
    return f"{size}.o"


class Build(build_ext):
    def build_extension(self, extension):
        with ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
            extension.extra_objects = list(pool.map(compile_kernels, HEAD_SIZES))
        super().build_extension(extension)


extension = Extension(
    "attention", ["module.c"], libraries=["cudart_static"], library_dirs=[f"{CUDA_HOME}/lib"], language="c++"
)
setup(ext_modules=[extension], py_modules=[], cmdclass={"build_ext": Build})
