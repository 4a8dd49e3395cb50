"""`wheelmatrix inspect` against unzip + cuobjdump on published wheels, and its memory on cuBLAS."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.compilers import cuobjdump
from support.measure import measured
from support.published import WHEELS, download, published

RUNS = 3


def vendor_seconds(wheel):
    """Unpack, then one cuobjdump for each ELF file. It does not list AMD code, which is to its advantage."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(["unzip", "-q", wheel, "-d", folder], check=True)
        for path in Path(folder).rglob("*.so*"):
            if path.is_file():
                cuobjdump("--list-elf", "--list-ptx", path)
        return time.perf_counter() - start


def compare(wheel):
    ours = min(measured("inspect", wheel, "--json") for _ in range(RUNS))
    theirs = min(vendor_seconds(wheel) for _ in range(RUNS))
    name = "-".join(wheel.name.split("-")[:2])
    print(
        f"{name:<24}{ours.seconds:7.2f} s{theirs:9.2f} s{theirs / ours.seconds:7.1f}x{ours.megabytes:6.0f} MB"
    )
    return ours.seconds, theirs


def main():
    cuobjdump("--version")
    print(f"{f'best of {RUNS}':<24}{'inspect':>9}{'vendor':>11}{'ratio':>8}{'memory':>9}")
    ours, theirs = map(sum, zip(*(compare(published(case["file"])) for case in WHEELS), strict=True))
    print(f"{'all':<24}{ours:7.2f} s{theirs:9.2f} s{theirs / ours:7.1f}x")
    compare(download("nvidia-cublas==13.1.0.3", "manylinux_2_27_x86_64"))


if __name__ == "__main__":
    main()
