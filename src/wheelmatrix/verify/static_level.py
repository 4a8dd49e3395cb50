"""The static level: a finished wheel is what its name, its metadata and its cells claim.

This module checks its names, libraries, size and RECORD, and that a combined wheel kept what each of its
parts needs. ``static_archs`` checks its GPU code, and ``static_tags`` its tags.
"""

import base64
import csv
import hashlib
import posixpath
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipInfo

from packaging.utils import canonicalize_name, canonicalize_version

from wheelmatrix.compat import rule
from wheelmatrix.compat.needs import Needs
from wheelmatrix.lint import room
from wheelmatrix.machine_facts import Machine, Version
from wheelmatrix.planning.model import WheelSpec
from wheelmatrix.release.model import Evidence, WheelRecord
from wheelmatrix.util import store, text
from wheelmatrix.util.errors import FailedError, InputError, UnavailableError
from wheelmatrix.vendors import gpu_rule, sonames
from wheelmatrix.vendors.code import GpuLibrary
from wheelmatrix.verify import attempt, foreign_labels, static_archs, static_tags
from wheelmatrix.version import __version__
from wheelmatrix.wheel import archive, inventory, linkage, names
from wheelmatrix.wheel.model import Inventory

_STRONG_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_LARGEST_RECORD = 64 << 20


class AuditedPart(NamedTuple):
    """One toolkit's build, as it was before it was combined."""

    label: str
    wheel: Path
    kept: Collection[str]
    """Its files that are in the combined wheel, byte for byte."""


class _RecordMismatches(NamedTuple):
    unlisted: list[str]
    missing: list[str]
    altered: list[str]


class _RecordRow(NamedTuple):
    hash: str
    """As in ``sha256=47DEQpj8``."""
    size: str


def audit(
    wheel: Path,
    inventory: Inventory,
    spec: WheelSpec | None = None,
    own: Collection[str] | None = None,
    parts: Sequence[AuditedPart] = (),
    optional: Collection[str] = (),
    borrowed: Sequence[GpuLibrary] = (),
) -> Evidence:
    """Check a wheel without running it. ``own`` are the members that the build compiled.

    The reason of a failure has one line for each fault. Without a spec, the wheel is held against itself.
    Each of a combined wheel's ``parts`` has been checked against its toolkit and archs already.
    ``borrowed`` are the GPU libraries of other packages, if the wheel is only their bindings.
    """
    if own is None:
        own = {library.path for library in inventory.libraries if not sonames.is_vendored(library.path)}
    own = inventory.libraries_among(own)
    if spec:
        optional = spec.part_of(spec.cells[0]).smoke.optional
    compiled = [library for library in inventory.libraries if library.path in own]
    copied = [library for library in inventory.libraries if library.path not in own]

    def test() -> str:
        name = names.parse(wheel.name)
        faults: list[str] = []
        if parts:
            faults += [fault for part in parts for fault in _part_faults(part, wheel, inventory)]
        elif spec:
            if borrowed:
                faults += static_archs.faults_of_bindings(spec, borrowed)
            else:
                faults += static_archs.faults(spec, compiled, copied)
            faults += _label_faults(name, spec)
        elif _is_labelled_cpu(name):
            faults += static_archs.faults_of_cpu_wheel(inventory.libraries)
        faults += static_tags.faults(name, inventory, None if parts else spec)
        faults += _library_faults(inventory)
        faults += _name_faults(name, inventory)
        faults += _requirement_faults(inventory)
        faults += _record_faults(wheel, inventory)
        if spec:
            faults += _size_faults(wheel, inventory, spec)
        try:
            faults += static_tags.module_faults(wheel, name, inventory, optional)
        except UnavailableError:  # abi3audit could not tell, and a known fault says more.
            if not faults:
                raise
        if not faults:
            faults += _refusals_of_check(inventory, None if parts else spec)

        if faults:
            raise FailedError("\n".join(faults))
        if spec and not parts:
            static_archs.require_readable(spec, compiled)
        if not spec:
            _require_sign_of_gpu(name, inventory)
        return ""

    return attempt.record("static", test, sha256=store.file_digest(wheel))


def is_of_earlier_version(record: WheelRecord) -> bool:
    """Whether another wheelmatrix built and audited a wheel. It may have made fewer checks."""
    return record.provenance is not None and record.provenance.wheelmatrix not in ("", __version__)


def _part_faults(part: AuditedPart, wheel: Path, combined: Inventory) -> Iterator[str]:
    """Where another part's file has replaced one that held this part's GPU code, or that loaded it."""
    contents = inventory.read(part.wheel)
    with_kernels = {each.path for each in contents.libraries if gpu_rule.holds_kernels([each])}
    needed_now = {file.path: file.needed for file in combined.native}

    losses = _lost_loaders(part, wheel, with_kernels.intersection(part.kept))
    for file in contents.native:
        for name in set(file.needed).difference(needed_now.get(file.path, ())):
            if sonames.is_vendors(name) or sonames.find(name, sonames.NVIDIA_DRIVER):
                losses[file.path] = f"loads {name}"
    for library in contents.libraries:
        if library.path in with_kernels:
            losses[library.path] = f"holds its GPU code ({', '.join(library.listed_archs)})"

    for path, role in sorted(losses.items()):
        if path not in part.kept:
            yield (
                f"the combined wheel lacks {part.label}'s {path}, which {role}: `combine-prefer` chose "
                "another part's file; have the project put the toolkit in that file's name"
            )


def _lost_loaders(part: AuditedPart, wheel: Path, libraries: Collection[str]) -> dict[str, str]:
    """The part's files that name one of its GPU libraries, and were replaced by a file that does not."""
    losses = {}
    with archive.opened(part.wheel) as before, archive.opened(wheel) as after:
        for path in before.members.keys() & after.members.keys() - set(part.kept):
            if ".dist-info/" in path:
                continue
            lost, winner = (b"".join(each.chunks(each.members[path])) for each in (before, after))
            for name in map(posixpath.basename, libraries):
                stem = name.partition(".")[0].encode()
                if stem in lost and stem not in winner:
                    losses[path] = f"loads {name}"
    return losses


def _label_faults(name: names.WheelName, spec: WheelSpec) -> Iterator[str]:
    places = {"local": name.version.partition("+")[2], "suffix": name.name}
    labelled = places.get(spec.packaging.naming)
    if labelled is None:
        return
    # The project's own local version may come first, as in 1.0+g12ab.cu128.
    if not f"-{canonicalize_name(labelled)}".endswith(f"-{canonicalize_name(spec.label)}"):
        yield f"{name.name} {name.version} lacks the label {spec.label}; build this cell again"


def _is_labelled_cpu(name: names.WheelName) -> bool:
    local_version = name.version.partition("+")[2]
    return "cpu" in local_version.split(".")


def _library_faults(inventory: Inventory) -> Iterator[str]:
    driver_libraries = []
    torch_libraries = []
    absolute_rpaths = []
    for file in inventory.native:
        if sonames.find(file.path, sonames.NVIDIA_DRIVER):
            driver_libraries.append(file.path)
        is_torch_itself = file.path.startswith("torch/")
        if sonames.find(file.path, sonames.TORCH) and not is_torch_itself:
            torch_libraries.append(file.path)
        absolute_rpaths += [f"{rpath} in {file.path}" for rpath in file.rpaths if rpath.startswith("/")]

    if driver_libraries:
        yield (
            f"the wheel vendors the driver ({text.first_few(driver_libraries)}), which must be the "
            "machine's own; keep it out with `repair.exclude`"
        )
    if torch_libraries:
        yield (
            f"the wheel vendors torch's libraries ({text.first_few(torch_libraries)}), which must be the "
            "installed torch's; set `torch`, or keep them out with `repair.exclude`"
        )
    if absolute_rpaths:
        yield (
            f"an absolute RPATH names the build machine ({text.first_few(absolute_rpaths)}); "
            "use paths from $ORIGIN, or remove it with `patchelf --remove-rpath`"
        )


def _name_faults(name: names.WheelName, inventory: Inventory) -> Iterator[str]:
    folder_project, _, folder_version = inventory.dist_info.removesuffix(".dist-info").rpartition("-")
    claims = {
        "the file name": (name.name, name.version),
        "METADATA": (inventory.name, inventory.version),
        "the dist-info folder": (folder_project, folder_version),
    }
    distinct = {
        (canonicalize_name(project), canonicalize_version(version)) for project, version in claims.values()
    }
    if len(distinct) > 1:
        said = ", ".join(f"{place} says {project} {version}" for place, (project, version) in claims.items())
        yield f"{said}; installers need all three to agree, so rebuild the wheel instead of renaming it"


def _requirement_faults(inventory: Inventory) -> Iterator[str]:
    for requirement in inventory.requires:
        # ssh://git@host names a user, and no secret.
        if text.hide_logins(requirement) != requirement and "ssh://git@" not in requirement:
            yield (
                f"its requirement {text.hide_logins(requirement)} holds a login or a query, which would be "
                "published with the wheel; leave those to the installer's settings"
            )


def _record_faults(wheel: Path, inventory: Inventory) -> Iterator[str]:
    fix = "pack the wheel again with `wheel pack`"
    try:
        mismatches = _check_record(wheel, inventory.dist_info)
    except InputError as error:
        yield f"RECORD cannot be checked: {error.cause}; {fix}"
        return
    wordings = {
        "does not list": mismatches.unlisted,
        "lists the missing file": mismatches.missing,
        "has the wrong hash or size for": mismatches.altered,
    }
    for wording, members in wordings.items():
        if members:
            named = text.first_few(members)
            yield f"RECORD {wording} {named}, so the wheel was changed after its build; {fix}"


def _check_record(wheel: Path, dist_info: str) -> _RecordMismatches:
    """The members that are not as RECORD says. ``InputError`` is raised if RECORD cannot be read."""
    # installer's validate_record passes a wheel whose RECORD lists a file that is missing.
    record_name = f"{dist_info}/RECORD"
    with archive.opened(wheel) as zipped:
        members = {name: member for name, member in zipped.members.items() if not member.is_dir()}
        if record_name not in members or members[record_name].file_size > _LARGEST_RECORD:
            raise InputError("it is missing, or too large")
        rows = _read_record_rows(b"".join(zipped.chunks(members[record_name])))

        # RECORD cannot hold its own hash, nor that of its signatures.
        hashed = members.keys() - {record_name, f"{record_name}.jws", f"{record_name}.p7s"}
        altered = [
            name for name in hashed & rows.keys() if not _matches_record(zipped, members[name], rows[name])
        ]
    return _RecordMismatches(
        unlisted=sorted(hashed - rows.keys()),
        missing=sorted(rows.keys() - members.keys()),
        altered=sorted(altered),
    )


def _read_record_rows(record: bytes) -> dict[str, _RecordRow]:
    try:
        lines = list(csv.reader(record.decode().splitlines()))
    except (UnicodeError, csv.Error) as error:
        raise InputError(str(error)) from None

    rows = {}
    for fields in filter(None, lines):
        path, stated_hash, size, *_ = (*fields, "", "")
        # Some tools on Windows write its separator, and installers accept that.
        path = path.replace("\\", "/")
        if not path.endswith("/"):
            rows[path] = _RecordRow(stated_hash, size)
    return rows


def _matches_record(zipped: archive.Archive, member: ZipInfo, row: _RecordRow) -> bool:
    algorithm, _, expected = row.hash.partition("=")
    if algorithm not in _STRONG_HASHES or row.size not in ("", str(member.file_size)):
        return False
    digest = hashlib.new(algorithm)
    for chunk in zipped.chunks(member):
        digest.update(chunk)
    actual = base64.urlsafe_b64encode(digest.digest()).decode()
    return actual.rstrip("=") == expected.rstrip("=")


def _size_faults(wheel: Path, inventory: Inventory, spec: WheelSpec) -> Iterator[str]:
    limit = spec.expect.max_size
    if limit is None or inventory.size <= limit:
        return
    cause = f"the wheel is {text.size(inventory.size)}, over the max-size of {text.size(limit)}"
    if inventory.arch_bytes:
        largest_first = sorted(inventory.arch_bytes.items(), key=lambda item: item[1], reverse=True)
        sizes = ", ".join(f"{arch} {text.size(count)}" for arch, count in largest_first)
        cause += f" (GPU code before zipping: {sizes})"
    yield f"{cause}; {room.how_to_fit(wheel, limit)}"


def _refusals_of_check(inventory: Inventory, spec: WheelSpec | None) -> Iterator[str]:
    """What ``check`` would refuse on a machine that the wheel claims: the cell's, with a new glibc."""
    needs = Needs.of_inventory(inventory)
    for library in needs.executable_stack:
        yield (
            f"{library} asks for an executable stack, which glibc 2.41 and later refuse to load; mark each "
            "assembly file with a .note.GNU-stack section, or link with `-Wl,-z,noexecstack` in LDFLAGS. For "
            "a prebuilt library, run `patchelf --clear-execstack` on it"
        )
    if spec is None:
        return
    machine = Machine(python=spec.python, torch=Version(spec.torch))
    for mismatch in rule.mismatches(needs, machine):
        yield f"`check` refuses it for its own cell ({mismatch.reason}); correct its metadata or the matrix"


def _require_sign_of_gpu(name: names.WheelName, inventory: Inventory) -> None:
    """Raise ``UnavailableError`` if a wheel is labelled for a GPU, and looks like a CPU build."""
    label = name.version.partition("+")[2] or name.variant
    toolkit = foreign_labels.toolkit(label)
    if toolkit is None or not toolkit.is_for_gpu or not inventory.native:
        return
    needed = linkage.external_libraries(inventory)
    links_gpu_library = any(map(sonames.may_be_for_gpus, needed))
    if not (inventory.libraries or inventory.skipped or inventory.kernel_sources or links_gpu_library):
        raise UnavailableError(
            f"its label {label} names {toolkit.title}, but no GPU code was found in it",
            "if it makes its kernels at run time, publish it with --allow-untested",
        )
