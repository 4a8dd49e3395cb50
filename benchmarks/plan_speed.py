"""How long `wheelmatrix plan` takes as a whole process, for 1,000 cells and for ten times that."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 7
MATRIX = """\
python: [3.10, 3.11, 3.12, 3.13, 3.14]
arch-sets:
  turing: [sm_75]
  a100: [sm_80]
  ampere: [sm_80, sm_86]
  ada: [sm_89]
  hopper: 9.0+PTX
  h100: [sm_90a]
  b200: [sm_100]
  rtx50: [sm_120]
  old: 7.5+PTX
  wide: 7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX
features:
{features}
builds:
  - cuda: [12.8, 12.9, 13.0, 13.1, 13.2]
    arch-sets: [turing, a100, ampere, ada, hopper, h100, b200, rtx50, old, wide]
supports: [T4, A100, H100, RTX 5090]
"""


def seconds(*args):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *args], capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout


def main():
    with tempfile.TemporaryDirectory() as folder:
        # As in an installation by pip, the modules have bytecode; the first run writes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        floor = statistics.median(seconds("-c", "pass")[0] for _ in range(RUNS))
        print(f"an empty Python process: {floor:.3f} s")
        file = Path(folder, "matrix.yaml")
        for count in (4, 40):
            features = "\n".join(f"  f{n}: {{env: {{LEVEL: {n}}}}}" for n in range(count))
            file.write_text(MATRIX.format(features=features))
            runs = [seconds("-m", "wheelmatrix", "plan", "--json", "-f", file) for _ in range(RUNS)]
            plan = json.loads(runs[0][1])
            median = statistics.median(taken for taken, _ in runs)
            print(f"{len(plan['cells']):,} cells in {len(plan['jobs']):,} jobs: {median:.3f} s")
    print(f"medians of {RUNS} runs")


if __name__ == "__main__":
    main()
