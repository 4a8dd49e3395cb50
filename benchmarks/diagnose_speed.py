"""Time and memory of `wheelmatrix diagnose` on 100 MB logs of several shapes.

Each log ends with one known error, which must be found on its line. grep, searching the same file for
"error" in any case, shows what this machine can do.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAST = "ImportError: libk.so: cannot enable executable stack as shared object requires: Invalid argument\n"
MESSAGES = Path(__file__).resolve().parents[1] / "tests/unit/advice/messages.txt"


def build_output():
    for n in itertools.count():
        yield (
            f"[{n}/999999] nvcc -Werror all-warnings -I/src/include -gencode arch=compute_90,code=sm_90 "
            f"-c /src/kernels/error_{n}.cu -o error_{n}.o\n"
            f'/src/kernels/error_{n}.cu({n % 900}): warning #177-D: variable "v{n}" was never referenced\n'
            f"      int v{n} = 0;\n          ^\n"
            f"ptxas info    : Used {n % 255} registers, 380 bytes cmem[0]\n"
        )


def from_ci():
    for text in build_output():
        for line in text.splitlines():
            yield f"2026-03-01T10:20:30.1234567Z #9 12.34 \x1b[01m\x1b[K{line}\x1b[m\x1b[K\r\n"


def every_message():
    lines = [line for line in MESSAGES.read_text("utf-8").splitlines() if "executable stack" not in line]
    choose = random.Random(0).choice
    while True:
        yield choose(lines).replace("¶", "\n") + "\n"


def numbered(template):
    return (template.format(n) for n in itertools.count())


SHAPES = {
    "a verbose build": build_output,
    "timestamps, colours and CRLF": from_ci,
    "UTF-16": build_output,
    "one line": lambda: (text.replace("\n", " ") for text in build_output()),
    "one word": lambda: itertools.repeat("a" * 4096),
    "short lines": lambda: itertools.repeat("x\n" * 2048),
    "all errors, each new": lambda: numbered("src/f{0}.cpp:{0}:1: error: 'v{0}' was not declared\n"),
    "all errors, on one line": lambda: numbered("src/f{0}.cpp:{0}:1: error: 'v{0}' was not declared "),
    "all harmless look-alikes": lambda: numbered('  {0} | fail("no kernel image is available");\n'),
    "every known message": every_message,
    "the same, on one line": lambda: (text.replace("\n", " ") for text in every_message()),
}


def write(path, pieces, size, encoding):
    """Write the log, and return the number of its last line."""
    lines = 0
    with path.open("w", encoding=encoding, newline="") as log:
        while log.tell() < size:
            text = "".join(itertools.islice(pieces, 100))
            lines += text.count("\n")
            log.write(text)
        log.write("\n" + LAST)
    return lines + 2


def measure(argv):
    """A command's output, its seconds on the clock and on the CPU, and its peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    return output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    size = parser.parse_args().megabytes * 10**6
    print(f"{'log':30} {'seconds':>8} {'on CPU':>8} {'peak MB':>8} {'x grep':>8}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "build.log")
        for name, pieces in SHAPES.items():
            last = write(path, pieces(), size, "utf-16" if name == "UTF-16" else "utf-8")
            output, seconds, cpu, peak = measure(
                [sys.executable, "-m", "wheelmatrix", "diagnose", path, "--json"]
            )
            found = [(each["kind"], each["line"]) for each in json.loads(output)["findings"]]
            if ("executable-stack", last) not in found:
                sys.exit(f"{name}: the error on line {last} was missed: {found}")
            grep = measure(["grep", "-aic", "error", path])[1]
            print(f"{name:30} {seconds:8.2f} {cpu:8.2f} {peak:8.0f} {seconds / grep:8.1f}", flush=True)


if __name__ == "__main__":
    main()
