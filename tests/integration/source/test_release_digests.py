"""A release that an earlier wheelmatrix published can gain wheels. These digests are what those gave."""

import pytest
from support.checkouts import commit, git, write
from support.matrices import planned

from wheelmatrix.builder.sources import Sources
from wheelmatrix.toolchain.lockfile import Pins

pytestmark = pytest.mark.usefixtures("own_cache")
PLAIN = "[build-system]\nrequires = ['setuptools']\n"
FROM_GIT = "[build-system]\nrequires = ['setuptools', 'setuptools-scm']\n[tool.setuptools_scm]\n"
# The project's folder and pyproject.toml, and its digests under schemes 1 and 2.
CASES = [
    (
        ".",
        PLAIN,
        "5753b12d267b852e3eda57fbde4df6ec3c317d340513c8d6466d65a92dba7681",
        "0abc8654363ef2def21b955bc64e0fc1991547e27167c2355385a45b5a15069a",
    ),
    (
        ".",
        FROM_GIT,
        "aaa0feaf907c28f34a56b2f369aa1548efd25f3a18ab26e9bd219fb9b6902e20",
        "b44f269888a6042dd891bf8084c16875fd9969c8e2dc74a0d47071a3c275bfb3",
    ),
    (
        "python",
        PLAIN,
        "5f259f79278a1325a6f0154e5f616d197f54aa71fffc8ce47d99c7ac55cb3c9f",
        "d06a90001f0701664b4030d462b567bdc78b62290d83ca7b957541353338e4e6",
    ),
    (
        "python",
        FROM_GIT,
        "d4466755b3b4192f5a55ec2f26aa0998b9ae5c768507ad834e859b118a8da7db",
        "bbf989537b77947548ca6561704d93974588d6dab423155d7ca6fd2a9448fa9a",
    ),
]


def checkout(top, package, pyproject):
    write(top / package, {"pyproject.toml": pyproject, "a/b.c": "", "a-b.c": "", "a.c": "text"})
    commit(top, {"README": ""})
    git(top, "tag", "v1")
    return top / package


@pytest.mark.parametrize(("package", "pyproject", "first", "second"), CASES, ids=range(len(CASES)))
def test_the_older_schemes_give_what_they_gave(tmp_path, monkeypatch, package, pyproject, first, second):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    folder = checkout(tmp_path / "top", package, pyproject)
    plan = planned(tmp_path, f"package: top/{package}\nbuilds: [{{cpu: true}}]")

    def former():
        return Sources(plan, Pins()).former_digests(plan.cells[0], with_repository=pyproject == FROM_GIT)

    assert {first, second} <= set(former())
    write(folder, {"a.c": "edited"})
    assert {first, second}.isdisjoint(former())
