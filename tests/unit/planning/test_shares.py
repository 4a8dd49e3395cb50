"""How the pipelines use more runners than there are jobs."""

import pytest
from support.matrices import planned

from wheelmatrix.ci import pipelines
from wheelmatrix.planning import planner, shards


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    builds = "[{cuda: 12.8, archs: [8.0, 8.6, 8.9, 9.0]}, {cpu: true}]"
    (tmp_path / "matrix.yaml").write_text(f"python: [3.11, 3.12]\nbuilds: {builds}\n")
    return planner.plan(tmp_path / "matrix.yaml")


@pytest.mark.parametrize(
    ("runners", "shares"), [(None, [0, 0]), (1, [0]), (2, [0, 0]), (3, [2, 0]), (8, [6, 2])]
)
def test_spare_runners_go_where_the_work_is(plan, runners, shares):
    assert [len(shard.shares) for shard in pipelines.split(plan, runners)] == shares


def test_recorded_times_decide_and_no_runner_is_left_without_a_file(plan):
    files = {"cuda": {"k.cu": 10.0}, "cpu": {"a.c": 900.0, "b.c": 900.0, "c.c": 900.0}}
    seconds = {shards.timing_key(job): files[job.toolkit.kind] for job in plan.jobs}
    shards.write_times(shards.CompileTimes(seconds=seconds), shards.times_path(plan.file))
    assert [shard.shares for shard in pipelines.split(plan, 20)] == [("1/3", "2/3", "3/3"), ()]


def test_github_gets_no_more_shares_than_a_matrix_may_have_jobs(plan):
    assert len(pipelines.github(plan, 1000, {}, [])["precompile"]["include"]) == pipelines.GITHUB_JOBS
    assert "precompile" not in pipelines.github(plan, None, {}, [])


def test_a_gitlab_build_gets_its_own_shares_and_the_whole_history(plan):
    pipeline = pipelines.gitlab(plan, "matrix.yaml", 3, {}, [])
    build = pipeline["build 1/2"]
    assert build["dependencies"] == ["precompile 1/2 of 1/2", "precompile 2/2 of 1/2"]
    assert build["script"][0].endswith("--precompiled shares/1-1 shares/1-2")
    assert (build["variables"]["GIT_DEPTH"], build["variables"]["GIT_SUBMODULE_STRATEGY"]) == (
        "0",
        "recursive",
    )
    assert pipeline["build 2/2"]["dependencies"] == []


def test_slurm_gets_a_line_for_each_task(plan):
    assert pipelines.slurm(plan, 3) == "precompile 1/2 1/2\nprecompile 1/2 2/2\nbuild 1/2\nbuild 2/2"


def test_each_toolkit_of_a_combined_wheel_weighs_in_full(tmp_path):
    builds = "[{cuda: [12.8, 12.9, 13.0], archs: 80, combine: toolkits}, {rocm: 6.4, archs: gfx90a}]"
    plan = planned(tmp_path, f"python: 3.12\nbuilds: {builds}")
    files = {f"{number}.cu": 100.0 for number in range(20)}
    seconds = {shards.timing_key(job): files for job in plan.jobs}
    shards.write_times(shards.CompileTimes(seconds=seconds), shards.times_path(plan.file))
    assert [len(shard.shares) for shard in pipelines.split(plan, 16)] == [12, 4]
