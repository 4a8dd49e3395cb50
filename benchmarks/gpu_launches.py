"""With `kernels: runtime`, does the gpu level pass only where the wheel's own code launches a kernel?

    python benchmarks/gpu_launches.py    # on a machine with an NVIDIA GPU, nvcc, torch, Triton and CuPy

It prints a Markdown table, and exits 1 unless each wheel passes with its own launch, and with nothing else.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_agreement import SOURCE, TAG
from support.wheels import wheel

from wheelmatrix.config.settings import Smoke
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.verify import interpreters, smoke
from wheelmatrix.wheel import inventory

KERNEL = 'extern "C" __global__ void twice(int *x) { *x *= 2; }'
NVRTC_IN_C = f"""
#include <cuda.h>
#include <nvrtc.h>
extern "C" int launch_0() {{
    static char ptx[1 << 16];
    nvrtcProgram program; CUcontext context; CUmodule module; CUfunction kernel; CUdeviceptr x;
    int value = 21;
    void *arguments[] = {{&x}};
    nvrtcCreateProgram(&program, R"({KERNEL})", "k.cu", 0, 0, 0);
    return nvrtcCompileProgram(program, 0, 0) || nvrtcGetPTX(program, ptx) || cuInit(0)
        || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuModuleLoadData(&module, ptx)
        || cuModuleGetFunction(&kernel, module, "twice") || cuMemAlloc(&x, 4) || cuMemcpyHtoD(x, &value, 4)
        || cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0) || cuMemcpyDtoH(&value, x, 4)
        || value != 42;
}}
"""
COMMON = "import torch\ndef with_torch(): assert torch.ones(9, device='cuda').sum() == 9\n"
NATIVE = """
import ctypes, pathlib
library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libkernel.so")))
def own(): assert library.launch_0() == 0
"""
CUPY = f"""
import cupy
def own():
    x = cupy.asarray([21], dtype="int32")
    cupy.RawKernel('{KERNEL}', "twice")((1,), (1,), (x,))
    assert x.get()[0] == 42
"""
TRITON = """
import triton, triton.language as tl
@triton.jit
def twice(x):
    tl.store(x, 2 * tl.load(x))
def own():
    x = torch.tensor([21], device="cuda")
    twice[(1,)](x)
    assert x.item() == 42
"""
OWN = "its own launch"
COMMANDS = {
    "torch, from the test": "import kernel, torch; torch.ones(9, device='cuda').sum().item()",
    "torch, from the wheel": "import kernel; kernel.with_torch()",
    "CuPy, from the test": "import kernel, cupy; cupy.arange(9).sum().get()",
    OWN: "import kernel; kernel.with_torch(); kernel.own()",
}


def library(source, work, *flags):
    (work / "k.cu").write_text(source)
    subprocess.run(
        ["nvcc", "-shared", "-Xcompiler=-fPIC", "k.cu", *flags, "-o", "k.so"], cwd=work, check=True
    )
    return {"kernel/libkernel.so": (work / "k.so").read_bytes()}


def wheels(work):
    kinds = {
        "NVRTC and the driver, in C": (NATIVE, library(NVRTC_IN_C, work, "-lcuda", "-lnvrtc")),
        "the static CUDA runtime": (NATIVE, library(SOURCE.replace("UNIT", "0"), work, "-arch=native")),
        "CuPy's RawKernel": (CUPY, {}),
        "Triton": (TRITON, {}),
    }
    return {
        kind: wheel(work, {"kernel/__init__.py": COMMON + code, **files}, name=f"case{number}", tag=TAG)
        for number, (kind, (code, files)) in enumerate(kinds.items())
    }


def gpu_evidence(path, code):
    here = smoke.Options(python=interpreters.OWN_PYTHON)
    options = smoke.Options(
        python=here.python,
        smoke=Smoke(gpu=f'python -c "{code}"'),
        toolkit=Toolkit("cuda", 13, 0),
        runtime_kernels=True,
        runtime="system",
        sites=interpreters.site_folders(here),
    )
    return smoke.run(path, inventory.read(path), ["gpu"], options, log=lambda _: None)[0]


def main():
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(8) as pool:
        rows = {
            kind: {name: pool.submit(gpu_evidence, path, code) for name, code in COMMANDS.items()}
            for kind, path in wheels(Path(work)).items()
        }
        print(f"| The wheel launches through | {' | '.join(COMMANDS)} |")
        print("|---" * (1 + len(COMMANDS)) + "|")
        wrong = []
        for kind, row in rows.items():
            results = {name: future.result() for name, future in row.items()}
            print(f"| {kind} | {' | '.join(result.status for result in results.values())} |")
            for name, result in results.items():
                is_right = result.status == "passed" if name == OWN else "launched no kernel" in result.reason
                if not is_right:
                    wrong.append(f"{kind}, {name}: {result.status}: {result.reason}")
    print(f"\n{result.gpu}, driver {result.driver}: {len(wrong)} wrong", *wrong, sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
