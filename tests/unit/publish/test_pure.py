import json
import re

import pytest
from msgspec.structs import replace
from support import wheelhouses as w

from wheelmatrix.publish.index import additions, storage
from wheelmatrix.release import files
from wheelmatrix.release.model import PublishedCell

FRONT = "front-1.0-py3-none-any.whl"


def publish_missing(house, site, *earlier):
    """Publish a wheelhouse as one that `--missing-from` built, having found these wheels in the index."""
    cells = (*files.read(house).cells, *(w.planned(wheel.cell) for wheel in earlier))
    w.edit(house, cells=cells, published=tuple(PublishedCell(cell=e.cell, file=e.file) for e in earlier))
    return additions.publish(files.read(house), house, storage.Folder(site))


def indexes(site, file=FRONT):
    pages = (page for page in site.rglob("front/index.json") if file in page.read_text())
    return sorted(str(page.parent.parent.relative_to(site)) for page in pages)


def test_a_pure_wheel_is_listed_wherever_its_companions_are(cli, house, site):
    named = w.record(house, "cu126", "sm_80", index_folder="whl/cu126")
    w.write(house, [w.pure(house), w.record(house, "cu130.hopper", "sm_90"), named])
    done = cli("publish", house, "--to", site)
    assert done["wheels"][-1]["indexes"] == ["simple", "cu130", "cu130.hopper", "whl/cu126"]
    assert indexes(site) == ["cu130", "cu130.hopper", "simple", "whl/cu126"]
    assert FRONT in (site / "whl/cu126.html").read_text()
    assert not {"pure", "cpu"} & {path.name for path in site.iterdir()}
    held = w.snapshot(site)
    w.check_links(held)
    cli("publish", house, "--to", site)
    assert w.snapshot(site) == held
    assert cli("select", "front", "--index", site, "--gpu", "H100")["file"] == FRONT


def test_a_later_folder_lists_the_published_pure_wheel_and_a_later_pure_wheel_the_folders(
    cli, tmp_path, site
):
    first, second, third = (tmp_path / name for name in "123")
    front, cu128 = w.pure(first), w.record(first, "cu128", "sm_80")
    cli("publish", w.write(first, [front, cu128]), "--to", site)
    cu130 = w.record(second, "cu130.hopper", "sm_90")
    publish_missing(w.write(second, [cu130]), site, front, cu128)
    assert indexes(site) == ["cu128", "cu130", "cu130.hopper", "simple"]

    newer = w.pure(third, version="1.1")
    done = publish_missing(w.write(third, [newer]), site, cu128, cu130)
    assert (indexes(site, newer.file), done.warnings) == (indexes(site), [])
    assert [cell.label for cell in files.read(site / "releases/front").cells] == ["pure"]


def test_a_pure_wheel_of_another_plan_is_not_listed(cli, tmp_path, site):
    cli("publish", w.write(tmp_path / "1", [w.pure(tmp_path / "1")]), "--to", site)
    cli("publish", w.wheelhouse(tmp_path / "2", {"cu128": "sm_80"}), "--to", site)
    assert indexes(site) == ["simple"]


@pytest.mark.parametrize("name", ["front", "a-front"])
def test_the_page_offers_one_command_for_it_and_no_choice(cli, house, site, name):
    w.write(house, [w.pure(house, name=name), w.record(house, "cu130", "sm_90")])
    cli("publish", house, "--to", site)
    root = (site / "index.html").read_text()
    data = json.loads(re.search(r'id="data">(.*?)</script>', root)[1])
    assert [release["project"] for release in data["releases"]] == ["demo"]
    assert re.findall(r'class="project">(\S+)', root) == ["demo", name]
    own = (site / f"releases/{name}/1.0/index.html").read_text().partition("<footer>")[0]
    assert f'pip install {name}==1.0 --no-deps --index-url <a class="address" href="../../../simple/">' in own
    assert "First install the compiled packages" in own
    assert "<li>CPU</li>" not in own


def test_a_library_is_listed_with_the_bindings_that_pin_it(cli, house, site):
    libraries = [w.record(house, label, "sm_90", name="base") for label in ("cu128", "cu130")]
    bindings = replace(w.record(house, "cu130.torch2.9", "sm_90"), requires=("Base==1.0+cu130",))
    cli("publish", w.write(house, [*libraries, bindings]), "--to", site)
    held = w.snapshot(site)
    assert w.listed(held, "cu130.torch2.9", "base") == [libraries[1].file]
    w.check_links(held)
    cli("publish", house, "--to", site)
    assert w.snapshot(site) == held
