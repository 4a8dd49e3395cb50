"""Which files of a folder are its source.

A file that git tracks is source. One that it ignores is not. Any other is source unless it is litter.
Names are relative to the root and are plain strings, as a ``Path`` for each of 200,000 files takes seconds.
"""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from wheelmatrix.project import git, litter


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

        if litter.is_output_folder(path, entries):
            if self._package.is_relative_to(path):
                entries = {n: e for n, e in entries.items() if not litter.belongs_to_a_wheelhouse(n)}
            else:
                in_output = True

        prefix = f"{folder}/" if folder else ""
        for basename, entry in entries.items():
            name = prefix + basename
            is_tracked = name in self._tracked
            if basename == ".git" or name in self._skipped:
                continue
            if basename.endswith(".lock") and litter.is_matrix_lock(path, basename, entries):
                continue
            if litter.is_compile_times(basename, entries):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            # `publish --to docs` may write among tracked source, and `git add -A` may track what it wrote.
            if in_output and (not is_tracked or litter.may_be_output(basename)):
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
        if litter.is_cache(entry.name):
            return
        is_folder = entry.is_dir(follow_symlinks=False)
        # An environment or a wheelhouse is often a link to another disk.
        links_to_a_folder = entry.is_symlink() and (self._root / name).is_dir()
        if (is_folder or links_to_a_folder) and self._is_made_by_a_tool(name):
            return

        is_ignored = in_git and name not in self._not_ignored
        is_build_folder = is_folder and litter.is_build_folder(self._root / name, self._package)
        if is_ignored or is_build_folder or litter.is_leftover(entry.name):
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
        return litter.is_environment(names) or litter.is_output_folder(path, names)

    def _add_submodule(self, name: str) -> None:
        """git lists a submodule as if it were a file."""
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


def with_parents(names: Collection[str]) -> set[str]:
    """These names, and those of all the folders above them."""
    found = set(names)
    parents = {name.rpartition("/")[0] for name in names}
    while parents:
        found |= parents
        parents = {name.rpartition("/")[0] for name in parents} - found
    return found
