"""One Thrust file with two archs on two cores: its wall time against its processor time.

The machine must be otherwise idle.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import shims

SOURCE = Path(__file__).with_name("sorter") / "sort.cu"


def main():
    with tempfile.TemporaryDirectory() as folder:
        job = shims.Job(
            folder, files={"sort.cu": SOURCE.read_text()}, **shims.cuda("13.0", ["sm_80", "sm_90"])
        )
        before, start = os.times(), time.perf_counter()
        job.run("MAX_JOBS=2 nvcc -O3 -DELEMENT=int -c sort.cu -o sort.o")
        after, wall = os.times(), time.perf_counter() - start
    used = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{wall:.1f} s for {used:.1f} s of processor time: {wall / used:.0%} (target: under 65%)")


if __name__ == "__main__":
    main()
