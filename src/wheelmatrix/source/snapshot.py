"""The files of a package at one moment: listed, digested, and copied afresh for each job.

A job's copy keeps the order of the files' modification times, which tells make and similar tools what to
generate again. It does not keep the times themselves, so that it is the same on every machine. The newest
time is the present, or an earlier build's files outside the job would look up to date.

The order in which git writes the files of a clone means nothing, and depends on when the clock happened to
tick. Those files all count as written at once.
"""

import hashlib
import itertools
import os
import posixpath
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from wheelmatrix.source import digests, fetch, git, history, listing, reader
from wheelmatrix.source.history import History
from wheelmatrix.source.listing import Listing
from wheelmatrix.source.reader import Project
from wheelmatrix.util.errors import FailedError, InputError

_BLOCK_BYTES = 1 << 16

_SECOND = 1_000_000_000
# All in nanoseconds. CMake takes files for the same if their times are less than a second apart.
LONG_PAUSE = _SECOND
_SHORT_PAUSE = 1_000
_LONGEST_PAUSE_OF_GIT = _SECOND // 2
_CLOCK_TICK = 10_000_000  # A file that is written now may get a time that much earlier.


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """A source, and all that a build can learn about it."""

    root: Path
    package: str
    """The package's folder, relative to ``root``."""
    project_folder: str = "."
    """The folder that is ``{project}`` to the build, relative to ``root``."""
    project: Project
    files: dict[str, digests.Entry]
    """Each file, link and empty folder, by its name under ``root``."""
    time_offsets: dict[str, int]
    """How much newer than the oldest file each file is in a copy, in nanoseconds."""
    files_from: Path
    """Where those files are: ``root``, or a patched copy of it."""
    archive: Path | None = None
    """The sdist that ``root`` was unpacked from, if it was."""
    repositories: dict[str, History] = {}
    """The checkout and its submodules, by their folder. Empty for a build that does not ask git."""
    work_trees: tuple[str, ...] = ()
    """The folders under ``root`` that have a ``.git``."""
    can_get_repository: bool = False
    """Whether it lies in a checkout whose repository the build gets if it turns out to run git."""
    digest: str
    """The digest of the files alone, without git's history."""
    release: str = ""
    """The digest that all cells of a package have, on all machines. See ``release_digests``."""
    code: str = ""
    """The same, without the documentation."""
    checkout: str = ""
    """With ``repositories``: the digest of the files as they came, and of their commits."""
    version: str = ""
    """What replaces the project's version, with ``{version}`` standing for that. Empty if nothing does."""
    warnings: tuple[str, ...] = ()

    @property
    def package_in_project(self) -> str:
        """The package's folder, relative to ``project_folder``."""
        return posixpath.relpath(self.package, self.project_folder)

    @property
    def git(self) -> dict[str, str]:
        """What a build can learn from git, in named parts. Empty if it gets no repository."""
        parts = {}
        for folder, repository in self.repositories.items():
            where = f" in {folder}" if folder else ""
            for name, state in repository.described().items():
                parts[name + where] = state
        return parts


def take(
    package: Path,
    root: Path | None = None,
    *,
    skip: Collection[Path] = (),
    extra_files: Collection[Path] = (),
    with_history: bool = False,
) -> Snapshot:
    """The source of the package in a folder.

    ``root`` is a folder above it that the build needs too. The files and folders in ``skip`` are left out,
    and those in ``extra_files`` are taken even if git ignores them. ``with_history`` gives the build git's
    history, and makes the top of the checkout the root.
    """
    project = reader.read(package)
    root = root or package
    if not package.is_relative_to(root):
        raise InputError(f"the package {package} is not inside the source {root}", "correct `source:`")

    found = _list_files(root, package, skip, extra_files)
    warnings = listing.omission_warnings(found, root, package)

    repositories = {}
    if with_history and found.is_checkout:
        # A repository is only whole with all of its work tree.
        top = Path(git.output(root, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        if top != root:
            warnings = listing.omission_warnings(_relative_to_top(found, root, top), top, package)
            root = top
            found = _list_files(root, package, skip, extra_files)
        repositories = _histories(root, found, skip)
    elif with_history:
        warnings += _missing_history_warnings(root)

    read = digests.of_files(root, found.files)
    package_name = package.relative_to(root).as_posix()
    return Snapshot(
        root=root,
        package=package_name,
        project=project,
        files=read.entries,
        time_offsets=_time_offsets(read.times, found.committed),
        files_from=root,
        work_trees=tuple(
            name for name in (".", *sorted(found.submodules)) if (root / name / ".git").exists()
        ),
        repositories=repositories,
        digest=digests.of_tree(read.entries, package_name),
        warnings=tuple(warnings),
    )


def of_sdist(archive: Path) -> Snapshot:
    """The snapshot of a whole sdist. Its author chose the files, so none is left out."""
    folder = fetch.unpack(archive)
    read = digests.of_files(folder, listing.everything(folder))
    return Snapshot(
        root=folder,
        package=".",
        project=reader.read(folder),
        files=read.entries,
        time_offsets=_time_offsets(read.times, {}),
        files_from=folder,
        archive=archive,
        digest=digests.of_tree(read.entries, "."),
    )


def lies_in_repository(root: Path) -> bool:
    return any((folder / ".git").exists() for folder in (root, *root.parents))


def copy(snapshot: Snapshot, target: Path, *, whole_seconds: bool = False) -> None:
    """Make a fresh copy that is exactly what was digested. ``whole_seconds`` is for its files' times."""
    copy_files(snapshot, target)
    _set_times(snapshot.time_offsets, snapshot.files, target, whole_seconds=whole_seconds)
    # A submodule comes before the repository above it, which asks it whether it is dirty.
    for folder in sorted(snapshot.repositories, reverse=True):
        history.copy(snapshot.repositories[folder], target / folder)


def copy_files(snapshot: Snapshot, target: Path) -> None:
    """Make a copy without git's history."""
    for folder in {name.rpartition("/")[0] for name in snapshot.files}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name, entry in snapshot.files.items():
        path = target / name
        if entry.kind == "link":
            path.symlink_to(entry.link_target)
        elif entry.kind == "empty-folder":
            path.mkdir(exist_ok=True)
        else:
            _copy_file(snapshot.files_from / name, path, entry)


def _list_files(root: Path, package: Path, skip: Collection[Path], extra_files: Collection[Path]) -> Listing:
    found = listing.of_project(root, package, skip)
    if not extra_files:
        return found

    names = set(found.files)
    for path in extra_files:
        if not path.is_relative_to(root):
            fix = "set `source` to a folder that holds both"
            raise InputError(f"extra-files: {path} is not inside the source {root}", fix)
        name = path.relative_to(root).as_posix()
        if path.is_dir() and not path.is_symlink():
            names.update(listing.everything(root, name))
        else:
            names.add(name)
    found.files = list(names)

    # A folder from which `extra-files` takes some files needs no warning about the others.
    decided = listing.with_parents(names)
    found.left_out = [name for name in found.left_out if name not in decided]
    return found


def _relative_to_top(found: Listing, folder: Path, top: Path) -> Listing:
    """What a listing of ``folder`` left out, named from ``top``."""
    prefix = folder.relative_to(top).as_posix()
    return Listing(
        left_out=[f"{prefix}/{name}" for name in found.left_out],
        missing_submodules=[f"{prefix}/{name}" for name in found.missing_submodules],
    )


def _histories(root: Path, found: Listing, skip: Collection[Path]) -> dict[str, History]:
    not_source = [path.relative_to(root).as_posix() for path in skip if path.is_relative_to(root)]
    repositories = {"": history.read(root, not_source)}
    for submodule in found.submodules:
        repositories[submodule] = history.read(root / submodule)
    return repositories


def _missing_history_warnings(root: Path) -> list[str]:
    """A warning, if the build will ask git in vain although its source lies in a repository."""
    if not lies_in_repository(root):
        return []
    if not git.is_installed():
        return ["the project asks git about its history, and the build gets none; install git"]
    return [f"the project asks git about its history, and the build gets none: git tracks no file in {root}"]


def _time_offsets(times: Mapping[str, int], committed: Mapping[str, str]) -> dict[str, int]:
    """How much newer than the oldest each file is in a copy. Those with 0 are left out.

    ``committed`` has the files that are as git has them, each with the folder of its repository.
    """
    found = {}
    offset = 0
    names = sorted(sorted(times), key=times.__getitem__)
    for earlier, name in itertools.pairwise(names):
        pause = times[name] - times[earlier]
        is_of_one_repository = name in committed and committed[name] == committed.get(earlier)
        # git writes files in the order of their names.
        is_one_checkout = is_of_one_repository and earlier < name and pause < _LONGEST_PAUSE_OF_GIT
        if pause and not is_one_checkout:
            offset += LONG_PAUSE if pause >= LONG_PAUSE else _SHORT_PAUSE
        if offset:
            found[name] = offset
    return found


def _set_times(
    offsets: Mapping[str, int], names: Iterable[str], folder: Path, *, whole_seconds: bool
) -> None:
    """Give the files of a copy their times. One that travels in a tar archive needs ``whole_seconds``."""
    if whole_seconds:
        seconds = {offset: rank * _SECOND for rank, offset in enumerate(sorted(set(offsets.values())), 1)}
        offsets = {name: seconds[offset] for name, offset in offsets.items()}
    oldest = time.time_ns() - _CLOCK_TICK - max(offsets.values(), default=0)
    for name in names:
        modified = oldest + offsets.get(name, 0)
        os.utime(folder / name, ns=(modified, modified), follow_symlinks=False)


def _copy_file(original: Path, path: Path, entry: digests.Entry) -> None:
    """Copy a file, and check on the way that it is still the one that was digested."""
    sha256 = hashlib.sha256()
    is_there = original.is_file()
    if is_there:
        with original.open("rb") as source, path.open("wb") as target:
            while block := source.read(_BLOCK_BYTES):
                sha256.update(block)
                target.write(block)
            os.fchmod(target.fileno(), 0o755 if entry.is_executable else 0o644)
    if not is_there or sha256.hexdigest() != entry.sha256:
        raise FailedError(f"{original} changed during the build", "run the build again")
