"""What observing a job costs: the Thrust project's cold build against the same build with no tracer.

It also times an unchanged rerun of the repository's example. The argument is the engine: docker or local.
"""

import statistics
import sys
from pathlib import Path

import peer

HERE = Path(__file__).resolve().parent
ROUNDS = 3
# No setting turns the tracer off, so this wheelmatrix has the step taken out.
WITHOUT_TRACER = """
import sys
from wheelmatrix.builder.inputs.outside import Observation
from wheelmatrix.builder.workspace import observer
from wheelmatrix.cli.main import main

observer.run = lambda step, recipe, job, setup, log: (step(recipe, log), Observation())
sys.exit(main())
"""


def cold_builds(engine):
    """One compile varies by more than the gap between the two sides, so they take turns."""
    ratios = []
    with peer.bench_for(HERE / "sorter", engine) as bench:
        for _ in range(ROUNDS):
            observed = bench.cold_build()
            plain = bench.cold_build(["-c", WITHOUT_TRACER])
            ratios.append(observed / plain)
            print(f"observed {observed:.1f} s, not observed {plain:.1f} s: {ratios[-1]:.3f}x", flush=True)
    print(f"observing takes {statistics.median(ratios):.3f}x in the median")


def unchanged_rerun(engine):
    with peer.bench_for(HERE.parent, engine) as bench:
        bench.cold_build()
        rerun = statistics.median(bench.build() for _ in range(5))
    print(f"an unchanged rerun of the example takes {rerun:.2f} s")


if __name__ == "__main__":
    chosen = sys.argv[1] if sys.argv[1:] else "docker"
    cold_builds(chosen)
    unchanged_rerun(chosen)
