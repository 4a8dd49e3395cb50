"""The libraries that ``libraries:`` can name, from the table beside this file."""

import functools
from collections.abc import Iterable, Mapping
from importlib import resources

import msgspec

from wheelmatrix.vendors.toolkit import Kind

ALWAYS_INSTALLED = frozenset({"cccl", "cub", "cudart", "driver", "thrust"})
"""The libraries that come with nvcc."""

# Each part, by the start of the names of its headers and libraries. The first that fits counts.
_PART_BY_PREFIX = {
    "cublas": "cublas",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparselt": "cusparselt",
    "cusparse": "cusparse",
    "cufile": "cufile",
    "cudnn": "cudnn",
    "cupti": "cupti",
    "cutensor": "cutensor",
    "nccl": "nccl",
    "npp": "npp",
    "nvfatbin": "nvfatbin",
    "nvjitlink": "nvjitlink",
    "nvjpeg": "nvjpeg",
    "nvml": "nvml",
    "nvidia-ml": "nvml",
    "nvrtc": "nvrtc",
    "nvtx": "nvtx",
    "nvtoolsext": "nvtx",
    "cuda_profiler_api": "profiler",
    "cudaprofiler": "profiler",
}


class Library(msgspec.Struct, frozen=True):
    """One row of the table, whose head explains the fields. A list of packages has spaces between them."""

    header: str
    conda: str = ""
    extras: str = ""
    wheel: str = ""
    rpm: str = ""
    amdrocm: str = ""
    debian: str = ""


def of(kind: Kind) -> Mapping[str, Library]:
    """The known libraries of a kind of toolkit, by their names in lower case."""
    return _table().get(kind, {})


@functools.cache
def _table() -> dict[str, dict[str, Library]]:
    content = resources.files(__package__).joinpath("libraries.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, dict[str, Library]])


def select(kind: Kind, names: Iterable[str]) -> dict[str, Library]:
    """The known libraries among these names.

    One ``libraries:`` at the top of a matrix serves all its entries, so it may name both vendors'.
    """
    wanted = {name.lower() for name in names}
    return {name: library for name, library in of(kind).items() if name in wanted}


def unknown(names: Iterable[str]) -> list[str]:
    """Those of these names that no toolkit's library in the table has."""
    wanted = {name.lower() for name in names}
    return sorted(wanted.difference(*_table().values()))


def optional_conda_packages() -> set[str]:
    """The conda packages of CUDA's libraries, but for those that every toolchain has."""
    names = set()
    for name, library in of("cuda").items():
        if name not in ALWAYS_INSTALLED:
            # libcublas-dev has the headers, and depends on libcublas.
            names |= {library.conda, library.conda.removesuffix("-dev")}
    return names


def providing(name: str) -> str:
    """The part that has this header, ``-l`` flag or CMake target; empty if there is none."""
    bare = name.lower().removeprefix("-l").removeprefix("cuda::")
    for prefix, part in _PART_BY_PREFIX.items():
        if bare.startswith(prefix):
            return part
    return ""
