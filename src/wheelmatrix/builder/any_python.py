"""Telling whether a finished release could have set ``python-tag: py3``, so that the report may say so."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from packaging.tags import Tag

from wheelmatrix.release.model import Manifest
from wheelmatrix.util.errors import WheelmatrixError
from wheelmatrix.verify import static_tags
from wheelmatrix.wheel import archive, inventory, linkage, names

# Bytecode, and the names of files and libraries that belong to one Python.
_OF_ONE_PYTHON = re.compile(r"\.pyc$|(?:cpython-|\bcp|python)3\.?\d")


def would_serve_any_python(manifest: Manifest, folder: Path) -> bool:
    """Whether ``python-tag: py3`` would give a finished release wheels that serve every Python."""
    by_variant = defaultdict(list)
    for record in manifest.wheels:
        name = names.parse(record.file)
        if record.cell and all(tag.interpreter != "py3" for tag in name.tags):
            by_variant[name.name, record.label, name.platform].append(folder / record.file)
    if manifest.failed or not by_variant:
        return False
    try:
        return all(map(_are_for_any_python, by_variant.values()))
    except WheelmatrixError:
        return False  # What the libraries need cannot be read, and the setting would fail for that.


def _are_for_any_python(wheels: Sequence[Path]) -> bool:
    """Whether the first of one variant's wheels could stand for those of all Pythons."""
    first = wheels[0]
    checksums = _checksums(first)
    if any(map(_OF_ONE_PYTHON.search, checksums)) or linkage.python_api_use(first):
        return False
    contents = inventory.read(first)
    if any(map(_OF_ONE_PYTHON.search, linkage.external_libraries(contents))):
        return False

    # A build may write other code or other requirements for each Python.
    may_differ = {f"{contents.dist_info}/WHEEL", f"{contents.dist_info}/RECORD"}
    for other in wheels[1:]:
        differing = {member for member, _ in checksums.items() ^ _checksums(other).items()}
        if not differing <= may_differ:
            return False

    name = names.parse(first.name)
    retagged = name._replace(tags=frozenset(Tag("py3", "none", tag.platform) for tag in name.tags))
    return not any(static_tags.module_faults(first, retagged, contents, optional=()))


def _checksums(wheel: Path) -> dict[str, int]:
    with archive.opened(wheel) as contents:
        return {name: member.CRC for name, member in contents.members.items()}
