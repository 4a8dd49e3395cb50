import json
from pathlib import Path

import jsonschema
import pytest
from support.manifests import manifest, record

from wheelmatrix.release import evidence, files, records
from wheelmatrix.release.model import Failure
from wheelmatrix.util.errors import InputError

# Written by the first release. Never change it: every later release must open it.
FROZEN = Path(__file__).with_name("manifest-schema-1.json")

# From Python 3.14 on, the size of the stack sets the limit, which is then far higher.
TOO_DEEP = 2_000_000


def keeps(old, new):
    """Whether ``new`` holds all that ``old`` does."""
    if isinstance(old, dict):
        return all(key in new and keeps(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(keeps, old, new))
    return old == new


def test_the_first_schema_still_opens_and_loses_nothing(tmp_path):
    frozen = files.read(FROZEN)
    assert records.support(frozen.wheels[0], "sm_120").verdict == "jit"
    assert evidence.status(frozen.wheels[0], "load") == "passed"
    files.write(frozen, tmp_path)
    assert keeps(json.loads(FROZEN.read_text()), json.loads((tmp_path / "manifest.json").read_text()))


def test_the_json_schema_takes_manifests_and_nothing_else():
    validator = jsonschema.Draft202012Validator(files.json_schema())
    good = json.loads(FROZEN.read_text())
    validator.validate(good)
    for bad in ({}, {**good, "schema": 2}, {**good, "wheels": [{"file": 1}]}):
        assert not validator.is_valid(bad)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_as_editors_and_shells_save_it(encoding):
    data = FROZEN.read_text().replace("\n", "\r\n").encode(encoding)
    assert files.parse(data, "saved") == files.read(FROZEN)


def test_a_field_of_a_later_release_is_ignored():
    assert files.parse(b'{"schema": 1, "later": [{}], "plan": "p"}', "m").plan == "p"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a valid manifest"),
        (b'{"name": "an npm package"}', "missing required field `schema`"),
        (b'{"schema": 2, "wheels": "anything"}', "schema 2, from a newer wheelmatrix"),
        (b'{"schema": 0}', "no schema 0"),
        (b'{"schema": 1,\n\n "plan": \xe2\x80\x9cx"}', "line 3"),
        (b'{"schema": 1, "plan": "\xff"}', "not a valid manifest"),
        (b'{"schema": 1, "wheels": [{"file": 1}]}', r"wheels\[0\].file"),
        (b'{"schema": 1, "x": ' + b"[" * TOO_DEEP + b"]" * TOO_DEEP + b"}", "nests far deeper"),
        (b'{"schema": 1, "x": ' + b'{"a":[],"b":' * TOO_DEEP, "nests far deeper"),
        (files.encode(manifest(record(), record())), "2 times"),
        (files.encode(manifest(record(sha256="abc"))), "sha256"),
        (files.encode(manifest(record(python="cp3x"))), "not a Python version"),
        *[
            (files.encode(manifest(record(file=name))), "not the plain name")
            for name in ("../a-1-py3-none-any.whl", "/etc/a.whl", "a\\b.whl", "manifest.json", "a\0.whl")
        ],
        *[
            (files.encode(manifest(failed=(Failure(cell="c", kind="k", log=log),))), "outside its folder")
            for log in ("/etc/passwd", "logs/../../x")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_manifest_is_refused_with_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        files.parse(data, "m.json")


def test_a_missing_or_oversized_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no manifest at"):
        files.read(tmp_path)
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        files.read(FROZEN)
