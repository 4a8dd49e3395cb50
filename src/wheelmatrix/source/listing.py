"""Which files of a folder are its source, and warnings about those that a build will not get.

A file that git tracks is source. One that it ignores is not. Any other is source unless a tool made it: a
cache, an environment, an earlier build's product, or an output of wheelmatrix. What is left out and might be
needed gets a warning, so that no wheel lacks a file without notice.

Names are relative to the root and are plain strings, as a ``Path`` for each of 200,000 files takes seconds.
"""

import fnmatch
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from wheelmatrix.source import git, reader
from wheelmatrix.util.text import first_few

OUTPUT_MARK = ".wheelmatrix.json"
"""The file that marks a folder as our output."""

_OUTPUT_MARKS = (OUTPUT_MARK, ".wheelmatrix.lock")
# CI systems drop hidden files from artifacts, so these show by their first bytes that they are ours.
_OUTPUT_INDEXES = ("manifest.json", "catalog.json")
_OUTPUT_INDEX_START = re.compile(rb'\{\s*"schema":\s*\d+,\s*"(plan|projects)":')
_OUTPUT_SUFFIXES = (".whl", ".metadata", ".tar.gz", ".json", ".html", ".log", ".lock")
_WHEELHOUSE_CONTENTS = ("manifest.json", "index.html", "logs", *_OUTPUT_MARKS)
_JUNIT_START = b'<testsuites name="wheelmatrix'
_JUNIT_START_BYTES = 100
_START_BYTES = 4096

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")
_SETUPTOOLS_PRODUCTS = ("lib", "lib.*", "temp.*", "bdist.*", "*/CMakeCache.txt")
# `wheelmatrix times` writes this beside a matrix. It balances shards, and changes no wheel.
_COMPILE_TIMES = ".times.json"

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in", "CMakeLists.txt", "meson.build")
_FILE_NAME_OR_PATTERN = re.compile(r"[\w.*?+-]*\w[\w.*?+-]*")
# Hidden files, editors' backups, and what an earlier build made.
_USUALLY_UNWANTED = re.compile(r"\..*|.*(~|\.(py[cod]|o|d|egg|whl|log|out))|node_modules|_?(sk)?build|dist")
# `../include`, `os.path.join(here, "..", "include")` and `Path(__file__).parent.parent / "include"`.
_PATH_IN_THE_PARENT = re.compile(
    r"""(?:\.\./|(?:["']\.\.["']|os\.pardir)\s*[,/]\s*["']|(?:\.parent\.parent|\.parents\[1\])\s*/\s*["'])"""
    r"(\w[\w.-]*)"
)
_MAX_NAMED = 8
_MAX_FILES_NAMED_IN_A_FOLDER = 3
_MAX_FOLDERS_OPENED = 100


class Listing(msgspec.Struct):
    """The names under a root."""

    files: list[str] = []
    left_out: list[str] = []
    """Files and folders that a build could miss. Caches, environments and our outputs are not among them."""
    submodules: list[str] = []
    missing_submodules: list[str] = []
    """Those that are not checked out."""
    committed: dict[str, str] = {}
    """The tracked files that are not modified, each with the folder of its repository."""
    is_checkout: bool = False
    """Whether git tracks any file here."""


def of_project(root: Path, package: Path, skip: Collection[Path] = ()) -> Listing:
    """The source under ``root``, which is the package's folder or one above it."""
    walker = _Walker(root, package, skip)
    is_checkout = walker.ask_git("")
    walker.walk("", in_git=is_checkout)
    walker.listing.is_checkout = is_checkout
    return walker.listing


def everything(root: Path, folder: str = "") -> list[str]:
    """All files, links and empty folders in a folder under ``root``."""
    names = []
    with os.scandir(root / folder) as entries:
        for entry in entries:
            name = _join(folder, entry.name)
            if entry.is_dir(follow_symlinks=False):
                names += everything(root, name) or [name]
            else:
                names.append(name)
    return names


def with_parents(names: Collection[str]) -> set[str]:
    """These names, and those of all the folders above them."""
    found = set(names)
    parents = {name.rpartition("/")[0] for name in names}
    while parents:
        found |= parents
        parents = {name.rpartition("/")[0] for name in parents} - found
    return found


def omission_warnings(found: Listing, root: Path, package: Path) -> list[str]:
    """What to tell the user about a source with this listing."""
    messages = []
    missed = _possibly_needed(found.left_out, root, package)
    if missed:
        messages.append(
            f"the build will not get {first_few(missed, _MAX_NAMED)}: git ignores it, or an earlier run "
            "seems to have left it; if the project needs it, name it under `extra-files`"
        )
    if found.missing_submodules:
        messages.append(missing_submodules_warning(found.missing_submodules))
    if root == package:
        above = [f"../{name}" for name in wanted_from_the_parent(package)]
        if above:
            messages.append(
                f"the project refers to {first_few(above, _MAX_NAMED)}, "
                f"and the build gets only {package}; set `source` to the folder above"
            )
    return messages


def missing_submodules_warning(names: Sequence[str]) -> str:
    fix = "run `git submodule update --init --recursive`"
    if len(names) == 1:
        return f"the submodule {names[0]} is not checked out; {fix}"
    return f"the submodules {first_few(names, _MAX_NAMED)} are not checked out; {fix}"


def wanted_from_the_parent(package: Path) -> list[str]:
    """The files and folders beside a package that its build files refer to."""
    names = set(_PATH_IN_THE_PARENT.findall(_build_files_text(package)))
    # `../src` is often meant from a subfolder, such as the one that CMake builds in.
    return sorted(
        name for name in names if (package.parent / name).exists() and not (package / name).exists()
    )


def is_cache(name: str) -> bool:
    """Whether a file or folder of this name is a tool's cache."""
    return _CACHES.match(name) is not None


def is_environment(names: Collection[str]) -> bool:
    """Whether a folder that holds these names is a Python or conda environment, or CMake's build tree."""
    return any(mark in names for mark in _ENVIRONMENT_MARKS)


def holds_a_build(folder: Path, package: Path) -> bool:
    """Whether a build backend made this folder. A ``build`` with no products in it may hold scripts."""
    if folder.parent != package:
        return False
    if folder.name == "build":
        return any(any(folder.glob(product)) for product in _SETUPTOOLS_PRODUCTS)
    return folder.name in ("dist", "_skbuild")


def is_junit_report(start: bytes) -> bool:
    """Whether a file that starts with these bytes was written by ``smoke --junit``."""
    return start.startswith(b"<?xml") and _JUNIT_START in start[:_JUNIT_START_BYTES]


class _Walker:
    def __init__(self, root: Path, package: Path, skip: Collection[Path]) -> None:
        self.listing = Listing()
        self._root = root
        self._package = package
        self._skipped = {path.relative_to(root).as_posix() for path in skip if path.is_relative_to(root)}
        # Each of these has files, and every folder above them.
        self._tracked: set[str] = set()
        self._not_ignored: set[str] = set()
        self._nested_repositories: set[str] = set()
        self._tracked_as_files: set[str] = set()

    def ask_git(self, folder: str) -> bool:
        """Learn what git tracks and ignores in the root or a submodule. Returns whether it tracks a file."""
        path = self._root / folder
        if not git.is_installed() or not git.answer(path, "rev-parse", "--show-toplevel"):
            return False
        tracked = git.names(path, "ls-files")
        if not tracked:
            return False
        if folder:
            tracked = [f"{folder}/{name}" for name in tracked]
        self._tracked_as_files.update(tracked)
        self._tracked |= with_parents(tracked)
        self.listing.committed |= dict.fromkeys(tracked, folder)
        for name in git.names(path, "ls-files", "--modified"):
            self.listing.committed.pop(_join(folder, name), None)

        untracked = []
        for name in git.names(path, "ls-files", "--others", "--exclude-standard"):
            full_name = _join(folder, name.removesuffix("/"))
            untracked.append(full_name)
            if name.endswith("/"):  # git does not look into a repository that lies in its work tree.
                self._nested_repositories.add(full_name)
        self._not_ignored |= with_parents(untracked)
        return True

    def walk(self, folder: str, *, in_git: bool, in_output: bool = False) -> None:
        """Add a folder's files. ``in_output`` says that it lies in one of our output folders."""
        path = self._root / folder
        with os.scandir(path) as found:
            entries = {entry.name: entry for entry in found}

        if _is_output_folder(path, entries):
            if self._package.is_relative_to(path):
                entries = {n: e for n, e in entries.items() if not _belongs_to_a_wheelhouse(n)}
            else:
                in_output = True

        prefix = f"{folder}/" if folder else ""
        for basename, entry in entries.items():
            name = prefix + basename
            is_tracked = name in self._tracked
            if basename == ".git" or name in self._skipped:
                continue
            if basename.endswith(".lock") and _is_matrix_lock(path, basename, entries):
                continue
            if _is_compile_times(basename, entries):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            # `publish --to docs` may write among tracked source, and `git add -A` may track what it wrote.
            if in_output and (not is_tracked or _may_be_output(basename)):
                continue

            if not is_tracked:
                self._add_untracked(name, entry, in_git=in_git)
            elif not is_folder:
                self.listing.files.append(name)
            elif name in self._tracked_as_files:
                self._add_submodule(name)
            else:
                self.walk(name, in_git=True, in_output=in_output)

    def _add_untracked(self, name: str, entry: os.DirEntry[str], *, in_git: bool) -> None:
        if is_cache(entry.name):
            return
        is_folder = entry.is_dir(follow_symlinks=False)
        # An environment or a wheelhouse is often a link to another disk.
        links_to_a_folder = entry.is_symlink() and (self._root / name).is_dir()
        if (is_folder or links_to_a_folder) and self._is_made_by_a_tool(name):
            return

        is_ignored = in_git and name not in self._not_ignored
        is_build_folder = is_folder and holds_a_build(self._root / name, self._package)
        if is_ignored or is_build_folder or _is_leftover(entry.name):
            self.listing.left_out.append(name)
        elif is_folder:
            self.walk(name, in_git=in_git and name not in self._nested_repositories)
        else:
            self.listing.files.append(name)

    def _is_made_by_a_tool(self, folder: str) -> bool:
        path = self._root / folder
        if self._package.is_relative_to(path):
            return False
        if not os.access(path, os.R_OK | os.X_OK):  # Such as a container's volume. git passes over it too.
            return True
        names = {child.name for child in path.iterdir()}
        return is_environment(names) or _is_output_folder(path, names)

    def _add_submodule(self, name: str) -> None:
        """Add the files of a submodule, which git lists as if it were a file."""
        path = self._root / name
        if (path / ".git").exists() and self.ask_git(name):
            self.listing.submodules.append(name)
            self.walk(name, in_git=True)
        elif any(path.iterdir()):
            self.walk(name, in_git=False)
        else:
            self.listing.missing_submodules.append(name)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _is_output_folder(folder: Path, names: Collection[str]) -> bool:
    """Whether a folder with these names in it is a wheelhouse, a published index or a precompiled share."""
    if any(mark in names for mark in _OUTPUT_MARKS):
        return True
    indexes = [folder / name for name in _OUTPUT_INDEXES if name in names]
    return any(_OUTPUT_INDEX_START.match(_read_head(index)) for index in indexes)


def _read_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_START_BYTES)
    except OSError:
        return b""


def _belongs_to_a_wheelhouse(name: str) -> bool:
    """Whether wheelmatrix wrote this name, in a project whose own folder serves as the wheelhouse."""
    return name in _WHEELHOUSE_CONTENTS


def _is_matrix_lock(folder: Path, name: str, names: Collection[str]) -> bool:
    """Whether a ``.lock`` file in a folder with these names was written by ``lock``, for any matrix there."""
    return _has_matrix(name.removesuffix(".lock"), names) and b'"conda": {' in _read_head(folder / name)


def _has_matrix(stem: str, names: Collection[str]) -> bool:
    return f"{stem}.yaml" in names or f"{stem}.yml" in names


def _is_compile_times(name: str, names: Collection[str]) -> bool:
    """Whether a file in a folder with these names holds the compile times of a matrix there."""
    return name.endswith(_COMPILE_TIMES) and _has_matrix(name.removesuffix(_COMPILE_TIMES), names)


def _may_be_output(name: str) -> bool:
    """Whether a file in one of our output folders could be one that we wrote."""
    return name.endswith(_OUTPUT_SUFFIXES)


def _is_leftover(name: str) -> bool:
    """Whether a file of this name is a wheel or a log."""
    return _LEFTOVERS.match(name) is not None


def _compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(pattern) for pattern in patterns))


# These are nearly always left by an earlier run, but a project could want one.
_LEFTOVERS = _compile_globs(["*.whl", "*.log", "slurm-*.out"])


def _possibly_needed(left_out: Sequence[str], root: Path, package: Path) -> list[str]:
    """The names that were left out, without the usual leftovers. Those most likely needed come first."""
    if not left_out:
        return []
    words = set(_FILE_NAME_OR_PATTERN.findall(_build_files_text(package)))
    patterns = [word for word in words if "*" in word or "?" in word]

    likely = []
    possible = []
    for count, name in enumerate(sorted(left_out)):
        path = root / name
        is_mentioned = path.name in words or any(fnmatch.fnmatch(path.name, each) for each in patterns)
        # Nearly every project mentions `build` and `dist`, and wants neither.
        if holds_a_build(path, package):
            is_mentioned = is_mentioned and _is_in_manifest(path.name, package)
        is_package_data = (path.parent / "__init__.py").exists() and not path.name.startswith(".")

        shown = _names_to_show(root, name) if count < _MAX_FOLDERS_OPENED else [name]
        if is_mentioned or is_package_data:
            likely += shown
        elif not _USUALLY_UNWANTED.fullmatch(path.name):
            possible += shown
    return likely + possible


def _build_files_text(package: Path) -> str:
    return "\n".join(reader.read_text(package / name) for name in _BUILD_FILES)


def _is_in_manifest(folder: str, package: Path) -> bool:
    """Whether MANIFEST.in takes files from a folder, as it may from a web front end's ``dist``."""
    inclusion = rf"^\s*(graft|include|recursive-include)\s+{folder}\b"
    return re.search(inclusion, reader.read_text(package / "MANIFEST.in"), re.MULTILINE) is not None


def _names_to_show(root: Path, name: str) -> list[str]:
    """How a warning names a path: as a file, as the few files of a small folder, or as a large folder."""
    if not (root / name).is_dir():
        return [name]
    files = list(itertools.islice(_possible_source_files(root / name), _MAX_FILES_NAMED_IN_A_FOLDER + 1))
    if len(files) > _MAX_FILES_NAMED_IN_A_FOLDER:
        return [f"{name}/"]
    return sorted(file.relative_to(root).as_posix() for file in files)


def _possible_source_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        names = {*folders, *files}
        if is_environment(names) or _is_output_folder(Path(parent), names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not is_cache(name)]
        for name in files:
            if not _is_leftover(name):
                yield Path(parent, name)


# No build wants these.
_CACHES = _compile_globs(["__pycache__", "*.egg-info", ".nox", ".tox", ".*_cache", "*.wheelmatrix-partial"])
