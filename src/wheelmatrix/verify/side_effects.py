"""Warnings about what importing a wheel does to the process. They never fail the import level."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from wheelmatrix.lint import rules
from wheelmatrix.release.model import ContentWarning
from wheelmatrix.util import process
from wheelmatrix.verify.installation import Installed
from wheelmatrix.wheel import inventory

_GIL_ENABLED = re.compile(r"\(GIL\) has been enabled to load module '([\w.]+)'")
_DRIVER_SOUGHT = b"find library=libcuda.so"
_DRIVER_FUNCTION = re.compile(rb"cu[A-Z]\w+")


class _Start(msgspec.Struct):
    """The report of probes/watch_driver.py."""

    module: str
    stack: list[tuple[str, int]]


def variables(folder: Path) -> dict[str, str]:
    """For the import: they have the loader note in a folder which libraries it looks for."""
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "loader")}


def check(
    installed: Installed, loaded: Collection[Path], output: str, folder: Path
) -> Iterator[ContentWarning]:
    """Judge an import that went well, by the files that it loaded, its output and the loader's notes."""
    members = {installed.path(file.path).resolve(): file.path for file in installed.inventory.native}
    own = [members[path] for path in loaded if path in members]
    others = ["/".join(path.parts[-3:]) for path in loaded if path not in members]
    yield from rules.second_runtimes(own, others)

    modules = dict.fromkeys(_GIL_ENABLED.findall(output))
    yield from rules.enables_gil([name for name in modules if _is_own(name.split("."), installed)])

    # Finding out takes a second import, which is spared where the first never looked for the driver.
    if any(_DRIVER_SOUGHT in notes.read_bytes() for notes in folder.glob("loader.*")):
        yield from _starting_cuda(installed)


def _is_own(parts: Collection[str], installed: Installed) -> bool:
    """Whether a module's name, or a path below site-packages, lies in one of the wheel's packages."""
    dotted = ".".join(parts) + "."
    return any(dotted.startswith(f"{package}.") for package in installed.packages)


def _starting_cuda(installed: Installed) -> Iterator[ContentWarning]:
    sandbox = installed.sandbox
    folder = sandbox.empty_folder()
    request, report = folder / "request.json", folder / "report.json"
    request.write_text(json.dumps({"modules": installed.modules, "functions": _linked_functions(installed)}))
    argv: process.Argv = [installed.python, "-I", sandbox.probe("watch_driver.py"), request, report]
    sandbox.run(argv, cwd=folder)
    if not report.exists():
        return
    start = msgspec.json.decode(report.read_bytes(), type=_Start)
    if start.module == "torch" and "torch" not in installed.packages:
        return

    where = ""
    for file, line in start.stack:
        if Path(file).is_relative_to(installed.site):
            path = Path(file).relative_to(installed.site)
            if _is_own(path.parts, installed):
                where = f" at {path}:{line}"
    yield ContentWarning(
        "starts-cuda",
        f"`import {start.module}` starts CUDA{where}, so no child of a later fork can use the GPU",
        "ask about GPUs on first use, and not at import or in a static initialiser",
    )


def _linked_functions(installed: Installed) -> list[str]:
    """The driver's functions that the wheel's libraries take, and without which they would not load."""
    if not any("libcuda.so.1" in file.needed for file in installed.inventory.native):
        return []
    names: set[bytes] = set()
    for file in inventory.read(installed.wheel, symbols=True).native:
        names.update(filter(_DRIVER_FUNCTION.fullmatch, file.symbols.undefined if file.symbols else ()))
    return sorted(name.decode() for name in names)
