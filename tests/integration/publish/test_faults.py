"""Interrupts, a full disk and other publishers, at every step of a publication."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import wheelhouses as w
from support.tools import command, wheelmatrix

from wheelmatrix.cli.main import main
from wheelmatrix.publish import retry
from wheelmatrix.publish.index import additions, storage
from wheelmatrix.release import files
from wheelmatrix.util import store
from wheelmatrix.util.errors import FailedError

CPU = {"cpu": ""}
# Runs the command line, which gets a signal as it is about to put a file with this ending in place.
SIGNALLED = """
import os, sys
from wheelmatrix.cli.main import main
def hook(event, args):
    if event == "os.rename" and args[1].endswith(sys.argv[2]):
        os.kill(os.getpid(), int(sys.argv[1]))
sys.addaudithook(hook)
sys.exit(main(sys.argv[3:]))
"""


ACCEPT = "--accept-loss=cpu"


def publish(house, place):
    index = storage.Folder(place) if isinstance(place, Path) else place
    return additions.publish(files.read(house), house, index, accepted_losses=["cpu"])


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """An index, the wheelhouse of its next release, and what the index holds after that."""
    root = tmp_path_factory.mktemp("story")
    publish(w.wheelhouse(root / "first", CPU), root / "before")
    house = w.wheelhouse(root / "second", {"cu128.hopper": "sm_90"}, version="2.0", padding=200_000)
    publish(house, shutil.copytree(root / "before", root / "after"))
    return root / "before", house, w.snapshot(root / "after")


def check_recovers(site, house, finished):
    held = {key: data for key, data in w.snapshot(site).items() if not key.endswith(store.PARTIAL)}
    w.check_links(held)
    assert len(w.listed(held, "cpu")) == 1
    assert all(data == finished[key] for key, data in held.items() if key.startswith("files/"))
    publish(house, site)
    assert w.snapshot(site) == finished


@pytest.mark.parametrize("at", [".whl", "catalog.json", "demo/index.html", "site/index.html"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal(story, tmp_path, number, at):
    before, house, finished = story
    site = shutil.copytree(before, tmp_path / "site")
    argv = [sys.executable, "-c", SIGNALLED, str(int(number)), at, "publish", house, "--to", site, ACCEPT]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == (-number if number == signal.SIGKILL else 130), done.stderr
    assert bool([*site.rglob(f"*{store.PARTIAL}")]) == (number == signal.SIGKILL)
    check_recovers(site, house, finished)


def test_a_disk_that_fills_at_any_write(story, tmp_path, monkeypatch):
    before, house, finished = story
    for room in itertools.count():
        site, writes = shutil.copytree(before, tmp_path / str(room)), itertools.count()

        def fsync(_, writes=writes, room=room):
            if next(writes) == room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        with contextlib.suppress(OSError):
            publish(house, site)
            break
        check_recovers(site, house, finished)
    assert room > 10


def test_a_wheel_that_the_disk_cannot_take(story, tmp_path):
    before, house, finished = story
    site = shutil.copytree(before, tmp_path / "site")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert (
        "File too large"
        in wheelmatrix("publish", house, "--to", site, ACCEPT, code=3, preexec_fn=limit).stderr
    )
    assert w.snapshot(site) == w.snapshot(before)
    check_recovers(site, house, finished)


def test_a_wheel_that_changes_after_the_gate_is_not_sent(tmp_path):
    house = w.wheelhouse(tmp_path / "house", CPU)
    w.record(house, "cpu", padding=10)
    with pytest.raises(FailedError, match="changed while"):
        publish(house, tmp_path / "site")
    assert w.snapshot(tmp_path / "site") == {}


def test_publishers_at_once_in_a_folder_lose_nothing(tmp_path):
    houses = [w.wheelhouse(tmp_path / version, CPU, version=version) for version in "1234"]
    running = [subprocess.Popen(command("publish", house, "--to", tmp_path / "site")) for house in houses]
    assert [publisher.wait() for publisher in running] == [0] * 4
    for house in houses:
        publish(house, tmp_path / "in-turn")
    assert w.snapshot(tmp_path / "site") == w.snapshot(tmp_path / "in-turn")


class Unlocked:
    """Stands for a bucket, so that a test can choose the very step at which a rival comes in."""

    name = "memory"
    writing = contextlib.nullcontext

    def __init__(self, held, step=lambda: None, written=lambda: None):
        self.held, self.step, self.written = held, step, written

    def keys_of(self, page):
        return (page,)

    def read(self, key):
        if key == "catalog.json" or key.startswith("files/"):
            self.step()
        return storage.Stored(self.held.get(key))

    def keys(self, folder="", *, deep=True):
        return [
            key for key in self.held if key.startswith(folder) and (deep or "/" not in key[len(folder) :])
        ]

    def size(self, key):
        return len(self.held[key]) if key in self.held else None

    def add(self, key, source):
        self.held[key] = source.read()

    def replace(self, key, data, seen):
        self.step()
        if self.held.get(key) != seen.data:
            raise storage.WriteConflict
        self.held[key] = data
        self.written()


@pytest.mark.parametrize("rival", [{"version": "2.0"}, {"name": "other"}, {"tag": "cp39-abi3-linux_aarch64"}])
def test_a_rival_at_any_step_keeps_its_release_at_every_moment(tmp_path, monkeypatch, rival):
    monkeypatch.setattr(retry, "pause", lambda _: None)
    ours, theirs = w.wheelhouse(tmp_path / "ours", CPU), w.wheelhouse(tmp_path / "theirs", CPU, **rival)
    [wheel] = files.read(theirs).wheels
    for moment in itertools.count():
        held, steps, done = {}, itertools.count(), []

        def step(held=held, steps=steps, done=done, moment=moment):
            if next(steps) == moment:
                done.append(publish(theirs, Unlocked(held)))

        def written(held=held, done=done):
            w.check_links(held)
            assert not done or wheel.file.encode() in held[f"cpu/{wheel.name}/index.html"]

        publish(ours, Unlocked(held, step, written))
        if not done:
            break
        assert sum(len(w.listed(held, "cpu", name)) for name in {"demo", wheel.name}) == 2
        assert wheel.file.replace("+", "%2B").encode() in held["index.html"]
    assert moment > 10


def test_of_two_rivals_with_one_name_the_later_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "pause", lambda _: None)
    ours, theirs = w.wheelhouse(tmp_path / "ours", CPU), w.wheelhouse(tmp_path / "theirs", CPU, padding=10)
    held, steps = {}, itertools.count()
    with pytest.raises(FailedError, match="other bytes"):
        publish(ours, Unlocked(held, lambda: next(steps) == 2 and publish(theirs, Unlocked(held))))
    w.check_links(held)
    assert files.read(theirs).wheels[0].sha256.encode() in held["cpu/demo/index.html"]


def test_a_full_disk_of_the_index_is_named_and_the_cache_is_not_blamed(tmp_path, monkeypatch, capsys):
    house = w.wheelhouse(tmp_path / "house", CPU)

    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert main(["publish", str(house), "--to", str(tmp_path / "site")]) == 3
    error = capsys.readouterr().err
    assert (f"error: {tmp_path}/site/" in error, "prune" in error) == (True, False)
