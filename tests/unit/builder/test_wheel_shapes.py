"""Combined wheels, wheels for every Python or torch, and runtime kernels, over a fake engine."""

import shutil
import subprocess
import threading
import zipfile

import pytest
from support import wheels
from support.tools import need

from wheelmatrix.builder import slots
from wheelmatrix.compat import choose, rule
from wheelmatrix.compat.needs import Needs
from wheelmatrix.machine_facts import Gpu, Machine
from wheelmatrix.release import checks, diff, evidence, records
from wheelmatrix.release.model import Evidence
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import linkage

CPU = {"cpu": True}
OLD = {"cuda": "12.8", "arch-sets": {"volta": ["sm_70"], "hopper": ["sm_90"]}}
NEW = {"cuda": "13.0", "archs": ["sm_90", "sm_120"]}
MACHINE = {"python": "3.12", "platform": "x86_64", "glibc": "2.36"}


def members(fake):
    (wheel,) = fake.output.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_toolkits_become_one_wheel_that_runs_wherever_a_part_does(fake):
    (wheel,) = fake.matrix(CPU, OLD, {**NEW, "requires": ["six"]}, combine="toolkits").build().wheels
    assert wheel.file == "demo-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert len(wheel.cells) == 4
    assert wheel.parts["cuda-13.0"] == ("demo/lib_cu130.so",)
    assert members(fake)["demo/cu128.txt"] == b"sm_70 sm_90"
    assert b"Requires-Dist: six" in members(fake)["demo-1.0.dist-info/METADATA"]
    verdicts = {arch: records.support(wheel, arch).verdict for arch in ("sm_70", "sm_80", "sm_120")}
    assert verdicts == {"sm_70": "native", "sm_80": "no", "sm_120": "native"}
    assert evidence.status(wheel, "static") == "passed"
    assert choose.evaluate(wheel, Machine(**MACHINE), choose.Criteria()).verdict == "native"
    fake.build()
    assert fake.notes == ["up to date: 4 cells"]


def test_a_change_to_any_part_makes_the_wheel_again_and_compiles_that_part_alone(fake):
    fake.matrix(CPU, NEW, combine="toolkits").build()
    fake.matrix(CPU, {**NEW, "archs": ["sm_90"]}, combine="toolkits").build(only=("cpu",))
    assert fake.compiled == [("cu130-cp312-x86_64", ("sm_90",))]
    assert "rebuilding: archs sm_90 sm_120 → sm_90" in fake.reasons
    assert members(fake)["demo/cu130.txt"] == b"sm_90"
    fake.matrix(CPU, combine="toolkits").build()
    assert "demo/cu130.txt" not in members(fake)


def test_different_files_under_one_name_are_an_error_unless_one_is_preferred(fake):
    fake.world.files = lambda job: {"demo/backend.txt": job.toolkit.label}
    manifest = fake.matrix(CPU, NEW, combine="toolkits").build()
    assert (manifest.wheels, len(manifest.failed)) == ((), 2)
    assert "demo/backend.txt" in manifest.failed[0].cause
    assert "combine-prefer" in manifest.failed[0].fix
    fake.matrix(CPU, NEW, combine="toolkits", combine_prefer="cu130").build()
    assert (fake.compiled, members(fake)["demo/backend.txt"]) == ([], b"cu130")


def test_no_part_may_lose_its_gpu_code(fake):
    fake.world.own_library = "demo/_k.so"
    manifest = fake.matrix(OLD, NEW, combine="toolkits", combine_prefer="cu130").build()
    assert (manifest.wheels, manifest.failed[0].kind) == ((), "static-failed")
    assert "demo/_k.so, which holds its GPU code (sm_70, sm_90)" in manifest.failed[0].cause


def test_no_part_may_lose_the_module_that_loads_its_gpu_code(fake):
    def binding(job):
        return {"demo/_c.so": wheels.library(needed=[f"lib_{job.toolkit.label}.so"] if job.archs else [])}

    fake.world.files = binding
    manifest = fake.matrix(CPU, NEW, combine="toolkits", combine_prefer="cpu").build()
    assert "demo/_c.so, which loads lib_cu130.so" in manifest.failed[0].cause
    assert fake.matrix(CPU, NEW, combine="toolkits", combine_prefer="cu130").build().wheels


def test_no_part_may_lose_the_python_file_that_opens_its_gpu_code(fake):
    fake.world.files = lambda job: {"demo/backend.py": f"CDLL('lib_{job.toolkit.label}.so')"}
    manifest = fake.matrix(CPU, NEW, combine="toolkits", combine_prefer="cpu").build()
    assert "demo/backend.py, which loads lib_cu130.so" in manifest.failed[0].cause


def test_no_wheel_is_made_without_one_of_its_parts(fake):
    fake.world.failing_archs = ("sm_70",)
    manifest = fake.matrix(CPU, OLD, combine="toolkits").build()
    assert manifest.wheels == ()
    assert [failure.kind for failure in manifest.failed].count("part-missing") == 2

    fake.world.can_build = lambda cell: not cell.archs
    manifest = fake.build(skip_unavailable=True)
    assert (manifest.wheels, len(manifest.skipped)) == ((), 3)


def test_the_parts_of_a_wheel_stay_in_one_shard(fake):
    fake.matrix(CPU, OLD, NEW, combine="toolkits", features={"a": {}, "b": {}})
    for number in (1, 2):
        fake.output = fake.folder / f"shard-{number}"
        manifest = fake.build(shard=(number, 2))
        assert (len(manifest.wheels), manifest.failed) == (1, ())


def test_a_combined_py3_wheel_is_built_once_for_all_pythons(fake):
    fake.matrix(CPU, NEW, combine="toolkits", python_tag="py3", python=["3.11", "3.12", "3.13"])
    (wheel,) = fake.build().wheels
    assert wheel.file == "demo-1.0-py3-none-manylinux_2_28_x86_64.whl"
    assert b"Tag: py3-none-manylinux_2_28_x86_64\n" in members(fake)["demo-1.0.dist-info/WHEEL"]
    assert (len(fake.compiled), len(fake.imported), len(wheel.cells)) == (2, 6, 6)
    fake.build()
    assert fake.notes == ["up to date: 6 cells"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"combine_prefer": "cu999"}, "choose from cpu, cu130"),
        ({"naming": "variant"}, "neither `label` nor `naming: variant`"),
        ({"torch_abi": "stable"}, "needs the torch versions"),
    ],
)
def test_what_cannot_be_planned(fake, settings, words):
    with pytest.raises(InputError, match=words):
        fake.matrix(CPU, NEW, combine="toolkits", **settings).build()


def test_a_stable_wheel_is_built_with_the_oldest_torch_and_imported_with_each(fake):
    fake.matrix({**NEW, "torch": ["2.11", "2.10"]}).build()
    one_for_each = fake.manifest
    shutil.rmtree(fake.folder / "cache/jobs")
    (wheel,) = fake.matrix({**NEW, "torch": ["2.11", "2.10"]}, torch_abi="stable").build().wheels
    assert (wheel.version, wheel.torch) == ("1.0+cu130", "2.10")
    assert (len(fake.compiled), [torch for _, torch in fake.imported]) == (1, ["2.10", "2.11"])
    assert [result.torch for result in wheel.evidence if result.level == "import"] == ["2.10", "2.11"]
    assert b"Requires-Dist: torch>=2.10\n" in members(fake)["demo-1.0+cu130.dist-info/METADATA"]
    for torch, suits in (("2.9.1", False), ("2.10.0", True), ("2.14.1", True)):
        mismatches = rule.mismatches(Needs.of_record(wheel), Machine(**MACHINE, torch=torch))
        assert (list(mismatches) == []) == suits
    assert diff.compare(one_for_each, fake.manifest).lost == ()

    fake.matrix({**NEW, "torch": ["2.10", "2.11", "2.12"]}, torch_abi="stable").build()
    assert (fake.compiled, len(fake.imported)) == ([], 3)


def test_runtime_kernels_need_no_archs_and_are_unknown_until_they_have_run(fake):
    (wheel,) = fake.matrix({"cuda": "12.8"}, kernels="runtime", supports=["H100"]).build().wheels
    assert (fake.promises.broken, len(fake.promises.warnings)) == ((), 1)
    h100 = Gpu("H100", "sm_90")
    assert rule.on_gpu(Needs.of_record(wheel), h100).verdict == "unknown"
    assert records.support(wheel, "gfx90a").verdict == "no"
    assert checks.unmet_supports(fake.manifest)

    passed = evidence.add(wheel, [Evidence(level="gpu", status="passed", gpu_arch="sm_90", command="test")])
    assert rule.on_gpu(Needs.of_record(passed), h100).verdict == "jit"
    assert records.support(passed, "sm_80").verdict == "unknown"
    voided = evidence.void(passed, lambda _: "its command has changed")
    assert records.support(voided, "sm_90").verdict == "unknown"


def test_a_wheel_with_no_kernels_is_told_of_the_setting(fake):
    fake.world.containers = lambda job: []
    assert "kernels: runtime" in fake.matrix(NEW).build().failed[0].cause
    assert fake.public_build(fake.matrix(NEW, kernels="runtime").source, fake.output).failed == ()


@pytest.mark.parametrize(
    ("source", "python", "torch"),
    [
        ('extern "C" int aoti_torch_get_dim(); int f() { return aoti_torch_get_dim(); }', None, None),
        ('extern "C" int PyErr_Clear(); int f() { return PyErr_Clear(); }', "PyErr_Clear", None),
        ('extern "C" int PyInit_demo() { return 0; }', "PyInit_demo", None),
        ('extern "C" int Pyramid(); int f() { return Pyramid(); }', None, None),
        (
            "namespace at { struct T { int dim() const; }; } int f(at::T t) { return t.dim(); }",
            None,
            "_ZNK2at1T3dimEv",
        ),
        ("namespace c10 { int own() { return 1; } } int f() { return c10::own(); }", None, None),
    ],
)
def test_what_a_real_library_takes_from_python_and_torch(tmp_path, source, python, torch):
    argv = [need("g++"), "-shared", "-fPIC", "-s", "-xc++", "-", "-o", tmp_path / "k.so"]
    subprocess.run(argv, input=source, text=True, check=True)
    wheel = wheels.wheel(tmp_path, {"demo/k.so": (tmp_path / "k.so").read_bytes()})
    uses = [find(wheel) for find in (linkage.python_api_use, linkage.torch_cxx_abi_use)]
    assert [use and use.symbol for use in uses] == [python, torch]


def test_a_wheel_serves_a_later_python_whose_job_has_other_arch_sets_and_ends_first(fake, monkeypatch):
    monkeypatch.setattr(slots, "capacity", lambda: 4)
    later_has_compiled = threading.Event()

    def on_compile(job):
        if job.python == "3.12":
            later_has_compiled.set()
        else:
            assert later_has_compiled.wait(60)

    fake.world.on_compile = on_compile
    fake.world.tags = {"3.11": "py3-none", "3.12": "py3-none"}
    entry = {"cuda": "12.8", "arch-sets": {"a": [80], "h": [90]}}
    manifest = fake.matrix(
        entry, python=["3.11", "3.12"], exclude=[{"python": "3.11", "arch-set": "h"}]
    ).build()
    assert manifest.failed == ()
    assert manifest.wheels[0].cells == ("cu128.a-cp311-x86_64", "cu128.a-cp312-x86_64")


def test_parts_start_widest_first_and_none_is_compiled_for_a_python_that_a_combined_wheel_serves(
    fake, monkeypatch
):
    monkeypatch.setattr(slots, "capacity", lambda: 1)
    fake.world.engine = "docker"
    fake.world.tags = {"3.12": "cp312-abi3", "3.13": "cp312-abi3"}
    entries = ({"cpu": True}, {"cuda": "13.0", "archs": [80, 90]})
    manifest = fake.matrix(*entries, python=["3.11", "3.12", "3.13"], combine="toolkits").build()
    assert (len(manifest.wheels), manifest.failed) == (2, ())
    assert [job for job, _ in fake.compiled] == [
        f"{label}-{python}-x86_64" for python in ("cp311", "cp312") for label in ("cu130", "cpu")
    ]
