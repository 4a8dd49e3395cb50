"""Running the jobs of a GitHub workflow here. Its `run:` steps are the real ones; its actions have stand-ins.

Each job gets a new working folder, temporary folder and wheelmatrix cache, as on a runner of its own.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

TOKEN = re.compile(r"'[^']*'|&&|\|\||[!=]=|!|\w+\(|[a-zA-Z][\w.-]*|\)\.\w+")
WORDS = {"&&": " and ", "||": " or ", "!": " not "}


def git(folder, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    done = subprocess.run(["git", *identity, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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

    functions = {"lookup": lookup, "fromJSON": json.loads, "cancelled": lambda: False}
    return eval(TOKEN.sub(python, expression).strip(), functions)


def filled(value, context):
    if isinstance(value, dict):
        return {key: filled(item, context) for key, item in value.items()}
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], context)), str(value))


class Run:
    """One run of a reusable workflow, in the repository ``origin``."""

    def __init__(self, file, folder, origin, env):
        self.workflow = yaml.safe_load(file.read_text())
        self.folder, self.origin, self.env = folder, origin, env
        self.artifacts = folder / "artifacts"
        self.summary = folder / "summary.md"
        self.needs = {}
        self.log = ""
        self._serial = itertools.count()

    def jobs(self, *names, **inputs):
        """Run these jobs, or all, in the order of the file. Gives each one's result."""
        call = self.workflow[True]["workflow_call"]  # YAML reads `on` as true.
        context = {
            "inputs": {name: inputs.get(name, spec.get("default")) for name, spec in call["inputs"].items()},
            "secrets": dict.fromkeys(call["secrets"], ""),
            "github": {"sha": git(self.origin, "rev-parse", "HEAD").strip(), "token": ""},
        }
        for name in names or self.workflow["jobs"]:
            job = self.workflow["jobs"][name]
            needed = job.get("needs", [])
            needs = {other: self.needs[other] for other in ([needed] if isinstance(needed, str) else needed)}
            self.needs[name] = self._job(job, context | {"needs": needs})
        return {name: self.needs[name]["result"] for name in names or self.needs}

    def _job(self, job, context):
        if not self._goes(
            job, context, all(need["result"] == "success" for need in context["needs"].values())
        ):
            return {"result": "skipped"}
        entries = evaluate(job["strategy"]["matrix"][3:-2], context)["include"] if "strategy" in job else [{}]
        steps = {}
        results = [self._steps(job, context | {"matrix": entry, "steps": steps}) for entry in entries]
        if not all(results):
            return {"result": "failure"}
        return {"result": "success", "outputs": filled(job.get("outputs", {}), {"steps": steps})}

    def _goes(self, part, context, all_well):
        condition = part.get("if", "${{ 1 }}")
        return (all_well or "cancelled()" in condition) and evaluate(condition[3:-2], context)

    def _steps(self, job, context):
        home = self.folder / f"runner-{next(self._serial)}"
        (temp := home / "temp").mkdir(parents=True)
        context["runner"] = {"temp": temp}
        ok = True
        for step in job["steps"]:
            if not self._goes(step, context, ok):
                continue
            if "uses" in step:
                self._action(step["uses"].partition("@")[0], filled(step.get("with", {}), context), home)
                continue
            (output := home / "output").write_text("")
            env = {
                **{name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")},
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "WHEELMATRIX_CACHE_DIR": str(home / "cache"),
                "GITHUB_ACTIONS": "true",
                "GITHUB_OUTPUT": str(output),
                "GITHUB_STEP_SUMMARY": str(self.summary),
                "RUNNER_TEMP": str(temp),
                **self.env,
                **filled(self.workflow["env"] | job.get("env", {}) | step.get("env", {}), context),
            }
            argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(argv, cwd=home / "work", env=env, capture_output=True, text=True)
            self.log += done.stdout + done.stderr
            ok = ok and done.returncode == 0
            outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
            context["steps"][step.get("id")] = {"outputs": outputs}
        return ok

    def _action(self, name, options, home):
        if name == "actions/checkout":
            git(home, "clone", self.origin.as_uri(), "work")
        elif name == "actions/upload-artifact":
            shutil.rmtree(self.artifacts / options["name"], ignore_errors=True)
            if Path(options["path"]).exists():
                shutil.copytree(options["path"], self.artifacts / options["name"])
        elif name == "actions/download-artifact":
            assert "name" in options or options["merge-multiple"] == "True"
            for artifact in self.artifacts.glob(options.get("name") or options["pattern"]):
                shutil.copytree(artifact, options["path"], dirs_exist_ok=True)
        else:
            assert name in ("actions/setup-python", "actions/cache"), f"no stand-in for {name}"
