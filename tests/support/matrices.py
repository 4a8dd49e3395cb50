"""Planning a matrix from its text."""

import re
import textwrap

import pytest

from wheelmatrix.config import document, matrix_file
from wheelmatrix.config.faults import Faults
from wheelmatrix.planning import expansion
from wheelmatrix.planning.planner import plan
from wheelmatrix.util.errors import InputError


def write(folder, text):
    file = folder / "matrix.yaml"
    file.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return file


def planned(folder, text):
    return plan(write(folder, text))


def faults(folder, text):
    """Each fault as its line, and its cause and fix."""
    with pytest.raises(InputError) as caught:
        planned(folder, text)
    found = re.findall(r"matrix\.yaml:(\d+): (.*\n  fix: .+)", str(caught.value))
    assert found, str(caught.value)
    return [(int(line), message) for line, message in found]


def origins_of(folder, text):
    """Each cell with its merged settings, which only the planner sees."""
    file = write(folder, text)
    found = Faults(str(file))
    origins = expansion.expand(matrix_file.read(document.load(file, found), found), found)
    assert not found
    return origins
