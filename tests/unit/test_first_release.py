"""What was written with 0.1.0, and against it, keeps working."""

import json

import msgspec
import pytest
from support import interface
from support.interface import FIRST_RELEASE
from support.tools import wheelmatrix, wheelmatrix_json

from wheelmatrix.release import files
from wheelmatrix.toolchain import lockfile, tools
from wheelmatrix.util.versions import Platform

FROZEN = json.loads((FIRST_RELEASE / "interface.json").read_text())


def missing(old, new, path=""):
    """The places where ``new`` lacks a value of ``old``. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in missing(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for pair in zip(old, new, strict=True) for place in missing(*pair, f"{path}[]")]
    return [] if old == new else [path]


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_the_comparison_sees_a_lost_key_and_a_changed_value():
    assert missing({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 3}], "d": 4}) == [".a[].b", ".a[].c"]


def test_every_command_flag_and_choice_is_there():
    assert set(FROZEN["flags"]) - set(interface.flags()) == set()


def test_every_function_takes_what_it_took():
    assert set(FROZEN["functions"]) - set(interface.functions()) == set()


def test_every_matrix_key_is_there():
    keys = interface.matrix_keys(wheelmatrix("schema", "matrix").stdout)
    assert set(FROZEN["matrix keys"]) - set(keys) == set()


@pytest.mark.parametrize("name", interface.OFFLINE_COMMANDS)
def test_every_json_key_is_there(tmp_path, name):
    words = interface.OFFLINE_COMMANDS[name].format(**interface.prepare(tmp_path)).split()
    expected = FROZEN["json"][name]
    env = {"WHEELMATRIX_CACHE_DIR": str(tmp_path / "cache")}
    done = wheelmatrix(*words, "--json", cwd=tmp_path, env=env, code=expected["exit code"])
    assert set(expected["keys"]) - set(interface.json_keys(done.stdout)) == set()


def test_its_matrix_has_the_same_cells_and_jobs():
    old = json.loads((FIRST_RELEASE / "every-key/plan.json").read_text())
    new = wheelmatrix_json("plan", "-f", FIRST_RELEASE / "every-key/matrix.yaml")
    assert missing(old["cells"], new["cells"]) == []
    assert missing(old["jobs"], new["jobs"]) == []


def test_its_manifest_opens_whole():
    path = FIRST_RELEASE / "manifest.json"
    assert missing(json.loads(path.read_text()), as_json(files.read(path))) == []


def test_its_lock_file_opens_whole():
    path = FIRST_RELEASE / "example/matrix.lock"
    assert missing(json.loads(path.read_text()), as_json(lockfile.read(path))) == []


def test_its_lock_file_serves_a_project_that_is_now_seen_to_use_git():
    pins = lockfile.Pins(lockfile.read(FIRST_RELEASE / "example/matrix.lock"), strict=True)
    pins = pins.on_machine(Platform.X86_64)
    assert tools.packages(pins, git=True) == tools.packages(pins, git=False) != ()


def test_its_index_keeps_every_file_through_a_change(tmp_path):
    interface.prepare(tmp_path)
    index = tmp_path / "index"
    before = {path for path in index.rglob("*") if path.is_file()}
    wheelmatrix("yank", "saxpy", "1.0", "--from", index)
    wheelmatrix("yank", "saxpy", "1.0", "--from", index, "--undo")
    assert [path for path in before if not path.is_file()] == []
    chosen = wheelmatrix_json("select", "saxpy", "--index", index, "--cpu", "--python", "3.11")
    assert chosen["version"] == "1.0+cpu"
