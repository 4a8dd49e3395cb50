import re

from support.tools import ROOT

from wheelmatrix.binary import limits
from wheelmatrix.util import text


def test_the_docs_state_every_limit():
    docs = "".join((ROOT / "docs" / name).read_text() for name in ("limits.md", "inspect-and-slice.md"))
    numbers = {name: value for name, value in vars(limits).items() if isinstance(value, int)}
    assert len(numbers) > 15
    for name, value in numbers.items():
        stated = text.size(value).replace(".0", "") if value % limits.MIB == 0 else f"{value:,}"
        assert re.search(rf" {stated}\b(?!,\d)", docs) or name == "GIB", name
