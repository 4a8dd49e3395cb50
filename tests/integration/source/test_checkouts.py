"""Snapshots of real git checkouts."""

import functools
import os
import time

import pytest
from support.checkouts import commit, git, write

from wheelmatrix.source import snapshot
from wheelmatrix.util.errors import FailedError

pytestmark = pytest.mark.usefixtures("own_cache")
with_history = functools.partial(snapshot.take, with_history=True)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    commit(folder, {"setup.py": "", "a.c": "", "matrix.yaml": "", ".gitignore": "*.bin\n.env\ndata/\n"})
    git(folder, "tag", "--annotate", "--message=one", "v1")
    return folder


def test_each_change_that_git_would_show_counts(checkout):
    write(checkout, {"table.csv": ""})
    changes = {
        "index": ["add", "table.csv"],
        "HEAD": ["commit", "--message=two"],
        "list of tags": ["tag", "v2"],
        "list of branches": ["branch", "other"],
        "current branch": ["switch", "other"],
    }
    before = with_history(checkout)
    for part, words in changes.items():
        git(checkout, *words)
        after = with_history(checkout)
        assert after.files == before.files
        assert after.git[part] != before.git[part]
        before = after

    (checkout / "a.c").touch()
    git(checkout, "status")
    git(checkout, "gc")
    assert with_history(checkout).git == before.git


def test_a_source_without_its_history_is_the_same_after_a_commit(checkout, tmp_path):
    write(checkout, {"setup.py": "edited"})
    before = snapshot.take(checkout)
    commit(checkout)
    after = snapshot.take(checkout)
    assert (after.digest, after.git) == (before.digest, {})
    snapshot.copy(after, tmp_path / "copy")
    assert not (tmp_path / "copy/.git").exists()


def times_in_a_copy(source, target):
    snapshot.copy(snapshot.take(source), target)
    return {path.name: path.stat().st_mtime_ns for path in target.iterdir()}


def test_a_fresh_clones_files_are_all_of_one_time_which_is_the_present(checkout, tmp_path):
    commit(checkout, {f"file-{number}": "" for number in range(300)})
    git(tmp_path, "clone", checkout, "clone")
    earlier_output = write(tmp_path, {"output": ""}) / "output"
    a_moment_ago = time.time() - 0.05
    os.utime(earlier_output, (a_moment_ago, a_moment_ago))
    (modified,) = set(times_in_a_copy(tmp_path / "clone", tmp_path / "copy").values())
    assert earlier_output.stat().st_mtime_ns < modified < time.time_ns()


@pytest.mark.parametrize(
    ("edited", "other", "seconds", "is_committed"),
    [("a.c", "setup.py", 0.01, True), ("setup.py", "a.c", 0.01, False), ("setup.py", "a.c", 5, True)],
)
def test_an_edited_file_is_newer_in_the_copy_too(checkout, tmp_path, edited, other, seconds, is_committed):
    later = max(path.stat().st_mtime for path in checkout.iterdir() if path.is_file()) + seconds
    os.utime(write(checkout, {edited: "edited"}) / edited, (later, later))
    if is_committed:
        commit(checkout)
    times = times_in_a_copy(checkout, tmp_path / "copy")
    assert times[edited] > times[other]
    assert (times[edited] - times[other] >= 10**9) == (seconds >= 1)


def test_the_copy_answers_as_the_checkout_does_and_holds_no_login(checkout, tmp_path, monkeypatch):
    inner = tmp_path / "inner"
    inner_commit = commit(inner, {"i.h": ""})
    git(checkout, "submodule", "add", inner, "third/inner")
    commit(checkout)
    git(checkout, "remote", "add", "origin", "https://me:hunter22@example.org/x.git")
    write(checkout, {"matrix.yaml": "edited"})
    clean = git(checkout, "describe")

    with monkeypatch.context() as as_in_a_hook:
        as_in_a_hook.setenv("GIT_INDEX_FILE", str(tmp_path / "not-ours"))
        snapshot.copy(with_history(checkout, skip=[checkout / "matrix.yaml"]), copy := tmp_path / "copy")
    assert git(copy, "describe", "--dirty") == clean
    assert git(copy, "branch", "--show-current") == "main"
    assert git(copy / "third/inner", "rev-parse", "HEAD") == inner_commit
    git(copy, "submodule", "update", "--init")
    assert not any(b"hunter22" in file.read_bytes() for file in copy.rglob("*") if file.is_file())

    write(checkout, {"a.c": "edited"})
    snapshot.copy(with_history(checkout), dirty := tmp_path / "dirty")
    assert git(dirty, "describe", "--dirty") == f"{clean}-dirty"


def test_a_commit_during_the_build_does_not_reach_the_copy(checkout, tmp_path):
    taken = with_history(checkout)
    commit(checkout)
    snapshot.copy(taken, tmp_path / "copy")
    assert git(tmp_path / "copy", "describe") == "v1"
    commit(checkout, {"new.c": ""})
    with pytest.raises(FailedError, match="changed during the build"):
        snapshot.copy(taken, tmp_path / "later")


def test_a_shallow_clone_and_a_second_work_tree(checkout, tmp_path):
    head = commit(checkout)
    git(tmp_path, "clone", "--depth=1", checkout.as_uri(), "shallow")
    git(checkout, "worktree", "add", tmp_path / "second")
    for name, commits in (("shallow", 1), ("second", 2)):
        snapshot.copy(with_history(tmp_path / name), copy := tmp_path / f"copy-{name}")
        assert git(copy, "rev-list", "HEAD").split()[::commits] == [head]
        assert git(copy, "status", "--porcelain") == ""


def test_ignored_files_are_named_or_given(checkout):
    write(checkout, {"pkg/weights.bin": "", "data/a.npy": "", ".env": "", "pkg/__pycache__/a.pyc": ""})
    (warning,) = snapshot.take(checkout).warnings
    assert "will not get data/a.npy, pkg/weights.bin:" in warning

    taken = snapshot.take(checkout, extra_files=[checkout / "pkg/weights.bin", checkout / "data"])
    assert taken.warnings == ()
    assert {"pkg/weights.bin", "data/a.npy"} < set(taken.files)


def test_a_submodule_that_is_not_checked_out_is_named(checkout, tmp_path):
    commit(tmp_path / "inner", {"i.h": ""})
    git(checkout, "submodule", "add", tmp_path / "inner", "cutlass")
    commit(checkout)
    git(tmp_path, "clone", checkout, "fresh")
    (warning,) = snapshot.take(tmp_path / "fresh").warnings
    assert "cutlass is not checked out" in warning


def test_our_outputs_are_not_source_even_when_committed(checkout):
    commit(checkout, {"docs/conf.py": ""})
    before = snapshot.take(checkout, with_history=False)
    commit(checkout, {"docs/.wheelmatrix.lock": "", "docs/cpu/index.html": "", "docs/files/a.whl": ""})
    assert snapshot.take(checkout, with_history=False).files == before.files
