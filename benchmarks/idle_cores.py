"""One file with two archs on two cores: its wall time against its processor time.

Only the archs can run side by side, so the result depends on how much of a file's time its host code takes.
One file here is mostly kernels, and the other, of Thrust, has much host code. The peer is nvcc by itself with
``--threads 2``. The machine must be otherwise idle.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from wheelmatrix.builder import request
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.progress import Progress
from wheelmatrix.planning import planner
from wheelmatrix.toolchain import requirements

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import shims

HERE = Path(__file__).parent
TOOLKIT = shims.cuda("13.0", ["sm_80", "sm_90"])
PLAIN_NVCC = (
    f"{TOOLKIT['compilers']['nvcc']} -ccbin {TOOLKIT['compilers']['c++']} --threads 2 "
    "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90"
)


def measure(job, command):
    before, start = os.times(), time.perf_counter()
    job.run(command)
    after, wall = os.times(), time.perf_counter() - start
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{wall:.1f} s for {used:.1f} s of processor time: {wall / used:.0%}"


def compare(source, flags):
    with tempfile.TemporaryDirectory() as folder:
        job = shims.Job(folder, files={source.name: source.read_text()}, **TOOLKIT)
        arguments = f"-O3 {flags} -c {source.name} -o file.o"
        print(f"{source.name}: {measure(job, f'MAX_JOBS=2 nvcc {arguments}')} (target: under 65%)")
        print(f"  nvcc --threads 2: {measure(job, f'{PLAIN_NVCC} {arguments}')}", flush=True)


def oldest_torch():
    """The folder of the oldest torch of benchmarks/attention."""
    plan = planner.plan(HERE / "attention")
    setups = Setups(plan, request.Request(output=HERE / "attention/wheelhouse", engine="local"), Progress())
    job = next(job for job in plan.jobs if job.python == "3.12")
    return requirements.install_torch(job, setups.get(job).torch, setups.pins)


def main():
    torch = oldest_torch()
    compare(HERE / "attention/attention.cu", f"-std=c++20 -DHEAD_SIZE=128 -I{torch}/torch/include")
    compare(HERE / "sorter/sort.cu", "-DELEMENT=int")


if __name__ == "__main__":
    main()
