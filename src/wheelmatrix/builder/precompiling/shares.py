"""The folders of precompiled objects that a build reads and writes.

Each is a second level of the object cache. An object is found there only under its full key, and ccache
checks its checksum. So a folder that is outdated, damaged or incomplete can cost time and nothing else.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from wheelmatrix.builder.request import Request
from wheelmatrix.builder.workspace import shim_config
from wheelmatrix.engine.protocol import HOME, Engine, Mount, Recipe
from wheelmatrix.source import listing
from wheelmatrix.util import process, store

_OBJECTS = "objects"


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
def attached(shares: Shares, recipe: Recipe, engine: Engine) -> Iterator[Recipe]:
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
