import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from support.smoke import python_wheel
from support.tools import need, wheelmatrix, wheelmatrix_json

from wheelmatrix.release import files
from wheelmatrix.release.model import Evidence

QUICK = ("--level", "static", "--level", "import")


@pytest.fixture
def house(tmp_path, monkeypatch, index):
    monkeypatch.chdir(tmp_path)
    python_wheel(tmp_path / "wheelhouse")
    return tmp_path / "wheelhouse"


def statuses(record):
    return {item["level"]: item["status"] for item in record["evidence"]}


def edit_record(house, **changes):
    manifest = files.read(house)
    files.write(replace(manifest, wheels=(replace(manifest.wheels[0], **changes),)), house)


def test_foreign_wheels_get_a_manifest_a_page_and_junit(house, tmp_path):
    python_wheel(house, "raise OSError('<&\\x01')", name="broken")
    done = wheelmatrix("smoke", *QUICK, "--level", "load", "--junit", "out/junit.xml", "--json", code=1)
    manifest = json.loads(done.stdout)
    assert manifest == json.loads((house / "manifest.json").read_text())
    assert [statuses(record) for record in manifest["wheels"]] == [
        {"static": "passed", "import": result, "load": "not-run"} for result in ("failed", "passed")
    ]
    assert "broken-1.0-py3-none-any.whl: import failed" in done.stderr
    assert "demo" in (house / "index.html").read_text()
    report = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert [report.get(name) for name in ("tests", "failures", "skipped")] == ["6", "1", "2"]
    assert "<&" in report.find(".//failure").get("message")


def test_require_turns_not_run_into_a_failure_except_for_cpu_builds(house):
    required = ("smoke", "--level", "load", "--require", "load")
    assert "load is required but did not run" in wheelmatrix(*required, "--junit", "j.xml", code=1).stderr
    assert ElementTree.parse("j.xml").getroot().get("failures") == "1"
    edit_record(house, cell="cpu-cp312-x86_64", toolkit="cpu")
    wheelmatrix(*required)


def test_evidence_of_other_machines_stays_and_our_own_is_replaced(house):
    wheelmatrix("smoke", "--level", "import", "--import", "misspelt", code=1)
    record = files.read(house).wheels[0]
    theirs = Evidence(level="gpu", status="passed", sha256=record.sha256, gpu="H100", where="elsewhere")
    edit_record(house, evidence=(*record.evidence, theirs))
    (after,) = wheelmatrix_json("smoke", "--level", "import", "--level", "gpu")["wheels"]
    assert [(item["level"], item["status"]) for item in after["evidence"] if item["status"] != "not-run"] == [
        ("import", "passed"),
        ("gpu", "passed"),
    ]


def test_a_changed_wheel_is_refused_before_it_runs(house, tmp_path):
    wheelmatrix("smoke", "--level", "static")
    before = (house / "manifest.json").read_bytes()
    python_wheel(house, f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "sha256 differs" in wheelmatrix("smoke", code=1).stderr
    assert (house / "manifest.json").read_bytes() == before
    assert not (tmp_path / "ran").exists()


def test_commands_come_from_the_matrix_or_flags_and_never_from_the_manifest(house, tmp_path):
    need("qemu-x86_64")
    wheelmatrix("smoke", "--level", "static")
    manifest = json.loads((house / "manifest.json").read_text())
    manifest["smoke"] = manifest["wheels"][0]["smoke"] = {"run": "exit 5"}
    (house / "manifest.json").write_text(json.dumps(manifest))
    wheelmatrix("smoke", "--level", "cpu", "--require", "cpu")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "matrix.yaml").write_text("python: 3.12\nbuilds: [{cpu: true}]\nsmoke: {run: exit 6}\n")
    assert "exited with 6" in wheelmatrix("smoke", "--level", "cpu", code=1).stderr
    assert "exited with 7" in wheelmatrix("smoke", "--level", "cpu", "--run", "exit 7", code=1).stderr


def test_the_matrix_of_another_project_counts_only_when_it_is_named(house, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'other'\n")
    (tmp_path / "matrix.yaml").write_text("python: 3.12\nbuilds: [{cpu: true}]\nsmoke: {import: other}\n")
    wheelmatrix("smoke", "--level", "import")
    assert "import other" in wheelmatrix("smoke", "--level", "import", "-f", "matrix.yaml", code=1).stderr


def test_the_packages_already_here_are_used_on_request(house):
    wheel = python_wheel(house, "import msgspec", name="needy", requires=["msgspec"])
    offline = {"UV_OFFLINE": "1"}
    wheelmatrix("smoke", wheel, *QUICK, "--require", "import", env=offline, code=1)
    done = wheelmatrix("smoke", wheel, *QUICK, "--require", "import", "--system-site-packages", env=offline)
    assert done.stdout.split()[3:] == [wheel.name, "passed", "passed"]


def test_no_build_library_is_needed(house):
    heavy = ["rattler", "docker", "cibuildwheel", "auditwheel", "twine", "nox", "requests"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({heavy}))"
    script += "; runpy.run_module('wheelmatrix', run_name='__main__')"
    subprocess.run([sys.executable, "-c", script, "smoke", *QUICK, "--require", "import"], check=True)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nowhere"], "not a folder"),
        (["."], "holds no wheel"),
        (["--only", "x*"], "matches x*"),
        (["--level", "static", "--require", "gpu"], "leaves out"),
        (["--timeout", "0"], "above 0"),
        (["-f", "none.yaml"], "none.yaml"),
    ],
)
def test_bad_input(house, args, words):
    assert words in wheelmatrix("smoke", *args, code=2).stderr
    assert not (house / "manifest.json").exists()
