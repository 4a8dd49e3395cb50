"""Installing a chosen wheel into a Python environment, with pip or uv."""

import contextlib
import os
import posixpath
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelmatrix.publish.client.selection import Selection
from wheelmatrix.publish.index import storage
from wheelmatrix.toolchain import uv
from wheelmatrix.util import net, process
from wheelmatrix.util.errors import FailedError, InputError
from wheelmatrix.wheel import names

_PROBE_SECONDS = 60
_MARKS_OF_A_TOOL = ("pipx_metadata.json", "uv-receipt.toml")


class Interpreter(msgspec.Struct, frozen=True):
    """The Python to install into, as ``interpreter_probe.py`` describes it."""

    program: str
    version: str
    path: list[str]
    has_pip: bool


def interpreter(given: str = "") -> Interpreter:
    """The Python at this path; or that of the active environment, or else the one that runs wheelmatrix."""
    place = Path(given or _active_environment() or sys.executable).expanduser()
    not_python = InputError(
        f"{place} is no working Python", "give --python an interpreter, or a virtual environment"
    )
    program = shutil.which(place / "bin" / "python" if place.is_dir() else place)
    if program is None:
        raise not_python

    # Run as a file, the probe would have this package's folder on its path.
    probe = Path(__file__).with_name("interpreter_probe.py").read_text(encoding="utf-8")
    argv: process.Argv = [Path(program).absolute(), "-c", probe]
    result = process.run(argv, cwd=Path("/"), timeout=_PROBE_SECONDS, split=True)
    # A sitecustomize may have printed something first.
    last_line = result.output.strip().rpartition("\n")[2]
    try:
        return msgspec.json.decode(last_line, type=Interpreter)
    except msgspec.DecodeError:
        raise not_python from None


def commands(
    target: Interpreter, tool: str, wanted: Requirement, chosen: Selection, url: str
) -> list[list[str]]:
    """The commands that install what a wheel needs from other indexes, and last its very bytes from ``url``.

    With no ``tool``, they use pip if there is one.
    """
    _check_target(target, chosen)
    if tool == "pip" and not target.has_pip:
        raise InputError(f"{target.program} has no pip", "pass --installer uv")
    if tool != "uv" and target.has_pip:
        installer = [target.program, "-m", "pip", "install"]
        tool = "pip"
    else:
        installer = [str(uv.program()), "pip", "install", "--python", target.program]
        tool = "uv"

    steps = [[*installer, *step.arguments(tool)] for step in chosen.install_first]
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    return [*steps, [*installer, f"{chosen.name}{extras} @ {url}#sha256={chosen.sha256}"]]


@contextlib.contextmanager
def installable_url(chosen: Selection, url_with_login: str) -> Iterator[str]:
    """A URL of the wheel that an installer can be given. It lasts until the block ends.

    An installer refuses a variant's file name, and a login on its command line would show in the list
    of processes. In either case the wheel is fetched first. The installer still checks its hash.
    """
    file = unquote(posixpath.basename(chosen.url))
    if not names.variant_label(file) and url_with_login == chosen.url:
        yield chosen.url
        return
    with tempfile.TemporaryDirectory(prefix="wheelmatrix-install-") as folder:
        copy = Path(folder, names.plain(posixpath.basename(chosen.file)))
        if storage.scheme_of(chosen.url) == "file":
            shutil.copyfile(storage.path_of(chosen.url), copy)
        else:
            status = net.download(url_with_login, copy, largest=chosen.size or sys.maxsize)
            if status != 200:
                raise FailedError(f"{chosen.url} answers {status}", "tell the index's publisher")
        yield copy.as_uri()


def install(argv: list[str], log: Callable[[str], object]) -> None:
    """Run an installer, and pass its output to ``log``."""
    result = process.run(argv, log=log)
    if not result.ok:
        raise FailedError(f"the installer failed with exit code {result.code}", "see its output above")


def _active_environment() -> str:
    """The active virtual environment, or conda's. Its base is active by default, and so says nothing."""
    virtual = os.environ.get("VIRTUAL_ENV")
    if virtual:
        return virtual
    if os.environ.get("CONDA_DEFAULT_ENV") == "base":
        return ""
    return os.environ.get("CONDA_PREFIX", "")


def _check_target(target: Interpreter, chosen: Selection) -> None:
    prefix = Path(target.program).parent.parent
    if any((prefix / mark).exists() for mark in _MARKS_OF_A_TOOL):
        fix = "activate your own, or name it with --python"
        raise InputError(f"{prefix} is a tool's private environment", fix)
    installed = {canonicalize_name(found.name or "") for found in distributions(path=target.path)}
    conflicting = sorted(installed.intersection(chosen.conflicts))
    if conflicting:
        raise FailedError(
            f"{conflicting[0]} is installed, and {chosen.name} is another variant with the same files",
            f"uninstall {' and '.join(conflicting)} first",
        )
