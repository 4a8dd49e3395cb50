import functools
import hashlib
import http.server
import io
import os
import subprocess
import tarfile
import threading
import time

import pytest
from support.checkouts import write
from support.tools import need
from support.waiting import next_file_tick

from wheelmatrix.source import digests, fetch, snapshot
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError
from wheelmatrix.verify import junit


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELMATRIX_CACHE_DIR", str(tmp_path / "cache"))
    return write(tmp_path / "package", {"setup.py": "", "src/a.cu": "a"})


@pytest.mark.parametrize("in_git", [False, True])
def test_litter_is_left_out_and_every_edit_counts(package, in_git):
    if in_git:
        for words in (["init"], ["add", "."]):
            subprocess.run([need("git"), *words], cwd=package, check=True, capture_output=True)
    before = snapshot.take(package).digest
    litter = (
        "build/lib/a.so",
        "env/pyvenv.cfg",
        "env/x",
        "out/.wheelmatrix.json",
        "out/x",
        "a.egg-info/x",
        "x.log",
    )
    write(package, dict.fromkeys(litter, ""))
    seen = [snapshot.take(package).digest]
    assert seen == [before]
    for change in ({"src/a.cu": "b"}, {"src/new.h": ""}, {"src/build/lib": ""}):
        seen.append(snapshot.take(write(package, change)).digest)
    (package / "setup.py").chmod(0o755)
    seen.append(snapshot.take(package).digest)
    assert len(set(seen)) == 5


def test_links_out_of_the_source_are_followed(package, tmp_path):
    (package / "vendor").symlink_to(write(tmp_path / "elsewhere", {"v.h": "1"}))
    (package / "inside").symlink_to(package / "src")
    (package / "loop").symlink_to(tmp_path)
    before = snapshot.take(package)
    snapshot.copy(before, tmp_path / "copy")
    assert (tmp_path / "copy/inside/a.cu").resolve() == tmp_path / "copy/src/a.cu"
    write(tmp_path / "elsewhere", {"v.h": "2"})
    assert (tmp_path / "copy/vendor/v.h").read_text() == "1"
    assert snapshot.take(package).digest != before.digest


def test_an_edit_during_the_build_is_refused(package, tmp_path):
    taken = snapshot.take(package)
    write(package, {"src/a.cu": "edited"})
    with pytest.raises(FailedError, match="changed during the build"):
        snapshot.copy(taken, tmp_path / "copy")


def test_an_sdist_cannot_write_outside_its_folder(package, tmp_path):
    with tarfile.open(sdist := tmp_path / "a-1.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../../../escaped"), io.BytesIO())
    with pytest.raises(InputError, match="not a sound sdist"):
        fetch.unpack(sdist)
    assert not any(tmp_path.rglob("escaped"))


def test_a_download_cut_short_is_not_kept(package, tmp_path):
    whole = b"the whole sdist"
    sha256 = hashlib.sha256(whole).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/a-1.tar.gz"
        try:
            (tmp_path / "a-1.tar.gz").write_bytes(whole[:5])
            with pytest.raises(UnavailableError, match="damaged"):
                fetch.download(url, sha256)
            (tmp_path / "a-1.tar.gz").write_bytes(whole)
            assert fetch.cached(fetch.download(url, sha256)).read_bytes() == whole
        finally:
            server.shutdown()


def test_an_sdist_keeps_its_links_modes_and_empty_folders_and_loses_its_pipes(package, tmp_path):
    (package / "setup.py").chmod(0o755)
    (package / "empty").mkdir()
    (package / "soft").symlink_to("src/a.cu")
    os.link(package / "src/a.cu", package / "twin.cu")
    os.mkfifo(package / "pipe")
    with tarfile.open(sdist := tmp_path / "a-1.tar.gz", "w:gz") as tar:
        tar.add(package, "a-1")
    snapshot.copy(snapshot.of_sdist(sdist), copy := tmp_path / "copy")
    assert sorted(path.name for path in copy.iterdir()) == ["empty", "setup.py", "soft", "src", "twin.cu"]
    assert (copy / "soft").read_text() == (copy / "twin.cu").read_text() == "a"
    assert os.access(copy / "setup.py", os.X_OK)


def test_names_that_are_not_utf_8_and_links_that_loop(package, tmp_path):
    name = os.fsdecode(b"caf\xe9.h")
    write(package, {name: "x"})
    (package / "ring").symlink_to("ring")
    (package / "vendor").symlink_to(write(tmp_path / "elsewhere", {"v.h": "1"}))
    (tmp_path / "elsewhere/again").symlink_to(package / "vendor")
    snapshot.copy(snapshot.take(package), tmp_path / "copy")
    assert (tmp_path / "copy" / name).read_text() == "x"


OUTPUTS = {
    "a wheelhouse": {"dist2/.wheelmatrix.json": "{}", "dist2/logs/a.txt": ""},
    "a site or a merged folder": {"a/b/.wheelmatrix.lock": "", "a/b/cpu/index.html": ""},
    "a downloaded shard": {
        "shards/1/manifest.json": '{\n "schema": 1,\n "plan": ""}',
        "shards/1/index.html": "",
    },
    "a copied site": {"site/catalog.json": '{"schema":1,"projects":{}}', "site/index.html": ""},
    "a sliced wheel": {"sliced/a-1-py3-none-any.whl": ""},
    "a JUnit report": {"reports/smoke.xml": junit.render({}, ()).decode()},
    "the project's folder as the wheelhouse": {".wheelmatrix.json": "", "manifest.json": "", "logs/a": ""},
    "compile times": {"other.times.json": "{}"},
    "another matrix's lock": {"other.lock": '{\n  "commits": {},\n  "conda": {}}'},
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_our_own_outputs_are_not_source(package, output):
    before = snapshot.take(write(package, {"other.yaml": ""}))
    after = snapshot.take(write(package, OUTPUTS[output]))
    assert (after.digest, after.warnings) == (before.digest, ())


@pytest.mark.parametrize(
    "files",
    [
        {"web/manifest.json": '{"name": "app"}'},
        {"junit.xml": '<testsuites name="pytest">'},
        {"Cargo.lock": ""},
    ],
)
def test_a_projects_files_of_the_same_names_are_source(package, files):
    assert set(files) < set(snapshot.take(write(package, files)).files)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"demo/__init__.py": "", "demo/sample.log": ""}, "demo/sample.log"),
        ({"MANIFEST.in": "include vendor/*.whl", "vendor/dep.whl": ""}, "vendor/dep.whl"),
        ({"MANIFEST.in": "graft dist", "dist/app.js": ""}, "dist/app.js"),
        ({"setup.py": "glob('../common/*.cu')", "../common/k.cu": ""}, "../common"),
        ({"setup.py": "Path(__file__).parent.parent / 'VERSION'", "../VERSION": ""}, "../VERSION"),
        ({"setup.py": "rmtree('dist')", "dist/a-1.tar.gz": "", "make.log": ""}, None),
    ],
)
def test_a_file_that_is_left_out_is_named_if_the_project_may_want_it(package, files, named):
    warnings = snapshot.take(write(package, files)).warnings
    assert len(warnings) == (1 if named else 0)
    assert all(named in warning for warning in warnings)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read."""
    names = []
    read = digests._Reader._read

    def recording(self, name, status):
        names.append(name)
        return read(self, name, status)

    monkeypatch.setattr(digests._Reader, "_read", recording)
    return names


@pytest.fixture
def settled(monkeypatch):
    """Files count as old at once, so that they are remembered."""
    monkeypatch.setattr(digests, "_SETTLING_NANOSECONDS", 0)


@pytest.mark.parametrize("way", ["in place", "by renaming"])
def test_an_edit_that_keeps_size_and_time_is_seen(package, reads, settled, way):
    before = snapshot.take(package).digest
    reads.clear()
    assert (snapshot.take(package).digest, reads) == (before, [])

    file = package / "src/a.cu"
    status = file.stat()
    next_file_tick()
    edited = file if way == "in place" else package / "new"
    edited.write_text("b")
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    edited.replace(file)
    assert snapshot.take(package).digest != before
    assert reads == ["src/a.cu"]


def test_two_writes_within_one_tick_of_the_clock_are_told_apart(package, monkeypatch):
    file = package / "src/a.cu"
    frozen = file.lstat()
    lstat = os.lstat
    monkeypatch.setattr(
        os, "lstat", lambda path, **more: frozen if path == str(file) else lstat(path, **more)
    )
    monkeypatch.setattr(time, "time_ns", lambda: frozen.st_ctime_ns + 1_000_000_000)
    before = snapshot.take(package).digest
    file.write_text("b")
    assert snapshot.take(package).digest != before


def test_a_damaged_record_of_digests_only_costs_time(package, tmp_path, settled):
    before = snapshot.take(package).digest
    (record,) = (tmp_path / "cache").rglob("digests-*")
    record.write_bytes(record.read_bytes()[:50])
    assert snapshot.take(package).digest == before


@pytest.mark.parametrize("mark", ["pyvenv.cfg", ".wheelmatrix.json"])
def test_a_link_to_an_environment_or_a_wheelhouse_is_not_followed(package, tmp_path, mark):
    before = snapshot.take(package).digest
    (package / "linked").symlink_to(write(tmp_path / "elsewhere", {mark: "", "a.tar.gz": ""}))
    assert snapshot.take(package).digest == before
