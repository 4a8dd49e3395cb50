"""Files that a job read outside its source."""

import os
import time

import msgspec
import pytest
from support.waiting import next_file_tick

from wheelmatrix.builder import outside
from wheelmatrix.builder.outside import Observation


def looked_at(*paths, use="read"):
    next_file_tick()
    return seen_since(time.time_ns(), {path: (use, os.path.lexists(path)) for path in paths})


def seen_since(started, uses):
    """An observation, as it comes back from the cache."""
    files = outside.fingerprints({str(path): use for path, use in uses.items()}, started)
    return msgspec.json.decode(msgspec.json.encode(Observation(files=files)), type=Observation)


def test_an_edit_that_keeps_the_size_and_the_mtime_is_seen(tmp_path):
    header = tmp_path / "a.h"
    header.write_text("1")
    before = header.stat()
    seen = looked_at(header)
    assert outside.changed_files(seen) == []
    header.write_text("2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert outside.changed_files(seen) == [str(header)]


def test_a_file_that_appears_a_link_that_moves_and_a_folder_that_grows(tmp_path):
    absent, link, folder = tmp_path / "absent.h", tmp_path / "libk.so", tmp_path / "include"
    (tmp_path / "one").write_text("1")
    (tmp_path / "two").write_text("2")
    link.symlink_to("one")
    folder.mkdir()
    seen = looked_at(absent, link, folder, use="list")
    assert outside.changed_files(seen) == []

    absent.touch()
    link.unlink()
    link.symlink_to("two")
    (folder / "new.h").touch()
    assert set(outside.changed_files(seen)) == {str(absent), str(link), str(folder)}


@pytest.mark.parametrize("change", [lambda path: path.write_text("2"), os.unlink], ids=["edited", "deleted"])
def test_a_change_while_the_job_ran_is_never_current(tmp_path, change):
    header = tmp_path / "a.h"
    header.write_text("1")
    read_at = time.time_ns()
    next_file_tick()
    change(header)
    assert outside.changed_files(seen_since(read_at, {header: ("read", True)})) == [str(header)]


def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert outside.changed_files(looked_at(tmp_path / "pipe")) == []


@pytest.mark.parametrize(
    ("use", "noticed"), [("exists", []), ("stat", ["touch", "edit"]), ("read", ["edit"]), ("state", ["edit"])]
)
def test_only_what_a_use_can_learn_counts(tmp_path, use, noticed):
    file = tmp_path / "file"
    file.write_text("1")
    changes = {"touch": lambda: os.utime(file, (1, 1)), "edit": lambda: file.write_text("2")}
    for name, change in changes.items():
        seen = looked_at(file, tmp_path, use=use)
        change()
        (tmp_path / f"beside-{name}").touch()
        assert bool(outside.changed_files(seen)) == (name in noticed)


def test_a_file_that_was_missing_counts_only_if_it_is_there_now(tmp_path):
    started = time.time_ns()
    (tmp_path / "appeared").touch()
    seen = seen_since(started, {tmp_path / name: ("stat", False) for name in ("appeared", "missing")})
    assert outside.changed_files(seen) == [f"{tmp_path}/appeared"]


def test_a_name_that_is_not_utf_8(tmp_path):
    file = tmp_path / os.fsdecode(b"caf\xe9 100%.h")
    file.write_text("1")
    seen = looked_at(file)
    assert (outside.changed_files(seen), len(seen.key)) == ([], 64)
    file.write_text("2")
    assert len(outside.changed_files(seen)) == 1


def test_jobs_that_saw_two_versions_of_a_file_are_never_both_current(tmp_path):
    file = tmp_path / "a.h"
    observations = []
    for content in "12":
        file.write_text(content)
        observations.append(looked_at(file))
    both = outside.joined(observations)
    for content in "12":
        file.write_text(content)
        assert outside.changed_files(both)
