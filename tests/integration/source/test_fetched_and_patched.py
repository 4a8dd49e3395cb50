"""Git sources and patches, from the matrix file to the snapshot."""

import base64
import functools
import http.server
import os
import threading

import pytest
from support.checkouts import commit, git, write
from support.matrices import faults, planned

from wheelmatrix.builder.sources import Sources
from wheelmatrix.source import snapshot
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError

pytestmark = pytest.mark.usefixtures("own_cache")


def source_of(folder, settings, pins=None, *, asks_git=True):
    plan = planned(folder, f"builds: [{{cpu: true}}]\n{settings}")
    return Sources(plan, pins or Pins()).of(plan.cells[0], with_repository=asks_git)


def text_of(source, name):
    return (source.files_from / name).read_text()


@pytest.fixture
def upstream(tmp_path):
    folder = tmp_path / "upstream"
    commit(folder, {"setup.py": "use_scm_version", "v.h": "one\n"})
    git(folder, "tag", "--annotate", "--message=one", "v1")
    commit(folder, {"v.h": "two\n"})
    git(folder, "tag", "v2")
    return folder


def test_a_tag_a_branch_and_a_commit(upstream, tmp_path):
    first = git(upstream, "rev-parse", "v1^{}")
    url = f"git+{upstream.as_uri()}"
    wanted = {
        f"{url}@v1": "one",
        f"demo @ {url}@{first[:8]}": "one",
        f"{url}@main": "two",
        "git+./upstream": "two",
    }
    for package, content in wanted.items():
        assert text_of(source_of(tmp_path, f"package: {package}"), "v.h") == f"{content}\n"

    snapshot.copy(source_of(tmp_path, f"package: {url}@{first}"), copy := tmp_path / "copy")
    assert git(copy, "describe", "--dirty") == git(copy, "tag") == "v1"
    for missing in ("v3", "0" * 40):
        with pytest.raises(InputError, match=r"no such branch|has no commit"):
            source_of(tmp_path, f"package: {url}@{missing}")


def test_a_branch_moves_unless_it_is_locked(upstream, tmp_path, own_cache):
    settings = f"package: git+{upstream.as_uri()}@main"
    pins = Pins()
    before = source_of(tmp_path, settings, pins)
    assert list(pins.used.commits.values()) == [git(upstream, "rev-parse", "HEAD")]
    commit(upstream, {"v.h": "three\n"})
    assert text_of(source_of(tmp_path, settings), "v.h") == "three\n"

    (before.root / "v.h").write_text("damaged")
    locked = source_of(tmp_path, settings, Pins(pins.used, strict=True))
    assert (locked.digest, locked.git) == (before.digest, before.git)


def test_submodules_and_a_subdirectory(upstream, tmp_path):
    outer = tmp_path / "outer"
    commit(outer, {"python/setup.py": ""})
    git(outer, "submodule", "add", upstream, "third")
    commit(outer)
    source = source_of(tmp_path, f"package: git+{outer.as_uri()}@main#subdirectory=python")
    assert (source.package, text_of(source, "third/v.h")) == ("python", "two\n")


def test_a_login_reaches_the_server_and_nothing_else(upstream, tmp_path, own_cache):
    git(upstream, "update-server-info")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter22').decode()}":
                super().do_GET()
            else:
                self.send_error(403)

        def log_message(self, *args):
            pass

    pins = Pins()
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=upstream)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        settings = f"package: git+http://me:hunter22@127.0.0.1:{server.server_port}/.git@v1"
        try:
            online = source_of(tmp_path, settings, pins)
            with pytest.raises(UnavailableError, match="cannot get") as refused:
                source_of(tmp_path, settings.replace("hunter22", "hunter33"))
        finally:
            server.shutdown()
    assert "hunter" not in str(refused.value) + str(pins.used)
    assert not any(b"hunter22" in file.read_bytes() for file in own_cache.rglob("*") if file.is_file())
    assert source_of(tmp_path, settings, Pins(offline=True)).digest == online.digest


@pytest.mark.parametrize(
    "package",
    ["git+ext::sh -c x", "git+--upload-pack=x", "git+file:///a@--x", "git+file:///a#subdirectory=../b"],
)
def test_plan_refuses_what_is_no_git_url(tmp_path, package):
    ((_, message),) = faults(tmp_path, f"builds: [{{cpu: true}}]\npackage: '{package}'")
    assert "git+https://" in message


PATCH = "--- a/v.h\n+++ b/v.h\n@@ -1 +1 @@\n-two\n+patched\n"
PATCH_FORMS = {
    "git diff": PATCH,
    "saved on Windows": PATCH.replace("\n", "\r\n"),
    "no last newline": PATCH.rstrip(),
    "diff -u": PATCH.replace("a/v.h", "v.h.orig").replace("b/v.h", "v.h"),
    "diff -ru": PATCH.replace("a/", "demo-1.0.orig/").replace("b/", "demo-1.0/"),
}


@pytest.mark.parametrize("form", PATCH_FORMS)
def test_a_patch_changes_the_copy_alone_and_leaves_it_clean(upstream, tmp_path, form):
    (tmp_path / "fix.patch").write_bytes(PATCH_FORMS[form].encode())
    snapshot.copy(source_of(tmp_path, "package: upstream\npatches: fix.patch"), copy := tmp_path / "copy")
    assert ((copy / "v.h").read_text(), (upstream / "v.h").read_text()) == ("patched\n", "two\n")
    assert git(copy, "describe", "--tags", "--dirty") == "v2"


def test_a_patch_of_a_subfolder_is_named_from_the_top_of_its_checkout(tmp_path):
    top = tmp_path / "top"
    commit(top, {"sub/pyproject.toml": "build-system.requires = ['old']\n"})
    write(top, {"sub/pyproject.toml": "build-system.requires = ['new']\n"})
    write(tmp_path, {"fix.patch": git(top, "diff") + "\n"})
    git(top, "checkout", ".")
    assert source_of(tmp_path, "package: top/sub\npatches: fix.patch").project.requires == ("new",)


def test_patches_count_and_must_apply(upstream, tmp_path):
    settings = "package: upstream\npatches: fix.patch"
    with pytest.raises(InputError, match="does not exist"):
        source_of(tmp_path, settings)
    first = source_of(write(tmp_path, {"fix.patch": PATCH}), settings)
    second = source_of(write(tmp_path, {"fix.patch": PATCH.replace("patched", "again")}), settings)
    assert (text_of(second, "v.h"), second.digest != first.digest) == ("again\n", True)
    for wrong in (PATCH.replace("-two", "-five"), "not a patch\n"):
        with pytest.raises(InputError, match=r"fix\.patch does not apply"):
            source_of(write(tmp_path, {"fix.patch": wrong}), settings)


def test_entries_with_patches_of_their_own_are_still_one_release(upstream, tmp_path):
    write(tmp_path, {"fix.patch": PATCH})
    plan = planned(
        tmp_path, "package: upstream\nbuilds: [{cpu: true}, {cuda: 12.8, archs: 80, patches: fix.patch}]"
    )
    plain, patched = map(Sources(plan, Pins()).of, plan.cells)
    assert (text_of(plain, "v.h"), text_of(patched, "v.h")) == ("two\n", "patched\n")
    assert plain.release == patched.release


@pytest.mark.parametrize("asks_git", [False, True])
def test_the_build_or_a_setting_asks_for_the_history(tmp_path, asks_git):
    commit(tmp_path / "top", {"p/setup.py": ""})
    source = source_of(tmp_path, "package: top/p", asks_git=asks_git)
    assert (bool(source.git), source.package_in_project) == (asks_git, ".")
    assert source.release == source_of(tmp_path, "package: top/p", asks_git=not asks_git).release
    source = source_of(tmp_path, "package: top/p\ngit-history: true", asks_git=asks_git)
    assert (bool(source.git), source.package_in_project) == (True, "p")
    assert not source_of(tmp_path, "package: top/p\ngit-history: false", asks_git=asks_git).git


def test_an_edit_before_the_build_asks_git_is_refused(upstream, tmp_path):
    plan = planned(tmp_path, "builds: [{cpu: true}]\npackage: upstream")
    sources = Sources(plan, Pins())
    sources.of(plan.cells[0])
    write(upstream, {"v.h": "edited"})
    with pytest.raises(FailedError, match=r"v\.h changed during the build"):
        sources.of(plan.cells[0], with_repository=True)


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_commit_that_gains_a_tag_gets_it(upstream, tmp_path, is_locked):
    commit(upstream)
    settings = f"package: git+{upstream.as_uri()}@main"
    pins = Pins()
    before = source_of(tmp_path, settings, pins)
    git(upstream, "tag", "v3")
    after = source_of(tmp_path, settings, Pins(pins.used if is_locked else None))
    assert (git(after.root, "describe", "--tags"), after.git != before.git) == ("v3", True)


def test_a_patched_file_is_the_newest(upstream, tmp_path):
    write(tmp_path, {"fix.patch": PATCH})
    os.utime(upstream / "v.h", (1, 1))
    snapshot.copy(source_of(tmp_path, "package: upstream\npatches: fix.patch"), copy := tmp_path / "copy")
    assert (copy / "v.h").stat().st_mtime > (copy / "setup.py").stat().st_mtime


def test_the_commit_in_a_version_counts_and_needs_a_checkout(tmp_path):
    settings = "package: p\nversion: '{version}+g{commit}'"
    with pytest.raises(InputError, match="no git checkout"):
        source_of(write(tmp_path, {"p/setup.py": ""}), settings)
    commit(tmp_path / "p")
    before = source_of(tmp_path, settings)
    head = commit(tmp_path / "p")
    after = source_of(tmp_path, settings)
    assert (after.version, after.release != before.release) == (f"{{version}}+g{head[:7]}", True)
