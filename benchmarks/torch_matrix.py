"""Three torch x three Pythons x two arch sets of a torch extension whose kernels dominate.

wheelmatrix runs against a loop of cibuildwheel with ccache. ``peer`` says how both sides are set up.
"""

import re
from pathlib import Path

import peer

PROJECT = Path(__file__).resolve().parent / "attention"


def loops(bench):
    """The seconds of the usual loop, and of one that gives each torch the same path for every Python.

    The first Python's builds are the same in both, and so run once.
    """
    jobs = sorted(bench.plan.jobs, key=lambda job: job.python_version)
    first_python = jobs[0].python
    usual = tuned = 0
    for job in jobs:
        for cell in job.cells:
            seconds = one_wheel(bench, job, cell, cell.python)
            usual += seconds
            if cell.python != first_python:
                seconds = one_wheel(bench, job, cell, first_python)
            tuned += seconds
    return usual, tuned


def one_wheel(bench, job, cell, python_of_site):
    site = f"/venv/lib/python{python_of_site}/site-packages"
    return bench.cibuildwheel(job, cell.archs, [cell.python], ccache=True, torch_at=site)


def main():
    with peer.bench_for(PROJECT) as bench:
        ours = bench.cold_build()
        print(f"wheelmatrix: {len(bench.plan.cells)} wheels in {ours:.0f} s", flush=True)
        for log in sorted(bench.wheelhouse.glob("logs/*.log")):
            print(" ", log.stem, *re.findall("objects: .*", log.read_text()), flush=True)
        usual, tuned = loops(bench)
    print(f"the loop with ccache: {usual:.0f} s; ours is {usual / ours:.2f}x faster")
    print(f"with one path of torch for all Pythons: {tuned:.0f} s; ours is {tuned / ours:.2f}x faster")


if __name__ == "__main__":
    main()
