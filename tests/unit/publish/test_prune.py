import itertools
import json
import os
import pty
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import wheelhouses as w
from support.buckets import Killed, Memory

from wheelmatrix.publish import retry
from wheelmatrix.publish.index import additions, catalog, pruning, storage
from wheelmatrix.release import files
from wheelmatrix.release.model import PublishedCell
from wheelmatrix.util.errors import FailedError, InputError

CPU = {"cpu": ""}
ELSEWHERE = "https://example.org/nightly"


def publish(house, index, **options):
    return additions.publish(files.read(house), house, index, **options)


@pytest.fixture
def release(tmp_path_factory, site):
    def run(*versions, variants=CPU, base_url="", selector_root="", **options):
        for version in versions:
            house = w.wheelhouse(tmp_path_factory.mktemp("house"), variants, version=version, **options)
            publish(house, storage.Folder(site), base_url=base_url, selector_root=selector_root)
        return house

    return run


@pytest.fixture
def prune(cli, site):
    return lambda *options: cli("prune", "--from", site, "--yes", *options)


def versions(done):
    return [release["version"] for release in done["releases"]]


def check_whole(held):
    """No link is dead, in HTML, in JSON or in a page's script, and the last manifest names no lost wheel."""
    w.check_links(held)
    wheels = {key.rpartition("/")[2] for key in held}
    for key, data in held.items():
        if key.endswith((".html", "index.json")):
            for target in re.findall(r'"(?:url|href)":"(?:\.\./)*((?:files|releases)/[^"]+)', data.decode()):
                assert target.replace("%2B", "+") in held, f"{key} links to {target}"
        elif key.startswith("releases/") and key.endswith("manifest.json"):
            assert {wheel["file"] for wheel in json.loads(data)["wheels"]} <= wheels, key


def traces(held, version):
    return [key for key, data in held.items() if version in key or version.encode() in data]


def test_only_old_development_releases_go_from_each_package(release, prune, site):
    release("1.0.dev1", "1.0", "1.0.post1", "1.1.dev9", "1.1.dev10", "1.1rc1", "1.1rc2.dev1")
    release("0.1.dev1", name="other")
    before = w.snapshot(site)
    foreseen = prune("--keep", "2", "--dry-run")
    assert w.snapshot(site) == before
    done = prune("--keep", "2")
    assert versions(done) == ["1.0.dev1", "1.1.dev9"]
    assert done["releases"] == foreseen["releases"]
    after = w.snapshot(site)
    check_whole(after)
    assert (len(w.listed(after, "cpu")), len(w.listed(after, "cpu", "other"))) == (5, 1)
    assert (traces(after, "1.0.dev1"), traces(after, "1.1.dev9")) == ([], [catalog.KEY])
    assert versions(prune("--keep", "2")) == []
    assert w.snapshot(site) == after


def test_nothing_is_left_of_a_release_that_was_extended_and_yanked(cli, house, release, prune, site):
    options = {"naming": "variant", "selector_root": "https://example.org/"}
    release("1.0", **options)
    before = w.snapshot(site)
    release("2.0.dev1", **options)
    hopper = w.record(house, "cu128.hopper", "sm_90", naming="variant", version="2.0.dev1")
    cli("publish", w.write(house, [hopper], sdists=(w.sdist(house, version="2.0.dev1"),)), "--to", site)
    cli("yank", "demo", "2.0.dev1", "--from", site, "--variant", "cpu")
    prune("--keep", "0")
    after = w.snapshot(site)
    assert {key for key in after if not key.startswith("cu128")} == before.keys()
    assert traces(after, "2.0.dev1") == [catalog.KEY]
    assert [path for path in site.rglob("*") if path.is_dir() and not any(path.iterdir())] == []


@pytest.mark.parametrize("options", [{"index_folder": "whl/cpu"}, {"naming": "suffix"}])
def test_a_project_may_lose_all_its_releases_and_return(cli, release, prune, site, options):
    house = release("1.0.dev1", **options)
    pages = {key for key in w.snapshot(site) if not key.startswith(("files/", "releases/"))}
    prune("--keep", "0")
    assert w.snapshot(site).keys() == pages
    assert traces(w.snapshot(site), "1.0.dev1") == [catalog.KEY]
    with pytest.raises(FailedError, match="has no package demo"):
        cli("select", "demo", "--index", site, "--cpu")
    cli("publish", house, "--to", site)
    prune("--keep", "1")
    check_whole(w.snapshot(site))
    assert Path(cli("select", "demo", "--index", site, "--cpu")["url"]).parent.name.endswith("-1")


def test_age_counts_from_the_first_publication_and_an_unknown_one_stays(cli, release, prune, site):
    houses = [release(f"1.0.dev{number}") for number in range(1, 5)]
    stored = json.loads((site / catalog.KEY).read_text())
    unknown, *old, _new = stored["projects"]["demo"]["releases"]
    del unknown["published"]
    for each in old:
        each["published"] = "2020-01-01T00:00:00Z"
    (site / catalog.KEY).write_text(json.dumps(stored))
    before = w.snapshot(site)
    for house in houses[:2]:
        cli("publish", house, "--to", site)
    assert w.snapshot(site) == before
    assert versions(prune("--older-than", "7", "--keep", "2", "--dry-run")) == ["1.0.dev2"]
    done = prune("--older-than", "7")
    assert (versions(done), done["undated"]) == (["1.0.dev2", "1.0.dev3"], ["demo 1.0.dev1"])


def test_files_kept_elsewhere_are_named_and_adopted_ones_stay(cli, release, prune, site):
    site.mkdir()
    old = f"{ELSEWHERE}/demo-0.9.dev1-py3-none-any.whl"
    (site / "cpu.html").write_text(f'<a href="{old}#md5=00">{old}</a>')
    cli("adopt", site)
    release("1.0.dev1", "1.0.dev2", base_url=ELSEWHERE)
    first, second = (f"{ELSEWHERE}/demo-1.0.dev{number}%2Bcpu-{w.ABI3}.whl" for number in (1, 2))
    assert prune("--keep", "9")["linked"] == [old, first, second]
    for options in (["--dry-run"], []):
        done = prune("--keep", "1", *options)
        assert (done["elsewhere"], done["linked"]) == ([first], [old, second])
        assert "left 1 development file: adopted" in done["stderr"]
    assert re.findall(r'href="([^#]*)', (site / "cpu.html").read_text()) == [old, second]


@pytest.mark.parametrize("root", ["", "https://example.org/site/"])
def test_a_file_that_an_adopted_page_links_to_stays(cli, release, prune, site, root):
    release("1.0.dev1")
    [wheel] = site.rglob("*.whl")
    (site / "picks.html").write_text(f'<a href="{root}{wheel.relative_to(site)}">{wheel.name}</a>')
    cli("adopt", site)
    assert versions(prune("--keep", "0")) == ["1.0.dev1"]
    assert sorted(site.glob("files/*/*")) == [wheel, wheel.with_suffix(".whl.metadata")]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ([], "--keep N, --older-than DAYS or both"),
        (["--keep=-1"], "0 or more"),
        (["--older-than=nan"], "0 or more"),
        (["--keep=1"], "there is no index"),
    ],
)
def test_bad_input(prune, site, options, why):
    with pytest.raises(InputError, match=why):
        prune(*options)
    assert not site.exists()


def test_it_asks_only_on_a_terminal(cli, release, site, monkeypatch):
    release("1.0.dev1", "1.0.dev2", "1.0.dev3")
    before = w.snapshot(site)
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "w", buffering=1) as typed, os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        typed.write("\ny\n")
        with pytest.raises(FailedError, match="nothing was deleted"):
            cli("prune", "--from", site, "--keep", "2")
        assert w.snapshot(site) == before
        assert "Delete 1 development release" in cli("prune", "--from", site, "--keep", "2")["stderr"]
        assert cli("prune", "--from", site, "--keep", "1", "--yes")["stderr"] == ""
    with Path(os.devnull).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert versions(cli("prune", "--from", site, "--keep", "0")) == ["1.0.dev3"]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """An index with two nightlies between two releases, and the wheelhouses of some rivals."""
    root = tmp_path_factory.mktemp("story")
    held = {}
    for version in ("1.0", "2.0.dev1", "2.0.dev2"):
        publish(w.wheelhouse(root / version, CPU, version=version), Memory(held))
    w.wheelhouse(root / "more", CPU, version="2.0.dev1", tag="cp39-abi3-manylinux_2_17_x86_64")
    w.wheelhouse(root / "next", CPU, version="2.0.dev3")
    return held, root


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(retry, "pause", lambda _: None)


def test_a_kill_at_any_write_leaves_no_dead_link_and_the_next_prune_finishes(story):
    held, moments = dict(story[0]), []
    pruning.prune(Memory(held, written=lambda: moments.append(dict(held))), pruning.Policy(keep=0))
    assert len(moments) > 15
    for left in moments:
        check_whole(left)
        pruning.prune(Memory(left), pruning.Policy(keep=5))
        assert left == held


def test_a_folder_loses_what_a_killed_prune_left_half_done(release, prune, site, monkeypatch):
    release("1.0", "2.0.dev1")
    expected = shutil.copytree(site, site.with_name("expected"))
    pruning.prune(storage.Folder(expected), pruning.Policy(keep=0))

    def kill(*_):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rmdir", kill)
        with pytest.raises(Killed):
            prune("--keep", "0")
    prune("--keep", "0")
    assert {p.relative_to(site) for p in site.rglob("*")} == {
        p.relative_to(expected) for p in expected.rglob("*")
    }


@pytest.mark.parametrize("is_pruner_slow", [True, False])
@pytest.mark.parametrize(
    "rival",
    ["2.0.dev1", pytest.param("more", marks=pytest.mark.slow), pytest.param("next", marks=pytest.mark.slow)],
)
def test_a_publisher_and_a_prune_may_meet_at_any_step(story, rival, is_pruner_slow):
    before, root = story
    commands = [
        lambda index: pruning.prune(index, pruning.Policy(keep=1)),
        lambda index: publish(root / rival, index, accepted_losses=["python-3.9"]),
    ]
    slow, fast = commands if is_pruner_slow else reversed(commands)
    for moment in itertools.count():
        held, steps, done = dict(before), itertools.count(), []

        def written(held=held):
            w.check_links(held)

        def step(held=held, steps=steps, done=done, moment=moment):
            if next(steps) == moment:
                done.append(fast(Memory(held, written=written)))

        slow(Memory(held, step, written))
        if not done:
            break
        check_whole(held)
        listed = catalog.decode(held[catalog.KEY], "").files_by_name()
        assert sorted(w.listed(held, "cpu")) == sorted(listed)
        assert rival != "next" or any("dev3" in file for file in listed)
        pruning.prune(Memory(held), pruning.Policy(keep=0))
        assert [key for key in traces(held, "2.0.dev") if key != catalog.KEY] == []
    assert moment > 5


def test_wheels_that_complete_a_release_are_refused_if_it_was_just_pruned(story, tmp_path):
    held, steps = dict(story[0]), itertools.count()
    house = shutil.copytree(story[1] / "more", tmp_path / "house")
    [there] = files.read(story[1] / "2.0.dev1").wheels
    w.edit(house, published=(PublishedCell(cell=there.cell, file=there.file),))

    def written():
        if next(steps) == 0:
            pruning.prune(Memory(held), pruning.Policy(keep=1))

    with pytest.raises(FailedError, match="has just been pruned"):
        publish(house, Memory(held, written=written))
    assert len(w.listed(held, "cpu")) == 2


def test_a_release_that_is_still_being_published_waits_for_the_next_prune(story):
    held, seen = dict(story[0]), []

    def written():
        if not seen and b"dev3" in held[catalog.KEY]:
            seen.append(pruning.prune(Memory(held), pruning.Policy(keep=0)))

    publish(story[1] / "next", Memory(held, written=written))
    assert (len(seen[0].releases), seen[0].unsettled) == (2, ["demo 2.0.dev3"])
    check_whole(held)
