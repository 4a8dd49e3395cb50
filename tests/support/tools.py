"""Running wheelmatrix as a user does, and finding the real tools that tests need."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(reason):
    """Fail in CI, and skip elsewhere."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must have every tool: {reason}")
    pytest.skip(reason)


def need(program):
    return shutil.which(program) or lacking(f"{program} is not installed")


def command(*args):
    return [sys.executable, "-m", "wheelmatrix", *map(str, args)]


def wheelmatrix(*args, code=0, env=None, **options):
    """Run the command line, and check its exit code and that it printed no traceback of ours."""
    done = subprocess.run(
        command(*args), capture_output=True, text=True, env={**os.environ, **(env or {})}, **options
    )
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "wheelmatrix/cli/main.py" not in done.stderr
    return done


def wheelmatrix_json(*args, **options):
    return json.loads(wheelmatrix(*args, "--json", **options).stdout)
