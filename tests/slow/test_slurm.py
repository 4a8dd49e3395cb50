"""examples/slurm on a real Slurm of one node, on loopback."""

import contextlib
import getpass
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.projects import CPU, empty_cache
from support.servers import HOST, free_port
from support.tools import ROOT, lacking, need, wheelmatrix
from support.waiting import until
from support.workflows import stalling_project

CONFIG = """\
ClusterName=test
SlurmctldHost={node}({host})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
NodeName={node} NodeAddr={host} CPUs=2
PartitionName=all Nodes={node} Default=YES
"""
MATRIX = f"""\
package: {ROOT / "examples/saxpy"}
engine: local
arch-sets: {{ampere: 8.0, hopper: 9.0}}
builds:
  - {{cuda: 12.8, arch-sets: [ampere, hopper]}}
  - {{cpu: true, cpu-level: [v1, v3]}}
"""


def wait_for(ready, what, seconds=60):
    until(ready, f"{what} to start", seconds, pause=0.5)


@pytest.fixture
def slurm():
    """The environment in which Slurm's commands reach a cluster that lives as long as the test."""
    node = socket.gethostname()
    if socket.gethostbyname(node) != HOST:
        lacking(f"Slurm listens on the address of this host's name, which is not {HOST}")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short enough for a socket.
        folder.chmod(0o755)
        values = {
            "node": node.partition(".")[0],
            "ports": (free_port(), free_port()),
            "user": getpass.getuser(),
        }
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=HOST, **values))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

        def start(program, *args):
            daemon = stack.enter_context(subprocess.Popen([need(program), *args], env=env))
            stack.callback(daemon.terminate)

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        sinfo = [need("sinfo"), "--noheader", "--format=%t"]
        wait_for(lambda: subprocess.run(sinfo, env=env, capture_output=True).stdout == b"idle\n", "Slurm")
        yield env


def wheels(folder):
    return {wheel.name: hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in folder.glob("*.whl")}


def test_an_array_of_shards_gives_the_wheels_of_one_build(tmp_path, slurm):
    (matrix := tmp_path / "matrix.yaml").write_text(MATRIX)
    # Each side has a cache of its own, so that neither can reuse the other's wheels or objects.
    wheelmatrix(
        "build", "-f", matrix, "-o", tmp_path / "whole", env={"WHEELMATRIX_CACHE_DIR": str(tmp_path / "a")}
    )

    argv = [ROOT / "examples/slurm/submit.sh", matrix, "4", tmp_path / "sharded"]
    env = slurm | {"WHEELMATRIX_CACHE_DIR": str(tmp_path / "b")}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr

    per_shard = [len(wheels(tmp_path / f"sharded.shards/{number}")) for number in (1, 2, 3, 4)]
    assert per_shard == [2, 1, 1, 0]
    assert wheels(tmp_path / "sharded") == wheels(tmp_path / "whole")
    assert len(list(tmp_path.glob("sharded.shards/share-1-*"))) == 2


def test_a_task_that_reaches_its_time_limit_goes_on_in_its_next_attempt(tmp_path, slurm):
    stalled = tmp_path / "stalled"
    project = stalling_project(tmp_path, stalled).matrix(CPU)
    argv = [ROOT / "examples/slurm/submit.sh", project.folder / "matrix.yaml", "1", project.output]
    env = slurm | empty_cache(tmp_path / "cache")
    with subprocess.Popen(argv, env=env) as submitted:
        wait_for(stalled.exists, "the build", seconds=600)
        # As if the next attempt ran on another node, and as if the time limit were near.
        shutil.rmtree(tmp_path / "cache/objects")
        subprocess.run(
            ["scancel", "--batch", "--signal=USR1", "--name=wheelmatrix-build"], env=env, check=True
        )
        assert submitted.wait(timeout=900) == 0
    assert project.answer() == 42
    assert "0 compiled, 4 from the cache" in project.log()

    # With a node to spare, the one job is precompiled in two shares, and the last step compiles nothing.
    project.write({"b.cpp": "int b2;\n", "c.cpp": "int c2;\n"})
    shutil.rmtree(project.output)
    argv[2] = "2"
    subprocess.run(argv, env=env, check=True, timeout=900)
    assert len(list(tmp_path.glob("wheelhouse.shards/share-1-*"))) == 2
    assert "0 compiled, 4 from the cache" in project.log()
