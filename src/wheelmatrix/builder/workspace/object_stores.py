"""The storages behind a job's object cache: precompiled shares, and its own copy of ccache's indexes.

An object is found there only under its full key, and ccache checks its checksum. So a storage that is
outdated, damaged or incomplete can cost time and nothing else.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from wheelmatrix.builder.request import Request
from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.engine.protocol import HOME, Engine, Mount, Recipe
from wheelmatrix.planning.model import Compile
from wheelmatrix.source import listing
from wheelmatrix.util import process, store

_OBJECTS = "objects"

# A cache entry begins with ccache's magic number, the version of the format, and the entry's type.
_INDEX_HEADER = b"\xcc\xac\x01\x01"


class Shares(NamedTuple):
    """Folders of cache entries."""

    read: tuple[Path, ...] = ()
    written: Path | None = None
    """It is read too, so that a second attempt goes on where the first one stopped."""


def open_shares(request: Request, note: Callable[[str], object]) -> Shares:
    """Find the shares that a request names, and make the folder for the one that it writes."""
    read = []
    for folder in request.precompiled:
        # A CI service may download each share into a folder of its own, under the one that is named.
        found = [*folder.glob(f"{_OBJECTS}/"), *sorted(folder.glob(f"*/{_OBJECTS}/"))]
        if not found:
            note(f"{folder} holds no precompiled objects; what is missing will be compiled")
        read += [path.resolve() for path in found]

    target = request.output if request.precompile else request.save_precompiled
    if target is None:
        return Shares(tuple(read))
    written = target.resolve() / _OBJECTS
    written.mkdir(parents=True, exist_ok=True)
    if not (target / listing.OUTPUT_MARK).exists():
        store.write(target / listing.OUTPUT_MARK, "{}\n")  # So that no build takes the folder for source.
    return Shares(tuple(path for path in read if path != written), written)


@contextlib.contextmanager
def with_shares(shares: Shares, recipe: Recipe, engine: Engine) -> Iterator[Recipe]:
    """The recipe, with the shares behind its object cache."""
    mounts = [Mount(path) for path in dict.fromkeys(shares.read)]
    if shares.written:
        mounts.insert(0, Mount(shares.written, writable=True))

    storages = []
    for number, mount in enumerate(mounts):
        # ccache's list of storages cannot hold a path with spaces, so each gets a link with a plain name.
        link = f"{HOME}/shim/share-{number}"
        (recipe.work / link).symlink_to(mount.path)
        access = "umask=022" if mount.writable else "read-only"
        storages.append(f"file:{engine.root(recipe.work)}/{link}|{access}")
    if storages:
        shim_config.add_storages(recipe.work / HOME, storages, copy_hits=shares.written is not None)

    try:
        yield replace(recipe, mounts=(*recipe.mounts, *mounts))
    finally:
        if shares.written:
            with process.cleaning_up():
                engine.reclaim(shares.written)


def index_folder(job: Compile) -> Path:
    """Where a job's copies lie, beside those of its family's other Pythons."""
    return shim_config.objects_dir() / "indexes" / store.digest(job.family)[:12] / job.python


@contextlib.contextmanager
def with_own_indexes(own: Path, work: Path, root: str) -> Iterator[None]:
    """Have the job in ``work``, which sees that as ``root``, fill ``own`` and read the folders beside it.

    For each command, ccache has an index, which it calls a manifest: which headers gave which object. It
    reads that before a compile and rewrites it afterwards. So when two Pythons or torches compile one file
    at once, the one that ends last wipes out the other's line. ccache also asks its further storages before
    it compiles, and there the line is still found.
    """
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
