"""The self-check: exits 0 only if the result is right."""

import argparse

from saxpy import BACKEND, saxpy

parser = argparse.ArgumentParser(prog="python -m saxpy", description=__doc__)
where = parser.add_mutually_exclusive_group()
where.add_argument("--check", action="store_true", help="check this build's backend (the default)")
where.add_argument("--cpu", action="store_true", help="check the CPU code")
cpu = parser.parse_args().cpu

count = 10_000
try:
    found = saxpy(2, range(count), [1] * count, cpu=cpu)
except RuntimeError as error:
    raise SystemExit(f"saxpy failed on {BACKEND}: {error}") from None
if found != [2 * i + 1 for i in range(count)]:
    raise SystemExit(f"saxpy gave wrong results on {BACKEND}")
print(f"saxpy is right for {count} elements on {'cpu' if cpu else BACKEND}")
