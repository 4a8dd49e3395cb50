"""What becomes of a wheel's evidence when the command, the matrix or the folder changes."""

import sys

import pytest
from msgspec.structs import replace
from support.smoke import python_wheel
from support.tools import need, wheelmatrix

from wheelmatrix.release import evidence, files

PASSES = "python -c 'import demo'"
FAILS = "python -c 'import demo; assert 0'"


@pytest.fixture
def project(tmp_path, monkeypatch, index):
    folder = tmp_path / "project"
    python_wheel(folder / "wheelhouse")
    (folder / "pyproject.toml").write_text("[project]\nname = 'demo'\n")
    monkeypatch.chdir(folder)
    return folder


def write_matrix(folder, smoke):
    (folder / "matrix.yaml").write_text(f"python: 3.12\nbuilds: [{{cpu: true}}]\nsmoke:\n  {smoke}\n")


def status(project, level):
    return evidence.status(files.read(project / "wheelhouse").wheels[0], level)


def test_a_changed_command_voids_a_pass_and_another_one_erases_no_failure(project, tmp_path):
    need("qemu-x86_64")
    write_matrix(project, f"run: {PASSES}")
    wheelmatrix("smoke", "--level", "cpu", "--require", "cpu")
    write_matrix(project, f"run: {FAILS}")
    assert "pass of cpu no longer counts" in wheelmatrix("smoke", "--level", "static").stderr
    assert status(project, "cpu") == "not-run"

    wheelmatrix("smoke", "--level", "cpu", code=1)
    elsewhere = wheelmatrix("smoke", project / "wheelhouse", "--level", "cpu", cwd=tmp_path)
    assert f"an earlier failure of `{FAILS}`" in elsewhere.stderr
    assert status(project, "cpu") == "failed"
    wheelmatrix("smoke", "--level", "static", "--forget", "cpu")
    assert status(project, "cpu") == "not-run"


def test_other_imports_erase_no_failure(project):
    python_wheel(project / "wheelhouse", files={"demo/broken.py": "1/0"})
    wheelmatrix("smoke", "--level", "import", "--import", "demo.broken", code=1)
    wheelmatrix("smoke", "--level", "import")
    assert status(project, "import") == "failed"


@pytest.mark.parametrize(
    "metadata",
    [
        {"pyproject.toml": "[project]\nname = 'other'\n"},
        {"setup.py": "from setuptools import setup\nsetup(\n    version='1',\n    name='other',\n)\n"},
        {"setup.py": "import setuptools; setuptools.setup(name=NAME)"},
    ],
)
def test_a_built_wheel_is_not_tested_by_another_matrix_with_the_same_cell(project, tmp_path, metadata):
    house, other = project / "wheelhouse", tmp_path / "other"
    wheelmatrix("smoke", "--level", "static")
    manifest = files.read(house)
    built = replace(manifest.wheels[0], cell="cpu-cp312-x86_64", toolkit="cpu")
    files.write(replace(manifest, plan="its own", wheels=(built,)), house)
    other.mkdir()
    write_matrix(other, "import: other")
    for name, content in metadata.items():
        (other / name).write_text(content)
    assert "is not applied" in wheelmatrix("smoke", house, "--level", "import", cwd=other).stderr


@pytest.mark.parametrize("remove_wheel", [True, False])
def test_a_smoke_that_outlasts_a_build_leaves_no_ghost(project, tmp_path, remove_wheel):
    """The wheel's own import plays the build that ends meanwhile."""
    house = project / "wheelhouse"
    rebuilt = '{"schema": 1, "plan": "newer"}'
    init = f"import pathlib; house = pathlib.Path({str(house)!r})\n"
    init += f"(house / 'manifest.json').write_text({rebuilt!r})\n"
    if remove_wheel:
        init += "for wheel in house.glob('*.whl'): wheel.unlink()"
    python_wheel(house, init)
    python = f"3.{sys.version_info.minor}"
    done = wheelmatrix("smoke", "--level", "import", "--require", "import", "--python", python, code=1)
    assert "a build changed the folder" in done.stderr
    assert files.read(house).wheels == ()


TESTS = {
    "tests/check.py": "import demo, helper, os, pathlib\n"
    "project = pathlib.Path(__file__).resolve().parents[1]\n"
    "(project / 'data/expected.txt').read_text()\n"
    "list((project / 'cases').glob('*.in'))\n"
    "(project / 'tests/result.txt').write_bytes(os.urandom(8))\n",
    "tests/helper.py": "",
    "data/expected.txt": "42",
    "data/unread.txt": "",
    "cases/a.in": "",
    "common/linked.py": "",
    "README.md": "",
}


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)


@pytest.mark.parametrize("command", ["python tests/check.py", 'python "{project}"/tests/check.py'])
@pytest.mark.parametrize(
    ("edited", "is_voided"),
    [
        ("tests/check.py", True),
        ("tests/helper.py", True),
        ("tests/test_new.py", True),
        ("data/expected.txt", True),
        ("data/unread.txt", False),
        ("cases/b.in", True),
        ("common/linked.py", True),
        ("tests/result.txt", False),
        ("tests/result-of-another-wheel.txt", False),
        ("README.md", False),
    ],
)
def test_an_edit_of_what_a_test_named_or_read_voids_its_pass(project, tmp_path, command, edited, is_voided):
    write_files(project, TESTS)
    (project / "tests/link").symlink_to("../common")
    write_matrix(project, f"run: '{command}'")
    wheelmatrix("smoke", "--level", "static", "--level", "import", "--level", "run", "--require", "run")
    write_files(project, {edited: "# edited"})

    done = wheelmatrix("publish", "--to", tmp_path / "site", code=int(is_voided))
    assert ("its files have changed since it passed" in done.stderr) == is_voided
    wheelmatrix("smoke", "--level", "static")
    assert status(project, "run") == ("not-run" if is_voided else "passed")


def test_a_stricter_import_voids_the_pass(project, tmp_path):
    write_matrix(project, "optional: [demo._c]")
    wheelmatrix("smoke", "--level", "static", "--level", "import")
    write_matrix(project, "timeout: 100")
    assert "in the matrix has changed" in wheelmatrix("publish", "--to", tmp_path / "site", code=1).stderr


def test_a_command_that_was_added_after_the_tests_is_due(project, tmp_path):
    wheelmatrix("smoke", "--level", "static", "--level", "import")
    assert "there is no command" in wheelmatrix("smoke", "--level", "run", "--require", "run", code=1).stderr
    write_matrix(project, f"run: {PASSES}")
    assert "level run" in wheelmatrix("publish", "--to", tmp_path / "site", code=1).stderr
    wheelmatrix("smoke", "--level", "run")
    wheelmatrix("publish", "--to", tmp_path / "site")


def test_another_command_does_not_stand_for_the_matrixs(project, tmp_path):
    write_matrix(project, f"run: {FAILS}")
    wheelmatrix("smoke", "--level", "static", "--level", "import", "--level", "run", "--run", "true")
    assert "level run" in wheelmatrix("publish", "--to", tmp_path / "site", code=1).stderr


def test_a_source_tree_that_hides_the_wheel_is_named_though_it_fails_to_import(project):
    write_files(project, {"demo/__init__.py": "from demo import _c", "check.py": "import demo"})
    write_matrix(project, "run: python {project}/check.py")
    assert "not from the wheel" in wheelmatrix("smoke", "--level", "run").stderr
