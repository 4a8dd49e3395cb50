"""Three torch x three Pythons x two arch sets of a torch extension whose kernels dominate.

wheelmatrix runs against a loop of cibuildwheel with ccache, on docker, in the same image and with the same
compilers and cores. Compiler caches start cold. Everything is installed before the clock starts.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import build_speed

from wheelmatrix.builder import request, slots
from wheelmatrix.builder.inputs.setups import Setups
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.workspace import shared, workspace
from wheelmatrix.cache import store
from wheelmatrix.engine import images
from wheelmatrix.gpu import spellings
from wheelmatrix.matrix import planner
from wheelmatrix.toolchain import conda, pythons

PROJECT = Path(__file__).resolve().parent / "attention"


def prepare(folder, plan):
    """Install what both sides need. Returns each job's setup, and the folder of its torch."""
    setups = Setups(plan, request.Request(output=folder / "wheelhouse"), Progress())
    prepared = []
    for job in plan.jobs:
        setup = setups.get(job)
        prepared.append((job, setup, shared.install(job, setup)["torch"]))
        runtime, base = setup.engine.build_image()
        images.ready(runtime, images.Image(base, setup.engine.image), job.python_version)
        setup.engine.clean_room("2.28")

        # The peer gets its Pythons where a manylinux image has them.
        home = folder / "python" / f"{pythons.tag(job.python)}-{pythons.tag(job.python)}"
        if not home.exists():
            conda.install_at(home, conda.solve(pythons.specs(job.python)), runs_at=f"/opt/python/{home.name}")
            packages = ["pip", "build", "setuptools", "auditwheel", "--compile-bytecode"]
            build_speed.timed(pythons.uv(), "pip", "install", "--python", home / "bin/python", *packages)
    (folder / "python/cp39-cp39").symlink_to(home.name)
    return prepared


def cibuildwheel(folder, cell, setup, torch_site, site_inside):
    """Build one wheel, with torch mounted at ``site_inside``."""
    compilers, tools = setup.toolchain.compilers, workspace.tools(setup)
    mounts = {path: path for path in (*setup.toolchain.mounts.values(), tools)}
    mounts |= {folder / "python": "/opt/python", folder / "ccache": "/ccache", torch_site: site_inside}
    volumes = " ".join(f"--volume={outside}:{inside}" for outside, inside in mounts.items())
    variables = {
        "PATH": f"$PATH:{tools}/bin",
        "CC": f"{tools}/bin/ccache {compilers.cc}",
        "CXX": compilers.cxx,
        "LDSHARED": f"{compilers.cxx} -shared",
        "LDCXXSHARED": f"{compilers.cxx} -shared",
        "NVCC": f"{tools}/bin/ccache {compilers.device} -ccbin {compilers.cxx}",
        "CUDA_HOME": Path(compilers.library_dir).parent,
        "TORCH_FOLDER": f"{site_inside}/torch",
        "TORCH_CUDA_ARCH_LIST": spellings.spell(cell.archs, "torch"),
        "MAX_JOBS": slots.capacity(),
        "CCACHE_DIR": "/ccache",
    }
    options = {
        "CIBW_BUILD": f"{pythons.tag(cell.python)}-manylinux_x86_64",
        "CIBW_CONTAINER_ENGINE": f"docker; disable_host_mount: true; create_args: --network=host {volumes}",
        "CIBW_MANYLINUX_X86_64_IMAGE": setup.engine.build_image().name,
        "CIBW_ENVIRONMENT": " ".join(f'{name}="{value}"' for name, value in variables.items()),
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_REPAIR_WHEEL_COMMAND": "python -m auditwheel repair -w {dest_dir} {wheel}",
    }
    argv = [sys.executable, "-m", "cibuildwheel", "--output-dir", tempfile.mkdtemp(dir=folder)]
    return build_speed.timed(*argv, cwd=PROJECT, env={**os.environ, **options})


def loops(folder, prepared):
    """The seconds of the usual loop, and of one that gives each torch the same path for every Python.

    The first Python's builds are the same in both, and so run once.
    """
    first_python = prepared[0][0].python
    usual = tuned = 0
    for job, setup, site in prepared:
        for cell in job.cells:
            seconds = cibuildwheel(folder, cell, setup, site, site_path(cell.python))
            usual += seconds
            if cell.python != first_python:
                seconds = cibuildwheel(folder, cell, setup, site, site_path(first_python))
            tuned += seconds
    return usual, tuned


def site_path(python):
    return f"/venv/lib/python{python}/site-packages"


def main():
    downloads = store.cache_dir() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=downloads.parent) as name:
        folder = Path(name)
        (folder / "cache").mkdir()
        (folder / "cache/downloads").symlink_to(downloads)
        os.environ["WHEELMATRIX_CACHE_DIR"] = str(folder / "cache")
        plan = planner.plan(PROJECT)
        prepared = prepare(folder, plan)
        prepared.sort(key=lambda entry: entry[0].python_version)
        print("everything is installed", flush=True)

        command = ["-m", "wheelmatrix", "build", "-f", PROJECT, "-o", folder / "wheelhouse"]
        ours = build_speed.timed(sys.executable, *command)
        assert len(list(folder.glob("wheelhouse/*.whl"))) == len(plan.cells)
        print(f"wheelmatrix: {len(plan.cells)} wheels in {ours:.0f} s", flush=True)
        for log in sorted(folder.glob("wheelhouse/logs/*.log")):
            print(" ", log.stem, *re.findall("objects: .*", log.read_text()), flush=True)
        usual, tuned = loops(folder, prepared)
    print(f"the loop with ccache: {usual:.0f} s; ours is {usual / ours:.2f}x faster (target: 3x)")
    print(f"with one path of torch for all Pythons: {tuned:.0f} s; ours is {tuned / ours:.2f}x faster")


if __name__ == "__main__":
    main()
