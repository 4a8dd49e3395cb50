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


def pure_project(folder, setup="py_modules=['tiny']"):
    script = f"import setuptools\nsetuptools.setup({setup})\n"
    return Project(folder, {"setup.py": script, "tiny.py": "def answer(): return 42\n"})


@pytest.mark.parametrize("engine", ["local", pytest.param("docker", marks=pytest.mark.containers)])
def test_a_pure_package_is_one_wheel_that_each_python_imports(tmp_path, engine):
    if engine != "local":
        need_engine(engine)
    project = pure_project(tmp_path)
    settings = {"python": ["3.11", "3.12"], "version": "{version}.post7", "manylinux": "none"}
    project.matrix({"pure": True}, engine=engine, sdist=engine == "local", **settings).build()

    assert [wheel.name for wheel in project.wheels] == ["tiny-1.0.post7-py3-none-any.whl"]
    (record,) = project.manifest["wheels"]
    imports = {(each["python"], each["status"]) for each in record["evidence"] if each["level"] == "import"}
    assert (record["pure"], imports) == (True, {("3.11", "passed"), ("3.12", "passed")})
    if engine != "local":
        return

    assert "up to date: 2 cells" in project.build().stderr
    merged = tmp_path / "merged"
    wheelmatrix("merge", project.output, "-o", merged)
    assert (merged / "tiny-1.0.post7.tar.gz").exists()
    assert "| `tiny` | any |  | 3.8," in wheelmatrix("table", merged).stdout
    wheelmatrix("smoke", merged, "--level=import", "--require=import", cwd=project.folder)


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        pytest.param(None, "holds compiled code (tiny.cpython", marks=pytest.mark.slow),
        ("py_modules=['tiny'], has_ext_modules=lambda: True", "linux_x86_64.whl, which is for one platform"),
    ],
)
def test_a_pure_entry_fails_if_its_wheel_is_not_pure(tmp_path, setup, cause):
    project = pure_project(tmp_path, setup) if setup else Project(tmp_path, {"host.cpp": HOST})
    project.matrix({"pure": True}).build(code=1)
    (failure,) = project.manifest["failed"]
    assert (failure["kind"], cause in failure["cause"], project.wheels) == ("not-pure", True, [])
