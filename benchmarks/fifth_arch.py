"""What a fifth arch costs after a build for four, on the local engine.

The project is ``attention``, whose kernels dominate. It runs as it is, and then with a header of torch that
includes Thrust, as nearly all of torch's do.
"""

import re
import shutil
import tempfile
from pathlib import Path

import peer

PROJECT = Path(__file__).resolve().parent / "attention"
MATRIX = "python: 3.12\ntorch: 2.11\nbuilds:\n  - cuda: 13.0\n    archs: {archs}\n"
FOUR = [75, 80, 86, 90]
FIVE = [75, 80, 86, 89, 90]
PRELUDES = {"plain kernels": "", "with Thrust's headers": "#include <c10/util/complex.h>\n"}


def main():
    with tempfile.TemporaryDirectory() as name:
        project = Path(shutil.copytree(PROJECT, Path(name, PROJECT.name)))
        matrix, source = project / "matrix.yaml", project / "attention.cu"
        matrix.write_text(MATRIX.format(archs=FOUR))
        with peer.bench_for(project, engine="local") as bench:
            for title, prelude in PRELUDES.items():
                source.write_text(prelude + (PROJECT / source.name).read_text())
                matrix.write_text(MATRIX.format(archs=FOUR))
                four = bench.cold_build()
                matrix.write_text(MATRIX.format(archs=FIVE))
                fifth = bench.build()
                print(f"{title}: four archs {four:.0f} s, the fifth {fifth:.0f} s, or {fifth / four:.0%}")
                log = max(bench.wheelhouse.glob("logs/*.log"), key=lambda path: path.stat().st_mtime)
                print(" ", *re.findall("objects: .*", log.read_text()), flush=True)


if __name__ == "__main__":
    main()
