"""Running the jobs of a GitHub workflow here. Its `run:` steps are the real ones; its actions have stand-ins.

Each job gets a new working folder, temporary folder and compiler cache, as on a runner of its own. Only the
installed toolchains are shared, which saves minutes.
"""

import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import yaml

from support.projects import HOST, Project, empty_cache

TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|\w+\(|[a-zA-Z][\w.-]*|\)\.\w+")
WORDS = {"&&": " and ", "||": " or ", "!": " not "}
FUNCTIONS = {
    "fromJSON": json.loads,
    "toJSON": json.dumps,
    "cancelled": lambda: False,
    "contains": lambda text, part: part in text,
}
STALL = """
import sys, time
if "bdist_wheel" in sys.argv and not os.path.exists({marker!r}):
    open({marker!r}, "w").close()
    time.sleep(900)
"""


def git(folder, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    done = subprocess.run(["git", *identity, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stalling_project(folder, marker):
    """A project of four files. Unless ``marker`` exists, its build compiles, makes it, and hangs."""
    project = Project(folder, {"a.cpp": HOST, "b.cpp": "int b;\n", "c.cpp": "int c;\n"})
    with (project.folder / "setup.py").open("a") as script:
        script.write(STALL.format(marker=str(marker)))
    return project


def evaluate(expression, context):
    """The subset of GitHub's expressions that the workflow uses."""

    def lookup(path):
        *parents, name = path.split(".")
        found = context
        for parent in parents:
            found = found[parent]
        return found[name]

    def python(found):
        token = found[0]
        if token.startswith(")."):
            return f")[{token[2:]!r}]"
        return f"lookup({token!r})" if token[0].isalpha() and token[-1] != "(" else WORDS.get(token, token)

    return eval(TOKEN.sub(python, expression).strip(), {"lookup": lookup, **FUNCTIONS})


def filled(value, context):
    if isinstance(value, dict):
        return {key: filled(item, context) for key, item in value.items()}
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: as_text(evaluate(found[1], context)), str(value))


def as_text(value):
    return json.dumps(value) if isinstance(value, bool) else str(value)


def gitlab_script(pipeline, job):
    """The command with which a GitLab runner before 19.1 runs a job."""
    lines = "\n".join([*pipeline["default"]["before_script"], *pipeline[job]["script"]])
    return ["bash", "-c", f"set -o pipefail -o errexit\n: | eval {shlex.quote(lines)}\nexit 0"]


def assignments(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


class Run:
    """One run of a reusable workflow, in the repository ``origin``."""

    def __init__(self, file, folder, origin, env):
        self.workflow = yaml.safe_load(file.read_text())
        self.folder, self.origin, self.env = folder, origin, env
        self.artifacts = folder / "artifacts"
        self.summary = folder / "summary.md"
        self.secrets = {}
        self.time_is_up = lambda: False
        """Asked while a build runs."""
        self.checkouts = []
        """The options of each."""
        self.broken_actions = set()
        self.needs = {}
        self.log = ""
        self._masks = set()
        self._caches = {}
        self._serial = itertools.count()
        self._attempts = itertools.count(1)

    def jobs(self, *names, **inputs):
        """Make an attempt at these jobs, or at all, in the order of the file. Gives each one's result."""
        call = self.workflow[True]["workflow_call"]  # YAML reads `on` as true.
        assert inputs.keys() <= call["inputs"].keys()
        context = {
            "inputs": {name: inputs.get(name, spec.get("default")) for name, spec in call["inputs"].items()},
            "secrets": dict.fromkeys(call["secrets"], "") | self.secrets,
            "github": {"token": "of-the-run", "run_id": 7, "run_attempt": next(self._attempts)},
        }
        for name in names or self.workflow["jobs"]:
            job = self.workflow["jobs"][name]
            needed = job.get("needs", [])
            needs = {other: self.needs[other] for other in ([needed] if isinstance(needed, str) else needed)}
            self.needs[name] = self._job(name, job, context | {"needs": needs})
        return {name: self.needs[name]["result"] for name in names or self.needs}

    def _job(self, name, job, context):
        all_well = all(need["result"] == "success" for need in context["needs"].values())
        if not self._goes(job, context, all_well):
            return {"result": "skipped"}
        entries = evaluate(job["strategy"]["matrix"][3:-2], context)["include"] if "strategy" in job else [{}]
        steps = {}
        self._masks.clear()
        results = [self._steps(name, job, context | {"matrix": entry, "steps": steps}) for entry in entries]
        if not all(results):
            return {"result": "failure"}
        outputs = filled(job.get("outputs", {}), {"steps": steps})
        for output, value in outputs.items():
            if any(mask in value for mask in self._masks):
                outputs[output] = ""
        return {"result": "success", "outputs": outputs}

    def _goes(self, part, context, all_well):
        condition = part.get("if", "${{ 1 }}")
        return (all_well or "cancelled()" in condition) and evaluate(condition[3:-2], context)

    def _new_runner(self):
        home = self.folder / f"runner-{next(self._serial)}"
        (home / "work").mkdir(parents=True)
        (home / "temp").mkdir()
        empty_cache(home / "temp/cache")
        (self.folder / "toolchains").mkdir(exist_ok=True)
        (home / "temp/cache/toolchains").symlink_to(self.folder / "toolchains")
        for name in ("env", "path"):
            (home / name).touch()
        return home

    def _steps(self, name, job, context):
        home = self._new_runner()
        context["runner"] = {"temp": home / "temp"}
        context["env"] = filled(self.workflow["env"] | job.get("env", {}), context)
        all_well = True
        for step in job["steps"]:
            if not self._goes(step, context, all_well):
                continue
            (home / "output").write_text("")
            if "uses" in step:
                ok = self._action(step["uses"].partition("@")[0], filled(step.get("with", {}), context), home)
            else:
                ok = self._script(step, self._variables(name, step, context, home), home)
            outcome = "success" if ok else "failure"
            context["steps"][step.get("id")] = {"outputs": assignments(home / "output"), "outcome": outcome}
            all_well = all_well and (ok or step.get("continue-on-error", False))
        return all_well

    def _variables(self, job_name, step, context, home):
        variables = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("GITHUB_", "RUNNER_"))
            },
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "WHEELMATRIX_CACHE_DIR": str(home / "temp/cache"),
            "GITHUB_ACTIONS": "true",
            "GITHUB_JOB": job_name,
            "GITHUB_ENV": str(home / "env"),
            "GITHUB_PATH": str(home / "path"),
            "GITHUB_OUTPUT": str(home / "output"),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "RUNNER_TEMP": str(home / "temp"),
            **self.env,
            **context["env"],
            **assignments(home / "env"),
            **filled(step.get("env", {}), context),
        }
        variables["PATH"] = ":".join([*(home / "path").read_text().splitlines(), variables["PATH"]])
        return variables

    def _script(self, step, env, home):
        argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        with (
            (home / "log").open("w") as log,
            subprocess.Popen(argv, cwd=home / "work", env=env, stdout=log, stderr=log) as shell,
        ):
            while shell.poll() is None:
                try:
                    shell.wait(0.2)
                except subprocess.TimeoutExpired:
                    if "exec timeout" in step["run"] and self.time_is_up():
                        shell.send_signal(signal.SIGALRM)  # `timeout` takes it for its own timer's.
                        shell.wait()
        output = (home / "log").read_text()
        self._masks.update(map(unquote, re.findall(r"^::add-mask::(.+)", output, re.MULTILINE)))
        for mask in self._masks:
            output = output.replace(mask, "***")
        self.log += output
        return shell.returncode == 0

    def _action(self, name, options, home):
        if name in self.broken_actions:
            return False
        path = Path(options.get("path", os.devnull))
        if name == "actions/checkout":
            self.checkouts.append(options)
            git(home, "clone", self.origin.as_uri(), "work")
            git(home / "work", "checkout", options["ref"] or "HEAD")
        elif name == "actions/upload-artifact":
            shutil.rmtree(self.artifacts / options["name"], ignore_errors=True)
            hidden = None if options.get("include-hidden-files") else shutil.ignore_patterns(".*")
            if path.exists():
                shutil.copytree(path, self.artifacts / options["name"], ignore=hidden)
        elif name == "actions/download-artifact":
            together = "name" in options or options.get("merge-multiple")
            for artifact in self.artifacts.glob(options.get("name") or options["pattern"]):
                shutil.copytree(artifact, path if together else path / artifact.name, dirs_exist_ok=True)
        elif name == "actions/cache/save":
            assert options["key"] not in self._caches, "a cache cannot be written twice"
            if path.exists():
                self._caches[options["key"]] = shutil.copytree(path, home / "saved")
        elif name == "actions/cache/restore":
            prefixes = [options["key"], *options["restore-keys"].split()]
            matching = [
                key for prefix in prefixes for key in reversed(self._caches) if key.startswith(prefix)
            ]
            if matching:
                shutil.copytree(self._caches[matching[0]], path, dirs_exist_ok=True)
        else:
            assert name == "actions/setup-python", f"no stand-in for {name}"
        return True
