"""The cache keeps to its budget, and never loses what is in use."""

import os
import subprocess
import sys
import time

import pytest
from support.waiting import next_file_tick

from wheelmatrix.util import cache as util_cache
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError, UnavailableError

DAY = 24 * 3600
ANOTHER_BUILD = """
import sys
from wheelmatrix.util import cache, store
with cache.in_use():
    store.cached_folder("toolchains", sys.argv[1], lambda folder: None)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path))
    return tmp_path


def age(path, days):
    moment = time.time() - days * DAY
    for each in (*path.rglob("*"), path) if path.is_dir() else (path,):
        os.utime(each, (moment, moment))
    return path


def folder(part, name, days, size=1000):
    return age(store.cached_folder(part, name, lambda made: (made / "data").write_bytes(bytes(size))), days)


def trimmed(limit, during=lambda: None):
    notes = []
    with util_cache.in_use() as user:
        during()
        util_cache.trim(limit, user, notes.append)
    return notes


def left():
    return sorted(entry.name for part in util_cache.PARTS for entry in util_cache.entries(part))


def test_what_was_used_longest_ago_goes_first_whatever_its_part(cache):
    folder("toolchains", "old", days=9)
    folder("toolchains", "recent", days=1)
    folder("sources", "older", days=20)
    store.write(cache / "objects/ccache/a/b/object", bytes(1000))
    age(cache / "objects/ccache/a/b/object", days=5)
    store.write(cache / "jobs/job/result.json", bytes(1000))
    age(cache / "jobs/job", days=2)

    assert trimmed(5000) == []
    assert len(left()) == 5
    assert "dropped 2.9 KiB" in trimmed(2500)[0]
    assert left() == ["job", "recent"]


def test_what_this_build_used_stays_however_small_the_budget(cache):
    folder("toolchains", "used", days=30)
    folder("toolchains", "idle", days=1)
    store.write(cache / "jobs/reused/result.json", bytes(1000))
    age(cache / "jobs/reused", days=40)

    def use():
        store.cached_folder("toolchains", "used", pytest.fail)
        assert store.mark_used(cache / "jobs/reused")

    notes = trimmed(1, use)
    assert left() == ["reused", "used"]
    assert "WHEELMATRIX_CACHE_SIZE" in notes[-1]


def test_what_another_build_uses_stays_until_that_build_is_killed(cache):
    folder("toolchains", "theirs", days=30)
    folder("toolchains", "idle", days=1)
    store.write(cache / "downloads/uv/wheel", bytes(1000))
    age(cache / "downloads/uv", days=50)
    argv = [sys.executable, "-c", ANOTHER_BUILD, "theirs"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        next_file_tick()
        trimmed(1)
        assert left() == ["theirs", "uv"]
        with pytest.raises(UnavailableError, match="a build is using the cache"):
            util_cache.prune(["toolchains"], None)
        other.kill()
    trimmed(1)
    assert left() == []


def test_a_folder_goes_with_the_download_that_shares_its_files(cache):
    old = folder("toolchains", "old", days=30)
    folder("toolchains", "recent", days=2)
    (cache / "downloads/conda").mkdir(parents=True)
    (cache / "downloads/conda/data").hardlink_to(old / "data")
    trimmed(1500)
    assert left() == ["recent"]


def test_growth_is_noticed_after_the_size_was_remembered():
    folder("toolchains", "first", days=3)
    assert trimmed(1500) == []
    folder("toolchains", "second", days=2)
    trimmed(1500)
    assert left() == ["second"]


def test_a_cache_well_within_its_budget_is_not_walked_again(monkeypatch):
    folder("toolchains", "first", days=3)
    trimmed(10**6)
    monkeypatch.setattr(util_cache, "usage", pytest.fail)
    folder("toolchains", "second", days=2)
    assert trimmed(10**6) == []


def test_a_part_that_is_a_link_to_another_cache_is_left_alone(cache):
    store.write(cache / "elsewhere/uv/wheel", bytes(1000))
    age(cache / "elsewhere/uv", days=50)
    (cache / "downloads").symlink_to(cache / "elsewhere")
    trimmed(1)
    assert left() == ["uv"]


def test_the_budget_is_read_as_people_write_sizes(monkeypatch):
    monkeypatch.setenv("WHEELMATRIX_CACHE_SIZE", "20 GB")
    assert util_cache.limit() == 20 * 10**9
    monkeypatch.setenv("WHEELMATRIX_CACHE_SIZE", "lots")
    with pytest.raises(InputError, match="WHEELMATRIX_CACHE_SIZE: 'lots' is not a size"):
        util_cache.limit()
