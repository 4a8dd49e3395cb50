"""Compiles sort.cu once for each element type, on all cores."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

TYPES = ("int", "long", "float", "double")
CUDA_HOME = os.environ["CUDA_HOME"]
NVCC = os.environ.get("NVCC", f"{CUDA_HOME}/bin/nvcc").split()
ARCHS = [arch.replace(".", "") for arch in os.environ["TORCH_CUDA_ARCH_LIST"].split(";")]


def compile_kernels(kind):
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ARCHS]
    flags = ["-O3", "-Xcompiler", "-fPIC", f"-DELEMENT={kind}"]
    subprocess.check_call([*NVCC, *targets, *flags, "-c", "sort.cu", "-o", f"{kind}.o"])
    return f"{kind}.o"


class Build(build_ext):
    def build_extension(self, extension):
        with ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
            extension.extra_objects = list(pool.map(compile_kernels, TYPES))
        super().build_extension(extension)


extension = Extension(
    "sorter", ["module.c"], libraries=["cudart_static"], library_dirs=[f"{CUDA_HOME}/lib"], language="c++"
)
setup(ext_modules=[extension], py_modules=[], cmdclass={"build_ext": Build})
