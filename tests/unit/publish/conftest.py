import json

import pytest

from wheelmatrix.cli.main import make_parser


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its JSON. Its errors are raised."""

    def run(*words):
        args = make_parser(words[:1]).parse_args([*map(str, words), "--json"])
        assert args.handler(args) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"stderr": printed.err}

    return run


@pytest.fixture
def house(tmp_path):
    return tmp_path / "wheelhouse"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"
