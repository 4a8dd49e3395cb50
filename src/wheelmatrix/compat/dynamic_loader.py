"""Which file the dynamic loader would take for each library that an extension needs. Nothing is loaded."""

import functools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from wheelmatrix import machine_facts
from wheelmatrix.binary import limits
from wheelmatrix.binary.span import Span
from wheelmatrix.machine.python_env import Environment
from wheelmatrix.util.errors import InputError
from wheelmatrix.vendors import sonames
from wheelmatrix.wheel import binaries
from wheelmatrix.wheel.model import NativeFile

_SYSTEM_FOLDERS = (
    "/lib/{machine}-linux-gnu",
    "/usr/lib/{machine}-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/usr/lib",
)
# Where the wheels of NVIDIA, AMD and torch keep their libraries, below a site folder.
_WHEEL_LIBRARY_FOLDERS = ("torch/lib", "nvidia/*/lib", "cusparselt/lib", "cutensor/lib", "_rocm_sdk_*/lib")
# What `import torch` loads, in this order.
_TORCH_ENTRY_POINTS = ("libtorch_global_deps.so", "libtorch_python.so")


class Loaded(NamedTuple):
    """What loading a library would bring into the process."""

    files: dict[str, Path]
    """The library itself and what it needs, directly or not, by the names that they are asked for by."""
    missing: dict[str, Path]
    """The names that the loader would not find, each with the file that asks for it."""
    from_system: set[str]
    """The names that it would find only in the system's folders, to which it turns last."""


class DynamicLoader:
    """The search of ``ld.so`` in one environment, as its manual describes it.

    Only the GPU's libraries, torch's and those that lie in the environment are followed. The system's own
    are not this tool's business.
    """

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self._files: dict[Path, NativeFile | None] = {}

    def plan(self, files: Mapping[Path, NativeFile]) -> None:
        """Treat these files as installed at these paths, in place of what is there."""
        self._files.update({normalized(path): file for path, file in files.items()})

    def read(self, path: Path) -> NativeFile | None:
        """A library with its symbols. None if there is no such file, or the loader would pass it over."""
        path = normalized(path)
        if path not in self._files:
            try:
                with path.open("rb") as file:
                    span = Span.of_file(file)
                    self._files[path] = binaries.native_file(path.name, span, limits.Budget(0), symbols=True)
            except (OSError, InputError):
                self._files[path] = None
        return self._files[path]

    def load(self, library: Path, already_loaded: Mapping[str, Path]) -> Loaded:
        """Follow what a library needs, breadth first. A name that is loaded already is not searched for."""
        loaded = Loaded({library.name: normalized(library)}, {}, set())
        # Each file, with the RPATH folders of the files that led to it, which count for it too.
        queue: deque[tuple[Path, list[Path]]] = deque([(normalized(library), [])])
        while queue:
            path, inherited = queue.popleft()
            file = self.read(path)
            if file is None:
                continue
            own_folders = [_expanded(folder, path.parent) for folder in file.rpaths]
            passed_on = [*own_folders, *inherited] if file.legacy_rpath else inherited

            for name in file.needed:
                if name in loaded.files or name in loaded.missing:
                    continue
                found = already_loaded.get(name) or self._search(name, file, own_folders, passed_on)
                if found is None and is_followed(name):
                    found = self._first_for(file, self._on_the_system(name, file.machine))
                    if found:
                        loaded.from_system.add(name)
                if found:
                    loaded.files[name] = found
                    queue.append((found, passed_on))
                elif is_followed(name):
                    loaded.missing[name] = path
        return loaded

    def in_environment(self, name: str) -> Path | None:
        """The environment's own copy of a library, whether or not the loader would look there."""
        for folder in self._environment_folders:
            if self.read(folder / name):
                return normalized(folder / name)
        return None

    @functools.cached_property
    def torch_folder(self) -> Path | None:
        """The folder of the installed torch's libraries."""
        for site in self.environment.folders:
            folder = Path(site, "torch", "lib")
            if any(folder.glob("lib*.so")):
                return normalized(folder)
        return None

    @functools.cached_property
    def loaded_by_torch(self) -> dict[str, Path]:
        """The libraries that are in the process after ``import torch``."""
        files: dict[str, Path] = {}
        if self.torch_folder:
            for name in _TORCH_ENTRY_POINTS:
                if self.read(self.torch_folder / name):
                    files |= self.load(self.torch_folder / name, files).files
            # Its other libraries are found beside those, as soon as an extension asks for them.
            for path in sorted(self.torch_folder.glob("lib*.so*")):
                files.setdefault(path.name, path)
        return files

    def _search(self, name: str, dependent: NativeFile, own: list[Path], rpath: list[Path]) -> Path | None:
        """Look in the RPATH, in ``LD_LIBRARY_PATH`` and in the RUNPATH."""
        has_runpath = bool(own) and not dependent.legacy_rpath
        if not is_followed(name):
            # It may be another library of the package's, which only an RPATH or RUNPATH leads to.
            folders = [*own, *rpath]
        elif has_runpath:
            folders = [*_library_path(), *own]
        else:
            folders = [*rpath, *_library_path()]
        return self._first_for(dependent, (folder / name for folder in folders))

    def _first_for(self, dependent: NativeFile, candidates: Iterable[Path]) -> Path | None:
        """The loader passes over files for another kind of machine."""
        for candidate in candidates:
            file = self.read(candidate)
            if file and file.machine == dependent.machine:
                return normalized(candidate)
        return None

    def _on_the_system(self, name: str, machine: str) -> Iterator[Path]:
        # The loader's cache is a table of offsets into a list of paths, each of which ends in a zero byte.
        for entry in self._cache.split("\0"):
            if entry.startswith("/") and entry.endswith(f"/{name}"):
                yield Path(entry)
        for folder in _SYSTEM_FOLDERS:
            yield Path(folder.format(machine=machine), name)
        # conda's Python has its environment's lib folder as an RPATH.
        yield self.environment.prefix / "lib" / name

    @functools.cached_property
    def _cache(self) -> str:
        return machine_facts.read_text(machine_facts.ROOT / "etc/ld.so.cache")

    @functools.cached_property
    def _environment_folders(self) -> list[Path]:
        folders = []
        for site in self.environment.folders:
            for pattern in _WHEEL_LIBRARY_FOLDERS:
                folders += sorted(Path(site).glob(pattern))
        return folders


@functools.cache
def is_followed(name: str) -> bool:
    """Whether a library is a GPU toolkit's or torch's. A driver's comes with the machine, and is not."""
    return sonames.is_vendors(name) or sonames.has_torch([name])


def normalized(path: Path) -> Path:
    """Make a path absolute and remove its ``..``. It need not exist."""
    return Path(os.path.normpath(path.absolute()))


def _expanded(folder: str, origin: Path) -> Path:
    return Path(folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(origin)))


def _library_path() -> list[Path]:
    return [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
