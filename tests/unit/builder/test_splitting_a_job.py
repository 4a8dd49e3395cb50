"""Dividing files between shares and jobs between shards, with and without recorded times."""

import random

import pytest

from wheelmatrix.builder.precompiling import Split, Unit
from wheelmatrix.cli.main import main
from wheelmatrix.planning import planner, shards
from wheelmatrix.planning.shards import CompileTimes
from wheelmatrix.util.errors import InputError

KERNELS = [Unit(f"k{number}.cu", True) for number in range(8)]
HOST_FILES = [Unit(f"h{number}.cpp", False) for number in range(4)]


def shares(units, count, seconds=None, kind="a job"):
    split = Split(count, kind, seconds or {})
    split.add(units)
    return [split.share(number) for number in range(1, count + 1)]


@pytest.fixture
def matrix(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "tiny"\nversion = "1"\n')
    (tmp_path / "matrix.yaml").write_text(
        "python: ['3.12']\nbuilds:\n  - {cuda: ['12.6', '12.8', '12.9', '13.0'], archs: [sm_80]}\n"
    )
    return tmp_path / "matrix.yaml"


def test_every_machine_deals_the_files_out_evenly_and_alike():
    units = KERNELS + HOST_FILES
    divided = shares(units, 4)
    assert divided == shares(random.Random(0).sample(units, len(units)), 4)
    assert set().union(*divided) == {unit.name for unit in units}
    for share in divided:
        assert sorted(name[0] for name in share) == ["h", "k", "k"]


def test_recorded_times_balance_the_shares_and_a_new_file_counts_like_its_kind():
    seconds = {"k0.cu": 300, "k1.cu": 30, "k2.cu": 30, "h0.cpp": 1, "gone.cu": 1000}
    divided = shares([*KERNELS[:4], HOST_FILES[0]], 2, seconds)
    assert sorted(map(sorted, divided)) == [["h0.cpp", "k1.cu", "k2.cu", "k3.cu"], ["k0.cu"]]


def test_files_that_show_later_move_none_of_the_others():
    split = Split(3, "a job", {})
    split.add(KERNELS)
    before = split.share(1)
    split.add(KERNELS + HOST_FILES)
    assert len(split.share(1)) == 4
    assert before <= split.share(1)


def test_the_odd_file_of_each_job_goes_to_another_share():
    owners = {shares(KERNELS[:1], 4, kind=f"job {number}").index({"k0.cu"}) for number in range(40)}
    assert owners == {0, 1, 2, 3}


def test_shards_follow_recorded_times(matrix):
    jobs = planner.plan(matrix).jobs
    assert [len(shard) for shard in shards.assign(jobs, 2)] == [2, 2]
    seconds = {shards.timing_key(job): {"k.cu": 100.0} for job in jobs}
    seconds[shards.timing_key(jobs[2])] = {"k.cu": 300.0, "l.cu": 300.0}
    heavy, light = shards.assign(jobs, 2, CompileTimes(seconds=seconds))
    assert (heavy, len(light)) == ((jobs[2],), 3)


def test_times_joins_shares_and_keeps_what_they_lack(matrix, tmp_path):
    first, second = (shards.timing_key(job) for job in planner.plan(matrix).jobs[:2])
    older = {first: {"gone.cu": 1.0}, second: {"k.cu": 2.0}, "a job that is gone": {"k.cu": 3.0}}
    shards.write_times(CompileTimes(seconds=older), shards.times_path(matrix))
    for share, seconds in (("one", {"k.cu": 4.0}), ("two", {"k.cu": 1.0, "l.cu": 5.0})):
        shards.write_times(CompileTimes(seconds={first: seconds}), tmp_path / share / "logs/job.times.json")
    assert main(["times", str(tmp_path / "one"), str(tmp_path / "two"), "-f", str(matrix)]) == 0
    assert shards.times_for_matrix(matrix).seconds == {first: {"k.cu": 4, "l.cu": 5}, second: {"k.cu": 2}}


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", '{"seconds": {"job": {"k.cu": -1}}}', '{"seconds": []}'])
def test_a_broken_file_of_times_is_named(matrix, text):
    shards.times_path(matrix).write_text(text)
    with pytest.raises(InputError, match=r"matrix\.times\.json is not a file of compile times"):
        shards.times_for_matrix(matrix)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build --precompile 1/2", "needs a folder"),
        ("build --precompile 3/2 -o share", "there is no share 3/2"),
        ("build --precompile= -o share", "is empty"),
        ("build --precompile 1/2 -o share --shell x", "does not go with --shell"),
        ("times nowhere", "no compile times"),
    ],
)
def test_bad_flags(matrix, capsys, monkeypatch, words, message):
    monkeypatch.chdir(matrix.parent)
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
