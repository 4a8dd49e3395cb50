"""Wheels with no manylinux tag: those of `manylinux: none`, and pure ones."""

import zipfile

import pytest
from support import servers
from support.engines import need_engine
from support.projects import CPU, HOST, PYTHON, Project, statuses
from support.tools import wheelmatrix, wheelmatrix_json

ON_DOCKER = pytest.param("docker", marks=[pytest.mark.containers, pytest.mark.slow])


def tags_inside(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (member,) = [name for name in archive.namelist() if name.endswith("/WHEEL")]
        return [line[5:] for line in archive.read(member).decode().splitlines() if line.startswith("Tag: ")]


@pytest.mark.parametrize("engine", ["local", ON_DOCKER])
def test_a_wheel_keeps_the_tag_linux_and_its_glibc_is_still_known(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    uses_glibc_2_25 = "#include <sys/random.h>\nlong fill(char *bytes) { return getrandom(bytes, 4, 0); }\n"
    project = Project(tmp_path, {"host.cpp": HOST + uses_glibc_2_25})
    project.matrix(CPU, manylinux="none", engine=engine).build()

    abi = f"cp{PYTHON.replace('.', '')}"
    (wheel,) = project.wheels
    assert wheel.name == f"tiny-1.0+cpu-{abi}-{abi}-linux_x86_64.whl"
    assert tags_inside(wheel) == [f"{abi}-{abi}-linux_x86_64"]
    (record,) = project.manifest["wheels"]
    assert statuses(record).items() >= {("static", "passed"), ("import", "passed")}
    assert "| x86_64 | 2.25+ |" in wheelmatrix("table", project.output).stdout

    site = tmp_path / "site"
    wheelmatrix("publish", project.output, "--to", site)
    with servers.file_server(site) as server:
        for installer in ("pip", "uv pip"):
            venv = servers.Venv(tmp_path / installer.replace(" ", "-"))
            install = f"{installer} install tiny --index-url {server.url}/cpu/"
            done = venv.shell(f"{install} && python -c 'import tiny; print(tiny.answer())'")
            assert done.stdout.endswith("42\n"), done.stderr
        select = ["select", "tiny", "--index", server.url, "--cpu", "--python", PYTHON, "--glibc"]
        assert wheelmatrix_json(*select, "2.25")["label"] == "cpu"
        assert "needs glibc 2.25" in wheelmatrix(*select, "2.17", code=1).stderr
    checked = wheelmatrix("check", wheel, "--gpu", "sm_90", "--glibc", "2.17", code=1)
    assert "needs glibc 2.25" in checked.stdout
