"""Installs what a build backend asks for only once it runs, such as cmake or ninja.

    late_requirements.py PACKAGE HOME

The build runs without isolation, so its frontend does not do this. It runs on the job's own Python.
"""

import importlib.metadata
import json
import re
import subprocess
import sys
from pathlib import Path

import build


def main() -> None:
    package, home = sys.argv[1:]
    config_settings = json.loads(Path(home, "config-settings.json").read_text())
    try:
        unmet = build.ProjectBuilder(package).check_dependencies("wheel", config_settings)
    except build.BuildBackendException as error:
        if isinstance(error.exception, subprocess.CalledProcessError):
            sys.exit(1)  # The backend has said why, and a traceback of ours would bury that.
        raise

    # Each is a chain that starts with what the backend asked for.
    # The matrix alone chooses torch, and gives the wheels of its own packages.
    siblings = json.loads(Path(home, "siblings.json").read_text())
    asked_for = {chain[0] for chain in unmet if _project_of(chain[0]) not in siblings}
    wanted = sorted(line for line in asked_for if not line.lower().startswith("torch"))
    if wanted:
        sys.exit(_install(wanted, Path(home)))


def _project_of(requirement: str) -> str:
    """The normalised name that a requirement starts with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _install(wanted: list[str], home: Path) -> int:
    """The packages are inputs of the job by their versions, so the observer is told to pass over this."""
    before = _installed()
    (home / "observer/pause").exists()
    code = subprocess.call([home / "uv", "pip", "install", "--python", sys.executable, *wanted])
    (home / "observer/resume").exists()
    record = {"wanted": wanted, "installed": sorted(_installed() - before)}
    (home / "late-requirements.json").write_text(json.dumps(record))
    return code


def _installed() -> set[str]:
    """The packages of the job's environment, as uv pins them."""
    pins = set()
    for metadata in Path(sys.prefix).glob("lib/python*/site-packages/*.dist-info"):
        package = importlib.metadata.Distribution.at(metadata)
        pins.add(f"{_project_of(package.metadata['Name'])}=={package.version}")
    return pins


if __name__ == "__main__":
    main()
