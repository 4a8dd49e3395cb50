"""Preparing a release of wheelmatrix itself, in a copy of this checkout."""

import re
import shutil
import subprocess
import sys

import pytest
from support.checkouts import commit, git, write
from support.tools import ROOT

VERSION_FILE = "src/wheelmatrix/version.py"
RELEASED = "## 7.0.0 (2020-01-01)\n\nOld.\n"


@pytest.fixture
def checkout(tmp_path):
    git(tmp_path, "init")
    changelog = f"# Changelog\n\n## Unreleased\n\nNew.\n\n{RELEASED}"
    commit(tmp_path, {VERSION_FILE: '__version__ = "7.0.0"\n', "CHANGELOG.md": changelog})
    return tmp_path


def run(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def refusal(checkout, version):
    before = git(checkout, "diff")
    done = run(checkout, ROOT / "scripts/prepare_release.py", version)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert git(checkout, "diff") == before
    return done.stderr


def test_the_session_sets_the_version_dates_the_changelog_and_builds(checkout):
    for folder in ("docker", "scripts", "src"):
        shutil.copytree(ROOT / folder, checkout / folder, dirs_exist_ok=True)
    for file in (".gitignore", "LICENSE", "README.md", "matrix.yaml", "noxfile.py", "pyproject.toml"):
        shutil.copy(ROOT / file, checkout)
    shutil.copytree(ROOT / "examples/saxpy", checkout / "examples/saxpy")
    commit(checkout)
    head = git(checkout, "rev-parse", "HEAD")
    write(checkout, {"dist/wheelmatrix-7.0.0.tar.gz": "of the last release"})

    done = run(checkout, "-m", "nox", "-s", "release", "--", "7.1.0")
    assert done.returncode == 0, done.stdout + done.stderr
    built = {path.name for path in (checkout / "dist").iterdir()}
    assert built == {"wheelmatrix-7.1.0.tar.gz", "wheelmatrix-7.1.0-py3-none-any.whl"}
    dated = r"# Changelog\n\n## 7\.1\.0 \(\d{4}-\d\d-\d\d\)\n\nNew\.\n\n" + re.escape(RELEASED)
    assert re.fullmatch(dated, (checkout / "CHANGELOG.md").read_text())
    assert git(checkout, "diff", "--name-only").split() == ["CHANGELOG.md", VERSION_FILE]
    assert (git(checkout, "rev-parse", "HEAD"), git(checkout, "tag")) == (head, "")


@pytest.mark.parametrize("name", ["CHANGELOG.md", "untracked.py"])
def test_a_dirty_tree_is_refused(checkout, name):
    write(checkout, {name: "edited"})
    assert name in refusal(checkout, "7.1.0")


@pytest.mark.parametrize(
    ("version", "cause"), [("6.9", "older than"), ("7.0.0", "as released"), ("next", "invalid Version")]
)
def test_a_version_that_cannot_come_next_is_refused(checkout, version, cause):
    assert cause in refusal(checkout, version)


def test_a_version_that_has_a_tag_is_refused(checkout):
    git(checkout, "tag", "v7.1.0")
    assert "v7.1.0 exists" in refusal(checkout, "7.1.0")


def test_a_changelog_with_nothing_new_is_refused(checkout):
    commit(checkout, {"CHANGELOG.md": f"# Changelog\n\n{RELEASED}"})
    assert "## Unreleased" in refusal(checkout, "7.1.0")
