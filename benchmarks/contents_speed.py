"""What the warnings add to reading a published wheel of about 100 MB, as a ratio to unzip."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.published import download

RUNS = 5
# Mostly host code, mostly GPU code in many libraries, and a few libraries with many symbols.
WHEELS = ("catboost==1.2.10", "gpu4pyscf-cuda12x==1.9.4", "cufinufft==2.5.1")
# Each is a whole process, so the checks pay for their imports. A build also makes and validates an SBOM.
START = "import sys, pathlib; from wheelmatrix import api; wheel = pathlib.Path(sys.argv[1]); "
WITHOUT = START + "api.inspect(wheel)"
WITH = START + "api.review(wheel); from wheelmatrix.wheel import sbom; sbom.make(sbom.Origin(), [])"


def best(*argv):
    times = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            subprocess.run(argv, cwd=folder, check=True)
            times.append(time.perf_counter() - start)
    return min(times)


def main():
    print(f"{f'best of {RUNS}':<28}{'size':>7}{'without':>9}{'added':>9}{'unzip':>9}{'added/unzip':>13}")
    for requirement in WHEELS:
        wheel = download(requirement, "manylinux2014_x86_64")
        without = best(sys.executable, "-c", WITHOUT, wheel)
        added = best(sys.executable, "-c", WITH, wheel) - without
        unzip = best("unzip", "-q", wheel)
        megabytes = wheel.stat().st_size / 1e6
        seconds = "".join(f"{each:7.2f} s" for each in (without, added, unzip))
        print(f"{requirement:<28}{megabytes:4.0f} MB{seconds}{added / unzip:13.2f}")


if __name__ == "__main__":
    main()
