"""a * x + y on an NVIDIA GPU, an AMD GPU or the CPU."""

from array import array
from collections.abc import Iterable

from saxpy import _saxpy

BACKEND: str = _saxpy.backend()


def saxpy(a: float, x: Iterable[float], y: Iterable[float], *, cpu: bool = False) -> list[float]:
    """Compute on the GPU, unless ``cpu`` or this is the CPU build. There is no silent fallback."""
    result = array("f", y)
    _saxpy.run(a, array("f", x), result, not cpu and BACKEND != "cpu")
    return result.tolist()
