"""Lending the packages of other site folders, such as a shared torch, to a test environment.

They are linked in, not put on the path, as a wheel finds NVIDIA's libraries relative to itself.
"""

import csv
from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name


def installed(sites: Sequence[Path]) -> dict[str, str]:
    """The version of each distribution, by its normalised name. The first site wins."""
    return {_name(info): _version(info) for site in reversed(sites) for info in site.glob("*.dist-info")}


def lend(sites: Sequence[Path], target: Path, project: str) -> None:
    """Link into ``target`` what it lacks, except other copies of ``project`` and editable installs."""
    for site in sites:
        present = installed([target])
        skipped = {info.name for info in site.glob("*.dist-info") if _name(info) in present}
        skipped.update(path.name for path in site.glob("*editable*") if path.is_file())
        for info in site.glob("*.dist-info"):
            if _name(info) == canonicalize_name(project):
                skipped.update(_top_names(info))
        _link(site.resolve(), target, skipped)


def _link(source: Path, target: Path, skipped: Collection[str] = ()) -> None:
    for entry in source.iterdir():
        link = target / entry.name
        if entry.name in skipped or entry.name == "__pycache__" or link.is_symlink():
            continue
        if not link.exists():
            link.symlink_to(entry)
        elif entry.is_dir() and _is_namespace(link):
            _link(entry, link)


def _is_namespace(folder: Path) -> bool:
    """Whether several distributions may share this folder, as they do ``nvidia``."""
    return folder.is_dir() and (folder.name == "nvidia" or not (folder / "__init__.py").exists())


def _top_names(info: Path) -> set[str]:
    try:
        lines = (info / "RECORD").read_text(errors="replace").splitlines()
    except OSError:
        return set()
    return {row[0].partition("/")[0] for row in csv.reader(lines) if row}


def _name(info: Path) -> str:
    return canonicalize_name(info.stem.rpartition("-")[0])


def _version(info: Path) -> str:
    return info.stem.rpartition("-")[2]
