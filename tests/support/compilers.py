"""Real compilers and vendor tools from conda-forge, installed once into wheelmatrix's cache."""

import functools
import os
import subprocess

from wheelmatrix.toolchain import conda


@functools.cache
def conda_prefix(*specs):
    return conda.install("test-tools", conda.solve(specs))


def cuda_prefix(version):
    gcc = 12 if version in ("12.0", "12.1", "12.2", "12.3") else 13
    return conda_prefix(
        f"cuda-version={version}",
        "cuda-nvcc",
        "cuda-cudart-dev",
        f"gxx_linux-64={gcc}",
        "sysroot_linux-64=2.28",
    )


def nvcc(version, *args, check=True, **options):
    prefix = cuda_prefix(version)
    argv = [prefix / "bin/nvcc", "-ccbin", prefix / "bin/x86_64-conda-linux-gnu-g++", *args]
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def cuobjdump(*args):
    """Version 12.9, the one that reads every library from sm_35 on."""
    prefix = conda_prefix("cuda-version=12.9", "cuda-cuobjdump", "cuda-nvdisasm")
    env = {**os.environ, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    return subprocess.run(["cuobjdump", *args], capture_output=True, text=True, env=env).stdout


def new_bundler():
    """A clang-offload-bundler that knows compressed bundles, with the llvm-objcopy that it calls."""
    return conda_prefix("clang-tools=21", "llvm-tools=21") / "bin/clang-offload-bundler"
