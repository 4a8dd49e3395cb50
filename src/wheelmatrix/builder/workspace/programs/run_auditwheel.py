"""The ``auditwheel`` of a build: the real one, with the job's settings, whatever the repair command is.

It also lets the libraries of a wheel find one another: CMake strips RPATHs when it installs, and auditwheel
would then fail, or copy in a second of each. And it provides the libraries that are opened at run time, which
auditwheel cannot see.
"""

import fnmatch
import json
import mmap
import os
import platform
import posixpath
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

_ELF_MAGIC = b"\x7fELF"
# What these libraries open by a name that they put together as they run.
_OPENED_BY = {"cudnn": "cudnn_*", "nvrtc": "nvrtc-builtins", "hiprtc": "hiprtc-builtins"}
_LIBRARY_NAME = re.compile(rb"lib([\w-]{1,64})\.so")
# It runs as bin/auditwheel in the job's home.
_HOME = Path(sys.argv[0]).absolute().parent.parent
_STRING_ENDS = (b"\0", b'"', b"'")


class Settings(TypedDict):
    """What ``auditwheel.json`` in the job's home holds."""

    platform: str
    """The wheel's, which in a cross build is not this machine's."""
    policy: str
    """A platform tag, or ``auto``."""
    options: list[str]
    """For ``auditwheel repair``."""
    library_path: list[str]
    system_path: list[str]
    """Where a vendor's packages put the libraries that are not part of the toolkit."""
    excluded: list[str]
    """Patterns of the files that are not copied into the wheel."""
    named: list[str]
    """The libraries that the wheel is to get if it opens them, as globs such as ``nvrtc`` and ``nppi*``."""
    bundled: list[str]
    """The vendors' libraries that are copied in with all that they open, as such globs."""
    of_siblings: dict[str, str]
    """The libraries of the matrix's other packages, each with its folder in site-packages."""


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


def names_library(content: bytes | mmap.mmap, stem: str) -> bool:
    """Whether a file has a string for opening a library: ``libnvrtc.so``, ``nvrtc``, or ``nvrtcVersion``."""
    if content.find(f"lib{stem}.so".encode()) >= 0:
        return True
    for found in re.finditer(re.escape(stem.encode()), content):
        before = content[max(0, found.start() - 4) : found.start()].removesuffix(b"lib")
        after = content[found.end() : found.end() + 1]
        if before.endswith(_STRING_ENDS) and (after in _STRING_ENDS or after.isupper()):
            return True
    # Rust's strings have no ends to look for.
    return content.find(stem.encode()) >= 0 and content.find(b"/rustc/") >= 0


class _OpenedLibraries:
    """Provides a wheel with the vendors' libraries that are opened by name.

    A file of the wheel that opens one is linked to it, so that it is found like any linked library, and
    ``dlopen`` finds it loaded. One that is copied in keeps its name, which auditwheel would change.
    """

    def __init__(self, wheel: Path, scratch: Path, settings: Settings, patchelf: str) -> None:
        self._wheel = wheel
        self._scratch = scratch
        self._settings = settings
        self._patchelf = patchelf
        self._folder = f"{wheel.name.partition('-')[0]}.libs"
        self._natives: dict[str, Path] = {}
        self._changed: dict[str, Path] = {}

    def provide(self) -> Path:
        """The wheel, or if it lacks anything a copy that has it."""
        with zipfile.ZipFile(self._wheel) as archive:
            for number, member in enumerate(archive.namelist()):
                if _extract_elf(archive, member, self._scratch / str(number)):
                    self._natives[member] = self._scratch / str(number)
            python_code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))
            for soname, library in self._installed(self._settings["named"]).items():
                self._link_openers(soname, library, python_code)
            self._copy_what_vendors_open()
            if not self._changed:
                return self._wheel
            _write_with_replacements(archive, self._changed, self._scratch / self._wheel.name)
        return self._scratch / self._wheel.name

    def _link_openers(self, soname: str, library: Path, python_code: bytes) -> None:
        stem = _stem(soname)
        if self._holds(soname):
            return
        unlinked = [member for member, copy in self._natives.items() if soname not in self._needed(copy)]
        openers = [member for member in unlinked if names_library(_mapped(self._natives[member]), stem)]
        opening_code: list[bytes | mmap.mmap] = [_mapped(self._natives[member]) for member in openers]
        if names_library(python_code, stem):
            opening_code.append(python_code)
            if len(unlinked) == len(self._natives):
                # ctypes follows no RPATH of the wheel's, and finds what the package has loaded already.
                openers += [member for member in unlinked if ".so" in member and member not in openers]
        if not opening_code:
            return

        if not any(fnmatch.fnmatch(soname, pattern) for pattern in self._settings["excluded"]):
            self._copy_in(soname, library)
        names = [soname]
        plain_name = f"lib{stem}.so"
        names_version = all(code.find(f"{plain_name}.".encode()) >= 0 for code in opening_code)
        if openers and soname != plain_name and not names_version:
            self._add_forwarder(plain_name, soname)
            names.append(plain_name)
        for member in openers:
            self._link(member, names)

    def _link(self, member: str, names: list[str]) -> None:
        copy = self._natives[member]
        options = [word for name in names for word in ("--add-needed", name)]
        # patchelf refuses a static program or an object, and those open nothing.
        if subprocess.run([self._patchelf, *options, copy], capture_output=True).returncode != 0:
            return
        self._changed[member] = copy
        sys.stderr.write(f"wheelmatrix: linked {member} to {names[0]}, which is opened at run time\n")
        if member.partition("/")[0].endswith(".data") and any(map(self._holds, names)):
            # This holds only inside the wheel, where auditwheel looks. The build corrects it afterwards.
            way = posixpath.relpath(f"/{self._folder}", _folder_of(member))
            subprocess.run(
                [self._patchelf, "--force-rpath", "--add-rpath", f"$ORIGIN/{way}", copy], check=True
            )

    def _add_forwarder(self, name: str, soname: str) -> None:
        """Add an empty library that links the real one. The vendors' wheels lack the unversioned name."""
        forwarder = self._scratch / name
        source = self._scratch / "empty.c"
        source.touch()
        subprocess.run(["cc", "-shared", "-s", f"-Wl,-soname,{name}", source, "-o", forwarder], check=True)
        subprocess.run([self._patchelf, "--add-needed", soname, forwarder], check=True)
        self._changed[f"{self._folder}/{name}"] = forwarder

    def _copy_what_vendors_open(self) -> None:
        available = self._installed(self._settings["bundled"])
        waiting = [name for copy in self._natives.values() for name in self._needed(copy)]
        seen = set()
        while waiting:
            soname = waiting.pop()
            if soname in seen or soname not in available:
                continue
            seen.add(soname)
            needed = self._needed(available[soname])
            waiting += needed
            for opened in _opened_by(soname, available):
                if opened != soname and opened not in needed:
                    self._copy_in(opened, available[opened])
                    waiting.append(opened)

    def _copy_in(self, soname: str, library: Path) -> None:
        if not self._holds(soname):
            self._changed[f"{self._folder}/{soname}"] = library
            _note_copy(soname, library)
            sys.stderr.write(f"wheelmatrix: copied in {soname}, which is opened at run time\n")

    def _holds(self, soname: str) -> bool:
        return any(posixpath.basename(member) == soname for member in (*self._natives, *self._changed))

    def _installed(self, stems: Collection[str]) -> dict[str, Path]:
        """The libraries that match these globs, by soname. Each comes from the first folder that has it."""
        found: dict[str, Path] = {}
        for folder in (*self._settings["library_path"], *self._settings["system_path"]):
            of_earlier_folders = {_stem(soname) for soname in found}
            paths = {path for stem in stems for path in Path(folder).glob(f"lib{stem}.so*")}
            for path in sorted(paths):
                soname = _ask(self._patchelf, "--print-soname", path)
                if soname and _stem(soname) not in of_earlier_folders:
                    found.setdefault(soname, path)
        return found

    def _needed(self, file: Path) -> list[str]:
        return _ask(self._patchelf, "--print-needed", file).split()


def _opened_by(soname: str, available: dict[str, Path]) -> Iterator[str]:
    """Which of the available libraries one of them names, or is known to open."""
    stems = {stem.decode() for stem in _LIBRARY_NAME.findall(_mapped(available[soname]))}
    family = _OPENED_BY.get(_stem(soname), "")
    for other in available:
        if _stem(other) in stems or fnmatch.fnmatchcase(_stem(other), family):
            yield other


def _stem(soname: str) -> str:
    """``nvrtc`` for ``libnvrtc.so.12``."""
    return soname.removeprefix("lib").partition(".so")[0]


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _ask(patchelf: str, question: str, file: Path) -> str:
    return subprocess.run([patchelf, question, file], capture_output=True, text=True).stdout.strip()


def _folder_of(member: str) -> str:
    return posixpath.dirname(f"/{member}")


def _connect_libraries(wheel: Path, scratch: Path, of_siblings: dict[str, str], patchelf: str) -> Path:
    """The wheel, or if it lacks RPATHs a copy that has them. auditwheel will write its RECORD anew."""
    with zipfile.ZipFile(wheel) as archive:
        # What lies in NAME.data is installed elsewhere, so no relative path leads to it.
        members = [name for name in archive.namelist() if not name.partition("/")[0].endswith(".data")]
        libraries = [name for name in members if posixpath.basename(name).startswith("lib") and ".so" in name]
        own = set(map(posixpath.basename, members))
        libraries += [posixpath.join(folder, name) for name, folder in of_siblings.items() if name not in own]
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
    rpaths = [entry for entry in _ask(patchelf, "--print-rpath", copy).split(":") if entry]
    added = missing_rpaths(member, _ask(patchelf, "--print-needed", copy).split(), rpaths, libraries)
    if added:
        subprocess.run([patchelf, "--force-rpath", "--set-rpath", ":".join(added + rpaths), copy], check=True)
        sys.stderr.write(f"wheelmatrix: added {':'.join(added)} to the RPATH of {member}\n")
    return bool(added)


def _write_with_replacements(archive: zipfile.ZipFile, replacements: dict[str, Path], target: Path) -> None:
    """Copy an archive, replacing or adding members. auditwheel unpacks it at once, so none is deflated."""
    added = sorted(replacements.keys() - archive.namelist())
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as output:
        for member in added:
            output.write(replacements[member], member)
        for original in archive.infolist():
            entry = zipfile.ZipInfo(original.filename, original.date_time)
            entry.external_attr = original.external_attr
            replacement = replacements.get(original.filename)
            content = replacement.open("rb") if replacement else archive.open(original)
            with content, output.open(entry, "w", force_zip64=True) as file:
                if original.filename.endswith(".dist-info/RECORD"):
                    # auditwheel looks only at the files that are listed here.
                    file.write("".join(f"{member},,\n" for member in added).encode())
                shutil.copyfileobj(content, file)


def _prepare(wheel: Path, scratch: str, settings: Settings, patchelf: str) -> Path:
    """The wheel as auditwheel is to get it."""
    if settings["named"] or settings["bundled"]:
        wheel = _OpenedLibraries(wheel, Path(tempfile.mkdtemp(dir=scratch)), settings, patchelf).provide()
    return _connect_libraries(wheel, Path(tempfile.mkdtemp(dir=scratch)), settings["of_siblings"], patchelf)


def _note_copy(name: str, original: Path) -> None:
    """Write down where a library of the wheel came from, for ``find_packages``."""
    with (_HOME / "records/copies").open("a") as file:
        file.write(json.dumps([name, os.path.realpath(original)]) + "\n")


def _note_auditwheels_copies(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "shutil.copyfile":
        _note_copy(Path(arguments[1]).name, arguments[0])


def main() -> None:
    settings: Settings = json.loads((_HOME / "auditwheel.json").read_text())
    sys.path.insert(0, str(_HOME / "auditwheel"))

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
                    prepared = _prepare(Path(argument), scratch, settings, str(_HOME / "tools/bin/patchelf"))
                    sys.argv[index] = str(prepared)
        sys.addaudithook(_note_auditwheels_copies)
        runpy.run_module("auditwheel", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
