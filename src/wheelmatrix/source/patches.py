"""Applying the matrix's ``patches``. They change a copy in the cache, and never the user's files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.source import digests, fetch, git, listing, reader, snapshot
from wheelmatrix.source.snapshot import Snapshot
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError, UnavailableError

# Inside a repository, `git apply` would take paths from its top and pass over the others in silence.
_NO_REPOSITORY = {"GIT_DIR": os.devnull}


def digest_of(patch: Path) -> str:
    if not patch.is_file():
        raise InputError(f"the patch {patch} does not exist", "name it relative to the matrix file")
    return store.file_digest(patch)


def apply(source: Snapshot, patches: Sequence[Path]) -> Snapshot:
    """The source with these patches applied in order."""
    if not git.is_installed():
        raise UnavailableError("`patches` needs git", "install git")

    def fill(entry: Path) -> None:
        snapshot.copy_files(source, entry / "source")
        for patch in patches:
            _apply(patch, source, entry)
        fetch.seal(entry)

    key = store.digest(source.digest, source.project_folder, [digest_of(patch) for patch in patches])
    patched = store.cached_folder("sources", f"patched-{key[:24]}", fill, fetch.is_sealed) / "source"
    files = digests.of_files(patched, listing.everything(patched)).entries
    # A patch may well change the build requirements.
    project = reader.read(patched / source.package)
    # The patched files are the newest, and none of them is newer than another.
    newest = max(source.time_offsets.values(), default=0) + snapshot.LONG_PAUSE
    changed = [name for name, entry in files.items() if entry != source.files.get(name)]
    return replace(
        source,
        files=files,
        time_offsets=source.time_offsets | dict.fromkeys(changed, newest),
        files_from=patched,
        project=project,
        digest=digests.of_tree(files, source.package),
    )


def _apply(patch: Path, source: Snapshot, entry: Path) -> None:
    """Apply a patch with the first line ending and starting folder that fit. git applies all or nothing."""
    attempt = entry / "attempt.patch"
    reasons = []
    for content in _with_either_line_ending(patch.read_bytes()):
        attempt.write_bytes(content)
        for folder, options in _starting_points(source, content):
            arguments = ["apply", "--whitespace=nowarn", *options, str(attempt)]
            result = git.run(entry / "source" / folder, *arguments, variables=_NO_REPOSITORY)
            if result.ok:
                attempt.unlink()
                return
            reasons.append(git.reason(result))
    raise InputError(
        f"the patch {patch} does not apply: {reasons[0]}",
        "make it again with `git diff` against this source, or remove it from `patches`",
    )


def _with_either_line_ending(content: bytes) -> list[bytes]:
    """A patch as it is, and as it was before an editor or a Windows checkout changed its line ends."""
    repaired = content.replace(b"\r\n", b"\n")
    if not repaired.endswith(b"\n"):
        repaired += b"\n"
    return list(dict.fromkeys([content, repaired]))


def _starting_points(source: Snapshot, content: bytes) -> Iterator[tuple[str, list[str]]]:
    """The folders that a patch's paths may start from, each with the options that say so."""
    # `git diff` names files from the top of the checkout, which may lie above the source.
    prefix = git.answer(source.root, "rev-parse", "--show-prefix")
    if prefix and os.fsencode(f" b/{prefix}") in content:
        yield ".", [f"-p{prefix.count('/') + 1}"]
    for folder in dict.fromkeys([source.project_folder, source.package, "."]):
        # Paths with no a/ and b/ before them are from `diff -u` or `git diff --no-prefix`.
        has_git_prefixes = b"+++ b/" in content or b"--- a/" in content
        if not has_git_prefixes:
            yield folder, ["-p0"]
        yield folder, ["-p1"]
