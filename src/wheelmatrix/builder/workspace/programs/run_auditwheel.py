"""The ``auditwheel`` of a build: the real one, with the job's settings, whatever the repair command is.

It also lets the libraries of a wheel find one another: CMake strips RPATHs when it installs, and auditwheel
would then fail, or copy in a second of each.
"""

import json
import os
import platform
import posixpath
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypedDict

_ELF_MAGIC = b"\x7fELF"


class Settings(TypedDict):
    """What ``auditwheel.json`` in the job's home holds."""

    platform: str
    """The wheel's, which in a cross build is not this machine's."""
    policy: str
    """A platform tag, or ``auto``."""
    options: list[str]
    """For ``auditwheel repair``."""
    library_path: list[str]


def missing_rpaths(
    member: str, needed: Iterable[str], rpaths: Iterable[str], libraries: Collection[str]
) -> list[str]:
    """The RPATH entries that a member of a wheel lacks, in order to find the wheel's own ``libraries``.

    A needed library comes from the member's own folder, or else from the only folder that has it.
    """
    own_folder = _folder_of(member)
    searched = set()
    for entry in rpaths:
        expanded = entry.replace("${ORIGIN}", own_folder).replace("$ORIGIN", own_folder)
        searched.add(posixpath.normpath(expanded))

    added = []
    for name in needed:
        holders = {_folder_of(library) for library in libraries if posixpath.basename(library) == name}
        if holders & searched:
            continue
        if own_folder in holders:
            searched.add(own_folder)
            added.append("$ORIGIN")
        elif len(holders) == 1:
            (holder,) = holders
            searched.add(holder)
            added.append(f"$ORIGIN/{posixpath.relpath(holder, own_folder)}")
    return added


def _folder_of(member: str) -> str:
    return posixpath.dirname(f"/{member}")


def _connect_libraries(wheel: Path, scratch: Path, patchelf: str) -> Path:
    """The wheel, or if it lacks RPATHs a copy that has them. auditwheel will write its RECORD anew."""
    with zipfile.ZipFile(wheel) as archive:
        # What lies in NAME.data is installed elsewhere, so no relative path leads to it.
        members = [name for name in archive.namelist() if not name.partition("/")[0].endswith(".data")]
        libraries = [name for name in members if posixpath.basename(name).startswith("lib") and ".so" in name]
        if not libraries:
            return wheel

        patched = {}
        for number, member in enumerate(members):
            copy = scratch / str(number)
            if _extract_elf(archive, member, copy) and _add_rpaths(member, copy, libraries, patchelf):
                patched[member] = copy
            else:
                copy.unlink(missing_ok=True)
        if not patched:
            return wheel
        _write_with_replacements(archive, patched, scratch / wheel.name)
    return scratch / wheel.name


def _extract_elf(archive: zipfile.ZipFile, member: str, target: Path) -> bool:
    """Extract a member if it is an ELF file, and say whether it is."""
    with archive.open(member) as content:
        if content.read(len(_ELF_MAGIC)) != _ELF_MAGIC:
            return False
        with target.open("wb") as file:
            file.write(_ELF_MAGIC)
            shutil.copyfileobj(content, file)
    return True


def _add_rpaths(member: str, copy: Path, libraries: Collection[str], patchelf: str) -> bool:
    """Give the copy of a member the RPATHs that it lacks, and say whether it lacked any."""

    def ask(question: str) -> str:
        return subprocess.run([patchelf, question, copy], capture_output=True, text=True).stdout.strip()

    rpaths = [entry for entry in ask("--print-rpath").split(":") if entry]
    added = missing_rpaths(member, ask("--print-needed").split(), rpaths, libraries)
    if added:
        subprocess.run([patchelf, "--force-rpath", "--set-rpath", ":".join(added + rpaths), copy], check=True)
        sys.stderr.write(f"wheelmatrix: added {':'.join(added)} to the RPATH of {member}\n")
    return bool(added)


def _write_with_replacements(archive: zipfile.ZipFile, replacements: dict[str, Path], target: Path) -> None:
    """Copy an archive. Nothing is compressed, since auditwheel unpacks it at once."""
    with zipfile.ZipFile(target, "w") as output:
        for original in archive.infolist():
            entry = zipfile.ZipInfo(original.filename, original.date_time)
            entry.external_attr = original.external_attr
            replacement = replacements.get(original.filename)
            content = replacement.open("rb") if replacement else archive.open(original)
            with content, output.open(entry, "w", force_zip64=True) as file:
                shutil.copyfileobj(content, file)


def main() -> None:
    home = Path(sys.argv[0]).absolute().parents[1]
    settings: Settings = json.loads((home / "auditwheel.json").read_text())
    sys.path.insert(0, str(home / "auditwheel"))

    library_path = list(settings["library_path"])
    if of_project := os.environ.get("AUDITWHEEL_LD_LIBRARY_PATH"):
        library_path.append(of_project)
    os.environ["AUDITWHEEL_LD_LIBRARY_PATH"] = ":".join(library_path)
    os.environ["AUDITWHEEL_PLAT"] = settings["policy"]
    # auditwheel can repair a wheel of any platform, but lets one name only the policies of its own.
    platform.machine = lambda: settings["platform"]

    with tempfile.TemporaryDirectory() as scratch:
        if "repair" in sys.argv[1:3]:  # It may come after --verbose.
            after_command = sys.argv.index("repair") + 1
            sys.argv[after_command:after_command] = settings["options"]
            for index, argument in enumerate(sys.argv):
                if argument.endswith(".whl") and zipfile.is_zipfile(argument):
                    folder = Path(tempfile.mkdtemp(dir=scratch))
                    connected = _connect_libraries(Path(argument), folder, str(home / "tools/bin/patchelf"))
                    sys.argv[index] = str(connected)
        runpy.run_module("auditwheel", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
