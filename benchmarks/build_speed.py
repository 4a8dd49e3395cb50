"""Twelve wheels of a Thrust project: wheelmatrix against loops of cibuildwheel, and against one fat wheel.

The argument ``fat`` or ``loops`` runs that comparison alone. ``peer`` says how both sides are set up.
"""

import statistics
import sys
from pathlib import Path

import peer

PROJECT = Path(__file__).resolve().parent / "sorter"
ROUNDS = 3


def against_fat(bench):
    """One compile varies by more than the gap between the two sides, so they take turns."""
    job = bench.plan.jobs[0]
    ratios = []
    for _ in range(ROUNDS):
        ours = bench.cold_build()
        fat = bench.cibuildwheel(job, job.archs, [job.python])
        ratios.append(ours / fat)
        print(f"wheelmatrix {ours:.1f} s, one fat wheel {fat:.1f} s: {ours / fat:.2f}x", flush=True)
    print(f"ours takes {statistics.median(ratios):.2f}x in the median")
    rerun = statistics.median(bench.build() for _ in range(5))
    print(f"unchanged rerun {rerun:.2f} s", flush=True)


def against_loops(bench):
    job = bench.plan.jobs[0]
    versions = [each.python for each in bench.plan.jobs]
    ours = bench.cold_build()
    print(f"wheelmatrix {ours:.1f} s", flush=True)
    for title, ccache in (("loop with ccache", True), ("plain loop", False)):
        loop = sum(bench.cibuildwheel(job, cell.archs, versions, ccache=ccache) for cell in job.cells)
        print(f"{title} {loop:.1f} s: ours is {loop / ours:.2f}x faster", flush=True)


def main():
    comparisons = {"fat": against_fat, "loops": against_loops}
    chosen = [comparisons[name] for name in sys.argv[1:] or comparisons]
    with peer.bench_for(PROJECT) as bench:
        for compare in chosen:
            compare(bench)


if __name__ == "__main__":
    main()
