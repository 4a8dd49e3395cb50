"""What would stop a package's libraries from loading in an environment, found without loading them.

The causes are a missing library, one that another copy shadows, and a missing symbol of torch or CUDA.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelmatrix.compat.dynamic_loader import DynamicLoader, Loaded, is_followed, normalized
from wheelmatrix.compat.rule import Aspect, Mismatch
from wheelmatrix.util import text
from wheelmatrix.vendors import gpu_rule, sonames
from wheelmatrix.wheel import linkage
from wheelmatrix.wheel.model import Inventory, NativeFile

# From this CUDA on, the names of NVIDIA's wheels do not end in -cuNN.
_FIRST_UNSUFFIXED_CUDA = 13
# The libraries whose soname ends in the major version of CUDA.
_NUMBERED_LIKE_CUDA = ("cudart", "cublas", "cublasLt", "nvrtc", "nvJitLink", "cupti")

_OTHER_TORCH_FIX = "use a build for the installed torch, or install the torch that it was built for"
"""The fix for a package that does not suit the installed torch."""

# A mangled name in one of torch's namespaces, with the prefixes for a vtable, type information and
# the like. Then pybind11's converter for a tensor, and the C functions.
_TORCH_SYMBOL = re.compile(
    rb"_Z(?:T[VISHW]|GVZ?)?NK?[RO]?(?:2at|3c10|4c10d|5torch|6caffe2)\d"
    rb"|_ZN8pybind116detail11type_casterIN(?:2at|3c10)"
    rb"|_Z\d+THP|THP[A-Z]|aoti_torch_|torch_(?:call|library|get|parallel|new|delete|list|from|set)_"
)
# libstdc++ has two std::string types. One is in the namespace __cxx11, and the old one is mangled as Ss.
_NEW_STRING = re.compile(rb"__cxx11|B5cxx11")
_OLD_STRING = re.compile(rb"(?:[EIKNOPR_]|(?<=Ss))Ss")
_NESTED_NAME = re.compile(r"_Z(?:T[VISHW]|GVZ?)?NK?[RO]?")
_LENGTH = re.compile(r"\d{1,4}")
_LONGEST_SHOWN = 200


class Package(NamedTuple):
    """A package as it lies in an environment, or would after an install."""

    inventory: Inventory
    folder: Path
    """The folder to which its paths are relative."""
    loads_libraries_itself: Callable[[], bool]
    """Whether its Python code may find libraries that the loader alone would not."""
    is_installed: bool = False
    awaits_requirements: bool = False
    """Whether installing it would bring further packages, which may hold the libraries that it needs."""


class Findings(NamedTuple):
    problems: list[Mismatch]
    """What stops the import."""
    notes: list[str]
    """What is worth knowing, and stops nothing or only an optional part."""


def examine(package: Package, loader: DynamicLoader) -> Findings:
    """Follow each library that the package would load by itself."""
    by_role: dict[str, list[_Library]] = defaultdict(list)
    for file in _entry_points(package.inventory):
        library = _Library(package, file, loader)
        if library.uses_gpu_or_torch:
            by_role[gpu_rule.role(file.path)].append(library)

    # Of libraries that are alternatives, the package needs only one.
    chosen = [min(group, key=_severity) for group in by_role.values()]
    all_fail = all(library.problems for library in chosen)
    findings = Findings([], [])
    for library in chosen:
        findings.notes.extend(library.notes)
        # A library without kernels that links a GPU library is often an optional binding to that.
        if all_fail or library.is_essential:
            findings.problems.extend(library.problems)
        else:
            findings.notes.extend(
                f"an optional part will not load: {each.reason}" for each in library.problems
            )

    # A package's libraries tend to fail alike, and one example of each fault is enough.
    first_by_fix: dict[str, Mismatch] = {}
    for problem in findings.problems:
        first_by_fix.setdefault(problem.fix, problem)
    return Findings(list(first_by_fix.values()), list(dict.fromkeys(findings.notes)))


class _Library:
    """One entry point, with all that loading it would bring."""

    def __init__(self, package: Package, file: NativeFile, loader: DynamicLoader) -> None:
        self._package = package
        self._loader = loader
        self._own = {normalized(package.folder / each.path): each for each in package.inventory.native}
        self.notes: list[str] = []

        # A package's libraries find each other by an RPATH, or because it loads them in the right order.
        own_by_name = {each.soname or path.name: path for path, each in self._own.items()}
        self._own_files = list(self._needed_from_package(file, own_by_name))
        needed = {name for path in self._own_files for name in self._own[path].needed}
        # An extension that was linked without torch's libraries still needs their symbols.
        uses_torch = sonames.has_torch(needed) or self._has_torch_symbols(self._own_files[0])
        self._is_torch_extension = uses_torch and not sonames.has_torch(own_by_name)
        self.uses_gpu_or_torch = uses_torch or any(map(is_followed, needed))

        preloaded = dict(loader.loaded_by_torch) if self._is_torch_extension else {}
        self._preloaded = preloaded | {
            name: path for name, path in own_by_name.items() if name not in preloaded
        }

        self.problems = self._find_problems() if self.uses_gpu_or_torch else []

    @property
    def is_essential(self) -> bool:
        """Whether the package is of no use without it, as far as its bytes tell."""
        with_kernels = {
            each.path for each in self._package.inventory.libraries if gpu_rule.holds_kernels([each])
        }
        holds_kernels = any(self._own[path].path in with_kernels for path in self._own_files)
        return holds_kernels or self._is_torch_extension

    def _has_torch_symbols(self, path: Path) -> bool:
        return bool(self._undefined(path, _is_torch_symbol, providers=self._own))

    def _find_problems(self) -> list[Mismatch]:
        """What stops it from loading. What does not, and is still worth knowing, goes into ``notes``."""
        if self._is_torch_extension and self._loader.torch_folder is None:
            if not self._package.is_installed:
                return []
            reason = f"{self._name(self._own_files[0])} needs torch, which is not installed"
            return [Mismatch(Aspect.IMPORT, reason, "install the torch that it was built for")]

        loaded = self._load()
        found = [*self._missing_libraries(loaded)]
        if self._is_torch_extension:
            found += self._missing_torch_symbols(loaded)
        found += [*self._harmful_shadows(loaded)] or self._missing_cuda_symbols(loaded)
        if not found:
            for taken, copy in self._shadows(loaded).items():
                advice = "look at LD_LIBRARY_PATH if it misbehaves"
                self.notes.append(f"{taken} shadows the environment's {copy}; {advice}")
        return found

    def _needed_from_package(self, file: NativeFile, own_by_name: dict[str, Path]) -> Iterable[Path]:
        """A file, and then the package's other files that it needs, directly or not."""
        paths = [normalized(self._package.folder / file.path)]
        for path in paths:
            for name in self._own[path].needed:
                if name in own_by_name and own_by_name[name] not in paths:
                    paths.append(own_by_name[name])
        return paths

    def _load(self) -> Loaded:
        """Load it, after any libraries of the environment that the package's own code would load first."""
        preloaded = dict(self._preloaded)
        while True:
            loaded = self._loader.load(self._own_files[0], preloaded)
            not_reached = [*loaded.missing, *loaded.from_system]
            copies = {name: self._loader.in_environment(name) for name in not_reached}
            reachable = {name: path for name, path in copies.items() if path}
            if not reachable or not self._package.loads_libraries_itself():
                return loaded
            preloaded |= reachable

    def _missing_libraries(self, loaded: Loaded) -> Iterator[Mismatch]:
        for name, dependent in loaded.missing.items():
            needs = f"{self._name(dependent)} needs {name}"
            copy = self._loader.in_environment(name)
            if sonames.has_torch([name]):
                reason = f"{needs}, which the installed torch lacks"
                yield Mismatch(Aspect.IMPORT, reason, _OTHER_TORCH_FIX)
            elif copy:
                reason = f"{needs}, which lies in {copy.parent}, where the loader does not look"
                yield Mismatch(Aspect.IMPORT, reason, f"add {copy.parent} to LD_LIBRARY_PATH")
            elif self._package.awaits_requirements or self._is_rocm_installed_later(name):
                self.notes.append(f"{needs}, which is not installed yet")
            else:
                yield Mismatch(Aspect.IMPORT, f"{needs}, which is not installed", _how_to_get(name))

    def _is_rocm_installed_later(self, name: str) -> bool:
        """Whether a missing library is ROCm's, which may be installed on the machine after the wheel."""
        return not self._package.is_installed and bool(sonames.find(name, sonames.ROCM))

    def _missing_torch_symbols(self, loaded: Loaded) -> Iterator[Mismatch]:
        if sonames.has_torch(loaded.missing):
            # A whole library is missing, which says more than its symbols would.
            return
        torch_files = [path for name, path in self._preloaded.items() if sonames.has_torch([name])]
        providers = [*loaded.files.values(), *torch_files, *self._own]
        for path in self._own_files:
            missing = self._undefined(path, _is_torch_symbol, providers)
            if missing:
                defined_by_torch = (name for each in torch_files for name in self._defined(each))
                reason, fix = _explain_torch(missing, defined_by_torch)
                yield Mismatch(Aspect.IMPORT, f"{self._name(path)} {reason}", fix)
                return

    def _missing_cuda_symbols(self, loaded: Loaded) -> Iterator[Mismatch]:
        """Report a CUDA library that has the right name, and is older than the one linked against."""
        for path in loaded.files.values():
            missing = self._undefined(path, sonames.cuda_library_of, loaded.files.values())
            for symbol in missing:
                name = next((each for each in loaded.files if _belongs_to(symbol, each)), None)
                is_explained = any(_belongs_to(symbol, each) for each in loaded.missing)
                if name and not is_explained:
                    reason = self._describe_missing_symbol(path, symbol, loaded.files[name])
                    yield Mismatch(Aspect.IMPORT, reason, f"install a newer {name}")
                    return

    def _harmful_shadows(self, loaded: Loaded) -> Iterator[Mismatch]:
        """The libraries from outside the environment that lack a symbol which its own copy has."""
        for taken, copy in self._shadows(loaded).items():
            for path in loaded.files.values():
                missing = self._undefined(path, self._defined(copy).__contains__, loaded.files.values())
                # A C++ symbol may also come from libstdc++, which is not followed.
                missing = [symbol for symbol in missing if not symbol.startswith(b"_Z")]
                if missing and taken.name in self._needed_by(path):
                    reason = (
                        f"{self._describe_missing_symbol(path, missing[0], taken)}; that file shadows {copy}"
                    )
                    fix = f"take {taken.parent} out of LD_LIBRARY_PATH, or put {copy.parent} first in it"
                    yield Mismatch(Aspect.IMPORT, reason, fix)
                    break

    def _shadows(self, loaded: Loaded) -> dict[Path, Path]:
        """Each GPU library that the loader takes from elsewhere, with the environment's own copy."""
        shadows = {}
        for name, taken in loaded.files.items():
            copy = self._loader.in_environment(name) if sonames.is_vendors(name) else None
            is_own = taken in self._own or taken.parent == self._loader.torch_folder
            if copy and not is_own and copy.resolve() != taken.resolve():
                shadows[taken] = copy
        return shadows

    def _describe_missing_symbol(self, dependent: Path, symbol: bytes, library: Path) -> str:
        return f"{self._name(dependent)} needs the symbol {_demangle(symbol)}, which {library} lacks"

    def _needed_by(self, path: Path) -> tuple[str, ...]:
        file = self._loader.read(path)
        return file.needed if file else ()

    def _undefined(
        self, path: Path, is_wanted: Callable[[bytes], object], providers: Iterable[Path]
    ) -> list[bytes]:
        """The symbols of some kind that a file needs, and none of the providers defines."""
        file = self._loader.read(path)
        missing = set(filter(is_wanted, file.symbols.undefined)) if file and file.symbols else set()
        for provider in providers:
            if not missing:
                break
            other = self._loader.read(provider)
            if other and other.symbols is None:
                # Without its section headers, it may define anything.
                return []
            missing = {symbol for symbol in missing if symbol not in self._defined(provider)}
        return sorted(missing)

    def _defined(self, path: Path) -> frozenset[bytes]:
        file = self._loader.read(path)
        return file.symbols.defined if file and file.symbols else frozenset()

    def _name(self, path: Path) -> str:
        return self._own[path].path if path in self._own else path.name


def _is_torch_symbol(symbol: bytes) -> bool:
    return _TORCH_SYMBOL.match(symbol) is not None


def _how_to_get(name: str) -> str:
    library = sonames.find(name, sonames.CUDA)
    if not library:
        return f"install the package that has {name}"
    wheel = f"nvidia-{sonames.CUDA[library]}"
    version = re.search(r"\.so\.(\d+)", name)
    if library not in _NUMBERED_LIKE_CUDA or version is None:
        return f"install the release of {wheel} that has {name}"
    major = int(version[1])
    requirement = f"'{wheel}=={major}.*'" if major >= _FIRST_UNSUFFIXED_CUDA else f"{wheel}-cu{major}"
    return f"install {requirement}, or use a build for the CUDA that is installed"


def _explain_torch(missing: Sequence[bytes], defined_by_torch: Iterable[bytes]) -> tuple[str, str]:
    """The reason and the fix, for a library that needs these symbols. The reason follows its name."""
    torch_has_new_abi = any(
        _is_torch_symbol(symbol) and _NEW_STRING.search(symbol) for symbol in defined_by_torch
    )
    other_string = _OLD_STRING if torch_has_new_abi else _NEW_STRING
    with_other_string = [symbol for symbol in missing if other_string.search(symbol)]
    if with_other_string:
        needed, installed = (0, 1) if torch_has_new_abi else (1, 0)
        reason = (
            f"was built for the wrong C++ ABI: it has _GLIBCXX_USE_CXX11_ABI={needed}, and the installed "
            f"torch has {installed}, so it lacks the symbol {_demangle(with_other_string[0])}"
        )
        label = "cxx11abiTRUE" if torch_has_new_abi else "cxx11abiFALSE"
        return (
            reason,
            f"use a build for the installed torch's ABI ({label}), or build it again against that torch",
        )

    reason = f"needs the symbol {_demangle(missing[0])}"
    if len(missing) > 1:
        reason += f" and {text.plural(len(missing) - 1, 'other')}"
    reason += ", which the installed torch lacks: it was built for another torch"
    return reason, _OTHER_TORCH_FIX


def _demangle(symbol: bytes) -> str:
    """A symbol as the loader's error would give it, after its C++ name if that is plain to see."""
    mangled = symbol[:_LONGEST_SHOWN].decode("ascii", "replace")
    start = _NESTED_NAME.match(mangled)
    if start is None:
        return mangled
    # Each part of a nested name is its length, and then its letters.
    parts = []
    position = start.end()
    while length := _LENGTH.match(mangled, position):
        position = length.end() + int(length[0])
        parts.append(mangled[length.end() : position])
    return f"{'::'.join(parts)} ({mangled})" if parts else mangled


def _belongs_to(symbol: bytes, soname: str) -> bool:
    """Whether a CUDA symbol is one that a library of this name would define."""
    return soname.startswith(sonames.cuda_library_of(symbol))


def _entry_points(inventory: Inventory) -> list[NativeFile]:
    """The shared libraries that no other one of the package needs."""
    libraries = [file for file in inventory.native if linkage.is_shared_library(file.path)]
    needed = {name for file in libraries for name in file.needed}
    return [file for file in libraries if needed.isdisjoint({file.soname, Path(file.path).name})]


def _severity(library: "_Library") -> tuple[int, int]:
    return len(library.problems), len(library.notes)
