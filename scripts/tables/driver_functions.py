"""The CUDA version that brought each function of the driver, as the headers of each release state it."""

import re
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path

import tomlkit

from tables import index
from wheelmatrix.toolchain import sites
from wheelmatrix.util.versions import Platform

_PROJECTS = ("nvidia-cuda-runtime-cu11", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime")
_HEADERS = re.compile(r"cuda(|EGL|GL|VDPAU|Profiler)(Typedefs)?\.h")
_DECLARATION = re.compile(r"CUresult\s+CUDAAPI\s+(cu[A-Z]\w+)\s*\(")
# With a stream for each thread, __CUDA_API_PTSZ(cuLaunchKernel) is the symbol cuLaunchKernel_ptsz.
_RENAMING = re.compile(r"#\s*define\s+cu[A-Z]\w+\s+(?:__CUDA_API_(PTSZ|PTDS)\()?(cu[A-Z]\w+)")
_TYPEDEF = re.compile(r"\*\s*PFN_(cu[A-Z]\w+?)_v(\d{4,5})\s*\)")
_SYMBOL = re.compile(r"(?P<function>\w+?)(?:_v(?P<revision>\d))?(?:_ptsz|_ptds)?")

_PREFACE = """\
# The symbols of NVIDIA's driver, by the CUDA version that brought them.
# `nox -s tables` writes this file from the headers of each release.
"""


def update(path, index_url):
    """Write the table anew from the headers in NVIDIA's wheels of the runtime."""
    pins = {}
    for project in _PROJECTS:
        for version in sorted({wheel.version for wheel in index.wheels(index_url, project)}):
            if version.major >= 11:  # What is older only holds the project's name.
                pins[version.release[:2]] = f"{project}=={version}"
    dates = date({release: _headers_of(pins[release]) for release in sorted(pins)})
    path.write_text(render(dates))
    print(f"driver functions: {len(dates)} symbols, from {len(pins)} releases")


def date(headers_by_release):
    """The CUDA version of each symbol, given the text of each release's headers from old to new."""
    dates = {}
    previous = None
    for release, headers in headers_by_release.items():
        typedefs = _typedef_versions(headers)
        symbols = _symbols(headers)
        for symbol in symbols - dates.keys():
            versions = typedefs[_SYMBOL.fullmatch(symbol)["function"]]
            if previous:
                # A typedef may name a version in between, which had a driver and no toolkit.
                dates[symbol] = min((v for v in versions if previous < v <= release), default=release)
            else:
                dates[symbol] = _date_by_revision(symbol, symbols, versions)
        previous = release
    return dates


def render(dates):
    symbols_by_version = defaultdict(list)
    for symbol, version in sorted(dates.items()):
        symbols_by_version[version].append(symbol)
    table = {}
    for (major, minor), symbols in sorted(symbols_by_version.items()):
        lines = textwrap.fill(" ".join(symbols), 100)
        table[f"{major}.{minor}"] = tomlkit.string(lines, multiline=True)
    return f"{_PREFACE}\n{tomlkit.dumps(table)}"


def _headers_of(requirement):
    with tempfile.TemporaryDirectory() as folder:
        wheels = sites.resolve_binaries([requirement], Platform.X86_64, dependencies=False)
        sites.unpack(wheels, Path(folder), Platform.X86_64)
        headers = [path for path in Path(folder).rglob("*.h") if _HEADERS.fullmatch(path.name)]
        return "\n".join(path.read_text(errors="replace") for path in headers)


def _symbols(headers):
    symbols = set(_DECLARATION.findall(headers))
    for per_thread, name in _RENAMING.findall(headers):
        symbols.add(name)
        if per_thread:
            symbols.add(f"{name}_{per_thread.lower()}")
    # The profiler's functions are declared in another wheel, and have their typedefs here.
    return symbols | {function for function, _ in _TYPEDEF.findall(headers)}


def _typedef_versions(headers):
    """For each function, the versions in its typedefs: 12.8 for ``PFN_cuMemcpyBatchAsync_v12080``."""
    versions = defaultdict(set)
    for function, number in _TYPEDEF.findall(headers):
        versions[function].add((int(number) // 1000, int(number) % 1000 // 10))
    return versions


def _date_by_revision(symbol, symbols, versions):
    """In the oldest headers, a function's last revision has its last typedef, and so on backwards."""
    function, revision = _SYMBOL.fullmatch(symbol).groups("1")
    later = sum(f"{function}_v{number}" in symbols for number in range(int(revision) + 1, 10))
    newest_first = sorted(versions, reverse=True)
    # The typedefs leave out what was obsolete when they were first written.
    return newest_first[later] if later < len(newest_first) else (1, 0)
