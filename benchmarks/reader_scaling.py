"""`inspect` and `slice` at the size of the largest real wheels, and at ten times that."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import wheels
from support.measure import measured

FATBIN = wheels.fatbin("sm_80", "sm_90", compression="zstd")


def containers(count):
    return {"demo/a.so": wheels.library(*[FATBIN] * count)}


def members(count):
    return {"demo/a.so": wheels.library(FATBIN)} | {f"demo/m{i}.py": f"x = {i}" for i in range(count)}


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for files, usual in ((containers, 25_000), (members, 12_000)):
            for count in (usual, 10 * usual):
                wheel = wheels.wheel(folder, files(count))
                runs = {
                    "inspect": measured("inspect", wheel),
                    "slice": measured("slice", wheel, "--archs=sm_90", "-o", folder / "out"),
                }
                figures = (f"{c} {run.seconds:5.1f} s {run.megabytes:4.0f} MB" for c, run in runs.items())
                print(f"{count:>7,} {files.__name__:<12}" + "   ".join(figures))


if __name__ == "__main__":
    main()
