"""What a job took from outside its source and its toolchain: files, packages, and perhaps the unknown.

That is known only once the job has run, so it cannot be part of its key. It is stored beside the job's
result, and looked at again before that is reused.
"""

import contextlib
import functools
import os
import stat
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelmatrix.builder.workspace.programs.read_trace import Use
from wheelmatrix.planning.model import Target
from wheelmatrix.toolchain import requirements
from wheelmatrix.toolchain.lockfile import Pins
from wheelmatrix.util import store
from wheelmatrix.util.errors import WheelmatrixError

_CHANGED_DURING_THE_JOB = ""
"""No path has this fingerprint, so the next build runs the job again."""
_PLAIN_CHARACTERS = "/ +,=:@"


class Seen(NamedTuple):
    """A path, as a job saw it."""

    use: Use
    fingerprint: str
    """All that such a use can learn: that there is no file, or a digest of its bytes, for example."""
    stamp: str = ""
    """A file's inode, size and change time. While they stay the same, it need not be read again."""


class Observation(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a job depended on besides its key."""

    files: dict[str, Seen] = {}
    packages: dict[str, tuple[str, ...]] = {}
    """For the requirements that a backend named as it ran, one to a line: the versions that they gave."""
    gpu_answers: dict[str, str] = {}
    """What it asked about the GPU, and was told. See ``planning.shown_gpus``."""
    doubt: str = ""
    """Why this is not all, as in ``it used the network``. A job with a doubt is never up to date."""

    @property
    def key(self) -> str:
        """One digest, as the paths themselves tell of the build machine and do not belong in a manifest."""
        if not (self.files or self.packages or self.gpu_answers or self.doubt):
            return ""
        fingerprints = {path: seen.fingerprint for path, seen in self.files.items()}
        return store.digest(fingerprints, self.packages | self.gpu_answers, self.doubt)


def fingerprints(uses: Mapping[str, tuple[Use, bool | None]], started: int) -> dict[str, Seen]:
    """How a job saw each path, given its use, whether it was found, and the job's start in nanoseconds."""
    files = {}
    for path, (use, was_found) in sorted(uses.items()):
        stamp = _stamp(path)
        fingerprint = _fingerprint(path, use)
        # This is asked last, so that a change between the steps is noticed as well.
        if _has_changed_since(started, path, use, was_found):
            fingerprint = stamp = _CHANGED_DURING_THE_JOB
        files[_storable(path)] = Seen(use, fingerprint, stamp)
    return files


def joined(of_jobs: Iterable[Observation]) -> Observation:
    """What several jobs depended on. Where two saw a path differently, both views are kept."""
    files: dict[str, Seen] = {}
    packages: dict[str, tuple[str, ...]] = {}
    gpu_answers: dict[str, str] = {}
    doubt = ""
    for observation in of_jobs:
        for path, seen in observation.files.items():
            while files.setdefault(path, seen) != seen:
                path = f"/{path}"  # Another spelling of the same path.
        packages |= observation.packages
        gpu_answers |= observation.gpu_answers
        doubt = doubt or observation.doubt
    return Observation(files=files, packages=packages, gpu_answers=gpu_answers, doubt=doubt)


def changes(observation: Observation, job: Target, pins: Pins) -> list[str]:
    """A phrase for each reason why a job that had this observation is out of date."""
    if observation.doubt:
        return [observation.doubt]
    phrases = [f"{path} changed" for path in changed_files(observation)]
    for wanted, versions in observation.packages.items():
        now = newest(wanted, job, pins)
        if now != versions:
            phrases.append(f"{', '.join(sorted(set(now) - set(versions)) or versions)} is new")
    return phrases


def changed_files(observation: Observation) -> list[str]:
    """The paths that are not as the job saw them."""
    changed = []
    for name, seen in observation.files.items():
        path = _from_storable(name)
        has_same_stamp = bool(seen.stamp) and seen.stamp == _stamp(path)
        if not has_same_stamp and seen.fingerprint != _fingerprint(path, seen.use):
            changed.append(name)
    return changed


def newest(wanted: str, job: Target, pins: Pins) -> tuple[str, ...]:
    """The versions that a job would install now for these requirements. Empty if the index does not say."""
    try:
        return requirements.newest(job, wanted.splitlines(), pins)
    except WheelmatrixError:
        return ()


def _fingerprint(path: str, use: Use) -> str:
    link = ""
    with contextlib.suppress(OSError):
        link = f"link to {_storable(str(Path(path).readlink()))}, "
    try:
        return link + _describe(Path(path), use)
    except OSError:  # To a program, a file that it may not read is as good as missing.
        return link + "absent"


def _describe(path: Path, use: Use) -> str:
    status = path.stat()
    mode = stat.filemode(status.st_mode)
    if use == "list" and stat.S_ISDIR(status.st_mode):
        return store.digest(sorted(os.fsencode(child.name) for child in path.iterdir()))
    if use in ("exists", "link") or not stat.S_ISREG(status.st_mode):
        return mode[0]  # The kind of file.
    if use == "stat":
        return f"{mode} {status.st_size} {status.st_mtime_ns}"
    return f"{mode} {_file_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)}"


@functools.lru_cache(maxsize=1 << 14)
def _file_digest(path: Path, *_version: int) -> str:
    """Many jobs have read the same large library, which is so digested once for each version of it."""
    return store.file_digest(path)


def _stamp(path: str) -> str:
    """Empty for anything but a file. For a link to one, it also covers the link."""
    try:
        status = Path(path).stat()
        own_change = Path(path).lstat().st_ctime_ns
    except OSError:
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns} {own_change}"


def _has_changed_since(started: int, path: str, use: Use, was_found: bool | None) -> bool:
    """Whether a path may differ from what the job saw. No program can set a change time back."""
    if use == "state":
        return False
    try:
        status = Path(path).lstat()
    except OSError:
        return bool(was_found)
    if was_found is False:
        return True
    # A folder's time moves with any file that is made in it, which only a listing shows.
    is_folder = stat.S_ISDIR(status.st_mode)
    is_time_telling = use == "list" if is_folder else use != "exists"
    return is_time_telling and status.st_ctime_ns >= started


def _storable(path: str) -> str:
    """A path as text that JSON can hold, although a file's name need not be UTF-8."""
    return urllib.parse.quote(os.fsencode(path), safe=_PLAIN_CHARACTERS)


def _from_storable(name: str) -> str:
    return os.fsdecode(urllib.parse.unquote_to_bytes(name))
