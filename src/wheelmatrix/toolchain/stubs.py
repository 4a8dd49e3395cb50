"""Stubs: libraries that have the name and the symbols of a real one, and none of its code.

A wheel that links against a stub needs the real library, by the same name and symbol versions, where
it is installed. NVIDIA ships stubs of its driver for the same purpose.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError

# A caller prints what these return, so they must return text.
_RETURNS_TEXT = re.compile(r"Error(String|Name)$|StatusToString$|status_to_string$")
_CALLBACKS_OF_THE_LOADER = ("_init", "_fini")


class Symbol(NamedTuple):
    name: str
    version: str = ""
    is_function: bool = True


def exported(library: Path, nm: Path) -> list[Symbol]:
    """The symbols that a shared library offers to a link."""
    symbols = []
    for line in _run([nm, "--dynamic", "--defined-only", "--format=posix", library]).splitlines():
        versioned_name, kind, *_ = line.split()
        name, _, version = versioned_name.partition("@@")
        # An "A" is the name of a version. One "@" marks an old version, which no new link chooses.
        if kind == "A" or "@" in name or name in _CALLBACKS_OF_THE_LOADER:
            continue
        # What is weak is a copy of a template from some header, and every user has a copy of its own.
        if kind not in "WVu":
            symbols.append(Symbol(name, version, is_function=kind in "Ti"))
    return symbols


def write(path: Path, soname: str, symbols: Sequence[Symbol], cc: Path, *, status: int) -> None:
    """Compile a stub whose functions all return the error code ``status``."""
    definitions = [_definition(number, symbol, status) for number, symbol in enumerate(symbols)]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "stub.c")
        source.write_text("\n".join(definitions))
        argv: list[str | Path] = [cc, "-shared", "-fPIC", "-nostdlib", "-s", f"-Wl,-soname,{soname}"]

        versions = _version_script(symbols)
        if versions:
            script = Path(folder, "versions.map")
            script.write_text(versions)
            argv.append(f"-Wl,--version-script={script}")

        path.parent.mkdir(parents=True, exist_ok=True)
        _run([*argv, source, "-o", path])


def _definition(number: int, symbol: Symbol, status: int) -> str:
    """C for one symbol. An assembler label gives the name, which need not be one that C allows."""
    label = f'__asm__("{symbol.name}")'
    if not symbol.is_function:
        return f"char stub{number}[64] {label};"
    result = str(status)
    if _RETURNS_TEXT.search(symbol.name):
        result = '(long) "this is a stub of the library, for building only"'
    return f"long stub{number}(void) {label}; long stub{number}(void) {{ return {result}; }}"


def _version_script(symbols: Sequence[Symbol]) -> str:
    names_by_version = defaultdict(list)
    for symbol in symbols:
        if symbol.version:
            names_by_version[symbol.version].append(symbol.name)
    blocks = [f"{version} {{ {'; '.join(names)}; }};\n" for version, names in names_by_version.items()]
    return "".join(blocks)


def _run(argv: Sequence[str | Path]) -> str:
    result = process.run(argv, split=True)
    if not result.ok:
        raise UnavailableError(f"cannot make a stub library: {result.errors.strip()[-400:]}")
    return result.output
