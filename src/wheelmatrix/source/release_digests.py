"""The digest by which the wheels of one release are known to come from one source.

A published release keeps its digest for ever, and may gain wheels years later. So a scheme never changes.
A new one gets the next number, and wheels also record what the older schemes make of their source.

======  =================================================================================================
1       The files, and ``git describe`` for a project that takes its version from git. It has no prefix.
2       The files, the commits for a build that may ask git, and the matrix's edits. It has no prefix.
3       ``3:`` and scheme 2 without the commits. A wheel whose build asked git records them apart.
======  =================================================================================================

A second digest leaves out the documentation, which may change while a release still gains wheels.
"""

import os
import re
from collections.abc import Collection

from wheelmatrix.source import digests, git, reader
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import store

# Prose at the top or in a folder of documents, what illustrates it there, and the settings of CI. Prose in
# any other place may be a package's data, and a script or a header is code wherever it lies.
_DOCUMENTATION = re.compile(
    r"""
    (?:[^/]+ | .*/readme[^/]*) \.(?:md|rst|adoc)
    | (?:readme|changelog|changes|history|news|authors|contributors)(?:\.txt)?
    | docs?/.* \.(?:md|rst|adoc|txt|html|css|ipynb|png|jpe?g|gif|svg|pdf)
    | \.github/.* \.(?:md|ya?ml)
    | (?:\.gitlab-ci|\.readthedocs|mkdocs)\.ya?ml
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MATRIX = re.compile(r"^builds:(?s:.*)\b(?:cuda|rocm|cpu|pure):", re.MULTILINE)


def current(source: Snapshot, edits: Collection[str]) -> str:
    """The digest of an unpatched source. ``edits`` stands for the matrix's patches and versions."""
    return f"3:{_with_edits(source.digest, edits)}"


def of_code(source: Snapshot, patches: Collection[str]) -> str:
    """Like ``current``, without the version, any matrix file, and the documentation of source and package."""
    code = {}
    for name, entry in source.files.items():
        names = (name, name.removeprefix(f"{source.package}/"))
        is_matrix = name.endswith((".yaml", ".yml")) and _MATRIX.search(reader.read_text(source.root / name))
        if entry.kind != "empty-folder" and not (is_matrix or any(map(_DOCUMENTATION.fullmatch, names))):
            code[name] = entry
    return f"1:{_with_edits(digests.of_tree(code, source.package), patches)}"


def of_checkout(source: Snapshot) -> str:
    """The digest of the files with their commits.

    Two CI machines may have fetched other branches and tags of one commit, and their shards must merge.
    """
    commits = [(repository.commit, repository.index) for repository in source.repositories.values()]
    return digests.of_tree(source.files, source.package, commits)


def former(source: Snapshot, edits: Collection[str]) -> set[str]:
    """The digests that the older schemes give an unpatched source."""
    found = {_with_edits(of_checkout(source), edits)}
    if not edits:  # Scheme 1 is older than `patches` and `version`.
        found |= _scheme_1(source)
    return found


def _with_edits(digest: str, edits: Collection[str]) -> str:
    return store.digest(digest, sorted(edits)) if edits else digest


def _scheme_1(source: Snapshot) -> set[str]:
    files = []
    for name in sorted(source.files, key=lambda name: name.split("/")):
        if source.files[name].kind != "empty-folder":
            files.append((os.fsencode(name), source.files[name].encode()))

    versions = [""]
    if source.repositories:
        described = git.answer(source.root, "describe", "--tags", "--long", "--always", "--abbrev=40")
        tags = git.run(source.root, "tag", "--merged").output
        # An edit of the matrix file made a checkout dirty, and is how a release gains a wheel.
        versions = [f"{described}\n{tags}", f"{described}-dirty\n{tags}"]
    return {store.digest(files, source.package, version) for version in versions}
