"""What a test ran besides the wheel: the matrix's settings, and the project's files.

A pass holds only while these are unchanged. They are compared by content and by relative path, so that
the machine that builds, the one with the GPU and the one that publishes agree.
"""

import fnmatch
import functools
import glob
import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.planning.model import Cell, Plan
from wheelmatrix.release import evidence
from wheelmatrix.release.model import Evidence, Inputs, Level, WheelRecord
from wheelmatrix.source import listing
from wheelmatrix.util import store, text
from wheelmatrix.verify import shell_command
from wheelmatrix.verify.smoke_options import Options

_SCRIPT_SUFFIXES = (".py", ".sh")
_MOST_NAMED = 5
_START_BYTES = 4096


class _State(NamedTuple):
    sha256: str
    changed: int
    """Its change time, which shows that a test wrote it again with the same bytes."""


class Watch:
    """Notes a test's inputs. It is made before the test runs, so that an edit meanwhile voids the result."""

    def __init__(self, level: Level, options: Options, modules: Collection[str]) -> None:
        self._level = level
        self._options = options
        self._project = options.project or Path.cwd()
        named = shell_command.named_paths(options.command(level), options, modules)
        self._named = {os.path.relpath(path, self._project) for path in named}
        self._before = _states(self._project, self._named)

    def inputs(self, opened: Collection[Path]) -> Inputs:
        """The inputs, once the test has run. ``opened`` is what its Pythons only read, or listed."""
        read = {os.path.relpath(path, self._project.resolve()) for path in opened}
        after = _states(self._project, self._named)
        written = {name for name in after if after[name] != self._before.get(name)}
        # A file that was there, and is a script or was read, has been edited and not written by the test.
        edited = {
            name for name in written & self._before.keys() if name in read or name.endswith(_SCRIPT_SUFFIXES)
        }
        outputs = {_glob_for_output(name) for name in written - edited if name.isprintable()}

        # A path that is listed by itself counts, though it looks like an output.
        named = {path for path in self._named if not _matches(path, outputs)}
        read_despite_glob = {name for name in read & self._before.keys() if _matches(name, outputs)}
        paths = named | read_despite_glob | self._sources_among(read - after.keys())
        states = _states(self._project, paths, outputs)
        states |= {name: self._before[name] for name in states.keys() & self._before.keys()}
        return Inputs(
            settings=_settings_digest(self._level, self._options),
            paths=tuple(sorted(paths)),
            outputs=tuple(sorted(outputs)),
            files=_digest_states(states),
        )

    def _sources_among(self, names: set[str]) -> set[str]:
        """The names that are source, such as a helper that a script imports. A folder's gets a slash."""
        # Without a matrix the folder is only the current one, which may be anything.
        if not self._options.declared:
            return set()
        found = set()
        for root in {self._project, self._options.package or self._project}:
            inside = {name: os.path.relpath(self._project / name, root) for name in names}
            inside = {name: path for name, path in inside.items() if not path.startswith("..")}
            files = set(_source(root)) if inside else set()
            folders = {".", *listing.with_parents(files)} - files
            found |= {name for name, path in inside.items() if path in files}
            found |= {f"{name}/" for name, path in inside.items() if path in folders}
        return found


def current(record: WheelRecord, options: Options, commands: Mapping[Level, str]) -> WheelRecord:
    """Return the record with the passes of changed tests voided.

    ``commands`` gives the command that each level must have run.
    """
    if len(options.declared) > 1:
        commands = {}  # Each part has its own, which the digest of the settings covers.
    record = evidence.void(record, lambda result: _change_since(result, options, commands))
    if not options.declared:
        return record
    return evidence.with_run_due(record, options.recorded(max(smoke.run for smoke in options.declared)))


def current_for_cell(record: WheelRecord, plan: Plan, cell: Cell) -> WheelRecord:
    """Return the record with the passes voided whose test has changed, in the matrix or in its files."""
    options = Options.for_cell(plan, cell).for_wheel(record)
    return current(record, options, options.recorded_commands())


def _states(project: Path, paths: Collection[str], outputs: Collection[str] = ()) -> dict[str, _State]:
    """By relative name, these files and the source files in these folders.

    Of a folder whose name ends in a slash, only the names of the files directly in it count.
    """
    states: dict[str, _State] = {}
    for path in paths:
        is_folder = os.path.isdir(project / path)  # noqa: PTH112 (Path raises for a name that is too long)
        inside = _source(project / path) if is_folder else ["."]
        if path.endswith("/"):
            inside = [name for name in inside if "/" not in name]
        for name in inside:
            name = posixpath.normpath(f"{path}/{name}")
            is_output = is_folder and _matches(name, outputs)
            if not is_output and (state := _state(project / name)):
                states |= {f"{name}/": _State("", 0)} if path.endswith("/") else {name: state}
    return states


def _source(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """The source files in a folder, also behind links to other folders."""
    if folder.resolve() in above:
        return []
    names = []
    for name in listing.of_project(folder, folder, skip=[store.cache_dir()]).files:
        path = folder / name
        if path.is_symlink() and path.is_dir():
            names += [f"{name}/{behind}" for behind in _source(path, (*above, folder.resolve()))]
        else:
            names.append(name)
    return names


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(name.count("/") == each.count("/") and fnmatch.fnmatchcase(name, each) for each in globs)


def _state(file: Path) -> _State | None:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):  # noqa: PTH113
        return None
    status = file.stat()
    return _read(file, status.st_ctime_ns, status.st_size)


@functools.cache
def _read(file: Path, changed: int, _size: int) -> _State | None:
    """The state of a file. It is cached, since many wheels have the same tests, with large data."""
    with file.open("rb") as content:
        is_our_report = listing.is_junit_report(content.read(_START_BYTES))
    return None if is_our_report else _State(store.file_digest(file), changed)


def _glob_for_output(output: str) -> str:
    """A glob of the files beside an output that have its suffix. Other wheels' tests write those."""
    folder, name = posixpath.split(glob.escape(output))
    suffix = posixpath.splitext(name)[1]
    has_data_suffix = suffix and suffix not in _SCRIPT_SUFFIXES
    return posixpath.join(folder, f"*{suffix}" if has_data_suffix else name)


def _settings_digest(level: Level, options: Options) -> str:
    """The digest of what the matrix says about a level; empty if there is no matrix."""
    if not options.declared:
        return ""
    of_parts = []
    for smoke in options.declared:
        keys: dict[Level, object] = {
            "import": (smoke.imports, smoke.optional),
            "run": (smoke.run, smoke.requires),
            "cpu": (smoke.imports, smoke.run, smoke.requires),
            "gpu": (smoke.gpu, smoke.requires),
        }
        of_parts.append(keys.get(level))
    # The digest is published, and a command or a requirement may hold a secret.
    return text.fingerprint(store.digest(of_parts))


def _digest_states(states: Mapping[str, _State]) -> str:
    lines = [f"{states[name].sha256} {name}\0" for name in sorted(states)]
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest() if lines else ""


def _change_since(result: Evidence, options: Options, commands: Mapping[Level, str]) -> str:
    """What has changed since a test passed; empty if nothing has, as far as can be seen from here."""
    if result.command != commands.get(result.level, result.command):
        return "its command has changed since it passed"
    inputs = result.inputs
    if inputs is None:
        # An earlier wheelmatrix noted no files, so a command that names any may have been another test.
        command = options.command(result.level)
        if result.command == options.recorded(command) and shell_command.named_paths(command, options):
            return "it is not known whether its files have changed since it passed"
        return ""

    both_had_a_matrix = bool(inputs.settings and options.declared)
    if both_had_a_matrix and inputs.settings != _settings_digest(result.level, options):
        return "`smoke` in the matrix has changed since it passed"
    # Another command, which a flag gave on another machine, may name files that were never here.
    if both_had_a_matrix or result.command == options.recorded(options.command(result.level)):
        states = _states(options.project or Path.cwd(), inputs.paths, inputs.outputs)
        if _digest_states(states) != inputs.files:
            return f"its files have changed since it passed ({', '.join(inputs.paths[:_MOST_NAMED])})"
    return ""
