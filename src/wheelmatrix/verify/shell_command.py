"""Running a project's own test command against the installed wheel, and nothing else."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelmatrix import machine_facts
from wheelmatrix.util import process
from wheelmatrix.util.errors import FailedError, UnavailableError
from wheelmatrix.verify import attempt, library_owners
from wheelmatrix.verify.installation import Installed
from wheelmatrix.verify.smoke_options import Options

_WORD = re.compile(r"""[^\s'"=:;&|<>()]+""")
_PATH_PLACEHOLDER = re.compile(r"(?<!\$)\{(project|package|wheel)\}")
_PATH_IN_PLACEHOLDER = re.compile(r"(?<!\$)\{(project|package)\}/*(?:\./)?([^\s=:;&|<>()]*)")
_BUILD_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:archs:\w+|toolkit(?::\w+)?)\}")
_STOP_ON_FAILURE = 'wheelmatrix_status=$?; [ "$wheelmatrix_status" = 0 ] || exit "$wheelmatrix_status"'
_PARSE_SECONDS = 60
_KEEP_SOURCE_AWAY = (
    "keep the source tree off Python's path: do not change into it, and name the tests by a relative path, "
    "as in `pytest tests`"
)


@dataclass(frozen=True)
class Outcome:
    result: process.Result
    imported: frozenset[str]
    """The modules that the environment's Pythons held when they ended."""


class _Witness(msgspec.Struct):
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
        readable += _bring_named_files(command, sandbox.options.project, cwd, installed)

    private = sandbox.empty_folder()
    script = private / "command.sh"
    script.write_bytes(os.fsencode(stop_at_failing_line(command)))
    witnesses = private / "witnesses"
    witnesses.touch()
    variables = {
        "PYTHONPATH": str(sandbox.probe("sitecustomize.py").parent),
        "PYTHONNOUSERSITE": "1",
        "WHEELMATRIX_WITNESS": str(witnesses),
        **(env or {}),
    }
    argv: process.Argv = ["/bin/sh", sandbox.probe("strict.sh"), script]
    result = sandbox.run(argv, cwd=cwd, env=variables, inherit_all=is_users, readable=readable)

    if not result.ok:
        last_words = attempt.last_words(result.output)
        if missing := library_owners.missing_system_library(title, last_words, sandbox.options):
            raise missing

    imported: set[str] = set()
    for witness in _read_witnesses(witnesses):
        sandbox.opened.update(
            Path(file).resolve() for file in (*witness.read, *witness.origins.values()) if file
        )
        _require_our_wheel(witness, installed, title, result.output)
        if not result.ok:
            _require_no_failed_shadow(witness, installed, title)
        if Path(witness.prefix) == sandbox.prefix:
            imported.update(witness.origins)
    return Outcome(result, frozenset(imported))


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


def _is_complete(statement: str) -> bool:
    # An open quote, here-document or continuation swallows the closing brace, and the text does not parse.
    braced = f"{{ :\n{statement}\n}}"
    shell = shutil.which("bash") or "/bin/sh"
    # The text goes in a variable, as it may hold a secret, and anyone can read a command line.
    check = 'printf %s "$STATEMENT" | "$0" -n'
    return process.run([shell, "-c", check, shell], env={"STATEMENT": braced}, timeout=_PARSE_SECONDS).ok


def _expand_placeholders(command: str, installed: Installed) -> tuple[str, list[Path]]:
    """The command as the shell gets it, and the paths that its placeholders stood for."""
    options = installed.sandbox.options
    command = options.expand(command)
    if unknown := _BUILD_PLACEHOLDER.search(command):
        raise UnavailableError(
            f"{unknown[0]} has no value for a wheel that no cell of the matrix built",
            "give the command without it, with --run or --gpu-run",
        )
    project = options.project or Path.cwd()
    paths = {"project": project, "package": options.package or project, "wheel": installed.wheel.resolve()}
    used = [paths[name] for name in _PATH_PLACEHOLDER.findall(command)]
    return _PATH_PLACEHOLDER.sub(lambda found: str(paths[found[1]]), command), used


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


def _bring_named_files(command: str, project: Path, cwd: Path, installed: Installed) -> list[Path]:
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


def _read_witnesses(path: Path) -> list[_Witness]:
    witnesses = []
    for line in path.read_bytes().splitlines():
        try:
            witnesses.append(msgspec.json.decode(line, type=_Witness))
        except msgspec.DecodeError:
            continue  # That Python was killed as it wrote.
    return witnesses


def _require_our_wheel(witness: _Witness, installed: Installed, title: str, output: str) -> None:
    """Raise ``UnavailableError`` if a Python tested something other than the installed wheel."""
    prefix = installed.sandbox.prefix
    for package in installed.packages:
        if Path(witness.prefix) != prefix:
            looked_in_vain = f"named {package.partition('.')[0]!r}" in output
            if package in witness.origins or looked_in_vain:
                raise UnavailableError(
                    f"{title} ran the Python in {witness.prefix}, not the one that has the wheel",
                    "start the tool with `python -m`, and list it in `smoke.requires`",
                )
        elif _is_shadowed(package, witness, prefix):
            raise UnavailableError(
                f"{title} imported {package} from {witness.origins[package]}, not from the wheel",
                _KEEP_SOURCE_AWAY,
            )


def _require_no_failed_shadow(witness: _Witness, installed: Installed, title: str) -> None:
    """The source tree's copy of a package lacks its extension. It fails to import, and leaves no module."""
    for package in set(installed.packages) - witness.origins.keys() - {"test", "tests"}:
        for file in witness.read:
            is_its_start = file.endswith(f"/{package.replace('.', '/')}/__init__.py")
            if is_its_start and not Path(file).is_relative_to(installed.sandbox.prefix):
                raise UnavailableError(
                    f"{title} imported {package} from {file}, not from the wheel", _KEEP_SOURCE_AWAY
                )


def _is_shadowed(package: str, witness: _Witness, prefix: Path) -> bool:
    origin = witness.origins.get(package, "")
    # A wheel may ship its tests by mistake. Running the project's own copy of them is as good.
    is_tests = package in ("test", "tests")
    return bool(origin) and not is_tests and not Path(origin).is_relative_to(prefix)


# ----------------------------------------------------------------------------------------------------------
# The run level: ``smoke.run`` passes on this machine.


_COMMAND_NOT_FOUND = 127


def test_run_level(installed: Installed) -> None:
    """Run the command once, without emulating another CPU."""
    options = installed.sandbox.options
    present = machine_facts.cpu_level()
    if present and present < options.cpu_level and not options.emulated:
        raise UnavailableError(f"the wheel needs an x86-64-{options.cpu_level} CPU, and this is {present}")

    title = f"`{options.smoke.run.strip()}`"
    result = run(installed, options.smoke.run, title=title).result
    if result.ok:
        return
    cause = f"{title} {attempt.ending(result, options.smoke.timeout)}"
    # A build's image holds little but Python, and that is no fault of the wheel's.
    if result.code == _COMMAND_NOT_FOUND and installed.sandbox.image:
        raise UnavailableError(
            cause, "list the tool in `smoke.requires`, or run `smoke` on a machine with it"
        )
    raise FailedError(cause)
