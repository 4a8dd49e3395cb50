"""Adding a release to an index of 10,000 wheels. It also counts the old wheels that are read."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import wheelhouses, wheels

from wheelmatrix.publish.index import additions, storage
from wheelmatrix.release.model import Manifest
from wheelmatrix.util import store

ARCH_SETS = {"ampere": "sm_80 sm_86", "hopper": "sm_90 compute_90", "all": "sm_80 sm_86 sm_90 compute_90"}
VARIANTS = {
    f"{cuda}.{name}": archs for cuda in ("cu126", "cu128", "cu130") for name, archs in ARCH_SETS.items()
}
VARIANTS["cpu"] = ""
TAGS = [f"cp3{minor}-cp3{minor}-manylinux_2_28_x86_64" for minor in range(10, 15)]
RELEASES = 200
# The command line, which says which files it opens.
WATCHED = """
import sys
from wheelmatrix.cli.main import main
def hook(event, args):
    if event == "open" and str(args[0]).endswith(".whl"):
        print("open", args[0])
sys.addaudithook(hook)
sys.exit(main(sys.argv[1:]))
"""


def release(folder, version):
    return [
        wheelhouses.record(folder, label, archs, version=version, tag=tag)
        for label, archs in VARIANTS.items()
        for tag in TAGS
    ]


def fill(site, folder):
    """Earlier releases have the records of a real one, on wheels that hold only their metadata."""
    old = []
    for model in release(folder, "0"):
        for number in range(1, RELEASES + 1):
            tag = model.file.removesuffix(".whl").split("-", 2)[2]
            path = wheels.wheel(folder, {}, version=f"0.{number}+{model.label}", tag=tag)
            old.append(replace(model, file=path.name, sha256=store.file_digest(path), evidence=()))
    return len(additions.publish(Manifest(wheels=tuple(old)), folder, storage.Folder(site)).wheels)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        site, house = Path(temporary, "site"), Path(temporary, "new")
        held = fill(site, Path(temporary, "old"))
        wheelhouses.write(house, new := release(house, "1.0"))
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", WATCHED, "publish", house, "--to", site],
            capture_output=True,
            text=True,
            check=True,
        )
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    opened = {Path(line[5:]).name for line in done.stdout.splitlines() if line.startswith("open ")}
    names = {wheel.file for wheel in new}
    assert opened >= names, "the watch on files does not work"
    print(f"adding {len(new)} wheels to an index of {held}: {seconds:.2f} s")
    print(f"of which on the CPU: {usage.ru_utime + usage.ru_stime:.2f} s")
    print(f"old wheels read: {len(opened - names)}")


if __name__ == "__main__":
    main()
