import hashlib
import json
import re
from html import unescape
from urllib.parse import quote

import pytest
from support import wheelhouses as w
from support.buckets import Memory

from wheelmatrix.publish.index import adopting, catalog, old_pages, storage, transaction, yanking
from wheelmatrix.util.errors import FailedError, InputError

OLD = "demo-0.9-py3-none-any.whl"
NEW = f"demo-1.0+cpu-{w.ABI3}.whl"
CPU = {"cpu": ""}
HOME = "<h1>Demo</h1><p>Welcome! Read the <a href='docs/'>docs</a>."


def link(file=OLD, where="https://example.org/", more=""):
    return f'<a href="{where}{quote(file)}{more}">{file}</a><br>'


def put(site, pages):
    for key, content in pages.items():
        (site / key).parent.mkdir(parents=True, exist_ok=True)
        (site / key).write_bytes(content if isinstance(content, bytes) else content.encode())


def texts(page):
    return [unescape(text) for text in re.findall(r">([^<]*)</a>", page.read_text())]


@pytest.fixture
def adopt(cli, site):
    def run(pages, *options):
        put(site, pages)
        return cli("adopt", site, *options)

    return run


@pytest.fixture
def release(cli, tmp_path_factory, site):
    def publish(variants=CPU, *options, **wheel_options):
        house = w.wheelhouse(tmp_path_factory.mktemp("house"), variants, **wheel_options)
        return cli("publish", house, "--to", site, *options)

    return publish


def test_adopting_writes_only_the_catalog_and_a_repeat_nothing(adopt, site):
    pages = {
        "index.html": HOME,
        "docs/index.html": "<p>How to use it",
        "whl/cu121/index.html": "<a href=demo/>demo</a>",
        "whl/cu121/demo/index.html": link(),
        "torch-2.8.0+cu128.html": link(),
        f"dist/{OLD}": "bytes",
        ".git/page.html": link(),
    }
    foreseen = adopt(pages, "--dry-run")
    before = w.snapshot(site)
    assert before.keys() == pages.keys()
    done = adopt({})
    assert (done["pages"], done["untouched"], done["mirrors"]) == (foreseen["pages"], ["index.html"], [])
    assert {page["page"]: page["kind"] for page in done["pages"]} == {
        "dist/index.html": "listing",
        "torch-2.8.0+cu128.html": "flat",
        "whl/cu121/demo/index.html": "package",
        "whl/cu121/index.html": "packages",
    }
    after = w.snapshot(site)
    assert after == before | {catalog.KEY: after[catalog.KEY]}
    assert {page["new"] for page in adopt({})["pages"]} == {0}
    assert w.snapshot(site) == after


def test_there_must_be_something_to_adopt(adopt, site):
    with pytest.raises(InputError, match="there is nothing at"):
        adopt({})
    assert not site.exists()


@pytest.mark.parametrize(
    ("html", "href"),
    [
        (f"<A HREF={OLD}>{OLD}<br><![if x]><a name=end>", OLD),
        (f"<a href=' {OLD}?a=1&amp;b=2#md5=ab '><b>{OLD}</b>", f"{OLD}?a=1&b=2#md5=ab"),
        (f"<base href='https://example.org/a/b'>{link(where='../')}", f"https://example.org/{OLD}"),
        (f"<base href='../../pool/x'>{link(where='')}", f"../../pool/{OLD}"),
        (f"<base href='../pool/'>{link(where='/top/')}", f"/top/{OLD}"),
        (f"<a href='java\tscript:alert(1)'></a><a href='http://[x'></a>{link(where='')}", OLD),
        (link(where="").encode("utf-16"), OLD),
        (f"<h1>caf\xe9</h1>{link(where='')}".encode("latin-1"), OLD),
    ],
)
def test_links_are_read_as_an_installer_reads_them(html, href):
    page = old_pages.parse("a/b/flat.html", html if isinstance(html, bytes) else html.encode(), ())
    assert ([(each.href, each.file) for each in page.links], page.is_index) == ([(href, OLD)], True)


@pytest.mark.parametrize(
    ("html", "is_index"),
    [
        (HOME, False),
        ("<h1>Demo</h1><a href='docs/'>Docs</a>", False),
        ("<script src=app.js></script>", False),
        (f"<p>Welcome! <a href={OLD}>Download</a>", False),
        (f"<p>Demo adds up vectors. To install it, fetch {link()}", False),
        (f"<h1>Wheels for all of you</h1><p>Nightly builds: {link()}", True),
        (f"<pre><a href='?C=N'>Name</a> <a href=../>Parent Directory</a>{link()} 01-Jan-2025 10:00 4K", True),
        ("<title>Links for demo</title>", True),
        ("<h1>Simple index</h1><a href='/simple/demo/'>Demo</a>", True),
    ],
)
def test_what_counts_as_an_index(html, is_index):
    assert old_pages.parse("index.html", html.encode(), ["demo"]).is_index == is_index


def test_old_links_keep_their_attributes_and_their_text_stays_text(cli, adopt, release, site):
    href = f"https://example.org/{OLD}#sha512=ab"
    attributes = "data-requires-python='>=3.8' data-yanked='\"bad\"' data-dist-info-metadata=sha256=cd"
    anchor = (
        f"<a href='{href}' {attributes} onclick=alert(1)>{OLD}&lt;script&gt;</a><script>alert(2)</script>"
    )
    only_in_json = {
        "filename": "demo-0.8.tar.gz",
        "url": "demo-0.8.tar.gz",
        "hashes": {"md5": "ef"},
        "size": 3,
    }
    adopt({"cpu/demo/index.html": anchor, "cpu/demo/index.json": json.dumps({"files": [only_in_json]})})
    release(version="1.0.dev1")
    release()
    cli("yank", "demo", "1.0", "--from", site)
    cli("prune", "--from", site, "--keep", "0", "--yes")
    settled = w.snapshot(site)
    adopt({})
    release()
    assert w.snapshot(site) == settled
    page = site / "cpu/demo/index.html"
    assert texts(page) == [f"{OLD}<script>", "demo-0.8.tar.gz", NEW]
    assert not re.search("<script|alert", page.read_text())
    assert 'data-requires-python="&gt;=3.8" data-yanked="&quot;bad&quot;"' in page.read_text()
    listed = json.loads(page.with_suffix(".json").read_text())
    assert (listed["meta"], listed["versions"]) == ({"api-version": "1.0"}, ["0.8", "0.9", "1.0+cpu"])
    assert listed["files"][:2] == [
        only_in_json | {"core-metadata": False, "yanked": False},
        {
            "filename": OLD,
            "url": href.partition("#")[0],
            "hashes": {"sha512": "ab"},
            "requires-python": ">=3.8",
            "core-metadata": {"sha256": "cd"},
            "yanked": '"bad"',
        },
    ]


@pytest.mark.parametrize(
    ("page", "folder"),
    [
        ("whl/cu121/demo/index.html", "whl/cu121"),
        ("torch-2.8.0+cpu.html", "torch-2.8.0+cpu"),
        ("torch2.8/index.html", "torch2.8"),
        ("cpu.html", ""),
        ("index.html", ""),
        ("wheels.html", ""),
        ("demo/index.html", ""),
        ("simple/demo/index.html", ""),
        ("whl/demo/index.html", ""),
    ],
)
@pytest.mark.parametrize("is_listing", [False, True])
def test_a_release_joins_the_page_that_its_users_have(adopt, release, site, page, folder, is_listing):
    if is_listing and page.endswith("index.html"):
        old = {page.replace("index.html", OLD): "bytes"}
    else:
        old = {page: link(where="../" * page.count("/") + "pool/"), f"pool/{OLD}": "bytes"}
    put(site, old)
    if folder or page == "index.html":
        with pytest.raises(InputError, match=f"run `wheelmatrix adopt {site}`"):
            release(index_folder=folder)
    adopt({})
    assert release(index_folder=folder)["warnings"] == []
    assert [text for text in texts(site / page) if text.endswith(".whl")] == [OLD, NEW]
    settled = w.snapshot(site)
    w.check_links(settled)
    adopt({})
    release(index_folder=folder)
    assert w.snapshot(site) == settled


@pytest.mark.parametrize(
    ("pages", "variants", "is_warned"),
    [
        ({"index.html": link()}, {"cpu": "", "cu128": "sm_80"}, True),
        ({"index.html": link("demo-1.0+cu118-py3-none-any.whl")}, CPU, True),
        ({"demo/index.html": link(), "cu118/demo/index.html": link("demo-0.8.zip")}, CPU, False),
        ({"torch-2.8.0+cu118.html": link()}, CPU, False),
    ],
)
def test_it_stays_off_a_page_where_an_installer_could_go_wrong(
    adopt, release, site, pages, variants, is_warned
):
    adopt(pages)
    assert ("could take the wrong variant" in release(variants)["stderr"]) == is_warned
    assert {key: (site / key).read_text() for key in pages} == pages


def test_another_variant_of_an_adopted_release_is_refused_on_its_page(adopt, release):
    adopt({"whl/cu118/demo/index.html": link("demo-1.0+cu118-py3-none-any.whl")})
    with pytest.raises(FailedError, match="two variants of one release"):
        release(index_folder="whl/cu118")


@pytest.mark.parametrize("home", ["index.html", "README.md"])
def test_pages_that_are_no_index_are_never_written(cli, adopt, release, site, home):
    pages = {
        home: HOME,
        "whl/index.html": "<p>About our wheels",
        "whl/index.json": '{"search": []}',
        "whl.html": f"<p>Demo adds up vectors. To install it, fetch {link()}",
        "whl/other/index.html": "<p>The other package",
        "whl/demo/index.html": link(),
    }
    adopt(pages)
    assert "whl.html is more than a list of links" in release(index_folder="whl")["stderr"]
    cli("yank", "demo", "0.9", "--from", site)
    with pytest.raises(InputError, match="move that page away"):
        release(name="other", index_folder="whl")
    assert [key for key in pages if (site / key).read_text() != pages[key]] == ["whl/demo/index.html"]
    assert (site / "index.html").exists() == (home == "index.html")
    assert "What runs where" in (site / "what-runs-where.html").read_text()
    assert '"../../../what-runs-where.html"' in (site / "releases/demo/1.0/index.html").read_text()


@pytest.mark.parametrize("proof", ["sha256", "md5", "file", "none"])
@pytest.mark.parametrize("is_same", [True, False])
def test_an_adopted_name_is_only_for_the_same_bytes(cli, adopt, house, site, proof, is_same):
    data = (w.wheelhouse(house, CPU) / NEW).read_bytes()
    data = data if is_same else data[::-1]
    fragment = f"#{proof}={hashlib.new(proof, data).hexdigest()}" if proof in ("sha256", "md5") else ""
    where = "../../pool/" if proof == "file" else "https://example.org/"
    adopt({"cpu/demo/index.html": link(NEW, where, fragment)} | {f"pool/{NEW}": data})
    before = w.snapshot(site)
    if is_same and proof != "none":
        cli("publish", house, "--to", site)
        assert texts(site / "cpu/demo/index.html") == [NEW]
    else:
        with pytest.raises(FailedError, match="may have other bytes"):
            cli("publish", house, "--to", site)
        assert w.snapshot(site) == before


def test_a_variant_may_have_the_plain_name_of_an_adopted_file_in_another_folder(adopt, release):
    adopt({"whl/cu121/demo/index.html": link(f"demo-1.0-{w.ABI3}.whl")})
    for options in ({"naming": "variant", "index_folder": "whl/cu121"}, {"naming": "none"}):
        with pytest.raises(FailedError, match="may have other bytes"):
            release({"cu124": "sm_80"}, **options)
    [wheel] = release({"cu124": "sm_80"}, naming="variant", index_folder="whl/cu124")["wheels"]
    assert wheel["status"] == "new"


@pytest.mark.parametrize("base_url", [[], ["--base-url", "https://example.org/new"]])
def test_what_the_old_pipeline_adds_later_is_kept(cli, adopt, release, site, base_url):
    page = site / "cpu/demo/index.html"
    adopt({"cpu/demo/index.html": link()})
    release(CPU, *base_url, version="1.0.dev1")
    page.write_text(page.read_text().replace("</body>", link("demo-0.9.1.zip")))
    cli("prune", "--from", site, "--keep", "0", "--yes")
    assert texts(page) == [OLD, "demo-0.9.1.zip"]
    release(CPU, *base_url)
    done = adopt({"cpu/demo/index.html": link("demo-0.9.2.zip")})
    assert [each["new"] for each in done["pages"] if each["page"] == "cpu/demo/index.html"] == [1]
    assert texts(page) == [OLD, "demo-0.9.1.zip", "demo-0.9.2.zip", NEW]


def test_a_page_that_hides_a_listing_gains_the_files_put_there_later(adopt, release, site):
    adopt({f"cpu/demo/{OLD}": "bytes", "cpu/other/other-1.zip": "bytes"})
    release()
    adopt({"cpu/demo/demo-0.9.1.zip": "bytes"})
    assert texts(site / "cpu/demo/index.html") == [OLD, "demo-0.9.1.zip", NEW]
    assert texts(site / "cpu/index.html") == ["demo", "other"]


def test_an_index_that_lost_its_catalog_can_be_adopted(adopt, release, site):
    release(version="0.9")
    (site / catalog.KEY).unlink()
    adopt({})
    release()
    assert w.listed(w.snapshot(site), "cpu") == [NEW.replace("1.0", "0.9"), NEW]
    w.check_links(w.snapshot(site))


def test_an_adopted_release_can_be_yanked_on_every_page(cli, adopt, site):
    cu118, cu121 = (f"demo-0.9+{label}-py3-none-any.whl" for label in ("cu118", "cu121"))
    adopt(
        {"all.html": link(cu118) + link(cu121) + link("demo-0.8.zip"), "cu121/demo/index.html": link(cu121)}
    )

    def yanked():
        pages = (site / "all.html").read_text() + (site / "cu121/demo/index.html").read_text()
        return re.findall(r'data-yanked="(\w*)">([^<]*)', pages)

    assert cli("yank", "demo", "0.9", "--from", site, "--variant", "cu121", "--reason", "bad")["files"] == [
        cu121
    ]
    assert yanked() == [("bad", cu121)] * 2
    assert cli("yank", "Demo", "0.9.0", "--from", site)["files"] == [cu118, cu121]
    assert len(yanked()) == 3
    cli("yank", "demo", "0.9", "--from", site, "--undo")
    assert yanked() == []
    with pytest.raises(InputError, match=r"its newest are 0\.8, 0\.9"):
        cli("yank", "demo", "7", "--from", site)


def test_a_kill_at_any_write_is_finished_by_the_next_command():
    held, moments = {"a.html": link().encode(), "b.html": link().encode()}, []
    index = Memory(held, written=lambda: moments.append(dict(held)))
    adopting.adopt(index)
    yanking.yank(index, "demo", "0.9", "", "bad")
    moments.clear()
    yanking.yank(index, "demo", "0.9", "", False)
    assert len(moments) == 4
    for left in moments:
        adopting.adopt(Memory(left))
        assert left == held


def test_select_says_why_it_takes_no_adopted_file(cli, adopt, release, site):
    adopt({"cpu/demo/index.html": link() + link("demo-2.0.zip")})
    with pytest.raises(
        FailedError, match=rf"(?s)^the files of demo 2\.0 .* adopted.* -f {site.as_uri()}/cpu/demo/$"
    ):
        cli("select", "demo", "--index", site, "--cpu")
    release()
    chosen = cli("select", "demo", "--index", site, "--cpu")
    assert (chosen["file"], "demo 2.0 are never chosen" in chosen["stderr"]) == (NEW, True)
    with pytest.raises(FailedError, match=r"demo 0\.9 are never chosen"):
        cli("install", "demo<1", "--index", site, "--cpu", "--dry-run")


@pytest.mark.parametrize(("old", "new"), [('"cpu.html"', '"../up.html"'), ('"data-a"', '"onclick"')])
def test_a_catalog_with_a_page_outside_or_a_script_is_refused(adopt, site, old, new):
    adopt({"cpu.html": f"<a href={OLD} data-a=b>{OLD}</a>"})
    (site / catalog.KEY).write_text((site / catalog.KEY).read_text().replace(old, new))
    with pytest.raises(InputError, match="damaged"):
        transaction.load(storage.Folder(site))
