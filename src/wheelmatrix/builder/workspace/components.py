"""Which packages of others a repaired wheel holds code of, and their licences."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from wheelmatrix.builder.command_log import Record
from wheelmatrix.builder.workspace.programs import find_packages
from wheelmatrix.builder.workspace.programs.find_packages import Package, Report
from wheelmatrix.vendors import sonames
from wheelmatrix.wheel import archive, licences, sbom
from wheelmatrix.wheel.rewrite import Bundled
from wheelmatrix.wheel.sbom import Component

# A distribution states one licence for all of GCC, and its libraries have their own.
_GCC_RUNTIMES = ("gcc", "gcc_eh", "gcc_s", "stdc++", "stdc++fs", "supc++", "gomp", "gfortran", "atomic")
_LICENCES_IN_GCC = {
    **{f"lib{name}": "GPL-3.0-or-later WITH GCC-exception-3.1" for name in _GCC_RUNTIMES},
    "libquadmath": "LGPL-2.1-or-later",
}
_UNSAFE_IN_A_NAME = re.compile(r"[^\w.+/-]|\.(?=\.)", re.ASCII)


def find(
    wheel: Path,
    fingerprints: Mapping[str, str],
    commands: Sequence[Record],
    records: Path,
    own_projects: Collection[str],
) -> Bundled:
    """``fingerprints`` has that of each native file's host code, and ``records`` is the job's folder."""
    report = Report(copied={}, namesakes={}, archives={})
    if (records / find_packages.REPORT).exists():
        report = json.loads((records / find_packages.REPORT).read_bytes())

    packages = {}
    libraries = defaultdict(set)
    for library, found in _libraries(fingerprints, commands, report):
        package = found or Package(name=library, version="", purl="", licence="", texts={})
        if package["name"] not in own_projects:
            key = package["name"], package["version"]
            packages[key] = package
            libraries[key].add(library)

    components = []
    texts: dict[str, bytes] = {}
    for key, package in sorted(packages.items()):
        folder = "-".join(filter(None, key))
        files = {
            _UNSAFE_IN_A_NAME.sub("_", f"{folder}/{name}"): text for name, text in package["texts"].items()
        }
        texts |= {name: text.encode("latin-1") for name, text in files.items()}
        components.append(_component(package, sorted(libraries[key]), sorted(files)))
    return Bundled((*components, *_known_only_to_auditwheel(wheel, components)), texts)


def joined(parts: Iterable[Bundled]) -> Bundled:
    """What a combined wheel holds."""
    components: set[Component] = set()
    texts: dict[str, bytes] = {}
    for part in parts:
        components.update(part.components)
        texts |= part.texts
    return Bundled(tuple(sorted(components)), texts)


def _libraries(
    fingerprints: Mapping[str, str], commands: Sequence[Record], report: Report
) -> Iterator[tuple[str, Package | None]]:
    """The file name of each library that came from outside the project, with its package if that is known."""
    archives_by_link: dict[str, set[str]] = defaultdict(set)
    for command in commands:
        if command.host_fingerprint:
            archives_by_link[command.host_fingerprint].update(command.archives)
    # The output of `cc -r` goes into a later link, and nothing shows which.
    of_partial_links = {path for command in commands if "-r" in command.argv for path in command.archives}

    for path, fingerprint in fingerprints.items():
        name = posixpath.basename(path)
        copied = report["copied"].get(name)
        package = copied or report["namesakes"].get(name)
        # Libraries of data alone all have one fingerprint, so a package's record says more.
        if fingerprint in archives_by_link and not (copied and copied["purl"]):
            for archive_path in archives_by_link[fingerprint] | of_partial_links:
                yield posixpath.basename(archive_path), report["archives"].get(archive_path)
        elif package or name in report["copied"] or sonames.is_vendored(path):
            yield sonames.without_hash(name), package


def _component(package: Package, libraries: Sequence[str], licence_files: Sequence[str]) -> Component:
    licence = licences.as_expression(package["licence"])
    of_gcc = [_LICENCES_IN_GCC.get(library.partition(".")[0], "") for library in libraries]
    if all(of_gcc):
        licence = " AND ".join(sorted(set(of_gcc)))
    elif not licence and licence_files and all(map(sonames.is_vendors, libraries)):
        licence = licences.as_expression(package["name"])  # The vendor's own terms, which its text gives.
    return Component(
        name=package["name"],
        version=package["version"],
        purl=package["purl"],
        licence=licence,
        libraries=tuple(libraries),
        licence_files=tuple(licence_files),
    )


def _known_only_to_auditwheel(wheel: Path, known: Sequence[Component]) -> list[Component]:
    """auditwheel asks more package managers than we do."""
    names = {component.name for component in known}
    with archive.opened(wheel) as members:
        return [component for component in sbom.found_by_auditwheel(members) if component.name not in names]
