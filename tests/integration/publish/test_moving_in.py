"""Real pip and uv, at the URLs of an index that something else wrote."""

import hashlib
from urllib.parse import quote

import pytest
from support import installers, servers
from support import wheelhouses as w

from wheelmatrix.cli.main import main

TOOLS = ["uv pip", pytest.param("pip", marks=pytest.mark.slow)]
# By the page, which is missing where it is a server's listing: the users' option, and the index-folder.
SHAPES = {
    "demo/index.html": ("--index-url {}/", ""),
    "simple/demo/index.html": ("--index-url {}/simple/", ""),
    "index.html": ("--no-index --find-links {}/", ""),
    "whl/cu121/demo/index.html": ("--index-url {}/whl/cu121/", "whl/cu121"),
    "torch-2.8.0+cpu.html": ("--no-index --find-links {}/torch-2.8.0%2Bcpu.html", "torch-2.8.0+cpu"),
    "torch2.8/": ("--no-index --find-links {}/torch2.8/", "torch2.8"),
}


def run(*words):
    assert main(list(map(str, words))) == 0


def write_old_index(site, page, pool, pool_url):
    """Releases 0.8 and 0.9, on a sloppy page that links to another server."""
    is_listing = page.endswith("/")
    folder = site / page if is_listing else pool
    html = f"<base href={pool_url}/><h1>Wheels</h1>"
    for version, algorithm in (("0.8", "md5"), ("0.9", "sha512")):
        file = w.record(folder, "cpu", version=version).file
        digest = hashlib.new(algorithm, (folder / file).read_bytes()).hexdigest()
        html += f"<A HREF='{quote(file)}#{algorithm}={digest}' data-requires-python='>=3.8'>{file}<br>"
    if not is_listing:
        (site / page).parent.mkdir(parents=True, exist_ok=True)
        (site / page).write_text(html)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("page", SHAPES)
def test_an_old_url_serves_old_and_new_releases(tmp_path, venv, tool, page):
    site, pool = tmp_path / "site", tmp_path / "pool"
    option, folder = SHAPES[page]
    with servers.file_server(site) as server, servers.file_server(pool) as elsewhere:
        write_old_index(site, page, pool, elsewhere.url)
        run("adopt", site)
        for version in ("1.0", "1.1.dev1"):
            house = w.wheelhouse(tmp_path / version, {"cpu": ""}, version=version, index_folder=folder)
            run("publish", house, "--to", site)
        run("prune", "--from", site, "--keep", "0", "--yes")
        run("yank", "demo", "0.9", "--from", site)
        assert elsewhere.requests == []
        # uv reads no yanks on a page of --find-links.
        unyanked = "demo<0.9" if tool != "pip" and "--find-links" in option else "demo<1"
        for wanted, version in (("demo>=0.dev0", "1.0"), (unyanked, "0.8"), ("demo==0.9+cpu", "0.9")):
            installers.installed_by(f"{tool} install '{wanted}' {option.format(server.url)}", venv, {})
            assert venv.imported() == f"cpu {version}"


@pytest.mark.parametrize("tool", TOOLS)
def test_the_json_page_serves_adopted_files(tmp_path, venv, tool):
    site, pool = tmp_path / "site", tmp_path / "pool"
    with servers.file_server(site, servers.JsonFiles) as server, servers.file_server(pool) as elsewhere:
        write_old_index(site, "cpu/demo/index.html", pool, elsewhere.url)
        run("adopt", site)
        run("publish", w.wheelhouse(tmp_path / "house", {"cpu": ""}), "--to", site)
        done = venv.shell(f"{tool} install 'demo<1' --index-url {server.url}/cpu/")
    assert venv.imported() == "cpu 0.9", done.stderr


@pytest.mark.parametrize("tool", [*TOOLS, "UV_PREVIEW_FEATURES=wheel-variants uv pip"])
@pytest.mark.parametrize("page", ["demo/index.html", "index.html"])
def test_the_one_old_url_gives_each_machine_its_wheel_variant(tmp_path, venv, tool, page):
    site, pool = tmp_path / "site", tmp_path / "pool"
    house = w.wheelhouse(tmp_path / "house", {"cu128.a": "sm_80", "cu128.h": "sm_90"}, naming="variant")
    with servers.file_server(site) as server:
        write_old_index(site, page, pool, server.url)
        run("adopt", site)
        run("publish", house, "--to", site, "--selector", server.url)
        command = f"{tool} install demo {SHAPES[page][0].format(server.url)}"
        for gpu, label in (("8.0", "cu128.a"), ("9.0", "cu128.h")):
            assert installers.installed_by(command, venv, installers.machine_variables(gpu, "12.8")) == label


@pytest.mark.parametrize("tool", ["uv pip", "pip"])
def test_a_pure_package_brings_the_variant_of_its_index(tmp_path, venv, tool):
    house, site = tmp_path / "house", tmp_path / "site"
    compiled = [w.record(house, label, "sm_90") for label in ("cu128", "cu130")]
    w.write(house, [w.pure(house, headers="Requires-Dist: demo==1.0\n"), *compiled])
    run("publish", house, "--to", site)
    with servers.file_server(site) as server:
        done = venv.shell(f"{tool} install front --index-url {server.url}/cu128/")
    assert venv.imported() == "cu128 1.0", done.stderr
