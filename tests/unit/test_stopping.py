"""A stop switch ends its own work, in every thread, and no other."""

import threading

import pytest

from wheelmatrix.util import process


def test_a_switch_reaches_its_pools_tasks_and_not_another_threads_work(tmp_path):
    switch = process.StopSwitch()
    results = []

    def other_work():
        with process.StopSwitch().governing():
            script = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"
            results.append(process.run(["sh", "-c", script]).ok)

    other = threading.Thread(target=other_work)
    other.start()
    with switch.governing(), process.ThreadPool(1) as pool:
        sleeping = pool.submit(process.run, ["sleep", "600"])
        switch.stop()
        with pytest.raises(process.Stopped):
            sleeping.result()
        with process.cleaning_up():
            assert process.run(["touch", tmp_path / "go"]).ok
    other.join()
    assert results == [True]
    assert process.run(["true"]).ok
