"""The lint that keeps vendors' names and raw settings in their packages."""

import runpy

import pytest
from support.checkouts import write
from support.tools import ROOT

faults = runpy.run_path(str(ROOT / "scripts/check_boundaries.py"))["faults"]


@pytest.mark.parametrize(
    ("file", "code", "fault"),
    [
        ("builder/a.py", 'if kind == "cuda": pass', "names a vendor"),
        ("builder/a.py", 'match kind:\n  case "rocm": pass', "names a vendor"),
        ("verify/a.py", "archs.is_amd(arch)", "names a vendor"),
        ("verify/a.py", "from wheelmatrix.vendors import rocm", "names a vendor"),
        ("verify/a.py", "from wheelmatrix.vendors.cuda import Cuda", "names a vendor"),
        ("builder/a.py", "from wheelmatrix.config.settings import Settings", "reads raw settings"),
        ("toolchain/kits.py", "pass", "take it off the list"),
        ("vendors/a.py", 'kind = "cuda"', None),
        ("planning/a.py", "from wheelmatrix.config.settings import Settings", None),
        ("builder/a.py", '"""Such as cuda."""', None),
    ],
)
def test_what_is_reported(tmp_path, file, code, fault):
    write(tmp_path, {file: code})
    assert [fault in line for line in faults(tmp_path)] == ([True] if fault else [])
