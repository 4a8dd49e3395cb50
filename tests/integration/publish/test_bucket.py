"""A static index in a real S3 server (moto)."""

import json
import subprocess
import uuid
from urllib.parse import quote

import boto3
import pytest
import requests
from support import servers
from support import wheelhouses as w
from support.tools import command, wheelmatrix, wheelmatrix_json

from wheelmatrix.cli.main import main
from wheelmatrix.publish.index import storage

SECRET = "dummy-secret-access-key"


@pytest.fixture(scope="module")
def moto():
    with servers.python_server("-m", "moto.server", "-H", servers.HOST, "-p") as port:
        yield port


@pytest.fixture
def s3(moto, monkeypatch):
    """A new bucket that anyone may read, behind a proxy."""
    with servers.proxy(moto) as front:
        monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        client, bucket = (
            boto3.Session().client("s3", endpoint_url=f"http://{servers.HOST}:{moto}"),
            uuid.uuid4().hex,
        )
        client.create_bucket(Bucket=bucket)
        public = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{bucket}/*",
        }
        client.put_bucket_policy(
            Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [public]})
        )

        def held():
            keys = [entry["Key"] for entry in client.list_objects_v2(Bucket=bucket).get("Contents", ())]
            return {
                key.removeprefix("whl/"): client.get_object(Bucket=bucket, Key=key)["Body"].read()
                for key in keys
            }

        front.to, front.public, front.held = f"s3://{bucket}/whl", f"{front.url}/{bucket}/whl", held
        yield front
        client.close()


def test_a_bucket_serves_wheel_variants_under_both_names(s3, tmp_path, venv):
    house = w.wheelhouse(tmp_path / "house", {"cu128.hopper": "sm_90"}, naming="variant")
    wheelmatrix("publish", house, "--to", s3.to, "--selector", s3.public)
    w.check_links(s3.held())
    done = venv.shell(f"WHEELMATRIX_GPU=H100 uv pip install demo --index-url {s3.public}/simple/")
    assert venv.imported() == "cu128.hopper 1.0", done.stderr


def test_a_bucket_holds_what_a_folder_would_and_installers_read_it(s3, tmp_path, venv):
    house = w.wheelhouse(tmp_path / "house", {"cu128.hopper": "sm_90", "cpu": ""})
    wheelmatrix("publish", house, "--to", s3.to, "--dry-run")
    assert s3.held() == {}
    for place in (s3.to, tmp_path / "site"):
        wheelmatrix("publish", house, "--to", place)
    held = s3.held()
    in_folder = w.snapshot(tmp_path / "site")
    assert {key: data for key, data in held.items() if key and not key.endswith("/")} == in_folder
    root = requests.get(f"{s3.public}/", timeout=60)
    assert (root.headers["Content-Type"], root.content) == ("text/html; charset=utf-8", held["index.html"])
    w.check_links(held)
    venv.shell(f"pip install demo --index-url {s3.public}/cu128.hopper/")
    assert venv.imported() == "cu128.hopper 1.0"
    venv.shell(f"uv pip install demo --reinstall --index-url {s3.public}/cpu/")
    assert venv.imported() == "cpu 1.0"
    assert (
        wheelmatrix_json("select", "demo", "--index", s3.public, "--gpu", "H100")["label"] == "cu128.hopper"
    )
    s3.requests.clear()
    wheelmatrix("publish", house, "--to", s3.to)
    assert {method for method, _ in s3.requests} == {"GET", "HEAD"}
    wheelmatrix("yank", "demo", "1.0", "--from", s3.to)
    assert b"data-yanked" in s3.held()["cpu/demo/"]


def test_an_index_can_lie_at_the_top_of_a_bucket(s3, tmp_path):
    wheelmatrix("publish", w.wheelhouse(tmp_path / "house", {"cpu": ""}), "--to", s3.to.removesuffix("/whl"))
    w.check_links(s3.held())


def test_passing_errors_are_retried_also_within_a_large_wheel(s3, tmp_path):
    house = w.wheelhouse(tmp_path / "house", {"cpu": ""}, padding=9 << 20)
    parts, catalog = servers.faults_on("PUT", 503, "drop"), servers.faults_on("PUT", "lose")
    s3.fault = lambda method, path, _: (catalog if path.endswith("catalog.json") else parts)(method)
    wheelmatrix("publish", house, "--to", s3.to)
    assert any("partNumber=2" in path for _, path in s3.requests)
    w.check_links(s3.held())
    assert len(w.listed(s3.held(), "cpu")) == 1


def test_a_server_with_real_folders_gets_the_other_keys(s3, tmp_path):
    s3.fault = lambda method, path, _: {"GET": 200, "PUT": 412}[method] if path.endswith("/") else None
    wheelmatrix("publish", w.wheelhouse(tmp_path / "house", {"cpu": ""}), "--to", s3.to)
    assert len(w.listed(s3.held(), "cpu")) == 1


def test_publishers_at_once_lose_nothing(s3, tmp_path):
    houses = [w.wheelhouse(tmp_path / version, {"cpu": ""}, version=version) for version in "12"]
    running = [subprocess.Popen(command("publish", house, "--to", s3.to)) for house in houses]
    assert [publisher.wait() for publisher in running] == [0, 0]
    w.check_links(s3.held())
    assert len(w.listed(s3.held(), "cpu")) == 2


def test_a_bucket_is_adopted_and_pruned(s3, tmp_path, venv):
    """The old page lies under its folder's key alone, as it must for pip."""
    bucket = storage.open_storage(s3.to)
    old = w.record(tmp_path / "old", "cpu", version="0.9").file
    bucket.replace(f"pool/{old}", (tmp_path / "old" / old).read_bytes(), storage.Stored())
    bucket.replace("cpu/demo/", f'<a href="../../pool/{quote(old)}">{old}</a>'.encode(), storage.Stored())
    assert main(["adopt", s3.to]) == 0
    for version in ("1.0.dev1", "1.0.dev2"):
        house = w.wheelhouse(tmp_path / version, {"cpu": ""}, version=version)
        assert main(["publish", str(house), "--to", s3.to]) == 0

    words = ["prune", "--from", s3.to, "--keep", "1", "--yes"]
    s3.fault = lambda method, *_: 403 if method == "DELETE" else None
    assert main(words) == 1
    w.check_links(s3.held())
    # Some servers know no conditional deletion.
    s3.fault = lambda method, _, headers: 501 if method == "DELETE" and "If-Match" in headers else None
    assert main(words) == 0
    held = s3.held()
    w.check_links(held)
    assert [key for key in held if "dev1" in key or b"dev1" in held[key]] == ["catalog.json"]
    for wanted, installed in (("demo==0.9", "cpu 0.9"), ("demo==1.0.dev2", "cpu 1.0.dev2")):
        venv.shell(f"uv pip install {wanted} --index-url {s3.public}/cpu/")
        assert venv.imported() == installed


def test_a_write_on_top_of_someone_elses_is_refused_by_the_server(s3):
    bucket = storage.open_storage(s3.to)
    bucket.replace("a.json", b"1", storage.Stored())
    seen = bucket.read("a.json")
    bucket.replace("a.json", b"2", seen)
    for stale in (storage.Stored(), seen):
        with pytest.raises(storage.WriteConflict):
            bucket.replace("a.json", b"3", stale)
    bucket.delete("a.json", seen)
    assert s3.held() == {"a.json": b"2"}
    for current in (bucket.read("a.json"), seen, None):
        bucket.delete("a.json", current)
        assert s3.held() == {}


def test_refusals_name_their_cause_and_no_secret(s3, tmp_path, monkeypatch):
    house = w.wheelhouse(tmp_path / "house", {"cpu": ""})
    assert "create the bucket" in wheelmatrix("publish", house, "--to", "s3://no-such-bucket", code=2).stderr
    assert "no valid bucket" in wheelmatrix("publish", house, "--to", "s3://", code=2).stderr
    s3.fault = servers.faults_on("PUT", 403)
    done = wheelmatrix("publish", house, "--to", s3.to, code=1)
    assert "may list, get and put" in done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert s3.held() == {}
