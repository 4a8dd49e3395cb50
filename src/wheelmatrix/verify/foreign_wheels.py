"""Taking wheels that were built elsewhere, for any OS, into a wheelhouse's release."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelmatrix import wheelhouse
from wheelmatrix.release import evidence, files, records
from wheelmatrix.release.model import GPU_LEVELS, Evidence, Level, WheelRecord
from wheelmatrix.util import store
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import gpu_rule
from wheelmatrix.vendors.toolkit import CPU, Toolkit
from wheelmatrix.verify import foreign_labels, static_level
from wheelmatrix.wheel import inventory, names


def add(places: Sequence[Path], folder: Path, label: str = "") -> list[WheelRecord]:
    """Copy wheels, or the wheels of folders, into ``folder`` and its manifest. Returns their records.

    Nothing is written if one of them does not belong there. ``label`` replaces what their names say.
    """
    sources: dict[str, tuple[Path, WheelRecord]] = {}
    for path in _wheel_files(places):
        record = _examine(path)
        _require_same_bytes(record, sources, path)
        sources[record.file] = (path, record)

    with store.folder_locked(folder):
        manifest = files.read_or_empty(folder)
        # Deleting an added wheel is how it is taken out again.
        kept = [wheel for wheel in manifest.wheels if not wheel.added or (folder / wheel.file).exists()]
        wheels = {wheel.file: wheel for wheel in kept}
        built = [wheel for wheel in kept if wheel.cell]

        failures = [result for result in evidence.all_failures(manifest) if result.level != "static"]
        # One wheel of each project and version stands for the release, so that adding is not quadratic.
        release = {(_project(wheel), _public_version(wheel)): wheel for wheel in built or kept}
        source_of = {_project(wheel): wheel.provenance.source for wheel in built if wheel.provenance}

        for _path, record in sources.values():
            record = evidence.combine(_labelled(record, label, built), failures)
            record = replace(record, added_to=source_of.get(_project(record), ""))
            _require_same_release(record, list(release.values()), folder)
            _require_room(record, wheels.get(record.file), folder)
            wheels[record.file] = _joined(wheels.get(record.file), record)
            if not built:
                release[_project(record), _public_version(record)] = record

        store.sweep(folder)
        new = {
            file: path
            for file, (path, record) in sources.items()
            if not store.has_digest(folder / file, record.sha256)
        }
        with_added = replace(manifest, wheels=tuple(wheels.values()))
        wheelhouse.commit(folder, evidence.with_failures_of([manifest], with_added), new)
    return [wheels[file] for file in sources]


def is_of_another_version(added: WheelRecord, release: Iterable[WheelRecord]) -> bool:
    """Whether the release has wheels of this one's project, and all of them have another version."""
    versions = {_public_version(wheel) for wheel in release if _project(wheel) == _project(added)}
    return bool(versions) and _public_version(added) not in versions


def _wheel_files(places: Sequence[Path]) -> list[Path]:
    paths = []
    for place in places:
        if place.is_dir():
            inside = sorted(place.rglob("[!.]*.whl"))
            if not inside:
                raise InputError(f"{place} holds no wheel", "name the wheels, or a folder that holds them")
            paths += inside
        else:
            paths.append(place)
    return paths


def _examine(path: Path) -> WheelRecord:
    """The wheel's record, with the static level's result. No other level can have run."""
    name = names.parse(path.name)
    contents = inventory.read(path)
    name.check_is(contents.name, contents.version)
    record = replace(
        records.describe(path, contents),
        file=unquote(path.name),
        torch=foreign_labels.pinned_torch(contents.requires),
        added=True,
    )

    is_for_linux = not name.platform.startswith(("win", "macosx"))
    reason = (
        "`wheelmatrix smoke` runs it" if is_for_linux else f"wheelmatrix cannot test {name.platform} wheels"
    )
    untested: list[Level] = ["import", "cpu"]
    if gpu_rule.holds_kernels(record.libraries):
        untested += GPU_LEVELS
    results = [Evidence(level=level, status="not-run", reason=reason) for level in untested]
    return evidence.add(record, [static_level.audit(path, contents), *results])


def _labelled(record: WheelRecord, chosen_label: str, built: Sequence[WheelRecord]) -> WheelRecord:
    """The record with the project, label and toolkit under which it joins the built wheels."""
    name = records.name_of(record.file)
    project, suffix = foreign_labels.split_suffix(name.name)
    if project not in {_project(wheel) for wheel in built}:
        project, suffix = name.name, ""

    # Built wheels of the same name and version are the same variant, if they are all of one.
    same_name = [wheel for wheel in built if records.name_of(wheel.file)[:2] == (name.name, name.version)]
    if same_name:
        project = same_name[0].project
    their_labels = {wheel.label for wheel in same_name}
    shared_label = their_labels.pop() if len(their_labels) == 1 else ""

    stated_label = chosen_label or Version(name.version).local or suffix or name.variant
    toolkit = foreign_labels.toolkit(stated_label) or _toolkit_of_code(record, stated_label)
    label = chosen_label or shared_label or stated_label
    if not label and toolkit:
        label = toolkit.label
    record = replace(
        record,
        project=project,
        label=label,
        toolkit=str(toolkit) if toolkit else "",
        torch=foreign_labels.torch(label) or record.torch,
        cpu_level=foreign_labels.cpu_level(label),
    )

    for twin in built:
        if (twin.project, twin.label) != (project, label):
            continue
        record = replace(record, index_folder=twin.index_folder)
        if stated_label:
            return replace(record, torch=twin.torch, feature=twin.feature, arch_set=twin.arch_set)
    return record


def _toolkit_of_code(record: WheelRecord, label: str) -> Toolkit | None:
    """The one CUDA that compiled all the wheel's kernels, or ``cpu`` if nothing hints at a GPU."""
    if not record.libraries:
        return None if label else CPU
    return gpu_rule.common_toolkit(record.libraries)


def _joined(known: WheelRecord | None, record: WheelRecord) -> WheelRecord:
    """Adding the same bytes again loses nothing that was known of them."""
    if known is None:
        return record
    if known.cell:
        return known
    return evidence.combine(record, [result for result in known.evidence if result.level != "static"])


def _require_same_bytes(
    record: WheelRecord, sources: dict[str, tuple[Path, WheelRecord]], path: Path
) -> None:
    if record.file in sources:
        other_path, other = sources[record.file]
        if other.sha256 != record.sha256:
            raise InputError(
                f"{other_path} and {path} are two different files of one name", "add one of them"
            )


def _require_same_release(record: WheelRecord, release: Sequence[WheelRecord], folder: Path) -> None:
    if is_of_another_version(record, release):
        versions = sorted(
            {str(_public_version(wheel)) for wheel in release if _project(wheel) == _project(record)}
        )
        raise InputError(
            f"{record.file} has another version than the release in {folder}, which is {', '.join(versions)}",
            "build it from the same source, or add it to another folder",
        )
    built_projects = sorted({_project(wheel) for wheel in release if wheel.cell})
    if built_projects and _project(record) not in built_projects:
        raise InputError(
            f"{record.file} is of another project than the release in {folder}, which is of "
            f"{', '.join(built_projects)}",
            "add it to a folder of its own",
        )


def _require_room(record: WheelRecord, known: WheelRecord | None, folder: Path) -> None:
    target = folder / record.file
    if known and known.cell and known.sha256 != record.sha256:
        raise InputError(f"{record.file} is also the wheel of the cell {known.cell}", "leave one of them out")
    if (known and known.sha256 != record.sha256) or (
        target.exists() and not store.has_digest(target, record.sha256)
    ):
        raise InputError(f"{target} is there already, with other bytes", "to replace it, delete it first")


def _project(wheel: WheelRecord) -> str:
    return canonicalize_name(wheel.project or records.name_of(wheel.file).name)


def _public_version(wheel: WheelRecord) -> Version:
    return names.public_version(records.name_of(wheel.file).version)
