"""Secrets of every kind go into a real build, and none comes out."""

import re

from support import servers
from support.projects import CPU, HOST, Project
from support.tools import wheelmatrix
from support.wheels import wheel


def test_no_secret_reaches_the_lock_the_log_the_manifest_or_the_site(tmp_path):
    helper = wheel(tmp_path / "served", {"helper.py": ""}, name="helper", tag="py3-none-any")
    project = Project(tmp_path, {"host.cpp": HOST})
    env = {"DEPLOY": "hunter-renamed", "HF_TOKEN": "hunter-named"}
    with servers.python_server("-m", "http.server", "-b", servers.HOST, "-d", helper.parent) as port:
        env["PIP_EXTRA_INDEX_URL"] = f"http://me:hunter-index@{servers.HOST}:{port}/simple"
        project.matrix(
            CPU,
            build_requires=[f"helper @ http://me:hunter@login@{servers.HOST}:{port}/{helper.name}"],
            env={"DEPLOY_TOKEN": "$DEPLOY", "HARMLESS": "$HF_TOKEN", "API_KEY": "hunter-literal"},
            before_build=[
                "env",
                "cat /proc/$$/cmdline /proc/$PPID/cmdline > {project}/argv; ! grep -q hunte[r] argv",
            ],
        )
        runs = [
            wheelmatrix("lock", "-v", "-f", project.folder / "matrix.yaml", env=env),
            project.build("--locked", "--json", "-v", env=env),
            wheelmatrix("publish", "-v", project.output, "--to", tmp_path / "site", env=env),
        ]
    assert "debug: running" in runs[1].stderr
    assert "debug: step: " in runs[1].stderr
    assert "DEPLOY_TOKEN=***" in project.log()
    assert f"http://***@{servers.HOST}" in (project.output / "manifest.json").read_text()

    written = [project.folder / "matrix.lock", *project.output.rglob("*"), *(tmp_path / "site").rglob("*")]
    everything = [path.read_text(errors="replace") for path in written if path.is_file()]
    everything += [run.stdout + run.stderr for run in runs]
    assert re.findall(r"hunter[-@]\w+|login@", "\n".join(everything)) == []
