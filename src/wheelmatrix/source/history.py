"""The git repository that a build gets, if it asks git about its checkout.

The build's copy is made from a ``History`` and from git's objects, which never change. So whatever a build
can learn from git is in that value, and counts when we decide whether a wheel is stale. The user's settings
and hooks stay behind: they may hold logins.
"""

import hashlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

import msgspec

from wheelmatrix.source import git
from wheelmatrix.util.errors import FailedError

_NAMES_IN_ONE_COMMAND = 500


class History(msgspec.Struct, frozen=True, kw_only=True):
    """The state of one repository."""

    work_tree: Path
    commit: str
    """Empty before the first commit."""
    branch: str
    """Such as ``refs/heads/main``. Empty if HEAD is detached."""
    refs: tuple[str, ...]
    """Branches and tags, each as ``OBJECT NAME``."""
    shallow: str
    """The commits at which a shallow clone's history ends."""
    index: str
    """A digest of what is staged."""
    modified: frozenset[str]
    """The tracked files that differ from the index."""

    def described(self) -> dict[str, str]:
        """Its parts, by the names under which a build says that they changed."""
        tags = [ref for ref in self.refs if " refs/tags/" in ref]
        branches = [ref for ref in self.refs if " refs/tags/" not in ref]
        return {
            "HEAD": self.commit,
            "index": self.index,
            "list of tags": _digest(tags),
            "list of modified files": _digest(sorted(self.modified)),
            "current branch": _digest([self.branch]),
            "list of branches": _digest(branches),
            "depth": _digest([self.shallow]),
        }


def read(work_tree: Path, not_source: Collection[str] = ()) -> History:
    """The state of a checkout. Edits of the files in ``not_source`` do not make it dirty."""
    refs = git.output(
        work_tree,
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        "refs/heads",
        "refs/remotes",
        "refs/tags",
    )
    shallow_file = _git_path(work_tree, "shallow")
    modified = frozenset(git.names(work_tree, "ls-files", "--modified"))
    return History(
        work_tree=work_tree,
        commit=git.answer(work_tree, "rev-parse", "--quiet", "--verify", "HEAD"),
        branch=git.answer(work_tree, "symbolic-ref", "--quiet", "HEAD"),
        refs=tuple(refs.splitlines()),
        shallow=shallow_file.read_text() if shallow_file.is_file() else "",
        index=_index_digest(work_tree),
        modified=modified.difference(not_source),
    )


def copy(history: History, work_tree: Path) -> None:
    """Make a copy of the source into a repository with this state."""
    object_format = "sha256" if len(history.commit) == 64 else "sha1"
    # An empty template keeps this machine's hooks out, and `packed-refs` below needs the classic format.
    variables = {"GIT_DEFAULT_HASH": object_format, "GIT_DEFAULT_REF_FORMAT": "files"}
    work_tree.mkdir(parents=True, exist_ok=True)
    git.output(work_tree, "init", "--quiet", "--template=", variables=variables)

    git_dir = work_tree / ".git"
    shutil.copytree(_git_path(history.work_tree, "objects"), git_dir / "objects", dirs_exist_ok=True)
    head = f"ref: {history.branch}" if history.branch else history.commit
    (git_dir / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
    (git_dir / "packed-refs").write_bytes(os.fsencode("".join(f"{ref}\n" for ref in history.refs)))
    if history.shallow:
        (git_dir / "shallow").write_text(history.shallow)

    index = _git_path(history.work_tree, "index")
    for file in (index, *index.parent.glob("sharedindex.*")):
        shutil.copyfile(file, git_dir / file.name)
    if _index_digest(work_tree) != history.index:
        cause = f"git's index in {history.work_tree} changed during the build"
        raise FailedError(cause, "run the build again")
    _hide_differences_of_copy(history, work_tree)


def _hide_differences_of_copy(history: History, work_tree: Path) -> None:
    """Make the copy exactly as dirty as the checkout, since that shows in a version.

    The copy lacks the matrix file, may be patched, and has no filters for Git LFS or line endings.
    """
    git.run(work_tree, "update-index", "-q", "--refresh")  # It exits with 1 if any file differs.
    differing = set(git.names(work_tree, "ls-files", "--modified"))
    ours = sorted(differing - history.modified)
    for start in range(0, len(ours), _NAMES_IN_ONE_COMMAND):
        batch = ours[start : start + _NAMES_IN_ONE_COMMAND]
        git.output(work_tree, "update-index", "--assume-unchanged", "--", *batch)


def _git_path(work_tree: Path, name: str) -> Path:
    """Where a part of the repository is. For a submodule or a second work tree, that is not in ``.git``."""
    return work_tree / git.output(work_tree, "rev-parse", "--git-path", name).rstrip("\n")


def _index_digest(work_tree: Path) -> str:
    """A digest of what is staged. The index file itself holds times, which `git status` may rewrite."""
    return _digest([git.output(work_tree, "ls-files", "-z", "--stage")])


def _digest(lines: Collection[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()
