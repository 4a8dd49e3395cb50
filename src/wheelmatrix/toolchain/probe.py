"""Asking the compilers of a prefix, an image or this machine what they are. ``probe.sh`` does the asking."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from wheelmatrix.toolchain.protocol import Compilers
from wheelmatrix.util import process
from wheelmatrix.util.errors import UnavailableError
from wheelmatrix.vendors import libraries
from wheelmatrix.vendors.toolkit import Toolkit

Runner = Callable[[list[str]], process.Result]

_SCRIPT = Path(__file__).with_suffix(".sh")
_TIMEOUT = 120
# A value may run over several lines, so only a line that starts with a known key begins the next.
_KEY = re.compile(
    r"^(cc|cxx|gcc|about|libgcc|other|device|home|version|help|command|clang|llvm|amdgcn|lib|files|entries"
    r"|header)=",
    re.MULTILINE,
)
_ROCM_LOCATION_FLAG = re.compile(r"--(rocm-path|hip-[a-z-]+)=")


class _Answers:
    """What the script printed, by key."""

    def __init__(self, output: str) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        _before, *pieces = _KEY.split(output)
        for key, value in zip(pieces[::2], pieces[1::2], strict=True):
            self._values[key].append(value.strip())

    def all(self, key: str) -> list[str]:
        return self._values[key]

    def __getitem__(self, key: str) -> str:
        values = self._values[key]
        return values[-1] if values else ""


def on_this_machine(toolkit: Toolkit) -> Compilers:
    """The installed compilers for a toolkit. Of several versions, one that fits is taken."""
    run = functools.partial(process.run, timeout=_TIMEOUT, split=True)
    return _probe(run, toolkit, "this machine", [_newest_gcc(toolkit)])


def in_image(run: Runner, toolkit: Toolkit, image: str) -> Compilers:
    """The compilers for a toolkit in the image where ``run`` runs commands."""
    return _probe(run, toolkit, f"the image {image}", [_newest_gcc(toolkit)])


def in_prefix(prefix: Path, toolkit: Toolkit, triple: str, toolkit_root: Path) -> Compilers:
    """The compilers that were installed in a prefix. The name of its gcc starts with ``triple``."""
    run = functools.partial(process.run, env={"PATH": os.defpath}, timeout=_TIMEOUT, split=True)
    return _probe(run, toolkit, f"the toolchain in {prefix}", ["", str(prefix), triple, str(toolkit_root)])


def release(version_text: str) -> str:
    """The name and version in what nvcc or hipcc prints for ``--version``, such as ``nvcc 12.8.93``."""
    nvcc = re.search(r"release [\d.]+, V([\d.]+)", version_text)
    if nvcc:
        return f"nvcc {nvcc[1]}"
    hipcc = re.search(r"HIP version: ([\d.]+)", version_text)
    if hipcc:
        return f"hipcc {hipcc[1]}"
    return ""


def _newest_gcc(toolkit: Toolkit) -> str:
    return str(toolkit.vendor.newest_gcc(toolkit) or "")


def _probe(run: Runner, toolkit: Toolkit, where: str, arguments: list[str]) -> Compilers:
    headers = " ".join(library.header for library in libraries.of(toolkit.kind).values())
    script = ["sh", "-c", _SCRIPT.read_text(), "probe"]
    result = run([*script, toolkit.kind, toolkit.version, headers, *arguments])
    answers = _Answers(result.output)
    if not answers.all("cc"):
        raise UnavailableError(f"cannot run a shell in {where}: {result.errors.strip()[-400:]}")
    if toolkit.is_for_gpu and not answers["device"]:
        raise _wrong_version(toolkit, where, answers)
    if not answers["cc"] or not answers["cxx"]:
        raise UnavailableError(f"needs gcc and g++, and {where} lacks them", "install them there")
    return _compilers(answers)


def _wrong_version(toolkit: Toolkit, where: str, answers: _Answers) -> UnavailableError:
    others = {release(version_text) for version_text in answers.all("other")} - {""}
    found = ", ".join(sorted(others)) or "none"
    fix = f"install {toolkit.title}, or name an image that has it with `image:`"
    if toolkit.vendor.default_toolchain(toolkit) == "auto":
        fix += "; `toolchain: auto` provides any release, though some only with docker or podman"
    return UnavailableError(
        f"needs {toolkit.vendor.compiler} of {toolkit.title}, and {where} has {found}",
        fix,
    )


def _compilers(answers: _Answers) -> Compilers:
    gcc_major = answers["gcc"].partition(".")[0]
    clang_flags = [word for word in answers["command"].split() if _ROCM_LOCATION_FLAG.match(word)]
    # The shell leaves a pattern that matches no file as it is.
    library_files = [name for name in answers["files"].split() if "*" not in name]
    archs = set(re.findall(r"sm_\d+[af]?", answers["help"]))
    versions = [release(answers["version"]), answers["about"].partition("\n")[0]]
    return Compilers(
        cc=answers["cc"],
        cxx=answers["cxx"],
        gcc=int(gcc_major) if gcc_major.isdigit() else 0,
        gcc_folder=os.path.normpath(Path(answers["libgcc"]).parent),
        device=answers["device"],
        clang=answers["clang"],
        llvm=answers["llvm"].rpartition("/bin/")[0],
        clang_flags=tuple(clang_flags),
        amdgcn=answers["amdgcn"],
        home=answers["home"],
        library_dir=answers["lib"],
        libraries=tuple(library_files),
        lib_entries=tuple(answers["entries"].splitlines()),
        headers=tuple(answers.all("header")),
        archs=tuple(sorted(archs)),
        seeded="--frandom-seed" in answers["help"],
        about=", ".join(version for version in versions if version),
    )
