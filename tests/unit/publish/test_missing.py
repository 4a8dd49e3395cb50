"""A published release gains wheels, on runners that have nothing."""

import functools
import shutil
import zipfile
from urllib.parse import quote

import pytest
from support import servers, wheelhouses, wheels
from support.fake_build import FakeBuild
from support.tools import wheelmatrix, wheelmatrix_json
from support.workflows import git

from wheelmatrix import api, wheelhouse
from wheelmatrix.builder.progress import Progress
from wheelmatrix.builder.request import Request
from wheelmatrix.publish import publishing
from wheelmatrix.release import files
from wheelmatrix.util.errors import FailedError, InputError

OLD = {"cuda": "12.8", "archs": "8.0"}
NEW = {"cuda": "13.0", "archs": "9.0"}


class Released(FakeBuild):
    """Version 1.0 is in ``site`` for CUDA 12.8, and the matrix has since gained CUDA 13.0."""

    def start(self, *, in_git=False, **settings):
        self.site = self.folder / "site"
        self.matrix(OLD)
        if in_git:
            git(self.source, "init")
            self.commit()
        self.build()
        self.publish()
        self.matrix(OLD, NEW, **settings)
        for folder in (self.output, self.folder / "cache"):
            shutil.rmtree(folder)
        return self

    def commit(self):
        git(self.source, "add", "--all")
        git(self.source, "commit", "--message", "Change")

    def top_up(self, **options):
        return self.build(missing_from=str(self.site), **options)

    def publish(self, **options):
        request = publishing.Request(folder=self.output, **{"to": str(self.site), **options})
        return publishing.publish(request, print, print)

    def code_of_new_wheel(self):
        (wheel,) = self.output.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            return archive.read("demo/read.txt").decode()

    @property
    def released(self):
        return files.read(self.site / "releases/demo")


@pytest.fixture
def start(tmp_path, monkeypatch):
    return Released(tmp_path, monkeypatch).start


def test_only_what_the_index_lacks_is_built_and_published(start):
    project = start(supports=["A100", "H100"])
    plan = functools.partial(wheelmatrix, "plan", "-f", project.source, "--missing-from")
    with servers.file_server(project.site) as server:
        planned = wheelmatrix_json("plan", "-f", project.source, "--missing-from", server.url)
    assert [cell["id"] for cell in planned["cells"]] == ["cu130-cp312-x86_64"]

    pipeline = plan(project.site, "--format", "gitlab", "--json").stdout
    assert f"--missing-from={project.site} --shard 1/1" in pipeline

    manifest = project.top_up()
    assert [job for job, _ in project.compiled] == ["cu130-cp312-x86_64"]
    assert ([each.cell for each in manifest.published], manifest.pending) == (["cu128-cp312-x86_64"], ())
    assert project.promises.broken == ()
    assert (
        wheelhouse.shortcomings(wheelhouse.merge_folders([project.output], project.folder / "merged")) == []
    )
    assert [wheel.status for wheel in project.publish().wheels] == ["new"]
    released = project.released
    assert ([wheel.label for wheel in released.wheels], released.pending, released.published) == (
        ["cu128", "cu130"],
        (),
        (),
    )

    shutil.rmtree(project.output)
    assert (project.top_up().wheels, project.compiled, project.publish().wheels) == ((), [], [])
    assert "nothing is missing" in plan(project.site).stdout
    assert "nothing is missing" in plan(project.site, "--format", "gitlab").stdout
    assert '"build": {"include": []}' in plan(project.site, "--format", "github").stdout


def test_published_cells_count_as_done_only_for_the_index_that_has_them(start):
    project = start()
    project.top_up()
    with pytest.raises(FailedError, match="cu128-cp312-x86_64 is pending"):
        project.publish(to=str(project.folder / "other"))


def test_a_build_of_some_cells_needs_no_waiver_and_a_failure_still_stops_it(start):
    project = start(python=["3.12", "3.13"])
    project.build(only=("cu130*",))
    with pytest.raises(FailedError, match=r"1 fault.*\n.*cu128-cp313-x86_64 is pending"):
        project.publish()
    project.world.failing_imports = ("3.13",)
    project.top_up()
    with pytest.raises(FailedError, match="cu128-cp313-x86_64 failed"):
        project.publish()
    project.world.failing_imports = ()
    project.matrix(OLD, NEW).build(only=("cu130*",))
    assert len(project.publish().wheels) == 1


def test_supports_is_judged_on_the_whole_release(start):
    project = start(supports=["A100", "H100"])
    project.matrix({**OLD, "archs": ["7.5", "8.0"]}, NEW, supports=["T4"]).top_up()
    assert any("asks for other archs than the published" in note for note in project.notes)
    with pytest.raises(FailedError, match="no wheel fully runs on T4"):
        project.publish()


@pytest.mark.parametrize(
    "name", ["NOTES.md", "docs/guide/a.rst", "csrc/README.md", ".github/workflows/w.yml"]
)
def test_a_release_gains_wheels_after_its_documentation_changed(start, name):
    project = start()
    project.write(name, "new")
    project.top_up()
    assert len(project.publish().wheels) == 1


@pytest.mark.parametrize("name", ["k.cu", "docs/value.h", "demo/prompt.md", "CMakeLists.txt"])
def test_wheels_from_other_code_are_refused(start, name):
    project = start()
    project.write(name, "two")
    with pytest.raises(InputError, match=r"demo 1\.0 was published from other code"):
        project.top_up()
    assert project.compiled == []
    project.build(only=("cu130*",))
    with pytest.raises(FailedError, match="differs between the published release"):
        project.publish()


def test_it_builds_from_the_releases_own_commit(start):
    project = start(in_git=True)
    commit = git(project.source, "rev-parse", "HEAD").strip()
    assert project.released.wheels[0].provenance.commit == commit
    project.write("k.cu", "two")
    project.commit()
    assert project.top_up().wheels[0].provenance.commit == commit
    assert project.code_of_new_wheel() == "one"

    project.write("pyproject.toml", '[project]\nname = "demo"\nversion = "1.1.dev0"\n')
    project.commit()
    assert len(wheelmatrix_json("plan", "-f", project.source, "--missing-from", project.site)["cells"]) == 2
    project.top_up(release="latest")
    assert (project.code_of_new_wheel(), len(project.publish().wheels)) == ("one", 1)
    with pytest.raises(InputError, match=r"has no release 0\.9 of demo"):
        project.top_up(release="0.9")


def test_a_release_that_was_committed_after_its_build_is_found_by_its_tag(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch).matrix(OLD)
    git(project.source, "init")
    project.commit()
    project.write("k.cu", "released")
    project.start()
    project.commit()
    project.write("k.cu", "later")
    project.commit()
    with pytest.raises(InputError, match=r"the tag v1\.0"):
        project.top_up()
    git(project.source, "tag", "v1.0", "HEAD~")
    project.top_up()
    assert project.code_of_new_wheel() == "released"


def test_a_current_wheel_records_the_commit_that_it_has_since_got(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch).matrix(OLD)
    git(project.source, "init")
    project.commit()
    project.build()
    git(project.source, "commit", "--allow-empty", "--message", "Release")
    assert project.build().wheels[0].provenance.commit == git(project.source, "rev-parse", "HEAD").strip()
    assert project.compiled == []


def test_a_wheel_for_any_python_serves_a_new_one(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch)
    project.world.tags = {"3.12": "cp312-abi3"}
    project.start().matrix(OLD, python=["3.11", "3.12", "3.13"]).top_up()
    assert [job for job, _ in project.compiled] == ["cu128-cp311-x86_64"]


def test_with_no_index_yet_everything_is_missing(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch).matrix(OLD, NEW)
    assert len(project.build(missing_from=str(tmp_path / "site")).wheels) == 2
    assert not (tmp_path / "site").exists()


def test_some_wheels_are_published_and_the_rest_later(start):
    project = start()
    project.site = project.folder / "second"
    project.world.failing_archs = ("sm_100",)
    project.matrix(OLD, NEW, {"cuda": "12.9", "archs": "10.0"}, supports=["A100", "H100"]).build()
    assert [wheel.indexes for wheel in project.publish(only=["cu130"]).wheels] == [("cu130",)]
    assert [wheel.status for wheel in project.publish(only=["demo-1.0+cu128-*", "cu130*"]).wheels] == [
        "new",
        "present",
    ]
    with pytest.raises(FailedError, match="cu129-cp312-x86_64 failed"):
        project.publish(only=["cu12*"])
    with pytest.raises(InputError, match="no wheel matches rocm"):
        project.publish(only=["cu130", "rocm"])


@pytest.mark.parametrize("naming", ["local", "variant"])
def test_an_adopted_wheel_counts_as_done(tmp_path, monkeypatch, naming):
    project = Released(tmp_path, monkeypatch).matrix(
        OLD, NEW, naming=naming, index_folder="whl/{label}", sdist=True
    )
    project.site = tmp_path / "site"
    version = "1.0+cu128" if naming == "local" else "1.0"
    old = wheels.wheel(project.site / "whl/cu128/demo", {}, version=version, tag="cp312-cp312-linux_x86_64")
    names = (old.name, wheelhouses.sdist(old.parent).file)
    (old.parent / "index.html").write_text("".join(f'<a href="{quote(name)}">{name}</a>' for name in names))
    wheelmatrix("adopt", project.site)

    request = Request(output=project.output, missing_from=str(project.site), release="latest")
    found = api.with_published(api.plan(project.source), request, Progress()).published
    assert {cell: wheel.download().read_bytes() for cell, wheel in found.items()} == {
        "cu128-cp312-x86_64": old.read_bytes()
    }
    assert project.top_up().sdists == ()
    assert [wheel.indexes[0] for wheel in project.publish().wheels] == ["whl/cu130"]
    assert wheelmatrix_json("plan", "-f", project.source, "--missing-from", project.site)["cells"] == []

    project.write("pyproject.toml", '[project]\nname = "demo"\nversion = "1.1"\n')
    project.matrix(OLD, NEW, {"cpu": True}, naming=naming)
    with pytest.raises(InputError, match="published from other code"):
        project.top_up(release="1.0")
