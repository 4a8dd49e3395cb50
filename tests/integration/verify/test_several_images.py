"""`smoke.images` with a real engine, and the placeholders that a wheel fills in a test."""

import json
import shutil

import pytest
import yaml
from support import stock_image
from support.engines import need_engine
from support.smoke import python_wheel
from support.tools import wheelmatrix

from wheelmatrix import api
from wheelmatrix.engine import containers, images
from wheelmatrix.release import evidence, files
from wheelmatrix.verify import smoke_run

ABSENT = "localhost/wheelmatrix-test/absent:1"


@pytest.mark.containers
def test_each_image_has_its_own_result(tmp_path):
    runtime = containers.connect(need_engine("docker"))
    bare = images.clean_room(runtime)
    runtime.client.close()
    python_wheel(tmp_path, "import os; assert os.path.exists('/usr/include/zlib.h')", tag="cp312-none-any")
    # This engine has its images, and no registry.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text(
        f'#!/bin/sh\n[ "$1" = pull ] && exit 1\nexec {shutil.which("docker")} "$@"\n'
    )
    (tmp_path / "bin/docker").chmod(0o755)

    def smoke(listed, *flags, code):
        matrix = {"builds": [{"cpu": True}], "smoke": {"images": listed}}
        (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        arguments = ["smoke", ".", "--level=import", "--engine=docker", *flags]
        env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        done = wheelmatrix(*arguments, cwd=tmp_path, env=env, code=code)
        (record,) = json.loads((tmp_path / "manifest.json").read_text())["wheels"]
        return done, {result["image"]: result["status"] for result in record["evidence"]}

    done, statuses = smoke([stock_image.NAME, ABSENT], "--require=import", code=1)
    assert statuses == {stock_image.NAME: "passed", ABSENT: "not-run"}
    assert f"import in {ABSENT} is required but did not run: needs the image" in done.stderr

    done, statuses = smoke([bare, stock_image.NAME], "--junit=report.xml", code=1)
    assert statuses == {stock_image.NAME: "passed", ABSENT: "not-run", bare: "failed"}
    assert f'name="import in {bare}"' in (tmp_path / "report.xml").read_text()

    done, later = smoke([bare], "--image", stock_image.NAME, code=0)
    assert (later, bare in done.stdout) == (statuses, False)


def test_a_pass_that_used_the_version_and_label_outlasts_a_new_list_of_images(tmp_path):
    project = tmp_path / "demo"
    project.mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "demo"\n')
    house = tmp_path / "house"
    python_wheel(house, version="1.0+cu128.hopper")
    matrix = {"builds": [{"cpu": True}], "smoke": {"run": "echo {version} {label} {{version}}"}}
    (project / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    done = wheelmatrix("smoke", house, "--level=run", "-v", cwd=project)
    assert "1.0 cu128.hopper {version}" in done.stderr.splitlines()

    matrix["smoke"]["images"] = [ABSENT]
    (project / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    plan = api.plan(project / "matrix.yaml")
    (record,) = smoke_run.without_outdated_passes(files.read(house), house, plan, is_named=True).wheels
    assert evidence.status(record, "run") == "passed"
