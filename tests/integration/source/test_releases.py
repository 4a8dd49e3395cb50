"""Patches, versions, sdists and several packages, from `build` through `merge` to the index."""

import json
import os
import tarfile

from support.checkouts import commit, git, write
from support.projects import CPU, HOST, PYPROJECT, Project
from support.tools import wheelmatrix

PATCH = "--- /dev/null\n+++ b/host.cpp\n@@ -0,0 +1 @@\n+" + HOST


def test_a_patched_nightly_from_git_with_its_sdist(tmp_path):
    upstream = Project(tmp_path / "upstream", {})
    commit(upstream.folder)
    release = Project(tmp_path, {"fix.patch": PATCH}).matrix(
        CPU,
        package=f"git+{upstream.folder.as_uri()}@main",
        patches=["fix.patch"],
        version="{version}.dev{date}",
        sdist=True,
    )
    env = os.environ | {"SOURCE_DATE_EPOCH": "1700000000"}
    release.build(env=env)
    assert release.wheels[0].name.startswith("tiny-1.0.dev20231114+cpu-")
    assert release.answer() == 42

    (sdist,) = release.output.glob("*.tar.gz")
    with tarfile.open(sdist) as tar:
        assert b'version = "1.0.dev20231114"' in tar.extractfile("tiny-1.0.dev20231114/pyproject.toml").read()
        assert "tiny-1.0.dev20231114/host.cpp" in tar.getnames()
    said = release.build(env=env).stderr
    assert ("up to date" in said, "made " in said) == (True, False)
    assert [record["file"] for record in release.manifest["sdists"]] == [sdist.name]

    wheelmatrix("merge", release.output, "-o", tmp_path / "merged")
    wheelmatrix("publish", tmp_path / "merged", "--to", tmp_path / "site")
    assert sdist.name in (tmp_path / "site/cpu/tiny/index.html").read_text()

    release.build(env=os.environ | {"SOURCE_DATE_EPOCH": "1700100000"})
    assert [path.name for path in release.output.glob("*.tar.gz")] == ["tiny-1.0.dev20231116.tar.gz"]


def test_a_tag_gives_the_wheel_and_the_sdist_its_version(tmp_path):
    pyproject = PYPROJECT.replace('"setuptools"', '"setuptools", "setuptools-scm"')
    pyproject = pyproject.replace('version = "1.0"', 'dynamic = ["version"]\n[tool.setuptools_scm]')
    project = Project(tmp_path, {"host.cpp": HOST, "pyproject.toml": pyproject}).matrix(CPU, sdist=True)
    commit(project.folder)
    for version in ("1.0", "1.1"):
        git(project.folder, "tag", "--annotate", f"--message={version}", f"v{version}")
        project.build()
        assert [path.name for path in project.output.glob("*.tar.gz")] == [f"tiny-{version}.tar.gz"]
        assert project.wheels[0].name.startswith(f"tiny-{version}+cpu")
        git(project.folder, "tag", "--delete", f"v{version}")


def test_two_packages_of_one_label_make_one_release(tmp_path):
    core = Project(tmp_path, {"host.cpp": HOST})
    core.folder.rename(tmp_path / "core")
    extra = Project(tmp_path, {"host.cpp": HOST})
    depends = 'dependencies = ["wm-test-core"]\n'
    write(extra.folder, {"pyproject.toml": PYPROJECT.replace("tiny", "wm-test-extra") + depends})
    write(tmp_path / "core", {"pyproject.toml": PYPROJECT.replace("tiny", "wm-test-core")})
    extra.matrix(CPU, package=["extra", "core"])
    extra.folder.rename(tmp_path / "extra")
    (tmp_path / "extra/matrix.yaml").rename(tmp_path / "matrix.yaml")

    # `extra` comes first in the matrix, and its import test needs the wheel of `core`.
    wheelmatrix("build", "-o", "built", cwd=tmp_path)
    wheelmatrix("merge", "built", "-o", "merged", cwd=tmp_path)
    for wheel in json.loads((tmp_path / "merged/manifest.json").read_text())["wheels"]:
        assert ("import", "passed") in {(item["level"], item["status"]) for item in wheel["evidence"]}
    wheelmatrix("publish", "merged", "--to", "site", cwd=tmp_path)
    for name in ("core", "extra"):
        assert f"wm_test_{name}-1.0+cpu" in (tmp_path / f"site/cpu/wm-test-{name}/index.html").read_text()
