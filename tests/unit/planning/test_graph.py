"""The plan as a graph of compiles and wheel specs."""

from support.matrices import planned

from wheelmatrix.config.settings import BuildOptions
from wheelmatrix.planning import shards
from wheelmatrix.planning.model import Expectations, Packaging


def test_each_compile_comes_after_those_of_its_family_for_older_pythons(tmp_path):
    plan = planned(tmp_path, "{python: [3.13, 3.11, 3.12], builds: [{cpu: true}, {cuda: 12.8, archs: 80}]}")
    after = {job.id: job.after for job in plan.jobs}
    assert after["cpu-cp311-x86_64"] == ()
    assert after["cpu-cp313-x86_64"] == ("cpu-cp311-x86_64", "cpu-cp312-x86_64")
    assert after["cu128-cp312-x86_64"] == ("cu128-cp311-x86_64",)


def test_a_combined_wheel_has_a_part_for_each_compile(tmp_path):
    text = """
        python: [3.11, 3.12]
        combine: toolkits
        combine-prefer: cpu
        max-size: 1MB
        builds:
          - {cuda: 12.8, arch-sets: {old: [80], new: [90]}}
          - {cpu: true, smoke: {run: "true"}}
    """
    plan = planned(tmp_path, text)
    older, newer = plan.wheels
    assert (older.label, older.archs, older.packaging) == (
        "",
        ("sm_80", "sm_90"),
        Packaging(is_combined=True),
    )
    assert [(len(part.cells), part.preference, part.smoke.run) for part in older.parts] == [
        (1, 0, "true"),
        (2, None, ""),
    ]
    assert older.expect.max_size == 10**6
    assert older.of_part(older.parts[1]).expect == Expectations()
    assert older.can_stand_for(newer)
    assert {job.after for job in plan.jobs if job.id in newer.jobs} == {older.jobs}


def test_a_stable_wheel_has_an_environment_for_each_torch(tmp_path):
    plan = planned(tmp_path, "{torch: [2.11, 2.10], torch-abi: stable, builds: [{cuda: 13.0, archs: 80}]}")
    ((part,),) = (wheel.parts for wheel in plan.wheels)
    assert [cell.torch for cell in part.environments] == ["2.10", "2.11"]
    assert part.requires == ("torch>=2.10",)


def test_a_wheel_stands_only_for_one_that_differs_in_nothing_but_python(tmp_path):
    text = """
        builds:
          - {cpu: true, python: [3.11, 3.12]}
          - {cpu: true, python: 3.13, requires: [six]}
    """
    first, second, third = planned(tmp_path, text).wheels
    assert (first.can_stand_for(second), first.can_stand_for(third)) == (True, False)


def test_a_compile_has_none_of_the_settings_that_only_shape_its_wheels(tmp_path):
    (job,) = planned(tmp_path, "{naming: suffix, python-tag: py3, builds: [{cpu: true}]}").jobs
    assert job.options == BuildOptions(runtime="system")


def test_jobs_that_may_make_the_same_wheel_are_ordered_and_in_one_shard_whatever_their_arch_sets(tmp_path):
    text = """
        python: [3.11, 3.12]
        builds: [{cuda: 12.8, arch-sets: {a: 8.0, h: 9.0}}, {cpu: true}]
        exclude: [{python: 3.11, arch-set: h}]
    """
    plan = planned(tmp_path, text)
    assert {job.id: job.after for job in plan.jobs}["cu128.a_h-cp312-x86_64"] == ("cu128.a-cp311-x86_64",)
    assert [{job.toolkit.kind for job in shard} for shard in shards.assign(plan.jobs, 3)] == [
        {"cuda"},
        {"cpu"},
        set(),
    ]
