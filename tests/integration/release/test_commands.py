"""check, diff, table and merge, as a user runs them."""

import pytest
from msgspec.structs import replace
from support.manifests import planned
from support.tools import wheelmatrix, wheelmatrix_json
from support.wheels import gpu_wheel

from wheelmatrix.release import evidence, files, records, table
from wheelmatrix.release.model import Absence, Evidence, Failure, Manifest
from wheelmatrix.wheel import inventory

ARCHS = {"ampere": "sm_80", "hopper": "sm_90"}
CELLS = tuple(planned(f"{label}-cp312-x86_64") for label in ARCHS)


def shard(folder, label):
    path = gpu_wheel(folder, ARCHS[label], version=f"1.0+{label}")
    cell = f"{label}-cp312-x86_64"
    wheel = replace(records.describe(path, inventory.read(path)), cell=cell, cells=(cell,), label=label)
    pending = tuple(Absence(cell=other.id) for other in CELLS if other.id != cell)
    files.write(
        Manifest(plan="p", cells=CELLS, supports=("A100", "H100"), wheels=(wheel,), pending=pending), folder
    )
    (folder / "logs").mkdir()
    (folder / "logs" / f"{label}.log").write_text(label)
    return folder


def edit(folder, **fields):
    files.write(replace(files.read(folder), **fields), folder)


@pytest.fixture
def shards(tmp_path):
    return [shard(tmp_path / label, label) for label in ARCHS]


def test_check_answers_with_its_exit_code(tmp_path):
    path = gpu_wheel(tmp_path, "sm_80", "compute_80")
    assert wheelmatrix_json("check", path, "--gpu", "H100")["verdict"] == "jit"
    refused = wheelmatrix("check", path, "--gpu", "H100", "--driver", "12.4", code=1)
    assert refused.stdout.startswith("no: PTX 8.7 needs driver 570 or newer; yours is 550\n")
    assert "fix: update the driver to 570" in refused.stdout
    assert "ambiguous" in wheelmatrix("check", path, "--gpu", "RTX 6000", code=2).stderr
    assert "warning" in wheelmatrix("check", gpu_wheel(tmp_path, "gfx90a:xnack+"), "--gpu", "MI210").stderr


def test_diff_fails_on_a_loss_until_its_own_advice_is_taken(shards):
    done = wheelmatrix("diff", shards[0] / "manifest.json", next(shards[1].glob("*.whl")), code=1)
    assert "lost     sm_80: compute capability 8.0 (A100, A30): native -> no" in done.stdout
    accepted = wheelmatrix_json("diff", *shards, *done.stderr.split()[-2:])
    assert (accepted["lost"], len(accepted["accepted"]), accepted["gained"][0]["name"]) == ([], 3, "sm_90")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_table_updates_a_document_and_notices_drift(shards, tmp_path, encoding):
    readme = tmp_path / "README.md"
    readme.write_bytes(f"# Démo\r\n{table.BEGIN}\r\n{table.END}\r\nEnd\r\n".encode(encoding))
    wheelmatrix("table", shards[0], "--update", readme)
    written = readme.read_bytes()
    rendered = table.render(files.read(shards[0]))
    assert written == f"# Démo\n{table.BEGIN}\n\n{rendered}\n{table.END}\nEnd\n".replace("\n", "\r\n").encode(
        encoding
    )
    wheelmatrix("table", shards[0], "--check", readme)
    assert "-| 8.0 | A100" in wheelmatrix("table", shards[1], "--check", readme, code=1).stdout
    assert readme.read_bytes() == written


def test_merge_reports_what_is_missing_and_can_be_finished(shards, tmp_path):
    out = tmp_path / "out"
    errors = wheelmatrix("merge", shards[0], "-o", out, code=1).stderr
    assert errors.index("1 cell missing: hopper-cp312-x86_64") < errors.index("no wheel fully runs on H100")
    merged = wheelmatrix_json("merge", shards[1], shards[1], "-o", out)
    assert (len(merged["wheels"]), merged["pending"]) == (2, [])
    for source in (path for folder in shards for path in (*folder.glob("*.whl"), *folder.glob("logs/*"))):
        assert next(out.rglob(source.name)).read_bytes() == source.read_bytes()
    assert "hopper" in (out / "index.html").read_text()


def test_a_runner_need_send_back_only_its_manifest(shards, tmp_path):
    built = files.read(shards[0])
    tested = evidence.add(built.wheels[0], [Evidence(level="gpu", status="failed", gpu_arch="sm_80")])
    files.write(replace(built, wheels=(tested,)), tmp_path / "runner")
    assert (
        "in none of the folders"
        in wheelmatrix("merge", tmp_path / "runner", "-o", tmp_path / "x", code=2).stderr
    )
    done = wheelmatrix("merge", tmp_path / "runner", *shards, "-o", shards[0], code=1)
    assert "failed its gpu test" in done.stderr
    assert evidence.status(files.read(shards[0]).wheels[0], "gpu") == "failed"


@pytest.mark.parametrize("fault", ["plan", "bytes"])
def test_a_refused_merge_writes_nothing(shards, tmp_path, fault):
    if fault == "plan":
        edit(shards[1], plan="another")
    else:
        next(shards[1].glob("*.whl")).write_bytes(b"cut short")
    assert "differs" in wheelmatrix("merge", *shards, "-o", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_log_that_links_out_of_its_folder_is_not_copied(shards, tmp_path):
    (tmp_path / "private").write_text("private")
    (shards[0] / "logs/link.log").symlink_to(tmp_path / "private")
    edit(shards[0], failed=(Failure(cell=CELLS[1].id, kind="compile", log="logs/link.log"),))
    wheelmatrix("merge", shards[0], "-o", tmp_path / "out", code=1)
    assert [log.name for log in (tmp_path / "out/logs").iterdir()] == ["ampere.log"]
