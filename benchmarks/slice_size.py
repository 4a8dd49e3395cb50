"""The size of a sliced library, against one that was compiled for its archs alone."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.compilers import nvcc

from wheelmatrix.binary import limits, slicing
from wheelmatrix.binary.span import Span

SORTER = Path(__file__).with_name("sorter") / "sort.cu"
# Thrust for AMD is not among the test tools, so 200 instances of a template stand in for it.
HIP_SOURCE = """
#include <hip/hip_runtime.h>
template <int N> __global__ void power(ELEMENT *x) { for (int i = 0; i < N; i++) x[i] = x[i] * x[i + 1] + N; }
template <int N> void launch(ELEMENT *x) { power<N><<<1, 1>>>(x); launch<N - 1>(x); }
template <> inline void launch<0>(ELEMENT *) {}
void run(ELEMENT *x) { launch<100>(x); }
"""
ELEMENTS = ("int", "float")


def cuda_library(folder, archs):
    flags = [f"-gencode=arch=compute_{arch.removeprefix('sm_')},code={arch}" for arch in archs]
    for element in ELEMENTS:
        nvcc(
            "12.8",
            "-c",
            "-Xcompiler=-fPIC",
            *flags,
            f"-DELEMENT={element}",
            SORTER,
            "-o",
            f"{element}.o",
            cwd=folder,
        )
    library = folder / f"{'-'.join(archs)}.so"
    nvcc("12.8", "-shared", *flags, *(f"{element}.o" for element in ELEMENTS), "-o", library, cwd=folder)
    return library


def hip_library(folder, archs):
    sources = [folder / f"{element}.hip" for element in ELEMENTS]
    for source in sources:
        source.write_text(HIP_SOURCE.replace("ELEMENT", source.stem))
    library = folder / f"{'-'.join(archs)}.so"
    flags = [f"--offload-arch={arch}" for arch in archs]
    environment = {**os.environ, "HIP_PLATFORM": "amd"}
    subprocess.run(
        ["hipcc", "-shared", "-fPIC", *flags, *sources, "-o", library], check=True, env=environment
    )
    return library


def sliced_size(library, archs):
    with library.open("rb") as source, tempfile.TemporaryFile() as target:
        slicing.cut(Span.of_file(source), frozenset(archs), target, limits.Budget(0))
        return Span.of_file(target).size


def compare(compile_library, archs, kept):
    with tempfile.TemporaryDirectory() as name:
        whole = compile_library(Path(name), archs)
        alone = compile_library(Path(name), [kept]).stat().st_size
        sliced = sliced_size(whole, [kept])
        print(
            f"{' '.join(archs)}: {whole.stat().st_size:,} bytes; sliced to {kept}: {sliced:,}; "
            f"compiled for it: {alone:,}; ratio {sliced / alone:.3f}"
        )


def main():
    compare(cuda_library, ["sm_80", "sm_90"], "sm_90")
    if shutil.which("hipcc"):
        compare(hip_library, ["gfx908", "gfx90a"], "gfx90a")


if __name__ == "__main__":
    main()
