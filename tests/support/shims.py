"""The shim without a build around it: as a value, or installed in front of real compilers."""

import functools
import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from packaging.version import Version

from support.compilers import cuda_prefix
from support.tools import need
from wheelmatrix.builder import command_log
from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.builder.workspace.programs import read_trace
from wheelmatrix.shim import rewriting
from wheelmatrix.shim.command import Command
from wheelmatrix.shim.config import Config
from wheelmatrix.toolchain import conda, tools
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import store

ROLES = ("cc", "c++", "nvcc", "hipcc", "clang")


def config(**changes):
    plain = Config(
        root="/job",
        home="/home",
        shared_folders=[],
        compilers={role: f"/real/{role}" for role in ROLES},
        flags={role: [] for role in ROLES},
        nvcc_takes_seed=False,
        nvcc_takes_threads=True,
        maps_file_prefix=True,
        archs=[],
        arch_flags="auto",
        march="-march=x86-64",
        above_cpu_level=["-mavx"],
        python_aliases={},
        ccache="ccache",
        ccache_env={},
        cache_salt="",
    )
    return plain._replace(**changes)


def rewritten(line, role="nvcc", env=None, **changes):
    """A command as the shim would run it."""
    args = line.split() if isinstance(line, str) else line
    command = Command(config(**changes), role, args, {} if env is None else env)
    rewriting.rewrite(command)
    return command


@functools.cache
def _tools():
    return conda.install("tools", conda.solve(tools.SPECS))


def cuda(version="12.8", archs=("sm_80",)):
    """The settings for conda-forge's nvcc."""
    prefix = cuda_prefix(version)
    host = str(prefix / "bin/x86_64-conda-linux-gnu-g++")
    compilers = {"cc": host.replace("g++", "gcc"), "c++": host, "nvcc": str(prefix / "bin/nvcc")}
    takes_seed = Version(version) >= Version("12.9")
    return {"compilers": compilers, "archs": list(archs), "nvcc_takes_seed": takes_seed}


def hip(archs=("gfx906",)):
    return {
        "compilers": {"cc": need("gcc"), "c++": need("g++"), "hipcc": need("hipcc")},
        "archs": list(archs),
    }


class Job:
    """A job's folder with the shim in it. Jobs under one parent share an object cache and ``shared``."""

    def __init__(self, parent, name="job", files=None, shared=(), **changes):
        self.root = Path(parent, name)
        self.project = self.root / "project"
        self.home = self.root / "wheelmatrix"
        shutil.rmtree(self.root, ignore_errors=True)
        for folder in (self.project, self.home, self.root / "tmp"):
            folder.mkdir(parents=True)
        (self.home / "tools").symlink_to(_tools())
        changes.setdefault("compilers", {"cc": need("gcc"), "c++": need("g++")})
        self.config = config(
            root=str(self.root),
            home=str(self.home),
            shared_folders=[str(store.cache_dir()), str(Path(parent, "shared")), *map(str, shared)],
            ccache=str(self.home / "tools/bin/ccache"),
            ccache_env=shim_config.ccache_environment(str(self.root), Path(parent, "objects"), ""),
            **changes,
        )
        shim_config.write(self.home, self.config, {f"bin/{role}": role for role in self.config.compilers})
        self.write(files or {})

    def write(self, files):
        """Write files into the project. A name may also be an absolute path."""
        for name, content in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    def observe(self, script, code=0):
        """Run shell commands under the observer, and return its report."""
        folder = self.home / "observer"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (self.home / "records/server").unlink(missing_ok=True)
        if not (self.home / "strace").exists():
            (self.home / "strace").symlink_to(tools.install_strace(Pins()))
            shutil.copytree(Path(read_trace.__file__).parent, self.home / "programs")
        settings = read_trace.Settings(
            covered=[str(self.root), *self.config.shared_folders, self.config.ccache_env["CCACHE_DIR"]],
            shared=[],
            downloads=str(self.root.parent / "downloads"),
            work_trees=[str(self.project)],
            outer_folders=[],
            withholds_repository=False,
        )
        (folder / "settings.json").write_text(json.dumps(settings))
        (folder / "calls").write_text(",".join(f"?{call}" for call in read_trace.CALLS))
        self.run(f"sh {self.home}/programs/launch.sh sh -ec {shlex.quote(script)} >output 2>&1", code)
        return json.loads((folder / "report.json").read_text())

    def run(self, script, code=0):
        """Run shell commands in the project, and return what they printed."""
        env = {"PATH": f"{self.home}/bin:{os.environ['PATH']}", "TMPDIR": str(self.root / "tmp")}
        env["HIP_PLATFORM"] = "amd"
        done = subprocess.run(
            ["sh", "-ec", script], cwd=self.project, env=env, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stdout

    @property
    def records(self):
        return command_log.read(self.home / "records")
