"""What `build` tests on a machine with no GPU, and what `publish` then lets through."""

import ctypes.util

import pytest
from support.engines import need_engine
from support.projects import CPU, CUDA, HOST, KERNEL, PYPROJECT, Project, statuses
from support.tools import wheelmatrix

ENGINES = ["local", "docker"]


def publish(project, code):
    return wheelmatrix("publish", project.output, "--to", project.output.with_name("site"), code=code).stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_the_projects_test_runs_in_the_build_and_again_when_it_is_edited(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    project = Project(tmp_path, {"a.cpp": HOST, "tests/check.py": "import tiny; assert tiny.answer() == 41"})
    project.matrix(CPU, engine=engine, smoke={"run": "python tests/check.py"})
    assert "AssertionError" in project.build(code=1).stderr
    assert ([failure["kind"] for failure in project.manifest["failed"]], project.wheels) == (
        ["run-failed"],
        [],
    )

    project.write({"tests/check.py": "import tiny; assert tiny.answer() == 42"})
    project.build()
    assert statuses(project.manifest["wheels"][0])["run"] == "passed"
    assert "up to date" in project.build().stderr
    publish(project, 0)

    project.write({"tests/check.py": "assert False"})
    assert "its files have changed" in publish(project, 1)


@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_a_failing_test_of_the_cibuildwheel_settings_is_named(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    settings = "[tool.cibuildwheel]\ntest-command = \"python -c 'import no_such_module' # {project}\"\n"
    project = Project(tmp_path, {"a.cpp": HOST, "pyproject.toml": PYPROJECT + settings})
    assert "no_such_module" in project.matrix(CPU, engine=engine).build(code=1).stderr
    (failure,) = project.manifest["failed"]
    assert (failure["kind"], "`test-command`" in failure["cause"]) == ("test-failed", True)
    project.matrix(CPU, engine=engine, env={"CIBW_TEST_COMMAND": ""}).build()


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has NVIDIA's driver")
@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_a_wheel_that_links_the_driver_is_imported_against_its_stub(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    calls = '#include <cuda.h>\nextern "C" int forgotten();\nint start() {{ return cuInit(0) + {}; }}\n'
    files = {"k.cu": KERNEL, "driver.cu": calls.format("forgotten()")}
    project = Project(tmp_path, files, libraries=["cudart_static", "cuda"])
    project.matrix(CUDA, engine=engine, smoke={"run": "python -c 'import tiny'"})
    assert "undefined symbol: forgotten" in project.build(code=1).stderr

    project.write({"driver.cu": calls.format("0")})
    project.build()
    (record,) = project.manifest["wheels"]
    assert [statuses(record)[level] for level in ("import", "run")] == ["passed", "passed"]
    assert "stub of the driver" in record["evidence"][1]["reason"]

    # A package may rightly refuse a driver that does not start. That is no failure, and no pass.
    insist = "struct Insist { Insist() { if (start()) abort(); } } insist;\n"
    project.write({"driver.cu": calls.format("0") + insist})
    project.build()
    assert "only a stub of the driver" in publish(project, 1)
