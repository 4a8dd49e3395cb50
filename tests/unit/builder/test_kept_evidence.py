"""What a build makes of the evidence and the added wheels that it finds, and of its matrix's secrets."""

import hashlib

import pytest
from msgspec.structs import replace
from support.wheels import wheel

from wheelmatrix.config.settings import Settings
from wheelmatrix.planning import redaction
from wheelmatrix.publish import gate
from wheelmatrix.release import evidence, files, merge
from wheelmatrix.release.model import Evidence, Inputs
from wheelmatrix.source.cibuildwheel_settings import ProjectSettings
from wheelmatrix.util import text
from wheelmatrix.util.errors import FailedError
from wheelmatrix.verify import foreign_wheels

CUDA = {"cuda": "12.8", "archs": ["sm_90"]}


def test_a_changed_command_voids_its_pass_and_keeps_its_failure(fake):
    fake.matrix(CUDA, smoke={"run": "first", "gpu": "launch {archs:torch}"}).build()
    results = [
        Evidence(level="run", status="passed", command="first", python="3.12"),
        Evidence(level="cpu", status="passed", command="first"),
        Evidence(level="load", status="passed"),
        Evidence(level="gpu", status="passed", command="launch 9.0", where="a"),
        Evidence(level="gpu", status="failed", command="launch 9.0", where="b"),
    ]
    tested = evidence.add(fake.manifest.wheels[0], results)
    files.write(replace(fake.manifest, wheels=(tested,)), fake.output)
    assert fake.build().wheels[0].evidence == tested.evidence

    (rebuilt,) = fake.matrix(CUDA, smoke={"run": "second", "gpu": "launch more"}).build().wheels
    later = [(result.level, result.status) for result in rebuilt.evidence[2:]]
    assert later == [("run", "not-run"), ("cpu", "not-run"), ("load", "passed"), ("gpu", "failed")]


def with_gpu_failure(fake):
    cpu, cuda = sorted(fake.manifest.wheels, key=lambda record: record.label)
    failed = evidence.add(cuda, [Evidence(level="gpu", status="failed", command="launch")])
    files.write(replace(fake.manifest, wheels=(cpu, failed)), fake.output)
    return failed


def test_a_failure_outlives_its_wheel_and_returns_with_the_same_bytes(fake):
    fake.matrix(CUDA, {"cpu": True}).build()
    failed = with_gpu_failure(fake)

    fake.write("k.cu", "two")
    assert [record.label for record in fake.build(only=("cpu",)).wheels] == ["cpu"]
    assert not any(map(evidence.failed_levels, fake.build().wheels))

    fake.write("k.cu", "one")
    (again,) = [record for record in fake.build().wheels if record.label == "cu128"]
    assert (again.sha256, evidence.failed_levels(again)) == (failed.sha256, ["gpu"])
    assert fake.manifest.former_failures == ()


def test_a_merge_keeps_the_failure_of_bytes_that_an_input_does_not_list(fake):
    good = fake.matrix(CUDA, {"cpu": True}).build()
    with_gpu_failure(fake)
    without = evidence.with_failures_of([files.read(fake.output)], replace(good, wheels=()))
    assert merge.merge({"a": without, "b": without}).former_failures == without.former_failures
    merged = merge.merge({"good": good, "without": without})
    assert [evidence.failed_levels(record) for record in merged.wheels] == [[], ["gpu"]]


def test_a_merge_keeps_the_failure_for_which_one_shard_refused_the_same_bytes(fake, tmp_path):
    good = fake.matrix(CUDA).build()
    fake.output = tmp_path / "other"
    fake.world.failing_imports = ("3.12",)
    refused = fake.build()
    (failure,) = refused.failed
    assert [(result.level, result.status) for result in failure.evidence] == [("import", "failed")]
    merged = merge.merge({"good": good, "refused": refused})
    assert (evidence.failed_levels(merged.wheels[0]), merged.failed) == (["import"], refused.failed)


def test_an_added_wheel_stays_until_the_version_changes_and_its_file_for_good(fake, tmp_path):
    fake.matrix(CUDA).build()
    windows = wheel(tmp_path / "elsewhere", {"demo.py": ""}, version="0.9", tag="py3-none-win_amd64")
    current = wheel(tmp_path / "elsewhere", {"demo.py": ""}, version="1.0", tag="py3-none-win_amd64")
    (added,) = foreign_wheels.add([current], fake.output)
    fake.write("k.cu", "two")
    assert added in fake.build().wheels
    with pytest.raises(FailedError, match="added before the source changed"):
        gate.check(fake.manifest, fake.output)
    foreign_wheels.add([current], fake.output)
    gate.check(files.read(fake.output), fake.output)

    fake.output = tmp_path / "another"
    foreign_wheels.add([windows], fake.output)
    assert [record.added for record in fake.build().wheels] == [False]
    assert windows.name in fake.wheels
    assert any("of another version" in note for note in fake.notes)


def test_no_digest_of_a_build_can_be_checked_against_a_guess_quickly(fake, monkeypatch):
    """Whatever goes into a fast hash holds no secret."""
    hashed = []
    sha256 = hashlib.sha256
    monkeypatch.setattr(
        hashlib, "sha256", lambda data=b"", **kw: hashed.append(bytes(data)) or sha256(data, **kw)
    )
    monkeypatch.setenv("DEPLOY", "hunter22")
    env = {"DEPLOY_TOKEN": "$DEPLOY", "API_KEY": "hunter22", "MIRROR": "https://me:hunter22@host"}
    first = fake.matrix(CUDA, env=env, before_build="curl https://me:hunter22@host").build()
    assert hashed
    assert [data for data in hashed if b"hunter22" in data] == []

    assert fake.matrix(CUDA, env=env, before_build="curl https://me:other@host").build().plan != first.plan
    assert fake.compiled


def test_a_secret_that_the_projects_own_settings_rename_is_hidden(monkeypatch):
    monkeypatch.setenv("DEPLOY", "hunter22")
    secrets = redaction.secrets_of(Settings(), ProjectSettings(assignments=('DEPLOY_TOKEN="$DEPLOY"',)))
    assert text.redactor(secrets)("hunter22") == "***"


def test_a_builds_retry_clears_no_failure_of_an_unchanged_test(fake):
    failed = Evidence(level="run", status="failed", command="pytest", inputs=Inputs(files="a"))
    record = evidence.add(fake.matrix(CUDA).build().wheels[0], [failed])
    retry = replace(failed, status="passed")
    assert evidence.status(evidence.add_rebuilt(record, [retry]), "run") == "failed"
    corrected = replace(retry, inputs=Inputs(files="b"))
    assert evidence.status(evidence.add_rebuilt(record, [corrected]), "run") == "passed"
