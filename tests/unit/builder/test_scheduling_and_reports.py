import threading

import pytest
from support.waiting import until_it_calls

from wheelmatrix.advice import common_traits
from wheelmatrix.builder import slots
from wheelmatrix.cli import output
from wheelmatrix.planning import planner
from wheelmatrix.util import process, text

MATRIX = """
python: [3.11, 3.12]
arch-sets: {old: [sm_75], new: [sm_90]}
builds: [{cuda: [12.8, 13.0], arch-sets: [old, new]}]
"""


def test_jobs_share_the_slots_and_a_retry_waits_to_be_alone():
    shared, order = slots.Slots(8, claimants=3), []

    def retry():
        with shared.taken(2, alone=True) as share:
            order.append(share)

    with shared.taken() as first, shared.taken() as second, shared.taken() as third:
        assert [first.jobs, second.jobs, third.jobs] == [3, 3, 2]
        (thread := threading.Thread(target=retry)).start()
        until_it_calls(thread, threading.Condition.wait)
        order.append("others end")
    thread.join()
    assert order == ["others end", slots.Allocation(2, is_alone=True)]
    shared.leave()
    shared.leave()
    with shared.taken() as last:
        assert last.jobs == 8


def test_memory_limits_the_compilers(monkeypatch):
    monkeypatch.setattr(slots.resources, "cores", lambda: 64)
    for gibibytes, compilers in ((1, 1), (12, 4), (1024, 64)):
        monkeypatch.setattr(slots.resources, "memory", lambda size=gibibytes: size << 30)
        assert slots.capacity() == compilers


@pytest.mark.parametrize(
    ("cores", "gibibytes", "compilers", "threads"),
    [
        (4, 16, 4, 1),
        (4, 24, 4, 2),
        (4, 24, 1, 1),
        (4, 24, 8, 1),
        (4, 1024, 3, 3),
        (64, 12, 2, 1),
        (2, 1, 1, 1),
    ],
)
def test_nvcc_gets_the_threads_that_fit_in_memory(monkeypatch, cores, gibibytes, compilers, threads):
    monkeypatch.setattr(slots.resources, "cores", lambda: cores)
    monkeypatch.setattr(slots.resources, "memory", lambda: gibibytes << 30)
    assert slots.nvcc_threads(compilers) == threads


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (["cu130"], "all 4 failures have toolkit `cuda-13.0`; every cell without it passed"),
        (
            ["old", "cp311"],
            "all 2 failures have arch set `old` and Python `3.11`; every cell without both passed",
        ),
        (["x86_64"], ""),
    ],
)
def test_what_failures_share(tmp_path, words, sentence):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    cells = planner.plan(tmp_path).cells
    failed = {cell.id for cell in cells if all(word in cell.id for word in words)}
    assert common_traits.shared_by(cells, failed, {cell.id for cell in cells} - failed) == sentence


def test_log_text_is_no_command_on_github(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    (log := tmp_path / "job.log").write_text("::endgroup::\n  ::add-mask::x\n##[error]y\n\x1b[2J\n")
    output.fold("job", log)
    output.annotate("a, b: c", "one\n::two")
    output.note("::warning::from a wheel")
    lines = capsys.readouterr().err.splitlines()
    commands = [line for line in lines if line.lstrip().startswith(("::", "##["))]
    token = commands[1].rpartition("::")[2]
    assert commands == [
        "::group::job",
        f"::stop-commands::{token}",
        f"::{token}::",
        "::endgroup::",
        "::error title=a%2C b%3A c::one%0A::two",
    ]
    assert "\\x1b[2J" in lines


def test_a_timeout_ends_children_that_left_the_group():
    script = ["sh", "-c", "setsid sh -c 'echo $$; exec sleep 600' & wait"]
    tries = (process.run(script, timeout=seconds) for seconds in (0.3, 3, 30))
    result = next(each for each in tries if each.output)  # the first in which the child had time to start
    assert result.timed_out
    assert not process.start_time(int(result.output))


def test_logs_lose_their_secrets(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-hunter2")
    lines = []
    process.run(["sh", "-c", "printf hunter2; printf -- '-hunter2 https://me:pw@host/x'"], log=lines.append)
    assert lines == ["*** https://***@host/x\n"]
    assert text.secrets_in({"AUTHOR": "somebody", "KEYBOARD": "dvorak", "AWS_ACCESS_KEY_ID": "ABCDEFG"}) == [
        "ABCDEFG"
    ]
