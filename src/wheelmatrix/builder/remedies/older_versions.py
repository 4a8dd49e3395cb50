"""The ``cuda:`` and ``torch:`` lines for a source that uses what a newer CUDA or torch has removed."""

import re

from packaging.specifiers import SpecifierSet

from wheelmatrix.advice.diagnosis import Finding
from wheelmatrix.planning import torch
from wheelmatrix.planning.model import Target
from wheelmatrix.vendors.toolkit import Toolkit

_CUDA_12 = Toolkit("cuda", 12, 8)
# The compiler's message, and the releases of torch that do not give it.
_TORCH_WITHOUT_THE_MESSAGE = {
    r"DeprecatedTypeProperties": SpecifierSet("<2.6"),
    r"C\+\+20 or later compatible compiler|You need C\+\+20": SpecifierSet("<2.13"),
}


def advice(finding: Finding, cell: Target) -> str:
    """A sentence that names the newest versions which still have it; empty if those are not known."""
    if cell.toolkit.kind != "cuda":
        return ""
    for message, allowed in _TORCH_WITHOUT_THE_MESSAGE.items():
        if cell.torch and re.search(message, finding.text):
            return _with_torch(list(allowed.filter(torch.releases())), cell)

    is_about_cuda = not re.search(r"torch|gcc", finding.cause)
    if not is_about_cuda or cell.toolkit.major <= _CUDA_12.major:
        return ""
    if not cell.torch:
        return f"To build it as it is, set `cuda: [{_CUDA_12.version}]`."
    return _with_torch([version for version in torch.releases() if torch.on_pypi(version) == _CUDA_12], cell)


def _with_torch(versions: list[str], cell: Target) -> str:
    usable = [version for version in versions if cell.python in torch.pythons(version)]
    if not usable:
        return ""
    lines = [f"`torch: [{torch.minor(usable[-1])}]`"]
    toolkit = torch.on_pypi(usable[-1])
    if toolkit and toolkit != cell.toolkit:
        lines.append(f"`cuda: [{toolkit.version}]`")
    return f"To build it as it is, set {' and '.join(lines)}."
