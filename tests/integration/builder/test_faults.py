"""Signals, dead containers, damage and contention. Nothing is half written, and the same command finishes."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path

import pytest
from support.engines import need_engine
from support.projects import CPU, HOST, Project, empty_cache, statuses
from support.tools import command, lacking, need, wheelmatrix_json
from support.waiting import until

from wheelmatrix.release import files
from wheelmatrix.util import store

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def wait_for(condition, process=None, pause=0.005):
    def is_met():
        found = condition()
        assert found or process is None or process.poll() is None, "the build ended first"
        return found

    return until(is_met, "the build", seconds=300, pause=pause)


def running(word):
    found = []
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError):  # A process may end between any two looks at it.
            found += [entry] * ((entry / "cmdline").read_bytes() == f"sleep\0{word}\0".encode())
    return found


@contextlib.contextmanager
def started(project, env=None):
    argv, env = command(*project.arguments()), {**os.environ, **(env or {})}
    with subprocess.Popen(
        argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as build:
        try:
            yield build
        finally:
            build.kill()


def stop(build, number, *, may_have_ended=False):
    build.send_signal(number)
    errors = build.communicate(timeout=60)[1]
    stopped = -number if number == signal.SIGKILL else 130
    assert build.returncode in ((0, stopped, -number) if may_have_ended else (stopped,)), errors
    assert "Traceback" not in errors


def assert_whole(project):
    for wheel in project.wheels:
        with zipfile.ZipFile(wheel) as archive:
            assert archive.testzip() is None
    if (project.output / "manifest.json").exists():
        for record in files.read(project.output).wheels:
            assert store.file_digest(project.output / record.file) == record.sha256


def hanging(tmp_path, engine):
    """A project whose second Python hangs for as long as a flag file exists."""
    nap = f"900.{uuid.uuid4().int % 10**9}"
    project = Project(tmp_path, {"a.cpp": HOST})
    (tmp_path / "flags").mkdir()
    (flag := tmp_path / "flags/hang").touch()
    hook = f"if [ -e '{flag}' ] && python -V | grep -q 3.12; then sleep {nap} & sleep {nap}; fi"
    # Only the folders that the matrix names are mounted into a container.
    settings = {"before_build": hook, "repair": {"library-path": [str(flag.parent)]}}
    return project.matrix(CPU, python=["3.11", "3.12"], engine=engine, **settings), nap, flag


def containers_of(pid):
    argv = ["docker", "ps", "--all", "--filter=label=wheelmatrix.owner", "--format={{.ID}} {{.Labels}}"]
    return [
        line.split()[0]
        for line in subprocess.check_output(argv, text=True).splitlines()
        if f".{pid}." in line
    ]


@pytest.mark.parametrize(
    ("engine", "number"),
    [
        *(("local", n) for n in SIGNALS),
        ("docker", signal.SIGTERM),
        pytest.param("docker", signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_a_signal_during_a_compile(tmp_path, engine, number):
    if engine != "local":
        need_engine(engine)
    project, nap, flag = hanging(tmp_path, engine)
    with started(project) as build:
        wait_for(lambda: running(nap) and project.wheels, build)
        stop(build, number)
    assert_whole(project)
    assert len(project.wheels) == 1
    if number != signal.SIGKILL:
        assert not running(nap)
        assert engine == "local" or not containers_of(build.pid)

    flag.unlink()
    project.build()
    assert len(project.wheels) == 2
    assert not running(nap)
    assert engine == "local" or not containers_of(build.pid)


def test_signals_during_a_toolchain_install(tmp_path):
    project, env = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU), empty_cache(tmp_path / "cache")
    for number in SIGNALS:
        shutil.rmtree(tmp_path / "cache/toolchains", ignore_errors=True)
        with started(project, env) as build:
            wait_for(lambda: any(tmp_path.glob("cache/toolchains/cpu-*/*")), build)
            stop(build, number)
    project.build(env=env)
    assert project.answer() == 42

    # A damaged toolchain, damaged objects and a damaged finished job are each made again.
    (compiler,) = tmp_path.glob("cache/toolchains/cpu-*/bin/*-gnu-g++")
    compiler.unlink()
    for path in (*tmp_path.glob("cache/jobs/*/*.whl"), *tmp_path.glob("cache/objects/ccache/?/?/*")):
        path.write_bytes(path.read_bytes()[:50])
    shutil.rmtree(project.output)
    project.build(env=env)
    assert project.answer() == 42


@pytest.mark.parametrize("sign", [".cpu*", ".*manifest.json*"], ids=["slice", "manifest"])
def test_signals_while_the_wheelhouse_is_written(tmp_path, sign):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    project.build()
    for number in SIGNALS:
        shutil.rmtree(project.output)
        with started(project) as build:
            wait_for(lambda: any(project.output.glob(sign)) or project.wheels, pause=0)
            stop(build, number, may_have_ended=True)
        assert build.returncode != 0 or project.wheels
        assert_whole(project)
        project.build()
        assert project.answer() == 42
        assert not any(project.output.glob(f"*{store.PARTIAL}"))


@pytest.mark.slow
def test_a_container_that_dies_twice_fails_its_cell_alone(tmp_path):
    """The first death breaks the trace off, so the job starts again without the tracer."""
    need_engine("docker")
    project, nap, flag = hanging(tmp_path, "docker")

    def kill_the_container():
        subprocess.run(["docker", "kill", *containers_of(build.pid)], check=True, capture_output=True)

    with started(project) as build:
        wait_for(lambda: running(nap) and project.wheels, build)
        of_first_try = set(running(nap))
        kill_the_container()
        wait_for(lambda: set(running(nap)) - of_first_try, build)
        flag.unlink()
        kill_the_container()
        build.communicate(timeout=120)
    assert build.returncode == 1
    assert [failure["cell"] for failure in project.manifest["failed"]] == ["cpu-cp312-x86_64"]
    assert not containers_of(build.pid)
    project.build()
    assert len(project.wheels) == 2


@pytest.mark.slow
def test_an_engine_that_dies(tmp_path):
    """The daemon is shared, so it dies for this build alone: a relay in front of its socket is ended."""
    need_engine("docker")
    project, nap, flag = hanging(tmp_path, "docker")
    address = Path(tempfile.gettempdir(), f"relay-{uuid.uuid4().hex}")
    argv = [need("socat"), "-t600", f"UNIX-LISTEN:{address},fork", "UNIX-CONNECT:/var/run/docker.sock"]
    with subprocess.Popen(argv, start_new_session=True) as relay:
        try:
            wait_for(address.exists)
            with started(project, {"DOCKER_HOST": f"unix://{address}"}) as build:
                wait_for(lambda: running(nap) and project.wheels, build)
                os.killpg(relay.pid, signal.SIGKILL)
                errors = build.communicate(timeout=120)[1]
        finally:
            relay.terminate()
            address.unlink(missing_ok=True)
    assert build.returncode == 1, errors
    assert_whole(project)
    assert len(project.wheels) == 1
    flag.unlink()
    project.build()
    assert len(project.wheels) == 2
    assert not containers_of(build.pid)


def doctors_check_of_podman(folder, start):
    """What `doctor` says of a podman that runs a script before it serves its API on $socket."""
    real = need(need_engine("podman"))
    script = f'if [ "$2" = service ]; then socket=${{4#unix://}}; {start}; fi\nexec {real} "$@"'
    (wrapper := folder / "podman").write_text(f"#!/bin/sh\n{script}\n")
    wrapper.chmod(0o755)
    checks = wheelmatrix_json("doctor", env={"PATH": f"{folder}:{os.environ['PATH']}"})["checks"]
    (check,) = (check for check in checks if check["name"] == "engine podman")
    return check


@pytest.mark.slow
def test_a_podman_that_starts_slowly_is_waited_for(tmp_path):
    assert doctors_check_of_podman(tmp_path, "sleep 6")["available"]


def test_a_podman_whose_socket_exists_before_it_listens_is_waited_for(tmp_path):
    bind = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])"
    start = f'{sys.executable} -c "{bind}" "$socket" || exit; sleep 0.5; rm "$socket"'
    assert doctors_check_of_podman(tmp_path, start)["available"]


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("exit 125", "podman does not answer;"),
        (r"printf 'In a.conf:\r\npermission denied\n' >&2; exit 125", "(In a.conf: permission denied);"),
        (r"printf '\033[31mbad\n\033[0m' >&2; exit 125", "podman does not answer (bad);"),
        ("seq 100000 >&2; exit 125", " 99999 100000);"),
        ("echo no https://me:hunter2@example.org/v2 >&2; exit 125", "(no https://***@example.org/v2);"),
    ],
)
def test_a_podman_that_does_not_start_is_quoted(tmp_path, start, said):
    check = doctors_check_of_podman(tmp_path, start)
    assert not check["available"]
    assert said in check["detail"]
    assert len(check["detail"]) < 600


def test_an_import_that_could_not_run_is_tried_again(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    project.build()
    manifest = project.output / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"passed"', '"not-run"'))
    assert "compiling" not in project.build().stderr
    assert statuses(project.manifest["wheels"][0])["import"] == "passed"
    assert "objects: " in project.log()


def test_a_hung_compiler_meets_the_timeout_and_its_finished_objects_survive(tmp_path):
    os.mkfifo(pipe := tmp_path / "never.h")
    project = Project(tmp_path, {"a.cpp": HOST, "z.cpp": f'#include "{pipe}"\n'})
    for seconds in (10, 40, 160):  # On a busy machine, a short limit ends the job before it hangs.
        project.matrix(CPU, timeout=f"{seconds}s").build(code=1)
        assert project.manifest["failed"][0]["kind"] == "timeout"
        if "-c z.cpp" in project.log():
            break
    pipe.unlink()
    pipe.touch()
    project.matrix(CPU).build()
    assert "objects: 1 compiled, 2 from the cache" in project.log()


def test_running_out_of_memory_is_retried_with_fewer_jobs(tmp_path):
    killed = tmp_path / "compiler"
    real = '"${CXX%/bin/*}"/toolchain/bin/*-gnu-gcc'
    killed.write_text(f'#!/bin/sh\n[ "$MAX_JOBS" = 1 ] || kill -9 $$\nexec {real} "$@"\n')
    killed.chmod(0o755)
    project = Project(tmp_path, {"a.cpp": HOST})
    done = project.matrix(CPU, jobs=4, env={"CC": str(killed)}).build()
    assert [line[-1] for line in done.stderr.splitlines() if "compiling" in line] == ["4", "2", "1"]
    assert project.answer() == 42


def test_fail_fast_leaves_the_rest_pending(tmp_path):
    project = Project(tmp_path, {"a.cpp": "wrong"}).matrix(CPU, python=["3.11", "3.12"])
    project.build("--fail-fast", code=1)
    assert (len(project.manifest["failed"]), len(project.manifest["pending"])) == (1, 1)


@pytest.mark.parametrize("shared", [True, False], ids=["one wheelhouse", "one cache"])
def test_two_builds_at_once_compile_once(tmp_path, shared):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    with started(project) as first:
        project.output = project.output if shared else tmp_path / "second"
        project.build()
        first.communicate(timeout=300)
    assert first.returncode == 0
    assert project.answer() == 42
    assert sum("objects: " in log.read_text() for log in tmp_path.glob("*/logs/*")) == 1


def test_a_full_disk(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU)
    project.output.mkdir()
    mount = [need("mount"), "-t", "tmpfs", "-o", "size=16k", "tmpfs", project.output]
    if subprocess.run(mount, capture_output=True).returncode:
        lacking("mounting a small disk needs root")
    try:
        assert "No space left" in project.build(code=3).stderr
        assert_whole(project)
        subprocess.run(["mount", "-o", "remount,size=16m", project.output], check=True)
        project.build()
        assert project.answer() == 42
    finally:
        subprocess.run(["umount", project.output], check=True)
