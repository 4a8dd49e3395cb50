import json
import os
import re
import runpy
import subprocess

from support.tools import ROOT, need, wheelmatrix

import wheelmatrix as api
from wheelmatrix.cli import output


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/generate_cli_reference.py"))
    assert script["PAGE"].read_text() == script["render"](), "run `nox -s docs`"


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_bash_completes_commands_and_flags():
    script = wheelmatrix("completion", "bash").stdout
    script += (
        '\nCOMP_WORDS=(wheelmatrix build --skip); COMP_CWORD=2; _shtab_wheelmatrix; echo "${COMPREPLY[@]}"'
    )
    done = subprocess.run([need("bash")], input=script, capture_output=True, text=True)
    assert done.stdout.split() == ["--skip-unavailable"]


def test_the_public_names():
    errors = {"FailedError", "InputError", "UnavailableError", "WheelmatrixError"}
    assert set(api.__all__) == {
        "__version__",
        "plan",
        "inspect",
        "check",
        "build",
        "add_nox_sessions",
        *errors,
    }


def test_json_keeps_bytes_that_are_no_utf8(capsys):
    output.json({"path": os.fsdecode(b"caf\xe9"), "url": "https://me:hunter2@example.org/"})
    printed = json.loads(capsys.readouterr().out)
    assert (os.fsencode(printed["path"]), printed["url"]) == (b"caf\xe9", "https://***@example.org/")
