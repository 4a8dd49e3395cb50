"""What the benchmarks of whole builds share: wheelmatrix and cibuildwheel, set up alike.

Both run on docker, in the same image, with the same compilers and cores. Compiler caches start cold.
Toolchains, Pythons and build requirements are installed before the clock starts.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from wheelmatrix.builder import request, slots
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.setups import Setups
from wheelmatrix.builder.workspace import shared, workspace
from wheelmatrix.engine import images
from wheelmatrix.planning import planner
from wheelmatrix.toolchain import conda, pythons, uv
from wheelmatrix.toolchain.tools import install_strace
from wheelmatrix.util import store
from wheelmatrix.vendors import spellings

_WHEELMATRIX = ("-m", "wheelmatrix")


@contextlib.contextmanager
def bench_for(project, engine="docker"):
    """A bench in a folder of its own, with an empty cache that shares only this machine's downloads."""
    downloads = store.cache_dir() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=downloads.parent) as name:
        folder = Path(name)
        (folder / "cache").mkdir()
        (folder / "cache/downloads").symlink_to(downloads)
        with mock.patch.dict(os.environ, WHEELMATRIX_CACHE_DIR=str(folder / "cache")):
            bench = Bench(project, folder, engine)
            bench.install()
            print("everything is installed", flush=True)
            yield bench


class Bench:
    """Builds one project with either tool. Each way to build returns its seconds."""

    def __init__(self, project, folder, engine):
        self.plan = planner.plan(project)
        self.wheelhouse = folder / "wheelhouse"
        self._project = project
        self._folder = folder
        self._engine = engine
        self._setups = Setups(self.plan, request.Request(output=self.wheelhouse, engine=engine), Progress())

    def install(self):
        for job in self.plan.jobs:
            setup = self._setups.get(job)
            shared.install(job, setup)
            install_strace(setup.pins)
            if image := setup.engine.build_image():
                images.ready(image.runtime, images.Image(image.name, setup.engine.image), job.python_version)
            setup.engine.clean_room("2.28")
        for python in {job.python for job in self.plan.jobs}:
            home = self._install_peers_python(python)
        # cibuildwheel runs its own helpers on this one, whatever it builds.
        (self._folder / "python/cp39-cp39").symlink_to(home.name)

    def build(self, program=_WHEELMATRIX):
        """``program`` is what Python is told to run."""
        options = ["-f", self._project, "-o", self.wheelhouse, f"--engine={self._engine}"]
        return _timed(sys.executable, *program, "build", *options)

    def cold_build(self, program=_WHEELMATRIX):
        for made in ("wheelhouse", "cache/jobs", "cache/objects"):
            store.remove(self._folder / made)
        seconds = self.build(program)
        assert len(list(self.wheelhouse.glob("*.whl"))) == len(self.plan.cells)
        assert any(" 0 from the cache" in log.read_text() for log in self.wheelhouse.glob("logs/*.log"))
        return seconds

    def cibuildwheel(self, job, archs, versions, *, ccache=False, torch_at=""):
        """Build a wheel for each Python version, with the job's toolchain and its torch at ``torch_at``."""
        setup = self._setups.get(job)
        compilers = setup.toolchain.compilers
        tools = workspace.tools(setup)
        launcher = f"{tools}/bin/ccache " if ccache else ""
        mounts = {path: path for path in (*setup.toolchain.mounts.values(), tools)}
        mounts |= {self._folder / "python": "/opt/python", self._folder / "ccache": "/ccache"}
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
        if torch_at:
            mounts[shared.install(job, setup)["torch"]] = torch_at
            variables["TORCH_FOLDER"] = f"{torch_at}/torch"

        volumes = " ".join(f"--volume={outside}:{inside}" for outside, inside in mounts.items())
        engine = f"docker; disable_host_mount: true; create_args: --network=host {volumes}"
        options = {
            "CIBW_BUILD": " ".join(f"{pythons.tag(version)}-manylinux_x86_64" for version in versions),
            "CIBW_CONTAINER_ENGINE": engine,
            "CIBW_MANYLINUX_X86_64_IMAGE": setup.engine.build_image().name,
            "CIBW_ENVIRONMENT": " ".join(f'{name}="{value}"' for name, value in variables.items()),
            "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
            "CIBW_REPAIR_WHEEL_COMMAND": "python -m auditwheel repair -w {dest_dir} {wheel}",
        }
        argv = [sys.executable, "-m", "cibuildwheel", "--output-dir", tempfile.mkdtemp(dir=self._folder)]
        return _timed(*argv, cwd=self._project, env=os.environ | options)

    def _install_peers_python(self, version):
        """cibuildwheel looks for its Pythons where a manylinux image has them."""
        tag = pythons.tag(version)
        home = self._folder / "python" / f"{tag}-{tag}"
        conda.install_at(home, conda.solve(pythons.specs(version)), runs_at=f"/opt/python/{home.name}")
        packages = ["pip", "build", "setuptools", "auditwheel", "--compile-bytecode"]
        _timed(uv.program(), "pip", "install", "--python", home / "bin/python", *packages)
        return home


def _timed(*argv, **options):
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return time.perf_counter() - start
