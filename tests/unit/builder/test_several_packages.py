"""Packages of one matrix that need each other's wheels, over the fake engine."""

import json
import shutil

import pytest
from msgspec.structs import replace
from support.fake_build import FakeBuild
from support.tools import wheelmatrix

from wheelmatrix import api
from wheelmatrix.builder import siblings
from wheelmatrix.builder.request import PublishedWheel
from wheelmatrix.ci import pipelines
from wheelmatrix.release import evidence, files
from wheelmatrix.release.model import Evidence
from wheelmatrix.util.errors import InputError
from wheelmatrix.wheel import inventory

CUDA = {"cuda": "12.8", "archs": ["sm_80"]}
SETS = {"cuda": "12.8", "arch-sets": {"ampere": ["sm_80"], "hopper": ["sm_90"]}}


def package(farm, name, builds_with=(), depends_on=()):
    farm.write(f"{name}/k.cu", name)
    farm.write(
        f"{name}/pyproject.toml",
        f"[build-system]\nrequires = {json.dumps(builds_with)}\n"
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(depends_on)}\n',
    )


@pytest.fixture
def farm(tmp_path, monkeypatch):
    """`top` is built against `base`. `got` has what each compile was given."""
    farm = FakeBuild(tmp_path, monkeypatch)
    package(farm, "base")
    package(farm, "top", builds_with=["Base>=1"])
    farm.got = {}
    open_workspace = farm.collaborators.open_workspace

    def noting(job, setup, *more):
        farm.got[job.cells[0].id] = (
            [each.path.name for each in setup.build_siblings],
            setup.package.requires,
        )
        return open_workspace(job, setup, *more)

    farm.collaborators = farm.collaborators._replace(open_workspace=noting)
    return farm.matrix(CUDA, package=["top", "base"], python="3.12")


def compiled(farm):
    return [job.split("-")[1] for job, _ in farm.compiled]


def chosen(farm):
    """For each cell that needs another: their ids, without the platform."""
    plan = api.plan(farm.source / "matrix.yaml")
    graph = siblings.graph_of(plan)
    pairs = [(cell.id, each.spec.id) for cell in plan.cells for each in graph.of(cell)]
    return [tuple(name.removesuffix("-x86_64") for name in pair) for pair in pairs]


def test_a_change_in_base_rebuilds_top_and_no_other_change_does(farm):
    farm.build()
    assert compiled(farm) == ["base", "top"]
    farm.build()
    assert farm.compiled == []

    farm.write("base/k.cu", "edited")
    farm.build()
    assert farm.reasons == ["rebuilding: k.cu changed", "rebuilding: the wheel of base changed"]
    farm.write("base/README.md", "It is not in the wheel.")
    assert (len(farm.build().wheels), compiled(farm)) == (2, ["base"])

    farm.write("base/k.cu", "edited again")
    assert [wheel.name for wheel in farm.build(only=("*-base-*",)).wheels] == ["base"]
    assert len(farm.wheels) == 1


def test_a_change_in_what_only_the_tests_install_repeats_the_tests(farm):
    package(farm, "top", depends_on=["base"])
    top, base = farm.build().wheels
    top = evidence.add(top, [Evidence(level="load", status="passed")])
    files.write(replace(farm.manifest, wheels=(top, base)), farm.output)
    farm.write("base/k.cu", "edited")
    again, _ = farm.build().wheels
    assert (compiled(farm), len(farm.imported)) == (["base"], 2)
    assert (again.sha256, evidence.status(again, "load")) == (top.sha256, "not-run")


def test_the_index_is_asked_for_what_a_sibling_needs_and_never_for_the_sibling(farm):
    package(farm, "base", depends_on=["six>=1", "torch"])
    package(farm, "mid", depends_on=["base"])
    package(farm, "top", builds_with=["setuptools"])
    top = {"package": "top", "build-requires": ["mid"]}
    farm.matrix(CUDA | top, CUDA | {"package": ["mid", "base"]}, python="3.12").build(only=("*-top-*",))
    assert compiled(farm) == ["base", "mid", "top"]
    wheels, from_index = farm.got["cu128-top-cp312-x86_64"]
    assert ([name.partition("-")[0] for name in wheels], from_index) == (
        ["mid", "base"],
        ("setuptools", "six>=1"),
    )


def test_each_arch_set_is_built_against_its_own_wheel(farm):
    farm.matrix(SETS, package=["top", "base"], python="3.12").build()
    assert [archs for _, archs in farm.compiled] == [("sm_80", "sm_90"), ("sm_80",), ("sm_90",)]
    assert farm.got["cu128.hopper-top-cp312-x86_64"][0][0].startswith("base-1.0+cu128.hopper-")
    farm.build()
    assert (farm.compiled, farm.imported) == ([], [])


@pytest.mark.parametrize(
    ("base", "top", "pairs"),
    [
        (CUDA, CUDA | {"torch": "2.8"}, [("cu128.torch2.8-cp312", "cu128-cp312")]),
        ({"cpu": True}, CUDA, [("cu128-cp312", "cpu-cp312")]),
        (SETS, {"cuda": "12.8", "archs": ["sm_90"]}, [("cu128-cp312", "cu128.hopper-cp312")]),
        (SETS, {"pure": True}, [("pure-cp312", "cu128.ampere-cp312")]),
        ({"pure": True}, CUDA, [("cu128-cp312", "pure-cp312")]),
        (CUDA | {"python": ["3.10", "3.11", "3.13"]}, CUDA, [("cu128-top-cp312", "cu128-base-cp311")]),
    ],
)
def test_the_wheel_that_fits_is_chosen(farm, base, top, pairs):
    farm.matrix(top | {"package": "top"}, base | {"package": "base"}, python="3.12")
    assert chosen(farm) == pairs


@pytest.mark.parametrize(
    ("base", "top", "words"),
    [
        (CUDA | {"cuda": "13.0"}, CUDA, r"none of that package's wheels fits it \(cu130 on x86_64\)"),
        (CUDA, {"cpu": True}, "none of"),
        (CUDA | {"torch": "2.8"}, CUDA, "none of"),
        (SETS, {"cuda": "12.8", "archs": ["sm_80", "sm_90"]}, "none of"),
        (CUDA | {"features": {"a": {}, "b": {}}}, CUDA, "cu128.a-cp312-x86_64 and cu128.b-cp312-x86_64 fit"),
    ],
)
def test_no_fit_and_two_fits_are_refused(farm, base, top, words):
    farm.matrix(top | {"package": "top"}, base | {"package": "base"}, python="3.12")
    with pytest.raises(InputError, match=words):
        farm.build()


def test_a_cycle_of_builds_is_refused(farm):
    package(farm, "base", builds_with=["top"])
    with pytest.raises(InputError, match="each other: top, which needs base, which needs top"):
        farm.build()


@pytest.mark.parametrize("builds_with", [[], ["base"]])
def test_packages_may_import_each_other_also_through_a_setup_py(farm, builds_with):
    package(farm, "top", builds_with=builds_with, depends_on=["base"])
    (farm.source / "base/pyproject.toml").unlink()
    farm.write("base/setup.py", "setup(name='base', install_requires=['top'])")
    assert len(farm.build().wheels) == 2
    assert len(farm.got["cu128-top-cp312-x86_64"][0]) == len(builds_with)


@pytest.mark.parametrize(("tag", "failed"), [("cp311-abi3", []), ("cp311-cp311", ["dependency-unmet"])])
def test_one_wheel_serves_the_pythons_that_its_tag_admits(farm, tag, failed):
    farm.world.tags = {"3.11": tag}
    farm.matrix(CUDA | {"package": "top", "python": "3.12"}, CUDA | {"package": "base", "python": "3.11"})
    assert [failure.kind for failure in farm.build().failed] == failed


def test_a_version_that_the_sibling_does_not_have_fails_before_the_compile(farm):
    package(farm, "top", builds_with=["base>=2"])
    (failure,) = farm.build().failed
    assert failure.cause == "its build requires base>=2, and the matrix builds base 1.0+cu128"
    assert compiled(farm) == ["base"]


def test_a_failed_or_skipped_sibling_takes_its_users_with_it(farm):
    farm.world.failing_archs = ("sm_80",)
    top, base = farm.build().failed
    assert (top.kind, top.cause) == ("dependency-failed", f"it needs {base.cell}, which failed: {base.cause}")

    farm.world.can_build = lambda cell: cell.options.package == "top"
    top, base = farm.build(skip_unavailable=True).skipped
    assert (top.reason, farm.compiled) == (f"it needs {base.cell}, which was skipped: needs docker", [])


def test_a_requirement_gets_the_suffix_of_the_wheel_that_fits(farm):
    farm.matrix(
        SETS | {"package": "top", "requires": ["base>=1"]}, SETS | {"package": "base"}, naming="suffix"
    )
    farm.build()
    (wheel,) = farm.output.glob("top_cu128_hopper-*")
    assert inventory.read(wheel).requires == ("base-cu128-hopper>=1",)


def test_a_published_sibling_is_downloaded_and_not_built(farm, tmp_path):
    (record,) = farm.build(only=("*-base-*",)).wheels
    copy = shutil.copy(farm.output / record.file, tmp_path / record.file)
    shutil.rmtree(farm.output)
    manifest = farm.build(
        only=("*-top-*",), published={record.cell: PublishedWheel(record.file, lambda: copy)}
    )
    assert (compiled(farm), [wheel.name for wheel in manifest.wheels]) == (["top"], ["top"])
    assert farm.got["cu128-top-cp312-x86_64"][0] == [record.file]


def test_shards_keep_packages_together(farm):
    farm.matrix(CUDA | {"cuda": ["12.8", "13.0"]}, package=["top", "base"], python="3.12")
    shards = pipelines.split(api.plan(farm.source / "matrix.yaml"), None)
    assert list(map(str, shards)) == ["1/2", "2/2"]
    part = wheelmatrix("plan", "--only=cu130-top-*", "--format=slurm", cwd=farm.source)
    assert part.stdout == "build 1/1\n"
    for number in (1, 2):
        assert not farm.build(shard=(number, 2)).failed
        assert compiled(farm) == ["base", "top"]


def test_a_shard_with_two_platforms_goes_to_the_machine_that_can_build_both(farm):
    top = CUDA | {"package": "top"}
    farm.matrix(top, {"package": "base", "pure": True}, platform=["aarch64", "x86_64"])
    (shard,) = pipelines.split(api.plan(farm.source / "matrix.yaml"), None)
    assert shard.platform == "x86_64"


def test_a_pin_of_a_sibling_that_the_matrix_gives_another_version_fails_with_the_fix(farm):
    farm.matrix(
        CUDA | {"package": "top", "requires": "base==1.0"},
        CUDA | {"package": "base"},
        version="{version}.dev1",
    )
    package(farm, "top")
    (failure,) = farm.build().failed
    assert (failure.kind, "base=={version}" in failure.fix) == ("dependency-unmet", True)
