"""The libraries that ``libraries:`` can name, from the table beside this file."""

import functools
from collections.abc import Iterable, Mapping
from importlib import resources

import msgspec

from wheelmatrix.gpu.toolkit import Kind

ALWAYS_INSTALLED = frozenset({"cccl", "cub", "cudart", "driver", "thrust"})
"""The libraries that come with nvcc."""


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


def select(kind: Kind, names: Iterable[str]) -> dict[str, Library]:
    """The known libraries among these names.

    One ``libraries:`` at the top of a matrix serves all its entries, so it may name both vendors'.
    """
    wanted = {name.lower() for name in names}
    return {name: library for name, library in of(kind).items() if name in wanted}


def unknown(names: Iterable[str]) -> list[str]:
    """Those of these names that no toolkit's library in the table has."""
    wanted = {name.lower() for name in names}
    return sorted(wanted - of("cuda").keys() - of("rocm").keys())


def optional_conda_packages() -> set[str]:
    """The conda packages of CUDA's libraries, but for those that every toolchain has."""
    names = set()
    for name, library in of("cuda").items():
        if name not in ALWAYS_INSTALLED:
            # libcublas-dev has the headers, and depends on libcublas.
            names |= {library.conda, library.conda.removesuffix("-dev")}
    return names


@functools.cache
def _table() -> dict[str, dict[str, Library]]:
    content = resources.files(__package__).joinpath("libraries.toml").read_bytes()
    return msgspec.toml.decode(content, type=dict[str, dict[str, Library]])
