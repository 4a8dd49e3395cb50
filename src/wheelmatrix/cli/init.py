"""``wheelmatrix init``."""

import argparse
import contextlib
import shlex
from pathlib import Path

from wheelmatrix.advice import starter
from wheelmatrix.advice.survey import survey
from wheelmatrix.cli import output
from wheelmatrix.planning import planner
from wheelmatrix.source import listing
from wheelmatrix.util import process, store
from wheelmatrix.util.errors import InputError, WheelmatrixError
from wheelmatrix.vendors.spellings import parse_toolkit
from wheelmatrix.vendors.toolkit import Toolkit

_HIPCONFIG_SECONDS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="the project")
    parser.add_argument("--force", action="store_true", help="replace a matrix.yaml that is there")
    parser.add_argument(
        "--nox",
        "--noxfile",
        action="store_true",
        help="also write a noxfile.py with the sessions build, smoke and publish",
    )


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder", "name the project's folder; unpack an sdist first")

    matrix_file = folder / planner.DEFAULT_FILE
    if args.force or not _exists(matrix_file):
        _write_matrix(matrix_file)
    elif not args.nox:
        raise InputError(f"{matrix_file} exists", "edit it, or pass --force to replace it")
    if args.nox:
        _write_noxfile(folder / "noxfile.py")
    return 0


def _write_matrix(file: Path) -> None:
    project = survey(file.parent)
    rocm = _installed_rocm() if project.hip else None
    store.write(file, starter.write(project, rocm, file.parent.resolve()))

    if project.missing_submodules:
        output.warn(listing.missing_submodules_warning(project.missing_submodules))
    for warning in planner.plan(file).warnings:
        output.warn(warning)
    flag = "" if file.parent == Path() else f" -f {shlex.quote(str(file))}"
    output.result(f"wrote {file}; next: wheelmatrix build{flag}")


def _write_noxfile(file: Path) -> None:
    """A noxfile that is there has the project's other tasks, so even --force leaves it alone."""
    if not _exists(file):
        store.write(file, starter.NOXFILE)
        output.result(f"wrote {file}; `nox -l` lists its sessions")
    elif b"add_nox_sessions" not in file.read_bytes():
        output.warn(f"{file} exists; add `import wheelmatrix` and `wheelmatrix.add_nox_sessions()` to it")


def _exists(file: Path) -> bool:
    return file.exists() or file.is_symlink()


def _installed_rocm() -> Toolkit | None:
    with contextlib.suppress(WheelmatrixError):
        answer = process.run(["hipconfig", "--version"], timeout=_HIPCONFIG_SECONDS)
        return parse_toolkit(answer.output, "rocm")
    return None
