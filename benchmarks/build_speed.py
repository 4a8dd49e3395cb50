"""Twelve wheels of a Thrust project: wheelmatrix against loops of cibuildwheel, and against one fat wheel.

Every side runs on docker, in the same image, with the same compilers and cores. Compiler caches start
cold. Toolchains, Pythons and build requirements are installed before the clock starts.
The argument ``fat`` or ``loops`` runs that comparison alone.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from wheelmatrix.builder import request, slots
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.workspace import workspace
from wheelmatrix.cache import store
from wheelmatrix.engine import images
from wheelmatrix.gpu import spellings
from wheelmatrix.matrix import planner
from wheelmatrix.toolchain import conda, pythons

PROJECT = Path(__file__).resolve().parent / "sorter"
PLAN = planner.plan(PROJECT)
ROUNDS = 3


def timed(*argv, **options):
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return time.perf_counter() - start


def prepare(folder):
    """Install what both sides need. The peer gets its Pythons where a manylinux image has them."""
    setups = Setups(PLAN, request.Request(output=folder), Progress())
    for job in PLAN.jobs:
        ready, version = setups.get(job), job.python
        with workspace.prepared(job, ready, 1):
            runtime, base = ready.engine.build_image()
            images.ready(runtime, images.Image(base, ready.engine.image), job.python_version)
        ready.engine.clean_room("2.28")
        home = folder / "python" / f"{pythons.tag(version)}-{pythons.tag(version)}"
        conda.install_at(home, conda.solve(pythons.specs(version)), runs_at=f"/opt/python/{home.name}")
        packages = ["pip", "build", "setuptools", "auditwheel", "--compile-bytecode"]
        timed(pythons.uv(), "pip", "install", "--python", home / "bin/python", *packages)
    (folder / "python/cp39-cp39").symlink_to(home.name)
    return ready


def cibuildwheel(folder, ready, archs, versions, *, ccache=False):
    tools, compilers = workspace.tools(ready), ready.toolchain.compilers
    mounts = {path: path for path in (*ready.toolchain.mounts.values(), tools)}
    mounts |= {folder / "python": "/opt/python", folder / "ccache": "/ccache"}
    volumes = " ".join(f"--volume={outside}:{inside}" for outside, inside in mounts.items())
    launcher = f"{tools}/bin/ccache " if ccache else ""
    variables = {
        "PATH": f"$PATH:{tools}/bin",
        "CC": launcher + compilers.cc,
        "CXX": compilers.cxx,
        "LDSHARED": f"{compilers.cxx} -shared",
        "LDCXXSHARED": f"{compilers.cxx} -shared",
        "NVCC": f"{launcher}{compilers.device} -ccbin {compilers.cxx}",
        "CUDA_HOME": Path(compilers.library_dir).parent,
        "TORCH_CUDA_ARCH_LIST": spellings.spell(archs, "torch"),
        "MAX_JOBS": slots.capacity(),
        "CCACHE_DIR": "/ccache",
    }
    options = {
        "CIBW_BUILD": " ".join(f"{pythons.tag(version)}-manylinux_x86_64" for version in versions),
        "CIBW_CONTAINER_ENGINE": f"docker; disable_host_mount: true; create_args: --network=host {volumes}",
        "CIBW_MANYLINUX_X86_64_IMAGE": ready.engine.build_image().name,
        "CIBW_ENVIRONMENT": " ".join(f'{name}="{value}"' for name, value in variables.items()),
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_REPAIR_WHEEL_COMMAND": "python -m auditwheel repair -w {dest_dir} {wheel}",
    }
    argv = [sys.executable, "-m", "cibuildwheel", "--output-dir", tempfile.mkdtemp(dir=folder)]
    return timed(*argv, cwd=PROJECT, env={**os.environ, **options})


def build(folder):
    return timed(sys.executable, "-m", "wheelmatrix", "build", "-f", PROJECT, "-o", folder / "wheelhouse")


def cold_build(folder):
    for made in ("wheelhouse", "cache/jobs", "cache/objects"):
        store.remove(folder / made)
    seconds = build(folder)
    assert len(list(folder.glob("wheelhouse/*.whl"))) == len(PLAN.cells)
    assert any(" 0 from the cache" in log.read_text() for log in folder.glob("wheelhouse/logs/*"))
    return seconds


def against_fat(folder, ready):
    """One compile varies by more than the gap between the two sides, so they take turns."""
    ratios = []
    for _ in range(ROUNDS):
        ours = cold_build(folder)
        fat = cibuildwheel(folder, ready, PLAN.jobs[0].archs, [PLAN.jobs[0].python])
        ratios.append(ours / fat)
        print(f"wheelmatrix {ours:.1f} s, one fat wheel {fat:.1f} s: {ours / fat:.2f}x", flush=True)
    print(f"ours takes {statistics.median(ratios):.2f}x in the median (target: 1.6x, then 1.15x)")
    rerun = statistics.median(build(folder) for _ in range(5))
    print(f"unchanged rerun {rerun:.2f} s (target: under 2 s)", flush=True)


def against_loops(folder, ready):
    versions = [job.python for job in PLAN.jobs]
    sets = [cell.archs for cell in PLAN.jobs[0].cells]
    ours = cold_build(folder)
    print(f"wheelmatrix {ours:.1f} s", flush=True)
    for title, ccache, target in (("loop with ccache", True, 2), ("plain loop", False, 4)):
        peer = sum(cibuildwheel(folder, ready, archs, versions, ccache=ccache) for archs in sets)
        print(f"{title} {peer:.1f} s: ours is {peer / ours:.2f}x faster (target: {target}x)", flush=True)


def main():
    comparisons = {"fat": against_fat, "loops": against_loops}
    chosen = [comparisons[name] for name in sys.argv[1:] or comparisons]
    downloads = store.cache_dir() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=downloads.parent) as name:
        folder = Path(name)
        (folder / "cache").mkdir()
        (folder / "cache/downloads").symlink_to(downloads)
        os.environ["WHEELMATRIX_CACHE_DIR"] = str(folder / "cache")
        ready = prepare(folder)
        for compare in chosen:
            compare(folder, ready)


if __name__ == "__main__":
    main()
