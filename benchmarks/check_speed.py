"""`wheelmatrix check` on a whole environment: torch 2.11 with its CUDA libraries, or one that is named."""

import resource
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.measure import measured
from support.published import torch_environment

RUNS = 3


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    with tempfile.TemporaryDirectory() as name:
        if len(sys.argv) > 1:
            environment = Path(sys.argv[1]).absolute()
        else:
            environment = Path(name)
            torch_environment(environment)
        for _ in range(RUNS):
            before = cpu_seconds()
            usage = measured("check", "--python", environment, "--gpu", "H100")
            print(f"{usage.seconds:.1f} s, {cpu_seconds() - before:.1f} s of CPU, {usage.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
