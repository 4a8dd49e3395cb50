"""The closing report, ``times`` and the count of files, over a fake engine."""

import json
import subprocess

import pytest
from support import wheels
from support.fake_build import Notes
from support.tools import need

from wheelmatrix.builder import command_log, context, timing
from wheelmatrix.cli.main import main
from wheelmatrix.machine import resources
from wheelmatrix.planning import planner, shards

CPU = {"cpu": True}
PYTHONS = ["3.11", "3.12"]
PY3_HINT = "`python-tag: py3` would make one wheel"


def compiled(file, seconds, started=0, **more):
    record = {"argv": ["c++"], "cwd": "/", "code": 0, "unit": f"{file} -> {file}.o", "cache": "miss"}
    return record | {"seconds": seconds, "started": started, "ended": started + seconds} | more


@pytest.fixture
def run(fake, monkeypatch, capsys):
    """Runs a command on the fake project, on a machine with two cores, and returns what it printed."""
    monkeypatch.setattr(context, "Collaborators", lambda: fake.collaborators)
    monkeypatch.setattr(resources, "cores", lambda: 2)
    monkeypatch.setattr(resources, "memory", lambda: 64 << 30)

    def run(command, *words, code=0):
        folder = ["-o", str(fake.output)] if command == "build" else [str(fake.output)]
        assert main([command, *folder, "-f", str(fake.source / "matrix.yaml"), *words]) == code
        printed = capsys.readouterr()
        return printed.err if command == "build" else printed.out

    return run


@pytest.fixture
def hints(fake, run):
    """Builds with these compiles in every job, and returns the advice of ``times``."""

    def hints(*commands, **settings):
        fake.world.commands = lambda job: commands
        fake.matrix(CPU, **settings)
        run("build")
        return json.loads(run("times", "--json"))["advice"]

    return hints


def test_a_long_build_ends_with_its_slowest_files_and_what_was_reused(fake, run):
    def commands(job):
        cache = "miss" if job.python == "3.11" else "hit"
        kernels = compiled("k.cu", 90, cache=cache, is_python_free=True)
        if cache == "miss":
            kernels |= {"arch_steps": 4, "reused_arch_steps": 2}
        failed_trial = compiled("trial.c", 500, code=1, ended=0)
        return [kernels, compiled("bind.cpp", 80, needs_python="it uses PyObject"), failed_trial]

    fake.world.commands = commands
    fake.matrix(CPU, python=PYTHONS)
    printed = run("build")
    assert (
        "compiling 3 objects took 250 s of CPU time; 1 object came from the cache, which saved 90 s; "
        "2 of nvcc's 4 per-arch steps were reused\n"
        "  slowest: bind.cpp (160 s), k.cu (90 s)\n"
        "  hint: bind.cpp (160 s): compiled once with each Python's headers, since it uses PyObject."
    ) in printed
    assert (
        "from the cache; 1 without Python's headers; 1 with Python's headers, since it uses PyObject; "
        "2 of nvcc's 4 per-arch steps from the cache\n"
    ) in (fake.output / "logs/cpu-cp311-x86_64.log").read_text()

    rows = [" ".join(line.split()) for line in run("times").splitlines()[:3]]
    assert rows == ["file longest compiled reused spent", "bind.cpp 80 s 2 0 160 s", "k.cu 90 s 1 1 90 s"]
    assert json.loads((fake.source / "matrix.times.json").read_text()).keys() == {"seconds"}
    assert "slowest" not in run("build")


def test_a_short_build_says_nothing_of_time(fake, run):
    fake.world.commands = lambda job: [compiled("a.cpp", 50), compiled("b.cpp", 900, cache="hit")]
    fake.matrix(CPU)
    assert "CPU time" not in run("build")


def test_a_file_name_stays_one_line_of_text(fake, run):
    name = "a\n\x1b[31merror: \udcff.cpp"
    fake.world.commands = lambda job: [compiled(name, 100)]
    fake.matrix(CPU)
    for printed in (run("build"), run("times")):
        assert printed.count(r"a\n\x1b[31merror: \udcff.cpp") == 2
    assert json.loads(run("times", "--json"))["files"][0]["longest"] == 100


def test_times_reads_the_logs_of_an_earlier_release_and_lists_all_files_on_request(fake, run):
    (job,) = planner.plan(fake.matrix(CPU).source).jobs
    seconds = {f"k{number}.cu -> k{number}.o": number for number in range(12)}
    (fake.output / "logs").mkdir(parents=True)
    (fake.output / "logs/a.times.json").write_text(json.dumps({"seconds": {shards.timing_key(job): seconds}}))
    (fake.output / "logs/b.times.json").write_text(json.dumps({"seconds": {"gone": {"gone.cu -> o": 99}}}))
    lines = run("times").splitlines()
    assert (lines[1].split()[0], lines[11]) == ("k11.cu", "and 2 more, which -v lists")
    assert lines[-1].startswith("wrote the times of 12 compiles")
    assert "k0.cu" in run("times", "-v")


@pytest.mark.parametrize(
    ("header", "names", "is_advised"),
    [
        ("torch/extension.h", ["torch::Tensor", "torch::zeros_like", "torch::kFloat32"], True),
        ("torch/script.h", [], True),
        ("torch/extension.h", ["torch::Tensor", "torch::autograd"], False),
        ("torch/extension.h", ["torch::kSum"], False),
        ("torch/extension.h", ["PYBIND11_MODULE"], False),
        ("torch/extension.h", ["torch;"], False),
        ("torch/library.h", ["torch::Tensor"], False),
    ],
)
def test_a_file_that_needs_only_aten_is_told_so(hints, header, names, is_advised):
    advice = hints(compiled("a.cu", 100, torch_headers=[header], torch_names=names), jobs=1)
    expected = [f"a.cu (100 s): only ATen is used, but {header} is parsed"] if is_advised else []
    assert [line.partition(". ")[0] for line in advice] == expected


def test_one_python_is_not_told_of_compiles_for_each(hints):
    assert hints(compiled("a.cpp", 100, needs_python="it uses PyObject"), jobs=1) == []


@pytest.mark.parametrize(
    ("commands", "jobs", "words"),
    [
        ([compiled("a.cu", 200), compiled("b.cu", 50)], 2, "a.cu (200 s): compiled alone for 150 s"),
        ([compiled("a.cu", 60), compiled("b.cu", 50, started=60)], 2, "one file at a time"),
        ([compiled("a.cu", 200), compiled("b.cu", 5, started=200)], 2, "a.cu (200 s): compiled alone"),
        ([compiled("a.cu", 200), compiled("b.cu", 195)], 2, ""),
        ([compiled("a.cu", 400, ended=210), compiled("b.cu", 50)], 2, ""),
        ([compiled("a.cu", 60), compiled("b.cu", 50, started=60)], 1, ""),
    ],
    ids=["a long file", "in turn", "in turn with a long file", "balanced", "nvcc's threads", "one core"],
)
def test_idle_cores_are_explained(hints, commands, jobs, words):
    assert [words in line for line in hints(*commands, jobs=jobs)] == ([True] if words else [])


def test_files_are_left_only_where_a_finished_job_had_the_same_recipe(fake, monkeypatch):
    left = []
    monkeypatch.setattr(Notes, "counting", lambda self, job, count: left.append(count().left), raising=False)
    fake.world.commands = lambda job: [compiled("k.cu", 1), compiled("l.cu", 1)]

    def left_at_the_start():
        left.clear()
        fake.build()
        return left

    fake.matrix({"cuda": "13.0", "archs": ["sm_90"]}, python=PYTHONS)
    fake.world.failing_archs = ("sm_90",)
    assert left_at_the_start() == [None, None]
    fake.world.failing_archs = ()
    assert left_at_the_start() == [None, 2]
    fake.write("k.cu", "edited")
    assert left_at_the_start() == [2, 2]
    for name in ("new.cu", "setup.py"):
        fake.write(name, "")
        assert left_at_the_start() == [None, 2]
    fake.write("setup.py", "edited")
    assert left_at_the_start() == [None, 2]
    fake.matrix({"cuda": "13.0", "archs": ["sm_90"]}, python=PYTHONS, env={"FEWER": "1"})
    assert left_at_the_start() == [None, 2]


def test_the_count_waits_for_whole_lines_and_drops_a_total_that_proves_wrong(tmp_path):
    count = timing.FileCounter(tmp_path, [f"{name} -> {name}.o" for name in "abc"])
    assert count() == (0, 3)
    first, second = (json.dumps(compiled(name, 1)) + "\n" for name in "ax")
    with (tmp_path / "commands").open("a", buffering=1) as log:
        for written, expected in ((first + first + second[:20], (1, 2)), (second[20:], (2, None))):
            log.write(written)
            assert count() == expected
    assert len(command_log.read(tmp_path)) == 3


def test_py3_is_suggested_until_it_is_set(fake, run):
    fake.matrix(CPU, python=PYTHONS)
    assert PY3_HINT in run("build")
    fake.matrix(CPU, python=PYTHONS, python_tag="py3")
    assert PY3_HINT not in run("build")
    assert list(fake.wheels) == ["demo-1.0+cpu-py3-none-manylinux_2_28_x86_64.whl"]


@pytest.mark.parametrize(
    ("files", "pythons"),
    [
        (lambda job: {"demo/_x.cpython-312-x86_64-linux-gnu.so": wheels.library()}, ["3.12"]),
        (lambda job: {"demo/secret.pyc": ""}, ["3.12"]),
        (lambda job: {"demo/_x.so": wheels.library(needed=["libpython3.12.so.1.0"])}, ["3.12"]),
        (lambda job: {"demo/_x.abi3.so": wheels.library()}, ["3.12"]),
        (lambda job: {"demo/built_for.py": job.python}, PYTHONS),
        (lambda job: {"demo/_x.so": wheels.library() + job.python.encode()}, PYTHONS),
    ],
    ids=["a file's name", "bytecode", "libpython", "not for free-threaded", "other code", "other libraries"],
)
def test_py3_is_not_suggested_for_a_wheel_that_is_tied_to_its_python(fake, run, files, pythons):
    fake.world.files = files
    fake.matrix(CPU, python=pythons)
    assert PY3_HINT not in run("build")


def test_py3_is_not_suggested_where_a_compile_needed_pythons_headers(fake, run):
    """Its macros read Python's structures, and leave no symbol in the library."""
    fake.world.commands = lambda job: [compiled("a.c", 1, needs_python="it uses PyObject")]
    fake.matrix(CPU)
    assert PY3_HINT not in run("build")


@pytest.mark.parametrize(("function", "is_suggested"), [("plain", True), ("PyInit_x", False)])
def test_py3_is_not_suggested_for_an_extension_module(fake, run, tmp_path, function, is_suggested):
    argv = [need("gcc"), "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", tmp_path / "x.so"]
    subprocess.run(argv, input=f"void *{function}(void) {{ return 0; }}", text=True, check=True)
    fake.world.files = lambda job: {"demo/x.so": (tmp_path / "x.so").read_bytes()}
    fake.matrix(CPU)
    assert (PY3_HINT in run("build")) == is_suggested
