"""CPython interpreters from conda-forge, and uv to fill their environments."""

from pathlib import Path

from wheelmatrix.toolchain import conda


def specs(version: str) -> tuple[str, ...]:
    """The conda specs of ``3.12`` or ``3.14t``."""
    number = version.removesuffix("t")
    return (f"python={number}", f"python_abi {number}.* *_{tag(version)}")


def tag(version: str) -> str:
    """``cp312`` or ``cp314t``."""
    return "cp" + version.replace(".", "")


def provide(version: str) -> Path:
    """An interpreter of this version, installed into the cache if need be."""
    return conda.install(f"python-{version}", conda.solve(specs(version))) / "bin" / "python"


def uv() -> Path:
    """The uv program that was installed with wheelmatrix."""
    import uv

    return Path(uv.find_uv_bin())
