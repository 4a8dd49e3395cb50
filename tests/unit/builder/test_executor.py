"""The executor, on graphs of steps that only note when they run."""

import threading

import pytest
from support.waiting import until

from wheelmatrix.builder import executor
from wheelmatrix.builder.executor import Step
from wheelmatrix.util import process


def run(steps, width):
    token = process.CancellationToken()
    with token.activated():
        executor.run(steps, width, token)


def test_a_step_starts_after_its_prerequisites_and_otherwise_in_the_listed_order():
    order = []

    def step(name, *after):
        return Step(name, lambda: order.append(name), after)

    base = step("base")
    run([step("top", base), base, step("other")], width=1)
    assert order == ["base", "top", "other"]


def test_a_full_lane_does_not_hold_up_another():
    tested = threading.Event()
    waits = []
    compiles = [Step(name, lambda: waits.append(tested.wait(60)), lane="compile") for name in "ab"]
    run([*compiles, Step("test", tested.set)], width=1)
    assert waits == [True, True]


def test_all_steps_that_are_ready_together_are_announced_before_one_starts():
    ready, seen = [], []
    run(
        [Step(name, lambda: seen.append(len(ready)), on_ready=lambda: ready.append(1)) for name in "abc"],
        width=2,
    )
    assert seen == [3, 3, 3]


def test_a_step_can_complete_another_that_has_no_thread_yet_and_that_runs_once():
    order = []
    assemble = Step("assemble", lambda: order.append("assemble"))
    verify = Step("verify", lambda: order.append("verify"), after=[assemble])

    def reuse():
        verify.complete()
        order.append("reuse")

    run([Step("reuse", reuse), assemble, verify], width=1)
    assert order == ["assemble", "verify", "reuse"]


def test_an_error_stops_what_runs_and_starts_nothing_more():
    is_running = threading.Event()
    outcomes = []

    def endless():
        is_running.set()
        try:
            process.run(["sleep", "600"])
        except process.Stopped:
            outcomes.append("stopped")
            raise

    def fail():
        assert is_running.wait(60)
        raise OSError("disk full")

    failing = Step("fail", fail)
    with pytest.raises(OSError, match="disk full"):
        run(
            [Step("endless", endless), failing, Step("later", lambda: outcomes.append("later"), [failing])],
            width=2,
        )
    assert outcomes == ["stopped"]


def test_a_step_that_was_only_stopped_does_not_hide_the_one_that_failed():
    token = process.CancellationToken()
    is_running = threading.Event()

    def stopped():
        assert is_running.wait(60)
        raise process.Stopped

    def fail():
        is_running.set()
        until(lambda: token.is_cancelled, "the token is cancelled")
        raise OSError("disk full")

    with token.activated(), pytest.raises(OSError, match="disk full"):
        executor.run([Step("stopped", stopped), Step("fail", fail)], 2, token)
