"""The Thrust project for aarch64, cross-compiled, against the same build for x86_64.

Both use CUDA 13.0 on the local engine, with an empty compiler cache. The toolchains are installed before
the clock starts. The arguments are the archs; with none, they are the project's six.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import Request
from wheelmatrix.builder.setups import Setups
from wheelmatrix.builder.workspace import shared
from wheelmatrix.planning import planner

PROJECT = Path(__file__).resolve().parent / "sorter"
ARCHS = sys.argv[1:] or ["75", "80", "86", "89", "90", "120"]


def prepare(folder, platform):
    """A copy of the project that no cache has seen, with everything installed that it needs."""
    shutil.copytree(PROJECT, folder)
    with (folder / "sort.cu").open("a") as source:
        source.write(f"// {uuid.uuid4()}\n")
    build = {"cuda": "13.0", "archs": ARCHS, "platform": platform}
    (folder / "matrix.yaml").write_text(json.dumps({"engine": "local", "builds": [build]}))

    plan = planner.plan(folder)
    (job,) = plan.jobs
    shared.install(job, Setups(plan, Request(output=folder / "wheelhouse"), Progress()).get(job))


def timed_build(platform):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "sorter")
        prepare(folder, platform)
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "wheelmatrix", "build"], cwd=folder, check=True, capture_output=True
        )
        return time.perf_counter() - start


def main():
    native = timed_build("x86_64")
    cross = timed_build("aarch64")
    print(f"archs {' '.join(ARCHS)} on {os.cpu_count()} cores")
    print(f"x86_64:  {native:.0f} s")
    print(f"aarch64: {cross:.0f} s")
    print(f"ratio:   {cross / native:.2f}")


if __name__ == "__main__":
    main()
