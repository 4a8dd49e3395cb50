"""Whole builds under observation: what they are given when they ask, and when they must run again."""

import json
import os
import subprocess
import uuid
import zipfile

import pytest
from support import servers
from support.checkouts import commit, git, write
from support.engines import need_engine
from support.projects import CPU, HOST, PYPROJECT, Project
from support.tools import command, lacking, need, wheelmatrix

from wheelmatrix.toolchain import tools
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import store

USES_VALUE = {"a.cpp": '#include "value.h"\n' + HOST.replace("42", "VALUE")}


def project_that(folder, code, files=USES_VALUE):
    """A project whose setup.py runs this code first. ``define`` sets the wheel's answer."""
    project = Project(folder, files)
    define = "def define(value): print('#define VALUE', value, file=open('value.h', 'w'))"
    setup = (project.folder / "setup.py").read_text()
    project.write({"setup.py": f"import os, subprocess\n{define}\n{code}\n{setup}"})
    return project


def on(engine):
    return engine if engine == "local" else need_engine(engine)


def build_through(wrapper, project, env=()):
    argv = [*wrapper, *command(*project.arguments())]
    done = subprocess.run(argv, env=os.environ | dict(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def as_an_ordinary_user():
    if os.geteuid():
        return []
    wrapper = [need("unshare"), "--map-user=1000", "--map-group=1000"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        lacking("user namespaces are forbidden")
    return wrapper


@pytest.mark.parametrize("engine", ["local", "docker", pytest.param("podman", marks=pytest.mark.slow)])
def test_a_job_that_downloads_runs_again_and_says_why(tmp_path, engine):
    with servers.file_server(write(tmp_path / "www", {"value": "1"})) as server:
        fetch = f"request.build_opener(request.ProxyHandler({{}})).open('{server.url}/value').read()"
        project = project_that(tmp_path, f"from urllib import request; define(int({fetch}))")
        first = project.matrix(CPU, engine=on(engine)).build().stderr
        write(tmp_path / "www", {"value": "2"})
        second = project.build().stderr
    assert project.answer() == 2
    assert first.count("will run again at every build: it used the network (python") == 1
    assert (second.count("it used the network"), "rebuilding: it used the network" in second) == (1, True)


@pytest.mark.parametrize("engine", ["local", "docker"])
def test_a_build_deep_in_a_checkout_gets_it_when_it_asks_and_keeps_its_folder(tmp_path, engine):
    # No search of the scripts would find this call.
    asks = "define(subprocess.check_output('tig'[::-1] + ' rev-list --count HEAD', shell=True, text=True))"
    files = {**USES_VALUE, "hook.sh": "", "../../above": ""}
    top = tmp_path / uuid.uuid4().hex  # The cache remembers by its folder that a project asked.
    project = project_that(top / "deep", f"{asks}; open('../../above')", files)
    project.output = tmp_path / "wheelhouse"
    project.matrix(CPU, engine=on(engine), before_all="sh hook.sh; sh {project}/hook.sh")
    commit(top)
    project.build()
    assert (project.answer(), project.log().count("starting again: the build asks git")) == (1, 1)
    assert "up to date" in project.build().stderr

    commit(top)
    assert "git's HEAD changed" in project.build().stderr
    assert (project.answer(), "starting again" in project.log()) == (2, False)


@pytest.mark.parametrize("engine", ["local", "docker"])
def test_the_order_of_the_files_times_reaches_the_build(tmp_path, engine):
    compare = "define(int(os.path.getmtime('table') > os.path.getmtime('made')))"
    project = project_that(tmp_path, compare, USES_VALUE | {"table": "", "made": ""}).matrix(
        CPU, engine=on(engine)
    )
    for table_time, answer in [(1000.001, 1), (999.999, 0)]:
        os.utime(project.folder / "made", (1000, 1000))
        os.utime(project.folder / "table", (table_time, table_time))
        project.build()
        assert project.answer() == answer


def test_a_build_that_stops_asking_git_is_not_rebuilt_by_it(tmp_path):
    project = project_that(tmp_path, "define(int(os.path.exists('.git')))\nexec(open('more.py').read())")
    commit(project.matrix(CPU).folder, {"more.py": "open('.git/HEAD')"})
    project.build()
    assert project.manifest["wheels"][0]["provenance"]["checkout"]
    commit(project.folder, {"more.py": ""})
    project.build()
    assert project.answer() == 1
    commit(project.folder)
    assert "packaging again: the commit has changed" in project.build().stderr
    assert "reused a finished compile from the cache" in project.log()
    git(project.folder, "tag", "v1")
    assert "up to date" in project.build().stderr

    store.remove(project.folder / ".git")
    project.build()
    assert project.answer() == 0


def test_where_tracing_is_forbidden_the_build_works_and_runs_again(tmp_path):
    project = project_that(tmp_path, "define(subprocess.getoutput('git rev-list --count HEAD'))")
    commit(project.matrix(CPU).folder)
    # A process can have only one tracer.
    traced = [
        tools.install_strace(Pins()) / "bin/strace",
        "-f",
        "--seccomp-bpf",
        "-etrace=sync",
        "-o/dev/null",
    ]
    reason = "it could not be observed: tracing is forbidden here"
    assert f"will run again at every build: {reason}" in build_through(traced, project)
    assert project.answer() == 1
    assert f"rebuilding: {reason}" in project.build().stderr
    assert "up to date" in project.build().stderr


def test_a_hook_that_a_tracer_would_break_runs_without_one(tmp_path):
    hook = f"{tools.install_strace(Pins())}/bin/strace -o /dev/null true"
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, before_all=hook)
    assert "it could not be observed: strace is a tracer itself" in project.build().stderr


def test_a_job_whose_trace_breaks_off_runs_without_one(tmp_path):
    hook = "tracer=$(awk '/TracerPid/ {print $2}' /proc/$$/status); [ $tracer = 0 ] || kill -9 $tracer"
    project = Project(tmp_path, {"a.cpp": HOST}).matrix(CPU, before_all=hook)
    assert "it could not be observed: the trace broke off" in project.build().stderr


def requirement_with_a_header(folder):
    """A build requirement that no other test has, as a wheel."""
    path = folder / "headers-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("headers/__init__.py", "")
        wheel.writestr("headers/value", f"1 /* {uuid.uuid4()} */")
        wheel.writestr(
            "headers-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: headers\nVersion: 1.0\n"
        )
        wheel.writestr("headers-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("headers-1.0.dist-info/RECORD", "")
    return f"headers @ {path.as_uri()}"


@pytest.mark.parametrize("where", ["with overlays", "without overlays", "docker"])
def test_a_setup_pys_patch_holds_for_its_job_alone(tmp_path, where):
    patch = "import headers; path = headers.__path__[0] + '/value'\nos.system(f'sed -i s/^1/2/ {path}')"
    project = project_that(tmp_path, f"{patch}\ndefine(open(path).read())")
    engine = on("docker" if where == "docker" else "local")
    project.matrix(CPU, engine=engine, build_requires=[requirement_with_a_header(tmp_path)])
    env = {}
    if where == "without overlays":
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/unshare").symlink_to(need("false"))
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    wrapper = as_an_ordinary_user() if engine == "local" else []

    assert "will run again" not in build_through(wrapper, project, env)
    assert project.answer() == 2
    shared = store.cache_dir().glob("toolchains/build-requires-*/headers/value")
    assert {path.read_text()[0] for path in shared} == {"1"}


def test_a_build_requirement_in_a_folder_counts_by_its_files(tmp_path):
    files = {"pyproject.toml": PYPROJECT.replace("tiny", "helper"), "helper.py": "VALUE = 1"}
    helper = write(tmp_path / "helper", files)
    project = project_that(tmp_path, "import helper; define(helper.VALUE)")
    project.matrix(CPU, build_requires=[f"helper @ {helper.as_uri()}"]).build()
    assert "up to date" in project.build().stderr
    os.utime(write(helper, {"helper.py": "VALUE = 2"}) / "helper.py", (1e9, 1e9))
    assert "the source of helper changed" in project.build().stderr
    assert project.answer() == 2
    assert {path.name for path in helper.iterdir()} == set(files)


def test_a_locked_wheel_file_that_is_replaced_is_refused_until_it_is_locked_again(tmp_path):
    helper = tmp_path / "helper-1-py3-none-any.whl"

    def write_helper(value):
        with zipfile.ZipFile(helper, "w") as wheel:
            wheel.writestr("helper.py", f"VALUE = {value}")
            wheel.writestr("helper-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1\n")
            wheel.writestr("helper-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr("helper-1.dist-info/RECORD", "")

    project = project_that(tmp_path, "import helper; define(helper.VALUE)")
    project.matrix(CPU, build_requires=[f"helper @ {helper.as_uri()}"])
    write_helper(1)
    wheelmatrix("lock", "-f", project.folder)
    project.build()
    write_helper(2)
    assert "lock --update" in project.build(code=2).stderr
    assert project.answer() == 1
    wheelmatrix("lock", "--update", "-f", project.folder)
    project.build()
    assert project.answer() == 2


def test_what_a_backend_asks_for_as_it_runs_counts_by_its_version(tmp_path):
    project = Project(tmp_path, {"a.cpp": HOST, "setup.cfg": "[options]\nsetup_requires = six"}).matrix(CPU)
    assert "will run again" not in project.build().stderr
    assert "up to date" in project.build().stderr

    (entry,) = json.loads((project.output / ".wheelmatrix.json").read_text()).values()
    (versions,) = entry["observation"]["packages"].values()
    assert [version.partition("==")[0] for version in versions] == ["six"]
