"""Keeping a release's selector in step with the wheels that the index offers."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from wheelmatrix.compat.needs import is_for_gpu
from wheelmatrix.planning.shared_indexes import MAIN
from wheelmatrix.publish.index import catalog
from wheelmatrix.publish.index.catalog import Release, Sdist, Selector
from wheelmatrix.publish.index.storage import Storage
from wheelmatrix.publish.selector import sdist
from wheelmatrix.publish.selector.sdist import WheelLink
from wheelmatrix.release.model import Manifest, WheelRecord
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel import metadata


def update(
    storage: Storage, project: str, release: Release, manifest: Manifest, root: str, wheel: Path | None = None
) -> tuple[Release, dict[str, bytes]]:
    """The release with a selector that downloads from ``root``, and its selectors' bytes by key.

    A release without a ``root``, or without wheels to choose among, is left as it is. The first selector
    describes the project as ``wheel`` does, and later ones as the one before.
    """
    # A yanked variant is no longer chosen. A whole yanked release still serves those who pin it.
    offered = [file for file in release.files if release.yanked or not file.yanked]
    links = {file.file: WheelLink(file.link(root), file.metadata) for file in offered}
    wheels = [record for record in manifest.wheels if record.file in links and sdist.can_deliver(record)]
    if not root or not (wheels or release.selector):
        return release, {}

    old = release.selector.sdist if release.selector else None
    old_data = storage.read(old.key).data if old else None
    if wheel and old_data is None:
        description = bytes(metadata.read_metadata(wheel))
    elif old:
        description = sdist.read_description(catalog.verified(old_data, old.sha256, old.key, storage.name))
    else:
        return release, {}

    # The GPU wheels may be yanked, or still to come.
    has_gpu_wheels = any(map(is_for_gpu, manifest.wheels))
    awaits_gpus = not has_gpu_wheels and any(Toolkit.named_in(cell.label) for cell in manifest.cells)
    new_files = {}

    def selector_among(choices: list[WheelRecord]) -> Sdist:
        built = sdist.build(
            project, release.version, description, choices, links, for_gpus=has_gpu_wheels or awaits_gpus
        )
        entry = Sdist(
            file=built.file,
            sha256=hashlib.sha256(built.data).hexdigest(),
            size=len(built.data),
            requires_python=built.requires_python,
            generation=release.generation,
        )
        new_files[entry.key] = built.data
        return entry

    main = Selector(root=root, sdist=selector_among(wheels), awaits_gpus=awaits_gpus)
    release = replace(release, selector=main)
    # A group's index needs a selector only to replace its CPU variant.
    groups = {index for file in release.files if release.is_fallback(file) for index in file.shared} - {MAIN}
    of_groups = {}
    for index in sorted(groups):
        listed = {file.file for file in release.files if index in file.shared}
        # Whoever installs from a feature's index has asked for that feature.
        of_groups[index] = selector_among(
            [replace(each, feature="") for each in wheels if each.file in listed]
        )
    return replace(release, selector=replace(main, of_groups=of_groups)), new_files
