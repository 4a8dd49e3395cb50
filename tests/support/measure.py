"""The time and peak memory of one run of the command line."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

# VmHWM starts afresh at exec, whereas ru_maxrss inherits the size of the parent.
_PROGRAM = """
import pathlib, re, sys
from wheelmatrix.cli.main import main
code = main()
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1], file=sys.stderr)
sys.exit(code)
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    errors: str


def measured(*args, code=0):
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as installed, it is not compiled at each start
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *map(str, args)], capture_output=True, text=True, env=env
    )
    seconds = time.perf_counter() - start
    assert done.returncode == code, done.stderr
    errors, _, peak = done.stderr.rstrip().rpartition("\n")
    return Usage(seconds, int(peak) * 1024 / 1e6, errors)
