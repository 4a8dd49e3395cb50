"""What the selector adds to `pip install`, against installing the same wheel from its own index.

The release has 50 wheels, and the one that is chosen is 20 MB.
"""

import resource
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import servers, wheelhouses
from support.tools import wheelmatrix

ARCH_SETS = {"ampere": "sm_80 sm_86", "hopper": "sm_90 compute_90", "all": "sm_80 sm_86 sm_90 compute_90"}
VARIANTS = {
    f"{cuda}.{name}": archs for cuda in ("cu126", "cu128", "cu130") for name, archs in ARCH_SETS.items()
}
VARIANTS["rocm6.4"] = "gfx90a"
MINORS = range(sys.version_info.minor - 1, sys.version_info.minor + 4)
CHOSEN = "rocm6.4"
ROUNDS = 5


def release(house):
    records = []
    for label, archs in VARIANTS.items():
        for minor in MINORS:
            is_chosen = (label, minor) == (CHOSEN, sys.version_info.minor)
            tag = f"cp3{minor}-cp3{minor}-manylinux_2_17_x86_64"
            padding = 20_000_000 if is_chosen else 0
            records.append(
                wheelhouses.record(house, label, archs, naming="variant", tag=tag, padding=padding)
            )
    return wheelhouses.write(house, records)


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def install(venv, url):
    """The wall and CPU seconds of one install. The sm_60 is named so that the NVIDIA driver is asked too."""
    for old in venv.site.glob("demo*"):
        shutil.rmtree(old)
    wall, cpu = time.perf_counter(), cpu_of_children()
    done = venv.shell(f"WHEELMATRIX_GPU=gfx90a,sm_60 pip install demo --index-url {url}")
    seconds = time.perf_counter() - wall, cpu_of_children() - cpu
    assert venv.imported() == f"{CHOSEN} 1.0", done.stderr
    return seconds


def main():
    with tempfile.TemporaryDirectory() as temporary, servers.file_server(Path(temporary, "site")) as server:
        house = release(Path(temporary, "house"))
        wheelmatrix("publish", house, "--to", Path(temporary, "site"), "--selector", server.url)
        [selector] = Path(temporary, "site").rglob("*.tar.gz")
        print(f"the selector is {selector.stat().st_size / 1024:.0f} KiB")
        venv = servers.Venv(Path(temporary, "venv"))
        direct, selected = [], []
        for _ in range(ROUNDS):
            direct.append(install(venv, f"{server.url}/{CHOSEN}/"))
            selected.append(install(venv, f"{server.url}/simple/"))
    for column, clock in enumerate(("wall", "CPU")):
        without = statistics.median(seconds[column] for seconds in direct)
        with_selector = statistics.median(seconds[column] for seconds in selected)
        print(
            f"{clock}: {without:.2f} s directly, {with_selector:.2f} s through the selector: "
            f"{with_selector / without:.2f} times, adding {with_selector - without:.2f} s"
        )


if __name__ == "__main__":
    main()
