"""What a second torch costs, and whether the reused code is a real compile's.

Each file is compiled three times through the shim, from empty caches: under the first torch, under the
second with reuse, and under the second without. Times are processor seconds. The file is that of
benchmarks/attention, unless flash-attention's are named:

    python benchmarks/device_reuse.py --flash-attn flash_attn-2.8.3 flash_fwd_hdim64_fp16_sm80.cu
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from wheelmatrix.builder import request
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.progress import Progress
from wheelmatrix.matrix import planner
from wheelmatrix.toolchain import requirements

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import shims

PROJECT = Path(__file__).resolve().parent / "attention"
# Those of its setup.py, but for the C++ standard, which a recent torch needs.
FLASH_ATTN_FLAGS = (
    "-O3 -std=c++20 -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_CONVERSIONS__ "
    "-U__CUDA_NO_HALF2_OPERATORS__ -U__CUDA_NO_BFLOAT16_CONVERSIONS__ "
    "--expt-relaxed-constexpr --expt-extended-lambda --use_fast_math "
    "-Xcompiler -fPIC -Icsrc/flash_attn -Icsrc/flash_attn/src -Icsrc/cutlass/include"
)


def two_torches():
    """The folders of the two oldest torches of the project's matrix."""
    plan = planner.plan(PROJECT)
    setups = Setups(plan, request.Request(output=PROJECT / "wheelhouse", engine="local"), Progress())
    sites = []
    for job in [job for job in plan.jobs if job.python == "3.12"][:2]:
        setup = setups.get(job)
        sites.append(requirements.install_torch(job, setup.torch, setup.pins))
    return sites


def compile_file(folder, sources, site, arguments, *, reuse):
    """Returns the seconds, the object, and whether device code was reused."""
    store = str(folder / "device-code") if reuse else ""
    job = shims.Job(folder, device_code_folder=store, **shims.cuda("13.0"))
    for name, source in sources.items():
        shutil.copytree(source, job.project / name)
    (job.home / "torch").symlink_to(site)
    torch = f"{job.home}/torch/torch/include"
    includes = f"-I{torch} -I{torch}/torch/csrc/api/include"
    includes += f" -Xcompiler -idirafter{job.home}/torch/nvidia/cu13/include"

    before = os.times()
    job.run(f"nvcc {includes} {arguments} -o file.o")
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, (job.project / "file.o").read_bytes(), job.records[0].reused_device_code


def compare(name, sources, sites, arguments):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        first, _, _ = compile_file(folder, sources, sites[0], arguments, reuse=True)
        print(f"{name}: the first torch takes {first:.0f} s", flush=True)
        second, reused, hit = compile_file(folder, sources, sites[1], arguments, reuse=True)
        print(
            f"  the second {second:.0f} s, {second / first:.0%} (target: under 40%); reused: {hit}",
            flush=True,
        )
        plain, real, _ = compile_file(folder, sources, sites[1], arguments, reuse=False)
        print(f"  without reuse {plain:.0f} s; the objects, cubins included, are equal: {reused == real}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flash-attn", type=Path, help="its unpacked sdist")
    parser.add_argument("files", nargs="*", help="names in its csrc/flash_attn/src")
    args = parser.parse_args()
    sites = two_torches()
    if not args.flash_attn:
        compare("attention.cu", {"src": PROJECT}, sites, "-O3 -std=c++20 -DHEAD_SIZE=128 -c src/attention.cu")
        return
    sources = {part: args.flash_attn / part for part in ("csrc/flash_attn", "csrc/cutlass/include")}
    for name in args.files:
        compare(name, sources, sites, f"{FLASH_ATTN_FLAGS} -c csrc/flash_attn/src/{name}")


if __name__ == "__main__":
    main()
