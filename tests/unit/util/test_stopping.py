"""A cancellation token ends its own work, in every thread, and no other."""

import threading

import pytest

from wheelmatrix.util import process


def test_a_token_reaches_its_pools_tasks_and_not_another_threads_work(tmp_path):
    token = process.CancellationToken()
    results = []

    def other_work():
        with process.CancellationToken().activated():
            script = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"
            results.append(process.run(["sh", "-c", script]).ok)

    other = threading.Thread(target=other_work)
    other.start()
    with token.activated(), process.ThreadPool(1) as pool:
        sleeping = pool.submit(process.run, ["sleep", "600"])
        token.cancel()
        with pytest.raises(process.Stopped):
            sleeping.result()
        with process.cleaning_up():
            assert process.run(["touch", tmp_path / "go"]).ok
    other.join()
    assert results == [True]
    assert process.run(["true"]).ok
