"""One job on four machines against one machine. They run in turn, each with an empty object cache.

Every machine runs one compiler at a time. Times are by the clock, since the compile server's processor
time is not added to its parent's. So the machine must be otherwise idle.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.machines import Machines
from support.projects import CUDA, HOST, Project

SHARES = 4
SOURCE = """
#include <thrust/device_ptr.h>
#include <thrust/sort.h>
void sort_{number}(int *keys, int count) {{
    thrust::sort(thrust::device_ptr<int>(keys), thrust::device_ptr<int>(keys + count));
}}
"""


def timed(step, *args):
    """The seconds that a step takes, and its result."""
    start = time.perf_counter()
    result = step(*args)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=16, help="how many Thrust sorts the project has")
    files = {f"sort_{number}.cu": SOURCE.format(number=number) for number in range(parser.parse_args().files)}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder, {"answer.cpp": HOST, **files}).matrix({**CUDA, "cuda": "13.0"}, jobs=1)
        machines = Machines(project, Path(folder))
        alone, wheels = timed(machines.build)
        print(f"one machine: {alone:.1f} s", flush=True)
        shares = [timed(machines.precompile, number, SHARES) for number in range(1, SHARES + 1)]
        print("shares:", ", ".join(f"{seconds:.1f} s" for seconds, _ in shares), flush=True)
        last, from_shares = timed(machines.build, "--precompiled", *(share for _, (share, _) in shares))
    ratio = (max(seconds for seconds, _ in shares) + last) / alone
    print(f"the last step: {last:.1f} s; the same wheel: {wheels == from_shares}")
    print(f"the slowest share and the last step: {ratio:.0%} of one machine")


if __name__ == "__main__":
    main()
