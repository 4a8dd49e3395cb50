"""The reusable workflow with more runners than jobs, a time limit, and the inputs of a real project."""

import json
import uuid

import boto3
import pytest
from support import servers
from support.projects import CPU
from support.tools import ROOT, need
from support.wheels import wheel
from support.workflows import Run, git, stalling_project

WORKFLOW = ROOT / ".github/workflows/wheels.yml"
SECRET = "hunter22=a b"


@pytest.fixture
def bucket():
    """A real S3 server's client, a bucket's name, and the lines of `publish-env` that lead there."""
    with servers.python_server("-m", "moto.server", "-H", servers.HOST, "-p") as port:
        url, name = f"http://{servers.HOST}:{port}", uuid.uuid4().hex
        client = boto3.Session("dummy", "dummy", region_name="us-east-1").client("s3", endpoint_url=url)
        client.create_bucket(Bucket=name)
        lines = f"AWS_ENDPOINT_URL={url}\nAWS_ACCESS_KEY_ID=dummy\nAWS_SECRET_ACCESS_KEY=dummy\n"
        yield client, name, lines + "AWS_DEFAULT_REGION=us-east-1"
        client.close()


def commit(folder):
    need("git")
    git(folder, "init", "--initial-branch", "main")
    git(folder, "add", ".")
    git(folder, "commit", "--message", "Start")


def test_shares_a_second_attempt_foreign_wheels_and_s3(tmp_path, bucket):
    client, bucket_name, credentials = bucket
    stalled = tmp_path / "stalled"
    project = stalling_project(tmp_path, stalled)
    project.matrix(CPU, env={"LICENCE": "$LICENCE"}, before_build='echo "licence: $LICENCE"')
    (project.folder / "setup.sh").write_text("echo \"version: '2.0'\" >> matrix.yaml\n")
    commit(project.folder)
    git(project.folder, "tag", "v2.0")
    git(project.folder, "rm", "setup.py")
    git(project.folder, "commit", "--message", "A later commit, which does not build")

    run = Run(WORKFLOW, tmp_path, project.folder, {"GITHUB_REF_NAME": "main"})
    run.secrets = {"build-env": f"LICENCE={SECRET}\r\n\r\nAWS_PROFILE=builder", "publish-env": credentials}
    wheel(
        run.artifacts / "windows-3.12",
        {"tiny.py": ""},
        name="tiny",
        version="2.0+cpu",
        tag="py3-none-win_amd64",
    )
    inputs = {
        "wheelmatrix": "wheelmatrix",
        "ref": "v2.0",
        "setup": "setup.sh",
        "shards": 2,
        "extra-wheels": "windows-*",
        "publish": f"s3://{bucket_name}/whl",
    }

    stalled.touch()
    assert set(run.jobs("plan", "schedule", "precompile", **inputs).values()) == {"success"}, run.log
    shares = sorted(run.artifacts.glob("wheelmatrix-share-*"))
    assert len(shares) == 2

    # One share is lost. The build compiles its files, and then its time runs out.
    shares[0].rename(tmp_path / "lost")
    stalled.unlink()
    run.time_is_up = stalled.exists
    assert run.jobs("build", "smoke", "merge", **inputs) == {
        "build": "failure",
        "smoke": "skipped",
        "merge": "skipped",
    }

    run.time_is_up = lambda: False
    assert set(run.jobs("build", "merge", "publish", **inputs).values()) == {"success"}, run.log
    (log,) = [path.read_text() for path in (run.artifacts / "wheelhouse/logs").glob("*.log")]
    assert "0 compiled, 4 from the cache" in log
    assert "licence: ***" in log
    assert SECRET not in run.log

    last = client.get_object(Bucket=bucket_name, Key="whl/releases/tiny/manifest.json")["Body"].read()
    published = [record["file"] for record in json.loads(last)["wheels"]]
    assert [name.startswith("tiny-2.0+cpu-") for name in published] == [True, True]

    # The next release is compared with the one in the bucket.
    assert run.jobs("merge", **inputs | {"extra-wheels": ""}) == {"merge": "failure"}
    assert "**lost** `win_amd64" in run.summary.read_text()
