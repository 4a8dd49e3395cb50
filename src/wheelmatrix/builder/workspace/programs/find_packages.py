"""Finds the package, and so the licence, of each library that a repaired wheel may have taken in.

``find_packages.py FOLDER`` runs at the end of a build, since a container's packages are gone after it.
FOLDER holds the wheel. The answers go to ``records/packages.json``, where ``components`` reads them.
"""

import contextlib
import functools
import importlib.metadata
import json
import platform
import posixpath
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

REPORT = "packages.json"
COPIES = "copies"
"""A line for each library that the repair copied in: its new name, and where it came from."""

_LICENCE_FILE = re.compile(r"(?:^|[._-])(?:licen[cs]e|copying|copyright|eula|notice)", re.IGNORECASE)
_CODE_SUFFIXES = (".py", ".pyc", ".h", ".hpp", ".c", ".cpp", ".so", ".a", ".cmake")
_COMMON_LICENCE = re.compile(r"/usr/share/common-licenses/[\w.-]*\w")
# In Debian's format: the licence of a paragraph about some files, other than the packaging.
_LICENCE_OF_FILES = re.compile(r"^Files:(?!\s*debian/).*\n(?:.+\n)*?License:[ \t]*(.+)", re.MULTILINE)
_LICENCES_OF_AN_SDK = ("LICENSE", "LICENSE.txt", "LICENSE.md", "LICENCE", "COPYING", "EULA.txt")
# As in SDK/targets/x86_64-linux/lib.
_DEEPEST_IN_AN_SDK = 4


class Package(TypedDict):
    name: str
    version: str
    purl: str
    licence: str
    """As it is declared; empty if it is not."""
    texts: dict[str, str]
    """Its licence files, by name."""


class Report(TypedDict):
    copied: dict[str, Package | None]
    """By file name, the members that the repair copied in."""
    namesakes: dict[str, Package | None]
    """By file name, the other members that are named like a library of the toolchain."""
    archives: dict[str, Package | None]
    """By path, the static archives that the build's links took code from."""


def package_of(file: Path, home: Path) -> Package | None:
    """The package that installed a file. Failing that, the folder above it that has a licence."""
    installs = [(home / name).resolve() for name in ("toolchain", "site", "torch")]
    for folder in file.parents:
        # A folder that is listed becomes an input of the job, so one such as /tmp must not be.
        may_be_a_site = folder.name.endswith("-packages") or any(map(folder.is_relative_to, installs))
        found = _conda_package(file, folder) or (_python_package(file, folder) if may_be_a_site else None)
        if found:
            return found
    own_folders = {home.parent, (home.parent / "project").resolve(), home.parent / "checkout"}
    return _debian_package(file) or _rpm_package(file) or _unpacked_sdk(file, own_folders)


def _conda_package(file: Path, prefix: Path) -> Package | None:
    record = _conda_records(prefix).get(str(file.relative_to(prefix)))
    if record is None:
        return None
    # Our own prefixes keep this part of a package. Any other has it in conda's cache, if that is still there.
    info = prefix / "conda-meta/info" / record["name"]
    if not info.is_dir():
        info = Path(record.get("extracted_package_dir", prefix), "info")
    licence = record.get("license") or ""
    with contextlib.suppress(OSError):
        licence = json.loads((info / "index.json").read_bytes()).get("license") or licence

    texts = _texts((info / "licenses").rglob("*"), info / "licenses")
    # Some packages install their licence, and keep only their recipe's there.
    texts |= _texts(prefix / name for name in record["files"] if "share/licenses/" in name)
    qualifiers = f"build={quote(record['build'])}&subdir={record.get('subdir', '')}"
    purl = f"pkg:conda/{record['name']}@{quote(record['version'])}?{qualifiers}"
    return Package(name=record["name"], version=record["version"], purl=purl, licence=licence, texts=texts)


@functools.cache
def _conda_records(prefix: Path) -> dict[str, dict[str, str]]:
    """The record of each file's package."""
    records = [json.loads(path.read_bytes()) for path in sorted((prefix / "conda-meta").glob("*.json"))]
    return {name: record for record in records for name in record.get("files", ())}


def _python_package(file: Path, site: Path) -> Package | None:
    """It goes by the file's name alone, since a toolchain merges NVIDIA's wheels into one tree."""
    for folder in sorted(site.glob("*.dist-info")):
        distribution = importlib.metadata.Distribution.at(folder)
        if f"/{file.name}," not in (distribution.read_text("RECORD") or ""):
            continue
        headers = distribution.metadata.json
        # The older field may hold a whole licence.
        licence = str(headers.get("license_expression") or headers.get("license", ""))
        licence = "" if "\n" in licence or licence == "UNKNOWN" else licence
        files = [*filter(_is_licence, folder.iterdir()), *(folder / "licenses").rglob("*")]
        name = re.sub(r"[-_.]+", "-", distribution.name).lower()
        purl = f"pkg:pypi/{name}@{quote(distribution.version)}"
        texts = {path.removeprefix("licenses/"): text for path, text in _texts(files, folder).items()}
        return Package(name=name, version=distribution.version, purl=purl, licence=licence, texts=texts)
    return None


def _debian_package(file: Path) -> Package | None:
    # /lib leads to /usr/lib, and a package lists only one of the two.
    spellings = dict.fromkeys([str(file), str(file).removeprefix("/usr")])
    owners = filter(None, (_ask("dpkg-query", "--search", spelling) for spelling in spellings))
    owner = next(owners, "").strip().rpartition("\n")[2].partition(": ")[0].partition(",")[0]
    if not owner:
        return None
    name = owner.partition(":")[0]
    version = _ask("dpkg-query", "--show", "--showformat=${Version}", owner)
    texts = _texts([Path("/usr/share/doc", name, "copyright")])
    notice = texts.get("copyright", "")
    texts |= _texts(map(Path, _COMMON_LICENCE.findall(notice)))
    # The notice is that of a whole source package. With several licences, it does not say which is ours.
    stated = set(_LICENCE_OF_FILES.findall(notice))
    licence = stated.pop() if len(stated) == 1 else ""
    purl = f"pkg:deb/{_distribution()}/{quote(name)}@{quote(version)}"
    return Package(name=name, version=version, purl=purl, licence=licence, texts=texts)


def _rpm_package(file: Path) -> Package | None:
    answer = _ask("rpm", "--query", "--file", r"--qf=%{NAME}\n%{VERSION}-%{RELEASE}\n%{LICENSE}\n", str(file))
    if not answer:
        return None
    name, version, licence = answer.splitlines()[:3]
    texts = _texts(filter(_is_licence, map(Path, _ask("rpm", "--query", "--list", name).splitlines())))
    purl = f"pkg:rpm/{_distribution()}/{quote(name)}@{quote(version)}"
    return Package(name=name, version=version, purl=purl, licence=licence, texts=texts)


def _unpacked_sdk(file: Path, own_folders: set[Path]) -> Package | None:
    for folder in file.parents[:_DEEPEST_IN_AN_SDK]:
        # The licence in those is the project's own, and one directly below the root is no SDK's.
        if folder in own_folders or len(folder.parts) <= 2:
            break
        if texts := _texts(folder / name for name in _LICENCES_OF_AN_SDK):
            return Package(name=file.name.partition(".")[0], version="", purl="", licence="", texts=texts)
    return None


def _is_licence(path: Path) -> bool:
    return bool(_LICENCE_FILE.search(path.name)) and path.suffix not in _CODE_SUFFIXES


def _texts(files: Iterable[Path], root: Path | None = None) -> dict[str, str]:
    """The bytes of each file as Latin-1, which JSON can carry whatever their encoding."""
    return {
        str(file.relative_to(root or file.parent)): file.read_bytes().decode("latin-1")
        for file in sorted(files)
        if file.is_file()
    }


def _distribution() -> str:
    with contextlib.suppress(OSError):
        return platform.freedesktop_os_release()["ID"]
    return "linux"


def _ask(*argv: str) -> str:
    """What a program prints; nothing if it is missing, or fails."""
    if not shutil.which(argv[0]):
        return ""
    result = subprocess.run(argv, capture_output=True, text=True, errors="replace")
    return result.stdout if result.returncode == 0 else ""


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []


def main(folder: str) -> None:
    home = Path(sys.argv[0]).absolute().parents[1]
    records = home / "records"

    @functools.cache
    def find(path: str) -> Package | None:
        return package_of(Path(path).resolve(), home)

    report = Report(copied={}, namesakes={}, archives={})
    origins = dict(map(json.loads, _lines(records / COPIES)))
    library_path = json.loads((home / "auditwheel.json").read_text())["library_path"]
    for wheel in Path(folder).glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            names = {posixpath.basename(member) for member in archive.namelist() if ".so" in member}
        for name in names:
            namesakes = filter(Path.is_file, (Path(each, name) for each in library_path))
            if name in origins:
                report["copied"][name] = find(origins[name])
            elif namesake := next(namesakes, None):
                report["namesakes"][name] = find(str(namesake))
    for line in _lines(records / "commands"):
        with contextlib.suppress(json.JSONDecodeError):  # A kill may cut a line short.
            report["archives"] |= {path: find(path) for path in json.loads(line).get("archives", ())}
    (records / REPORT).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
