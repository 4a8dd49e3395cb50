"""The folder in TMPDIR that holds the jobs' working folders."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wheelmatrix.util import store, text
from wheelmatrix.util.errors import UnavailableError

_PLAIN_PATH = re.compile(r"[\w/.-]+", re.ASCII)


def root() -> Path:
    """The folder in which jobs work.

    Compilers hash their source's path, so it is the same in every run. Build systems break on spaces and
    quotes, so a TMPDIR that has any is passed over.
    """
    parent = Path(tempfile.gettempdir()).resolve()
    if not _PLAIN_PATH.fullmatch(str(parent)):
        parent = Path("/tmp")
    folder = parent / f"wheelmatrix-{os.getuid()}"
    with naming_a_full_disk(parent):
        folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise UnavailableError(f"{folder} belongs to another user", "set TMPDIR to a folder of your own")
    return folder


def check_programs_can_run() -> None:
    """Refuse a TMPDIR or a cache on a file system from which no program may be started."""
    folders = {"TMPDIR": root().parent, "WHEELMATRIX_CACHE_DIR": store.cache_dir()}
    for variable, folder in folders.items():
        if folder.exists() and os.statvfs(folder).f_flag & os.ST_NOEXEC:
            raise UnavailableError(
                f"{folder} is mounted noexec, and a build must run programs from it",
                f"set {variable} to a folder on another file system",
            )


def remove_abandoned() -> None:
    """Delete the working folders of runs that were killed."""
    for work in root().glob("*/"):
        with contextlib.suppress(OSError), store.locked(work.with_suffix(".lock"), store.give_up):
            store.remove(work)


@contextlib.contextmanager
def naming_a_full_disk(tmpdir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # shutil.copytree gathers its errors as text, with no number.
        is_full = any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))
        if not is_full:
            raise
        raise UnavailableError(
            f"TMPDIR, where jobs work, is full: {tmpdir} holds {text.size(shutil.disk_usage(tmpdir).total)}",
            "free some space there, or set TMPDIR to a folder on a larger disk",
        ) from None
