"""The ``torch:`` line for a build that needs torch, in a matrix that names none."""

import re

from wheelmatrix.advice.diagnosis import Finding
from wheelmatrix.planning import torch
from wheelmatrix.planning.model import Target

_MISSES_TORCH = re.compile(
    r"No module named 'torch'"
    r'|"FindTorch\.cmake"|provided by\s+"Torch"'
    r"|(?:fatal error: '?|cannot open source file \")(?:torch|ATen|c10)/"
)


def advice(finding: Finding, cell: Target) -> str:
    """A sentence that names the newest torch for the cell; empty if torch is not what is missing."""
    if cell.torch or not _MISSES_TORCH.search("\n".join([finding.text, *finding.context])):
        return ""
    target = (cell.toolkit, cell.python, cell.platform)
    usable = [version for version in torch.releases() if not torch.why_not(version, *target)]
    if not usable:
        return "Add `torch:` to the matrix, with a toolkit and a Python for which that torch is published."
    # Users who install torch from PyPI need the wheel to be for the same toolkit.
    from_pypi = [version for version in usable if torch.on_pypi(version, cell.platform) == cell.toolkit]
    return f"Add `torch: [{torch.minor((from_pypi or usable)[-1])}]` to the matrix."
