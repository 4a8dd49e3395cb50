import hashlib

from msgspec.structs import replace
from support.cells import make_spec
from support.manifests import library as held
from support.manifests import manifest, planned, record
from support.wheels import fatbin, library, wheel

from wheelmatrix.config.settings import Settings
from wheelmatrix.release import checks, evidence, records
from wheelmatrix.release.model import Evidence, Support
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel import inventory


def test_a_record_holds_what_the_bytes_do_and_not_what_was_asked(tmp_path):
    members = {
        "demo/_k.so": library(fatbin("sm_75")),
        "demo.libs/libblas.so": library(fatbin("sm_75", "sm_90")),
    }
    path = wheel(tmp_path, members, name="demo-cu128-my-set")
    cell = make_spec(
        name="cu128.my.set-cp312-x86_64",
        label="cu128.my.set",
        python="3.12",
        platform="x86_64",
        toolkit=Toolkit("cuda", 12, 8),
        torch="2.9.1",
        archs=("sm_75", "sm_80"),
        settings=Settings(naming="suffix"),
        job="job",
    )
    made = records.describe(path, inventory.read(path), cell, own={"demo/_k.so"})
    assert made.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (made.project, made.torch, made.toolkit) == ("demo", "2.9", "cuda-12.8")
    assert (made.requested, made.archs) == (("sm_75", "sm_80"), ("sm_75",))
    assert made.runs_on == {"sm_75": Support(verdict="native", driver="525")}


def test_the_runtime_gives_the_floor_where_the_code_names_no_toolkit(tmp_path):
    path = wheel(
        tmp_path, {"k.so": library(fatbin("sm_75", toolkit="0"), needed=["libcudart-1f2e.so.13.0.88"])}
    )
    assert records.describe(path, inventory.read(path)).runs_on["sm_75"].driver == "580"


def test_a_failure_anywhere_wins_until_it_is_run_again_there():
    failed = Evidence(level="load", status="failed", gpu_arch="sm_80", where="a")
    passed = replace(failed, status="passed")
    wheel = evidence.add(record(), [failed, replace(passed, where="b")])
    assert evidence.status(wheel, "load") == "failed"
    assert evidence.status(evidence.combine(wheel, [passed]), "load") == "failed"
    assert evidence.status(evidence.add(wheel, [passed]), "load") == "passed"
    assert evidence.status(evidence.add(record(), [failed, passed]), "load") == "failed"


def test_not_run_never_hides_a_result():
    absent, passed = (
        Evidence(level="gpu", status="not-run"),
        Evidence(level="gpu", status="passed", python="3.12"),
    )
    for first, second in ((absent, passed), (passed, absent)):
        wheel = evidence.add(evidence.add(record(), [first]), [second])
        assert [item.status for item in wheel.evidence] == ["passed"]


def test_evidence_of_other_bytes_does_not_count():
    foreign = Evidence(level="import", status="passed", sha256="0" * 64)
    assert evidence.add(record(), [foreign]).evidence == ()
    assert evidence.status(record(evidence=(foreign,)), "import") == "not-run"


def test_a_promise_needs_a_wheel_for_every_python_and_platform():
    wheels = record("sm_80 sm_90"), record("sm_80", python="cp311"), record("compute_80", platform="aarch64")
    assert checks.unmet_supports(manifest(*wheels, supports=("A100", "H100"))) == [
        "supports: no wheel fully runs on H100 (sm_90) for Python 3.11 on x86_64"
    ]


def test_an_abi3_wheel_keeps_a_promise_for_later_pythons_only():
    cells = tuple(planned(f"cu128-{python}-x86_64") for python in ("cp310", "cp311", "cp313"))
    (sentence,) = checks.unmet_supports(
        manifest(record(python="cp311", abi="abi3"), cells=cells, supports=("A100",))
    )
    assert sentence.endswith("for Python 3.10 on x86_64")


def test_a_wheel_that_runs_in_part_or_failed_there_keeps_no_promise():
    ragged = record(libraries=(held("sm_80", "sm_90"),))
    assert "in 1 of its 2 containers" in checks.unmet_supports(manifest(ragged, supports=("A100",)))[0]
    failed = record(evidence=(Evidence(level="gpu", status="failed", gpu_arch="sm_86"),))
    (sentence,) = checks.unmet_supports(manifest(failed, supports=("A100", "A10")))
    assert "A10 (sm_86)" in sentence
    assert sentence.endswith("failed its gpu test")
