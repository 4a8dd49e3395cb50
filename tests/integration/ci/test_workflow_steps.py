"""The reusable workflow's own steps, from a commit to a pip install."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from support.projects import CPU
from support.servers import Venv
from support.tools import ROOT, need, wheelmatrix
from support.workflows import Run, git, gitlab_script, stalling_project

WORKFLOW = ROOT / ".github/workflows/wheels.yml"
MATRIX = f"""\
python: 3.{sys.version_info.minor}
engine: local
builds:
  - {{cuda: 12.8, archs: [8.0, 9.0]}}
  - {{cpu: true}}
supports: [A100]
"""
# Stands in for GitHub's command line. The release is a folder, and is immutable once it is no draft.
GH = """\
#!/bin/sh
case ${GH_TOKEN:-none} in none | for-the-build) exit 4 ;; esac
case $2 in
  view) ls "$RELEASE" ;;
  create) mkdir "$RELEASE" && case $* in *--draft*) touch "$RELEASE/.draft" ;; esac ;;
  upload) test -e "$RELEASE/.draft" && cp "$4" "$RELEASE" ;;
  edit) rm -f "$RELEASE/.draft" ;;
  --method) echo "called $4" ;;
  download) cat "$RELEASE/$5" ;;
esac
"""


def repository(folder):
    shutil.copytree(ROOT / "examples/saxpy", folder)
    (folder / "matrix.yaml").write_text(MATRIX)
    git(folder, "init", "--initial-branch", "main")
    git(folder, "add", ".")
    git(folder, "commit", "--message", "Start")
    return folder


def stand_in(folder, name, script):
    """Write a program, and give the variables that put it first on PATH."""
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"}


def test_from_a_commit_to_an_install(tmp_path):
    need("git")
    origin = repository(tmp_path / "origin")
    env = stand_in(tmp_path, "gh", GH) | {
        "RELEASE": str(tmp_path / "release"),
        "GITHUB_SERVER_URL": "https://github.example",
        "GITHUB_REPOSITORY": "owner/saxpy",
        "GITHUB_REF_NAME": "v1.0",
    }
    run = Run(WORKFLOW, tmp_path, origin, env)
    # As with a private index, pip finds wheelmatrix only where `setup` has used a secret.
    run.secrets = {"build-env": "LOGIN=letmein\nGH_TOKEN=for-the-build"}
    inputs = {
        "wheelmatrix": "--requirement=wanted.txt",
        "setup": 'test "$LOGIN" = letmein; echo wheelmatrix > wanted.txt',
        "gpu-runners": "gpu",
        "publish": "pages",
        "require": "static import",
    }

    results = run.jobs(**inputs)
    assert (results.pop("precompile"), set(results.values())) == ("skipped", {"success"}), run.log
    assert "no earlier release" in run.log
    assert "called repos/owner/saxpy/pages/builds" in run.log
    assert "A100" in run.summary.read_text()
    shards = [len(list(part.glob("*/*.whl"))) for part in sorted(run.artifacts.glob("*-part-*"))]
    assert shards == [1, 1, 0]
    assert (run.artifacts / "wheelhouse/manifest.json").exists()

    git(tmp_path, "clone", "--branch", "gh-pages", origin, "site")
    venv = Venv(tmp_path / "venv")
    done = venv.shell(
        f"pip install saxpy --index-url {(tmp_path / 'site/cpu').as_uri()} && python -m saxpy --cpu"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "saxpy-1.0+cpu" in done.stdout

    # With no GPU, nothing has passed `load`.
    assert run.jobs("publish", **inputs | {"require": "load"}) == {"publish": "failure"}

    # The last release gains a wheel for one more Python, which this one therefore loses.
    last = tmp_path / "site/releases/saxpy/manifest.json"
    manifest = json.loads(last.read_text())
    manifest["wheels"] += [
        wheel
        | {"file": wheel["file"].replace(f"cp3{sys.version_info.minor}", "cp310"), "cell": "", "cells": []}
        for wheel in manifest["wheels"]
    ]
    last.write_text(json.dumps(manifest))
    git(tmp_path / "site", "commit", "--all", "--message", "An earlier release")
    git(tmp_path / "site", "push")
    assert run.jobs("merge", "publish", **inputs) == {"merge": "failure", "publish": "skipped"}
    assert run.jobs("merge", **inputs | {"accept-loss": "python-3.10"}) == {"merge": "success"}, run.log

    git(origin, "branch", "--delete", "--force", "gh-pages")
    for _ in range(2):
        assert run.jobs("publish", **inputs | {"publish": "releases"}) == {"publish": "success"}, run.log
    assert len(list((tmp_path / "release").glob("*.whl"))) == 2
    assert not (tmp_path / "release/.draft").exists()
    page = git(origin, "show", "gh-pages:cu128/saxpy/index.html")
    assert "https://github.example/owner/saxpy/releases/download/v1.0/saxpy-1.0%2Bcu128-" in page


@pytest.fixture
def run(tmp_path):
    need("git")
    return Run(WORKFLOW, tmp_path, repository(tmp_path / "origin"), {})


def plan(run, **inputs):
    """Run the jobs before the builds, and give what they pass on."""
    run.jobs("plan", "schedule", wheelmatrix="wheelmatrix", **inputs)
    return run.needs["schedule"].get("outputs")


@pytest.mark.parametrize(
    ("secret", "inputs", "message"),
    [
        ("", {"publish": "pages releases"}, "publish takes"),
        ("", {"artifact": "wheels*"}, "artifact takes"),
        ("", {"time-limit": 0.5}, "whole number of minutes"),
        ("", {"require": "import load", "publish": "pages"}, "name a runner in gpu-runners"),
        ("", {"follow": True}, "follow needs index"),
        ("", {"index": "site"}, "index takes a URL"),
        ("", {"keep-nightlies": 1.5}, "keep-nightlies takes"),
        ("", {"rolling-release": "nightly", "publish": "pages"}, "rolling-release needs"),
        ("", {"aws-role": "arn:aws:iam::1:role/r", "publish": "pages"}, "aws-role needs"),
        ("no assignment", {"publish": "pages pypi"}, "must be NAME=VALUE"),
    ],
)
def test_a_wrong_input_stops_the_run_at_once(run, secret, inputs, message):
    run.secrets = {"build-env": secret}
    results = run.jobs(wheelmatrix="wheelmatrix", **inputs)
    assert (results.pop("plan"), set(results.values())) == ("failure", {"skipped"})
    assert message in run.log


def test_any_secret_is_hidden_and_none_drops_the_plan(run):
    run.secrets = {"build-env": "DEBUG=1\nACCOUNT=runner\nWORD=fifty%25off"}
    outputs = plan(run, setup='echo "word: $WORD"')
    assert len(json.loads(outputs["matrices"])["build"]["include"]) == 2
    assert outputs["commit"] == git(run.origin, "rev-parse", "HEAD").strip()
    assert "word: ***" in run.log


def test_two_calls_in_one_run_keep_apart_or_are_refused(run):
    assert plan(run)
    assert plan(run, artifact="wheelhouse-2", shards=1)
    assert not plan(run, shards=1)
    assert "give each its own" in run.log

    steps = [step for job in run.workflow["jobs"].values() for step in job["steps"]]
    options = [step["with"] for step in steps if "-artifact@" in step.get("uses", "")]
    names = {each.get("name") or each["pattern"] for each in options} - {"${{ inputs.extra-wheels }}"}
    assert {name.removesuffix("${{ inputs.artifact }}")[-1:] for name in names} == {".", ""}


def test_each_checkout_gets_the_token_and_any_lfs_files(run):
    run.secrets = {"checkout-token": "reader"}
    assert not plan(run)["has-lfs"]
    (run.origin / ".gitattributes").write_text("*.toml filter=lfs\n")
    git(run.origin, "add", ".")
    git(run.origin, "commit", "--message", "Keep files in LFS")
    plan(run)
    run.jobs("precompile", "build", setup="false")
    assert [(each["token"], each["lfs"]) for each in run.checkouts] == [("reader", "true")] * 4


@pytest.mark.parametrize(("runner", "minutes"), [("self-hosted", 1000), ("github-hosted", 345)])
def test_a_build_stops_before_its_job_is_cancelled(run, tmp_path, runner, minutes):
    run.env = stand_in(tmp_path, "sudo", "#!/bin/sh\n") | {"RUNNER_ENVIRONMENT": runner}
    limit = {"time-limit": 1000, "shards": 1}
    assert int(plan(run, **limit)["job-minutes"]) > 1000
    run.jobs("precompile", "build", setup='echo "$BUILD_DEADLINE"; false', **limit)
    assert int(run.log.split()[-1]) - time.time() == pytest.approx(minutes * 60, abs=60)


def test_a_wheel_that_the_cpu_level_cannot_import_is_named_before_the_build(run):
    need("jq")
    warning = "runner has no rocm-6.4 to import"
    plan(run, require="cpu", artifact="cuda")
    assert "::warning::" not in run.log
    (run.origin / "matrix.yaml").write_text(MATRIX.replace("{cpu: true}", "{rocm: 6.4, archs: gfx90a}"))
    git(run.origin, "commit", "--all", "--message", "Build for ROCm")
    plan(run, require="import", artifact="import")
    assert warning not in run.log
    assert plan(run, require="cpu", artifact="rocm")
    assert warning in run.log


@pytest.mark.slow
def test_the_cpu_level_is_run_when_it_is_required(tmp_path):
    need("qemu-x86_64")
    project = stalling_project(tmp_path, tmp_path).matrix(CPU)
    git(project.folder, "init")
    git(project.folder, "add", ".")
    git(project.folder, "commit", "--message", "Start")
    run = Run(WORKFLOW, tmp_path, project.folder, stand_in(tmp_path, "gh", GH) | {"GITHUB_REF_NAME": "v1"})
    results = run.jobs(wheelmatrix="wheelmatrix", require="cpu", publish="pages", artifact="tiny")
    assert results["publish"] == "success", run.log
    assert not (run.artifacts / "wheelhouse").exists()


def test_the_tables_workflow_names_the_setting_that_forbids_its_pull_request(tmp_path):
    need("git")
    git(tmp_path, "clone", repository(tmp_path / "origin"), "work")
    (tmp_path / "work/pyproject.toml").write_text("new\n")
    (tmp_path / "tables.patch").write_text(git(tmp_path / "work", "diff"))
    git(tmp_path / "work", "restore", ".")
    env = stand_in(tmp_path, "gh", '#!/bin/sh\ntest "$2" != create\n') | {"RUNNER_TEMP": str(tmp_path)}
    step = yaml.safe_load(WORKFLOW.with_name("tables.yml").read_text())["jobs"]["propose"]["steps"][-1]
    done = subprocess.run(
        ["bash", "-ec", step["run"]], cwd=tmp_path / "work", env=env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Workflow permissions" in done.stdout, done.stderr


def test_a_gitlab_job_runs_in_any_pipeline_and_is_retried_when_its_time_is_up(tmp_path):
    (tmp_path / "matrix.yaml").write_text("builds: {cpu: true}\n")
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'demo'\nversion = '1'\n")
    pipeline = yaml.safe_load(wheelmatrix("plan", "--format", "gitlab", cwd=tmp_path).stdout)
    assert pipeline["workflow"] == {"rules": [{"when": "always"}]}

    env = stand_in(tmp_path, "wheelmatrix", "#!/bin/sh\nexec sleep 60\n")
    env |= {"WHEELMATRIX_PACKAGE": "wheelmatrix", "CI_JOB_TIMEOUT": "2"}
    done = subprocess.run(gitlab_script(pipeline, "build 1/1"), cwd=tmp_path, env=os.environ | env)
    assert done.returncode in pipeline["build 1/1"]["retry"]["exit_codes"]
