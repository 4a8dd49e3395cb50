"""What the import and cpu levels cost for a small wheel, against venv, pip and an import by hand."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.smoke import evidence, python_wheel

RUNS = 5


def best(task):
    def once():
        start = time.perf_counter()
        task()
        return time.perf_counter() - start

    return min(once() for _ in range(RUNS))


def levels(wheel, *names):
    for item in evidence(wheel, *names, run="python -m demo"):
        if item.status != "passed":
            sys.exit(f"{item.level} is {item.status}: {item.reason}")


def by_hand(wheel):
    with tempfile.TemporaryDirectory() as env:
        python = f"{env}/bin/python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
        subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", wheel], check=True)
        subprocess.run([python, "-I", "-c", "import demo"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        wheel = python_wheel(Path(folder), files={"demo/__main__.py": ""})
        ours, peer = best(lambda: levels(wheel, "import")), best(lambda: by_hand(wheel))
        print(f"import: {ours:.2f} s; venv, pip and an import: {peer:.2f} s; {peer / ours:.1f} times faster")
        print(f"import and cpu, on two CPU models: {best(lambda: levels(wheel, 'import', 'cpu')):.2f} s")
