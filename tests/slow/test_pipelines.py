"""The generated GitLab pipeline's scripts, and the workflow on a runner that setup-python does not serve."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support.projects import CPU, empty_cache
from support.tools import ROOT, wheelmatrix
from support.workflows import Run, git, gitlab_script, stalling_project


class GitLab:
    """Runs each job in a new checkout, with the artifacts that it depends on and with its cache."""

    def __init__(self, project, folder, *flags):
        printed = wheelmatrix("plan", "--format", "gitlab", *flags, cwd=project.folder).stdout
        self.jobs = yaml.safe_load(printed)
        self.stages = self.jobs["stages"]
        self.project, self.folder = project, folder
        (folder / "toolchains").mkdir()

    def run(self, name, **variables):
        job, checkout = self.jobs[name], self.folder / "checkout"
        shutil.rmtree(checkout, ignore_errors=True)
        shutil.copytree(self.project.folder, checkout)
        empty_cache(checkout / ".wheelmatrix-cache")
        (checkout / ".wheelmatrix-cache/toolchains").symlink_to(self.folder / "toolchains")
        cache = job.get("cache", {"key": "none", "paths": []})
        for source in (cache["key"], *job["dependencies"]):
            if self.kept(source).exists():
                shutil.copytree(self.kept(source), checkout, dirs_exist_ok=True)

        env = {
            key: value.replace("$CI_PROJECT_DIR", str(checkout)) for key, value in job["variables"].items()
        }
        env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "WHEELMATRIX_PACKAGE": "wheelmatrix",
        }
        done = subprocess.run(gitlab_script(self.jobs, name), cwd=checkout, env=os.environ | env | variables)

        for target, paths in ((cache["key"], cache["paths"]), (name, job["artifacts"]["paths"])):
            existing = [path for path in paths if (checkout / path).exists()]
            self.kept(target).mkdir(parents=True, exist_ok=True)
            if existing:
                subprocess.run(
                    ["cp", "-r", "--parents", *existing, self.kept(target)], cwd=checkout, check=True
                )
        return done.returncode

    def kept(self, name):
        return self.folder / "kept" / name.replace("/", "-")


def test_gitlab_builds_from_shares_and_resumes_after_its_time_limit(tmp_path):
    stalled = tmp_path / "stalled"
    stalled.touch()
    gitlab = GitLab(
        stalling_project(tmp_path, stalled).matrix(CPU), tmp_path, "--shards=2", "--gpu-runner=gpu"
    )
    assert gitlab.stages == ["precompile", "build", "smoke", "merge"]
    assert gitlab.run("precompile 1/2 of 1/1") == 0  # The other share is lost.

    stalled.unlink()
    assert gitlab.run("build 1/1", CI_JOB_TIMEOUT="60") in gitlab.jobs["build 1/1"]["retry"]["exit_codes"]
    assert stalled.exists(), "the first attempt did not get through its compiles"
    assert [gitlab.run(name) for name in ("build 1/1", "smoke 1", "merge")] == [0, 0, 0]
    wheelhouse = gitlab.kept("merge") / "wheelhouse"
    assert len(list(wheelhouse.glob("*.whl"))) == 1
    assert "0 compiled, 4 from the cache" in next(wheelhouse.glob("logs/*.log")).read_text()


def test_a_runner_without_setup_python_gets_its_python_from_uv(tmp_path):
    project = stalling_project(tmp_path, tmp_path).matrix(CPU)
    git(project.folder, "init")
    git(project.folder, "add", ".")
    git(project.folder, "commit", "--message", "Start")
    run = Run(
        ROOT / ".github/workflows/wheels.yml", tmp_path, project.folder, {"UV_PYTHON_DOWNLOADS": "never"}
    )
    run.broken_actions = {"actions/setup-python"}
    assert run.jobs("plan", wheelmatrix=str(ROOT)) == {"plan": "success"}, run.log
    assert (tmp_path / "runner-0/temp/python/bin/wheelmatrix").exists()
