"""The wheels of a matrix's packages, as the cells that depend on them get them.

``planning.packages`` says which cell's wheel another needs. This module knows where that wheel is.
"""

import dataclasses
import functools
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelmatrix.builder.request import PublishedWheel
from wheelmatrix.builder.sources import Sources
from wheelmatrix.planning import packages
from wheelmatrix.planning.model import Plan, Target
from wheelmatrix.planning.packages import Dependency, Packages
from wheelmatrix.toolchain import lockfile, runtime
from wheelmatrix.util import process, store
from wheelmatrix.verify import sibling_wheels
from wheelmatrix.wheel import inventory, linkage, metadata
from wheelmatrix.wheel.model import Inventory


@dataclasses.dataclass(frozen=True)
class Sibling:
    """A wheel of another package of the matrix."""

    dependency: Dependency
    path: Path
    sha256: str

    @property
    def files(self) -> tuple[Path, ...]:
        """What to install, so that a requirement of the project's name is met."""
        return sibling_wheels.with_alias(self.path, self.dependency.project)

    @property
    def contents(self) -> Inventory:
        return _contents(self.path, self.sha256)

    @property
    def library_folders(self) -> dict[str, str]:
        """For the name of each of its shared libraries, the folder of site-packages that holds it."""
        folders = {}
        for file in self.contents.native:
            if linkage.is_shared_library(file.path) and (installed := runtime.in_site_packages(file.path)):
                folder, name = posixpath.split(installed)
                folders[name] = folder
        return folders


class Siblings:
    """Finds each cell's siblings among the wheels that are current so far, and in the index."""

    def __init__(self, graph: Packages, published: Mapping[str, PublishedWheel]) -> None:
        self._graph = graph
        self._published = published
        self._built: dict[str, tuple[Path, str]] = {}
        self._once = process.Once()

    def provide(self, cell_ids: Iterable[str], wheel: Path, sha256: str) -> None:
        """Note that a wheel is the current one of these cells."""
        self._built |= dict.fromkeys(cell_ids, (wheel, sha256))

    def of(self, target: Target) -> tuple[Sibling, ...]:
        """Those of a cell's siblings that are there. Where the index has one, users will get that."""
        found = []
        for dependency in self._graph.of(target):
            if published := self._published.get(dependency.spec.id):
                download = functools.partial(_download, published)
                found.append(Sibling(dependency, *self._once(published, download)))
            elif dependency.spec.id in self._built:
                found.append(Sibling(dependency, *self._built[dependency.spec.id]))
        return tuple(found)

    def lacking(self, target: Target) -> list[Dependency]:
        """The dependencies of a cell that have no wheel yet."""
        present = self._published.keys() | self._built.keys()
        return [dependency for dependency in self._graph.of(target) if dependency.spec.id not in present]


def graph_of(plan: Plan) -> Packages:
    """The dependencies between a plan's packages, for a command that builds nothing."""
    pins = lockfile.Pins(lockfile.read(lockfile.path_for(plan.file)))
    return Packages(plan, Sources(plan, pins).project)


def requirements_of(siblings: Sequence[Sibling], target: Target) -> list[Requirement]:
    """What these wheels need from an index, by their own metadata. The job has torch and ROCm already."""
    present = {"torch", *(each.dependency.project for each in siblings)}
    present |= {canonicalize_name(each.contents.name) for each in siblings}
    found = []
    for sibling in siblings:
        extras = {extra for requirement in sibling.dependency.asked for extra in requirement.extras}
        lines = [line for line in sibling.contents.requires if not linkage.rocm_packages([line])]
        for requirement in metadata.requirements(lines):
            is_present = canonicalize_name(requirement.name) in present
            if not is_present and packages.applies(requirement, target, extras):
                requirement.marker = None
                found.append(requirement)
    return found


def _download(published: PublishedWheel) -> tuple[Path, str]:
    path = published.download()
    return path, store.file_digest(path)


@functools.lru_cache(maxsize=64)
def _contents(wheel: Path, _sha256: str) -> Inventory:
    return inventory.read(wheel)
