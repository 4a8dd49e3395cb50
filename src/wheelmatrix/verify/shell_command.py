"""Running a project's own test command against the installed wheel, and nothing else."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelmatrix.config import templates
from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.verify import attempt, library_owners
from wheelmatrix.verify.installation import Installed
from wheelmatrix.verify.smoke_options import Options

_WORD = re.compile(r"""[^\s'"=:;&|<>()]+""")
_PATH_PLACEHOLDER = re.compile(r"(?<!\$)\{(project|package|wheel)\}")
_PATH_IN_PLACEHOLDER = re.compile(r"(?<!\$)\{(project|package)\}/*(?:\./)?([^\s=:;&|<>()]*)")
_STOP_ON_FAILURE = 'wheelmatrix_status=$?; [ "$wheelmatrix_status" = 0 ] || exit "$wheelmatrix_status"'
_PARSE_SECONDS = 60
_SHADOWING_FIX = (
    "keep the source tree off Python's path: do not change into it, and name the tests by a relative path, "
    "as in `pytest tests`"
)


@dataclass(frozen=True)
class Outcome:
    result: process.Result
    modules: frozenset[str]
    """The modules that the environment's Pythons held when they ended."""


class _PythonReport(msgspec.Struct):
    """What probes/sitecustomize.py notes of one Python."""

    prefix: str
    origins: dict[str, str]
    """The file of each module."""
    read: list[str]
    """The files that it opened and did not write, and the folders that it listed."""


def run(
    installed: Installed,
    command: str,
    *,
    title: str = "",
    env: Mapping[str, str] | None = None,
    is_users: bool = True,
) -> Outcome:
    """Run a shell command in a folder that holds only those files of the project that it names.

    ``title`` is its name in messages. Only a command that ``is_users`` inherits the user's variables.
    """
    sandbox = installed.sandbox
    title = title or f"`{command}`"
    cwd = sandbox.empty_folder()
    command, readable = _expand_placeholders(command, installed)
    if is_users and sandbox.options.project:
        readable += _provide_named_files(command, sandbox.options.project, cwd, installed)

    private = sandbox.empty_folder()
    script = private / "command.sh"
    script.write_bytes(os.fsencode(stop_at_failing_line(command)))
    reports = private / "reports"
    reports.touch()
    variables = {
        "PYTHONPATH": str(sandbox.probe("sitecustomize.py").parent),
        "PYTHONNOUSERSITE": "1",
        "WHEELMATRIX_WITNESS": str(reports),
        **(env or {}),
    }
    argv: process.Argv = ["/bin/sh", sandbox.probe("strict.sh"), script]
    result = sandbox.run(argv, cwd=cwd, env=variables, inherit_all=is_users, readable=readable)

    if not result.ok:
        tail = attempt.output_tail(result.output)
        if missing := library_owners.missing_system_library(title, tail, sandbox.options):
            raise missing

    modules: set[str] = set()
    for report in _read_reports(reports):
        sandbox.opened.update(
            Path(file).resolve() for file in (*report.read, *report.origins.values()) if file
        )
        _require_our_wheel(report, installed, title, result.output)
        if not result.ok:
            _require_no_failed_shadow(report, installed, title)
        if Path(report.prefix) == sandbox.prefix:
            modules.update(report.origins)
    return Outcome(result, frozenset(modules))


def stop_at_failing_line(command: str) -> str:
    """The command as a script that ends at the first line that fails.

    ``sh -e`` is not enough: it goes on after ``false && true``. So a check follows each line on which
    a statement ends. Only the shell's own parser knows which those are.
    """
    lines = command.replace("\r\n", "\n").strip("\n").split("\n")
    script = []
    statement = []
    for line in lines[:-1]:
        script.append(line)
        statement.append(line)
        if _is_complete("\n".join(statement)):
            script.append(_STOP_ON_FAILURE)
            statement = []
    return "\n".join([*script, lines[-1]]) + "\n"


def named_paths(command: str, options: Options, modules: Collection[str] = ()) -> list[Path]:
    """What a command names of the project or the package: each file, and each folder at their top."""
    command = options.expand(command)
    project = options.project or Path.cwd()
    brought = _names_in(command, project, modules)
    words = [word.removeprefix("./") for word in _WORD.findall(command)]
    named = [(project, word) for word in words if word.partition("/")[0] in brought]
    for placeholder, rest in _PATH_IN_PLACEHOLDER.findall(re.sub("[\"']", "", command)):
        named.append((options.package if placeholder == "package" and options.package else project, rest))

    paths = []
    for folder, path in named:
        first_part = path.partition("/")[0]
        is_pattern = not {"*", "?", "[", "$"}.isdisjoint(first_part)
        paths.append(folder if is_pattern else folder / first_part)
        if os.path.isfile(folder / path):  # noqa: PTH113
            paths.append(folder / path)
    return paths


def _expand_placeholders(command: str, installed: Installed) -> tuple[str, list[Path]]:
    """The command as the shell gets it, and the paths that its placeholders stood for."""
    options = installed.sandbox.options
    if options.toolkit is None and (unknown := templates.used_in([command], templates.JOB_PLACEHOLDERS)):
        raise UnavailableError(
            f"{unknown[0]} has no value for a wheel that no cell of the matrix built",
            "give the command without it, with --run or --gpu-run",
        )
    command = options.expand(command)
    project = options.project or Path.cwd()
    paths = {"project": project, "package": options.package or project, "wheel": installed.wheel.resolve()}
    used = [paths[name] for name in _PATH_PLACEHOLDER.findall(command)]
    return _PATH_PLACEHOLDER.sub(lambda found: str(paths[found[1]]), command), used


def _provide_named_files(command: str, project: Path, cwd: Path, installed: Installed) -> list[Path]:
    """Put into ``cwd`` what the command names of the project, and return the folders that were linked."""
    linked = []
    for name in _names_in(command, project, installed.inventory.modules):
        source = project / name
        if source.is_dir():
            linked.append(source.resolve())
            (cwd / name).symlink_to(source.resolve())
        elif source.is_file():
            # Python would follow a link to a script, and import from the source tree beside it.
            shutil.copy(source, cwd / name)
    return linked


def _names_in(command: str, project: Path, modules: Collection[str]) -> list[str]:
    """The first parts of a command's words that are files or folders of the project."""
    first_parts = {word.removeprefix("./").partition("/")[0] for word in _WORD.findall(command)}
    names = []
    for name in sorted(first_parts - {"", ".", ".."}):
        would_hide_the_wheel = name.partition(".")[0] in modules
        # os.path answers False for a word that is too long for a name, where Path raises.
        if not would_hide_the_wheel and os.path.exists(project / name):  # noqa: PTH110
            names.append(name)
    return names


def _read_reports(path: Path) -> list[_PythonReport]:
    reports = []
    for line in path.read_bytes().splitlines():
        try:
            reports.append(msgspec.json.decode(line, type=_PythonReport))
        except msgspec.DecodeError:
            continue  # That Python was killed as it wrote.
    return reports


def _require_our_wheel(report: _PythonReport, installed: Installed, title: str, output: str) -> None:
    """Raise ``UnavailableError`` if a Python tested something other than the installed wheel."""
    prefix = installed.sandbox.prefix
    for package in installed.packages:
        if Path(report.prefix) != prefix:
            failed_to_import = f"named {package.partition('.')[0]!r}" in output
            if package in report.origins or failed_to_import:
                raise UnavailableError(
                    f"{title} ran the Python in {report.prefix}, not the one that has the wheel",
                    "start the tool with `python -m`, and list it in `smoke.requires`",
                )
        elif _is_shadowed(package, report, prefix):
            raise UnavailableError(
                f"{title} imported {package} from {report.origins[package]}, not from the wheel",
                _SHADOWING_FIX,
            )


def _is_shadowed(package: str, report: _PythonReport, prefix: Path) -> bool:
    origin = report.origins.get(package, "")
    # A wheel may ship its tests by mistake. Running the project's own copy of them is as good.
    is_tests = package in ("test", "tests")
    return bool(origin) and not is_tests and not Path(origin).is_relative_to(prefix)


def _require_no_failed_shadow(report: _PythonReport, installed: Installed, title: str) -> None:
    """Raise ``UnavailableError`` if a Python tried to import the source tree's copy of a package.

    That copy lacks its extension, so it fails to import and leaves no module to show where it was.
    """
    for package in set(installed.packages) - report.origins.keys() - {"test", "tests"}:
        for file in report.read:
            is_its_start = file.endswith(f"/{package.replace('.', '/')}/__init__.py")
            if is_its_start and not Path(file).is_relative_to(installed.sandbox.prefix):
                raise UnavailableError(
                    f"{title} imported {package} from {file}, not from the wheel", _SHADOWING_FIX
                )


def _is_complete(statement: str) -> bool:
    # An open quote, here-document or continuation swallows the closing brace, and the text does not parse.
    braced = f"{{ :\n{statement}\n}}"
    shell = shutil.which("bash") or "/bin/sh"
    # The text goes in a variable, as it may hold a secret, and anyone can read a command line.
    check = 'printf %s "$STATEMENT" | "$0" -n'
    return process.run([shell, "-c", check, shell], env={"STATEMENT": braced}, timeout=_PARSE_SECONDS).ok
