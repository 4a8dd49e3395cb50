"""Joining arch sets into jobs, and jobs into shards."""

import json
import random

import pytest
import yaml
from support.matrices import origins_of, planned

from wheelmatrix.ci import pipelines
from wheelmatrix.planning import shards
from wheelmatrix.planning.jobs import group_into_jobs
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import gpu_rule, toolkit_facts


def jobs(folder, sets, more="", toolkit="cuda: 13.0"):
    text = f"builds: [{{{toolkit}, arch-sets: {{{sets}}}}}]\n{more}"
    return {"".join(cell.arch_set for cell in job.cells): job.reason for job in planned(folder, text).jobs}


@pytest.mark.parametrize(
    ("sets", "shared"),
    [
        ("a: [75, 90], b: [80, 86, 89], c: 120, d: [75, 80, 86, 89, 90, 120]", {"abcd"}),
        ("a: [80, 86], b: 9.0+PTX", {"ab"}),
        ("a: 80, b: 80", {"ab"}),
        ("a: 80, b: 89", {"a", "b"}),
        ("a: 8.0+PTX, b: 90", {"a", "b"}),
        ("a: 90, b: 90a", {"a", "b"}),
        ("a: 80, b: 89, c: 90", {"ac", "b"}),
    ],
)
def test_sets_share_a_job_where_no_gpu_would_notice(tmp_path, sets, shared):
    assert set(jobs(tmp_path, sets)) == shared


def test_a_job_says_why_it_is_apart(tmp_path):
    assert (
        jobs(tmp_path, "a: 80, b: 89")["b"]
        == "on sm_89, a slice for sm_80 would load sm_80, but a shared build sm_89"
    )


def test_slice_overrides_the_rule_but_not_the_compiler(tmp_path):
    assert jobs(tmp_path, "a: 80, b: 89", "slice: always") == {"ab": ""}
    assert set(jobs(tmp_path, "a: 80, b: 90", "slice: never")) == {"a", "b"}
    assert "refuses sm_100 and sm_100f" in jobs(tmp_path, "a: 100, b: 100f", "slice: always")["b"]
    assert "refuses" in jobs(tmp_path, "a: gfx90a, b: gfx90a:xnack+", "slice: always", "rocm: 6.4")["b"]


def test_a_generic_target_does_not_raise_the_code_object_version_of_another_set(tmp_path):
    found = jobs(tmp_path, "a: gfx90a, b: gfx11-generic, c: gfx942", "slice: always", "rocm: 6.4")
    assert set(found) == {"ac", "b"}
    assert "version 6" in found["ac"]


@pytest.mark.parametrize(
    "expression",
    [
        "s/torch.cuda.is_available([^()]*)/True/g; s/torch.cuda.get_device_capability([^()]*)/(8, 0)/g",
        's/torch.cuda.get_device_properties([^()]*)/type("GPU", (), dict(name="GPU", major=8, minor=0))/g',
    ],
)
def test_a_hook_that_fixes_the_gpu_must_agree_with_each_set(tmp_path, expression):
    hook = f"before-build:\n  - sed -i '{expression}' {{package}}/setup.py"
    assert jobs(tmp_path, "a: [80, 9.0+PTX], b: 80", hook)
    for sets, oldest in [("a: [75, 80]", "sm_75"), ("a: 80, b: 90", "sm_90")]:
        with pytest.raises(InputError, match=f"capability 8.0, but the oldest arch of .* is {oldest}"):
            jobs(tmp_path, sets, hook)


def test_entries_share_a_job_only_with_equal_settings(tmp_path):
    text = """
        builds:
          - {cuda: 13.0, arch-sets: {a: 75}}
          - {cuda: 13.0, archs: 80}
          - {cuda: 13.0, arch-sets: {c: 90}, env: {X: 1}}
    """
    assert [job.id for job in planned(tmp_path, text).jobs] == [
        "cu130_a-cp312-x86_64",
        "cu130.c-cp312-x86_64",
    ]


def random_matrix(seed):
    rng = random.Random(seed)
    pool = ["75", "80", "86", "89", "90", "90a", "100", "120", "120a", "80-virtual", "120-virtual"]
    sets = {f"set{n}": rng.sample(pool, rng.randint(1, 3)) for n in range(rng.randint(1, 5))}
    entry = {
        "cuda": rng.sample(["12.8", "12.9", "13.0"], rng.randint(1, 2)),
        "python": rng.sample(["3.10", "3.12", "3.14t"], rng.randint(1, 3)),
        "platform": rng.sample(["x86_64", "aarch64"], rng.randint(1, 2)),
        "arch-sets": list(sets),
    }
    return rng, {"arch-sets": sets, "builds": [entry]}


@pytest.mark.parametrize("seed", range(15))
def test_properties_of_any_plan(tmp_path, seed):
    rng, matrix = random_matrix(seed)
    plan = planned(tmp_path, json.dumps(matrix))
    assert len({cell.id for cell in plan.cells}) == len(plan.cells)
    assert sorted(c.id for job in plan.jobs for c in job.cells) == sorted(c.id for c in plan.cells)
    origins = origins_of(tmp_path, json.dumps(matrix))
    digests = {id(origin.settings): "equal" for origin in origins}
    assert group_into_jobs(origins, digests) == plan.jobs
    for group in (plan.jobs, group_into_jobs(rng.sample(origins, len(origins) // 2), digests)):
        assert len({job.id for job in group}) == len(group)
        assert all(cell.job == job.id for job in group for cell in job.cells)
        for whole, lists in {job.archs: [cell.archs for cell in job.cells] for job in group}.items():
            assert set(whole) == set().union(*lists)
            assert not toolkit_facts.clash(whole)
            assert not any(gpu_rule.changed_choices(kept, whole) for kept in lists)

    for values in matrix["builds"][0].values():
        rng.shuffle(values)
    shuffled = planned(tmp_path, json.dumps(matrix))
    assert shuffled.digest == plan.digest
    platforms = len(matrix["builds"][0]["platform"])
    for count in (1, 2, 3, 7, 40):
        split = shards.assign(plan.jobs, count)
        ids = [[job.id for job in shard] for shard in split]
        assert ids == [[job.id for job in shard] for shard in shards.assign(shuffled.jobs, count)]
        assert len(split) == count
        assert sorted(name for shard in ids for name in shard) == sorted(job.id for job in plan.jobs)
        families = [family for shard in split for family in {job.family for job in shard}]
        assert len(families) == len(set(families))
        assert sum(map(bool, split)) == min(count, len(families))
        assert count < platforms or all(len({job.platform for job in shard}) <= 1 for shard in split)


def test_shards_are_balanced_by_cost_and_not_by_count(tmp_path):
    text = "builds: [{cuda: 13.0, archs: all}, {cuda: [12.6, 12.8, 12.9], archs: 80}]"
    heavy, light = shards.assign(planned(tmp_path, text).jobs, 2)
    assert ([job.family for job in heavy], len(light)) == (["cu130-x86_64"], 3)


def slurm(**values):
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}


@pytest.mark.parametrize(
    ("text", "env", "shard"),
    [
        ("2/4", slurm(ID=1), (2, 4)),
        ("auto", {"CI_NODE_INDEX": "2", "CI_NODE_TOTAL": "3"}, (2, 3)),
        ("auto", {"CI_NODE_TOTAL": "1"}, (1, 1)),
        ("auto", slurm(ID=0, MIN=0, MAX=3, COUNT=4, STEP=1), (1, 4)),
        ("auto", slurm(ID=4, MIN=1, COUNT=4), (4, 4)),
        ("auto", slurm(ID=20, MIN=10, MAX=30, STEP=10), (2, 3)),
        ("auto", {"JOB_COMPLETION_INDEX": "0", "WHEELMATRIX_SHARDS": "5"}, (1, 5)),
    ],
)
def test_which_shard_this_is(text, env, shard):
    assert shards.parse(text, env) == shard


@pytest.mark.parametrize(
    ("text", "env", "words"),
    [
        ("0/4", {}, "from 1 to N"),
        ("5/4", {}, "no shard 5/4"),
        ("1/999999999", {}, "up to 10,000"),
        ("2", {}, "not a shard"),
        ("auto", {}, "found no Slurm array"),
        ("auto", slurm(ID=7, MIN=1, MAX=7, COUNT=3, STEP=1), "gaps"),
        ("auto", {"JOB_COMPLETION_INDEX": "0"}, "WHEELMATRIX_SHARDS"),
    ],
)
def test_a_shard_that_cannot_be_known(text, env, words):
    with pytest.raises(InputError, match=words):
        shards.parse(text, env)


def test_the_github_matrix_keeps_to_its_limit_and_gives_each_shard_its_platform(tmp_path):
    features = ", ".join(f"f{n}: " for n in range(200))
    plan = planned(tmp_path, f"features: {{{features}}}\nplatform: [x86_64, aarch64]\nbuilds: {{cpu: true}}")
    matrices = pipelines.github(plan, 1000, {"x86_64": "self-hosted,big"}, ["a100", "mi300,linux"])
    builds = matrices["build"]["include"]
    assert [entry["shard"] for entry in builds] == [f"{n}/256" for n in range(1, 257)]
    runners = {"x86_64": ["self-hosted", "big"], "aarch64": ["ubuntu-24.04-arm"]}
    for entry, shard in zip(builds, shards.assign(plan.jobs, 256), strict=True):
        assert all(runners[job.platform] == entry["runner"] for job in shard)
    assert [entry["runner"] for entry in matrices["smoke"]["include"]] == [["a100"], ["mi300", "linux"]]
    with pytest.raises(InputError, match="too few shards"):
        pipelines.github(plan, 1, {}, [])


TORCHES = "torch: [2.9, 2.10, 2.11]\npython: [3.11, 3.12]\n"


@pytest.mark.parametrize(
    ("text", "runners", "torches_and_shares"),
    [
        ("builds: {cuda: 13.0, archs: 80}", 15, [(1, 5)] * 3),
        ("builds: {cuda: [12.8, 13.0], archs: 80}", 12, [(1, 2)] * 6),
        ("builds: {cuda: 13.0, archs: 80}", 3, [(1, 0)] * 3),
        ("builds: {cuda: 13.0, archs: 80}", None, [(1, 0)] * 3),
        ("builds: {cuda: 13.0, archs: 80}\nreuse-device-code: true", 6, [(1, 2)] * 3),
    ],
)
def test_each_torch_is_a_shard_and_spare_runners_share_it(tmp_path, text, runners, torches_and_shares):
    plan = planned(tmp_path, TORCHES + text)
    found = []
    for shard in pipelines.split(plan, runners):
        jobs = shards.assign(plan.jobs, shard.total)[shard.number - 1]
        assert len({job.toolkit for job in jobs}) == 1
        found.append((len({job.torch for job in jobs}), len(shard.shares)))
    assert found == torches_and_shares


@pytest.mark.parametrize(("runners", "shares"), [(None, 0), (2, 2), (5, 5)])
def test_the_toolkits_of_a_combined_wheel_are_one_shard(tmp_path, runners, shares):
    plan = planned(tmp_path, "combine: toolkits\nbuilds: {cuda: [12.8, 13.0], archs: 80}")
    (shard,) = pipelines.split(plan, runners)
    assert (str(shard), len(shard.shares)) == ("1/1", shares)


def test_the_gitlab_pipeline_has_no_idle_job_and_quotes_the_path(tmp_path):
    plan = planned(tmp_path, "builds: {cpu: true, cpu-level: [v1, v2], python: [3.11, 3.12]}")
    pipeline = yaml.safe_load(yaml.safe_dump(pipelines.gitlab(plan, "my dir/m.yaml", None, {}, ["gpu"])))
    assert set(pipeline) == {"workflow", "stages", "default", "build 1/2", "build 2/2", "smoke 1", "merge"}
    assert pipeline["build 2/2"]["script"] == ["wheelmatrix build -f 'my dir/m.yaml' --shard 2/2 -o shards/2"]
    assert pipeline["smoke 1"]["tags"] == ["gpu"]
