"""What the benchmarks of whole builds share: wheelmatrix and cibuildwheel, set up alike.

Both run on docker, in the same image, with the same compilers and cores. Compiler caches start cold.
Toolchains, Pythons and build requirements are installed before the clock starts.
"""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from wheelmatrix.builder import request, slots
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.setups import Setups
from wheelmatrix.builder.workspace import shared, workspace
from wheelmatrix.engine import images
from wheelmatrix.planning import planner
from wheelmatrix.source import snapshot
from wheelmatrix.toolchain import conda, pythons, uv
from wheelmatrix.toolchain.tools import install_strace
from wheelmatrix.util import process, store
from wheelmatrix.vendors import spellings

_WHEELMATRIX = ("-m", "wheelmatrix")
_CCACHE_LAUNCHER = Path(__file__).with_name("ccache_launcher.sh")
_CCACHE_SETTINGS = {
    "CCACHE_DIR": "/ccache",
    "CCACHE_DEPEND": "1",
    "CCACHE_BASEDIR": "/project",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros,locale",
    "CCACHE_UMASK": "000",
}
_NOT_VENDORED = ("libtorch*", "libc10*", "libcudart*")


@contextlib.contextmanager
def own_cache(folder):
    """Give wheelmatrix a cache in a folder. It shares only this machine's downloads, and is never trimmed."""
    downloads = store.cache_dir() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    if not (folder / "cache/downloads").exists():
        (folder / "cache").mkdir(parents=True, exist_ok=True)
        (folder / "cache/downloads").symlink_to(downloads)
    variables = {"WHEELMATRIX_CACHE_DIR": str(folder / "cache"), "WHEELMATRIX_CACHE_SIZE": "1TB"}
    with mock.patch.dict(os.environ, variables):
        yield


@contextlib.contextmanager
def bench_for(project, engine="docker"):
    """A bench in a temporary folder, with an empty cache."""
    store.cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.cache_dir()) as name, own_cache(Path(name)):
        bench = Bench(project, Path(name), engine)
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
        # cibuildwheel runs its own helpers on this one, whatever it builds.
        for_helpers = self._folder / "python/cp39-cp39"
        if not for_helpers.exists():
            store.remove(self._folder / "python")  # A killed run may have left half of it.
            for python in {job.python for job in self.plan.jobs}:
                home = self._install_peers_python(python)
            for_helpers.symlink_to(home.name)

    def build(self, program=_WHEELMATRIX, only=()):
        """``program`` is what Python is told to run, and ``only`` are the jobs to build, if not all."""
        options = ["-f", self._project, "-o", self.wheelhouse, f"--engine={self._engine}"]
        options += [f"--only={job.id}" for job in only]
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
        return self._run_cibuildwheel(job, versions, self._project, mounts, variables)

    def _run_cibuildwheel(self, job, versions, source, mounts, variables, not_vendored=()):
        runtime, image = self._setups.get(job).engine.build_image()
        excludes = shlex.join(f"--exclude={pattern}" for pattern in not_vendored)
        repair = f"python -m auditwheel repair {excludes} -w {{dest_dir}} {{wheel}}"
        with runtime.tracked([]) as flags:
            create_args = shlex.join([*flags, *_volumes(mounts)])
            options = {
                "CIBW_BUILD": " ".join(f"{pythons.tag(version)}-manylinux_x86_64" for version in versions),
                "CIBW_CONTAINER_ENGINE": f"docker; disable_host_mount: true; create_args: {create_args}",
                "CIBW_MANYLINUX_X86_64_IMAGE": image,
                "CIBW_ENVIRONMENT": " ".join(f'{name}="{value}"' for name, value in variables.items()),
                "CIBW_BUILD_FRONTEND": "build; args: --no-isolation --skip-dependency-check",
                "CIBW_REPAIR_WHEEL_COMMAND": repair,
            }
            argv = [sys.executable, "-P", "-m", "cibuildwheel", "--output-dir", self._folder / "peer-wheels"]
            return _timed(*argv, cwd=source, env=os.environ | options)

    def _peers_python(self, version):
        """cibuildwheel looks for its Pythons where a manylinux image has them."""
        tag = pythons.tag(version)
        return self._folder / "python" / f"{tag}-{tag}"

    def _install_peers_python(self, version):
        home = self._peers_python(version)
        conda.install_at(home, conda.solve(pythons.specs(version)), runs_at=f"/opt/python/{home.name}")
        packages = ["pip", "build", "setuptools", "auditwheel", "--compile-bytecode"]
        _timed(uv.program(), "pip", "install", "--python", home / "bin/python", *packages)
        return home


class TorchBench(Bench):
    """For an unmodified project that uses torch's ``BuildExtension``.

    The peer has the project, torch and the compilers at the same paths for every Python.
    """

    def conditions(self):
        """What both sides build and build with, apart from wheelmatrix's own code."""
        found = [_CCACHE_LAUNCHER.read_text(), _CCACHE_SETTINGS]
        for job in self.plan.jobs:
            setup = self._setups.get(job)
            found += [job.options.package, job.options.env, job.python, job.archs, setup.engine.image]
            found += [setup.toolchain.packages, [str(pin) for pin in (*setup.torch, *setup.requirements)]]
        return found

    def tuned_cibuildwheel(self, job, archs, compilers, lane):
        """Build one wheel through ccache. Returns the seconds, and ccache's statistics.

        Builds that run at the same time need different lanes, or each overwrites the other's cache entries.
        """
        launcher = [f"/peer/{_CCACHE_LAUNCHER.name}"]
        with self._peers_folder(job, archs, compilers, launcher) as (folder, mounts, variables):
            variables |= _CCACHE_SETTINGS | {"CCACHE_STATSLOG": "/peer/statistics", "CCACHE_NAMESPACE": lane}
            (self._folder / "ccache").mkdir(exist_ok=True)
            mounts[self._folder / "ccache"] = "/ccache"
            mounts[self._peers_python(job.python) / f"include/python{job.python}"] = "/python-include"
            seconds = self._run_cibuildwheel(
                job, [job.python], folder / "project", mounts, variables, _NOT_VENDORED
            )
            lines = (folder / "statistics").read_text().splitlines()
        return seconds, Counter(line for line in lines if not line.startswith("#"))

    def pip_wheel(self, job):
        """Build one wheel with all of a job's archs: no ccache, no repair and no test."""
        runtime, image = self._setups.get(job).engine.build_image()
        python = f"/opt/python/{self._peers_python(job.python).name}/bin/python"
        with (
            self._peers_folder(job, job.archs, slots.capacity(), []) as (_, mounts, variables),
            runtime.tracked([]) as flags,
        ):
            exports = " ".join(f'{name}="{value}"' for name, value in variables.items())
            command = f"{exports} {python} -m pip wheel --no-build-isolation --no-deps -w /tmp /peer/project"
            return _timed("docker", "run", *flags, *_volumes(mounts), image, "sh", "-c", command)

    @contextlib.contextmanager
    def _peers_folder(self, job, archs, compilers, launcher):
        """Make the container's ``/peer``, which holds the source and a toolkit folder.

        Yields the folder, the mounts and the variables. ``launcher`` goes in front of each compiler.
        """
        setup = self._setups.get(job)
        installs = shared.install(job, setup)
        real = setup.toolchain.compilers
        toolkit = Path(real.library_dir).parent
        # torch's headers include cuBLAS's and others, which come with the wheels that torch depends on.
        wheels = [path.relative_to(installs["torch"]) for path in installs["torch"].glob("nvidia/*/include")]
        headers = [f"-idirafter/torch/{path}" for path in sorted(wheels)]
        # Without ninja, BuildExtension ignores PYTORCH_NVCC. It always honours CUDA_HOME.
        commands = {
            "gcc": [real.cc, *headers],
            "g++": [real.cxx, *headers],
            "nvcc": [real.device, *(f"-Xcompiler={flag}" for flag in headers)],
        }

        folder = self._folder / "peer" / job.python
        store.remove(folder)
        (folder / "bin").mkdir(parents=True)
        shutil.copy(_CCACHE_LAUNCHER, folder)
        for name, command in commands.items():
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(launcher + command)} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        (folder / "include").symlink_to(toolkit / "include")
        (folder / "lib64").symlink_to(real.library_dir)
        snapshot.copy(setup.source, folder / "project", whole_seconds=True)

        mounts = {path: path for path in (*setup.toolchain.mounts.values(), installs["tools"])}
        mounts |= {installs["site"]: "/site:ro", installs["torch"]: "/torch:ro"}
        mounts |= {self._folder / "python": "/opt/python", folder: "/peer"}
        variables = {
            "PATH": f"/peer/bin:$PATH:/site/bin:{installs['tools']}/bin",
            "PYTHONPATH": "/site:/torch",
            "CC": "/peer/bin/gcc",
            "CXX": "/peer/bin/g++",
            "LDSHARED": "/peer/bin/g++ -shared",
            "LDCXXSHARED": "/peer/bin/g++ -shared",
            "CUDA_HOME": "/peer",
            "TORCH_CUDA_ARCH_LIST": spellings.spell(archs, "torch"),
            "MAX_JOBS": compilers,
            **job.options.env,
        }
        try:
            yield folder, mounts, variables
        finally:
            setup.engine.reclaim(folder)


def _volumes(mounts):
    return [f"--volume={outside}:{inside}" for outside, inside in mounts.items()]


def _timed(*argv, **options):
    start = time.perf_counter()
    done = process.run(argv, **options)
    assert done.ok, done.output[-8000:]
    return time.perf_counter() - start
