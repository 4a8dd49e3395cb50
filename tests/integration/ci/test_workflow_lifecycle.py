"""The reusable workflow after the first release: following, a pull request, nightlies and an AWS role."""

import json
import os
import shutil
import sys
from pathlib import Path

import boto3
import pytest
from support import servers, torch_indexes
from support import wheelhouses as w
from support.projects import CPU, HOST, Project
from support.tools import ROOT, need, wheelmatrix
from support.workflows import Run, git

WORKFLOW = ROOT / ".github/workflows/wheels.yml"
# Stands in for GitHub's command line. Each release is a folder.
GH = """\
#!/bin/sh
release=$RELEASES/$3
case $2 in
  view) ls "$release" ;;
  create) mkdir -p "$release" && echo "$*" > "$release.options" ;;
  upload) cp "$4" "$release" ;;
  download) cat "$release/$5" ;;
  delete-asset) rm "$release/$4" ;;
esac
"""


@pytest.fixture
def project(tmp_path):
    need("git")
    project = Project(tmp_path, {"answer.cpp": HOST}).matrix(CPU)
    git(project.folder, "init", "--initial-branch", "main")
    commit(project)
    return project


@pytest.fixture
def run(tmp_path, project):
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RELEASES": str(tmp_path / "releases"),
        "GITHUB_SERVER_URL": "https://github.example",
        "GITHUB_REPOSITORY": "owner/tiny",
        "GITHUB_REF_NAME": "main",
    }
    return Run(WORKFLOW, tmp_path, project.folder, env)


def commit(project):
    git(project.folder, "add", "--all")
    git(project.folder, "commit", "--message", "Change")


def publish_alone(run, house, **inputs):
    """Run the last job, on a wheelhouse that is there."""
    if "schedule" not in run.needs:
        run.jobs("plan", "schedule", wheelmatrix="wheelmatrix")
    run.needs["merge"] = {"result": "success"}
    shutil.rmtree(run.artifacts / "wheelhouse", ignore_errors=True)
    shutil.copytree(house, run.artifacts / "wheelhouse")
    return run.jobs("publish", wheelmatrix="wheelmatrix", **inputs)["publish"]


def assets(run, tag):
    return sorted(path.name.split("-")[1] for path in (run.folder / "releases" / tag).iterdir())


@pytest.mark.slow
def test_a_schedule_follows_torch_and_a_pull_request_is_compared(run, project, tmp_path):
    def new_run(**inputs):
        shutil.rmtree(run.artifacts, ignore_errors=True)
        results = run.jobs(wheelmatrix="wheelmatrix", index=f"{server.url}/site", **inputs)
        shutil.rmtree(tmp_path / "www/site", ignore_errors=True)
        git(tmp_path, "clone", "--branch", "gh-pages", project.folder, "www/site")
        return {job: result for job, result in results.items() if result != "skipped"}

    whole = dict.fromkeys(("plan", "schedule", "build", "merge", "publish"), "success")
    with servers.file_server(tmp_path / "www") as server:
        torch_indexes.add(tmp_path / "www/torch", "2.90.0+cpu")
        project.matrix(CPU, torch=">=2.90", torch_index=f"{server.url}/torch")
        wheelmatrix("lock", "--ranges", cwd=project.folder)
        commit(project)
        git(project.folder, "tag", "v1.0")
        assert new_run(publish="releases", ref="v1.0") == whole, run.log

        project.write({"answer.cpp": HOST.replace("42", "43"), "big.txt": "x"})
        commit(project)
        assert new_run(publish="releases", follow=True) == {"plan": "success", "schedule": "success"}, run.log
        assert "lacks nothing" in run.summary.read_text()

        # A torch that comes while the run lasts is left for the next one.
        torch_indexes.add(tmp_path / "www/torch", "2.91.0+cpu")
        torch_indexes.add(tmp_path / "later", "2.92.0+cpu")
        arrival = (
            f'if [ "$GITHUB_JOB" = build ]; then cp {tmp_path}/later/torch/*.whl {tmp_path}/www/torch/torch; '
        )
        arrival += f"cat {tmp_path}/later/torch/index.html >> {tmp_path}/www/torch/torch/index.html; fi"
        assert new_run(publish="releases", follow=True, setup=arrival) == whole, run.log
        assert assets(run, "v1.0") == ["1.0+cpu.torch2.90", "1.0+cpu.torch2.91"]

        run.summary.write_text("")
        project.matrix(
            CPU, torch=["2.90.0+cpu", "2.91.0+cpu"], torch_index=f"{server.url}/torch", requires="pip"
        )
        commit(project)
        assert new_run(only="*torch2.91*") == {job: "success" for job in whole if job != "publish"}, run.log
        summary = run.summary.read_text()
        assert ("compared with the same ones" in summary, "`+ pip`" in summary) == (True, True), summary


def test_a_rolling_release_keeps_some_nightlies_and_no_link_dies(run, tmp_path):
    inputs = {
        "publish": "releases",
        "rolling-release": "nightly",
        "keep-nightlies": 1,
        "index-only": "cu128*",
    }
    for night, kept in {1: [1], 2: [1, 2], 3: [2, 3]}.items():
        house = w.wheelhouse(
            tmp_path / f"night-{night}", {"cu128": "sm_90", "cpu": ""}, version=f"1.0.dev{night}"
        )
        assert publish_alone(run, house, **inputs) == "success", run.log
        assert assets(run, "nightly") == [f"1.0.dev{each}+cu128" for each in kept]
        page = git(run.origin, "show", "gh-pages:cu128/demo/index.html")
        assert (page.count("<a "), f"/download/nightly/demo-1.0.dev{night}%2Bcu128" in page) == (1, True)
    assert "--prerelease" in (tmp_path / "releases/nightly.options").read_text()


def test_a_role_takes_the_place_of_keys(run, tmp_path):
    (tmp_path / "www").mkdir()
    (tmp_path / "www/token").write_text(json.dumps({"value": "the-id-token"}))
    house = w.wheelhouse(tmp_path / "house", {"cu128": "sm_90"})
    inputs = {"publish": "s3://wheels/public", "aws-role": "arn:aws:iam::123456789012:role/wheels"}
    with (
        servers.python_server("-m", "moto.server", "-H", servers.HOST, "-p") as port,
        servers.proxy(port) as aws,
        servers.file_server(tmp_path / "www") as github,
    ):
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
        boto3.client("s3", endpoint_url=aws.url, **keys).create_bucket(Bucket="wheels")
        signatures = []
        aws.fault = lambda _method, _path, headers: signatures.append(headers.get("Authorization", ""))
        run.env |= {"AWS_ENDPOINT_URL": aws.url, "AWS_EC2_METADATA_DISABLED": "true"}
        assert publish_alone(run, house, **inputs) == "failure"
        assert "id-token: write" in run.log

        run.env |= {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{github.url}/token?v=2",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "t",
        }
        assert publish_alone(run, house, **inputs) == "success", run.log
        assert "published 1 new wheel" in run.log
        assert github.requests[0] == "/token?v=2&audience=sts.amazonaws.com"
        # The first request trades the token, and the others are signed with the role's temporary key.
        assert (signatures[0], all("Credential=ASIA" in each for each in signatures[1:])) == ("", True)
        assert "the-id-token" not in run.log
