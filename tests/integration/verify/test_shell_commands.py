"""How a project's own test command is run, at the cpu and the gpu level alike."""

import dataclasses
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.smoke import python_wheel

from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.verify import installation, shell_command
from wheelmatrix.verify.interpreters import OWN_PYTHON
from wheelmatrix.verify.sandbox import Sandbox
from wheelmatrix.verify.smoke_options import Options
from wheelmatrix.wheel import inventory


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    wheel = python_wheel(folder)
    sandbox = Sandbox(folder, Options(python=OWN_PYTHON), lambda _: None, Path(sys.executable))
    return installation.install(wheel, inventory.read(wheel), sandbox)


def run(installed, command, **options):
    sandbox = dataclasses.replace(installed.sandbox, options=replace(installed.sandbox.options, **options))
    return shell_command.run(dataclasses.replace(installed, sandbox=sandbox), command).result


@pytest.mark.parametrize(
    "command",
    [
        "false\ntrue",
        "false && true\ntrue\n",
        "! true\ntrue",
        "false; true",
        "false | cat",
        "false\r\ntrue\r\n",
        "for each in 1 2; do\n  test $each = 2\ndone\ntrue",
        "sh <<END && true\nexit 1\nEND\ntrue",
        "true \\\n  && false \\\n  && true\n# a comment\n\ntrue",
    ],
)
def test_any_failing_line_fails_a_command(installed, command):
    assert not run(installed, command).ok


@pytest.mark.parametrize(
    "command",
    [
        "false || true\ntrue",
        "false ||\n  true",
        "if false; then\n  exit 1\nfi\ncd /\ntest $PWD = /",
        "python - <<'END'\nimport demo\nassert 1 + 1 == 2\nEND\ntrue",
        'python -c "\nimport demo\nassert demo\n"\r\ntrue\r\n',
        "case a in\n  a) true ;;\n  *) false ;;\nesac",
        "# only a comment\ncheck() {\n  true\n}\ncheck",
    ],
)
def test_statements_of_several_lines_stay_whole(installed, command):
    result = run(installed, command)
    assert result.ok, result.output


def test_placeholders_are_expanded(installed, tmp_path):
    command = "echo {toolkit} {archs:torch} {project} ${project}; test -f {wheel}"
    result = run(installed, command, toolkit=Toolkit("cuda", 12, 8), archs=("sm_90",), project=tmp_path)
    assert (result.ok, result.output) == (True, f"cuda-12.8 9.0 {tmp_path}\n")
    with pytest.raises(UnavailableError, match="has no value"):
        run(installed, command)


def test_the_source_tree_cannot_stand_in_for_the_wheel(installed, tmp_path):
    (tmp_path / "demo.py").touch()
    with pytest.raises(UnavailableError, match="not from the wheel"):
        run(installed, "cd {project} && python -c 'import demo'", project=tmp_path)


def test_a_command_keeps_the_users_variables_and_its_output_loses_the_secrets(installed, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter22")
    monkeypatch.setenv("DEPLOY", "hunter33")
    result = run(installed, "test $HF_TOKEN = hunter22; echo $HF_TOKEN $DEPLOY", secrets=("hunter33",))
    assert (result.ok, result.output) == (True, "*** ***\n")
