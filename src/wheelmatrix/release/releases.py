"""A manifest as releases: one for each project and version that it holds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix.release.merge import built_cells
from wheelmatrix.release.model import Manifest, SdistRecord, WheelRecord
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors.toolkit import Toolkit
from wheelmatrix.wheel import names

Key = TypeVar("Key", bound=Hashable)

_DEFAULT_LABEL = "default"


class ProjectRelease(NamedTuple):
    """One version of one project. In its manifest every wheel has a name, a version and a label."""

    project: str
    version: str
    """Without a local part."""
    manifest: Manifest


def split(manifest: Manifest) -> list[ProjectRelease]:
    """The releases that a manifest holds."""
    wheels = sorted(map(identified, manifest.wheels), key=lambda wheel: wheel.file)
    # Nothing says to which release a cell without a wheel belongs, so each release keeps it.
    unbuilt = {cell.id for cell in manifest.cells} - built_cells(wheels)
    unbuilt -= {each.cell for each in manifest.published}

    found = []
    for (project, version), own_wheels in group_by(wheels, _project_and_version).items():
        own_cells = built_cells(own_wheels) | unbuilt
        cells = tuple(cell for cell in manifest.cells if cell.id in own_cells)
        sdists = tuple(sdist for sdist in manifest.sdists if _is_sdist_of(sdist, project, version))
        own_manifest = replace(
            manifest, wheels=tuple(own_wheels), sdists=sdists, cells=cells, former_failures=()
        )
        found.append(ProjectRelease(project, version, own_manifest))
    return found


def group_by(
    wheels: Iterable[WheelRecord], key: Callable[[WheelRecord], Key]
) -> dict[Key, list[WheelRecord]]:
    """The wheels under each key, in the order in which they came."""
    groups: dict[Key, list[WheelRecord]] = defaultdict(list)
    for wheel in wheels:
        groups[key(wheel)].append(wheel)
    return dict(groups)


def toolkit_of(wheel: WheelRecord) -> Toolkit | None:
    """The toolkit that a wheel was built with; None for a wheel that was built by something else."""
    if not wheel.toolkit:
        return None
    try:
        return Toolkit.from_name(wheel.toolkit)
    except ValueError:
        raise InputError(f"the manifest gives {wheel.file} the unknown toolkit {wheel.toolkit!r}") from None


def _is_sdist_of(sdist: SdistRecord, project: str, version: str) -> bool:
    same_release = names.public_version(sdist.version) == Version(version)
    return canonicalize_name(sdist.name) == project and same_release


def _project_and_version(wheel: WheelRecord) -> tuple[str, str]:
    return wheel.project, Version(wheel.version).public


def identified(wheel: WheelRecord) -> WheelRecord:
    """The record with the name and version that an installer reads from the file name, and a label."""
    parsed = names.parse(wheel.file)
    return replace(
        wheel,
        file=unquote(wheel.file),
        name=parsed.name,
        project=canonicalize_name(wheel.project or parsed.name),
        version=parsed.version,
        label=wheel.label or _label_of_foreign_wheel(wheel, parsed),
    )


def _label_of_foreign_wheel(wheel: WheelRecord, parsed: names.WheelName) -> str:
    """A wheel that was built by something else is filed under whatever sets it apart."""
    toolkit = toolkit_of(wheel)
    toolkit_label = toolkit.label if toolkit else ""
    return parsed.variant or Version(parsed.version).local or toolkit_label or _DEFAULT_LABEL
