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


@pytest.mark.parametrize("scheme", ["http", "HTTP"])
def test_an_offline_build_does_not_read_an_index_at_a_url(start, scheme):
    project = start()
    with servers.file_server(project.site) as server, pytest.raises(InputError, match="--offline forbids"):
        project.build(missing_from=server.url.replace("http", scheme, 1), offline=True)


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


def adopted_project(tmp_path, monkeypatch, folder, version, tag="cp312-cp312-linux_x86_64"):
    project = Released(tmp_path, monkeypatch)
    project.site = tmp_path / "site"
    wheels.wheel(project.site / folder, {}, version=version, tag=tag)
    wheelmatrix("adopt", project.site)
    return project


def test_an_adopted_release_is_completed_only_from_its_tag(tmp_path, monkeypatch):
    project = adopted_project(tmp_path, monkeypatch, "cu121", "1.0+cu121").matrix(NEW)
    git(project.source, "init")
    project.commit()
    project.write("k.cu", "unreleased")
    project.write("pyproject.toml", '[project]\nname = "demo"\nversion = "1.1"\n')
    project.commit()
    with pytest.raises(InputError, match="no tag tells its code"):
        project.top_up(release="latest")
    git(project.source, "tag", "demo-v1.0")
    with pytest.raises(InputError, match=r"builds the version 1\.1"):
        project.top_up(release="latest")
    git(project.source, "tag", "--force", "demo-v1.0", "HEAD~")
    project.top_up(release="latest")
    assert project.code_of_new_wheel() == "one"


@pytest.mark.parametrize(
    ("folder", "tag"), [("whl/cu121", "cp312-cp312-linux_x86_64"), ("whl/cu130", "py3-none-any")]
)
def test_an_adopted_wheel_of_another_variant_does_not_count(tmp_path, monkeypatch, folder, tag):
    project = adopted_project(tmp_path, monkeypatch, folder, "1.0", tag)
    assert project.matrix(NEW, naming="none", index_folder="whl/{label}").top_up().published == ()


def test_a_release_is_followed_with_another_matrix_file_and_keeps_its_build_number(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch).matrix(OLD, version="{version}.post$NUMBER")
    project.site = tmp_path / "site"
    monkeypatch.setenv("NUMBER", "4")
    project.build()
    project.publish()
    monkeypatch.setenv("NUMBER", "5")
    project.write("follow.yaml", "version: '{version}.post$NUMBER'\nbuilds: [{cuda: 13.0, archs: 9.0}]")
    options = {"missing_from": project.site, "release": "latest"}
    (wheel,) = project.public_build(project.source / "follow.yaml", tmp_path / "more", **options).wheels
    assert wheel.version == "1.0.post4+cu130"
    project.output = tmp_path / "more"
    assert len(project.publish().wheels) == 1


def test_a_wheel_of_another_version_does_not_complete_a_release(start):
    project = start()
    project.world.version = "1.1"
    assert [failure.kind for failure in project.top_up(release="latest").failed] == ["version-differs"]


def test_what_cannot_be_published_under_this_version_is_named(tmp_path, monkeypatch):
    project = Released(tmp_path, monkeypatch).matrix(OLD, torch="2.9.0rc1")
    project.site = tmp_path / "site"
    project.build()
    project.publish()
    project.write("k.cu", "a fix")
    project.matrix(OLD, torch="2.9").top_up()
    warnings = " ".join(note for note in project.notes if note.startswith("warning"))
    assert ("another torch" in warnings, "the checkout has changed since" in warnings) == (True, True)


def test_a_fix_for_an_old_release_is_compared_with_that_one(tmp_path):
    site = tmp_path / "site"
    for version, archs in {"1.0": "sm_80", "2.0": "sm_80 sm_90", "1.0.1": "sm_80"}.items():
        house = wheelhouses.wheelhouse(tmp_path / version, {"cu128": archs}, version=version)
        assert (
            wheelmatrix_json("diff", "--index", tmp_path if version == "1.0" else site, house)["lost"] == []
        )
        wheelmatrix("publish", house, "--to", site)
    assert (
        "Nothing was compared"
        in wheelmatrix("diff", "--index", site / "cu128", house, "--format=markdown").stdout
    )


def test_a_first_release_has_no_loss_to_accept(tmp_path):
    house = wheelhouses.wheelhouse(tmp_path / "house", {"cu128": "sm_80"})
    changes = wheelmatrix_json("diff", "--index", tmp_path, house, "--accept-loss", "T4,sm_50")
    assert (changes["has_earlier"], changes["unused"]) == (False, ["T4", "sm_50"])


@pytest.mark.parametrize("adopt_again", [True, False])
@pytest.mark.parametrize("place", ["", "https://files.example/"])
def test_a_link_that_was_removed_with_its_file_does_not_return(tmp_path, place, adopt_again):
    folder = tmp_path / "site/cu128/demo"
    kept, removed = (wheels.wheel(folder, {}, version=version) for version in ("0.9", "2.0.dev1"))
    page = folder / "index.html"
    page.write_text("".join(f'<a href="{place}{each.name}">{each.name}</a>\n' for each in (kept, removed)))
    wheelmatrix("adopt", tmp_path / "site")
    removed.unlink()
    page.write_text(page.read_text().splitlines()[0])
    if adopt_again:
        wheelmatrix("adopt", tmp_path / "site")
    wheelmatrix(
        "publish", wheelhouses.wheelhouse(tmp_path / "house", {"cu128": "sm_80"}), "--to", tmp_path / "site"
    )
    assert [text in page.read_text() for text in (kept.name, "demo-1.0", removed.name)] == [True, True, False]


def test_a_nightly_that_sorts_below_the_last_one_is_named(tmp_path):
    warned = []
    for version in ("3.0a0.dev1", "3.0.dev2"):
        house = wheelhouses.wheelhouse(tmp_path / version, {"cu128": "sm_80"}, version=version)
        warned.append("sorts below" in wheelmatrix("publish", house, "--to", tmp_path / "site").stderr)
    assert warned == [False, True]
