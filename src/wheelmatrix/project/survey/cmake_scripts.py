"""What a project's CMake scripts show: the options that turn GPU code on, and what that code links."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from wheelmatrix.project import reader

Vendor = Literal["cuda", "rocm"]

_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*")|#\[\[.*?\]\]|#[^\n]*', re.DOTALL)
# Arguments may hold strings, and one more level of brackets, as conditions do.
_COMMAND = re.compile(r'(\w+)\s*\(((?:"(?:[^"\\]|\\.)*+"|\([^()]*+\)|[^()"])*+)\)', re.DOTALL)
_ARGUMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^\s"()]+)', re.DOTALL)
_OFF = {"", "0", "OFF", "FALSE", "NO"}

_WORDS_FOR = {"cuda": ("CUDA",), "rocm": ("HIP", "ROCM")}
_NEGATION = re.compile(r"(^|_)(NO|NOT|DISABLE|SKIP|WITHOUT)_")
_ABOUT_SOMETHING_ELSE = re.compile(r"(^|_)(SYSTEM|STATIC|SHARED|BUNDLED|DEBUG|CLANG|TESTS?|EXAMPLES?|CMAKE)_")
_COMPILES_CUDA = re.compile(
    r"enable_language\s*\(\s*CUDA|project\s*\([^()]*\sCUDA\b|cuda_(add_library|compile)\b", re.IGNORECASE
)
_OWN_ARCHS = re.compile(
    r"arch=(compute|sm)_[\d$]|CUDA_ARCHITECTURES\s+\"?\d|cuda_select_nvcc_arch_flags|COMPUTE_CAPABILITY"
)
_SHARED_NCCL = re.compile(r"\bif\s*\(\s*(\w*SHARED_NCCL)\s*\)")
_LINKED = re.compile(r"\bCUDA(?:::|_(?=[A-Za-z]+_LIBRAR))([A-Za-z]\w*)")


class Command(NamedTuple):
    name: str
    arguments: list[str]
    conditions: tuple[list[str], ...]
    """The arguments of each `if` or `elseif` whose branch it stands in."""
    depth: int
    """The number of folders above its script."""


class Option(NamedTuple):
    """A variable that the user may set with -D."""

    default: str
    depth: int
    choices: tuple[str, ...] = ()
    """The words in its description and its list of values. Empty for one that is on or off."""


class CMakeScripts:
    """All the CMake scripts of a project, taken as one."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.texts: dict[Path, str] = {}
        self._commands: list[Command] = []
        for path in files:
            if path.name == "CMakeLists.txt" or path.suffix == ".cmake":
                script = _STRING_OR_COMMENT.sub(lambda found: found["string"] or "", reader.read_text(path))
                self.texts[path] = script
                self._commands += _commands(script, len(path.parents))
        self.text = "\n".join(self.texts.values())
        self._options = _options(self._commands)

    @property
    def compiles_cuda(self) -> bool:
        return _COMPILES_CUDA.search(self.text) is not None

    @property
    def has_own_archs(self) -> bool:
        return _OWN_ARCHS.search(self.text) is not None

    def switches(self, vendor: Vendor) -> dict[str, str]:
        """The values that turn a vendor's GPU code on, for the options that leave it off by default."""
        vendor_words = _WORDS_FOR[vendor]
        # Beside an option for CUDA, one for "GPU" is for something else, such as OpenCL.
        has_own_option = any(_turns_on(name, vendor_words) for name in self._options)
        means_cuda = vendor == "cuda" and self.compiles_cuda and not has_own_option
        words = ("GPU",) if means_cuda else vendor_words
        switches = {}
        for name, option in self._options.items():
            if "ON" in option.choices and _turns_on(name, words):
                if option.default.upper() in (*_OFF, "AUTO"):
                    switches[name] = "ON"
            elif option.choices:
                wanted = [choice for choice in option.choices if choice.upper() in vendor_words]
                if wanted and _chooses_a_backend(name) and option.default.upper() not in vendor_words:
                    switches[name] = self._as_compared(name, wanted[0])
            elif option.default.upper() in _OFF and _turns_on(name, words):
                switches[name] = "ON"

        # A library that the project carries along has switches of its own, further down.
        least_depth = min((self._options[name].depth for name in switches), default=0)
        return {name: value for name, value in switches.items() if self._options[name].depth == least_depth}

    def for_our_toolchains(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """The values that do without what our toolchains lack: Intel's libraries, and a static NCCL."""
        values = {}
        if "NCCL" in self.required_packages(chosen):
            values.update(dict.fromkeys(_SHARED_NCCL.findall(self.text), "ON"))
        for name, option in self._options.items():
            if re.search(r"(WITH|USE|ENABLE)_MKL$", name) and option.default.upper() == "ON":
                values[name] = "OFF"
            elif "OPENMP" in name and option.default == "INTEL" and "COMP" in option.choices:
                values[name] = "COMP"
        return values

    def linked(self, chosen: Mapping[str, str]) -> set[str]:
        """The toolkit's targets that are linked with these options, such as ``cublas``."""
        names = set()
        for command in self._reached(chosen):
            names.update(_LINKED.findall(" ".join(command.arguments)))
        return names

    def required_packages(self, chosen: Mapping[str, str]) -> set[str]:
        """The packages without which CMake stops, with these options."""
        names = set()
        for command in self._reached(chosen):
            if command.name == "find_package" and "REQUIRED" in command.arguments:
                names.add(command.arguments[0])
        return names

    def python_packages(self, chosen: Mapping[str, str]) -> set[str]:
        """What CMake looks for in the build's Python, with these options."""
        for command in self._reached(chosen):
            if command.name == "find_package" and "NumPy" in command.arguments:
                return {"numpy"}
        return set()

    def _reached(self, chosen: Mapping[str, str]) -> list[Command]:
        """The commands, but for those that stand under an option that stays off."""
        values = {name: option.default for name, option in self._options.items()} | dict(chosen)
        off = {name for name, value in values.items() if value.upper() in _OFF}
        reached = []
        for command in self._commands:
            if not any(_needs_one_of(condition, off) for condition in command.conditions):
                reached.append(command)
        return reached

    def _as_compared(self, name: str, choice: str) -> str:
        """A choice in the case in which the scripts test for it. A description may say CUDA for `cuda`."""
        comparison = re.search(rf"{re.escape(name)}\W+STREQUAL\s+\"?((?i:{choice}))\b", self.text)
        return comparison[1] if comparison else choice


def _commands(script: str, depth: int) -> list[Command]:
    commands = []
    conditions: list[list[str]] = []
    for written_name, written_arguments in _COMMAND.findall(script):
        name = written_name.lower()
        arguments = [quoted or bare for quoted, bare in _ARGUMENT.findall(written_arguments)]
        if name in ("elseif", "else", "endif") and conditions:
            conditions.pop()
        if name in ("if", "elseif"):
            conditions.append(arguments)
        elif name == "else":
            conditions.append([])
        elif name != "endif" and arguments:
            commands.append(Command(name, arguments, tuple(conditions), depth))
    return commands


def _options(commands: Iterable[Command]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for command in commands:
        name, *rest = command.arguments
        # Besides `option`, there are `cmake_dependent_option` and projects' own wrappers.
        if command.name.endswith("option") and re.fullmatch(r"\w+", name):
            default = rest[1] if len(rest) > 1 else "OFF"
            options.setdefault(name, Option(default, command.depth))
        elif command.name == "set" and rest[1:3] == ["CACHE", "BOOL"] and "FORCE" not in rest:
            options.setdefault(name, Option(rest[0], command.depth))
        elif command.name == "set" and rest[1:3] == ["CACHE", "STRING"] and "FORCE" not in rest:
            described = re.findall(r"\w+", " ".join(rest[3:]))
            options.setdefault(name, Option(rest[0], command.depth, (rest[0], *described)))
        elif command.name == "set_property" and name == "CACHE" and rest[1:3] == ["PROPERTY", "STRINGS"]:
            variable = rest[0]
            if variable in options:
                listed = ";".join(rest[3:]).split(";")
                options[variable] = options[variable]._replace(choices=tuple(listed))
    return options


def _turns_on(name: str, words: Iterable[str]) -> bool:
    """Whether an option is the main switch of a vendor, as ``X_ENABLE_CUDA`` is and ``X_CUDA_GRAPHS`` not."""
    name = name.upper()
    if _NEGATION.search(name) or _ABOUT_SOMETHING_ELSE.search(name):
        return False
    vendor = "|".join(words)
    ending = r"(_(ENABLED?|SUPPORT|BACKEND|KERNELS|OPS|EXT|EXTENSIONS?|ON|BUILD))?"
    return re.search(rf"(^|_)({vendor}){ending}$", name) is not None


def _chooses_a_backend(name: str) -> bool:
    if re.search("CUDA|HIP|ROCM", name.upper()):  # such as HIP_PLATFORM, which is for after the choice
        return False
    ending = r"(BACKEND|DEVICE|ACCELERATOR|PLATFORM|RUNTIME|VENDOR|GPU|COMPUTE|API|TARGET)(_TYPE)?$"
    return re.search(ending, name.upper()) is not None


def _needs_one_of(condition: list[str], options: set[str]) -> bool:
    """Whether a condition is false for sure while these options are off."""
    alternatives = " ".join(condition).split(" OR ")
    for alternative in alternatives:
        terms = [term.removeprefix("${").removesuffix("}") for term in alternative.split(" AND ")]
        if options.isdisjoint(terms):
            return False
    return True
