"""Each job's own copy of the object cache's indexes, which jobs that run side by side cannot overwrite.

For each command, ccache has an index, which it calls a manifest: which headers gave which object. It reads
that before a compile and rewrites it afterwards. So when two Pythons or torches compile one file at the same
time, the one that ends last wipes out the other's line. ccache also asks its further storages before it
compiles, and there the line is still found.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.engine.protocol import HOME
from wheelmatrix.planning.cells import Job
from wheelmatrix.util import store

# A cache entry begins with ccache's magic number, the version of the format, and the entry's type.
_INDEX_HEADER = b"\xcc\xac\x01\x01"


def folder_of(job: Job) -> Path:
    """Where a job's copies lie, beside those of its family's other Pythons."""
    return shim_config.objects_dir() / "indexes" / store.digest(job.family)[:12] / job.python


@contextlib.contextmanager
def attached(own: Path, work: Path, root: str) -> Iterator[None]:
    """Have the job in ``work``, which sees that as ``root``, fill ``own`` and read the folders beside it."""
    own.mkdir(parents=True, exist_ok=True)
    # ccache's list of storages cannot hold a path with spaces, so the family gets a link with a plain name.
    link = f"{HOME}/shim/indexes"
    (work / link).symlink_to(own.parent)
    storages = []
    for folder in sorted(own.parent.glob("*/")):
        access = "umask=000" if folder == own else "read-only"
        storages.append(f"file:{root}/{link}/{folder.name}|{access}")
    shim_config.add_storages(work / HOME, storages, copy_hits=False)

    try:
        yield
    finally:
        _remove_objects(own)


def _remove_objects(folder: Path) -> None:
    """ccache writes the objects to every storage too, and one copy of those is enough."""
    for entry in folder.glob("*/*"):
        with contextlib.suppress(OSError), entry.open("rb") as file:
            if file.read(len(_INDEX_HEADER)) != _INDEX_HEADER:
                entry.unlink()
