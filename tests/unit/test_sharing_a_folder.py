"""Commands that write to one folder at the same time."""

import subprocess
import sys

from support import wheelhouses as w

from wheelmatrix import wheelhouse
from wheelmatrix.page import page
from wheelmatrix.release import files, merge
from wheelmatrix.util import store

HALF_WAY = """
import pathlib, sys
from wheelmatrix.util import store
with store.atomic(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("whole")
    print(flush=True)
    sys.stdin.read()
"""


def test_a_sweep_takes_a_dead_writers_file_and_spares_a_living_ones(tmp_path):
    def writer(name):
        argv = [sys.executable, "-c", HALF_WAY, tmp_path / name]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    (tmp_path / f".staging{store.PARTIAL}").mkdir()
    with writer("living") as living, writer("dead") as dead:
        living.stdout.readline(), dead.stdout.readline()
        dead.kill()
        dead.wait()
        store.sweep(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("living", "whole")]


def test_the_page_is_left_to_the_command_that_holds_the_wheelhouse(tmp_path):
    house = w.wheelhouse(tmp_path / "house")
    with store.folder_locked(house):
        wheelhouse.refresh_page(house)
    assert not (house / page.NAME).exists()
    wheelhouse.refresh_page(house)
    assert (house / page.NAME).exists()


def test_two_merges_into_a_new_folder_lose_nothing(tmp_path, monkeypatch):
    first = w.wheelhouse(tmp_path / "first", {"cpu": ""})
    second = w.wheelhouse(tmp_path / "second", {"cu128": "sm_90"})
    join = merge.merge

    def overtaken(inputs):
        monkeypatch.setattr(merge, "merge", join)
        wheelhouse.merge_folders([second], tmp_path / "out")
        return join(inputs)

    monkeypatch.setattr(merge, "merge", overtaken)
    wheelhouse.merge_folders([first], tmp_path / "out")
    names = {wheel.file for house in (first, second) for wheel in files.read(house).wheels}
    assert {wheel.file for wheel in files.read(tmp_path / "out").wheels} == names


def test_a_merge_removes_what_a_killed_one_left(tmp_path):
    house, merged = w.wheelhouse(tmp_path / "house"), tmp_path / "merged"
    for name in ("demo.whl", "logs/job.log"):
        argv = [sys.executable, "-c", HALF_WAY, merged / name]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            writer.kill()
    assert len(list(merged.rglob(f"*{store.PARTIAL}"))) == 2
    wheelhouse.merge_folders([house], merged)
    assert not list(merged.rglob(f"*{store.PARTIAL}"))
