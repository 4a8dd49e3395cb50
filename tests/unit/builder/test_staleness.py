"""Each input moves the key, and the build says which one did."""

import os
import random
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.waiting import next_file_tick

from wheelmatrix.builder import staleness
from wheelmatrix.release import evidence, files
from wheelmatrix.release.model import Evidence
from wheelmatrix.util import store

CUDA = {"cuda": "13.0", "archs": ["sm_80"], "torch": "2.14"}
SETS = {"all": ["sm_80", "sm_86", "sm_90"], "hopper": ["sm_90"], "a100": ["sm_80"], "new": ["sm_120"]}


def with_sets(fake, *names, **settings):
    return fake.matrix({"cuda": "12.8", "arch-sets": list(names)}, arch_sets=SETS, **settings)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("torch", ("torch==2.14.1 --hash=sha256:00",), "torch 2.14.0 → 2.14.1"),
        ("requirements", ("setuptools==80.0 --hash=sha256:11",), "setuptools changed"),
        ("requirements", ("setuptools==80.0 --hash=sha256:00", "six==1.0"), "six is new"),
        ("auditwheel", ("auditwheel==6.9",), "auditwheel 6.8.2 → 6.9"),
        ("python_build", "second", "Python changed"),
        ("toolchain", "second", "the toolchain changed"),
        ("tools", ("ccache-5",), "wheelmatrix's tools changed"),
        ("engine", "docker", "the engine local → docker"),
        ("image", "image@sha256:11", "the image changed"),
        ("inherited", {"PATH": "/opt/bin:/usr/bin"}, "$PATH changed"),
    ],
)
def test_each_resolved_input(fake, field, value, reason):
    fake.matrix(CUDA).build()
    setattr(fake.world, field, value)
    fake.build()
    assert (len(fake.compiled), fake.reasons) == (1, [f"rebuilding: {reason}"])
    fake.build()
    assert fake.compiled == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env", {"A": "1"}),
        ("cmake", {"A": "1"}),
        ("config-settings", {"a": "1"}),
        ("build-requires", ["six"]),
        ("before-all", "true"),
        ("before-build", "true"),
        ("arch-flags", "replace"),
        ("libraries", ["cublas"]),
        ("conda", ["zlib"]),
        ("runtime", "system"),
        ("repair", {"exclude": ["libk.so"]}),
        ("torch-index", "https://mirror.example/simple"),
    ],
)
def test_each_setting_of_the_compile(fake, key, value):
    fake.matrix(CUDA).build()
    fake.matrix({**CUDA, key: value}).build()
    assert (len(fake.compiled), fake.reasons) == (1, [f"rebuilding: `{key}` changed"])


@pytest.mark.parametrize(
    ("setting", "is_cut_again"),
    [
        ({"naming": "suffix"}, True),
        ({"requires": ["six"]}, True),
        ({"jobs": 3}, False),
        ({"timeout": "1h"}, False),
    ],
)
def test_a_setting_that_needs_no_compile(fake, setting, is_cut_again):
    fake.matrix(CUDA).build()
    before = fake.wheels
    fake.matrix({**CUDA, **setting}).build()
    assert fake.compiled == []
    assert (fake.wheels != before) == is_cut_again


def test_files_of_the_source_are_named(fake):
    fake.write("old.h", "")
    fake.matrix(CUDA).build()
    fake.write("k.cu", "two")
    fake.write("src/new.h", "")
    (fake.source / "old.h").unlink()
    fake.build()
    assert fake.reasons == ["rebuilding: k.cu changed, old.h is gone, src/new.h is new"]


@pytest.mark.parametrize("only", [(), ("cpu",)], ids=["its cell is built", "its cell is not built"])
@pytest.mark.parametrize("route", ["env", "environment-pass"])
def test_a_passed_variable_counts_and_its_value_is_stored_nowhere(fake, monkeypatch, route, only):
    if route == "env":
        fake.matrix({**CUDA, "env": {"COPY": "$FLAVOUR"}}, {"cpu": True})
    else:
        fake.write(
            "pyproject.toml", '[project]\nname="demo"\n[tool.cibuildwheel]\nenvironment-pass=["FLAVOUR"]\n'
        )
        fake.matrix(CUDA, {"cpu": True})
    monkeypatch.setenv("FLAVOUR", "vanilla-1")
    first = fake.build().wheels[0]
    monkeypatch.setenv("FLAVOUR", "vanilla-2")
    wheels = fake.build(only=only).wheels
    assert first.provenance.key not in [wheel.provenance.key for wheel in wheels]
    assert only or "rebuilding: $FLAVOUR changed" in fake.reasons
    stored = [path for path in fake.folder.rglob("*") if path.is_file()]
    assert [path for path in stored if b"vanilla" in path.read_bytes()] == []


def test_our_own_code_counts_whatever_its_folder_or_kind(tmp_path):
    package = tmp_path / "wheelmatrix"
    shutil.copytree(Path(staleness.__file__).parents[1], package, ignore=shutil.ignore_patterns("*.pyc"))
    keys = {staleness._digest_of_code(package)}
    names = ("vendors/toolkit_facts.toml", "config/templates.py", "util/store.py", "builder/a-new-script.sh")
    for name in names:
        with (package / name).open("a") as file:
            file.write("\n")
        keys.add(staleness._digest_of_code(package))
    assert len(keys) == len(names) + 1


def test_two_checkouts_do_not_share_what_their_own_folders_gave(fake):
    fake.matrix({**CUDA, "repair": {"library-path": ["../deps"]}}).build()
    second = fake.folder / "second/demo"
    shutil.copytree(fake.source, second)
    fake.source, fake.output = second, fake.folder / "second/wheelhouse"
    fake.build()
    assert len(fake.compiled) == 1


@pytest.mark.parametrize("merged", [False, True], ids=["built here", "merged"])
@pytest.mark.parametrize("only", [(), ("cpu",)], ids=["its cell is built", "its cell is not built"])
def test_an_outside_file_counts(fake, merged, only):
    header = fake.folder / "outside.h"
    header.write_text("1")
    next_file_tick()
    fake.world.outside = (header,)
    fake.matrix(CUDA, {"cpu": True}).build()
    before = fake.wheels
    if merged:
        (fake.output / ".wheelmatrix.json").unlink()
    fake.build(only=only)
    assert (fake.compiled, fake.wheels) == ([], before)

    header.write_text("2")
    fake.build(only=only)
    assert set(fake.wheels.values()).isdisjoint(before.values())
    assert set(fake.reasons) == {f"rebuilding: {header} changed"}


def test_a_merged_wheel_whose_outside_files_are_not_known_is_built_again(fake):
    header = fake.folder / "outside.h"
    header.write_text("1")
    next_file_tick()
    fake.world.outside = (header,)
    fake.matrix(CUDA).build()
    (fake.output / ".wheelmatrix.json").unlink()
    store.remove(fake.folder / "cache/jobs")
    fake.build()
    assert len(fake.compiled) == 1


def test_a_job_with_a_doubt_runs_at_every_build_and_keeps_its_evidence(fake):
    fake.world.doubt = "it used the network"
    fake.matrix(CUDA, {"cpu": True}).build()
    assert (
        sum(note.endswith("will run again at every build: it used the network") for note in fake.notes) == 2
    )
    tested = evidence.add(fake.manifest.wheels[0], [Evidence(level="load", status="passed")])
    files.write(replace(fake.manifest, wheels=(tested, *fake.manifest.wheels[1:])), fake.output)

    assert evidence.status(fake.build().wheels[0], "load") == "passed"
    assert (len(fake.compiled), fake.reasons) == (2, ["rebuilding: it used the network"] * 2)
    fake.build(only=("cpu",))
    assert (len(fake.compiled), len(fake.wheels)) == (1, 2)


def test_the_order_of_the_files_times_counts_and_the_times_do_not(fake):
    fake.matrix(CUDA)
    for times, reasons in [
        ((10, 20), ["building: it has no wheel yet"]),
        ((30, 50), []),
        ((60, 50), ["rebuilding: the order of the files' times changed"]),
    ]:
        for name, seconds in zip(["k.cu", "pyproject.toml"], times, strict=True):
            os.utime(fake.source / name, (seconds, seconds))
        fake.build()
        assert fake.reasons == reasons


def test_each_entrys_own_patches_count_for_it_alone(fake):
    def patch(name, text):
        (fake.folder / name).write_text(f"--- /dev/null\n+++ b/v.h\n@@ -0,0 +1 @@\n+{text}\n")

    for name, text in [("v1", "slow"), ("v2", "fast"), ("v3", "slow")]:
        patch(name, text)
    builds = [{"cpu": True, "cpu-level": level, "patches": [f"../{level}"]} for level in ("v1", "v2", "v3")]
    fake.matrix(*builds).build()
    for text in ("fast", "new"):
        patch("v3", text)
        manifest = fake.build()
        assert [job for job, _ in fake.compiled] == ["cpu.v3-cp312-x86_64"]
        assert {wheel.provenance.source for wheel in manifest.wheels} == set(manifest.sources.values())


def test_a_slice_is_never_cut_from_a_compile_that_the_plan_keeps_apart(fake):
    with_sets(fake, "all").build()
    with_sets(fake, "all", "hopper", "a100").build()
    assert [archs for _, archs in fake.compiled] == [("sm_80",)]


def test_only_compiles_less_and_a_whole_build_then_gives_the_planned_bytes(fake):
    with_sets(fake, "hopper", "new").build(only=("cu128.new",))
    assert [archs for _, archs in fake.compiled] == [("sm_120",)]
    fake.build(only=("cu128.new",))
    assert fake.compiled == []
    fake.build()
    assert fake.reasons == ["rebuilding: archs sm_120 → sm_90 sm_120"]
    fake.build(only=("cu128.new",))
    assert (fake.compiled, len(fake.wheels)) == ([], 2)


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_edits_gives_the_wheels_of_a_clean_build(fake, monkeypatch, seed):
    rng = random.Random(seed)
    header = fake.folder / "outside.h"
    fake.world.outside = (header,)
    edits = [
        lambda: fake.write("k.cu", rng.choice("ab")),
        lambda: header.write_text(rng.choice("ab")),
        lambda: header.unlink(missing_ok=True),
        lambda: with_sets(fake, *rng.sample(sorted(SETS), 2), naming=rng.choice(["local", "suffix"])),
        lambda: fake.build(only=(rng.choice(fake.manifest.cells).id,)),
        lambda: [path.unlink() for path in sorted(fake.output.glob("*.whl"))[:1]],
    ]
    with_sets(fake, "all").build()
    for step in range(6):
        rng.choice(edits)()
        incremental = fake.build().wheels
        with monkeypatch.context() as clean:
            clean.setenv("WHEELMATRIX_CACHE_DIR", str(fake.folder / f"empty-{step}"))
            clean.setattr(fake, "output", fake.folder / f"clean-{step}")
            expected = fake.build().wheels
        assert [wheel.sha256 for wheel in incremental] == [wheel.sha256 for wheel in expected]
        assert sorted(fake.wheels) == sorted(wheel.file for wheel in expected)
